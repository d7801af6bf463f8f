// From the table of a column's chunks to the table of its rows. No element is touched.
#include "core.h"

static void take_over(Table *rows, Table *chunks) {
  rows->owner = Py_NewRef(chunks);
  rows->elements = chunks->elements;
}

// The rows are the entries of axis 0 of one chunk, with any strides.
Status cut_evenly(Table *chunks, Table **result) {
  const int64_t *whole = header_of(chunks, 0);
  int ndim = chunks->ndim - 1;
  if (chunks->count != 1 || chunks->items || chunks->uniform || ndim < 0 || whole[PRESENCE] != PRESENT || !whole[SHAPE])
    return DECLINED;
  Table *rows = *result = new_table(chunks->library, chunks->dtype, ndim, 1);
  if (!rows) return FAILED;
  int64_t *header = rows->headers;
  header[PRESENCE] = PRESENT;
  header[ADDRESS] = whole[ADDRESS];
  memcpy(header + SHAPE, whole + SHAPE + 1, ndim * sizeof *header);
  memcpy(header + SHAPE + ndim, whole + SHAPE + ndim + 2, ndim * sizeof *header);
  rows->uniform = true;
  rows->count = whole[SHAPE];
  rows->step = whole[SHAPE + ndim + 1];
  rows->dense = is_dense(rows, header);
  rows->contiguous = chunks->dense;
  take_over(rows, chunks);
  return DONE;
}

// Whether the rows use up the chunks exactly, with none in two of them.
static bool place_rows(Table *rows, const Table *chunks, const int64_t *shapes, int64_t shape_count,
                       const char *absent) {
  int ndim = rows->ndim, itemsize = DTYPES[rows->dtype].itemsize;
  int64_t chunk = 0, left = 0, address = 0, used = 0;
  for (Py_ssize_t row = 0; row < rows->count; row++) {
    int64_t *header = header_of(rows, row), elements = 1;
    if (absent && absent[row]) {
      rows->absent++;
      continue;
    }
    if (!shape_count--) return false;
    const int64_t *shape = shapes;
    shapes += ndim;
    header[PRESENCE] = ndim > 1 && !shape[0] && shape[1] < 0 ? BLANK : PRESENT;
    if (header[PRESENCE] == BLANK) continue;
    for (int axis = ndim - 1; axis >= 0; axis--) {
      if ((header[SHAPE + axis] = shape[axis]) < 0) return false;
      header[SHAPE + ndim + axis] = times(elements, itemsize);
      elements = times(elements, header[SHAPE + axis]);
    }
    for (; elements && !left && chunk < chunks->count; chunk++) {
      left = product(header_of(chunks, chunk) + SHAPE, chunks->ndim);
      address = (intptr_t)address_of(chunks, chunk);
    }
    if (elements > left) return false;
    header[ADDRESS] = address;
    address += elements * itemsize;
    left -= elements;
    used += elements;
  }
  return used == chunks->elements;
}

// `shapes` has a line for each row that is there. `absent` is None, or has a bool for every row.
Status cut_by_shapes(Table *chunks, PyObject *shapes, PyObject *absent, Table **result) {
  PyArrayObject *sizes = (PyArrayObject *)shapes, *flags = absent == Py_None ? NULL : (PyArrayObject *)absent;
  if (!chunks->dense || chunks->absent || !PyArray_Check(shapes) || PyArray_NDIM(sizes) != 2) return DECLINED;
  if (flags && (!PyArray_Check(absent) || PyArray_TYPE(flags) != NPY_BOOL || !PyArray_IS_C_CONTIGUOUS(flags)))
    return DECLINED;
  const int64_t *numbers = integers_in(shapes, PyArray_SIZE(sizes));
  if (!numbers || !chunks->elements || PyArray_DIM(sizes, 1) > MAX_AXES) return DECLINED;

  Py_ssize_t count = flags ? PyArray_SIZE(flags) : PyArray_DIM(sizes, 0);
  Table *rows = new_table(chunks->library, chunks->dtype, (int)PyArray_DIM(sizes, 1), count);
  if (!rows) return FAILED;
  if (!place_rows(rows, chunks, numbers, PyArray_DIM(sizes, 0), flags ? PyArray_DATA(flags) : NULL)) {
    Py_DECREF(rows);
    return DECLINED;
  }
  rows->dense = true;
  take_over(rows, chunks);
  *result = rows;
  return DONE;
}
