// The table that the CUDA kernel pads from, and the shape of its launch. _backends/pad.cu describes the table.

#include "core.h"

enum { HEAD = 8, WIDEST_WORD = 16, WARP = 32, WORDS_PER_THREAD = 8 };

// A block as the kernel walks it. The last axis counts words, and one run along it is a line.
typedef struct {
  int count;
  struct {
    int64_t width, column, scale;
  } axes[MAX_AXES + 1];
} Walk;

static void add_axis(Walk *walk, int64_t width, int64_t column, int64_t scale) {
  walk->axes[walk->count].width = width;
  walk->axes[walk->count].column = column;
  walk->axes[walk->count++].scale = scale;
}

// Which of a sample's lengths is that on an axis, or -1 if the axis is not padded.
static int column_of(const Launch *launch, int axis) {
  int column = launch->padded_count - 1;
  while (column >= 0 && launch->padded[column] != axis) column--;
  return column;
}

static const int64_t *header_in_row(const Table *table, int64_t row) {
  return row < table->count && header_of(table, row)[PRESENCE] == PRESENT ? header_of(table, row) : NULL;
}

// The most bytes that can move as one: every address, stride and cell is a multiple of them.
static int64_t find_word(const Table *table, int64_t cell) {
  uint64_t bits = WIDEST_WORD | cell;
  for (Py_ssize_t row = 0; row < table->count; row++) {
    const int64_t *header = header_in_row(table, row);
    if (!header) continue;
    bits |= (uintptr_t)address_of(table, row);
    for (int axis = 0; !table->dense && axis < table->ndim; axis++) bits |= header[SHAPE + table->ndim + axis];
  }
  return bits & -bits;
}

// A line is one element of a strided sample, and else all from the last padded axis on. It returns the word.
static int64_t walk_values(const Launch *launch, Walk *walk) {
  const Table *table = launch->table;
  int ndim = table->ndim, last_padded = launch->padded_count ? launch->padded[launch->padded_count - 1] : 0;
  int split = table->dense ? last_padded : ndim;
  int64_t cell = DTYPES[table->dtype].itemsize;
  for (int axis = split + 1; axis < ndim; axis++) cell *= launch->shape[axis];
  int64_t word = find_word(table, cell), width = split < ndim ? launch->shape[split] : 1;
  for (int axis = 0; axis < split; axis++) add_axis(walk, launch->shape[axis], column_of(launch, axis), 1);
  add_axis(walk, width * (cell / word), column_of(launch, split), cell / word);
  return word;
}

// Write a block's entries at `*next`, and return the number of threads that it takes.
static int64_t put_block(int64_t **next, const Walk *walk, int64_t rows) {
  int64_t lines = walk->count > 0, words = walk->count ? walk->axes[walk->count - 1].width : 0;
  for (int at = 0; at < walk->count - 1; at++) lines *= walk->axes[at].width;
  int64_t warps = (words + WARP * WORDS_PER_THREAD - 1) / (WARP * WORDS_PER_THREAD);
  int64_t lanes = Py_MIN(words, WARP * warps), head[] = {lines, lanes, walk->count};
  memcpy(*next, head, sizeof head);
  memcpy(*next + 3, walk->axes, walk->count * sizeof *walk->axes);
  *next += 3 + 3 * walk->count;
  return rows * lines * lanes;
}

// (word, threads, table), or None for a block with no elements or too many to count.
PyObject *plan_launch(const Launch *launch) {
  const Table *table = launch->table;
  int ndim = table->ndim, columns = launch->padded_count, itemsize = DTYPES[table->dtype].itemsize;
  int64_t rows = launch->rows, nbytes = times(times(rows, product(launch->shape, ndim)), itemsize);
  if (!nbytes || nbytes > INT64_MAX / 256) Py_RETURN_NONE;

  Walk values = {0}, mask = {0};
  int64_t word = walk_values(launch, &values);
  for (int at = 0; launch->masked && at < columns; at++) add_axis(&mask, launch->shape[launch->padded[at]], at, 1);
  int stride_count = table->dense ? 0 : ndim;
  npy_intp size = HEAD + rows * (columns + 1 + stride_count) + 3 * (2 + values.count + mask.count);
  PyObject *array = PyArray_ZEROS(1, &size, NPY_INT64, false);
  if (!array) return NULL;

  int64_t *start = PyArray_DATA((PyArrayObject *)array), *lengths = start + HEAD;
  int64_t *addresses = lengths + rows * columns, *next = addresses + rows;
  int64_t value_threads = put_block(&next, &values, rows), threads = value_threads + put_block(&next, &mask, rows);
  int64_t head[] = {rows, columns, launch->left, !table->dense, value_threads, threads};
  for (int at = 0; at < WIDEST_WORD; at += itemsize) memcpy((char *)start + at, launch->fill, itemsize);
  memcpy((char *)start + WIDEST_WORD, head, sizeof head);
  for (Py_ssize_t row = 0; row < table->count; row++) {
    const int64_t *header = header_in_row(table, row);
    if (!header) continue;
    addresses[row] = (intptr_t)address_of(table, row);
    for (int at = 0; at < columns; at++) lengths[row * columns + at] = header[SHAPE + launch->padded[at]];
    memcpy(next + row * stride_count, header + SHAPE + ndim, stride_count * sizeof *header);
  }
  return Py_BuildValue("LLN", (long long)word, (long long)threads, array);
}

// For arrays whose headers Python has read: CuPy's, and stretches of a flat array.
PyObject *plan_launch_from_headers(PyObject *module, PyObject *arguments) {
  PyArrayObject *headers;
  PyObject *shape, *axes;
  Py_ssize_t itemsize;
  int dense, left, masked;
  Launch launch = {0};
  if (!PyArg_ParseTuple(arguments, "O!pO!O!y#pp", &PyArray_Type, &headers, &dense, &PyTuple_Type, &shape, &PyTuple_Type,
                        &axes, &launch.fill, &itemsize, &left, &masked))
    return NULL;
  Py_ssize_t ndim = PyTuple_GET_SIZE(shape), rows = PyArray_SIZE(headers) / (SHAPE + 2 * ndim);
  const int64_t *numbers = integers_in((PyObject *)headers, rows * (SHAPE + 2 * ndim));
  Dtype dtype = DTYPE_BOOL;  // any of this size, since nothing is converted
  while (dtype < DTYPE_COUNT && DTYPES[dtype].itemsize != itemsize) dtype++;
  if (!numbers || dtype == DTYPE_COUNT || ndim > MAX_AXES || PyTuple_GET_SIZE(axes) > ndim) Py_RETURN_NONE;

  int64_t sizes[MAX_AXES];
  bool valid = true;
  for (int axis = 0; axis < ndim; axis++)
    valid &= (sizes[axis] = PyLong_AsLongLong(PyTuple_GET_ITEM(shape, axis))) >= 0;
  for (int at = 0; at < PyTuple_GET_SIZE(axes); at = ++launch.padded_count) {
    long axis = PyLong_AsLong(PyTuple_GET_ITEM(axes, at));
    valid &= axis > (at ? launch.padded[at - 1] : -1) && axis < ndim;
    launch.padded[at] = (int)axis;
  }
  if (!valid) return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
  Table *table = new_table(NUMPY, dtype, (int)ndim, rows);
  if (!table) return NULL;
  memcpy(table->headers, numbers, PyArray_NBYTES(headers));
  table->dense = dense;
  launch.table = table;
  launch.rows = rows;
  launch.shape = sizes;
  launch.left = left;
  launch.masked = masked;
  PyObject *planned = plan_launch(&launch);
  Py_DECREF(table);
  return planned;
}
