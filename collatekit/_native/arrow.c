// A column of numbers or of lists of them, read through Arrow's C stream interface. pyarrow and polars both offer it.
// However many chunks the column has, nothing is copied and no Python object is made for one.
#include "core.h"

// The structs of Arrow's stable binary interface.
typedef struct Schema {
  const char *format, *name, *metadata;
  int64_t flags, child_count;
  struct Schema **children, *dictionary;
  void (*release)(struct Schema *);
  void *private_data;
} Schema;

typedef struct Chunk {
  int64_t length, null_count, offset, buffer_count, child_count;
  const void **buffers;
  struct Chunk **children, *dictionary;
  void (*release)(struct Chunk *);
  void *private_data;
} Chunk;

typedef struct Stream {
  int (*get_schema)(struct Stream *, Schema *);
  int (*get_next)(struct Stream *, Chunk *);
  const char *(*get_last_error)(struct Stream *);
  void (*release)(struct Stream *);
  void *private_data;
} Stream;

enum { VALIDITY, DATA };                    // a chunk's buffers
enum { OFFSETS_32 = -1, OFFSETS_64 = -2 };  // a level of lists, unless it has a fixed size

typedef struct {
  Dtype dtype;
  int ndim;
  int64_t levels[MAX_AXES];
  Chunk *chunks;
  Py_ssize_t chunk_count, rows;
} Column;

// Metadata is a count of pairs, and each key and value behind its length.
static bool is_extension(const char *metadata) {
  static const char KEY[] = "ARROW:extension:name";
  int32_t pairs = 0, size;
  if (metadata) memcpy(&pairs, metadata, sizeof pairs);
  for (int64_t at = 0, place = sizeof pairs; at < 2 * (int64_t)pairs; at++, place += sizeof size + size) {
    memcpy(&size, metadata + place, sizeof size);
    if (size == sizeof KEY - 1 && !memcmp(metadata + place + sizeof size, KEY, size)) return true;
  }
  return false;
}

static bool read_type(const Schema *schema, Column *column) {
  static const char LETTERS[] = "csilCSILfg";  // from DTYPE_INT8 to DTYPE_FLOAT64
  for (;; schema = schema->children[0]) {
    const char *format = schema->format;
    if (schema->dictionary || is_extension(schema->metadata) || !format[0]) return false;
    if (!format[1] && strchr(LETTERS, format[0])) {
      column->dtype = DTYPE_INT8 + (strchr(LETTERS, format[0]) - LETTERS);
      return true;
    }
    if (column->ndim == MAX_AXES || schema->child_count != 1) return false;
    int64_t level = !strcmp(format, "+l") ? OFFSETS_32 : !strcmp(format, "+L") ? OFFSETS_64 : 0;
    if (!strncmp(format, "+w:", 3)) level = Py_MAX(atoi(format + 3), 0);
    if (!(column->levels[column->ndim++] = level)) return false;
  }
}

static void release_column(PyObject *capsule) {
  Column *column = PyCapsule_GetPointer(capsule, NULL);
  for (Py_ssize_t at = 0; at < column->chunk_count; at++) column->chunks[at].release(&column->chunks[at]);
  PyMem_Free(column->chunks);
  PyMem_Free(column);
}

static bool read_chunks(Stream *stream, Column *column) {
  Schema schema;
  if (!stream->release || stream->get_schema(stream, &schema)) return false;
  bool known = read_type(&schema, column);
  schema.release(&schema);
  for (Py_ssize_t room = 0; known; column->rows += column->chunks[column->chunk_count++].length) {
    if (column->chunk_count == room) {
      Chunk *more = PyMem_Realloc(column->chunks, (room = 2 * room + 64) * sizeof *more);
      if (!more) return false;
      column->chunks = more;
    }
    if (stream->get_next(stream, &column->chunks[column->chunk_count])) return false;
    if (!column->chunks[column->chunk_count].release) return true;
  }
  return false;
}

static bool has_null(const Chunk *chunk, int64_t first, int64_t stop) {
  const uint8_t *bits = chunk->null_count ? chunk->buffers[VALIDITY] : NULL;
  for (int64_t at = chunk->offset + first; bits && at < chunk->offset + stop; at++)
    if (!(bits[at / 8] >> at % 8 & 1)) return true;
  return false;
}

