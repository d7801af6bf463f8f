// torch tensors, read through DLPack's C exchange API. That needs no header of torch's, and leaves no mark on a tensor.

#include "core.h"

// The part of DLPack's binary interface, major version 1, that is used here.
typedef struct {
  char *data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;  // the strides count elements
  uint64_t byte_offset;
} TensorView;

typedef struct {
  uint32_t major, minor;
  void *previous, *allocate, *to_managed, *from_managed;
  int (*view)(void *tensor, TensorView *view);
} Exchange;

enum { DEVICE_CPU = 1, DEVICE_CUDA = 2 };
enum { CODE_INT, CODE_UINT, CODE_FLOAT, CODE_BFLOAT = 4, CODE_COMPLEX, CODE_BOOL, CODE_E4M3FN = 10, CODE_E5M2 = 12 };

static const uint8_t CODES[DTYPE_COUNT] = {
    CODE_BOOL,  CODE_INT,   CODE_INT,   CODE_INT,    CODE_INT,     CODE_UINT,    CODE_UINT,   CODE_UINT, CODE_UINT,
    CODE_FLOAT, CODE_FLOAT, CODE_FLOAT, CODE_BFLOAT, CODE_COMPLEX, CODE_COMPLEX, CODE_E4M3FN, CODE_E5M2,
};

// Set once, when the torch backend is imported.
static struct {
  PyObject *tensor, *parameter, *runs_eagerly, *is_grad_enabled;
  PyObject *requires_grad, *is_neg, *is_conj;  // the class's own descriptors, which spare a lookup for each tensor
  PyObject *has_modes, *without_modes;
  const Exchange *exchange;
} torch;

PyObject *use_torch(PyObject *module, PyObject *arguments) {
  PyObject *tensor, *parameter, *capsule, *runs_eagerly, *is_grad_enabled, *has_modes = NULL, *without_modes = NULL;
  if (!PyArg_ParseTuple(arguments, "OOOOO|(OO)", &tensor, &parameter, &capsule, &runs_eagerly, &is_grad_enabled,
                        &has_modes, &without_modes))
    return NULL;
  const Exchange *exchange = NULL;
  if (PyCapsule_IsValid(capsule, "dlpack_exchange_api"))
    exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  if (!exchange || exchange->major != 1 || !exchange->view) Py_RETURN_FALSE;
  if (!(torch.requires_grad = PyObject_GetAttrString(tensor, "requires_grad"))) return NULL;
  if (!(torch.is_neg = PyObject_GetAttrString(tensor, "is_neg"))) return NULL;
  if (!(torch.is_conj = PyObject_GetAttrString(tensor, "is_conj"))) return NULL;
  if (!Py_TYPE(torch.requires_grad)->tp_descr_get) Py_RETURN_FALSE;
  torch.exchange = exchange;
  torch.runs_eagerly = Py_NewRef(runs_eagerly);
  torch.is_grad_enabled = Py_NewRef(is_grad_enabled);
  if (has_modes) {
    torch.without_modes = Py_NewRef(without_modes);
    torch.has_modes = Py_NewRef(has_modes);
  }
  torch.parameter = Py_NewRef(parameter);
  torch.tensor = Py_NewRef(tensor);
  Py_RETURN_TRUE;
}

bool is_tensor(PyObject *value) {
  PyObject *type = (PyObject *)Py_TYPE(value);
  return type == torch.tensor || type == torch.parameter;
}

// DONE if a call gave the expected bool. It takes over the reference to the answer.
static Status expect(PyObject *answer, PyObject *expected) {
  if (!answer) return FAILED;
  Py_DECREF(answer);
  return answer == expected ? DONE : DECLINED;
}

static bool has_dtype(const TensorView *view, Dtype dtype) {
  return view->code == CODES[dtype] && view->bits == 8 * DTYPES[dtype].itemsize && view->lanes == 1;
}

static PyObject *is_neg(PyObject *tensor) { return PyObject_Vectorcall(torch.is_neg, &tensor, 1, NULL); }
static PyObject *is_conj(PyObject *tensor) { return PyObject_Vectorcall(torch.is_conj, &tensor, 1, NULL); }
static PyObject *requires_grad(PyObject *tensor) {
  return Py_TYPE(torch.requires_grad)->tp_descr_get(torch.requires_grad, tensor, torch.tensor);
}

static inline Status check_none(PyObject *values, PyObject *ask(PyObject *tensor)) {
  Status status = DONE;
  for (Py_ssize_t at = 0; status == DONE && at < PyTuple_GET_SIZE(values); at++)
    if (PyTuple_GET_ITEM(values, at) != Py_None) status = expect(ask(PyTuple_GET_ITEM(values, at)), Py_False);
  return status;
}

