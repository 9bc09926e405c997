// A library that links to torch as an extension does, but needs none of torch's slow headers.
// As it loads it calls `sys.register_ops()`, and its one function hands its arguments to `sys.kernel`.
#include <Python.h>

const char *marks = MARKS;
// As in a real extension, long symbols put the names of the libraries far from both ends of the file.
#define TIMES_4(text) text text text text
const char padding[1 << 21] __asm__(TIMES_4(TIMES_4(TIMES_4(TIMES_4(TIMES_4(TIMES_4(TIMES_4(TIMES_4("name"))))))))) = {1};

__attribute__((constructor)) static void register_ops(void) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_XDECREF(PyObject_CallNoArgs(PySys_GetObject("register_ops")));
    PyGILState_Release(state);
}

static PyObject *call(PyObject *self, PyObject *args, PyObject *kwargs) {
    return PyObject_Call(PySys_GetObject("kernel"), args, kwargs);
}

static PyMethodDef functions[] = {{"call", (PyCFunction)call, METH_VARARGS | METH_KEYWORDS}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sample", NULL, -1, functions};

PyMODINIT_FUNC PyInit_sample(void) { return PyModule_Create(&definition); }
