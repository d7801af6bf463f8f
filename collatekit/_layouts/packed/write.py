"""Packing: several stretches of sequences in each row of one length."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..._backends import Array
from ..._base.dtypes import info
from ..._base.errors import require_axes
from ..._base.offsets import Ints, interleaved, offsets_of, round_up, runs
from ..._columns.column import Column
from ..arrangement import Arrangement, Output
from ..sequences import Sequences
from ..width import Width

SEQ_IDX = "seq_idx"
_MARKER_BYTES = 12  # for each token: its segment, position and sample


class PackedLayout(NamedTuple):
    """The pieces of a packed batch, in the order of their rows. A piece is a slice of one sample."""

    sample: Ints
    start: Ints
    length: Ints
    sizes: Ints  # the pieces in each row that has any
    row_count: int


class Packing(Arrangement):
    """Writes a packed field from `Sequences`, where a `PackedLayout` puts them.

    Its roles are `values`, then any of `segment_ids`, `positions` and `sample_index`, and last any `seq_idx`.
    A sample that lacks the field gets the fill for each of its tokens. The marks are int32, but for the positions
    if they are to be `like_values`. Padding follows each piece up to a multiple of `align`.
    """

    form = "packed"

    def __init__(
        self,
        capacity: int,
        fill: Any,
        roles: Sequence[str],
        align: int = 1,
        first_position: int = 0,
        like_values: bool = False,
    ) -> None:
        super().__init__([role for role in roles if role != SEQ_IDX])  # those that the core can write
        self.adds_seq_idx = SEQ_IDX in roles
        self.capacity = capacity
        self.fill = fill
        self.align = align
        self.first_position = first_position
        self.like_values = like_values

    def _mark_dtype(self, role: str, column: Column) -> str:
        return column.dtype if role == "positions" and self.like_values else "int32"

    def outputs(self, column: Column, ndim: int) -> Mapping[str, Output]:
        marks = {role: Output(role, self._mark_dtype(role, column)) for role in self.roles[1:]}
        return marks | {"values": Output("values", column.dtype, self.fill)}

    def ragged_axes(self, ndim: int) -> Mapping[int, Width] | None:
        return {0: Width(length=self.capacity)} if self.first_position < 2**31 else None

    def core_options(self, column: Column, ndim: int) -> Mapping[str, Any]:
        return {"first_position": self.first_position, "align": self.align}

    def write(self, column: Any, given: Any = None) -> list[Any]:
        if len(self.roles) > 1:
            column.field.spend(_MARKER_BYTES * given.row_count * self.capacity, None)
        arrays = self.write_by_core(column, given[:4], given.row_count) or self.write_standard(column, given)
        if self.adds_seq_idx:
            column.field.spend(info("int32").itemsize * given.row_count * self.capacity, None)
            arrays = [*arrays, column.output.from_host(_seq_idx(given, self.capacity, self.align), 0)]
        return arrays

    def write_standard(self, column: Sequences, given: PackedLayout) -> list[Any]:
        compute, lengths = column.compute, column.lengths
        shape = (given.row_count, self.capacity, *column.cells.shape[1:])
        require_axes(len(shape))
        column.field.spend(math.prod(shape) * info(column.dtype).itemsize, None)
        block = _Runs(given, self.capacity, self.align)
        # Each token's index among the cells. Padding, and the tokens of a sample with none, point past them.
        total = int(lengths.sum())
        source = np.where(lengths[given.sample] > 0, offsets_of(lengths)[given.sample] + given.start, total)
        index = block.spread(source - block.starts, total, "int64")
        index += np.arange(self.capacity)
        cells = column.pick(np.minimum(index, total, out=index).ravel(), lengths, self.fill).cells
        del index
        arrays = [column.deliver(compute.reshape(cells, shape))]
        for role in self.roles[1:]:
            dtype = self._mark_dtype(role, column)
            if role == "positions":
                marks = block.spread(self.first_position - block.starts, -self.capacity, dtype)
                marks += np.arange(self.capacity, dtype=dtype)
                np.maximum(marks, 0, out=marks)
            elif role == "segment_ids":
                marks = block.spread(runs(1, given.sizes), 0, dtype)
            else:
                marks = block.spread(given.sample, len(lengths), dtype)
            arrays.append(column.output.from_host(marks, 0))
        return arrays


def piece_places(layout: PackedLayout, align: int) -> tuple[Ints, Ints]:
    """Return each piece's row, and the position in that row at which it starts."""
    before = offsets_of(round_up(layout.length, align))
    starts = before[:-1] - np.repeat(before[offsets_of(layout.sizes)[:-1]], layout.sizes)
    return np.repeat(np.arange(len(layout.sizes)), layout.sizes), starts


def _seq_idx(layout: PackedLayout, capacity: int, align: int) -> Array:
    """Return each token's piece, from 0 in each row. A piece includes its alignment, and a row's rest is one more."""
    spans = iter(round_up(layout.length, align).tolist())
    numbers: list[int] = []
    lengths: list[int] = []
    for size in layout.sizes.tolist():
        row = list(islice(spans, size))
        numbers += range(size + 1)
        lengths += (*row, capacity - sum(row))
    numbers.append(0)  # for all the empty rows
    lengths.append((layout.row_count - len(layout.sizes)) * capacity)
    return np.array(numbers, np.int32).repeat(lengths).reshape(layout.row_count, capacity)


class _Runs:
    """Packed rows as a series of runs: each piece, and then any padding up to the next."""

    def __init__(self, layout: PackedLayout, capacity: int, align: int) -> None:
        rows, self.starts = piece_places(layout, align)
        self._shape = (layout.row_count, capacity)
        spans = np.diff(rows * capacity + self.starts, append=layout.row_count * capacity)
        self._lengths = interleaved(layout.length, spans - layout.length)

    def spread(self, values: Ints, padding: int, dtype: str) -> Array:
        """Return the packed rows with each piece's value on all its tokens, and `padding` elsewhere."""
        return interleaved(values, padding).astype(dtype).repeat(self._lengths).reshape(self._shape)
