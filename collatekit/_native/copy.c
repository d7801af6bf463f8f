// Moving elements: copies with any strides and alignment, fills, conversions, and the check that precedes them.
// write_box does not touch Python, so it can run without the GIL.

#include <math.h>

#include "core.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

// Conversions of elements that lie side by side. The source may be unaligned.

typedef void Convert(char *restrict target, const char *restrict source, int64_t count);

// clang-format off
#define FOR_EACH_SOURCE(X, with) \
  X(BOOL, uint8_t, with) X(FLOAT32, float, with) X(FLOAT64, double, with) \
  X(INT8, int8_t, with) X(INT16, int16_t, with) X(INT32, int32_t, with) X(INT64, int64_t, with) \
  X(UINT8, uint8_t, with) X(UINT16, uint16_t, with) X(UINT32, uint32_t, with) X(UINT64, uint64_t, with)
// clang-format on

#define DEFINE_CONVERT(SOURCE, Source, Target)                                                          \
  static void SOURCE##_to_##Target(char *restrict target, const char *restrict source, int64_t count) { \
    for (int64_t at = 0; at < count; at++) {                                                            \
      Source value;                                                                                     \
      memcpy(&value, source + at * sizeof value, sizeof value);                                         \
      ((Target *)target)[at] = (Target)(SOURCE == BOOL ? (Source)(value != 0) : value);                 \
    }                                                                                                   \
  }
#define NAME_CONVERT(SOURCE, Source, Target) [SOURCE] = SOURCE##_to_##Target,
#define CONVERT_TO(Target)                \
  FOR_EACH_SOURCE(DEFINE_CONVERT, Target) \
  static Convert *const to_##Target[] = {FOR_EACH_SOURCE(NAME_CONVERT, Target)};

// The values are known to fit, so an integer target needs only its size.
CONVERT_TO(uint8_t)
CONVERT_TO(uint16_t)
CONVERT_TO(uint32_t)
CONVERT_TO(uint64_t)
CONVERT_TO(float)
CONVERT_TO(double)

static Convert *const *const CONVERSIONS[] = {
    [BOOL] = to_uint8_t,    [INT8] = to_uint8_t,   [UINT8] = to_uint8_t,   [INT16] = to_uint16_t,
    [UINT16] = to_uint16_t, [INT32] = to_uint32_t, [UINT32] = to_uint32_t, [INT64] = to_uint64_t,
    [UINT64] = to_uint64_t, [FLOAT32] = to_float,  [FLOAT64] = to_double,
};

bool can_convert(Dtype source, Dtype target) {
  return source == target || (source <= FLOAT64 && target <= FLOAT64 && (source < FLOAT32 || target >= FLOAT32));
}

// memcpy writes past the caches only for one huge copy, and cannot know that many smaller ones fill a huge batch.
// Such a batch would not stay in the caches anyway, so reading its old contents into them first is wasted time.
// It goes straight ahead: taking turns between pages is up to five times slower on AMD's processors, by alignment.

enum { HUGE_BATCH = 8 << 20, LONG_LINE = 16 << 10, FETCH_AHEAD = 2 << 10 };

