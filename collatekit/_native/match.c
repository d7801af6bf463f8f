// Taking the fields out of samples whose structure is known, while checking that every sample has that structure.
// The patterns are the named tuples of patterns.py.

#include "core.h"

enum { RECORD_ACCESS, RECORD_TYPE, RECORD_TO_DICT, RECORD_KEYS, RECORD_SEEN, RECORD_CHILDREN };
enum { LEAF_INDEX, LEAF_TYPE, LEAF_KIND, LEAF_OPTIONAL, LEAF_TUPLES };
enum { BY_KEY, BY_POSITION, BY_ATTRIBUTE };

#define ITEM PyTuple_GET_ITEM

// Both kinds of pattern end in a field that says which they are.
static bool is_record(PyObject *pattern) { return ITEM(pattern, PyTuple_GET_SIZE(pattern) - 1) == Py_True; }
static bool may_lack(PyObject *pattern) { return !is_record(pattern) && ITEM(pattern, LEAF_OPTIONAL) == Py_True; }

// `1`, `True` and `1.0` find each other in a dict, but a batch keeps the very keys of its samples.
static bool same_key(PyObject *found, PyObject *key) {
  if (found == key) return true;
  if (Py_TYPE(found) != Py_TYPE(key)) return false;
  if (PyLong_CheckExact(key)) return PyObject_RichCompareBool(found, key, Py_EQ) == 1;
  if (!PyUnicode_CheckExact(key)) return false;
  Py_ssize_t length = PyUnicode_GET_LENGTH(key);
  return PyUnicode_GET_LENGTH(found) == length && PyUnicode_KIND(found) == PyUnicode_KIND(key) &&
         !memcmp(PyUnicode_DATA(found), PyUnicode_DATA(key), length * PyUnicode_KIND(key));
}

// `*met` counts the keys that earlier samples had. A new one must be the next, since the batch has them in that order.
// Keys are compared without running any code of the user's, so the dict cannot change under us.
static Status take_by_key(PyObject *pattern, PyObject *dict, PyObject **columns, Py_ssize_t sample, Py_ssize_t *met) {
  PyObject *keys = ITEM(pattern, RECORD_KEYS), *key, *value;
  Py_ssize_t count = PyTuple_GET_SIZE(keys), position = 0, at = 0, found = 0, misses = 0;
  while (found < PyDict_GET_SIZE(dict) && PyDict_Next(dict, &position, &key, &value)) {
    Py_ssize_t tried = 0;
    for (; tried < count; tried++, at++) {  // most samples have their keys in one order, so the first try is right
      if (at == count) at = 0;
      if (same_key(key, ITEM(keys, at))) break;
    }
    if ((misses += tried) > 16 * count) return DECLINED;  // many shuffled keys, which Python finds sooner
    if (tried == count || at > *met || ITEM(columns[at], sample)) return DECLINED;
    if (at == *met) ++*met;
    PyTuple_SET_ITEM(columns[at++], sample, Py_NewRef(value));
    found++;
  }
  for (at = 0; found < count && at < count; at++) {
    if (ITEM(columns[at], sample)) continue;
    if (!may_lack(ITEM(ITEM(pattern, RECORD_CHILDREN), at))) return DECLINED;
    PyTuple_SET_ITEM(columns[at], sample, Py_NewRef(Py_None));
  }
  return DONE;
}

static Status take_by_position(PyObject *sequence, PyObject **columns, Py_ssize_t count, Py_ssize_t sample) {
  if (Py_SIZE(sequence) != count) return DECLINED;
  for (Py_ssize_t at = 0; at < count; at++)
    PyTuple_SET_ITEM(columns[at], sample, Py_NewRef(PySequence_Fast_GET_ITEM(sequence, at)));
  return DONE;
}

static Status take_by_attribute(PyObject *record, PyObject *names, PyObject **columns, Py_ssize_t sample) {
  for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(names); at++) {
    PyObject *value = PyObject_GetAttr(record, ITEM(names, at));
    if (!value && !PyErr_ExceptionMatches(PyExc_AttributeError)) return FAILED;
    if (!value) {
      PyErr_Clear();
      return DECLINED;
    }
    PyTuple_SET_ITEM(columns[at], sample, value);
  }
  return DONE;
}

