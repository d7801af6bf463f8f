"""NumPy. Its primitives write into reused memory, and serve what the compiled core does not, such as JAX's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from .. import _native
from .._base.dtypes import SMALL_FLOATS
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape, runs
from . import memory
from .layout import Layout, PaddedSides, joined_shape, window_at
from .standard import Array, Backend

_DEFAULTS = {"i": "int64", "f": "float64", "c": "complex128"}


class NumPy(Backend):
    def __str__(self) -> str:
        return self.name

    def at(self, device: Any) -> Self:
        if device is not None and not (isinstance(device, str) and device == "cpu"):
            raise CollateError(
                f"NumPy has no device {device!r}.\nName the library too: backend='torch', 'jax' or 'cupy'."
            )
        return self

    def locate(self, arrays: Sequence[Array]) -> Backend:
        return self

    def lower(self, arrays: Sequence[Array]) -> tuple[Backend, Sequence[Array]]:
        """Convert scalars, memmaps and byte-swapped arrays to plain arrays in native byte order."""
        return self, [np.asarray(array, array.dtype.newbyteorder("=")) for array in arrays]

    def host_view(self, array: Array) -> Array:
        return array

    def default_dtype(self, kind: str) -> str:
        return _DEFAULTS[kind]

    def resolve_dtype(self, name: str) -> str:
        if name in SMALL_FLOATS and self.dtype_name(self.storage(name)) != name:
            raise CollateError(f"NumPy has no dtype {name}.\nImport ml_dtypes, or give the rule a dtype=.")
        return name

    def storage(self, name: str) -> np.dtype[Any]:
        """Return the dtype in which NumPy stores this one. It knows the small floats only through ml_dtypes."""
        try:
            return np.dtype(name)
        except TypeError:
            return np.dtype(np.float32)

    def astype(self, array: Array, name: str) -> Array:
        dtype = self.storage(name)
        if array.dtype == dtype or array.size * dtype.itemsize < memory.LARGE:
            return array.astype(dtype, copy=False)
        out = memory.empty(array.shape, dtype)
        out[...] = array
        return out

    def from_host(self, array: np.ndarray[Any, Any], batch_axis: int | None = None) -> Array:
        return array

    def receiver(self, dtype: str, batch_axis: int | None) -> None:
        return None

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        return array

    def adopt(self, array: Array, source: Backend, dtype: str, batch_axis: int | None = None) -> Array:
        if source is self:
            return array
        array = source.to_host(array)
        return array if array.flags.writeable else array.copy()

    def reshape(self, array: Array, shape: Shape) -> Array:
        return array.reshape(shape)

    def compact(self, array: Array) -> Array:
        return np.asarray(array, order="C")

    def copy(self, array: Array) -> Array:
        return array.copy()

    def slice(self, array: Array, index: tuple[Any, ...]) -> Array:
        return array[(*index, ...)]

    def take(self, array: Array, index: Array, axis: int = 0) -> Array:
        return array.take(index, axis) if self.tuned else super().take(array, index, axis)

    def take_runs(self, array: Array, starts: Ints, sizes: Ints) -> Array:
        if _native.core and self.tuned:
            out = memory.empty((int(np.add.reduce(sizes)), *array.shape[1:]), array.dtype)
            if _native.core.take_runs(array, starts, sizes, out):
                return out
        return self.take(array, runs(starts, sizes))

    def with_value_at(self, array: Array, index: Ints, value: int) -> Array:
        out = memory.empty(array.shape, array.dtype)
        out[...], out[index] = array, value
        return out

    def unstack(self, array: Array, rows: Sequence[int]) -> list[Array]:
        if _native.core and self.tuned and (views := _native.core.rows(array, rows, None, False)):
            return views
        return super().unstack(array, rows)

    def unpad(self, array: Array, rows: Sequence[int], lengths: list[int], left: bool) -> list[Array]:
        if _native.core and self.tuned and (views := _native.core.rows(array, rows, lengths, left)):
            return views
        return super().unpad(array, rows, lengths, left)

    def concat(self, parts: Sequence[Array], axis: int = 0) -> Array:
        if not self.tuned:
            return super().concat(parts, axis)
        return np.concatenate(parts, axis, out=memory.empty(joined_shape(parts, axis), parts[0].dtype))

    def stack(self, parts: Sequence[Array]) -> Array:
        return self.flatten(parts).reshape(len(parts), *parts[0].shape)

    def concat_padded(
        self, parts: Sequence[Array], axis: int, shape: Shape, corners: Sequence[Shape], fill: Array
    ) -> Array:
        if not self.tuned:
            return super().concat_padded(parts, axis, shape, corners, fill)
        return write_side_by_side(memory.empty(shape, parts[0].dtype), parts, axis, corners, fill)

    def flatten(self, parts: Sequence[Array]) -> Array:
        if not self.tuned:
            return super().flatten(parts)
        size = sum([part.size for part in parts])
        return np.concatenate(parts, axis=None, out=memory.empty((size,), parts[0].dtype))

    def pad(self, parts: Sequence[Array], layout: Layout) -> Array:
        if not self.tuned:
            return super().pad(parts, layout)
        block = memory.empty(layout.block, layout.fill.dtype)
        block[...] = layout.fill
        return layout.write_samples(block, parts)

    def spread(self, flat: Array, layout: Layout) -> Array:
        if not self.tuned:
            return super().spread(flat, layout)
        return self.pad(self.cut(flat, layout.sample_shapes()), layout)

    def mask(self, lengths: Ints, widths: Shape, side: PaddedSides) -> Array:
        if not self.tuned or side != "right" or len(widths) > 1:
            return super().mask(lengths, widths, side)
        # Every row of the mask is a window onto one run of True and one of False.
        (width,) = widths
        windows = np.ndarray((width + 1, width), bool, b"\1" * width + bytes(width), strides=(1, 1))
        return windows[width - lengths[:, 0]]


def write_side_by_side(out: Array, parts: Sequence[Array], axis: int, corners: Sequence[Shape], fill: Array) -> Array:
    """Write the result of `concat_padded` into `out`. It needs only slice assignment, so it serves tensors too."""
    out[...] = fill
    start = 0
    for part, corner in zip(parts, corners, strict=True):
        out[window_at((*corner[:axis], start, *corner[axis + 1 :]), part.shape)] = part
        start += part.shape[axis]
    return out


HOST = NumPy("numpy", np, "cpu")
Backend.host = HOST
