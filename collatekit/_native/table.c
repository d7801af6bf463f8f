// The dtypes, and the table of headers that all readers fill and all writers copy from.

#include "core.h"

const DtypeInfo DTYPES[DTYPE_COUNT] = {
    {"bool", 1, NPY_BOOL},          {"int8", 1, NPY_INT8},           {"int16", 2, NPY_INT16},
    {"int32", 4, NPY_INT32},        {"int64", 8, NPY_INT64},         {"uint8", 1, NPY_UINT8},
    {"uint16", 2, NPY_UINT16},      {"uint32", 4, NPY_UINT32},       {"uint64", 8, NPY_UINT64},
    {"float32", 4, NPY_FLOAT32},    {"float64", 8, NPY_FLOAT64},     {"float16", 2, NPY_FLOAT16},
    {"bfloat16", 2, NPY_INT16},     {"complex64", 8, NPY_COMPLEX64}, {"complex128", 16, NPY_COMPLEX128},
    {"float8_e4m3fn", 1, NPY_INT8}, {"float8_e5m2", 1, NPY_INT8},
};

static Dtype by_type_number[NPY_NTYPES_LEGACY];

void load_dtypes(void) {
  for (int number = 0; number < NPY_NTYPES_LEGACY; number++) {
    by_type_number[number] = DTYPE_COUNT;
    for (Dtype dtype = DTYPE_BOOL; dtype <= DTYPE_COMPLEX128 && PyTypeNum_ISNUMBER(number); dtype++)
      if (dtype != DTYPE_BFLOAT16 && PyArray_EquivTypenums(number, DTYPES[dtype].numpy)) by_type_number[number] = dtype;
  }
  by_type_number[NPY_LONGDOUBLE] = by_type_number[NPY_CLONGDOUBLE] = DTYPE_COUNT;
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

bool is_dense(const Table *table, const int64_t *header) {
  int64_t nbytes = DTYPES[table->dtype].itemsize;
  for (int axis = table->ndim - 1; axis >= 0; axis--) {
    if (header[SHAPE + axis] > 1 && header[SHAPE + table->ndim + axis] != nbytes) return false;
    nbytes = times(nbytes, header[SHAPE + axis]);
  }
  return true;
}

// The data of an array of exactly `count` int64 in C order, or NULL for anything else.
const int64_t *integers_in(PyObject *object, int64_t count) {
  PyArrayObject *array = (PyArrayObject *)object;
  if (!PyArray_Check(object) || !PyArray_ISCARRAY_RO(array) || PyArray_SIZE(array) != count) return NULL;
  return dtype_of_numpy(PyArray_DESCR(array)) == DTYPE_INT64 ? PyArray_DATA(array) : NULL;
}

static void table_dealloc(Table *table) {
  Py_XDECREF(table->items);
  Py_XDECREF(table->owner);
  Py_XDECREF(table->numbers);
  Py_TYPE(table)->tp_free(table);
}

// table_methods.c adds what Python sees of a table.
PyTypeObject TableType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collatekit._native._core.Table",
    .tp_basicsize = sizeof(Table),
    .tp_itemsize = sizeof(int64_t),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)table_dealloc,
};
