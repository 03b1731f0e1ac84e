/* The usual call from Python: its tensors are like some that were checked, and need no copies. It asks PyTorch only
 * through the Python functions that it is given. See `_Launcher.repeater` in python/launcher.py.in. */
#include "runtime/library/library.h"

/* The members of the function's `self`, a tuple. */
enum { CALL_NUMBERS, CALL_IS_LIKE, CALL_ADDRESS_OF, CALL_ORDINAL, CALL_STREAM, CALL_EMPTY, CALL_FORMS, CALL_REFUSE };

typedef struct {
    Binding *binding;
    uint64_t ordinal, alignment_bytes, scratch_bytes;
    int64_t input_count, output_count;
    int64_t places[]; /* of each input, among the request's addresses */
} Numbers;

/* Takes over the result of a call. False if that has raised. */
static bool take_number(PyObject *result, uint64_t *number) {
    if (!result)
        return false;
    *number = (uintptr_t)PyLong_AsVoidPtr(result);
    Py_DecRef(result);
    return *number || !PyErr_Occurred();
}

static bool find_address(PyObject *self, PyObject *tensor, uint64_t *address) {
    return tensor &&
           take_number(PyObject_CallFunctionObjArgs(PyTuple_GetItem(self, CALL_ADDRESS_OF), tensor, NULL), address);
}

/* False also after an exception. */
static bool take_inputs(PyObject *self, const Numbers *numbers, PyObject *inputs, uint64_t *addresses) {
    uint64_t is_like = 0, ordinal = 0;
    if (PyTuple_Size(inputs) != numbers->input_count ||
        !take_number(PyObject_CallObject(PyTuple_GetItem(self, CALL_IS_LIKE), inputs), &is_like) || !is_like ||
        !take_number(PyObject_CallObject(PyTuple_GetItem(self, CALL_ORDINAL), NULL), &ordinal) ||
        ordinal != numbers->ordinal)
        return false;
    for (int64_t i = 0; i < numbers->input_count; i++) {
        uint64_t *address = &addresses[numbers->places[i]];
        if (!find_address(self, PyTuple_GetItem(inputs, i), address) || *address % numbers->alignment_bytes)
            return false;
    }
    return true;
}

static PyObject *allocate(PyObject *self, int64_t form) {
    return PyObject_CallObject(PyTuple_GetItem(self, CALL_EMPTY),
                               PyTuple_GetItem(PyTuple_GetItem(self, CALL_FORMS), form));
}

static bool queue(PyObject *self, const Numbers *numbers, Request *request) {
    uint64_t stream = 0;
    if (!take_number(PyObject_CallObject(PyTuple_GetItem(self, CALL_STREAM), NULL), &stream))
        return false;
    request->stream = (CUstream)stream;
    request->prepared = request->workspace + numbers->scratch_bytes;
    /* A launch waits when the driver's queue is full. */
    PyThreadState *thread = PyEval_SaveThread();
    CUresult status = tunefork_queue(request);
    PyEval_RestoreThread(thread);
    if (status != CUDA_SUCCESS)
        Py_DecRef(PyObject_CallFunction(PyTuple_GetItem(self, CALL_REFUSE), "i", (int)status));
    return status == CUDA_SUCCESS;
}

static PyObject *repeat(PyObject *self, PyObject *inputs) {
    const Numbers *numbers = (const Numbers *)PyByteArray_AsString(PyTuple_GetItem(self, CALL_NUMBERS));
    const int64_t address_count = numbers->input_count + numbers->output_count;
    Request *request = (Request *)LAUNCHER_LOCAL(uint64_t, (int64_t)(sizeof *request / 8) + address_count);
    *request = (Request){.binding = numbers->binding, .part = PART_WHOLE};
    if (!take_inputs(self, numbers, inputs, request->addresses))
        return PyErr_Occurred() ? NULL : Py_BuildValue("");
    PyObject *outputs = PyTuple_New(numbers->output_count), *workspace = NULL;
    bool done = outputs;
    for (int64_t i = 0; i < numbers->output_count && done; i++) {
        PyObject *output = allocate(self, i);
        PyTuple_SetItem(outputs, i, output);
        done = find_address(self, output, &request->addresses[numbers->input_count + i]);
    }
    /* A form after the outputs' is the workspace's. */
    if (done && PyTuple_Size(PyTuple_GetItem(self, CALL_FORMS)) > numbers->output_count) {
        workspace = allocate(self, numbers->output_count);
        done = find_address(self, workspace, &request->workspace);
    }
    done = done && queue(self, numbers, request);
    Py_DecRef(workspace);
    if (!done)
        Py_DecRef(outputs);
    return done ? outputs : NULL;
}

const PyMethodDef tunefork_repeat = {"repeat", repeat, METH_VARARGS, NULL};