// DONE if the tensors' memory is all there is to them: DLPack tells nothing of gradients or of lazy negation.
static Status check_plain(PyObject *values, Dtype dtype) {
  Status status = dtype < DTYPE_FLOAT32 ? DONE : check_none(values, requires_grad);
  if (status == DECLINED) status = expect(PyObject_CallNoArgs(torch.is_grad_enabled), Py_False);
  if (status == DONE && CODES[dtype] == CODE_COMPLEX) status = check_none(values, is_conj);
  return status == DONE ? check_none(values, is_neg) : status;
}

// A function mode, such as that of torch.set_default_device, would take each of those questions through Python.
static Status check_plain_without_modes(PyObject *values, Dtype dtype) {
  PyObject *guard = PyObject_CallNoArgs(torch.without_modes);
  PyObject *entered = guard ? PyObject_CallMethod(guard, "__enter__", NULL) : NULL;
  Status status = entered ? check_plain(values, dtype) : FAILED;
  if (entered) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *left = PyObject_CallMethod(guard, "__exit__", "OOO", Py_None, Py_None, Py_None);
    if (status == FAILED) PyErr_Restore(type, error, traceback);
    if (!left) status = FAILED;
    Py_XDECREF(left);
  }
  Py_XDECREF(entered);
  Py_XDECREF(guard);
  return status;
}

// Ask torch, once for all fields of a call, whether anything watches its operations.
static Status check_eager(Reading *reading) {
  if (reading->eager) return DONE;
  Status status = expect(PyObject_CallNoArgs(torch.runs_eagerly), Py_True);
  if (status != DONE) return status;
  Status modes = torch.has_modes ? expect(PyObject_CallNoArgs(torch.has_modes), Py_True) : DECLINED;
  reading->eager = true;
  reading->modes = modes == DONE;
  return modes == FAILED ? FAILED : DONE;
}

// An address to prefetch, which is never followed. A fifth of the time for short rows would go into waiting for each
// tensor's sizes, and its first member points to them. If torch should change that, this only stops helping.
static inline const void *likely_header(PyObject *values, Py_ssize_t at) {
  if (at >= PyTuple_GET_SIZE(values) || !is_tensor(PyTuple_GET_ITEM(values, at))) return values;
  return *(const void **)(PyTuple_GET_ITEM(values, at) + 1);
}

Status read_tensors(PyObject *values, Reading *reading, Table **result) {
  Status status = check_eager(reading);
  Table *table = NULL;
  for (Py_ssize_t sample = 0; status == DONE && sample < PyTuple_GET_SIZE(values); sample++) {
    PyObject *tensor = PyTuple_GET_ITEM(values, sample);
    TensorView view;
    PREFETCH(likely_header(values, sample + 4), 4);
    if (tensor == Py_None) continue;
    if (!is_tensor(tensor)) return DECLINED;
    if (torch.exchange->view(tensor, &view)) {  // sparse, nested or quantized
      PyErr_Clear();
      return DECLINED;
    }
    if (view.device_type != DEVICE_CPU && (view.device_type != DEVICE_CUDA || !reading->any_device)) return DECLINED;
    int device = view.device_type == DEVICE_CPU ? 0 : 1 + view.device_id;
    if (!table) {
      Dtype dtype = DTYPE_BOOL;
      while (dtype < DTYPE_COUNT && !has_dtype(&view, dtype)) dtype++;
      if (dtype == DTYPE_COUNT || view.ndim > MAX_AXES) return DECLINED;
      if (!(table = *result = new_table(TORCH, dtype, view.ndim, PyTuple_GET_SIZE(values)))) return FAILED;
      table->device = device;
    }
    if (device != table->device) return DECLINED;
    if (view.ndim != table->ndim || !has_dtype(&view, table->dtype) || (view.ndim && !view.strides)) return DECLINED;
    int64_t *header = header_of(table, sample);
    header[PRESENCE] = PRESENT;
    header[ADDRESS] = (intptr_t)view.data + view.byte_offset;
    for (int axis = 0; axis < view.ndim; axis++) {
      header[SHAPE + axis] = view.shape[axis];
      header[SHAPE + view.ndim + axis] = times(view.strides[axis], DTYPES[table->dtype].itemsize);
    }
    if (!view.data && product(header + SHAPE, view.ndim)) return DECLINED;  // a wrapper with no memory of its own
    if (!device) PREFETCH_LINE(address_of(table, sample));
  }
  if (status != DONE) return status;
  return reading->modes ? check_plain_without_modes(values, table->dtype) : check_plain(values, table->dtype);
}
