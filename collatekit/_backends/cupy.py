"""CuPy. Its functions make arrays on the current device, so all work runs in `scope`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np

from .._base.errors import CollateError
from .._base.offsets import Shape
from . import forks, kernel
from .device import DeviceBackend
from .layout import Layout
from .numpy import HOST
from .standard import Array, Backend, Written

_INITIALIZATION_ERROR = 3  # cudaErrorInitializationError


class CuPy(DeviceBackend):
    accelerator = True

    def at(self, device: Any) -> Self:
        count = _count_devices()
        if isinstance(device, str):
            kind, _, number = device.partition(":")
            if kind != "cuda" or (number and not number.isdigit()):
                raise CollateError(f"CuPy has no device {device!r}.\nUse 'cuda' or one such as 'cuda:1'.")
            device = number or cupy.cuda.Device().id
        if not 0 <= int(device) < count:
            raise CollateError(f"CuPy has no device 'cuda:{int(device)}'.\nThe last one is 'cuda:{count - 1}'.")
        return super().at(f"cuda:{int(device)}")

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return cupy.cuda.Device(int(self.device.partition(":")[2]))

    def state(self) -> Hashable:
        forks.refuse_if_inherited("CUDA")
        return cupy.cuda.runtime.getDevice()  # which is the one that "cuda" means

    def default_dtype(self, kind: str) -> str:
        return HOST.default_dtype(kind)

    def resolve_dtype(self, name: str) -> str:
        if name == "bfloat16" and HOST.storage(name).name == name:  # CuPy takes it from ml_dtypes, as NumPy does
            return name
        if not hasattr(self.xp, name):
            raise self.lacks(name)
        return name

    def astype(self, array: Array, name: str) -> Array:
        with self.scope():
            return array.astype(name, copy=False)

    def arange(self, stop: int) -> Array:
        with self.scope():
            return cupy.arange(stop)

    def from_host(self, array: np.ndarray[Any, Any], batch_axis: int | None = None) -> Array:
        # CuPy stages pageable memory, and does not wait. Memory that the caller pinned it would read after we return.
        is_pinned = cupy.cuda.pinned_memory.is_memory_pinned(np.asarray(array).ctypes.data)
        with self.scope():
            return cupy.asarray(array, blocking=is_pinned)

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        with self.scope():
            return cupyx.empty_pinned(shape, dtype)

    def receiver(self, dtype: str, batch_axis: int | None) -> Callable[[Any], Array]:
        return self._upload_written

    def _upload_written(self, array: np.ndarray[Any, Any]) -> Array:
        """Upload an array that we allocated. CuPy holds pinned memory back until the transfer from it has ended."""
        with self.scope():
            return cupy.asarray(array)

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        with self.scope():
            return array.get()

    def move(self, array: Array, batch_axis: int | None = None) -> Array:
        if f"cuda:{array.device.id}" == self.device:
            return array
        # CuPy copies on the target's stream, and leaves it to us to order that with the source's.
        with array.device:
            array = cupy.asarray(array, order="C")  # it copies nothing strided between GPUs
            written = cupy.cuda.get_current_stream().record()
        with self.scope():
            stream = cupy.cuda.get_current_stream()
            stream.wait_event(written)
            moved = cupy.asarray(array) if array.size else cupy.empty(array.shape, array.dtype)
            copied = stream.record()
        with array.device:  # its pool may hand the memory out again as soon as we return
            cupy.cuda.get_current_stream().wait_event(copied)
        return moved

    def upload(self, parts: Sequence[Array], source: Backend, dtype: str) -> Array:
        if source is not HOST:
            return super().upload(parts, source, dtype)
        staging = self.allocate((sum([part.size for part in parts]),), np.dtype(dtype))
        return self._upload_written(np.concatenate(parts, axis=None, out=staging))

    def where(self, condition: Array, chosen: Array, other: Array) -> Array:
        return self.astype(super().where(condition, chosen, other), chosen.dtype)  # CuPy promotes bfloat16

    def stack(self, parts: Sequence[Array]) -> Array:
        return self.flatten(parts).reshape(len(parts), *parts[0].shape)  # cupy.stack loops in Python

    def can_write_in_place(self, parts: Sequence[Array]) -> bool:
        return self.tuned

    def empty_like(self, array: Array, shape: Shape) -> Array:
        return cupy.empty(shape, array.dtype)

    def sliding_windows(self, array: Array, axis: int, width: int) -> Array:
        shape = (array.shape[axis] - width + 1, *array.shape[:axis], width, *array.shape[axis + 1 :])
        return cupy.lib.stride_tricks.as_strided(array, shape, (array.strides[axis], *array.strides))

    def split(self, array: Array, sizes: list[int], axis: int) -> Sequence[Array]:
        return cupy.split(array, np.cumsum(sizes[:-1]).tolist(), axis)

    def write_fill(self, array: Array, layout: Layout, where: Array = None) -> None:
        bits = f"i{array.itemsize}" if array.itemsize <= 8 else array.dtype  # they keep bfloat16 and a NaN as they are
        cupy.copyto(array.view(bits), layout.fill.view(bits)[()], where=where)

    def pad_by_kernel(self, parts: Sequence[Array], layout: Layout, flat: bool, masked: bool) -> Written | None:
        functions = _functions(self.device)
        if functions is None:
            return None
        strides = [] if all([part.flags.c_contiguous for part in parts]) else [part.strides for part in parts]
        plan = kernel.plan(layout, layout.fill.tobytes(), [part.data.ptr for part in parts], strides, masked, flat)
        if plan is None:
            return None
        with self.scope():
            table, values = cupy.asarray(plan.table), cupy.empty(layout.block, parts[0].dtype)
            mask = cupy.empty(plan.mask, bool) if plan.mask else None
            functions[plan.name]((plan.blocks,), (kernel.THREADS,), (table, values, mask))
        return Written(values, mask, table[plan.lengths])


def _count_devices() -> int:
    forks.refuse_if_inherited("CUDA")
    try:
        return cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        # Nothing tells before a fork whether CuPy has started CUDA, but the child finds out here.
        if error.status == _INITIALIZATION_ERROR:
            raise forks.inherited("CUDA") from error
        raise CollateError(f"CuPy finds no GPU ({error}).\nUse backend='numpy'.") from error


@kernel.loaded_once
def _functions(device: str) -> dict[str, Any]:
    """Compile the padding kernel for a device, and return its entry points by name."""
    with CUPY.at(device).scope():
        module = cupy.RawModule(code=kernel.source(), options=(f"-std={kernel.STANDARD}",))
        return {f"pad{word}": module.get_function(f"pad{word}") for word in kernel.WORDS}


CUPY = CuPy("cupy", array_api_compat.cupy)
