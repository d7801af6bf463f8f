// The table of headers, and how NumPy's arrays and scalars get into it.

#include "core.h"

const DtypeInfo DTYPES[DTYPE_COUNT] = {
    {"bool", 1, NPY_BOOL},           {"int8", 1, NPY_INT8},
    {"int16", 2, NPY_INT16},         {"int32", 4, NPY_INT32},
    {"int64", 8, NPY_INT64},         {"uint8", 1, NPY_UINT8},
    {"uint16", 2, NPY_UINT16},       {"uint32", 4, NPY_UINT32},
    {"uint64", 8, NPY_UINT64},       {"float32", 4, NPY_FLOAT32},
    {"float64", 8, NPY_FLOAT64},     {"float16", 2, NPY_FLOAT16},
    {"complex64", 8, NPY_COMPLEX64}, {"complex128", 16, NPY_COMPLEX128},
    {"bfloat16", 2, NPY_INT16},      {"float8_e4m3fn", 1, NPY_INT8},
    {"float8_e5m2", 1, NPY_INT8},
};

static PyObject *memmap_type;  // the one subclass of ndarray that adds no meaning to its values
static PyObject *dtype_names[DTYPE_COUNT], *library_names[3];
static Dtype by_type_number[NPY_NTYPES_LEGACY];

Status load_numpy_types(void) {
  for (int number = 0; number < NPY_NTYPES_LEGACY; number++) {
    by_type_number[number] = DTYPE_COUNT;
    for (Dtype dtype = BOOL; dtype <= COMPLEX128 && PyTypeNum_ISNUMBER(number); dtype++)
      if (PyArray_EquivTypenums(number, DTYPES[dtype].numpy)) by_type_number[number] = dtype;
  }
  by_type_number[NPY_LONGDOUBLE] = by_type_number[NPY_CLONGDOUBLE] = DTYPE_COUNT;
  for (Dtype dtype = BOOL; dtype < DTYPE_COUNT; dtype++)
    if (!(dtype_names[dtype] = PyUnicode_InternFromString(DTYPES[dtype].name))) return FAILED;
  const char *libraries[] = {"python", "numpy", "torch"};
  for (int at = 0; at < 3; at++)
    if (!(library_names[at] = PyUnicode_InternFromString(libraries[at]))) return FAILED;
  PyObject *numpy = PyImport_ImportModule("numpy");
  memmap_type = numpy ? PyObject_GetAttrString(numpy, "memmap") : NULL;
  Py_XDECREF(numpy);
  return memmap_type ? DONE : FAILED;
}

Dtype dtype_of_numpy(PyArray_Descr *descr) {
  bool builtin = descr->type_num >= 0 && descr->type_num < NPY_NTYPES_LEGACY;
  return builtin && PyArray_ISNBO(descr->byteorder) ? by_type_number[descr->type_num] : DTYPE_COUNT;
}

// Every sample starts as absent.
Table *new_table(Library library, Dtype dtype, int ndim, Py_ssize_t count) {
  Table *table = (Table *)PyType_GenericAlloc(&TableType, count * (SHAPE + 2 * ndim));
  if (!table) return NULL;
  table->library = library;
  table->dtype = dtype;
  table->ndim = ndim;
  table->count = count;
  return table;
}

void *make_room_for_numbers(Table *table, npy_intp words) {
  table->numbers = PyArray_SimpleNew(1, &words, NPY_INT64);
  return table->numbers ? PyArray_DATA((PyArrayObject *)table->numbers) : NULL;
}

// Give samples whose shapes are known their addresses and strides in one block of memory.
void lay_end_to_end(Table *table, const char *start) {
  for (Py_ssize_t sample = 0; sample < table->count; sample++) {
    int64_t *header = header_of(table, sample), nbytes = DTYPES[table->dtype].itemsize;
    if (header[PRESENCE] != PRESENT) continue;
    for (int axis = table->ndim - 1; axis >= 0; axis--) {
      header[SHAPE + table->ndim + axis] = nbytes;
      nbytes *= header[SHAPE + axis];
    }
    header[ADDRESS] = (intptr_t)start;
    start += nbytes;
  }
  table->dense = table->contiguous = true;
}

