// The Writer type: its construction, and its call, which goes on to block.c or runs.c.

#include "writer.h"

// Values are checked as they are converted, which is enough for padding: what truncation cuts off need not fit. But
// Python converts a packed sample or a list of arrays whole, and checks ints among floats before it cuts anything.
static bool passes_early_check(const Writer *writer, const Table *table) {
  if (writer->form == PACKED || (table->items && writer->truncation != KEEP_ALL))
    return values_within(table, &writer->bounds);
  return integers_stay_exact(table, &writer->bounds);
}

static PyObject *writer_call(Writer *writer, PyObject *const *arguments, size_t flags, PyObject *names) {
  if (PyVectorcall_NARGS(flags) != 5 || names || !Py_IS_TYPE(arguments[0], &TableType) || !PyList_Check(arguments[4]))
    return PyErr_Format(PyExc_TypeError, "expected a table, rows, what is given, the bytes left and a list");
  int too_many_rows, too_many_bytes;
  Call call = {writer,
               (Table *)arguments[0],
               PyLong_AsLongLongAndOverflow(arguments[1], &too_many_rows),
               PyLong_AsLongLongAndOverflow(arguments[3], &too_many_bytes),
               arguments[2],
               arguments[4]};
  if (PyErr_Occurred()) return NULL;
  Status status = call.rows > 0 && call.bytes_left >= 0 && kind_of(call.table) == writer->kind ? DONE : DECLINED;
  if (writer->form != PACKED && call.rows < call.table->count) status = DECLINED;
  if (status == DONE && writer->check && !passes_early_check(writer, call.table)) status = DECLINED;
  if (status == DONE) status = writer->form == BLOCK ? write_block(&call) : write_runs(&call);
  return status == FAILED ? NULL : PyLong_FromLongLong(status == DONE ? call.bytes_left : -1);
}

// Construction. The arguments come from _layouts/arrangement.py, and are checked only as far as memory safety needs.

static int find_name(const char *name, const char *const *names, int count) {
  int at = 0;
  while (at < count && strcmp(name, names[at])) at++;
  return at;
}

static bool parse_output(PyObject *item, Output *output) {
  static const char *const ROLES[] = {"values",       "mask",        "lengths",   "offsets",
                                      "sample_index", "segment_ids", "positions", "extent"};
  const char *role, *dtype, *constant;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(item, "ssy#O", &role, &dtype, &constant, &size, &output->deliver)) return false;
  output->role = find_name(role, ROLES, ROLE_COUNT);
  for (output->dtype = DTYPE_BOOL; output->dtype < DTYPE_COUNT && strcmp(dtype, DTYPES[output->dtype].name);)
    output->dtype++;
  if (output->role == ROLE_COUNT || output->dtype == DTYPE_COUNT) return false;
  if (output->role > MASK) return holds(output->dtype, 0);
  return size == DTYPES[output->dtype].itemsize && memcpy(output->constant, constant, size);
}

static bool parse_writer(Writer *writer, PyObject *arguments, PyObject *keywords) {
  static char *NAMES[] = {
      "form",  "table",         "outputs",        "ragged", "declared", "bounds",   "allocate",
      "large", "count_threads", "batch_axis",     "sides",  "mode",     "truncate", "lengths_by_axis",
      "spare", "follows",       "first_position", "align",  "launch",   "sparse",   NULL};
  static const char *const FORMS[] = {"block", "joined", "packed"}, *const ENDS[] = {"", "right", "left"};
  static const char *const SIDES[] = {"right", "center", "left"}, *const MODES[] = {"constant", "edge", "wrap",
                                                                                    "reflect"};
  const char *form, *mode = MODES[CONSTANT], *truncate = NULL;
  Table *table;
  PyObject *outputs, *ragged, *declared, *bounds, *sides = NULL;
  writer->launch = Py_None;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "sO!O!O!O!OOLO|iO!szpppLLOL", NAMES, &form, &TableType, &table,
                                   &PyTuple_Type, &outputs, &PyTuple_Type, &ragged, &PyTuple_Type, &declared, &bounds,
                                   &writer->allocate, &writer->large, &writer->count_threads, &writer->batch_axis,
                                   &PyTuple_Type, &sides, &mode, &truncate, &writer->lengths_by_axis, &writer->spare,
                                   &writer->follows, &writer->first_position, &writer->align, &writer->launch,
                                   &writer->sparse))
    return false;
  if (!(writer->arguments = PyTuple_Pack(5, outputs, ragged, writer->allocate, writer->count_threads, writer->launch)))
    return false;
  writer->form = find_name(form, FORMS, 2);
  writer->mode = find_name(mode, MODES, REFLECT);
  writer->align = Py_MAX(writer->align, 1);
  writer->truncation = find_name(truncate ? truncate : "", ENDS, 2);
  writer->kind = kind_of(table);
  writer->check = bounds != Py_None;
  if (writer->launch == Py_None ? table->device : writer->form != BLOCK || writer->check) return false;
  if (writer->launch != Py_None && table->items) return false;
  Bounds *own = &writer->bounds;
  if (writer->check && !PyArg_ParseTuple(bounds, "dd|i", &own->low, &own->high, &own->digits)) return false;
  if (PyTuple_GET_SIZE(outputs) > ROLE_COUNT || PyTuple_GET_SIZE(ragged) > table->ndim) return false;
  if (PyTuple_GET_SIZE(declared) != table->ndim || writer->batch_axis < 0 || writer->batch_axis > table->ndim)
    return false;
  if (writer->form != BLOCK && PyTuple_GET_SIZE(ragged) != 1) return false;
  for (int at = 0; at < table->ndim; at++) writer->declared[at] = PyLong_AsLongLong(PyTuple_GET_ITEM(declared, at));
  for (int at = 0; at < PyTuple_GET_SIZE(ragged); at = ++writer->ragged_count) {
    RaggedAxis *each = &writer->ragged[at];
    if (!PyArg_ParseTuple(PyTuple_GET_ITEM(ragged, at), "iLO", &each->axis, &each->limit, &each->fit)) return false;
    if (each->axis <= (at ? each[-1].axis : -1) || each->axis >= table->ndim || each->limit < 0) return false;
    PyObject *given = sides ? PyTuple_GetItem(sides, at) : NULL;
    const char *side = given ? PyUnicode_AsUTF8(given) : SIDES[RIGHT];
    if (PyErr_Occurred()) return false;
    each->side = find_name(side, SIDES, LEFT);
  }
  for (int at = 0; at < PyTuple_GET_SIZE(outputs); at = ++writer->output_count) {
    Output *output = &writer->outputs[at];
    if (!parse_output(PyTuple_GET_ITEM(outputs, at), output)) return false;
    if (output->role == VALUES && !can_convert(table->dtype, output->dtype)) return false;
  }
  return !PyErr_Occurred();
}

static PyObject *writer_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
  Writer *writer = (Writer *)type->tp_alloc(type, 0);
  if (!writer) return NULL;
  writer->call = (vectorcallfunc)writer_call;
  if (parse_writer(writer, arguments, keywords)) return (PyObject *)writer;
  Py_DECREF(writer);
  return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "the core has no writer for these options");
}

static void writer_dealloc(Writer *writer) {
  Py_XDECREF(writer->arguments);
  Py_TYPE(writer)->tp_free(writer);
}

PyTypeObject WriterType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "collatekit._native._core.Writer",
    .tp_basicsize = sizeof(Writer),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Writer, call),
    .tp_call = PyVectorcall_Call,
    .tp_new = writer_new,
    .tp_dealloc = (destructor)writer_dealloc,
};
