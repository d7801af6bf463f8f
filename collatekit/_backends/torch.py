"""torch. Plain tensors are copied in place. Gradients, subclasses and tracers get only operations that torch records.

`Tensor.numpy` leaves a tensor unable to be resized, so it is never called on one of the user's that could be.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import array_api_compat.torch
import numpy as np
import torch

from .. import _native
from .._base.dtypes import SMALL_FLOATS, TWIN_TYPES
from .._base.errors import CollateError
from .._base.offsets import Shape
from . import forks, memory, torch_kernel
from .device import DeviceBackend
from .layout import Layout, joined_shape
from .metadata import refuse_batched_metadata, without_differing_metadata
from .numpy import HOST, write_side_by_side
from .standard import Array, Backend, Written
from .torch_modes import FUNCTION_MODES, is_tracing, runs_eagerly, values_under_transform

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NOT_IN_NUMPY = {torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2}
_FEW_OPERATIONS = {torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2}
_SINGLE = {"float64": "float32", "complex128": "complex64"}
_PLAIN = {torch.Tensor, torch.nn.Parameter}
# For reading attributes, each of which would else be a call of the subclass's __torch_function__.
_without_subclasses = torch._C.DisableTorchFunctionSubclass  # noqa: SLF001


class Torch(DeviceBackend):
    keeps_gradients = True
    count_threads = staticmethod(torch.get_num_threads)

    def __init__(self, name: str, xp: Any, device: Any) -> None:
        super().__init__(name, xp, device)
        self._on_cpu, self._on_cuda = device.type == "cpu", device.type == "cuda"  # torch builds `type` anew each time
        self.accelerator = not self._on_cpu
        self.has_values = device.type != "meta"
        self._has_float64 = device.type != "mps"

    def at(self, device: Any) -> Self:
        try:
            device = torch.device(device)
        except (RuntimeError, TypeError, ValueError) as error:
            raise CollateError(f"torch has no device {device!r}: {error}") from error
        if device.type == "cuda":
            forks.refuse_if_inherited("CUDA")
            if not torch.cuda.is_available():
                raise CollateError(f"torch finds no GPU for the device '{device}'.\nUse device='cpu'.")
            if device.index is None:
                device = torch.device("cuda", torch.cuda.current_device())
            elif device not in self.places and device.index >= (count := torch.cuda.device_count()):
                raise CollateError(f"torch has no device '{device}'.\nThe last one is 'cuda:{count - 1}'.")
        elif device not in self.places:
            device = _as_tensors_name_it(device)
        return super().at(device)

    def locate(self, arrays: Sequence[Array]) -> Backend | None:
        with _without_subclasses():
            if all([array.is_cpu for array in arrays]):
                return TORCH
        return super().locate(arrays)

    @property
    def counting_place(self) -> Backend:
        return TORCH

    def refusal(self, arrays: Sequence[Array]) -> str | None:
        with _without_subclasses():
            if any([array.is_nested for array in arrays]):
                return "a nested tensor.\nPass its rows (unbind()) as the samples"
            if {array.layout for array in arrays} != {torch.strided}:
                return "a sparse tensor.\nCall to_dense() on it"
        return None

    def headers(self, arrays: Sequence[Array]) -> tuple[list[Any], list[Shape]]:
        with _without_subclasses():
            return super().headers(arrays)

    def lower(self, arrays: Sequence[Array]) -> tuple[Backend, Sequence[Array]]:
        return self, arrays if _PLAIN.issuperset(map(type, arrays)) else without_differing_metadata(arrays)

    def host_view(self, array: Array) -> Array | None:
        if self.accelerator or array.dtype in _NOT_IN_NUMPY or not self._are_plain([array]):
            return None
        return self.to_host(array)

    def state(self) -> Hashable:
        if self._on_cuda:
            forks.refuse_if_inherited("CUDA")
            return torch.get_default_dtype(), torch.cuda.current_device()  # which is the one that "cuda" means
        return torch.get_default_dtype()

    def default_dtype(self, kind: str) -> str:
        if kind == "i":
            return "int64"
        real = self.resolve_dtype(self.dtype_name(torch.get_default_dtype()))
        if kind == "f":
            return real
        return "complex128" if real == "float64" else "complex64"

    def resolve_dtype(self, name: str) -> str:
        if not hasattr(torch, name):
            raise self.lacks(name)
        return name if self._has_float64 else _SINGLE.get(name, name)

    def astype(self, array: Array, name: str) -> Array:
        return array.to(getattr(torch, name))

    def from_host(self, array: np.ndarray[Any, Any], batch_axis: int | None = None) -> Array:
        if not (array.flags.carray and array.dtype.isnative) or (array.ndim and min(array.strides) < 0):
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        if array.dtype.isbuiltin == 2:  # from ml_dtypes
            tensor = torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
        elif array.dtype.char in TWIN_TYPES:
            tensor = torch.from_numpy(array.view(array.dtype.name))
        else:
            tensor = torch.from_numpy(array)
        return tensor if self._on_cpu else self.move(tensor)

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        if not (self._on_cuda and runs_eagerly()):
            return super().allocate(shape, dtype)
        return torch.empty(shape, dtype=getattr(torch, dtype.name), device="cpu", pin_memory=True).numpy()

    def _upload_written(self, array: np.ndarray[Any, Any]) -> Array:
        """Upload an array that the core wrote. One that `allocate` pinned goes as it lies."""
        owner: Any = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if not isinstance(owner, torch.Tensor):
            return self.from_host(array)
        return owner.view(array.shape).to(self.device, non_blocking=True)

    def receiver(self, dtype: str, batch_axis: int | None) -> Callable[[Any], Array]:
        receive = torch.from_numpy if self._on_cpu else self._upload_written
        if dtype in SMALL_FLOATS:  # the core holds their bits as integers
            return lambda array: receive(array).view(getattr(torch, dtype))
        return receive

    def standalone(self, array: Array) -> Array:
        if array._base is None or array.requires_grad or not runs_eagerly():  # noqa: SLF001
            return array
        return array.detach()  # a view refuses detach_()

    def can_read(self, array: Array) -> bool:
        return self.has_values and not is_tracing()

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        if array.is_meta:
            raise CollateError("the result depends on values, but meta tensors have none.\nUse a real device.")
        if reason := self.refusal([array]):
            raise CollateError(f"found {reason}.")
        if array.dtype in _NOT_IN_NUMPY:
            return HOST.astype(self.to_host(array.float()), self.dtype_name(array.dtype))
        if not runs_eagerly():
            return np.array(values_under_transform(array), self.dtype_name(array.dtype)).reshape(array.shape)
        if not array.is_cpu or not array.untyped_storage().resizable():  # then the mark changes nothing
            return array.numpy(force=True)
        return np.from_dlpack(array.detach().resolve_conj().resolve_neg())

    def move(self, array: Array, batch_axis: int | None = None) -> Array:
        if array.is_meta and self.has_values:
            self.to_host(array)
        if array.is_cpu and self._on_cuda and not (runs_eagerly() and array.is_pinned()):
            # A transfer from pageable memory would wait for the stream.
            return torch.empty_like(array, pin_memory=True).copy_(array).to(self.device, non_blocking=True)
        return array.to(self.device)  # it waits, since the caller may rewrite pinned memory as soon as we return

    def adopt(self, array: Array, source: Backend, dtype: str, batch_axis: int | None = None) -> Array:
        if source is HOST and dtype == "int64" == array.dtype:  # as most are
            return self.from_host(array)
        if not self._on_cpu and source is HOST and dtype in SMALL_FLOATS:  # NumPy may hold them as float32
            return self.move(TORCH.adopt(array, HOST, dtype))
        return super().adopt(array, source, dtype, batch_axis)

    def upload(self, parts: Sequence[Array], source: Backend, dtype: str) -> Array:
        from_numpy = source is HOST and dtype not in SMALL_FLOATS
        if not self._on_cuda or not (from_numpy or (source is TORCH and self._are_plain(parts))):
            return super().upload(parts, source, dtype)
        # torch's pinned allocator holds a block back until the transfers from it have ended.
        size = sum([math.prod(part.shape) for part in parts])
        staging = torch.empty(size, dtype=getattr(torch, dtype), device="cpu", pin_memory=True)
        if from_numpy:
            np.concatenate(parts, axis=None, out=staging.numpy())
        else:
            torch.cat([part.reshape(-1) for part in parts], out=staging)
        return staging.to(self.device, non_blocking=True)

    def reshape(self, array: Array, shape: Shape) -> Array:
        return array.reshape(shape)

    def compact(self, array: Array) -> Array:
        return array.contiguous()

    def copy(self, array: Array) -> Array:
        return array.clone()

    def move_axis(self, array: Array, source: int, target: int) -> Array:
        return array.movedim(source, target).contiguous()  # vmap has no rule for moveaxis

    def slice(self, array: Array, index: tuple[Any, ...]) -> Array:
        try:
            return array[index]
        except NotImplementedError:
            raise CollateError(f"found {self.refusal([array])}.") from None

    def cut(self, flat: Array, shapes: Sequence[Shape]) -> list[Array]:
        parts = flat.split_with_sizes(list(map(math.prod, shapes)))  # each slice would get a gradient as large as all
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def take(self, array: Array, index: Array, axis: int = 0) -> Array:
        if type(array) not in _PLAIN:
            refuse_batched_metadata(array)
        if array.dtype in _FEW_OPERATIONS and not array.requires_grad:
            return array.view(_SIGNED[array.itemsize]).index_select(axis, index).view(array.dtype)
        return array.index_select(axis, index)

    def unstack(self, array: Array, rows: Sequence[int]) -> list[Array]:
        if array.requires_grad or len(rows) < array.shape[0]:  # autograd lets nobody write to one of several views
            return super().unstack(array, rows)
        entries = array.unbind()
        return [entries[row] for row in rows]

    def unpad(self, array: Array, rows: Sequence[int], lengths: list[int], left: bool) -> list[Array]:
        if (
            array.requires_grad
            or type(array) is not torch.Tensor
            or array.layout is not torch.strided
            or not runs_eagerly()
        ):
            return super().unpad(array, rows, lengths, left)
        # The same views as slicing gives, in half the time.
        view, start, shape, strides = array.as_strided, array.storage_offset(), tuple(array.shape), array.stride()
        row_step, steps, inner = strides[0], strides[1:], shape[2:]
        if left:
            end = start + shape[1] * steps[0]
            return [view((lengths[row], *inner), steps, end + row * row_step - lengths[row] * steps[0]) for row in rows]
        return [view((lengths[row],) + inner, steps, start + row * row_step) for row in rows]  # noqa: RUF005

    def _are_eager(self, parts: Sequence[Array]) -> bool:
        """Whether no subclass, tracer or transform sees which operations we run on these tensors."""
        return self.tuned and _PLAIN.issuperset(map(type, parts)) and runs_eagerly()

    def _are_plain(self, parts: Sequence[Array]) -> bool:
        """Whether these tensors can be copied outside of autograd and torch's dispatch without losing anything."""
        return self._are_eager(parts) and not (torch.is_grad_enabled() and any([part.requires_grad for part in parts]))

    def can_write_in_place(self, parts: Sequence[Array]) -> bool:
        # Other devices, such as MPS, may copy a strided view whole before they index it.
        return (self._on_cuda or self._on_cpu) and self._are_plain(parts)

    def empty_like(self, array: Array, shape: Shape) -> Array:
        if not self._on_cpu or math.prod(shape) * array.itemsize < memory.REUSED:
            return array.new_empty(shape)
        # NumPy's memory gets huge pages and is reused; torch's gets neither.
        bits = np.complex128 if array.dtype is torch.complex128 else f"i{array.itemsize}"
        return torch.from_numpy(memory.empty(shape, np.dtype(bits))).view(array.dtype)

    def sliding_windows(self, array: Array, axis: int, width: int) -> Array:
        return array.unfold(axis, width, 1).movedim((axis, -1), (0, axis + 1))

    def split(self, array: Array, sizes: list[int], axis: int) -> Sequence[Array]:
        return array.split_with_sizes(sizes, axis)

    def write_fill(self, array: Array, layout: Layout, where: Array = None) -> None:
        fill = TORCH.adopt(layout.fill, HOST, layout.dtype)
        if bits := _SIGNED.get(array.itemsize):  # every operation takes these, and they keep a NaN as it is
            array, fill = array.view(bits), fill.view(bits)
        if where is None:
            array.fill_(fill.item())
        else:
            array.masked_fill_(where, fill.item())

    def pad_by_kernel(self, parts: Sequence[Array], layout: Layout, flat: bool, masked: bool) -> Written | None:
        return torch_kernel.pad(self, parts, layout, flat, masked)

    def kernel_launch(self, dtypes: dict[str, str], axes: Shape, by_axis: bool) -> Callable[..., Any] | None:
        return torch_kernel.for_writer(self, dtypes, axes, by_axis)

    def _joined(self, join: Callable[..., Array], parts: Sequence[Array], axis: int, shape: Shape) -> Array:
        """Call `torch.cat` or `torch.stack`, whose result has this shape. A large one goes into reused memory."""
        if self._on_cpu and torch.is_autocast_enabled("cpu"):  # it refuses small floats other than its own
            with torch.autocast("cpu", enabled=False):
                return self._joined(join, parts, axis, shape)
        if math.prod(shape) * parts[0].itemsize >= memory.LARGE and self._on_cpu and self._are_plain(parts):
            return join(tuple(parts), axis, out=self.empty_like(parts[0], shape))
        return join(tuple(parts), axis).contiguous()

    def concat(self, parts: Sequence[Array], axis: int = 0) -> Array:
        return self._joined(torch.cat, parts, axis, joined_shape(parts, axis))

    def concat_padded(
        self, parts: Sequence[Array], axis: int, shape: Shape, corners: Sequence[Shape], fill: Array
    ) -> Array:
        if not self._are_plain(parts):
            return super().concat_padded(parts, axis, shape, corners, fill)
        return write_side_by_side(self.empty_like(parts[0], shape), parts, axis, corners, fill)

    def stack(self, parts: Sequence[Array]) -> Array:
        return self._joined(torch.stack, parts, 0, (len(parts), *parts[0].shape))

    def pad(self, parts: Sequence[Array], layout: Layout) -> Array:
        can_copy = not self.accelerator and self._are_plain(parts)
        can_join = len(layout.axes) == 1 and 0 not in layout.block and self._are_eager(parts)
        is_small = math.prod(layout.block) * parts[0].itemsize < memory.REUSED  # then a copy for each sample is slower
        if can_join and (is_small or not can_copy):
            return self._pad_by_joining(parts, layout)
        if can_copy:
            return self._pad_by_copies(parts, layout)
        return super().pad(parts, layout)


def _as_tensors_name_it(device: torch.device) -> torch.device:
    """Return the device as its tensors report it: "mps" is "mps:0", and "cpu:0" is "cpu"."""
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:  # each kind of device has its own way to be missing
        reason = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise CollateError(f"torch cannot use the device '{device}': {reason}.\nUse device='cpu'.") from error


TORCH = Torch("torch", array_api_compat.torch, torch.device("cpu"))

if _native.core is not None:
    _exchange_api = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    _native.core.use_torch(
        torch.Tensor, torch.nn.Parameter, _exchange_api, runs_eagerly, torch.is_grad_enabled, FUNCTION_MODES
    )
