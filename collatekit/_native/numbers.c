// Python numbers and nested lists of them, copied into one buffer: as bools if all are, else as int64 if none is
// a float, else as float64. Only the exact built-in types are read, so no code of the user's runs meanwhile.

#include "core.h"

#define EXACT_IN_FLOAT64 ((int64_t)1 << 53)

typedef union {
  int64_t integer;
  double real;
} Number;

typedef struct {
  Number *start, *next;
  Dtype dtype;  // of all that was read so far; bools are held as integers until the end
  bool tuples;
  int64_t largest_integer;
} Numbers;

bool is_sequence(PyObject *value, bool tuples) {
  return PyList_CheckExact(value) || (tuples && PyTuple_CheckExact(value));
}

// A new reference, or NULL if another thread has shortened the list.
PyObject *item_of(PyObject *sequence, Py_ssize_t at) {
  PyObject *item;
  Py_BEGIN_CRITICAL_SECTION(sequence);
  item = at < Py_SIZE(sequence) ? Py_NewRef(PySequence_Fast_GET_ITEM(sequence, at)) : NULL;
  Py_END_CRITICAL_SECTION();
  return item;
}

// Follow the first items down to a number or an empty list, and return the axes met. `shape` gets their sizes.
static int measure(PyObject *value, bool tuples, int64_t shape[MAX_AXES]) {
  int ndim = 0;
  Py_INCREF(value);
  while (value && ndim < MAX_AXES && is_sequence(value, tuples)) {
    shape[ndim++] = Py_SIZE(value);
    Py_SETREF(value, item_of(value, 0));
  }
  Py_XDECREF(value);
  return ndim;
}

static inline bool integer_value(PyObject *value, int64_t *result) {
#if PY_VERSION_HEX >= 0x030C0000
  if (PyUnstable_Long_IsCompact((PyLongObject *)value)) {
    *result = PyUnstable_Long_CompactValue((PyLongObject *)value);
    return true;
  }
#else
  if ((size_t)(Py_SIZE(value) + 1) < 3) {
    *result = Py_SIZE(value) * ((PyLongObject *)value)->ob_digit[0];
    return true;
  }
#endif
  int overflow;
  *result = PyLong_AsLongLongAndOverflow(value, &overflow);
  return !overflow;
}

// An integer among floats must not round. The largest is noted, for the narrower floats that it may yet become.
static bool make_real(Numbers *numbers, Number *number) {
  if (number->integer > EXACT_IN_FLOAT64 || number->integer < -EXACT_IN_FLOAT64) return false;
  numbers->largest_integer = Py_MAX(numbers->largest_integer, llabs(number->integer));
  number->real = (double)number->integer;
  return true;
}

static bool add_number(Numbers *numbers, PyObject *value) {
  if (PyFloat_CheckExact(value)) {
    for (Number *earlier = numbers->start; numbers->dtype != DTYPE_FLOAT64 && earlier < numbers->next; earlier++)
      if (!make_real(numbers, earlier)) return false;
    numbers->dtype = DTYPE_FLOAT64;
    numbers->next++->real = PyFloat_AS_DOUBLE(value);
    return true;
  }
  if (!(PyLong_CheckExact(value) || PyBool_Check(value)) || !integer_value(value, &numbers->next->integer))
    return false;
  if (numbers->dtype == DTYPE_FLOAT64) return make_real(numbers, numbers->next++);
  if (!PyBool_Check(value)) numbers->dtype = DTYPE_INT64;
  numbers->next++;
  return true;
}

static bool add_items(Numbers *numbers, PyObject *const *items, int64_t count) {
  for (int64_t at = 0; at < count;) {
    if (!add_number(numbers, items[at++])) return false;
    if (numbers->dtype != DTYPE_INT64) continue;
    Number *next = numbers->next;  // token ids take this shorter loop
    while (at < count && PyLong_CheckExact(items[at]) && integer_value(items[at], &next->integer)) at++, next++;
    numbers->next = next;
  }
  return true;
}

// Every list must have the size that was measured, or the buffer would not fit.
static bool add_sample(Numbers *numbers, PyObject *value, const int64_t *shape, int ndim) {
  if (!ndim) return add_number(numbers, value);
  if (!is_sequence(value, numbers->tuples)) return false;
  bool fits;
  Py_BEGIN_CRITICAL_SECTION(value);
  fits = Py_SIZE(value) == shape[0] && (ndim > 1 || add_items(numbers, PySequence_Fast_ITEMS(value), shape[0]));
  Py_END_CRITICAL_SECTION();
  for (int64_t at = 0; fits && ndim > 1 && at < shape[0]; at++) {
    PyObject *item = item_of(value, at);
    fits = item && add_sample(numbers, item, shape + 1, ndim - 1);
    Py_XDECREF(item);
  }
  return fits;
}

Status read_numbers(PyObject *values, PyObject *first, const Reading *reading, Table **result) {
  Py_ssize_t count = PyTuple_GET_SIZE(values);
  int64_t shape[MAX_AXES], total = 0;
  int ndim = measure(first, reading->tuples, shape);
  for (Py_ssize_t sample = 0; ndim == 1 && !shape[0] && sample < count; sample++) {  // an empty list hides its axes
    PyObject *value = PyTuple_GET_ITEM(values, sample);
    if (value != Py_None) ndim = measure(value, reading->tuples, shape);
  }
  Table *table = *result = new_table(PYTHON, DTYPE_BOOL, ndim, count);
  if (!table) return FAILED;
  for (Py_ssize_t sample = 0; sample < count; sample++) {
    PyObject *value = PyTuple_GET_ITEM(values, sample);
    int64_t *header = header_of(table, sample);
    if (value == Py_None) continue;
    int found = measure(value, reading->tuples, shape);
    if (found != ndim && !(found == 1 && !shape[0] && ndim)) return DECLINED;
    header[PRESENCE] = found == ndim ? PRESENT : BLANK;
    memcpy(header + SHAPE, shape, found * sizeof *shape);
    if (found > 1 && !shape[found - 1]) return DECLINED;  // lists of empty lists have no size that bounds the work
    total = plus(total, product(shape, found));
  }
  if (!total || times(total, MAX_ITEMSIZE) > reading->most_bytes) return DECLINED;
  Number *buffer = make_room_for_numbers(table, total);
  if (!buffer) {
    PyErr_Clear();
    return DECLINED;
  }
  Numbers numbers = {buffer, buffer, DTYPE_BOOL, reading->tuples};
  for (Py_ssize_t sample = 0; sample < count; sample++) {
    const int64_t *header = header_of(table, sample);
    if (header[PRESENCE] == PRESENT && !add_sample(&numbers, PyTuple_GET_ITEM(values, sample), header + SHAPE, ndim))
      return DECLINED;
  }
  for (int64_t at = 0; numbers.dtype == DTYPE_BOOL && at < total; at++) ((char *)buffer)[at] = (char)buffer[at].integer;
  table->dtype = numbers.dtype;
  table->largest_integer = numbers.largest_integer;
  lay_end_to_end(table, (char *)buffer);
  return DONE;
}