// Where a list's items start among the chunk's child.
static int64_t start_of(const Chunk *chunk, int64_t level, int64_t list) {
  if (level > 0) return times(chunk->offset + list, level);
  int32_t narrow;
  int64_t wide;
  const char *offsets = chunk->buffers[DATA];
  if (level == OFFSETS_64) {
    memcpy(&wide, offsets + (chunk->offset + list) * sizeof wide, sizeof wide);
    return wide;
  }
  memcpy(&narrow, offsets + (chunk->offset + list) * sizeof narrow, sizeof narrow);
  return narrow;
}

// False for a row that is no array: one with a null inside, or with inner lists that are empty or differ in length.
static bool read_row(const Column *column, const Chunk *chunk, int64_t row, int64_t *header) {
  int64_t first = row, stop = row + 1, stride = DTYPES[column->dtype].itemsize;
  for (int axis = 0; axis < column->ndim; axis++) {
    int64_t level = column->levels[axis], start = start_of(chunk, level, first);
    if (start < 0 || start_of(chunk, level, first + 1) < start) return false;
    int64_t size = header[SHAPE + axis] = start_of(chunk, level, first + 1) - start;
    if (!size) {
      header[PRESENCE] = column->ndim > 1 ? BLANK : PRESENT;
      return !axis;
    }
    for (int64_t list = first + 2; level < 0 && list <= stop; list++)
      if (start_of(chunk, level, list) != plus(start, times(list - first, size))) return false;
    stop = plus(start, times(stop - first, size));
    first = start;
    chunk = chunk->children[0];
    if (stop > chunk->length || has_null(chunk, first, stop)) return false;
  }
  header[PRESENCE] = PRESENT;
  header[ADDRESS] = (intptr_t)chunk->buffers[DATA] + (chunk->offset + first) * stride;
  for (int axis = column->ndim - 1; axis >= 0; axis--) {
    header[SHAPE + column->ndim + axis] = stride;
    stride *= header[SHAPE + axis];
  }
  return true;
}

// Lists stand for Python's, and single numbers for NumPy's scalars, as `_tables/arrow.py` has it.
static Status read_rows(const Column *column, Table **result) {
  bool uniform = !column->ndim && column->chunk_count == 1 && !column->chunks->null_count;
  Table *table = *result =
      new_table(column->ndim ? PYTHON : NUMPY, column->dtype, column->ndim, uniform ? 1 : column->rows);
  if (!table) return FAILED;
  Py_ssize_t sample = 0;
  for (const Chunk *chunk = column->chunks; chunk < column->chunks + column->chunk_count; chunk++) {
    for (int64_t row = 0; row < chunk->length && sample < table->count; row++) {
      int64_t *header = header_of(table, sample++);
      if (has_null(chunk, row, row + 1))
        table->absent++;
      else if (!read_row(column, chunk, row, header))
        return DECLINED;
      else
        table->elements += product(header + SHAPE, column->ndim);
      // Shuffled rows come as one chunk each, and lie outside the caches.
      if (!row && header[PRESENCE] == PRESENT) PREFETCH(header[ADDRESS], 16);
    }
  }
  table->dense = true;
  if (uniform) {
    table->uniform = table->contiguous = true;
    table->elements = table->count = column->rows;
    table->step = DTYPES[column->dtype].itemsize;
  }
  return table->elements ? DONE : DECLINED;
}

Status read_arrow(PyObject *capsule, const Reading *reading, Table **result) {
  Stream *stream = PyCapsule_GetPointer(capsule, "arrow_array_stream");
  if (!stream) return FAILED;
  Column *column = PyMem_Calloc(1, sizeof *column);
  PyObject *owner = column ? PyCapsule_New(column, NULL, release_column) : PyErr_NoMemory();
  if (!owner) {
    PyMem_Free(column);
    return FAILED;
  }
  Table *table = NULL;
  Status status = read_chunks(stream, column) && column->rows ? read_rows(column, &table) : DECLINED;
  if (status == DONE && times(table->elements, MAX_ITEMSIZE) > reading->most_bytes) status = DECLINED;
  if (status == DONE)
    table->owner = Py_NewRef(owner);
  else
    Py_CLEAR(table);
  Py_DECREF(owner);
  *result = table;
  return status;
}
