// A writer holds all that is known of a field's arrays before the samples' lengths are. block.c stacks and pads
// with it, and runs.c joins and packs.

#ifndef COLLATEKIT_WRITER_H
#define COLLATEKIT_WRITER_H

#include "core.h"

typedef enum { BLOCK, JOINED, PACKED } Form;
typedef enum { KEEP_ALL, CUT_RIGHT, CUT_LEFT } Truncation;
typedef enum { RIGHT, CENTER, LEFT } Side;  // as numbers, the halves of the padding that precede a sample
typedef enum { CONSTANT, EDGE, WRAP, REFLECT } Mode;
typedef enum { VALUES, MASK, LENGTHS, OFFSETS, SAMPLE_INDEX, SEGMENT_IDS, POSITIONS, EXTENT, ROLE_COUNT } Role;

typedef struct {
  Role role;
  Dtype dtype;
  char constant[MAX_ITEMSIZE];  // the fill of the values, or a mask's True
  PyObject *deliver;            // None, or what turns the NumPy array into the batch's
} Output;

typedef struct {
  int axis;
  int64_t limit;  // the longest that fits
  PyObject *fit;  // None, or what gives the width for a longest sample
  Side side;
} RaggedAxis;

typedef struct {
  PyObject_HEAD
  vectorcallfunc call;
  PyObject *arguments;  // owns all objects that the other members point to
  PyObject *allocate, *count_threads;
  PyObject *launch;  // None, or what has the CUDA kernel write a block
  int64_t large;     // the bytes from which `allocate` is asked for memory
  int64_t sparse;    // 0, or the bytes above which a block is declined if a quarter of it is padding
  Form form;
  long kind;
  int ragged_count, output_count, batch_axis;
  RaggedAxis ragged[MAX_AXES];
  Output outputs[ROLE_COUNT];
  int64_t declared[MAX_AXES];  // each axis's size, or -1 for any
  int lengths_by_axis, check, spare, follows;
  Mode mode;
  Truncation truncation;
  Bounds bounds;  // what the values must lie within, if `check` is set
  int64_t first_position, align;
} Writer;

// One call of a writer.
typedef struct {
  const Writer *writer;
  const Table *table;
  int64_t rows, bytes_left;
  PyObject *given;  // None, a leader's extent, or the pieces to pack
  PyObject *results;
} Call;

// block.c and runs.c

Status write_block(Call *call);
Status write_runs(Call *call);

// steps.c

// An output while it is written. Its strides are those of C order.
typedef struct {
  PyObject *array;
  char *data;
  int64_t nbytes, strides[MAX_AXES + 1];
} Target;

Copy start_copy(const Call *call, const Output *output, const Target *target);
Status common_shape(const Call *call, int64_t *shape);
Status fit_width(const RaggedAxis *ragged, int64_t longest, int64_t *width);
Status spend(Call *call, int64_t nbytes);
Status open_target(const Call *call, Dtype dtype, const int64_t *shape, int ndim, Target *target);
Status close_target(Call *call, const Output *output, Target *target, Status status);
Status add_result(Call *call, PyObject *result);
Status read_extent(const Call *call, const int64_t **lengths, int64_t *widths);
Status add_extent(Call *call, Target *lengths, const int64_t *widths);

static inline bool is_present(const Table *table, int64_t row) {
  return row < table->count && header_of(table, row)[PRESENCE] == PRESENT;
}

// A filler row, an absent sample and a blank all have length 0.
static inline int64_t length_of(const Table *table, int64_t row, int axis) {
  return row < table->count ? header_of(table, row)[SHAPE + axis] : 0;
}

// Lengths, offsets and indices are int32 or int64.
static inline void put_integer(char *data, Dtype dtype, int64_t at, int64_t value) {
  if (dtype == DTYPE_INT32)
    ((int32_t *)data)[at] = (int32_t)value;
  else
    ((int64_t *)data)[at] = value;
}

static inline bool holds(Dtype dtype, int64_t value) {
  return dtype == DTYPE_INT64 || (dtype == DTYPE_INT32 && value <= INT32_MAX);
}

#endif
