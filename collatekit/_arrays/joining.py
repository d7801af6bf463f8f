"""Joining: samples one after another along an axis, with filler at the end where a width is asked for."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backends import Array, Backend
from .._base.dtypes import info
from .._base.offsets import Ints, offsets_of
from .._columns.column import Column
from .padding import arrange
from .width import FREE, Width


class Joining:
    """Each row's length on the joined axis, and the width of the result."""

    def __init__(self, column: Column, axis: int, rows: int, width: Width = FREE, spare: int = 0) -> None:
        (self.axis,), lengths = column.measure((axis,), rows, "Only the joined axis may differ. Pad(axis={}) pads.")
        self.lengths = lengths[:, 0]
        self.offsets = offsets_of(self.lengths)
        self.total = int(self.offsets[-1])
        if width.limit is not None and self.total + spare > width.limit:
            room = ", and one is kept for filler indices to point at" if spare else ""
            raise column.field.error(
                int(self.lengths.argmax()),
                f"this is the longest sample, and all hold {self.total} elements{room}, "
                f"but {width.limit_name} is {width.limit}.\nRaise it, or use fewer samples.",
            )
        self.width = width.fit(self.total + spare)

    def join(self, column: Column) -> Array:
        """The samples joined on the column's `compute`, without filler."""
        shape = list(column.sample_shape())
        shape[self.axis] = self.width
        column.field.spend(math.prod(shape) * info(column.dtype).itemsize, int(self.lengths.argmax()))
        shape[self.axis] = self.total
        column.stage()
        if column.parts is None and not (self.axis and column.shapes):
            return column.compute.reshape(column.flat, tuple(shape))
        return column.compute.concat(column.arrays(), self.axis)

    def fill_up(self, column: Column, joined: Array, fill: Any) -> Array:
        """What `join` gave, with its filler, at home."""
        if self.width > self.total:
            whole = Column(column.field, column.compute, column.output, column.dtype, [joined.shape], [0], [joined])
            shape = (*joined.shape[: self.axis], self.width, *joined.shape[self.axis + 1 :])
            block = arrange(whole, np.array([[self.total]]), (self.axis,), shape, False, fill).values
            joined = column.compute.reshape(block, shape)
        return column.deliver(joined, None)

    def sample_index(self, output: Backend) -> Array:
        counts = np.append(self.lengths, self.width - self.total)
        return output.integers(np.repeat(np.arange(len(counts)), counts))

    def mask(self, output: Backend) -> Array:
        return output.from_host(np.arange(self.width) < self.total)


def first_stray(compute: Backend, indices: Array, axis: int, limits: Ints) -> tuple[int, int] | None:
    """The position along the axis, and the value, of the first index outside 0 to that position's limit."""
    if not compute.has_values:
        return None
    if compute.accelerator:  # one answer leaves the device, unless there is an index to name
        with compute.scope():
            signed = compute.astype(indices, "int64")
            outside = (signed < 0) | (signed >= _along(compute, limits, axis, indices.ndim))
            if not compute.to_host(compute.xp.any(outside)):
                return None
    values = np.moveaxis(compute.to_host(indices), axis, -1)
    stray = np.argwhere((values < 0) | (values >= limits))
    if not len(stray):
        return None
    first = tuple(stray[stray[:, -1].argmin()])
    return int(first[-1]), int(values[first])


def shift_indices(compute: Backend, indices: Array, axis: int, shifts: Ints) -> Array:
    """Add a shift for each position along the axis. The sum is taken signed, where every library has it."""
    with compute.scope():
        shifted = compute.astype(indices, compute.default_dtype("i")) + _along(compute, shifts, axis, indices.ndim)
    return compute.astype(shifted, compute.dtype_name(indices.dtype))


def _along(compute: Backend, values: Ints, axis: int, ndim: int) -> Array:
    return compute.integers(values.reshape(-1, *[1] * (ndim - axis - 1)))
