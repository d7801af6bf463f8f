"""Columns of sequences, and the edits of them that recipes make. No array operation runs for each sample."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .. import _native
from .._backends import HOST, Array
from .._base.dtypes import SMALL_FLOATS
from .._base.errors import CollateError, locate, located
from .._base.offsets import Ints, offsets_of, runs
from .._columns.column import Column, FlatColumn
from .._columns.gathering import read_arrays
from .._columns.reading import TableColumn
from .._native import Table
from .concat.write import Joining
from .fill import scalar_fill

_JOINING = Joining(0, ("values",))


@dataclass(eq=False)
class Sequences(Column):
    """Samples that differ only in their length on axis 0. An absent one has length 0.

    Their `cells` are all samples end to end. Where the core has read them, those are joined only if an edit asks.
    """

    lengths: Ints
    _: KW_ONLY
    table: Table | None = None
    joined: Array = None

    @property
    def cells(self) -> Array:
        """All samples concatenated: an array of `compute` with the shape `(sum of lengths, ...)`."""
        if self.joined is None:
            self.joined = self._join_table()
        return self.joined

    def _join_table(self) -> Array:
        assert self.table is not None
        if self.dtype == "int64" and (cells := self.table.give_integers()) is not None:
            return cells
        # The cells are a working copy, which does not count against max_bytes.
        destination = self.field.destination
        bytes_left, destination.bytes_left = destination.bytes_left, destination.copy_limit
        arrays = _JOINING.write_by_core(self.on_compute(), None, len(self.lengths))
        destination.bytes_left = bytes_left
        if arrays is None:
            return as_sequences(read_arrays(self.field, self.dtype, self.declared)).on_host()
        return arrays[0]

    def on_host(self) -> Array:
        """Return the cells in NumPy, to be read only."""
        with located(self.field.path):
            return self.compute.to_host(self.cells)

    def core_table(self) -> Table | None:
        if self.table is not None:
            return self.table
        if self.compute is not HOST or self.dtype in SMALL_FLOATS or not (_native.core and HOST.tuned):
            return None
        return _native.core.view(self.cells, self.lengths)

    def with_arrays(self) -> FlatColumn:
        shapes = [(length, *self.cells.shape[1:]) for length in self.lengths.tolist()]
        flat = self.compute.reshape(self.cells, (math.prod(self.cells.shape),))
        return FlatColumn(self.field, self.compute, self.output, self.dtype, shapes, range(len(shapes)), flat)

    def with_cells(self, cells: Array, lengths: Ints | None = None) -> Sequences:
        """Return a column like this one, with other cells on its `compute`."""
        if lengths is None:
            lengths = self.lengths
        return Sequences(self.field, self.compute, self.output, self.dtype, lengths, joined=cells)

    def converted_like(self, other: Sequences) -> Sequences:
        """Return the column with the other's backends and dtype. Both hold token ids or flags."""
        if self.compute is other.compute and self.dtype == other.dtype:
            return self if self.output is other.output else self.replace(output=other.output)
        cells = other.compute.astype(other.compute.adopt(self.cells, self.compute, self.dtype), other.dtype)
        return other.with_cells(cells, self.lengths).replace(field=self.field)

    def sample_of(self, flags: Array) -> int:
        """Return the sequence that holds the first cell whose flag is set."""
        return int(np.searchsorted(offsets_of(self.lengths), flags.argmax(), side="right")) - 1

    def pick(self, index: Ints, lengths: Ints, fill: Any = None) -> Sequences:
        """Return these cells, as sequences of these lengths. The index one past the last cell gives the fill."""
        cells = self._cells_and_fill(fill)
        return self.with_cells(
            self.compute.take(cells, index if self.compute is HOST else self.compute.integers(index)), lengths
        )

    def splice(self, starts: Ints, sizes: Ints, lengths: Ints, fill: Any = None) -> Sequences:
        """Return these runs of cells as sequences of these lengths. The fill works as in `pick`."""
        return self.with_cells(self.compute.take_runs(self._cells_and_fill(fill), starts, sizes), lengths)

    def _cells_and_fill(self, fill: Any) -> Array:
        if fill is None:
            return self.cells
        try:
            element = scalar_fill(fill, self.dtype)
        except CollateError as error:
            locate(error, self.field.path)
            raise
        cells = self.cells
        filler = element.repeat(math.prod(cells.shape[1:])).reshape(1, *cells.shape[1:])
        return self.compute.concat([cells, self.compute.adopt(filler, HOST, self.dtype)])

    def filled_like(self, leader: Sequences, fill: Any) -> Sequences:
        """Give each sample that lacks this per-token field the fill for each of the leader's tokens."""
        if self.field.present is self.field.values:
            return self
        index = runs(offsets_of(self.lengths)[:-1], leader.lengths)
        index[np.repeat(self.lengths == 0, leader.lengths)] = self.lengths.sum()
        return self.pick(index, leader.lengths, fill)


def as_sequences(column: Column) -> Sequences:
    """Return the column as sequences along axis 0. All other axes must agree."""
    field, output, dtype = column.field, column.output, column.dtype
    if isinstance(column, TableColumn) and (lengths := column.table.lengths()) is not None:
        return Sequences(field, HOST, output, dtype, lengths, table=column.table, declared=column.declared)
    arrays = column.with_arrays()
    lengths = arrays.measure((0,), len(field.values), "Only the length may differ.")[1][:, 0]
    compute, flat = arrays.compute, arrays.as_flat()
    if (view := compute.host_view(flat)) is not None:
        compute, flat = HOST, view
    cells = compute.reshape(flat, (int(lengths.sum()), *arrays.sample_shape()[1:]))
    return Sequences(field, compute, output, dtype, lengths, joined=cells)
