// The compiled core. It reads the headers of samples into a table, and writes a batch's arrays from such a table.
// It knows no rule and words no error: it declines what it has not fully checked, and Python then takes over.
// _core.pyi describes what Python sees of it.

#ifndef COLLATEKIT_CORE_H
#define COLLATEKIT_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL collatekit_numpy
#ifndef LOADS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef Py_BEGIN_CRITICAL_SECTION  // before Python 3.13 the GIL is that lock
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

// Every x64 processor has SSE2, but MSVC has no macro that says so.
#if defined(__SSE2__) || defined(_M_X64)
#define SSE2
#include <emmintrin.h>
#endif

#if defined(__GNUC__)
#define PREFETCH_LINE(address) __builtin_prefetch((const void *)(address))
#elif defined(SSE2)
#define PREFETCH_LINE(address) _mm_prefetch((const char *)(address), _MM_HINT_T0)
#else
#define PREFETCH_LINE(address) (void)(address)
#endif

// A function marked AVX2 may be called only if `has_avx2`, and always has a twin in plain C.
#if defined(__GNUC__) && defined(__x86_64__)
#define AVX2 __attribute__((target("avx2,f16c")))
extern bool has_avx2;
#endif

enum { MAX_AXES = 8, MAX_ITEMSIZE = 16, CACHE_LINE = 64 };

// Any address will do. It is a macro, since gcc drops the calls of a function that only prefetches.
#define PREFETCH(address, lines) \
  for (uintptr_t line = (uintptr_t)(address), left = lines; left--; line += CACHE_LINE) PREFETCH_LINE(line)

// FAILED means that a Python exception is set.
typedef enum { FAILED = -1, DECLINED = 0, DONE = 1 } Status;

// The dtypes up to DTYPE_BFLOAT16 can be converted. The others are only copied.
// Without the prefix, INT8 and its like would collide with the types of Windows' <basetsd.h>, which Python.h includes.
typedef enum {
  DTYPE_BOOL,
  DTYPE_INT8,
  DTYPE_INT16,
  DTYPE_INT32,
  DTYPE_INT64,
  DTYPE_UINT8,
  DTYPE_UINT16,
  DTYPE_UINT32,
  DTYPE_UINT64,
  DTYPE_FLOAT32,
  DTYPE_FLOAT64,
  DTYPE_FLOAT16,
  DTYPE_BFLOAT16,
  DTYPE_COMPLEX64,
  DTYPE_COMPLEX128,
  DTYPE_FLOAT8_E4M3FN,
  DTYPE_FLOAT8_E5M2,
  DTYPE_COUNT
} Dtype;

typedef struct {
  const char *name;
  int itemsize;
  int numpy;  // NumPy's type number, or that of an integer of this size where NumPy lacks the dtype
} DtypeInfo;

extern const DtypeInfo DTYPES[DTYPE_COUNT];

typedef enum { PYTHON, NUMPY, TORCH } Library;

// A blank is an empty list among nested ones: it is there, but only the other samples tell its axes.
typedef enum { ABSENT, BLANK, PRESENT } Presence;

// One field of all samples. Each has a header: its presence, its address, its shape, and its strides in bytes.
//
// Samples that are lists of arrays have no one address. Those arrays are then the samples of the table `items`, and
// a list's header has the number of its first array as its address, and no strides. Such a table is never dense.
typedef struct Table {
  PyObject_VAR_HEAD
  struct Table *items;
  PyObject *owner;    // keeps the samples' memory alive
  PyObject *numbers;  // an array with our copy of Python numbers and NumPy scalars, which have no memory to point at
  bool given_away;    // whether a caller has that array too
  Library library;
  Dtype dtype;
  int ndim;
  int device;       // 0 for the host. On another device, the addresses are for launch.c alone and never followed.
  bool dense;       // whether each sample is in C order with no gaps
  bool contiguous;  // whether they also lie one after another
  bool uniform;     // whether one header serves all samples, which then lie `step` bytes apart
  Py_ssize_t count, absent;
  int64_t step;
  int64_t elements;
  int64_t largest_integer;  // the largest magnitude of the Python ints that were read as floats
  int64_t headers[];
} Table;

extern PyTypeObject TableType, WriterType;

enum { PRESENCE, ADDRESS, SHAPE };

static inline int64_t *header_of(const Table *table, Py_ssize_t sample) {
  return (int64_t *)table->headers + (table->uniform ? 0 : sample) * (SHAPE + 2 * table->ndim);
}

static inline const char *address_of(const Table *table, Py_ssize_t sample) {
  return (const char *)(intptr_t)(header_of(table, sample)[ADDRESS] + sample * table->step);
}

static inline Py_ssize_t header_count(const Table *table) { return table->uniform ? 1 : table->count; }

// All that the choice of a writer depends on, as one number.
enum { DEVICE_SHIFT = 12 };
static inline long kind_of(const Table *table) {
  return table->library | table->dtype << 2 | (table->items != NULL) << 7 | table->ndim << 8 |
         table->device << DEVICE_SHIFT;
}

// Sizes are never negative, and stop at INT64_MAX instead of overflowing.
static inline int64_t plus(int64_t a, int64_t b) { return a > INT64_MAX - b ? INT64_MAX : a + b; }
static inline int64_t times(int64_t a, int64_t b) {
  return (a | b) >> 31 && b && a > INT64_MAX / b ? INT64_MAX : a * b;
}

