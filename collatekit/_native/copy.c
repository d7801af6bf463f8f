// Moving elements: copies with any strides and alignment, fills, and the walk over a table's values to check them.
// The functions that write do not touch Python, so they can run without the GIL.

#include "core.h"

// memcpy writes past the caches only for one huge copy, and cannot know that many smaller ones fill a huge batch.
// Such a batch would not stay in the caches anyway, so reading its old contents into them first is wasted time.
// It goes straight ahead: taking turns between pages is up to five times slower on AMD's processors, by alignment.

enum { HUGE_BATCH = 8 << 20, LONG_LINE = 16 << 10, FETCH_AHEAD = 2 << 10 };

static void copy_past_caches(char *target, const char *source, int64_t nbytes) {
  int64_t done = 0;
#ifdef SSE2
  memcpy(target, source, done = -(uintptr_t)target % CACHE_LINE);
  for (; done + FETCH_AHEAD < nbytes; done += CACHE_LINE) {
    _mm_prefetch(source + done + FETCH_AHEAD, _MM_HINT_T1);  // the processor's own fetching stops at a page's end
    for (int64_t at = done; at < done + CACHE_LINE; at += sizeof(__m128i))
      _mm_stream_si128((__m128i *)(target + at), _mm_loadu_si128((const void *)(source + at)));
  }
  _mm_sfence();
#endif
  memcpy(target + done, source + done, nbytes - done);
}

// Lines. With the size as a constant, the compiler turns each small memcpy into one move.

#define FOR_ITEMSIZE(itemsize, LOOP) \
  switch (itemsize) {                \
    case 1: LOOP(1); break;          \
    case 2: LOOP(2); break;          \
    case 4: LOOP(4); break;          \
    case 8: LOOP(8); break;          \
    default: LOOP(16);               \
  }

#ifdef AVX2
// One channel of an image whose channels come last. With a constant stride, the compiler picks bytes by shuffles.
AVX2 static void pick_channel_by_avx2(char *restrict target, const char *restrict source, int64_t channels,
                                      int64_t count) {
  if (channels == 3)
    for (int64_t at = 0; at < count; at++) target[at] = source[3 * at];
  else
    for (int64_t at = 0; at < count; at++) target[at] = source[4 * at];
}
#endif

static void copy_strided(char *target, int64_t target_stride, const char *source, int64_t source_stride, int64_t count,
                         int itemsize) {
#ifdef AVX2
  if (has_avx2 && itemsize == 1 && target_stride == 1 && (source_stride == 3 || source_stride == 4)) {
    pick_channel_by_avx2(target, source, source_stride, count);
    return;
  }
#endif
  int64_t at = 0;
#define COPY(size)                                                                              \
  for (; at + 8 <= count; at += 8) /* the compiler unrolls the inner loop */                    \
    for (int next = 0; next < 8; next++)                                                        \
      memcpy(target + (at + next) * target_stride, source + (at + next) * source_stride, size); \
  for (; at < count; at++) memcpy(target + at * target_stride, source + at * source_stride, size)
  FOR_ITEMSIZE(itemsize, COPY)
}

static inline void fill_line(char *restrict target, int64_t stride, const char *restrict fill, int64_t count,
                             int itemsize) {
  if (!count) return;
  int equal = 1;
  while (equal < itemsize && fill[equal] == fill[0]) equal++;
#define FILL(size) \
  for (int64_t at = 0; at < count; at++) memcpy(target + at * size, fill, size)
  if (stride != itemsize)
    copy_strided(target, stride, fill, 0, count, itemsize);
  else if (equal == itemsize)
    memset(target, fill[0], count * itemsize);
  else
    FOR_ITEMSIZE(itemsize, FILL)
}

// The elements where they lie if they have no gaps, and else copied into `room`.
static const char *side_by_side(const char *source, int64_t stride, int64_t count, int itemsize, void *room) {
  if (stride == itemsize) return source;
  copy_strided(room, itemsize, source, stride, count, itemsize);
  return room;
}

// Each chunk is checked just before it is converted, so that memory is read once.
static void convert_line(Copy *copy, char *target, const char *source, const Axis *axis) {
  uint64_t gathered[CHUNK], converted[CHUNK];
  int from = DTYPES[copy->dtypes.source].itemsize, to = DTYPES[copy->dtypes.target].itemsize;
  for (int64_t done = 0; done < axis->size && !copy->declined; done += CHUNK) {
    int64_t count = Py_MIN(CHUNK, axis->size - done);
    const char *chunk = side_by_side(source + done * axis->source_stride, axis->source_stride, count, from, gathered);
    char *place = target + done * axis->target_stride;
    if (!convert_chunk(&copy->dtypes, axis->target_stride == to ? place : (char *)converted, chunk, count))
      copy->declined = true;
    else if (axis->target_stride != to)
      copy_strided(place, axis->target_stride, (char *)converted, to, count, to);
  }
}

