"""MLX. Its operations cost microseconds for each input, so arrays are collated as NumPy views of their memory.

Two kinds of array get MLX's own operations instead: those under a transform, whose gradients a view would lose, and
bfloat16, which NumPy lacks.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Hashable, Sequence
from itertools import zip_longest
from typing import Any, Self

import mlx.core as mx
import numpy as np

from .._base.errors import CollateError, library_limit
from .layout import Layout
from .mlx_transforms import is_traced
from .numpy import HOST
from .standard import Array, Backend

_DTYPES = {str(dtype).rpartition(".")[2]: dtype for dtype in vars(mx).values() if isinstance(dtype, mx.Dtype)}
_DEVICES = {"cpu": mx.cpu, "gpu": mx.gpu}
_DEFAULTS = {"i": "int32", "f": "float32", "c": "complex64"}  # as `mx.array` gives Python's numbers
_HIDDEN = (
    "this needs the values, which mx.compile and mx.vmap hide.\n"
    "Collate, convert, unbatch or split outside the transformed function, and pass lengths as host integers."
)


class Mlx(Backend):
    """MLX on "cpu", on "gpu", or on its default device if `device` is None.

    An array belongs to no device. A device only says where operations run, and whether there is float64.
    """

    keeps_gradients = True

    def at(self, device: Any) -> Self:
        if not isinstance(device, str) or device not in _DEVICES:
            raise CollateError(f"MLX has no device {device!r}.\nUse device='cpu' or 'gpu'.")
        if not mx.is_available(_DEVICES[device]):
            raise CollateError("MLX finds no GPU.\nUse device='cpu'.")
        return super().at(device)

    def locate(self, arrays: Sequence[Array]) -> Backend:
        if mx.default_device() == mx.gpu and mx.float64 in [array.dtype for array in arrays]:
            return self.at("cpu")  # only there can they be used, and they must not be narrowed
        return MLX

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        if self.device is None:
            return super().scope()
        return mx.stream(_DEVICES[self.device])

    def state(self) -> Hashable:
        return self.device or mx.default_device().type.name

    def lower(self, arrays: Sequence[Array]) -> tuple[Backend, Sequence[Array]]:
        views = self.views_for_core(arrays)
        if views is None:
            return self, arrays
        return HOST, views

    def views_for_core(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        if not self.tuned or arrays[0].dtype == mx.bfloat16 or self._are_traced(arrays):
            return None
        mx.eval(arrays)  # as one graph, and not one for each view
        try:
            return list(map(np.asarray, arrays))
        except ValueError:  # a later sample is bfloat16, which is too rare to ask each for its dtype
            return None

    def _are_traced(self, arrays: Sequence[Array]) -> bool:
        with self.scope():
            return is_traced(arrays)

    def default_dtype(self, kind: str) -> str:
        return _DEFAULTS[kind]

    def resolve_dtype(self, name: str) -> str:
        if name == "complex128":
            return "complex64"
        if name == "float64" and self.state() == "gpu":
            return "float32"
        if name not in _DTYPES:
            raise self.lacks(name)
        return name

    def astype(self, array: Array, name: str) -> Array:
        with self.scope():
            return array.astype(_DTYPES[name])

    def from_host(self, array: np.ndarray[Any, Any], batch_axis: int | None = None) -> Array:
        return self._copy_of(array, HOST.dtype_name(array.dtype))

    def _copy_of(self, array: np.ndarray[Any, Any], dtype: str) -> Array:
        """Copy a NumPy array into MLX. Without the dtype, `mx.array` would narrow float64."""
        if dtype not in _DTYPES:
            raise self.lacks(dtype)
        # MLX refuses negative strides, and of any other view it copies all the memory that the view spans.
        if not (array.flags.c_contiguous and array.dtype.isnative) or min(array.strides, default=0) < 0:
            array = np.array(array, array.dtype.newbyteorder("="), order="C")
        try:
            return mx.array(array, _DTYPES[dtype])
        except OverflowError as error:
            raise CollateError(f"MLX cannot hold the shape {array.shape}.\nKeep each axis below 2**31.") from error

    def adopt(self, array: Array, source: Backend, dtype: str, batch_axis: int | None = None) -> Array:
        if source.name == self.name:
            return array
        return self._copy_of(source.to_host(array), dtype)

    def standalone(self, array: Array) -> Array:
        if not self._are_traced([array]):
            mx.eval(array)  # only the thread that made a lazy array can evaluate it
        return array

    def can_read(self, array: Array) -> bool:
        try:
            mx.eval(array)
        except ValueError:  # under mx.compile or mx.vmap
            return False
        return True

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        if not self.can_read(array):
            raise library_limit(CollateError(_HIDDEN))
        if array.dtype == mx.bfloat16:
            return HOST.astype(np.array(self.astype(array, "float32")), "bfloat16")
        view = np.asarray(copy.copy(array))  # assignment to the original would free the memory under its own view
        view.flags.writeable = False
        return view

    def pad(self, parts: Sequence[Array], layout: Layout) -> Array:
        """Pad on axis 0 by joining the samples with filler, which copies once where gathering copies three times."""
        if not self.tuned or layout.axes != (0,) or 0 in layout.block:
            return super().pad(parts, layout)
        fill, pieces = self.adopt(layout.fill, HOST, layout.dtype), []
        with self.scope():
            for gap, part in zip_longest(layout.gaps(), parts):  # there is one more gap, after the last sample
                pieces += [mx.broadcast_to(fill, layout.shape_with(0, gap)), part]
            return mx.concatenate(pieces[:-1]).reshape(layout.block)

    def arange(self, stop: int) -> Array:
        return mx.arange(stop)

    def slice(self, array: Array, index: tuple[Any, ...]) -> Array:
        with self.scope():
            return super().slice(array, index)

    def copy(self, array: Array) -> Array:
        if self._are_traced([array]):
            return copy.copy(array)
        return self._copy_of(self.to_host(array), self.dtype_name(array.dtype))


MLX = Mlx("mlx", mx)
