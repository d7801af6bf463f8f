// The module's functions. Each gives None for what the core declines.

#define LOADS_NUMPY
#include "core.h"

static PyObject *answer(Status status, void *result) {
  if (status == FAILED) return NULL;
  return status == DONE ? result : Py_NewRef(Py_None);
}

static bool start_reading(PyObject *most_bytes, Reading *reading) {
  int overflow;
  *reading = (Reading){PyLong_AsLongLongAndOverflow(most_bytes, &overflow)};
  return reading->most_bytes != -1 || !PyErr_Occurred();
}

// Samples are read from a tuple of our own, which nobody can change meanwhile.
static PyObject *core_read(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  Reading reading;
  if (count != 4) return PyErr_Format(PyExc_TypeError, "expected values, most_bytes, tuples and any_device");
  PyObject *values = start_reading(arguments[1], &reading) ? PySequence_Tuple(arguments[0]) : NULL;
  if (!values) return NULL;
  reading.tuples = arguments[2] == Py_True;
  reading.any_device = arguments[3] == Py_True;
  Table *table;
  Status status = read_table(values, &reading, &table);
  Py_DECREF(values);
  return answer(status, table);
}

static PyObject *core_read_arrow(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  Reading reading;
  if (count != 2) return PyErr_Format(PyExc_TypeError, "expected a stream and most_bytes");
  Table *table = NULL;
  Status status = start_reading(arguments[1], &reading) ? read_arrow(arguments[0], &reading, &table) : FAILED;
  return answer(status, table);
}

static PyObject *core_match(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  Reading reading;
  if (count != 4 && count != 5)
    return PyErr_Format(PyExc_TypeError, "expected a pattern, its number of leaves, samples and most_bytes");
  Py_ssize_t leaves = PyLong_AsSsize_t(arguments[1]);
  PyObject *samples = start_reading(arguments[3], &reading) ? PySequence_Tuple(arguments[2]) : NULL;
  PyObject *fields = samples ? PyList_New(leaves) : NULL;
  Status status = fields ? PyTuple_GET_SIZE(samples) > 0 : FAILED;
  for (Py_ssize_t at = 0; fields && at < leaves; at++) PyList_SET_ITEM(fields, at, Py_NewRef(Py_None));
  reading.columns = count == 5 && arguments[4] == Py_True;
  if (status == DONE) status = match_samples(arguments[0], samples, &reading, fields);
  Py_XDECREF(samples);
  if (status != DONE) Py_XDECREF(fields);
  return answer(status, fields);
}

static PyObject *core_view(PyObject *module, PyObject *arguments) {
  PyArrayObject *cells, *lengths;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyArray_Type, &cells, &PyArray_Type, &lengths)) return NULL;
  Table *table = NULL;
  Status status = view_cells(cells, lengths, &table);
  return answer(status, table);
}

static PyObject *core_take_runs(PyObject *module, PyObject *arguments) {
  PyArrayObject *cells, *starts, *sizes, *out;
  if (!PyArg_ParseTuple(arguments, "O!O!O!O!", &PyArray_Type, &cells, &PyArray_Type, &starts, &PyArray_Type, &sizes,
                        &PyArray_Type, &out))
    return NULL;
  return PyBool_FromLong(take_runs(cells, starts, sizes, out) == DONE);
}

static PyObject *core_rows(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
  if (count != 4) return PyErr_Format(PyExc_TypeError, "expected an array, rows, lengths and left");
  if (!PyArray_CheckExact(arguments[0])) Py_RETURN_NONE;
  PyObject *rows = PySequence_Tuple(arguments[1]), *lengths = NULL, *views = NULL;
  Status status = rows && (arguments[2] == Py_None || (lengths = PySequence_Tuple(arguments[2]))) ? DONE : FAILED;
  if (status == DONE) status = view_rows((PyArrayObject *)arguments[0], rows, lengths, arguments[3] == Py_True, &views);
  Py_XDECREF(rows);
  Py_XDECREF(lengths);
  return answer(status, views);
}

static PyObject *core_blend(PyObject *module, PyObject *arguments) {
  PyArrayObject *array, *out;
  PyObject *partners, *count_threads;
  double share;
  if (!PyArg_ParseTuple(arguments, "O!OdO!O", &PyArray_Type, &array, &partners, &share, &PyArray_Type, &out,
                        &count_threads))
    return NULL;
  Status status = blend_rows(array, partners, share, out, count_threads);
  return status == FAILED ? NULL : PyBool_FromLong(status == DONE);
}

static PyMethodDef FUNCTIONS[] = {
    {"read", (PyCFunction)(void (*)(void))core_read, METH_FASTCALL},
    {"read_arrow", (PyCFunction)(void (*)(void))core_read_arrow, METH_FASTCALL},
    {"match", (PyCFunction)(void (*)(void))core_match, METH_FASTCALL},
    {"rows", (PyCFunction)(void (*)(void))core_rows, METH_FASTCALL},
    {"blend", core_blend, METH_VARARGS},
    {"view", core_view, METH_VARARGS},
    {"take_runs", core_take_runs, METH_VARARGS},
    {"plan_launch", plan_launch_from_headers, METH_VARARGS},
    {"use_torch", use_torch, METH_VARARGS},
    {NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "collatekit._native._core",
    .m_size = -1,
    .m_methods = FUNCTIONS,
};

PyMODINIT_FUNC PyInit__core(void) {
  if (PyArray_ImportNumPyAPI() < 0 || load_memmap_type() == FAILED) return NULL;
  load_dtypes();
  detect_processor();
  PyObject *module = PyModule_Create(&definition);
  if (module && (add_table_type(module) == FAILED || PyModule_AddType(module, &WriterType))) Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
  if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  return module;
}
