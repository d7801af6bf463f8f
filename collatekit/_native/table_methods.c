// The methods and attributes that Python sees of a table.

#include "core.h"

static PyObject *dtype_names[DTYPE_COUNT], *library_names[3];

static PyObject *table_headers(Table *table, PyObject *unused) {
  npy_intp shape[] = {table->count, SHAPE + 2 * table->ndim};
  PyObject *array = PyArray_SimpleNew(2, shape, NPY_INT64);
  for (Py_ssize_t sample = 0; array && sample < table->count; sample++) {
    int64_t *header = PyArray_GETPTR1((PyArrayObject *)array, sample);
    memcpy(header, header_of(table, sample), shape[1] * sizeof *header);
    header[ADDRESS] = (intptr_t)address_of(table, sample);
  }
  return array;
}

static PyObject *table_lengths(Table *table, PyObject *unused) {
  npy_intp count = table->count;
  const int64_t *first = NULL;
  if (!table->ndim) Py_RETURN_NONE;
  PyObject *array = PyArray_SimpleNew(1, &count, NPY_INT64);
  for (Py_ssize_t sample = 0; array && sample < count; sample++) {
    const int64_t *header = header_of(table, sample);
    ((int64_t *)PyArray_DATA((PyArrayObject *)array))[sample] = header[SHAPE];
    if (header[PRESENCE] != PRESENT) continue;
    if (!first) first = header;
    for (int axis = 1; axis < table->ndim; axis++)
      if (header[SHAPE + axis] != first[SHAPE + axis]) {
        Py_DECREF(array);
        return Py_NewRef(Py_None);
      }
  }
  return array;
}

static PyObject *table_give_integers(Table *table, PyObject *unused) {
  if (!table->numbers || table->given_away || table->dtype != DTYPE_INT64 || table->ndim != 1) Py_RETURN_NONE;
  table->given_away = true;
  return Py_NewRef(table->numbers);
}

static PyObject *table_within(Table *table, PyObject *arguments) {
  Bounds bounds = {0};
  if (!PyArg_ParseTuple(arguments, "dd|i", &bounds.low, &bounds.high, &bounds.digits)) return NULL;
  return PyBool_FromLong(!table->device && values_within(table, &bounds));
}

static PyObject *table_mask_lengths(Table *table, PyObject *left) {
  PyObject *lengths = NULL;
  return table->device || mask_lengths(table, left == Py_True, &lengths) == DECLINED ? Py_NewRef(Py_None) : lengths;
}

static PyObject *table_cut(Table *table, PyObject *const *arguments, Py_ssize_t count) {
  if (count != 3) return PyErr_Format(PyExc_TypeError, "expected shapes, absent and as_python");
  if (table->device) Py_RETURN_NONE;
  Table *rows = NULL;
  Status status =
      arguments[0] == Py_None ? cut_evenly(table, &rows) : cut_by_shapes(table, arguments[0], arguments[1], &rows);
  if (status == DONE && arguments[2] == Py_True) rows->library = PYTHON;
  return status == DECLINED ? Py_NewRef(Py_None) : (PyObject *)rows;
}

static PyObject *table_sizes(Table *table, PyObject *argument) {
  long axis = PyLong_AsLong(argument);
  if (axis < 0 || axis >= table->ndim) return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_IndexError, "no such axis");
  PyObject *sizes = PyList_New(table->count);
  for (Py_ssize_t at = 0; sizes && at < table->count; at++) {
    PyObject *size = PyLong_FromLongLong(header_of(table, at)[SHAPE + axis]);
    if (size)
      PyList_SET_ITEM(sizes, at, size);
    else
      Py_CLEAR(sizes);
  }
  return sizes;
}

static PyObject *table_joined_shape(Table *table, PyObject *has_fill) {
  npy_intp shape[MAX_AXES];
  return joined_shape(table, has_fill == Py_True, shape) ? PyArray_IntTupleFromIntp(table->ndim, shape)
                                                         : Py_NewRef(Py_None);
}

static PyObject *table_join(Table *table, PyObject *arguments) {
  PyObject *fill, *count_threads;
  PyArrayObject *out;
  int left;
  if (!PyArg_ParseTuple(arguments, "SpO!O", &fill, &left, &PyArray_Type, &out, &count_threads)) return NULL;
  Status status = table->device ? DECLINED : join_blocks(table, fill, left, out, count_threads);
  return status == FAILED ? NULL : PyBool_FromLong(status == DONE);
}

static PyObject *get_count(Table *table, void *unused) { return PyLong_FromSsize_t(table->count); }
static PyObject *get_values(Table *table, void *unused) { return Py_NewRef(table->owner); }
static PyObject *get_kind(Table *table, void *unused) { return PyLong_FromLong(kind_of(table)); }
static PyObject *get_library(Table *table, void *unused) { return Py_NewRef(library_names[table->library]); }
static PyObject *get_dtype(Table *table, void *unused) { return Py_NewRef(dtype_names[table->dtype]); }
static PyObject *get_ndim(Table *table, void *unused) { return PyLong_FromLong(table->ndim); }
static PyObject *get_absent(Table *table, void *unused) { return PyLong_FromSsize_t(table->absent); }

static PyMethodDef METHODS[] = {
    {"headers", (PyCFunction)table_headers, METH_NOARGS},
    {"give_integers", (PyCFunction)table_give_integers, METH_NOARGS},
    {"lengths", (PyCFunction)table_lengths, METH_NOARGS},
    {"cut", (PyCFunction)(void (*)(void))table_cut, METH_FASTCALL},
    {"sizes", (PyCFunction)table_sizes, METH_O},
    {"joined_shape", (PyCFunction)table_joined_shape, METH_O},
    {"join", (PyCFunction)table_join, METH_VARARGS},
    {"mask_lengths", (PyCFunction)table_mask_lengths, METH_O},
    {"within", (PyCFunction)table_within, METH_VARARGS},
    {NULL},
};

static PyGetSetDef ATTRIBUTES[] = {
    {"count", (getter)get_count},   {"values", (getter)get_values},
    {"kind", (getter)get_kind},     {"library", (getter)get_library},
    {"dtype", (getter)get_dtype},   {"ndim", (getter)get_ndim},
    {"absent", (getter)get_absent}, {NULL},
};

Status add_table_type(PyObject *module) {
  for (Dtype dtype = DTYPE_BOOL; dtype < DTYPE_COUNT; dtype++)
    if (!(dtype_names[dtype] = PyUnicode_InternFromString(DTYPES[dtype].name))) return FAILED;
  const char *libraries[] = {"python", "numpy", "torch"};
  for (int at = 0; at < 3; at++)
    if (!(library_names[at] = PyUnicode_InternFromString(libraries[at]))) return FAILED;
  TableType.tp_methods = METHODS;
  TableType.tp_getset = ATTRIBUTES;
  return PyModule_AddType(module, &TableType) ? FAILED : DONE;
}
