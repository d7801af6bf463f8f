"""Token fields as flat arrays, so that recipes and packing run no array operation for each sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._arrays.fill import scalar_fill
from .._arrays.padding import Padding
from .._backends import HOST, Array, Backend
from .._base.errors import located
from .._base.offsets import Ints
from .._columns.column import Column
from .._columns.field import Field


@dataclass(frozen=True)
class Track:
    """One per-token field: `cells` has an entry for each token, sample after sample, and lies on `compute`."""

    field: Field
    compute: Backend
    output: Backend
    dtype: str
    cells: Array
    lengths: Ints
    fill: Any = 0

    @classmethod
    def of(cls, column: Column, fill: Any = 0) -> Track:
        _, lengths = column.measure((0,), len(column.field.values), "Only the length may differ.")
        column.stage()
        views = column.compute.plain_views([column.flatten()])
        compute, flat = (column.compute, column.flat) if views is None else (HOST, views[0])
        cells = compute.reshape(flat, (int(lengths.sum()), *column.sample_shape()[1:]))
        return cls(column.field, compute, column.output, column.dtype, cells, lengths[:, 0], fill)

    def but(self, cells: Array, **changes: Any) -> Track:
        return replace(self, cells=cells, **changes)

    def beside(self, other: Track) -> Array:
        """The cells where the other's lie."""
        return other.compute.adopt(self.cells, self.compute, self.dtype)

    def pick(self, index: Ints, lengths: Ints, filled: bool = False) -> Track:
        """These tokens, as samples of these lengths. If `filled`, the index past the end is the fill."""
        compute, cells = self.compute, self.cells
        if filled:
            with located(self.field.path):
                fill = compute.adopt(scalar_fill(self.fill, self.dtype), HOST, self.dtype)
            cells = compute.concat([cells, compute.xp.broadcast_to(fill, (1, *cells.shape[1:]))])
        index = index if compute is HOST else compute.integers(index)
        return self.but(compute.take(cells, index), lengths=lengths)

    def padded(self, padding: Padding, slots: Sequence[int] | None = None) -> Array:
        """The samples in the rows of a plan, on `compute`."""
        inner = tuple(self.cells.shape[1:])
        shapes = [(size, *inner) for size in self.lengths.tolist()]
        flat = self.compute.reshape(self.cells, (math.prod(self.cells.shape),))
        column = Column(
            self.field, self.compute, self.compute, self.dtype, shapes, slots or range(len(shapes)), flat=flat
        )
        with located(self.field.path):
            return padding.values(column, (0,), self.fill)

    def deliver(self, array: Array, batch_axis: int | None = 0) -> Array:
        return self.output.adopt(array, self.compute, self.dtype, batch_axis)
