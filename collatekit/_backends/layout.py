"""Where each sample lies in a padded block, in host integers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Ints = np.ndarray[Any, np.dtype[np.int64]]
Shape = tuple[int, ...]


class Layout(NamedTuple):
    lengths: Ints  # (rows, len(axes)); 0 in a row that no sample fills
    axes: Shape  # a sample's padded axes, ascending; none when stacking
    shape: Shape  # of one padded sample
    slots: Sequence[int]  # the row of each sample, ascending
    left: bool
    dtype: str
    fill: np.ndarray[Any, Any]  # 0-d, on the host

    @property
    def block(self) -> Shape:
        return (len(self.lengths), *self.shape)

    @property
    def outer(self) -> Shape:
        """The axes up to the last padded one. The rest move as one cell."""
        return self.shape[: self.axes[-1] + 1] if self.axes else ()

    @property
    def cell(self) -> int:
        return math.prod(self.shape[len(self.outer) :])

    def table(self) -> Ints:
        """For each row: the cells that it holds, then its size on each outer axis."""
        table = np.zeros((len(self.lengths), 1 + len(self.outer)), np.int64)
        table[:, 1:] = self.outer
        table[:, [1 + axis for axis in self.axes]] = self.lengths
        slots = np.asarray(self.slots, np.int64)
        table[slots, 0] = table[slots, 1:].prod(axis=1)
        return table


def offsets_of(lengths: Ints) -> Ints:
    """Where each run starts, and then where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def runs(starts: Any, lengths: Ints) -> Ints:
    """`start, start + 1, ...` for each run, joined. With a start of 0 these are positions."""
    offsets = offsets_of(lengths)
    index = np.repeat(starts - offsets[:-1], lengths)
    index += np.arange(offsets[-1])
    return index
