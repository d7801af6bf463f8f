// The steps that block.c and runs.c share: shapes and widths, the output arrays, and extents.

#include "writer.h"

// For one thread's part of the values.
Copy start_copy(const Call *call, const Output *output, const Target *target) {
  Conversion dtypes = {call->table->dtype, output->dtype};
  if (call->writer->check) dtypes.bounds = &call->writer->bounds;
  dtypes.rounds_once = call->table->library != TORCH && output->dtype == DTYPE_FLOAT16;
  return (Copy){dtypes, output->constant, target->nbytes};
}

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
