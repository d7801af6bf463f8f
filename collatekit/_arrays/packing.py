"""Packing: several stretches of sequences in each row of one length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._base.dtypes import info
from .._base.errors import require_axes
from .._base.offsets import Ints, interleaved, offsets_of, round_up, runs
from .._columns.column import Column
from .arrangement import Arrangement, Output, Request
from .sequences import lengths_of, pick, with_cells
from .width import Width

_MARKER_BYTES = 12  # for each token: its segment, position and sample


class PackedLayout(NamedTuple):
    """The pieces in the order of their rows. Each is a stretch of a sample."""

    sample: Ints
    start: Ints
    length: Ints
    sizes: Ints  # the pieces in each row that has any
    row_count: int


class Packing(Arrangement):
    """Its roles are `values`, then any of `segment_ids`, `positions` and `sample_index`. It is given a `PackedLayout`.

    A sample that lacks the field gets the fill for each of its tokens. The marks are int32, but for the positions
    if they are to be `like_values`. Padding follows each piece up to a multiple of `align`.
    """

    def __init__(
        self,
        capacity: int,
        fill: Any,
        roles: Sequence[str],
        align: int = 1,
        first_position: int = 0,
        like_values: bool = False,
    ) -> None:
        super().__init__(roles)
        self.capacity = capacity
        self.fill = fill
        self.align = align
        self.first_position = first_position
        self.like_values = like_values

    def _mark_dtype(self, role: str, column: Column) -> str:
        return column.dtype if role == "positions" and self.like_values else "int32"

    def request(self, column: Column, ndim: int) -> Request | None:
        if self.first_position >= 2**31:
            return None
        outputs = [Output("values", column.dtype, self.fill)]
        outputs += [Output(role, self._mark_dtype(role, column)) for role in self.roles[1:]]
        options = {"first_position": self.first_position, "align": self.align}
        return Request("packed", outputs, {0: Width(length=self.capacity)}, options)

    def write(self, column: Column, given: Any = None) -> list[Any]:
        if len(self.roles) > 1:
            column.field.spend(_MARKER_BYTES * given.row_count * self.capacity, None)
        return self.write_by_core(column, given[:4], given.row_count) or self.write_standard(with_cells(column), given)

    def write_standard(self, column: Column, given: PackedLayout) -> list[Any]:
        compute, lengths = column.compute, lengths_of(column)
        shape = (given.row_count, self.capacity, *column.flat.shape[1:])
        require_axes(len(shape))
        column.field.spend(math.prod(shape) * info(column.dtype).itemsize, None)
        block = _Runs(given, self.capacity, self.align)
        # Each token's index among the cells. Padding, and the tokens of a sample with none, point past them.
        total = int(lengths.sum())
        source = np.where(lengths[given.sample] > 0, offsets_of(lengths)[given.sample] + given.start, total)
        index = block.spread(source - block.places, total, "int64")
        index += np.arange(self.capacity)
        cells = pick(column, np.minimum(index, total, out=index).ravel(), lengths, self.fill).flat
        del index
        arrays = [column.deliver(compute.reshape(cells, shape))]
        for role in self.roles[1:]:
            dtype = self._mark_dtype(role, column)
            if role == "positions":
                marks = block.spread(self.first_position - block.places, -self.capacity, dtype)
                marks += np.arange(self.capacity, dtype=dtype)
                np.maximum(marks, 0, out=marks)
            elif role == "segment_ids":
                marks = block.spread(runs(1, given.sizes), 0, dtype)
            else:
                marks = block.spread(given.sample, len(lengths), dtype)
            arrays.append(column.output.from_host(marks, 0))
        return arrays


def piece_places(layout: PackedLayout, align: int) -> tuple[Ints, Ints]:
    """Each piece's row, and where it starts in that."""
    before = offsets_of(round_up(layout.length, align))
    starts = before[:-1] - np.repeat(before[offsets_of(layout.sizes)[:-1]], layout.sizes)
    return np.repeat(np.arange(len(layout.sizes)), layout.sizes), starts


class _Runs:
    """Packed rows as a series of runs: each piece, and then any padding up to the next."""

    def __init__(self, layout: PackedLayout, capacity: int, align: int) -> None:
        rows, self.places = piece_places(layout, align)
        self._shape = (layout.row_count, capacity)
        spans = np.diff(rows * capacity + self.places, append=layout.row_count * capacity)
        self._lengths = interleaved(layout.length, spans - layout.length)

    def spread(self, values: Ints, padding: int, dtype: str) -> Array:
        """Each piece's value on all its tokens."""
        return interleaved(values, padding).astype(dtype).repeat(self._lengths).reshape(self._shape)