// Fill a tuple for each key with all samples' values.
static Status open_records(PyObject *pattern, PyObject *records, PyObject **columns) {
  PyObject *keys = ITEM(pattern, RECORD_KEYS), *to_dict = ITEM(pattern, RECORD_TO_DICT);
  long access = PyLong_AsLong(ITEM(pattern, RECORD_ACCESS));
  Py_ssize_t met = 0;
  Status status = DONE;
  for (Py_ssize_t sample = 0; status == DONE && sample < PyTuple_GET_SIZE(records); sample++) {
    PyObject *record = ITEM(records, sample);
    if ((PyObject *)Py_TYPE(record) != ITEM(pattern, RECORD_TYPE)) return DECLINED;
    if (access == BY_ATTRIBUTE) {
      status = take_by_attribute(record, keys, columns, sample);
      continue;
    }
    if (!(record = to_dict == Py_None ? Py_NewRef(record) : PyObject_CallOneArg(to_dict, record))) return FAILED;
    Py_BEGIN_CRITICAL_SECTION(record);
    if (access == BY_KEY && PyDict_CheckExact(record))
      status = take_by_key(pattern, record, columns, sample, &met);
    else if (access == BY_POSITION && (PyTuple_Check(record) || PyList_Check(record)))
      status = take_by_position(record, columns, PyTuple_GET_SIZE(keys), sample);
    else
      status = DECLINED;
    Py_END_CRITICAL_SECTION();
    Py_DECREF(record);
  }
  if (status == DONE && access == BY_KEY && met != PyLong_AsSsize_t(ITEM(pattern, RECORD_SEEN))) return DECLINED;
  return status;
}

// Put each leaf's values at its index in `fields`.
static Status open_tree(PyObject *pattern, PyObject *values, PyObject *fields) {
  if (!is_record(pattern))
    return PyList_SetItem(fields, PyLong_AsSsize_t(ITEM(pattern, LEAF_INDEX)), Py_NewRef(values)) ? FAILED : DONE;
  Py_ssize_t count = PyTuple_GET_SIZE(ITEM(pattern, RECORD_KEYS));
  PyObject **columns = PyMem_Calloc(count + 1, sizeof *columns);
  if (!columns) {
    PyErr_NoMemory();
    return FAILED;
  }
  Status status = DONE;
  for (Py_ssize_t at = 0; status == DONE && at < count; at++) {
    // No Python code may find a tuple that is half filled, and none of them outlives the call, so none is tracked.
    if ((columns[at] = PyTuple_New(PyTuple_GET_SIZE(values))))
      PyObject_GC_UnTrack(columns[at]);
    else
      status = FAILED;
  }
  if (status == DONE) status = open_records(pattern, values, columns);
  for (Py_ssize_t at = 0; at < count; at++) {
    if (status == DONE) status = open_tree(ITEM(ITEM(pattern, RECORD_CHILDREN), at), columns[at], fields);
    Py_XDECREF(columns[at]);
  }
  PyMem_Free(columns);
  return status;
}

// The kind of a column's table tells the type of its rows too.
static Status read_column(PyObject *values, long kind, Reading *reading, PyObject *fields, Py_ssize_t index) {
  Table *chunk, *rows = NULL;
  PyObject *column = ITEM(values, 0);
  if (!PyArray_CheckExact(column) && !is_tensor(column)) return DECLINED;
  Status status = read_table(values, reading, &chunk);
  if (status == DONE) status = cut_evenly(chunk, &rows);
  Py_XDECREF(chunk);
  if (status != DONE) return status;
  bool fits = kind_of(rows) == kind && (!reading->rows || reading->rows == rows->count);
  reading->rows = rows->count;
  PyList_SetItem(fields, index, (PyObject *)rows);
  return fits ? DONE : DECLINED;
}

// Check the leaves, and replace the values of those that hold array data by their tables.
static Status read_leaves(PyObject *pattern, Reading *reading, PyObject *fields) {
  Status status = DONE;
  if (is_record(pattern)) {
    PyObject *children = ITEM(pattern, RECORD_CHILDREN);
    for (Py_ssize_t at = 0; status == DONE && at < PyTuple_GET_SIZE(children); at++)
      status = read_leaves(ITEM(children, at), reading, fields);
    return status;
  }
  Py_ssize_t index = PyLong_AsSsize_t(ITEM(pattern, LEAF_INDEX));
  PyObject *values = PyList_GET_ITEM(fields, index), *type = ITEM(pattern, LEAF_TYPE), *kind = ITEM(pattern, LEAF_KIND);
  if (reading->columns)
    return kind == Py_None ? DECLINED : read_column(values, PyLong_AsLong(kind), reading, fields, index);
  for (Py_ssize_t at = 0; type != Py_None && at < PyTuple_GET_SIZE(values); at++)
    if ((PyObject *)Py_TYPE(ITEM(values, at)) != type) return DECLINED;
  if (kind == Py_None) return DONE;
  Table *table;
  reading->tuples = ITEM(pattern, LEAF_TUPLES) == Py_True;
  reading->any_device = PyLong_AsLong(kind) >> DEVICE_SHIFT;
  if ((status = read_table(values, reading, &table)) != DONE) return status;
  bool fits = kind_of(table) == PyLong_AsLong(kind) && (!table->absent || may_lack(pattern));
  PyList_SetItem(fields, index, (PyObject *)table);
  return fits ? DONE : DECLINED;
}

// Opening a container may run the user's code, so no address is noted before all are open.
Status match_samples(PyObject *pattern, PyObject *samples, Reading *reading, PyObject *fields) {
  Status status = open_tree(pattern, samples, fields);
  return status == DONE ? read_leaves(pattern, reading, fields) : status;
}
