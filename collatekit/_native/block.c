// Stacking and padding: each sample gets one row of a block. Stacking is padding with no ragged axis.

#include "writer.h"

typedef struct {
  const Call *call;
  int64_t shape[MAX_AXES];   // of one padded sample
  int64_t widths[MAX_AXES];  // of the ragged axes
  const Output *output;      // the one that is being written
  Target target;
} Block;

static Status find_widths(Block *block) {
  const Writer *writer = block->call->writer;
  const Table *table = block->call->table;
  Status status = DONE;
  for (int at = 0; status == DONE && at < writer->ragged_count; at++) {
    const RaggedAxis *ragged = &writer->ragged[at];
    int64_t longest = 0;
    for (Py_ssize_t row = 0; row < table->count; row++) longest = Py_MAX(longest, length_of(table, row, ragged->axis));
    if (longest > ragged->limit && writer->truncation == KEEP_ALL) return DECLINED;
    status = fit_width(ragged, Py_MIN(longest, ragged->limit), &block->widths[at]);
  }
  return status;
}

// Take the leader's widths. Each sample that has the field must have the leader's lengths.
static Status follow_widths(Block *block) {
  const Writer *writer = block->call->writer;
  const Table *table = block->call->table;
  const int64_t *lengths;
  Status status = read_extent(block->call, &lengths, block->widths);
  for (Py_ssize_t row = 0; status == DONE && row < table->count; row++)
    for (int at = 0; at < writer->ragged_count && header_of(table, row)[PRESENCE] != ABSENT; at++)
      if (length_of(table, row, writer->ragged[at].axis) != lengths[row * writer->ragged_count + at]) return DECLINED;
  return status;
}

// The stretch of a ragged axis that a row's data takes.
static Axis place_on(const Block *block, int64_t row, int at) {
  const Writer *writer = block->call->writer;
  int64_t width = block->widths[at], size = Py_MIN(length_of(block->call->table, row, writer->ragged[at].axis), width);
  Side side = writer->ragged[at].side;
  return (Axis){width, size, side == CENTER ? (width - size) / 2 : side == LEFT ? width - size : 0};
}

// The stretch of a sample that a mode repeats from `place` on, which counts from the sample's start: where it begins,
// its direction, and at most how long it is.
typedef struct {
  int64_t first, step, length;
} Stretch;

static Stretch stretch_at(Mode mode, int64_t place, int64_t size) {
  if (mode == EDGE || size == 1) return (Stretch){place < 0 ? 0 : size - 1, 0, INT64_MAX};
  int64_t period = mode == WRAP ? size : 2 * (size - 1), phase = (place % period + period) % period;
  if (mode == WRAP || phase < size - 1) return (Stretch){phase, 1, (mode == WRAP ? size : size - 1) - phase};
  return (Stretch){period - phase, -1, period - phase};
}

// Overwrite a written row's padding with its own values, one axis after another, as np.pad does.
static void repeat_into_padding(const Block *block, int64_t row) {
  const Writer *writer = block->call->writer;
  Copy copy = {{block->output->dtype, block->output->dtype}, block->output->constant};
  int ndim = block->call->table->ndim;
  char *start = block->target.data + row * block->target.strides[writer->batch_axis];
  for (int at = 0; at < writer->ragged_count && is_present(block->call->table, row); at++) {
    int along = writer->ragged[at].axis;
    Axis data = place_on(block, row, at);
    int64_t stride = block->target.strides[along + (along >= writer->batch_axis)];
    for (int64_t place = data.lead ? 0 : data.size; data.size && place < data.width;) {
      Stretch from = stretch_at(writer->mode, place - data.lead, data.size);
      int64_t length = Py_MIN(from.length, (place < data.lead ? data.lead : data.width) - place);
      Axis axes[MAX_AXES];
      for (int axis = 0; axis < ndim; axis++) {
        int64_t step = block->target.strides[axis + (axis >= writer->batch_axis)];
        axes[axis] = (Axis){block->shape[axis], block->shape[axis], 0, step, step};
      }
      axes[along] = (Axis){length, length, 0, from.step * stride, stride};
      write_box(&copy, start + place * stride, start + (data.lead + from.first) * stride, axes, ndim);
      place += place + length == data.lead ? length + data.size : length;
    }
  }
}