static void copy_past_caches(char *target, const char *source, int64_t nbytes) {
  int64_t done = 0;
#ifdef __SSE2__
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

static void copy_strided(char *target, int64_t target_stride, const char *source, int64_t source_stride, int64_t count,
                         int itemsize) {
#define COPY(size) \
  for (int64_t at = 0; at < count; at++) memcpy(target + at * target_stride, source + at * source_stride, size)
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

static inline void copy_line(const Copy *copy, char *target, const char *source, const Axis *axis) {
  enum { CHUNK = 256 };
  int from = DTYPES[copy->source].itemsize, to = DTYPES[copy->target].itemsize;
  int64_t count = axis->size, source_stride = axis->source_stride, target_stride = axis->target_stride;
  bool dense = source_stride == from && target_stride == to;
  if (copy->source == copy->target) {
    if (dense && copy->batch_bytes >= HUGE_BATCH && count * to > LONG_LINE)
      copy_past_caches(target, source, count * to);
    else if (dense)
      memcpy(target, source, count * to);
    else if (!source_stride)
      fill_line(target, target_stride, source, count, to);
    else
      copy_strided(target, target_stride, source, source_stride, count, to);
    return;
  }
  Convert *convert = CONVERSIONS[copy->target][copy->source];
  if (dense) convert(target, source, count);
  for (int64_t done = 0; !dense && done < count; done += CHUNK) {
    uint64_t gathered[CHUNK], converted[CHUNK];
    int64_t chunk = Py_MIN(CHUNK, count - done);
    copy_strided((char *)gathered, from, source + done * source_stride, source_stride, chunk, from);
    convert((char *)converted, (char *)gathered, chunk);
    copy_strided(target + done * target_stride, target_stride, (char *)converted, to, chunk, to);
  }
}

// A box whose source and target are both dense. The numbers count elements.
void write_line(const Copy *copy, char *target, const char *source, int64_t lead, int64_t size, int64_t width) {
  int from = DTYPES[copy->source].itemsize, to = DTYPES[copy->target].itemsize;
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

static void write_axes(const Copy *copy, char *target, const char *source, const Axis *axis, int ndim) {
  int64_t start = source ? axis->lead : 0, stop = source ? start + axis->size : 0, stride = axis->target_stride;
  if (ndim > 1) {
    for (int64_t at = 0; at < axis->width; at++) {
      const char *part = at >= start && at < stop ? source + (at - start) * axis->source_stride : NULL;
      write_axes(copy, target + at * stride, part, axis + 1, ndim - 1);
    }
    return;
  }
  int itemsize = DTYPES[copy->target].itemsize;
  fill_line(target, stride, copy->fill, start, itemsize);
  if (source) copy_line(copy, target + start * stride, source, axis);
  if (stop < axis->width) fill_line(target + stop * stride, stride, copy->fill, axis->width - stop, itemsize);
}

// Write a sample and the fill around it. With no source, all is fill. `axes` has room for one, and is overwritten.
void write_box(const Copy *copy, char *target, const char *source, Axis *axes, int ndim) {
  if (!ndim) axes[ndim++] = (Axis){1, 1, 0, DTYPES[copy->source].itemsize, DTYPES[copy->target].itemsize};
  for (int at = 0; at < ndim; at++) {
    if (!axes[at].width) return;
    if (!axes[at].size) source = NULL;
  }
  for (int at = 0; !source && at < ndim; at++)
    axes[at] = (Axis){axes[at].width, axes[at].width, 0, 0, axes[at].target_stride};
  write_axes(copy, target, source, axes, merge_axes(axes, ndim));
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

// An integer that rounds to a bound as a double counts as outside, which only leaves it to Python.
#define LINE_WITHIN(SOURCE, Source, unused)                                                               \
  case SOURCE: {                                                                                          \
    Source least, most;                                                                                   \
    memcpy(&least, source, sizeof least);                                                                 \
    most = least;                                                                                         \
    bool outside = false;                                                                                 \
    for (int64_t at = 0; at < count; at++) {                                                              \
      Source value;                                                                                       \
      memcpy(&value, source + at * stride, sizeof value);                                                 \
      if (SOURCE >= FLOAT32) outside |= (fabs((double)value) >= high) & (fabs((double)value) < INFINITY); \
      least = value < least ? value : least;                                                              \
      most = value > most ? value : most;                                                                 \
    }                                                                                                     \
    return SOURCE >= FLOAT32 ? !outside : (double)least > low && (double)most < high;                     \
  }

static bool axes_within(Dtype dtype, const char *source, const Axis *axis, int ndim, double low, double high) {
  int64_t count = axis->size, stride = axis->source_stride;
  if (ndim > 1) {
    for (int64_t at = 0; at < count; at++)
      if (!axes_within(dtype, source + at * stride, axis + 1, ndim - 1, low, high)) return false;
    return true;
  }
  switch (dtype) {
    FOR_EACH_SOURCE(LINE_WITHIN, )
    default: return false;
  }
}

static bool samples_within(const Table *table, double low, double high) {
  for (Py_ssize_t sample = 0; sample < table->count; sample++) {
    const int64_t *header = header_of(table, sample);
    if (header[PRESENCE] != PRESENT || !product(header + SHAPE, table->ndim)) continue;
    Axis axes[MAX_AXES] = {{1, 1}};
    for (int at = 0; at < table->ndim; at++)
      axes[at] = (Axis){header[SHAPE + at], header[SHAPE + at], 0, header[SHAPE + table->ndim + at], 0};
    if (table->contiguous) axes[0] = (Axis){table->elements, table->elements, 0, DTYPES[table->dtype].itemsize, 0};
    int ndim = table->contiguous ? 1 : merge_axes(axes, table->ndim);
    bool within = axes_within(table->dtype, address_of(table, sample), axes, ndim, low, high);
    if (!within || table->contiguous) return within;
  }
  return true;
}

// Whether all integers lie strictly between the bounds, or all finite floats are smaller in magnitude than `high`.
bool values_within(const Table *table, double low, double high) {
  PyThreadState *state = table->elements > 1 << 17 ? PyEval_SaveThread() : NULL;
  bool within = samples_within(table, low, high);
  if (state) PyEval_RestoreThread(state);
  return within;
}
