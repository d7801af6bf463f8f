// The Writer type, and the steps that its forms share.

#include "writer.h"

// The shape that all samples have, apart from the ragged axes.
Status common_shape(const Call *call, int64_t *shape) {
  const Writer *writer = call->writer;
  const Table *table = call->table;
  bool ragged[MAX_AXES] = {false}, first = true;
  for (int at = 0; at < writer->ragged_count; at++) ragged[writer->ragged[at].axis] = true;
  for (Py_ssize_t sample = 0; sample < header_count(table); sample++) {
    const int64_t *header = header_of(table, sample);
    if (header[PRESENCE] == BLANK && !writer->ragged_count) return DECLINED;
    if (header[PRESENCE] != PRESENT) continue;
    for (int axis = 0; axis < table->ndim; axis++) {
      int64_t size = header[SHAPE + axis];
      if (first) shape[axis] = size;
      if (size != shape[axis] && !ragged[axis]) return DECLINED;
      if (size != writer->declared[axis] && writer->declared[axis] >= 0) return DECLINED;
    }
    first = false;
  }
  return first ? DECLINED : DONE;
}

Status fit_width(const RaggedAxis *ragged, int64_t longest, int64_t *width) {
  *width = longest;
  if (ragged->fit == Py_None) return DONE;
  PyObject *size = PyLong_FromLongLong(longest), *answer = size ? PyObject_CallOneArg(ragged->fit, size) : NULL;
  Py_XDECREF(size);
  if (!answer) return FAILED;
  int overflow;
  *width = PyLong_AsLongLongAndOverflow(answer, &overflow);
  Py_DECREF(answer);
  if (PyErr_Occurred()) return FAILED;
  return *width >= longest ? DONE : DECLINED;
}

Status spend(Call *call, int64_t nbytes) {
  if (nbytes > call->bytes_left) return DECLINED;
  call->bytes_left -= nbytes;
  return DONE;
}

static PyObject *allocate_large(const Writer *writer, Dtype dtype, const npy_intp *shape, int ndim) {
  PyObject *array = PyObject_CallFunction(writer->allocate, "NN", PyArray_IntTupleFromIntp(ndim, shape),
                                          PyArray_DescrFromType(DTYPES[dtype].numpy));
  PyArrayObject *found = (PyArrayObject *)array;
  if (!array || (PyArray_Check(array) && PyArray_ISCARRAY(found) && PyArray_ITEMSIZE(found) == DTYPES[dtype].itemsize &&
                 PyArray_SIZE(found) == PyArray_MultiplyList(shape, ndim)))
    return array;
  Py_DECREF(array);
  return PyErr_Format(PyExc_TypeError, "allocate must give a writable array of the shape and dtype asked for");
}

Status open_target(const Call *call, Dtype dtype, const int64_t *shape, int ndim, Target *target) {
  npy_intp sizes[MAX_AXES + 1];
  int64_t stride = DTYPES[dtype].itemsize;
  target->array = NULL;
  for (int axis = ndim - 1; axis >= 0; axis--) {
    sizes[axis] = (npy_intp)shape[axis];
    target->strides[axis] = stride;
    stride = times(stride, Py_MAX(shape[axis], 1));
  }
  if (stride > NPY_MAX_INTP / 4) return DECLINED;
  target->nbytes = product(shape, ndim) * DTYPES[dtype].itemsize;
  if (target->nbytes < call->writer->large)
    target->array = PyArray_SimpleNew(ndim, sizes, DTYPES[dtype].numpy);
  else
    target->array = allocate_large(call->writer, dtype, sizes, ndim);
  if (!target->array) return FAILED;
  target->data = PyArray_DATA((PyArrayObject *)target->array);
  return DONE;
}

Status add_result(Call *call, PyObject *result) {
  Status status = result && !PyList_Append(call->results, result) ? DONE : FAILED;
  Py_XDECREF(result);
  return status;
}

// Hand the array over if `status` says that it was written, and release it in any case.
Status close_target(Call *call, const Output *output, Target *target, Status status) {
  if (status == DONE && output->deliver == Py_None) return add_result(call, target->array);
  if (status == DONE) status = add_result(call, PyObject_CallOneArg(output->deliver, target->array));
  Py_XDECREF(target->array);
  return status;
}

// An extent is what a follower needs of its leader: the lengths before truncation, and the widths.
Status read_extent(const Call *call, const int64_t **lengths, int64_t *widths) {
  int count = call->writer->ragged_count;
  if (!PyTuple_Check(call->given) || PyTuple_GET_SIZE(call->given) != 2) return DECLINED;
  PyObject *sizes = PyTuple_GET_ITEM(call->given, 1);
  *lengths = integers_in(PyTuple_GET_ITEM(call->given, 0), times(call->rows, count));
  if (!*lengths || !PyTuple_Check(sizes) || PyTuple_GET_SIZE(sizes) != count) return DECLINED;
  for (int at = 0; at < count; at++)
    if ((widths[at] = PyLong_AsLongLong(PyTuple_GET_ITEM(sizes, at))) < 0) {
      PyErr_Clear();
      return DECLINED;
    }
  return DONE;
}