static bool has_empty_sample(const Call *call) {
  for (Py_ssize_t row = 0; row < call->table->count; row++)
    for (int at = 0; at < call->writer->ragged_count && header_of(call->table, row)[PRESENCE] != ABSENT; at++)
      if (!length_of(call->table, row, call->writer->ragged[at].axis)) return true;
  return false;
}

// The common case, in which each row is one line: dense samples, padded on their first axis or on none.
static bool write_dense_values(const void *context, int64_t first, int64_t stop) {
  const Block *block = context;
  const Writer *writer = block->call->writer;
  const Table *table = block->call->table;
  Copy copy = start_copy(block->call, block->output, &block->target);
  int ragged = writer->ragged_count;
  int64_t cell = product(block->shape + ragged, table->ndim - ragged), row_bytes = block->target.strides[0];
  if (table->contiguous && !table->absent && !ragged && stop <= table->count) {  // even the rows are one line
    int64_t count = (stop - first) * cell;
    write_line(&copy, block->target.data + first * row_bytes, address_of(table, first), 0, count, count);
    return !copy.declined;
  }
  for (int64_t row = first; row < stop; row++) {
    // Samples lie apart, so the processor cannot guess where the next one starts.
    if (row + 1 < table->count) PREFETCH(address_of(table, row + 1), 4);
    Axis place = ragged ? place_on(block, row, 0) : (Axis){1, is_present(table, row)};
    const char *source = place.size ? address_of(table, row) : NULL;
    if (source && ragged && writer->truncation == CUT_LEFT)
      source += (length_of(table, row, 0) - place.size) * cell * DTYPES[table->dtype].itemsize;
    write_line(&copy, block->target.data + row * row_bytes, source, place.lead * cell, place.size * cell,
               place.width * cell);
    if (writer->mode != CONSTANT) repeat_into_padding(block, row);
  }
  return !copy.declined;
}

static bool write_values(const void *context, int64_t first, int64_t stop) {
  const Block *block = context;
  const Writer *writer = block->call->writer;
  const Table *table = block->call->table;
  const int64_t *strides = block->target.strides;
  Copy copy = start_copy(block->call, block->output, &block->target);
  Axis axes[MAX_AXES];
  for (int64_t row = first; row < stop; row++) {
    bool present = is_present(table, row);
    int64_t starts[MAX_AXES] = {0};
    for (int axis = 0, at = 0; axis < table->ndim; axis++) {
      bool ragged = at < writer->ragged_count && writer->ragged[at].axis == axis;
      axes[axis] = ragged ? place_on(block, row, at++) : (Axis){block->shape[axis], block->shape[axis]};
      axes[axis].target_stride = strides[axis + (axis >= writer->batch_axis)];
      if (present && writer->truncation == CUT_LEFT) starts[axis] = length_of(table, row, axis) - axes[axis].size;
    }
    write_sample(&copy, block->target.data + row * strides[writer->batch_axis], table, present ? row : -1, starts,
                 axes);
    if (writer->mode != CONSTANT) repeat_into_padding(block, row);
  }
  return !copy.declined;
}

// A mask is padded like a sample that holds True everywhere.
static bool write_mask(const void *context, int64_t first, int64_t stop) {
  static const char zero[MAX_ITEMSIZE];
  const Block *block = context;
  Copy copy = {{block->output->dtype, block->output->dtype}, zero};
  int count = block->call->writer->ragged_count;
  for (int64_t row = first; row < stop; row++) {
    Axis axes[MAX_AXES];
    char *target = block->target.data + row * block->target.strides[0];
    for (int at = 0; at < count; at++) {
      axes[at] = place_on(block, row, at);
      axes[at].target_stride = block->target.strides[at + 1];
    }
    if (count == 1 && block->output->dtype == DTYPE_BOOL) {
      memset(target, 0, axes[0].width);
      memset(target + axes[0].lead, 1, axes[0].size);
      continue;
    }
    const char *source = is_present(block->call->table, row) ? block->output->constant : NULL;
    write_box(&copy, target, source, axes, count);
  }
  return true;
}

