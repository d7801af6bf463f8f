// Joining and packing: stretches of samples, and of filler, one after another along an axis.
// Packed rows are such a series too, and only get another shape.

#include "writer.h"

typedef struct {
  int64_t sample;  // -1 for filler
  int64_t start, length;
  int64_t place;    // where it begins in the output
  int64_t segment;  // from 1 in each packed row; 0 for filler
} Run;

typedef struct {
  const Call *call;
  int64_t shape[MAX_AXES];  // of a sample, apart from the joined axis
  int axis;
  Run *runs;
  int64_t count, total;    // the runs, and their lengths together
  int64_t samples;         // what filler has as its sample index
  int64_t width;           // of a packed row, or of the whole
  const int64_t *targets;  // if the values are indices: how many elements each sample's may point at
  int64_t target_total;
  const Output *output;  // the one that is being written
  Target target;
} Series;

static void add_run(Series *series, int64_t sample, int64_t start, int64_t length, int64_t segment) {
  series->runs[series->count++] = (Run){sample, start, length, series->total, segment};
  series->total = plus(series->total, length);
}

// Take the leader's width. Every sample must have the leader's length.
static Status follow_width(Series *series) {
  const int64_t *lengths;
  Status status = read_extent(series->call, &lengths, &series->width);
  for (int64_t row = 0; status == DONE && row < series->call->rows; row++)
    if (length_of(series->call->table, row, series->axis) != lengths[row]) return DECLINED;
  return status == DONE && series->width < series->total ? DECLINED : status;
}

// One run for each sample, and one of filler.
static Status plan_joined(Series *series) {
  const Call *call = series->call;
  const RaggedAxis *ragged = &call->writer->ragged[0];
  if (!(series->runs = PyMem_New(Run, call->table->count + 1))) return DECLINED;
  for (int64_t row = 0; row < call->table->count; row++)
    add_run(series, row, 0, length_of(call->table, row, series->axis), 1);
  int64_t needed = plus(series->total, call->writer->spare);
  Status status = call->writer->follows    ? follow_width(series)
                  : needed > ragged->limit ? DECLINED
                                           : fit_width(ragged, needed, &series->width);
  if (status != DONE) return status;
  add_run(series, -1, 0, series->width - series->total, 0);
  series->samples = call->rows;
  if (call->given == Py_None || call->writer->follows) return DONE;
  int64_t unused;
  status = read_extent(call, &series->targets, &unused);
  for (int64_t row = 0; status == DONE && row < call->rows; row++) {
    if (series->targets[row] < 0) return DECLINED;
    series->target_total = plus(series->target_total, series->targets[row]);
  }
  return status;
}

// What is given: each piece's sample, start and length, in the order of the rows, and the pieces in each row.
static Status plan_packed(Series *series) {
  const Call *call = series->call;
  const Table *table = call->table;
  PyArrayObject *arrays[4];
  if (!PyArg_ParseTuple(call->given, "O!O!O!O!", &PyArray_Type, &arrays[0], &PyArray_Type, &arrays[1], &PyArray_Type,
                        &arrays[2], &PyArray_Type, &arrays[3]))
    return FAILED;
  int64_t pieces = PyArray_SIZE(arrays[0]), used = PyArray_SIZE(arrays[3]), piece = 0;
  const int64_t *samples = integers_in((PyObject *)arrays[0], pieces),
                *starts = integers_in((PyObject *)arrays[1], pieces),
                *lengths = integers_in((PyObject *)arrays[2], pieces),
                *sizes = integers_in((PyObject *)arrays[3], used);
  series->width = call->writer->ragged[0].limit;
  series->samples = table->count;
  int64_t align = call->writer->align;
  if (!samples || !starts || !lengths || !sizes || series->axis || used > call->rows) return DECLINED;
  if (times(call->rows, series->width) == INT64_MAX ||
      !(series->runs = PyMem_New(Run, pieces * (align > 1 ? 2 : 1) + used + 1)))
    return DECLINED;
  for (int64_t row = 0; row < used; row++) {
    int64_t room = series->width;
    for (int64_t segment = 1; segment <= sizes[row]; segment++, piece++) {
      if (piece == pieces) return DECLINED;
      int64_t sample = samples[piece], start = starts[piece], length = lengths[piece];
      if (sample < 0 || sample >= table->count || start < 0 || length < 0 || length > room) return DECLINED;
      if (is_present(table, sample) && plus(start, length) > length_of(table, sample, 0)) return DECLINED;
      add_run(series, sample, start, length, segment);
      int64_t gap = Py_MIN((align - length % align) % align, room - length);
      if (gap) add_run(series, -1, 0, gap, 0);
      room -= length + gap;
    }
    add_run(series, -1, 0, room, 0);
  }
  add_run(series, -1, 0, (call->rows - used) * series->width, 0);
  return DONE;
}

// A sample that lacks the field gets the fill for each of its tokens.
static bool write_values(const void *context, int64_t first, int64_t stop) {
  const Series *series = context;
  const Table *table = series->call->table;
  const int64_t *strides = series->target.strides + (series->call->writer->form == PACKED);
  Copy copy = start_copy(series->call, series->output, &series->target);
  int64_t cell = product(series->shape + 1, table->ndim - 1);
  for (const Run *run = series->runs + first; run < series->runs + stop; run++) {
    if (!run->length) continue;
    bool present = run->sample >= 0 && is_present(table, run->sample);
    char *target = series->target.data + run->place * strides[series->axis];
    if (table->dense && !series->axis) {
      const char *source =
          present ? address_of(table, run->sample) + run->start * cell * DTYPES[table->dtype].itemsize : NULL;
      write_line(&copy, target, source, 0, present ? run->length * cell : 0, run->length * cell);
      continue;
    }
    Axis axes[MAX_AXES];
    int64_t starts[MAX_AXES] = {0};
    starts[series->axis] = run->start;
    for (int axis = 0; axis < table->ndim; axis++) {
      int64_t size = axis == series->axis ? run->length : series->shape[axis];
      axes[axis] = (Axis){size, size, 0, 0, strides[axis]};
    }
    write_sample(&copy, target, table, present ? run->sample : -1, starts, axes);
  }
  return !copy.declined;
}