static inline int64_t product(const int64_t *sizes, int count) {
  int64_t total = 1;
  for (int at = 0; at < count; at++) total = times(total, sizes[at]);
  return total;
}

// table.c

void load_dtypes(void);
Dtype dtype_of_numpy(PyArray_Descr *descr);  // DTYPE_COUNT for one that the core lacks
Table *new_table(Library library, Dtype dtype, int ndim, Py_ssize_t count);
bool is_dense(const Table *table, const int64_t *header);
void *make_room_for_numbers(Table *table, npy_intp words);
void lay_end_to_end(Table *table, const char *start);
const int64_t *integers_in(PyObject *array, int64_t count);

// table_methods.c

Status add_table_type(PyObject *module);

// reading.c

typedef struct {
  int64_t most_bytes;  // a field is declined if a copy of it could be larger
  bool tuples;         // whether tuples are read as lists are, and a list of arrays as one array
  bool any_device;     // whether tensors may lie on a CUDA device, all on the same
  bool columns;        // whether there is one sample, whose arrays are columns with a row for each of the real ones
  bool eager;          // set once torch has said that nothing traces or transforms this call
  bool modes;          // whether torch has a function mode on, which is known once `eager` is set
  int64_t rows;        // of the columns that were read so far
} Reading;

Status load_memmap_type(void);
Status read_table(PyObject *values, Reading *reading, Table **table);
Status view_cells(PyArrayObject *cells, PyArrayObject *lengths, Table **table);

// tensors.c, numbers.c and match.c. `values` is a tuple, and `first` its first item that is not None.

PyObject *use_torch(PyObject *module, PyObject *arguments);
bool is_tensor(PyObject *value);
Status read_tensors(PyObject *values, Reading *reading, Table **table);
bool is_sequence(PyObject *value, bool tuples);
PyObject *item_of(PyObject *sequence, Py_ssize_t at);
Status read_numbers(PyObject *values, PyObject *first, const Reading *reading, Table **table);
Status match_samples(PyObject *pattern, PyObject *samples, Reading *reading, PyObject *fields);

// convert.c. Its elements lie side by side, and the sources may be unaligned.

enum { CHUNK = 1024 };  // the most elements that are converted at once, so that they stay in the nearest cache

// The values that a conversion keeps. `Table.within` in _core.pyi describes the members.
typedef struct {
  double low, high;
  int digits;
} Bounds;

typedef struct {
  Dtype source, target;
  const Bounds *bounds;  // NULL if the values are known to fit
  bool rounds_once;      // whether the samples' library takes float64 straight to the target, and not through float32
} Conversion;

void detect_processor(void);
bool can_convert(Dtype source, Dtype target);
bool chunk_within(Dtype dtype, const char *source, int64_t count, const Bounds *bounds);
bool convert_chunk(const Conversion *conversion, char *target, const char *source, int64_t count);

// copy.c

// One axis of a box that is written whole: `lead` entries of fill, `size` from the source, and fill up to `width`.
typedef struct {
  int64_t width, size, lead;
  int64_t source_stride, target_stride;
} Axis;

// One thread's copying into one array.
typedef struct {
  Conversion dtypes;
  const char *fill;     // one element of the target's dtype
  int64_t batch_bytes;  // the size of the whole target, or 0 if what is written will be read at once
  bool declined;        // set when a value could not be converted, which leaves the target unfinished
} Copy;

void write_line(Copy *copy, char *target, const char *source, int64_t lead, int64_t size, int64_t width);
void write_box(Copy *copy, char *target, const char *source, Axis *axes, int ndim);
void write_sample(Copy *copy, char *target, const Table *table, int64_t sample, const int64_t *starts, Axis *axes);
bool integers_stay_exact(const Table *table, const Bounds *bounds);
bool values_within(const Table *table, const Bounds *bounds);
Status take_runs(PyArrayObject *cells, PyArrayObject *starts, PyArrayObject *sizes, PyArrayObject *out);

// arrow.c

Status read_arrow(PyObject *stream, const Reading *reading, Table **table);

// columns.c. Each takes a table of a column's chunks, and gives that of its rows.

Status cut_evenly(Table *chunks, Table **rows);
Status cut_by_shapes(Table *chunks, PyObject *shapes, PyObject *absent, Table **rows);

// launch.c

typedef struct {
  const Table *table;  // no sample is larger than `shape`
  int64_t rows;
  const int64_t *shape;  // of one padded sample
  int padded_count, padded[MAX_AXES];
  bool left, masked;
  const char *fill;  // one element
} Launch;

PyObject *plan_launch(const Launch *launch);
PyObject *plan_launch_from_headers(PyObject *module, PyObject *arguments);

// rows.c

Status mask_lengths(const Table *table, bool left, PyObject **lengths);
Status view_rows(PyArrayObject *array, PyObject *rows, PyObject *lengths, bool left, PyObject **views);
Status blend_rows(PyArrayObject *array, PyObject *partners, double share, PyArrayObject *out, PyObject *count_threads);
bool joined_shape(const Table *table, bool has_fill, npy_intp *shape);
Status join_blocks(const Table *table, PyObject *fill, bool left, PyArrayObject *out, PyObject *count_threads);

// threads.c

// A task returns false to decline.
typedef bool Task(const void *context, int64_t first, int64_t stop);
Status run_task(Task *task, const void *context, int64_t items, int64_t nbytes, PyObject *count_threads);

#endif
