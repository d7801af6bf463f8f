// The rows of a finished batch: the lengths that a mask tells, a view of each row, a blend of two, and
// the rows of several batches in one array.
#include "core.h"

// Whether `count` elements all equal `element`.
static bool all_are(const char *data, int64_t count, const void *element, int itemsize) {
  return !count || (!memcmp(data, element, itemsize) && !memcmp(data, data + itemsize, (count - 1) * itemsize));
}

// The ones at one end of a row, or -1 unless all the rest is zeros.
static int64_t count_ones(const char *row, int64_t width, int itemsize, bool left) {
  static const char zero[sizeof(int64_t)];
  char one[sizeof(int64_t)] = {0};
  one[PY_LITTLE_ENDIAN ? 0 : itemsize - 1] = 1;
  const char *first = left ? zero : one, *second = left ? one : zero;
  int64_t low = 0, high = width;
  while (low < high) {
    int64_t middle = (low + high) / 2;
    if (memcmp(row + middle * itemsize, first, itemsize))
      high = middle;
    else
      low = middle + 1;
  }
  if (!all_are(row, low, first, itemsize) || !all_are(row + low * itemsize, width - low, second, itemsize)) return -1;
  return left ? width - low : low;
}

// The table holds one array, a mask of bools or integers with a row for each sample.
Status mask_lengths(const Table *table, bool left, PyObject **result) {
  if (table->count != 1 || table->ndim != 2 || table->dtype > DTYPE_UINT64 || !table->dense || !table->elements)
    return DECLINED;
  const int64_t *header = header_of(table, 0);
  int64_t rows = header[SHAPE], width = header[SHAPE + 1];
  int itemsize = DTYPES[table->dtype].itemsize;
  PyObject *lengths = PyList_New(rows);
  Status status = lengths ? DONE : FAILED;
  for (int64_t row = 0; status == DONE && row < rows; row++) {
    int64_t ones = count_ones(address_of(table, 0) + row * width * itemsize, width, itemsize, left);
    PyObject *length = ones < 0 ? NULL : PyLong_FromLongLong(ones);
    if (length)
      PyList_SET_ITEM(lengths, row, length);
    else
      status = ones < 0 ? DECLINED : FAILED;
  }
  if (status != DONE) Py_CLEAR(lengths);
  *result = lengths;
  return status;
}

// An item of a tuple as a number from 0 to below `stop`, or -1.
static Py_ssize_t index_at(PyObject *tuple, Py_ssize_t at, Py_ssize_t stop) {
  if (at >= PyTuple_GET_SIZE(tuple) || !PyLong_CheckExact(PyTuple_GET_ITEM(tuple, at))) return -1;
  int overflow;
  long long index = PyLong_AsLongLongAndOverflow(PyTuple_GET_ITEM(tuple, at), &overflow);
  return index < 0 || index >= stop ? -1 : (Py_ssize_t)index;
}

// `rows` is a tuple. `lengths` is NULL, or a tuple with the size that each row of the array keeps of the next axis.
Status view_rows(PyArrayObject *array, PyObject *rows, PyObject *lengths, bool left, PyObject **result) {
  int ndim = PyArray_NDIM(array);
  if (ndim < (lengths ? 2 : 1) || ndim > MAX_AXES) return DECLINED;
  npy_intp whole[MAX_AXES], shape[MAX_AXES], strides[MAX_AXES];
  memcpy(whole, PyArray_DIMS(array), ndim * sizeof *whole);
  memcpy(shape, whole, ndim * sizeof *shape);
  memcpy(strides, PyArray_STRIDES(array), ndim * sizeof *strides);

  PyObject *views = PyList_New(PyTuple_GET_SIZE(rows));
  Status status = views ? DONE : FAILED;
  for (Py_ssize_t at = 0; status == DONE && at < PyTuple_GET_SIZE(rows); at++) {
    Py_ssize_t row = index_at(rows, at, whole[0]);
    if (row < 0 || (lengths && (shape[1] = index_at(lengths, row, whole[1] + 1)) < 0)) {
      status = DECLINED;
      break;
    }
    char *data = PyArray_BYTES(array) + row * strides[0];
    if (lengths && left && shape[1]) data += (whole[1] - shape[1]) * strides[1];
    PyArray_Descr *descr = (PyArray_Descr *)Py_NewRef(PyArray_DESCR(array));
    PyObject *view =
        PyArray_NewFromDescr(&PyArray_Type, descr, ndim - 1, shape + 1, strides + 1, data, PyArray_FLAGS(array), NULL);
    if (view) PyList_SET_ITEM(views, at, view);
    if (!view || PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(array))) status = FAILED;
  }
  if (status != DONE) Py_CLEAR(views);
  *result = views;
  return status;
}

typedef struct {
  const char *source;
  char *target;
  const int64_t *partners;
  int64_t row_size;
  double share;
} Blend;