static inline void copy_line(Copy *copy, char *target, const char *source, const Axis *axis) {
  int itemsize = DTYPES[copy->dtypes.target].itemsize;
  int64_t count = axis->size, source_stride = axis->source_stride, target_stride = axis->target_stride;
  bool dense = source_stride == itemsize && target_stride == itemsize;
  if (copy->dtypes.source != copy->dtypes.target)
    convert_line(copy, target, source, axis);
  else if (dense && copy->batch_bytes >= HUGE_BATCH && count * itemsize > LONG_LINE)
    copy_past_caches(target, source, count * itemsize);
  else if (dense)
    memcpy(target, source, count * itemsize);
  else if (!source_stride)
    fill_line(target, target_stride, source, count, itemsize);
  else
    copy_strided(target, target_stride, source, source_stride, count, itemsize);
}

// A box whose source and target are both dense. The numbers count elements.
void write_line(Copy *copy, char *target, const char *source, int64_t lead, int64_t size, int64_t width) {
  int from = DTYPES[copy->dtypes.source].itemsize, to = DTYPES[copy->dtypes.target].itemsize;
  fill_line(target, to, copy->fill, lead, to);
  if (size) copy_line(copy, target + lead * to, source, &(Axis){width, size, lead, from, to});
  fill_line(target + (lead + size) * to, to, copy->fill, width - lead - size, to);
}

// Boxes

// Join neighbouring axes wherever both sides allow it, so that most samples are one line. Returns the axes left.
static int merge_axes(Axis *axes, int ndim) {
  int last = 0;
  for (int at = 1; at < ndim; at++) {
    Axis *outer = &axes[last], inner = axes[at];
    bool whole = inner.size == inner.width;
    if (whole && inner.width == 1) continue;
    if (outer->width == 1 && outer->size == 1) {
      *outer = inner;
    } else if (whole && outer->target_stride == inner.width * inner.target_stride &&
               (outer->size <= 1 || outer->source_stride == inner.size * inner.source_stride)) {
      *outer = (Axis){outer->width * inner.width, outer->size * inner.width, outer->lead * inner.width,
                      inner.source_stride, inner.target_stride};
    } else {
      axes[++last] = inner;
    }
  }
  return last + 1;
}

// Two axes whose lines lie end to end in the target, so that all the fill between two lines of values is one run.
// The lines from `start` to `stop` have values.
static void write_plane(Copy *copy, char *target, const char *source, int64_t start, int64_t stop, const Axis *axes) {
  const Axis *line = &axes[1];
  int itemsize = DTYPES[copy->dtypes.target].itemsize;
  int64_t stride = line->target_stride, done = 0;  // in elements
  for (int64_t at = start; at < stop; at++) {
    int64_t first = at * line->width + line->lead;
    fill_line(target + done * stride, stride, copy->fill, first - done, itemsize);
    copy_line(copy, target + first * stride, source + (at - start) * axes->source_stride, line);
    done = first + line->size;
  }
  fill_line(target + done * stride, stride, copy->fill, axes->width * line->width - done, itemsize);
}

static void write_axes(Copy *copy, char *target, const char *source, const Axis *axis, int ndim) {
  int64_t start = source ? axis->lead : 0, stop = source ? start + axis->size : 0, stride = axis->target_stride;
  int itemsize = DTYPES[copy->dtypes.target].itemsize;
  if (ndim == 2 && stride == axis[1].width * axis[1].target_stride) {
    write_plane(copy, target, source, start, stop, axis);
    return;
  }
  if (ndim > 1) {
    for (int64_t at = 0; at < axis->width; at++) {
      const char *part = at >= start && at < stop ? source + (at - start) * axis->source_stride : NULL;
      write_axes(copy, target + at * stride, part, axis + 1, ndim - 1);
    }
    return;
  }
  fill_line(target, stride, copy->fill, start, itemsize);
  if (source) copy_line(copy, target + start * stride, source, axis);
  if (stop < axis->width) fill_line(target + stop * stride, stride, copy->fill, axis->width - stop, itemsize);
}

// Transposed boxes. Where a line's elements lie far apart in the source, each costs a whole cache line, and the rest
// of that belongs to the next few lines of the target. So these are written together, a tile at a time.

enum { TILE_LINES = 64, TILE_BYTES = 256 };  // a tile's extent in the source