Status add_extent(Call *call, Target *lengths, const int64_t *widths) {
  npy_intp sizes[MAX_AXES];
  for (int at = 0; at < call->writer->ragged_count; at++) sizes[at] = (npy_intp)widths[at];
  PyObject *tuple = PyArray_IntTupleFromIntp(call->writer->ragged_count, sizes);
  PyObject *extent = tuple ? PyTuple_Pack(2, lengths->array, tuple) : NULL;
  Py_XDECREF(tuple);
  Py_DECREF(lengths->array);
  return add_result(call, extent);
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
  bool check_all = writer->check && (writer->form != BLOCK || writer->truncation == KEEP_ALL);
  if (status == DONE && check_all && !values_within(call.table, writer->low, writer->high)) status = DECLINED;
  if (status == DONE) status = writer->form == BLOCK ? write_block(&call) : write_runs(&call);
  return status == FAILED ? NULL : PyLong_FromLongLong(status == DONE ? call.bytes_left : -1);
}

// Construction. The arguments come from _arrays/arrangement.py, and are checked only as far as memory safety needs.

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
  for (output->dtype = BOOL; output->dtype < DTYPE_COUNT && strcmp(dtype, DTYPES[output->dtype].name);) output->dtype++;
  if (output->role == ROLE_COUNT || output->dtype == DTYPE_COUNT) return false;
  if (output->role > MASK) return holds(output->dtype, 0);
  return size == DTYPES[output->dtype].itemsize && memcpy(output->constant, constant, size);
}

static bool parse_writer(Writer *writer, PyObject *arguments, PyObject *keywords) {
  static char *NAMES[] = {"form",    "table",          "outputs",  "ragged",          "declared",
                          "bounds",  "allocate",       "large",    "count_threads",   "batch_axis",
                          "side",    "mode",           "truncate", "lengths_by_axis", "spare",
                          "follows", "first_position", "align",    "launch",          NULL};
  static const char *const FORMS[] = {"block", "joined", "packed"}, *const ENDS[] = {"", "right", "left"};
  static const char *const SIDES[] = {"right", "center", "left"}, *const MODES[] = {"constant", "edge", "wrap",
                                                                                    "reflect"};
  const char *form, *side = SIDES[RIGHT], *mode = MODES[CONSTANT], *truncate = NULL;
  Table *table;
  PyObject *outputs, *ragged, *declared, *bounds;
  writer->launch = Py_None;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "sO!O!O!O!OOLO|isszpppLLO", NAMES, &form, &TableType, &table,
                                   &PyTuple_Type, &outputs, &PyTuple_Type, &ragged, &PyTuple_Type, &declared, &bounds,
                                   &writer->allocate, &writer->large, &writer->count_threads, &writer->batch_axis,
                                   &side, &mode, &truncate, &writer->lengths_by_axis, &writer->spare, &writer->follows,
                                   &writer->first_position, &writer->align, &writer->launch))
    return false;
  if (!(writer->arguments = PyTuple_Pack(5, outputs, ragged, writer->allocate, writer->count_threads, writer->launch)))
    return false;
  writer->form = find_name(form, FORMS, 2);
  writer->side = find_name(side, SIDES, LEFT);
  writer->mode = find_name(mode, MODES, REFLECT);
  writer->align = Py_MAX(writer->align, 1);
  writer->truncation = find_name(truncate ? truncate : "", ENDS, 2);
  writer->kind = kind_of(table);
  writer->check = bounds != Py_None;
  if (writer->launch == Py_None ? table->device : writer->form != BLOCK || writer->check) return false;
  if (writer->check && !PyArg_ParseTuple(bounds, "dd", &writer->low, &writer->high)) return false;
  if (PyTuple_GET_SIZE(outputs) > ROLE_COUNT || PyTuple_GET_SIZE(ragged) > table->ndim) return false;
  if (PyTuple_GET_SIZE(declared) != table->ndim || writer->batch_axis < 0 || writer->batch_axis > table->ndim)
    return false;
  if (writer->form != BLOCK && PyTuple_GET_SIZE(ragged) != 1) return false;
  for (int at = 0; at < table->ndim; at++) writer->declared[at] = PyLong_AsLongLong(PyTuple_GET_ITEM(declared, at));
  for (int at = 0; at < PyTuple_GET_SIZE(ragged); at = ++writer->ragged_count) {
    RaggedAxis *each = &writer->ragged[at];
    if (!PyArg_ParseTuple(PyTuple_GET_ITEM(ragged, at), "iLO", &each->axis, &each->limit, &each->fit)) return false;
    if (each->axis <= (at ? each[-1].axis : -1) || each->axis >= table->ndim || each->limit < 0) return false;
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