// Each product is rounded by itself, as array operations would round it.
#define DEFINE_BLEND(Real)                                                                   \
  static bool blend_##Real(const void *context, int64_t first, int64_t stop) {               \
    const Blend *blend = context;                                                            \
    const int64_t size = blend->row_size;                                                    \
    const Real share = (Real)blend->share, rest = (Real)(1 - blend->share);                  \
    for (int64_t row = first; row < stop; row++) {                                           \
      const Real *own = (const Real *)blend->source + row * size;                            \
      const Real *other = (const Real *)blend->source + blend->partners[row] * size;         \
      Real *restrict target = (Real *)blend->target + row * size;                            \
      for (int64_t at = 0; at < size; at++) target[at] = rest * other[at] + share * own[at]; \
    }                                                                                        \
    return true;                                                                             \
  }
DEFINE_BLEND(float)
DEFINE_BLEND(double)

Status blend_rows(PyArrayObject *array, PyObject *partners, double share, PyArrayObject *out, PyObject *count_threads) {
  Dtype dtype = dtype_of_numpy(PyArray_DESCR(array));
  if ((dtype != DTYPE_FLOAT32 && dtype != DTYPE_FLOAT64) || dtype != dtype_of_numpy(PyArray_DESCR(out)))
    return DECLINED;
  if (!PyArray_NDIM(array) || !PyArray_SIZE(array) || !PyArray_SAMESHAPE(array, out)) return DECLINED;
  int64_t rows = PyArray_DIM(array, 0);
  Blend blend = {PyArray_DATA(array), PyArray_DATA(out), integers_in(partners, rows), PyArray_SIZE(array) / rows,
                 share};
  if (!PyArray_ISCARRAY_RO(array) || !PyArray_ISCARRAY(out) || !blend.partners) return DECLINED;
  for (int64_t row = 0; row < rows; row++)
    if (blend.partners[row] < 0 || blend.partners[row] >= rows) return DECLINED;
  return run_task(dtype == DTYPE_FLOAT32 ? blend_float : blend_double, &blend, rows, PyArray_NBYTES(out),
                  count_threads);
}

typedef struct {
  const Table *table;
  const char *fill;
  bool left;
  PyArrayObject *out;
} Blocks;

static bool write_blocks(const void *context, int64_t first, int64_t stop) {
  const Blocks *blocks = context;
  const Table *table = blocks->table;
  Copy copy = {{table->dtype, table->dtype}, blocks->fill, PyArray_NBYTES(blocks->out)};
  char *target = PyArray_DATA(blocks->out);
  for (int64_t at = 0; at < stop; at++) {
    const int64_t *header = header_of(table, at);
    Axis axes[MAX_AXES];
    for (int axis = 0; axis < table->ndim; axis++) {
      int64_t size = header[SHAPE + axis], width = axis ? PyArray_DIM(blocks->out, axis) : size;
      axes[axis] = (Axis){width, size, blocks->left ? width - size : 0, header[SHAPE + table->ndim + axis],
                          PyArray_STRIDE(blocks->out, axis)};
    }
    if (at >= first) write_box(&copy, target, address_of(table, at), axes, table->ndim);
    target += header[SHAPE] * PyArray_STRIDE(blocks->out, 0);
  }
  return true;
}

// Each of the table's arrays is a batch's. They may differ on axis 0 and, if there is a fill, on axis 1.
bool joined_shape(const Table *table, bool has_fill, npy_intp *shape) {
  if (!table->ndim || table->absent || table->items || table->uniform || table->library == PYTHON) return false;
  for (Py_ssize_t at = 0; at < table->count; at++) {
    const int64_t *sizes = header_of(table, at) + SHAPE;
    for (int axis = 0; axis < table->ndim; axis++) {
      if (at && axis > has_fill && sizes[axis] != shape[axis]) return false;
      shape[axis] = !at ? sizes[axis] : axis ? Py_MAX(shape[axis], sizes[axis]) : plus(shape[0], sizes[0]);
    }
  }
  return true;
}

Status join_blocks(const Table *table, PyObject *fill, bool left, PyArrayObject *out, PyObject *count_threads) {
  static const char zero[MAX_ITEMSIZE];
  npy_intp shape[MAX_AXES];
  int itemsize = DTYPES[table->dtype].itemsize;
  bool has_fill = PyBytes_GET_SIZE(fill) == itemsize;
  if (!joined_shape(table, has_fill, shape) || !PyArray_ISCARRAY(out) || PyArray_ITEMSIZE(out) != itemsize)
    return DECLINED;
  if (PyDataType_REFCHK(PyArray_DESCR(out)) || PyArray_NDIM(out) != table->ndim) return DECLINED;
  if (!PyArray_CompareLists(shape, PyArray_DIMS(out), table->ndim)) return DECLINED;
  Blocks blocks = {table, has_fill ? PyBytes_AS_STRING(fill) : zero, left, out};
  return run_task(write_blocks, &blocks, table->count, PyArray_NBYTES(out), count_threads);
}
