"""NumPy. Its tuned primitives serve what the compiled core does not: JAX's arrays, for one, through views."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import sub
from typing import Any, Self

import numpy as np

from .. import _native
from .._base.dtypes import SMALL_FLOATS
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape, runs
from . import memory
from .layout import Layout
from .standard import Array, Backend

_DEFAULTS = {"i": "int64", "f": "float64", "c": "complex128"}
_SHORT_ROW = 1 << 15  # bytes; below this a row costs more as a Python step than as a copy
_MOST_FILLERS = 1 << 12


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
        """Plain arrays in native byte order, for scalars, memmaps and files from other machines."""
        return self, [np.asarray(array, array.dtype.newbyteorder("=")) for array in arrays]

    def are_plain_on_host(self, arrays: Sequence[Array]) -> bool:
        return type(arrays[0]) is np.ndarray

    def default_dtype(self, kind: str) -> str:
        return _DEFAULTS[kind]

    def resolve_dtype(self, name: str) -> str:
        if name in SMALL_FLOATS and self.dtype_name(self.storage(name)) != name:
            raise CollateError(f"NumPy has no dtype {name}.\nImport ml_dtypes, or give the rule a dtype=.")
        return name

    def storage(self, name: str) -> np.dtype[Any]:
        """The dtype that holds this one's values. NumPy knows the small floats only through ml_dtypes."""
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

    def blend(self, array: Array, partners: Ints, share: float) -> Array:
        mixed = blend_by_core(array, partners, share, None) if self.tuned else None
        return super().blend(array, partners, share) if mixed is None else mixed

    def with_value_at(self, array: Array, index: Ints, value: int) -> Array:
        out = memory.empty(array.shape, array.dtype)
        out[...], out[index] = array, value
        return out

    def unstack(self, array: Array, rows: Sequence[int]) -> list[Array]:
        views = _native.core.rows(array, rows, None, False) if _native.core and self.tuned else None
        return views or [array[row, ...] for row in rows]

    def unpad(self, array: Array, rows: Sequence[int], lengths: list[int], left: bool) -> list[Array]:
        if _native.core and self.tuned and (views := _native.core.rows(array, rows, lengths, left)):
            return views
        if left:
            width = array.shape[1]
            return [array[row, width - lengths[row] :] for row in rows]
        return [array[row, : lengths[row]] for row in rows]

    def concat(self, parts: Sequence[Array], axis: int = 0) -> Array:
        if not self.tuned:
            return super().concat(parts, axis)
        shape = list(parts[0].shape)
        shape[axis] = sum([part.shape[axis] for part in parts])
        if axis == 0:
            return self._join(parts, math.prod(shape)).reshape(shape)
        return np.concatenate(parts, axis, out=memory.empty(tuple(shape), parts[0].dtype))

    def stack(self, parts: Sequence[Array]) -> Array:
        if not self.tuned:
            return super().stack(parts)
        return self._join(parts, len(parts) * parts[0].size).reshape(len(parts), *parts[0].shape)

    def concat_padded(
        self, parts: Sequence[Array], axis: int, shape: Shape, corners: Sequence[Shape], fill: Array
    ) -> Array:
        if not self.tuned:
            return super().concat_padded(parts, axis, shape, corners, fill)
        return write_side_by_side(memory.empty(shape, parts[0].dtype), parts, axis, corners, fill)

    def flatten(self, parts: Sequence[Array]) -> Array:
        if not self.tuned:
            return super().flatten(parts)
        return self._join(parts, sum([part.size for part in parts]))

    def _join(self, parts: Sequence[Array], size: int) -> Array:
        dtype = parts[0].dtype
        if size * dtype.itemsize < memory.LARGE:
            try:
                return np.frombuffer(bytearray().join(parts), dtype)
            except TypeError:  # a strided view has no plain bytes
                pass
        return self.write_flat(parts, memory.empty((size,), dtype))

    def write_flat(self, parts: Sequence[Array], out: Array) -> Array:
        if all([part.ndim == 1 for part in parts]):
            return np.concatenate(parts, out=out)
        start = 0
        for part in parts:
            stop = start + part.size
            out[start:stop].reshape(part.shape)[...] = part
            start = stop
        return out

    def pad(self, parts: Sequence[Array], layout: Layout) -> Array:
        if not self.tuned:
            return super().pad(parts, layout)
        if layout.axes == (0,) and len(parts) == len(layout.lengths) and _has_short_rows(layout):
            try:
                return _join_with_filler(parts, layout)
            except TypeError:  # a strided view has no plain bytes
                pass
        return write_padded(memory.empty(layout.block, layout.fill.dtype), parts, layout, layout.fill)

    def spread(self, flat: Array, layout: Layout) -> Array:
        if not self.tuned:
            return super().spread(flat, layout)
        if layout.axes == (0,) and flat.size:
            if _has_short_rows(layout) and flat.flags.c_contiguous and flat.nbytes < memory.REUSED:
                data, step = memoryview(flat.view(np.uint8)), layout.cell * flat.itemsize
                ends = accumulate([step * length for length in layout.lengths.ravel().tolist()], initial=0)
                return _join_with_filler([data[start:stop] for start, stop in pairwise(ends)], layout)
            out = memory.empty(layout.block, flat.dtype)
            out[...] = layout.fill
            cell = np.dtype(f"V{layout.cell * flat.itemsize}") if layout.cell > 1 else flat.dtype
            cells = out.reshape(len(out), -1).view(cell)
            cells[self.mask(layout.lengths, layout.outer, layout.side)] = flat.view(cell)
            return out
        inner = layout.shape[len(layout.outer) :]
        sizes = layout.table()[:, 1:].tolist()
        return self.pad(self.cut(flat, [(*sizes[row], *inner) for row in layout.rows]), layout)

    def mask(self, lengths: Ints, widths: Shape, side: str) -> Array:
        if not self.tuned or side == "center":
            return super().mask(lengths, widths, side)
        width, left = widths[-1], side == "left"
        # Every row of a mask is a window onto one run of True and one of False.
        both = bytes(width) + b"\1" * width if left else b"\1" * width + bytes(width)
        windows = np.ndarray((width + 1, width), bool, both, 0, (1, 1))
        sizes = lengths[:, -1]
        if len(widths) > 1:
            sizes = self.mask(lengths[:, :-1], widths[:-1], side) * sizes.reshape(-1, *[1] * len(widths[1:]))
        return windows[sizes if left else width - sizes]