// Whether the box is transposed. If so, the axis on which the source's elements lie closest becomes the last but one.
static bool order_for_tiles(Axis *axes, int ndim) {
  if (ndim < 2 || axes[ndim - 1].size <= TILE_LINES || llabs(axes[ndim - 1].source_stride) < CACHE_LINE) return false;
  for (int at = ndim - 2; at >= 0; at--) {
    Axis close = axes[at];
    if (close.size < 2 || llabs(close.source_stride) >= CACHE_LINE) continue;
    axes[at] = axes[ndim - 2];
    axes[ndim - 2] = close;
    return true;
  }
  return false;
}

// The part of an axis that lies in a tile. `source` and `target` move to where that part starts.
static Axis tile_of(Axis axis, int64_t first, int64_t most, intptr_t *source, char **target) {
  int64_t start = axis.lead - first, stop = start + axis.size;
  *source += Py_MAX(-start, 0) * axis.source_stride;
  *target += first * axis.target_stride;
  axis.width = Py_MIN(axis.width - first, most);
  axis.lead = Py_MIN(Py_MAX(start, 0), axis.width);
  axis.size = Py_MAX(Py_MIN(stop, axis.width) - axis.lead, 0);
  return axis;
}

// A tile goes through a buffer, since lines that lie a power of two apart would push each other out of the caches.
static void write_tile(Copy *copy, char *target, const char *source, Axis outer, Axis inner) {
  char buffer[TILE_LINES][TILE_BYTES];
  Dtype dtype = copy->dtypes.source;
  Copy plain = {{dtype, dtype}};
  Axis line = {outer.size, outer.size, 0, outer.source_stride, DTYPES[dtype].itemsize};
  bool has_values = outer.size && inner.size;
  for (int64_t at = 0; has_values && at < inner.size; at++) {
    // The processor does not foresee these jumps, so the next tile is fetched meanwhile.
    PREFETCH((uintptr_t)source + (at + TILE_LINES) * inner.source_stride, TILE_BYTES / CACHE_LINE);
    if (at < outer.width) PREFETCH((uintptr_t)target + at * outer.target_stride + TILE_LINES * inner.target_stride, 4);
    copy_line(&plain, buffer[at], source + at * inner.source_stride, &line);
  }
  outer.source_stride = DTYPES[dtype].itemsize;
  inner.source_stride = TILE_BYTES;
  write_axes(copy, target, has_values ? (char *)buffer : NULL, (Axis[]){outer, inner}, 2);
}

static void write_tiles(Copy *copy, char *target, const char *source, const Axis *axes, int ndim) {
  int64_t most = ndim > 2 ? 1 : TILE_BYTES / DTYPES[copy->dtypes.source].itemsize;
  for (int64_t row = 0; row < axes[0].width; row += most) {
    intptr_t band_source = (intptr_t)source;  // in the padding it is no valid pointer
    char *band_target = target;
    Axis band = tile_of(axes[0], row, most, &band_source, &band_target);
    if (ndim > 2 && !band.size) {
      write_axes(copy, band_target, NULL, axes + 1, ndim - 1);
    } else if (ndim > 2) {
      write_tiles(copy, band_target, (const char *)band_source, axes + 1, ndim - 1);
    } else {
      for (int64_t column = 0; column < axes[1].width; column += TILE_LINES) {
        intptr_t tile_source = band_source;
        char *tile_target = band_target;
        Axis inner = tile_of(axes[1], column, TILE_LINES, &tile_source, &tile_target);
        write_tile(copy, tile_target, (const char *)tile_source, band, inner);
      }
    }
  }
}

// Write a sample and the fill around it. With no source, all is fill. `axes` has room for one, and is overwritten.
void write_box(Copy *copy, char *target, const char *source, Axis *axes, int ndim) {
  if (!ndim) axes[ndim++] = (Axis){1, 1, 0, DTYPES[copy->dtypes.source].itemsize, DTYPES[copy->dtypes.target].itemsize};
  for (int at = 0; at < ndim; at++) {
    if (!axes[at].width) return;
    if (!axes[at].size) source = NULL;
  }
  for (int at = 0; !source && at < ndim; at++)
    axes[at] = (Axis){axes[at].width, axes[at].width, 0, 0, axes[at].target_stride};
  ndim = merge_axes(axes, ndim);
  if (order_for_tiles(axes, ndim))
    write_tiles(copy, target, source, axes, ndim);
  else
    write_axes(copy, target, source, axes, ndim);
}