static bool is_array(PyObject *value) { return PyArray_CheckExact(value) || (PyObject *)Py_TYPE(value) == memmap_type; }

static Status read_arrays(PyObject *values, PyArrayObject *first, Table **result) {
  Dtype dtype = dtype_of_numpy(PyArray_DESCR(first));
  int ndim = PyArray_NDIM(first);
  if (dtype == DTYPE_COUNT || ndim > MAX_AXES) return DECLINED;
  Table *table = *result = new_table(NUMPY, dtype, ndim, PyTuple_GET_SIZE(values));
  if (!table) return FAILED;
  for (Py_ssize_t sample = 0; sample < table->count; sample++) {
    PyObject *value = PyTuple_GET_ITEM(values, sample);
    if (value == Py_None) continue;
    if (!is_array(value)) return DECLINED;
    PyArrayObject *array = (PyArrayObject *)value;
    if (PyArray_NDIM(array) != ndim || dtype_of_numpy(PyArray_DESCR(array)) != dtype) return DECLINED;
    int64_t *header = header_of(table, sample);
    header[PRESENCE] = PRESENT;
    header[ADDRESS] = (intptr_t)PyArray_DATA(array);
    for (int axis = 0; axis < ndim; axis++) {
      header[SHAPE + axis] = PyArray_DIM(array, axis);
      header[SHAPE + ndim + axis] = PyArray_STRIDE(array, axis);
    }
  }
  return DONE;
}

static Status read_scalars(PyObject *values, PyObject *first, Table **result) {
  PyArray_Descr *descr = PyArray_DescrFromScalar(first);
  if (!descr) return FAILED;
  Dtype dtype = descr->typeobj == Py_TYPE(first) ? dtype_of_numpy(descr) : DTYPE_COUNT;
  Py_DECREF(descr);
  if (dtype == DTYPE_COUNT) return DECLINED;
  Table *table = *result = new_table(NUMPY, dtype, 0, PyTuple_GET_SIZE(values));
  if (!table) return FAILED;
  char *start = make_room_for_numbers(table, table->count * DTYPES[dtype].itemsize / sizeof(int64_t) + 1),
       *next = start;
  if (!start) return FAILED;
  for (Py_ssize_t sample = 0; sample < table->count; sample++) {
    PyObject *value = PyTuple_GET_ITEM(values, sample);
    if (value == Py_None) continue;
    if (Py_TYPE(value) != Py_TYPE(first)) return DECLINED;
    header_of(table, sample)[PRESENCE] = PRESENT;
    PyArray_ScalarAsCtype(value, next);
    next += DTYPES[dtype].itemsize;
  }
  lay_end_to_end(table, start);
  return DONE;
}

bool is_dense(const Table *table, const int64_t *header) {
  int64_t nbytes = DTYPES[table->dtype].itemsize;
  for (int axis = table->ndim - 1; axis >= 0; axis--) {
    if (header[SHAPE + axis] > 1 && header[SHAPE + table->ndim + axis] != nbytes) return false;
    nbytes = times(nbytes, header[SHAPE + axis]);
  }
  return true;
}

