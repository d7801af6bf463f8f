// From a field's values to its table: the choice of a reader, and the readers of NumPy's arrays and scalars,
// and of lists of arrays.

#include "core.h"

static PyObject *memmap_type;  // the one subclass of ndarray that adds no meaning to its values

Status load_memmap_type(void) {
  PyObject *numpy = PyImport_ImportModule("numpy");
  memmap_type = numpy ? PyObject_GetAttrString(numpy, "memmap") : NULL;
  Py_XDECREF(numpy);
  return memmap_type ? DONE : FAILED;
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

static bool is_array_like(PyObject *value) {
  return is_array(value) || is_tensor(value) || PyArray_IsScalar(value, Generic);
}

// The readers leave their table in `*table` even when they give up halfway, and `finish_table` releases it.
static Status read_array_likes(PyObject *values, PyObject *first, Reading *reading, Table **table) {
  if (is_array(first)) return read_arrays(values, (PyArrayObject *)first, table);
  return is_tensor(first) ? read_tensors(values, reading, table) : read_scalars(values, first, table);
}

// Sum up the headers that a reader has filled in, if its `status` is DONE.
static Status finish_table(Status status, PyObject *values, const Reading *reading, Table **result) {
  Table *table = *result;
  if (status == DONE) {
    table->owner = Py_NewRef(values);
    table->dense = !table->items;
    for (Py_ssize_t sample = 0; sample < table->count; sample++) {
      const int64_t *header = header_of(table, sample);
      table->absent += header[PRESENCE] == ABSENT;
      if (header[PRESENCE] != PRESENT) continue;
      table->elements = plus(table->elements, product(header + SHAPE, table->ndim));
      table->dense &= is_dense(table, header);
    }
    if (times(table->elements, MAX_ITEMSIZE) > reading->most_bytes) status = DECLINED;
  }
  if (status != DONE) Py_CLEAR(*result);
  return status;
}

// Lists of arrays

// Whether the first list that has an item starts with an array.
static bool lists_hold_arrays(PyObject *values) {
  for (Py_ssize_t sample = 0; sample < PyTuple_GET_SIZE(values); sample++) {
    PyObject *value = PyTuple_GET_ITEM(values, sample);
    if (value == Py_None) continue;
    if (!is_sequence(value, true)) return false;
    PyObject *item = item_of(value, 0);
    if (!item) continue;
    bool found = is_array_like(item);
    Py_DECREF(item);
    return found;
  }
  return false;
}

// The items of all lists in one tuple of our own. `sizes` gets the length of each list, or -1 for None.
static Status gather_items(PyObject *values, const Reading *reading, int64_t *sizes, PyObject **items) {
  enum { BYTES_PER_ITEM = sizeof(PyObject *) + (SHAPE + 2 * MAX_AXES) * sizeof(int64_t) };
  int64_t total = 0;
  for (Py_ssize_t sample = 0; sample < PyTuple_GET_SIZE(values); sample++) {
    PyObject *value = PyTuple_GET_ITEM(values, sample);
    if (value != Py_None && !is_sequence(value, true)) return DECLINED;
    sizes[sample] = value == Py_None ? -1 : Py_SIZE(value);
    total = plus(total, Py_MAX(sizes[sample], 0));
  }
  if (!total || times(total, BYTES_PER_ITEM) > reading->most_bytes) return DECLINED;
  if (!(*items = PyTuple_New(total))) return FAILED;
  PyObject_GC_UnTrack(*items);  // no Python code may find it half filled
  for (Py_ssize_t sample = 0, next = 0; sample < PyTuple_GET_SIZE(values); sample++) {
    for (Py_ssize_t at = 0; at < sizes[sample]; at++) {
      PyObject *item = item_of(PyTuple_GET_ITEM(values, sample), at);
      if (!item) return DECLINED;
      PyTuple_SET_ITEM(*items, next++, item);
    }
  }
  return DONE;
}

// Give each list its header. The arrays in one list must have one shape.
static Status group_items(Table *items, const int64_t *sizes, Py_ssize_t count, Table **result) {
  if (items->absent || items->device || items->ndim == MAX_AXES) return DECLINED;
  Table *table = *result = new_table(items->library, items->dtype, items->ndim + 1, count);
  if (!table) return FAILED;
  table->items = (Table *)Py_NewRef(items);
  size_t shape_bytes = items->ndim * sizeof(int64_t);
  for (Py_ssize_t sample = 0, next = 0; sample < count; sample++) {
    int64_t *header = header_of(table, sample);
    if (sizes[sample] == 0) header[PRESENCE] = BLANK;
    if (sizes[sample] <= 0) continue;
    header[PRESENCE] = PRESENT;
    header[ADDRESS] = next;
    header[SHAPE] = sizes[sample];
    memcpy(header + SHAPE + 1, header_of(items, next) + SHAPE, shape_bytes);
    for (int64_t at = 0; at < sizes[sample]; at++)
      if (memcmp(header + SHAPE + 1, header_of(items, next++) + SHAPE, shape_bytes)) return DECLINED;
  }
  return DONE;
}

static Status read_lists_of_arrays(PyObject *values, Reading *reading, Table **table) {
  PyObject *arrays = NULL;
  Table *items = NULL;
  int64_t *sizes = PyMem_New(int64_t, PyTuple_GET_SIZE(values));
  Status status = sizes ? gather_items(values, reading, sizes, &arrays) : DECLINED;
  if (status == DONE && !is_array_like(PyTuple_GET_ITEM(arrays, 0))) status = DECLINED;  // another thread changed it
  if (status == DONE) status = read_array_likes(arrays, PyTuple_GET_ITEM(arrays, 0), reading, &items);
  status = finish_table(status, arrays, reading, &items);
  if (status == DONE) status = group_items(items, sizes, PyTuple_GET_SIZE(values), table);
  Py_XDECREF(items);
  Py_XDECREF(arrays);
  PyMem_Free(sizes);
  return status;
}

Status read_table(PyObject *values, Reading *reading, Table **table) {
  PyObject *first = Py_None;
  for (Py_ssize_t at = 0; first == Py_None && at < PyTuple_GET_SIZE(values); at++) first = PyTuple_GET_ITEM(values, at);
  *table = NULL;
  Status status;
  if (first == Py_None)
    status = DECLINED;
  else if (is_array_like(first))
    status = read_array_likes(values, first, reading, table);
  else if (reading->tuples && lists_hold_arrays(values))
    status = read_lists_of_arrays(values, reading, table);
  else
    status = read_numbers(values, first, reading, table);
  return finish_table(status, values, reading, table);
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