// Write a table's sample from the index `starts` on, or only fill if `sample` is negative. `axes` is as for
// write_box, but needs no source strides.
void write_sample(Copy *copy, char *target, const Table *table, int64_t sample, const int64_t *starts, Axis *axes) {
  if (sample < 0) {
    write_box(copy, target, NULL, axes, table->ndim);
  } else if (table->items) {
    int64_t first = header_of(table, sample)[ADDRESS] + starts[0];
    for (int64_t at = 0; at < axes->width; at++) {
      Axis inner[MAX_AXES];
      memcpy(inner, axes + 1, table->items->ndim * sizeof *axes);
      int64_t item = at >= axes->lead && at < axes->lead + axes->size ? first + at - axes->lead : -1;
      write_sample(copy, target + at * axes->target_stride, table->items, item, starts + 1, inner);
    }
  } else {
    intptr_t source = (intptr_t)address_of(table, sample);  // an empty tensor's may be null
    for (int axis = 0; axis < table->ndim; axis++) {
      axes[axis].source_stride = header_of(table, sample)[SHAPE + table->ndim + axis];
      source += starts[axis] * axes[axis].source_stride;
    }
    write_box(copy, target, (const char *)source, axes, table->ndim);
  }
}

// Fill `out` with these stretches of the first axis of `cells`, one after another.
Status take_runs(PyArrayObject *cells, PyArrayObject *starts, PyArrayObject *sizes, PyArrayObject *out) {
  int64_t count = PyArray_SIZE(sizes), room = PyArray_NBYTES(out);
  const int64_t *firsts = integers_in((PyObject *)starts, count), *lengths = integers_in((PyObject *)sizes, count);
  Dtype dtype = dtype_of_numpy(PyArray_DESCR(cells));
  if (!firsts || !lengths || dtype == DTYPE_COUNT || dtype != dtype_of_numpy(PyArray_DESCR(out))) return DECLINED;
  if (!PyArray_NDIM(cells) || !PyArray_SIZE(cells) || !PyArray_IS_C_CONTIGUOUS(cells) || !PyArray_ISCARRAY(out))
    return DECLINED;
  int64_t total = PyArray_DIM(cells, 0), cell = PyArray_NBYTES(cells) / total;
  char *target = PyArray_DATA(out);
  for (int64_t run = 0; run < count; run++) {
    int64_t first = firsts[run], length = lengths[run];
    if (!length) continue;
    if (first < 0 || length < 0 || plus(first, length) > total || (room -= length * cell) < 0) return DECLINED;
    memmove(target, PyArray_BYTES(cells) + first * cell, length * cell);
    target += length * cell;
  }
  return room ? DECLINED : DONE;
}

// The range check

static bool line_within(Dtype dtype, const char *source, const Axis *axis, const Bounds *bounds) {
  uint64_t gathered[CHUNK];
  for (int64_t done = 0; done < axis->size; done += CHUNK) {
    int64_t count = Py_MIN(CHUNK, axis->size - done), stride = axis->source_stride;
    const char *chunk = side_by_side(source + done * stride, stride, count, DTYPES[dtype].itemsize, gathered);
    if (!chunk_within(dtype, chunk, count, bounds)) return false;
  }
  return true;
}

static bool axes_within(Dtype dtype, const char *source, const Axis *axis, int ndim, const Bounds *bounds) {
  if (ndim == 1) return line_within(dtype, source, axis, bounds);
  for (int64_t at = 0; at < axis->size; at++)
    if (!axes_within(dtype, source + at * axis->source_stride, axis + 1, ndim - 1, bounds)) return false;
  return true;
}

static bool samples_within(const Table *table, const Bounds *bounds) {
  for (Py_ssize_t sample = 0; sample < table->count; sample++) {
    const int64_t *header = header_of(table, sample);
    if (header[PRESENCE] != PRESENT || !product(header + SHAPE, table->ndim)) continue;
    Axis axes[MAX_AXES] = {{1, 1}};
    for (int at = 0; at < table->ndim; at++)
      axes[at] = (Axis){header[SHAPE + at], header[SHAPE + at], 0, header[SHAPE + table->ndim + at], 0};
    if (table->contiguous) axes[0] = (Axis){table->elements, table->elements, 0, DTYPES[table->dtype].itemsize, 0};
    int ndim = table->contiguous ? 1 : merge_axes(axes, table->ndim);
    bool within = axes_within(table->dtype, address_of(table, sample), axes, ndim, bounds);
    if (!within || table->contiguous) return within;
  }
  return true;
}

// A float may round, but a Python int among floats may not.
bool integers_stay_exact(const Table *table, const Bounds *bounds) {
  return bounds->digits <= 0 || bounds->digits > 62 || table->largest_integer <= (int64_t)1 << bounds->digits;
}

bool values_within(const Table *table, const Bounds *bounds) {
  if (table->dtype > DTYPE_BFLOAT16 || !integers_stay_exact(table, bounds)) return false;
  PyThreadState *state = table->elements > 1 << 17 ? PyEval_SaveThread() : NULL;
  bool within = samples_within(table->items ? table->items : table, bounds);
  if (state) PyEval_RestoreThread(state);
  return within;
}