// The readers leave their table in `*result` even when they give up halfway, and it is released here.
Status read_table(PyObject *values, Reading *reading, Table **result) {
  PyObject *first = Py_None;
  for (Py_ssize_t at = 0; first == Py_None && at < PyTuple_GET_SIZE(values); at++) first = PyTuple_GET_ITEM(values, at);
  Table *table = NULL;
  Status status;
  if (first == Py_None)
    status = DECLINED;
  else if (is_array(first))
    status = read_arrays(values, (PyArrayObject *)first, &table);
  else if (is_tensor(first))
    status = read_tensors(values, reading, &table);
  else if (PyArray_IsScalar(first, Generic))
    status = read_scalars(values, first, &table);
  else
    status = read_numbers(values, first, reading, &table);
  if (status == DONE) {
    table->owner = Py_NewRef(values);
    table->dense = true;
    for (Py_ssize_t sample = 0; sample < table->count; sample++) {
      const int64_t *header = header_of(table, sample);
      table->absent += header[PRESENCE] == ABSENT;
      if (header[PRESENCE] != PRESENT) continue;
      table->elements = plus(table->elements, product(header + SHAPE, table->ndim));
      table->dense &= is_dense(table, header);
    }
    if (times(table->elements, MAX_ITEMSIZE) > reading->most_bytes) status = DECLINED;
  }
  if (status != DONE) Py_CLEAR(table);
  *result = table;
  return status;
}

// The data of an array of exactly `count` int64 in C order, or NULL for anything else.
const int64_t *integers_in(PyObject *object, int64_t count) {
  PyArrayObject *array = (PyArrayObject *)object;
  if (!PyArray_Check(object) || !PyArray_ISCARRAY_RO(array) || PyArray_SIZE(array) != count) return NULL;
  return dtype_of_numpy(PyArray_DESCR(array)) == INT64 ? PyArray_DATA(array) : NULL;
}

// The table of sequences that lie one after another on the first axis of `cells`.
Status view_cells(PyArrayObject *cells, PyArrayObject *lengths, Table **result) {
  Dtype dtype = dtype_of_numpy(PyArray_DESCR(cells));
  int ndim = PyArray_NDIM(cells);
  Py_ssize_t count = PyArray_SIZE(lengths);
  const int64_t *sizes = integers_in((PyObject *)lengths, count);
  if (!sizes || !count || dtype == DTYPE_COUNT || !ndim || ndim > MAX_AXES) return DECLINED;
  if (!PyArray_IS_C_CONTIGUOUS(cells)) return DECLINED;
  Table *table = new_table(NUMPY, dtype, ndim, count);
  if (!table) return FAILED;
  int64_t total = 0;
  for (Py_ssize_t sample = 0; sample < count; sample++) {
    int64_t *header = header_of(table, sample);
    header[PRESENCE] = PRESENT;
    for (int axis = 0; axis < ndim; axis++) header[SHAPE + axis] = axis ? PyArray_DIM(cells, axis) : sizes[sample];
    total = header[SHAPE] < 0 ? INT64_MAX : plus(total, header[SHAPE]);
  }
  if (total != PyArray_DIM(cells, 0)) {
    Py_DECREF(table);
    return DECLINED;
  }
  lay_end_to_end(table, PyArray_DATA(cells));
  table->owner = Py_NewRef(cells);
  table->elements = PyArray_SIZE(cells);
  *result = table;
  return DONE;
}

// What Python sees

static void table_dealloc(Table *table) {
  Py_XDECREF(table->owner);
  Py_XDECREF(table->numbers);
  Py_TYPE(table)->tp_free(table);
}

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
  if (!table->numbers || table->given_away || table->dtype != INT64 || table->ndim != 1) Py_RETURN_NONE;
  table->given_away = true;
  return Py_NewRef(table->numbers);
}

static PyObject *table_within(Table *table, PyObject *arguments) {
  double low, high;
  if (!PyArg_ParseTuple(arguments, "dd", &low, &high)) return NULL;
  return PyBool_FromLong(!table->device && values_within(table, low, high));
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

PyTypeObject TableType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collatekit._native._core.Table",
    .tp_basicsize = sizeof(Table),
    .tp_itemsize = sizeof(int64_t),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)table_dealloc,
    .tp_methods =
        (PyMethodDef[]){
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
        },
    .tp_getset =
        (PyGetSetDef[]){
            {"count", (getter)get_count},
            {"values", (getter)get_values},
            {"kind", (getter)get_kind},
            {"library", (getter)get_library},
            {"dtype", (getter)get_dtype},
            {"ndim", (getter)get_ndim},
            {"absent", (getter)get_absent},
            {NULL},
        },
};