static Status write_array(Block *block, Call *call, const int64_t *sample_shape, int ndim, int batch_axis, Task *task) {
  int64_t shape[MAX_AXES + 1];
  for (int axis = 0; axis < ndim; axis++) shape[axis + (axis >= batch_axis)] = sample_shape[axis];
  shape[batch_axis] = call->rows;
  Dtype dtype = block->output->dtype;
  bool counted = block->output->role == VALUES || ndim;  // max_bytes leaves out what has one number for each row
  if (counted && spend(call, times(product(shape, ndim + 1), DTYPES[dtype].itemsize)) != DONE) return DECLINED;
  Status status = open_target(call, dtype, shape, ndim + 1, &block->target);
  if (status == DONE) status = run_task(task, block, call->rows, block->target.nbytes, call->writer->count_threads);
  return close_target(call, block->output, &block->target, status);
}

// The lengths after truncation or, for an extent, before it.
static Status write_lengths(Block *block, Call *call) {
  const Writer *writer = call->writer;
  const Output *output = block->output;
  int count = writer->ragged_count;
  for (int at = 0; at < count; at++)
    if (!holds(output->dtype, block->widths[at])) return DECLINED;
  int64_t shape[] = {call->rows, count};
  int ndim = count != 1 || writer->lengths_by_axis || output->role == EXTENT ? 2 : 1;
  Status status = open_target(call, output->dtype, shape, ndim, &block->target);
  if (status != DONE) return status;
  for (int64_t row = 0; row < call->rows; row++) {
    for (int at = 0; at < count; at++) {
      int64_t length = length_of(call->table, row, writer->ragged[at].axis);
      if (output->role == LENGTHS) length = Py_MIN(length, block->widths[at]);
      put_integer(block->target.data, output->dtype, row * count + at, length);
    }
  }
  if (output->role == EXTENT) return add_extent(call, &block->target, block->widths);
  return close_target(call, output, &block->target, DONE);
}

// The table of what truncation leaves of the samples.
static Table *kept_table(const Block *block) {
  const Writer *writer = block->call->writer;
  const Table *table = block->call->table;
  Table *kept = new_table(table->library, table->dtype, table->ndim, table->count);
  if (kept) kept->dense = true;
  for (Py_ssize_t row = 0; kept && row < table->count; row++) {
    int64_t *header = memcpy(header_of(kept, row), header_of(table, row), (SHAPE + 2 * table->ndim) * sizeof *header);
    header[ADDRESS] = (intptr_t)address_of(table, row);
    for (int at = 0; at < writer->ragged_count; at++) {
      int axis = writer->ragged[at].axis;
      int64_t cut = header[SHAPE + axis] - place_on(block, row, at).size;
      if (writer->truncation == CUT_LEFT) header[ADDRESS] += cut * header[SHAPE + table->ndim + axis];
      header[SHAPE + axis] -= cut;
    }
    kept->elements += product(header + SHAPE, table->ndim);
    kept->dense &= header[PRESENCE] != PRESENT || is_dense(kept, header);
  }
  return kept;
}

// Whether the values are so large, and so much of them is padding, that Python had better pad them on their device.
static bool is_sparse(const Block *block) {
  const Call *call = block->call;
  const Writer *writer = call->writer;
  int64_t itemsize = DTYPES[writer->outputs[0].dtype].itemsize;
  int64_t nbytes = times(times(product(block->shape, call->table->ndim), call->rows), itemsize);
  if (!writer->sparse || nbytes <= writer->sparse) return false;
  double filled_rows = 0;
  for (int64_t row = 0; row < call->table->count; row++) {
    double share = 1;
    for (int at = 0; at < writer->ragged_count; at++)
      share *= (double)place_on(block, row, at).size / block->widths[at];
    filled_rows += share;
  }
  return filled_rows <= 0.75 * call->rows;
}