// Move each sample's indices behind the earlier samples' elements. Filler points at the first element past them.
static Status shift_indices(const Series *series) {
  Dtype dtype = series->output->dtype;
  char *data = series->target.data;
  if (!holds(dtype, series->target_total)) return DECLINED;
  if (!series->target.nbytes) return DONE;
  int64_t inner = series->target.strides[series->axis] / DTYPES[dtype].itemsize;
  for (int64_t line = 0, lines = product(series->shape, series->axis); line < lines; line++) {
    int64_t shift = 0;
    for (const Run *run = series->runs; run < series->runs + series->count; run++) {
      int64_t limit = run->sample < 0 ? 0 : series->targets[run->sample];
      int64_t at = (line * series->width + run->place) * inner;
      for (int64_t stop = at + run->length * inner; at < stop; at++) {
        int64_t index = dtype == DTYPE_INT32 ? ((int32_t *)data)[at] : ((int64_t *)data)[at];
        if (run->sample >= 0 && (index < 0 || index >= limit)) return DECLINED;
        put_integer(data, dtype, at, run->sample < 0 ? shift : shift + index);
      }
      shift += limit;
    }
  }
  return DONE;
}

// The arrays that say of each element where it comes from.
static bool write_marks(const void *context, int64_t first, int64_t stop) {
  const Series *series = context;
  Role role = series->output->role;
  Dtype dtype = series->output->dtype;
  for (const Run *run = series->runs + first; run < series->runs + stop; run++) {
    bool real = run->sample >= 0;
    int64_t value = run->segment, step = role == POSITIONS && real, length = run->length;
    if (role == SAMPLE_INDEX) value = real ? run->sample : series->samples;
    if (step) value = series->call->writer->first_position;
    char *data = series->target.data + run->place * DTYPES[dtype].itemsize;
    if (role == MASK)
      memset(data, real, length * DTYPES[dtype].itemsize);
    else if (dtype == DTYPE_INT32)
      for (int64_t at = 0; at < length; at++) ((int32_t *)data)[at] = (int32_t)value + (step ? (int32_t)at : 0);
    else if (step)
      for (int64_t at = 0; at < length; at++) ((int64_t *)data)[at] = value + at;
    else
      for (int64_t at = 0; at < length; at++) ((int64_t *)data)[at] = value;
  }
  return true;
}

static Status write_array(Series *series, Call *call) {
  const Writer *writer = call->writer;
  const Output *output = series->output;
  bool packed = writer->form == PACKED, values = output->role == VALUES;
  int64_t shape[MAX_AXES + 1] = {call->rows};
  int ndim = packed + (values ? call->table->ndim : 1);
  if (values) memcpy(shape + packed, series->shape, call->table->ndim * sizeof *shape);
  shape[packed + (values ? series->axis : 0)] = series->width;
  if (output->role == MASK && output->dtype != DTYPE_BOOL) return DECLINED;
  if (output->role > MASK &&
      !holds(output->dtype, plus(Py_MAX(series->width, series->samples), writer->first_position)))
    return DECLINED;
  // An index counts as 8 bytes on every backend. The caller has counted the marks of packed rows.
  int itemsize = output->role > MASK ? (packed ? 0 : 8) : DTYPES[output->dtype].itemsize;
  if (spend(call, times(product(shape, ndim), itemsize)) != DONE) return DECLINED;
  Status status = open_target(call, output->dtype, shape, ndim, &series->target);
  if (status == DONE)
    status = run_task(values ? write_values : write_marks, series, series->count, series->target.nbytes,
                      writer->count_threads);
  if (status == DONE && values && series->targets) status = shift_indices(series);
  return close_target(call, output, &series->target, status);
}

// Lengths, offsets or the extent of joined samples.
static Status write_sizes(Series *series, Call *call) {
  const Output *output = series->output;
  if (call->writer->form == PACKED || !holds(output->dtype, series->width)) return DECLINED;
  int64_t shape[] = {call->rows + (output->role == OFFSETS), 1};
  Status status = open_target(call, output->dtype, shape, output->role == EXTENT ? 2 : 1, &series->target);
  if (status != DONE) return status;
  for (int64_t row = 0; row < shape[0]; row++) {  // filler rows start where the filler does, and hold none of it
    int64_t place = series->runs[Py_MIN(row, call->table->count)].place;
    put_integer(series->target.data, output->dtype, row,
                output->role == OFFSETS ? place : length_of(call->table, row, series->axis));
  }
  if (output->role == EXTENT) return add_extent(call, &series->target, &series->width);
  return close_target(call, output, &series->target, DONE);
}

Status write_runs(Call *call) {
  const Writer *writer = call->writer;
  Series series = {.call = call, .axis = writer->ragged[0].axis};
  Status status = common_shape(call, series.shape);
  if (status == DONE) status = writer->form == PACKED ? plan_packed(&series) : plan_joined(&series);
  for (int at = 0; status == DONE && at < writer->output_count; at++) {
    series.output = &writer->outputs[at];
    Role role = series.output->role;
    status =
        role == LENGTHS || role == OFFSETS || role == EXTENT ? write_sizes(&series, call) : write_array(&series, call);
  }
  PyMem_Free(series.runs);
  return status;
}
