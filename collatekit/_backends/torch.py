"""torch. Plain CPU tensors are copied by the core or by tuned primitives; all others take the standard route.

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
from .._base.dtypes import SMALL_FLOATS
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape
from . import forks, kernel, memory, torch_kernel
from .layout import Layout
from .metadata import refuse_batched_metadata, without_differing_metadata
from .numpy import HOST, blend_by_core, write_padded, write_side_by_side
from .standard import Array, Backend, Written
from .torch_modes import runs_eagerly, values_under_transform

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NOT_IN_NUMPY = {torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2}
_FEW_OPERATIONS = {torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2}
_LONG_ROW = 1 << 15  # bytes; from here a call for each sample costs less than a second copy
_SINGLE = {"float64": "float32", "complex128": "complex64"}
_PLAIN = {torch.Tensor, torch.nn.Parameter}


class Torch(Backend):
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
        on_cpu = arrays[0].is_cpu and (len(arrays) == 1 or all([array.is_cpu for array in arrays]))
        return TORCH if on_cpu else super().locate(arrays)

    @property
    def counting_place(self) -> Backend:
        return TORCH

    def refusal(self, arrays: Sequence[Array]) -> str | None:
        if any([array.is_nested for array in arrays]):
            return "a nested tensor.\nPass its rows (unbind()) as the samples"
        if {array.layout for array in arrays} != {torch.strided}:
            return "a sparse tensor.\nCall to_dense() on it"
        return None

    def lower(self, arrays: Sequence[Array]) -> tuple[Backend, Sequence[Array]]:
        return self, arrays if _PLAIN.issuperset(map(type, arrays)) else without_differing_metadata(arrays)

    def host_view(self, array: Array) -> Array | None:
        if self.accelerator or array.dtype in _NOT_IN_NUMPY or not self._are_plain([array]):
            return None
        return array.numpy(force=True)

    def are_plain_on_host(self, arrays: Sequence[Array]) -> bool:
        if self.accelerator or type(arrays[0]) not in _PLAIN or not self.knows(arrays[0].dtype) or not runs_eagerly():
            return False
        return all([array.is_cpu and array.layout is torch.strided and not array.is_nested for array in arrays])

    def state(self) -> Hashable:
        if self._on_cuda:  # which device "cuda" means
            return torch.get_default_dtype(), torch.cuda.current_device()
        return torch.get_default_dtype()

    def default_dtype(self, kind: str) -> str:
        if kind == "i":
            return "int64"
        real = self.resolve_dtype(self.dtype_name(torch.get_default_dtype()))
        return real if kind == "f" else "complex128" if real == "float64" else "complex64"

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
        else:  # torch knows uint64 only as C's unsigned long, and not as its unsigned long long
            tensor = torch.from_numpy(array.view(np.uint64) if array.dtype.char == "Q" else array)
        return tensor if self._on_cpu else self.move(tensor)

    def receiver(self, dtype: str, batch_axis: int | None) -> Callable[[Any], Array]:
        receive = torch.from_numpy if self._on_cpu else self.from_host
        if dtype in SMALL_FLOATS:  # the core holds their bits as integers
            return lambda array: receive(array).view(getattr(torch, dtype))
        return receive

    def standalone(self, array: Array) -> Array:
        # A view refuses detach_().
        is_view = array._base is not None  # noqa: SLF001
        return array.detach() if is_view and not array.requires_grad and runs_eagerly() else array

    def can_read(self, array: Array) -> bool:
        return self.has_values and runs_eagerly()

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
        if array.is_cpu and self._on_cuda:
            # A copy from pageable memory waits for the stream, and memory that the caller pinned may be rewritten.
            return torch.empty_like(array, pin_memory=True).copy_(array).to(self.device, non_blocking=True)
        return array.to(self.device)

    def upload(self, parts: Sequence[Array], source: Backend, dtype: str) -> Array:
        from_numpy = source is HOST and dtype not in SMALL_FLOATS
        if not self._on_cuda or not (from_numpy or (source is TORCH and self._are_plain(parts))):
            return super().upload(parts, source, dtype)
        # torch's pinned allocator holds a block back until the transfers from it have ended.
        size = sum([math.prod(part.shape) for part in parts])
        staging = torch.empty(size, dtype=getattr(torch, dtype), device="cpu", pin_memory=True)
        if from_numpy:
            HOST.write_flat(parts, staging.numpy())
        else:
            torch.cat([part.reshape(-1) for part in parts], out=staging)
        return staging.to(self.device, non_blocking=True)

    def reshape(self, array: Array, shape: Shape) -> Array:
        return array.reshape(shape)

    def compact(self, array: Array) -> Array:
        return array.contiguous()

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

    def blend(self, array: Array, partners: Ints, share: float) -> Array:
        view = self.host_view(array)
        mixed = None if view is None else blend_by_core(view, partners, share, self.count_threads)
        return super().blend(array, partners, share) if mixed is None else torch.from_numpy(mixed)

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
            start += shape[1] * steps[0]
            return [
                view((lengths[row], *inner), steps, start + row * row_step - lengths[row] * steps[0]) for row in rows
            ]
        return [view((lengths[row],) + inner, steps, start + row * row_step) for row in rows]  # noqa: RUF005

    def _are_plain(self, parts: Sequence[Array]) -> bool:
        """Whether a copy of these tensors that torch does not see loses nothing."""
        if not (self.tuned and set(map(type, parts)) <= _PLAIN and runs_eagerly()):
            return False
        return not (torch.is_grad_enabled() and any([part.requires_grad for part in parts]))

    def pad_at_once(self, parts: Sequence[Array], layout: Layout, flat: bool, masked: bool) -> Written | None:
        if kernel.ENABLED and self.accelerator and self._are_plain(parts):
            return torch_kernel.pad(self, parts, layout, flat, masked)
        return None

    def kernel_launch(self, dtypes: dict[str, str], axes: Shape, by_axis: bool) -> Callable[..., Any] | None:
        return torch_kernel.for_writer(self, dtypes, axes, by_axis)

    def _output(self, parts: Sequence[Array], shape: Shape) -> Array | None:
        """Memory for a large result without gradients. NumPy's gets huge pages and is reused; torch's gets neither."""
        if math.prod(shape) * parts[0].itemsize < memory.LARGE or not self._on_cpu or not self._are_plain(parts):
            return None
        return _empty(shape, parts[0].dtype)

    def concat(self, parts: Sequence[Array], axis: int = 0) -> Array:
        shape = list(parts[0].shape)
        shape[axis] = sum([part.shape[axis] for part in parts])
        return torch.cat(tuple(parts), axis, out=self._output(parts, tuple(shape))).contiguous()

    def concat_padded(
        self, parts: Sequence[Array], axis: int, shape: Shape, corners: Sequence[Shape], fill: Array
    ) -> Array:
        if not self._are_plain(parts):
            return super().concat_padded(parts, axis, shape, corners, fill)
        out = self._output(parts, shape)
        return write_side_by_side(parts[0].new_empty(shape) if out is None else out, parts, axis, corners, fill)

    def stack(self, parts: Sequence[Array]) -> Array:
        return torch.stack(tuple(parts), out=self._output(parts, (len(parts), *parts[0].shape))).contiguous()

    def pad(self, parts: Sequence[Array], layout: Layout) -> Array:
        if self.accelerator or not self._are_plain(parts):
            return super().pad(parts, layout)
        if (
            layout.axes == (0,)
            and math.prod(layout.shape) * layout.fill.itemsize < _LONG_ROW
            and layout.dtype not in SMALL_FLOATS
        ):
            flat = memory.empty((sum(layout.lengths.ravel().tolist()), *layout.shape[1:]), layout.fill.dtype)
            torch.cat(tuple(parts), out=torch.from_numpy(flat))
            return torch.from_numpy(HOST.spread(flat.ravel(), layout))
        out, fill = _empty(layout.block, parts[0].dtype), self.adopt(layout.fill, HOST, layout.dtype)
        if layout.axes != (0,) or len(parts) < len(layout.lengths):
            return write_padded(out, parts, layout, fill)
        zero = not any(layout.fill.tobytes())
        for part, target, margin in zip(
            parts, *_data_and_margins(out, layout.lengths[:, 0].tolist(), layout.left), strict=True
        ):
            target.copy_(part)
            if zero:
                margin.zero_()
            else:
                margin.fill_(fill)
        return out

    def spread(self, flat: Array, layout: Layout) -> Array:
        view = self.host_view(flat)
        return super().spread(flat, layout) if view is None else torch.from_numpy(HOST.spread(view, layout))


def _as_tensors_name_it(device: torch.device) -> torch.device:
    """With the index that a tensor there reports: "mps" is "mps:0", and "cpu:0" is "cpu"."""
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:  # each kind of device has its own way to be missing
        reason = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise CollateError(f"torch cannot use the device '{device}': {reason}.\nUse device='cpu'.") from error


def _empty(shape: Shape, dtype: torch.dtype) -> Array:
    bits = np.complex128 if dtype is torch.complex128 else f"i{dtype.itemsize}"
    return torch.from_numpy(memory.empty(shape, np.dtype(bits))).view(dtype)


def _data_and_margins(block: Array, lengths: list[int], left: bool) -> tuple[Sequence[Array], Sequence[Array]]:
    """Views of each row's data and of its padding, all made by one call."""
    sizes = lengths * 2
    sizes[left::2] = lengths
    sizes[not left :: 2] = [block.shape[1] - length for length in lengths]
    views = block.flatten(0, 1).split_with_sizes(sizes)
    return views[left::2], views[not left :: 2]


TORCH = Torch("torch", array_api_compat.torch, torch.device("cpu"))

if _native.core is not None:
    _exchange_api = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    _native.core.use_torch(torch.Tensor, torch.nn.Parameter, _exchange_api, runs_eagerly, torch.is_grad_enabled)