// Count what the kernel is to write against max_bytes, and plan its launch. It gives None to decline.
static PyObject *plan_block(const Block *block, Call *call) {
  const Writer *writer = call->writer;
  Launch launch = {.rows = call->rows, .shape = block->shape, .padded_count = writer->ragged_count};
  launch.left = writer->ragged[0].side == LEFT;  // the kernel is asked only where all axes have one side
  launch.fill = writer->outputs[0].constant;
  for (int at = 0; at < writer->ragged_count; at++) launch.padded[at] = writer->ragged[at].axis;
  for (int at = 0; at < writer->output_count; at++) {
    const Output *output = &writer->outputs[at];
    int64_t each = output->role == VALUES ? product(block->shape, call->table->ndim)
                   : output->role == MASK ? product(block->widths, writer->ragged_count)
                                          : 0;
    if (spend(call, times(times(each, call->rows), DTYPES[output->dtype].itemsize)) != DONE) Py_RETURN_NONE;
    launch.masked |= output->role == MASK;
  }
  launch.table = writer->truncation == KEEP_ALL ? (Table *)Py_NewRef(call->table) : kept_table(block);
  PyObject *planned = launch.table ? plan_launch(&launch) : NULL;
  Py_XDECREF(launch.table);
  return planned;
}

// The writer's `launch` takes the plan and the block's shape, and gives the values, the mask and the lengths.
static Status launch_block(Block *block, Call *call) {
  const Writer *writer = call->writer;
  npy_intp shape[MAX_AXES + 1] = {call->rows};
  for (int axis = 0; axis < call->table->ndim; axis++) shape[axis + 1] = block->shape[axis];
  PyObject *planned = plan_block(block, call);
  if (!planned || planned == Py_None) {
    Py_XDECREF(planned);
    return planned ? DECLINED : FAILED;
  }
  PyObject *arrays =
      PyObject_CallFunction(writer->launch, "NN", planned, PyArray_IntTupleFromIntp(call->table->ndim + 1, shape));
  Status status = arrays ? DONE : FAILED;
  for (int at = 0; status == DONE && at < writer->output_count; at++) {
    block->output = &writer->outputs[at];
    Role role = block->output->role;
    status = role == EXTENT ? write_lengths(block, call) : add_result(call, PySequence_GetItem(arrays, role));
  }
  Py_XDECREF(arrays);
  return status;
}

Status write_block(Call *call) {
  const Writer *writer = call->writer;
  Block block;
  block.call = call;
  Status status = writer->mode != CONSTANT && has_empty_sample(call) ? DECLINED : common_shape(call, block.shape);
  if (status == DONE) status = call->given == Py_None ? find_widths(&block) : follow_widths(&block);
  for (int at = 0; status == DONE && at < writer->ragged_count; at++)
    block.shape[writer->ragged[at].axis] = block.widths[at];
  if (status == DONE && writer->launch != Py_None) return launch_block(&block, call);
  if (status == DONE && is_sparse(&block)) return DECLINED;
  bool on_first_axis = writer->ragged_count == 0 || (writer->ragged_count == 1 && writer->ragged[0].axis == 0);
  Task *values = call->table->dense && on_first_axis && !writer->batch_axis ? write_dense_values : write_values;
  for (int at = 0; status == DONE && at < writer->output_count; at++) {
    block.output = &writer->outputs[at];
    switch (block.output->role) {
      case VALUES:
        status = write_array(&block, call, block.shape, call->table->ndim, writer->batch_axis, values);
        break;
      case MASK: status = write_array(&block, call, block.widths, writer->ragged_count, 0, write_mask); break;
      case LENGTHS:
      case EXTENT: status = write_lengths(&block, call); break;
      default: status = DECLINED;
    }
  }
  return status;
}
