/* A model's whole call, where that is only some tests, a repeated launch and perhaps a node of autograd's graph. See
 * `_Launcher.shortcut` in python/launcher.py.in. */
#include "runtime/library/library.h"

/* The members of the function's `self`, a tuple. It has those from BUNDLER on only if gradients are needed. */
enum { TESTS, REPEAT, REFUSALS, BUNDLER, KEPT_NAME, STREAM, RECOMPUTED, RECOMPUTE };
/* Those of a Bundler's `kept`. */
enum { KEPT_STREAM, KEPT_IS_UNWRITTEN, KEPT_BUNDLE, KEPT_TENSOR };

/* Whether the function gives that, or without one anything true. False also after an exception. */
static bool gives(PyObject *function, PyObject *wanted) {
    PyObject *result = PyObject_CallObject(function, NULL);
    bool is_so = result && (wanted ? PyObject_RichCompareBool(result, wanted, Py_EQ) : PyObject_IsTrue(result)) > 0;
    Py_DecRef(result);
    return is_so;
}

/* Each function is followed by what it must give. */
static bool passes(PyObject *tests) {
    for (ssize_t i = 0, count = PyTuple_Size(tests); i < count; i += 2)
        if (!gives(PyTuple_GetItem(tests, i), PyTuple_GetItem(tests, i + 1)))
            return false;
    return true;
}

/* A model may ask whether two arguments are one. */
static bool are_distinct(PyObject *inputs) {
    for (ssize_t i = PyTuple_Size(inputs) - 1; i > 0; i--)
        for (ssize_t j = 0; j < i; j++)
            if (PyTuple_GetItem(inputs, i) == PyTuple_GetItem(inputs, j))
                return false;
    return true;
}

static bool serves(PyObject *self, PyObject *kept) {
    return kept && PyObject_IsTrue(kept) && gives(PyTuple_GetItem(self, STREAM), PyTuple_GetItem(kept, KEPT_STREAM)) &&
           gives(PyTuple_GetItem(kept, KEPT_IS_UNWRITTEN), NULL);
}

static PyObject *shared(PyObject *object) {
    Py_IncRef(object);
    return object;
}

/* recomputed((recompute, bundle, outputs), bundle.tensor, *inputs) */
static PyObject *with_gradients(PyObject *self, PyObject *kept, PyObject *outputs, PyObject *inputs) {
    const ssize_t count = PyTuple_Size(inputs);
    PyObject *call = PyTuple_Pack(3, PyTuple_GetItem(self, RECOMPUTE), PyTuple_GetItem(kept, KEPT_BUNDLE), outputs);
    PyObject *arguments = call ? PyTuple_New(2 + count) : NULL, *tracked = NULL;
    if (arguments) {
        PyTuple_SetItem(arguments, 0, shared(call));
        PyTuple_SetItem(arguments, 1, shared(PyTuple_GetItem(kept, KEPT_TENSOR)));
        for (ssize_t i = 0; i < count; i++)
            PyTuple_SetItem(arguments, 2 + i, shared(PyTuple_GetItem(inputs, i)));
        tracked = PyObject_CallObject(PyTuple_GetItem(self, RECOMPUTED), arguments);
    }
    Py_DecRef(arguments);
    Py_DecRef(call);
    return tracked;
}

/* NULL if the call is to go the long way, or after an exception. */
static PyObject *run(PyObject *self, PyObject *kept, PyObject *inputs) {
    PyObject *outputs = PyObject_CallObject(PyTuple_GetItem(self, REPEAT), inputs), *tracked = NULL, *result = NULL;
    if (!outputs && PyErr_ExceptionMatches(PyTuple_GetItem(self, REFUSALS)))
        PyErr_Clear();
    if (outputs && PyObject_IsTrue(outputs))
        tracked = kept ? with_gradients(self, kept, outputs, inputs) : shared(outputs);
    if (tracked)
        result = shared(PyTuple_GetItem(tracked, 0));
    Py_DecRef(tracked);
    Py_DecRef(outputs);
    return result;
}

static PyObject *shortcut(PyObject *self, PyObject *inputs) {
    PyObject *kept = NULL, *result = NULL;
    bool may_run = passes(PyTuple_GetItem(self, TESTS)) && are_distinct(inputs);
    if (may_run && PyTuple_Size(self) > BUNDLER) {
        kept = PyObject_GetAttr(PyTuple_GetItem(self, BUNDLER), PyTuple_GetItem(self, KEPT_NAME));
        may_run = serves(self, kept);
    }
    if (may_run)
        result = run(self, kept, inputs);
    Py_DecRef(kept);
    return result || PyErr_Occurred() ? result : Py_BuildValue("");
}

const PyMethodDef tunefork_shortcut = {"shortcut", shortcut, METH_VARARGS, NULL};
