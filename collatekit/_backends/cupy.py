"""CuPy. Its functions make arrays on the current device, so all work runs in `scope`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, Self

import array_api_compat.cupy
import cupy
import cupyx
import numpy as np

from .._base.errors import CollateError
from . import forks, kernel
from .layout import Layout
from .numpy import HOST
from .standard import Array, Backend, Written


class CuPy(Backend):
    accelerator = True

    def at(self, device: Any) -> Self:
        forks.refuse_if_inherited("CUDA")
        if isinstance(device, str):
            kind, _, number = device.partition(":")
            if kind != "cuda" or (number and not number.isdigit()):
                raise CollateError(f"CuPy has no device {device!r}.\nUse 'cuda' or one such as 'cuda:1'.")
            device = int(number) if number else cupy.cuda.Device().id
        if not 0 <= int(device) < (count := cupy.cuda.runtime.getDeviceCount()):
            raise CollateError(f"CuPy has no device 'cuda:{int(device)}'.\nThe last one is 'cuda:{count - 1}'.")
        return super().at(f"cuda:{int(device)}")

    def locate(self, arrays: Sequence[Array]) -> Backend | None:
        numbers = {array.device.id for array in arrays}
        return self.at(numbers.pop()) if len(numbers) == 1 else None

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return cupy.cuda.Device(int(self.device.partition(":")[2]))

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
        return self.move(array)  # CuPy stages it in pinned memory, and does not wait

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        with self.scope():
            return array.get()

    def move(self, array: Array, batch_axis: int | None = None) -> Array:
        if isinstance(array, cupy.ndarray) and f"cuda:{array.device.id}" != self.device:
            return self._from_other_gpu(array)
        with self.scope():
            return cupy.asarray(array)

    def _from_other_gpu(self, array: Array) -> Array:
        """CuPy copies on the target's stream, and leaves it to us to order that with the source's."""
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
        # CuPy copies straight from memory that is pinned already, and holds it until the transfer has ended.
        with self.scope():
            staging = cupyx.empty_pinned(sum([part.size for part in parts]), dtype)
        return self.move(HOST.write_flat(parts, staging))

    def stack(self, parts: Sequence[Array]) -> Array:
        return self.flatten(parts).reshape(len(parts), *parts[0].shape)  # cupy.stack loops in Python

    def pad_at_once(self, parts: Sequence[Array], layout: Layout, flat: bool, masked: bool) -> Written | None:
        functions = _functions(self.device) if kernel.ENABLED and self.tuned else None
        if functions is None:
            return None
        first = parts[0]
        starts = kernel.addresses_in(first.data.ptr, layout, first.itemsize) if flat else [p.data.ptr for p in parts]
        strides = [] if all([part.flags.c_contiguous for part in parts]) else [part.strides for part in parts]
        plan = kernel.plan(layout, layout.fill.tobytes(), starts, strides, masked)
        if plan is None:
            return None
        with self.scope():
            table, values = cupy.asarray(plan.table), cupy.empty(layout.block, first.dtype)
            mask = cupy.empty(plan.mask, bool) if plan.mask else None
            functions[plan.name]((plan.blocks,), (kernel.THREADS,), (table, values, mask))
        return Written(values, mask, table[plan.lengths])


@kernel.loaded_once
def _functions(device: str) -> dict[str, Any]:
    with CUPY.at(device).scope():
        module = cupy.RawModule(code=kernel.source(), options=(f"-std={kernel.STANDARD}",))
        return {f"pad{word}": module.get_function(f"pad{word}") for word in kernel.WORDS}


CUPY = CuPy("cupy", array_api_compat.cupy)
