"""Where each sample lies in a padded block, in host integers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import add, sub
from typing import Any, NamedTuple

import numpy as np

from .._base.offsets import Ints, Shape

PaddedSides = str | tuple[str, ...]  # where the padding goes: one side for all padded axes, or one for each


def side_at(side: PaddedSides, at: int) -> str:
    """Return the side of the padded axis with this position among the padded axes."""
    return side if isinstance(side, str) else side[at]


def start_of(size: Any, width: Any, side: str) -> Any:
    """Return the index at which a sample of this size begins in a row of this width. Both may be arrays."""
    if side == "right":
        return 0
    if side == "left":
        return width - size
    return (width - size) // 2


def window_at(corner: Shape, shape: Shape) -> tuple[slice, ...]:
    """Return the index of the region that has this shape and begins at `corner`."""
    return tuple(map(slice, corner, map(add, corner, shape)))


def joined_shape(parts: Sequence[Any], axis: int) -> Shape:
    """Return the shape that these arrays have when they are concatenated on an axis."""
    shape = list(parts[0].shape)
    shape[axis] = sum([part.shape[axis] for part in parts])
    return tuple(shape)


class Layout(NamedTuple):
    """A padded batch, or block: its shape, its fill, and the row and size of each sample in it."""

    lengths: Ints  # (rows, len(axes)); 0 in a row that no sample fills
    axes: Shape  # a sample's padded axes, ascending; none when stacking
    shape: Shape  # of one padded sample
    rows: Sequence[int]  # the row of each sample, ascending
    side: PaddedSides
    dtype: str
    fill: np.ndarray[Any, Any]  # 0-d, on the host
    mode: str = "constant"  # as in `np.pad`
    is_plain: bool = True  # whether the tuned routes support it, which write only the fill, at one end

    @property
    def left(self) -> bool:
        return self.side == "left"

    def side_of(self, axis: int) -> str:
        """Return where the padding goes on one of a sample's axes."""
        if axis not in self.axes:
            return "right"
        return side_at(self.side, self.axes.index(axis))

    @property
    def block(self) -> Shape:
        """The shape of the whole padded batch."""
        return (len(self.lengths), *self.shape)

    @property
    def outer(self) -> Shape:
        """A padded sample's shape up to its last padded axis."""
        return self.shape[: max(self.axes, default=-1) + 1]

    @property
    def cell(self) -> int:
        """The number of elements in the axes after `outer`, which are copied as one unit."""
        return math.prod(self.shape[len(self.outer) :])

    def shape_with(self, axis: int, size: int) -> Shape:
        """Return a padded sample's shape, with another size on one axis."""
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def sample_shapes(self) -> list[Shape]:
        """Return the shape of each sample before it is padded."""
        inner, sizes = self.shape[len(self.outer) :], self.table()[:, 1:].tolist()
        return [(*sizes[row], *inner) for row in self.rows]

    def corner_of(self, shape: Shape) -> Shape:
        """Return the index, on each axis, at which a sample of this shape begins in its row."""
        if isinstance(self.side, str):
            return tuple([start_of(size, width, self.side) for size, width in zip(shape, self.shape, strict=True)])
        return tuple(map(start_of, shape, self.shape, map(self.side_of, range(len(shape)))))

    def gaps(self) -> list[int]:
        """Return the padding before each sample, and after the last, if the rows lie end to end on the padded axis."""
        width, sizes = self.shape[self.axes[0]], self.lengths[:, 0].tolist()
        side = side_at(self.side, 0)
        starts = [row * width + start_of(sizes[row], width, side) for row in self.rows]
        ends = [start + sizes[row] for row, start in zip(self.rows, starts, strict=True)]
        return list(map(sub, [*starts, len(sizes) * width], [0, *ends]))

    def write_samples(self, block: Any, samples: Sequence[Any]) -> Any:
        """Copy each sample into its row of `block` by slice assignment, and return `block`. Padding is not written."""
        for row, sample in zip(self.rows, samples, strict=True):
            if self.side == "right":
                block[(row, *map(slice, sample.shape))] = sample
            else:
                block[(row, *window_at(self.corner_of(sample.shape), sample.shape))] = sample
        return block

    def table(self) -> Ints:
        """Return a matrix with, for each row, its number of real cells and then its size on each axis of `outer`."""
        table = np.zeros((len(self.lengths), 1 + len(self.outer)), np.int64)
        table[:, 1:] = self.outer
        table[:, [1 + axis for axis in self.axes]] = self.lengths
        rows = np.asarray(self.rows, np.int64)
        table[rows, 0] = table[rows, 1:].prod(axis=1)
        return table
