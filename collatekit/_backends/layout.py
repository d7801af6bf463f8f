"""Where each sample lies in a padded block, in host integers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.offsets import Ints, Shape


def start_of(size: Any, width: Any, side: str) -> Any:
    """Where a sample of this size begins."""
    if side == "right":
        return 0
    return width - size if side == "left" else (width - size) // 2


class Layout(NamedTuple):
    lengths: Ints  # (rows, len(axes)); 0 in a row that no sample fills
    axes: Shape  # a sample's padded axes, ascending; none when stacking
    shape: Shape  # of one padded sample
    rows: Sequence[int]  # the row of each sample, ascending
    side: str  # where the padding goes
    dtype: str
    fill: np.ndarray[Any, Any]  # 0-d, on the host
    mode: str = "constant"  # as in `np.pad`

    @property
    def left(self) -> bool:
        return self.side == "left"

    @property
    def is_plain(self) -> bool:
        """Whether it has the fill at one end, which is all that the tuned routes write."""
        return self.side != "center" and self.mode == "constant"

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
        rows = np.asarray(self.rows, np.int64)
        table[rows, 0] = table[rows, 1:].prod(axis=1)
        return table
