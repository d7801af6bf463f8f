"""torch. Plain CPU tensors are copied through NumPy views; all others take the standard route."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import array_api_compat.torch
import numpy as np
import torch
from torch.autograd.forward_ad import unpack_dual

from .._base.errors import CollateError
from .._base.offsets import Shape
from . import forks, kernel, memory, torch_kernel
from .layout import Layout
from .numpy import HOST, write_padded
from .standard import Array, Backend, Written

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NOT_IN_NUMPY = {torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2}
_FEW_OPERATIONS = {torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2}
_LONG_ROW = 1 << 18  # bytes; from here torch's threads gain more than its indexing costs
_PLAIN = {torch.Tensor, torch.nn.Parameter}


class Torch(Backend):
    keeps_gradients = True

    def __init__(self, name: str, xp: Any, device: Any) -> None:
        super().__init__(name, xp, device)
        self._on_cpu = device.type == "cpu"
        self.accelerator = not self._on_cpu
        self.has_values = device.type != "meta"

    def at(self, device: Any) -> Self:
        try:
            device = torch.device(device)
        except (RuntimeError, TypeError) as error:
            raise CollateError(f"torch has no device {device!r}: {error}") from error
        if device.type == "cuda":
            forks.refuse_if_inherited("CUDA")
            if not torch.cuda.is_available():
                raise CollateError(f"torch finds no GPU for the device '{device}'.\nUse device='cpu'.")
            if device.index is None:
                device = torch.device("cuda", torch.cuda.current_device())
            elif device not in self._places and device.index >= (count := torch.cuda.device_count()):
                raise CollateError(f"torch has no device '{device}'.\nThe last one is 'cuda:{count - 1}'.")
        return super().at(device)

    def locate(self, arrays: Sequence[Array]) -> Backend | None:
        on_cpu = arrays[0].is_cpu and all([array.is_cpu for array in arrays])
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

    def plain_views(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        if self.accelerator or not arrays[0].is_cpu:
            return None
        try:
            return [array.numpy() for array in arrays] if self._is_eager(arrays) else None
        except (RuntimeError, TypeError):  # numpy() refuses gradients, other devices and layouts, and bfloat16
            return None

    def default_dtype(self, kind: str) -> str:
        if kind == "i":
            return "int64"
        real = self.dtype_name(torch.get_default_dtype())
        return real if kind == "f" else "complex128" if real == "float64" else "complex64"

    def resolve_dtype(self, name: str) -> str:
        if not hasattr(torch, name):
            raise self.lacks(name)
        return name

    def astype(self, array: Array, name: str) -> Array:
        return array.to(getattr(torch, name))

    def from_host(self, array: np.ndarray[Any, Any], batch_axis: int | None = None) -> Array:
        if not (array.flags.carray and array.dtype.isnative) or (array.ndim and min(array.strides) < 0):
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        if array.dtype.isbuiltin == 2:  # from ml_dtypes
            tensor = torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
        else:
            tensor = torch.from_numpy(array)
        return tensor if self._on_cpu else self.move(tensor)

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        if array.is_meta:
            raise CollateError("the result depends on values, but meta tensors have none.\nUse a real device.")
        if array.dtype in _NOT_IN_NUMPY:
            return HOST.astype(array.float().numpy(force=True), self.dtype_name(array.dtype))
        return array.numpy(force=True)

    def move(self, array: Array, batch_axis: int | None = None) -> Array:
        if array.is_meta and self.has_values:
            self.to_host(array)
        if array.is_cpu and self.device.type == "cuda":
            # A copy from pageable memory waits for the stream, and memory that the caller pinned may be rewritten.
            return torch.empty_like(array, pin_memory=True).copy_(array).to(self.device, non_blocking=True)
        return array.to(self.device)

    def upload(self, parts: Sequence[np.ndarray[Any, Any]], dtype: str) -> Array:
        if self.device.type != "cuda" or getattr(torch, dtype) in _NOT_IN_NUMPY:
            return super().upload(parts, dtype)
        # torch's pinned allocator holds a block back until the transfers from it have ended.
        size = sum([part.size for part in parts])
        staging = torch.empty(size, dtype=getattr(torch, dtype), device="cpu", pin_memory=True)
        HOST.write_flat(parts, staging.numpy())
        return staging.to(self.device, non_blocking=True)

    def reshape(self, array: Array, shape: Shape) -> Array:
        return array.reshape(shape)

    def compact(self, array: Array) -> Array:
        return array.contiguous()

    def slice(self, array: Array, index: tuple[Any, ...]) -> Array:
        return array[index]

    def cut(self, flat: Array, shapes: Sequence[Shape]) -> list[Array]:
        parts = flat.split_with_sizes(list(map(math.prod, shapes)))  # each slice would get a gradient as large as all
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def take(self, array: Array, index: Array, axis: int = 0) -> Array:
        if array.dtype in _FEW_OPERATIONS and not array.requires_grad:
            return array.view(_SIGNED[array.itemsize]).index_select(axis, index).view(array.dtype)
        return array.index_select(axis, index)

    def _is_eager(self, parts: Sequence[Array]) -> bool:
        return (
            self.tuned
            and set(map(type, parts)) <= _PLAIN
            and unpack_dual(parts[0]).primal is parts[0]  # a new view wherever forward mode is on
        )

    def _addresses(self, parts: Sequence[Array]) -> list[int] | None:
        """Where the tensors lie, if a copy behind autograd's back loses nothing."""
        if not self._is_eager(parts) or (torch.is_grad_enabled() and any([part.requires_grad for part in parts])):
            return None
        try:
            return [part.data_ptr() for part in parts]
        except RuntimeError:  # inside vmap a tensor has no memory of its own
            return None

    def pad_at_once(self, parts: Sequence[Array], layout: Layout, flat: bool, masked: bool) -> Written | None:
        addresses = self._addresses(parts) if kernel.ENABLED and self.accelerator else None
        return None if addresses is None else torch_kernel.pad(self, parts, addresses, layout, flat, masked)

    def _output(self, parts: Sequence[Array], shape: Shape) -> Array | None:
        """Memory for a large result without gradients. NumPy's gets huge pages and is reused; torch's gets neither."""
        first = parts[0]
        nbytes = math.prod(shape) * first.itemsize
        if nbytes < memory.LARGE or not self._on_cpu or self._addresses(parts) is None:
            return None
        return torch.frombuffer(memory.empty((nbytes,), np.dtype(np.uint8)), dtype=first.dtype).view(shape)

    def concat(self, parts: Sequence[Array], axis: int = 0) -> Array:
        shape = list(parts[0].shape)
        shape[axis] = sum([part.shape[axis] for part in parts])
        return torch.cat(tuple(parts), axis, out=self._output(parts, tuple(shape))).contiguous()

    def stack(self, parts: Sequence[Array]) -> Array:
        return torch.stack(tuple(parts), out=self._output(parts, (len(parts), *parts[0].shape))).contiguous()

    def pad(self, parts: Sequence[Array], layout: Layout) -> Array:
        views = self.plain_views(parts)
        if views is not None:
            return self.pad_viewed(parts, views, layout)
        out = self._output(parts, layout.block)  # a dtype that NumPy lacks
        return super().pad(parts, layout) if out is None else self._write(out, parts, layout)

    def pad_viewed(self, parts: Sequence[Array], views: Sequence[Array], layout: Layout) -> Array:
        if math.prod(layout.shape) * layout.fill.itemsize < _LONG_ROW:
            return torch.from_numpy(HOST.pad(views, layout))
        return self._write(torch.from_numpy(memory.empty(layout.block, layout.fill.dtype)), parts, layout)

    def _write(self, out: Array, parts: Sequence[Array], layout: Layout) -> Array:
        """Pad with torch's own copies, which use its threads."""
        if layout.axes != (0,) or len(parts) < len(layout.lengths):
            return write_padded(out, parts, layout, self.adopt(layout.fill, HOST, layout.dtype))
        width, left = layout.shape[0], layout.left
        pairs = [(width - size, size) if left else (size, width - size) for (size,) in layout.lengths.tolist()]
        views = out.flatten(0, 1).split_with_sizes([size for pair in pairs for size in pair])
        fill = self.adopt(layout.fill, HOST, layout.dtype) if any(layout.fill.tobytes()) else None
        for part, target, margin in zip(parts, views[left::2], views[not left :: 2], strict=True):
            target.copy_(part)
            if fill is None:
                margin.zero_()
            else:
                margin.fill_(fill)
        return out

    def spread(self, flat: Array, layout: Layout) -> Array:
        views = self.plain_views([flat])
        return super().spread(flat, layout) if views is None else torch.from_numpy(HOST.spread(views[0], layout))


TORCH = Torch("torch", array_api_compat.torch, torch.device("cpu"))
