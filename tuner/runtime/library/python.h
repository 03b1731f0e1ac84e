/* What the library uses of Python's stable ABI. It is declared here so that building needs no Python, and one library
 * serves every version. */
#ifndef TUNEFORK_RUNTIME_LIBRARY_PYTHON_H
#define TUNEFORK_RUNTIME_LIBRARY_PYTHON_H

#include <sys/types.h>

#pragma GCC visibility push(default)

typedef struct PyObject PyObject;
typedef struct PyThreadState PyThreadState;

enum { METH_VARARGS = 1, METH_NOARGS = 4, Py_EQ = 2 };
typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *self, PyObject *arguments);
    int flags;
    const char *documentation;
} PyMethodDef;

void Py_DecRef(PyObject *object);
void Py_IncRef(PyObject *object);
PyObject *Py_BuildValue(const char *format, ...);
PyObject *PyBool_FromLong(long value);
char *PyByteArray_AsString(PyObject *array);
PyObject *PyDict_GetItem(PyObject *dictionary, PyObject *key);
void PyErr_Clear(void);
int PyErr_ExceptionMatches(PyObject *kinds);
PyObject *PyErr_Occurred(void);
void PyEval_RestoreThread(PyThreadState *thread);
PyThreadState *PyEval_SaveThread(void);
void *PyLong_AsVoidPtr(PyObject *number);
PyObject *PyObject_CallFunction(PyObject *function, const char *format, ...);
PyObject *PyObject_CallFunctionObjArgs(PyObject *function, ...);
PyObject *PyObject_CallObject(PyObject *function, PyObject *arguments);
PyObject *PyObject_GetAttr(PyObject *object, PyObject *name);
int PyObject_IsTrue(PyObject *object);
int PyObject_RichCompareBool(PyObject *left, PyObject *right, int comparison);
PyObject *PyTuple_GetItem(PyObject *tuple, ssize_t index);
PyObject *PyTuple_New(ssize_t size);
int PyTuple_SetItem(PyObject *tuple, ssize_t index, PyObject *item);
PyObject *PyTuple_Pack(ssize_t size, ...);
ssize_t PyTuple_Size(PyObject *tuple);

#pragma GCC visibility pop

#endif