def blend_by_core(array: Array, partners: Ints, share: float, count_threads: Callable[[], int] | None) -> Array | None:
    if not _native.core:
        return None
    out = memory.empty(array.shape, array.dtype)
    return out if _native.core.blend(array, partners, share, out, count_threads) else None


def write_side_by_side(out: Array, parts: Sequence[Array], axis: int, corners: Sequence[Shape], fill: Array) -> Array:
    """`concat_padded` into `out`, by slice assignment."""
    start, whole = 0, out.shape
    for part, corner in zip(parts, corners, strict=True):
        shape, window = part.shape, [slice(None)] * len(whole)
        window[axis] = slice(start, start + shape[axis])
        start += shape[axis]
        for at, first in enumerate(corner):
            if at != axis and shape[at] < whole[at]:
                for low, high in (0, first), (first + shape[at], whole[at]):
                    if low < high:
                        window[at] = slice(low, high)
                        out[tuple(window)] = fill
                window[at] = slice(first, first + shape[at])
        out[tuple(window)] = part
    return out


def write_padded(out: Array, parts: Sequence[Array], layout: Layout, fill: Array) -> Array:
    """Pad into `out` sample by sample. It needs only slice assignment, so it serves tensors too."""
    if math.prod(layout.shape) * out.itemsize < _SHORT_ROW:  # then all is filled first, by one call
        out[...] = fill
        for row, part in zip(layout.rows, parts, strict=True):
            if layout.left:
                out[(row, *map(slice, map(sub, layout.shape, part.shape), layout.shape))] = part
            else:
                out[(row, *map(slice, part.shape))] = part
        return out
    for row in set(range(len(out))).difference(layout.rows):
        out[row] = fill
    for row, part in zip(layout.rows, parts, strict=True):
        target, shape = out[row, ...], part.shape
        for axis in layout.axes:  # narrow to the sample, and fill each margin once
            edge = layout.shape[axis] - shape[axis] if layout.left else shape[axis]
            before = (slice(None),) * axis
            low, high = (*before, slice(edge)), (*before, slice(edge, None))
            target[low if layout.left else high] = fill
            target = target[high if layout.left else low]
        target[...] = part
    return out


@lru_cache(maxsize=32)
def _fillers(cell: bytes, most: int) -> Array:
    filler = memoryview(cell * most)
    return np.fromiter((filler[: count * len(cell)] for count in range(most)), object, most)


def _has_short_rows(layout: Layout) -> bool:
    row = math.prod(layout.shape) * layout.fill.itemsize
    return 0 < row < _SHORT_ROW and layout.shape[0] < _MOST_FILLERS and row * len(layout.lengths) < 2 * memory.LARGE


def _join_with_filler(rows: Sequence[Any], layout: Layout) -> Array:
    """Short rows as one join of their bytes with slices of a filler."""
    lengths, _, shape, _, side, _, fill, _ = layout
    width, left = shape[0], side == "left"
    fillers = _fillers(fill.tobytes() * math.prod(shape[1:]), 1 << width.bit_length())
    pieces: list[Any] = [None] * (2 * len(rows))
    pieces[left::2] = rows
    pieces[not left :: 2] = fillers.take(width - lengths.ravel()).tolist()
    return np.ndarray((len(rows), *shape), fill.dtype, bytearray().join(pieces))


HOST = NumPy("numpy", np, "cpu")
Backend.host = HOST
