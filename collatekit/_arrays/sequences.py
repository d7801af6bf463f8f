"""Columns of sequences, and the edits of them that recipes make. No array operation runs for each sample."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backends import HOST, Array
from .._base.errors import located
from .._base.offsets import Ints, offsets_of, runs
from .._columns.column import Column
from .._columns.reading import with_arrays
from .fill import scalar_fill
from .joining import Joining

_JOINING = Joining(0, ("values",))


def as_sequences(column: Column) -> Column:
    """The column with its `lengths` on axis 0. All other axes must agree."""
    if column.lengths is not None:
        return column
    lengths = None if column.table is None else column.table.lengths()
    if lengths is None:
        return _joined(with_arrays(column))
    return Column(
        column.field, HOST, column.output, column.dtype, (), (), None, None, column.table, lengths, (), column.declared
    )


def _joined(column: Column) -> Column:
    _, lengths = column.measure((0,), len(column.field.values), "Only the length may differ.")
    shape = (int(lengths.sum()), *column.sample_shape()[1:])
    column = column.staged()
    compute, flat = column.compute, column.as_flat()
    if (view := compute.host_view(flat)) is not None:
        compute, flat = HOST, view
    cells = compute.reshape(flat, shape)
    return Column(column.field, compute, column.output, column.dtype, flat=cells, lengths=lengths[:, 0])


def with_cells(column: Column) -> Column:
    """A column of sequences whose `flat` holds its cells, as every edit needs it."""
    if column.flat is not None:
        return column
    if column.table and column.dtype == "int64" and (cells := column.table.give_integers()) is not None:
        return holding(column, cells)
    # The cells are a working copy, which does not count against max_bytes.
    destination = column.field.destination
    bytes_left, destination.bytes_left = destination.bytes_left, destination.copy_limit
    arrays = _JOINING.write_by_core(on_compute(column), None, len(column.field.values))
    destination.bytes_left = bytes_left
    return _joined(with_arrays(column)) if arrays is None else holding(column, arrays[0])


def holding(column: Column, cells: Array, lengths: Ints | None = None) -> Column:
    """A column like this one, with other cells on its `compute`."""
    lengths = column.lengths if lengths is None else lengths
    return Column(column.field, column.compute, column.output, column.dtype, (), (), None, cells, None, lengths)


def on_compute(column: Column) -> Column:
    """The column, to be written where it lies, so that its arrays can be worked on before they are delivered."""
    compute = column.compute
    if column.output is compute:
        return column
    if column.lengths is None:
        return column.replace(output=compute)
    return Column(column.field, compute, compute, column.dtype, (), (), None, column.flat, column.table, column.lengths)


def lengths_of(column: Column) -> Ints:
    assert column.lengths is not None
    return column.lengths


def beside(column: Column, other: Column) -> Column:
    """The column with the other's backends and dtype. Both hold token ids or flags."""
    if column.compute is other.compute and column.dtype == other.dtype:
        return column if column.output is other.output else column.replace(output=other.output)
    column = with_cells(column)
    cells = other.compute.astype(other.compute.adopt(column.flat, column.compute, column.dtype), other.dtype)
    return holding(other, cells, column.lengths).replace(field=column.field)


def cells_beside(column: Column, other: Column) -> Array:
    return with_cells(beside(column, other)).flat


def _cells_and_fill(column: Column, fill: Any) -> Array:
    """The column's cells, and one more that holds the fill, if there is one."""
    compute, cells = column.compute, column.flat
    if fill is None:
        return cells
    with located(column.field.path):
        element = scalar_fill(fill, column.dtype)
    filler = compute.adopt(np.full((1, *cells.shape[1:]), element), HOST, column.dtype)
    return compute.concat([cells, filler])


def pick(column: Column, index: Ints, lengths: Ints, fill: Any = None) -> Column:
    """These cells, as sequences of these lengths. With a fill, that is what the index past the end gives."""
    column = with_cells(column)
    compute, cells = column.compute, _cells_and_fill(column, fill)
    return holding(column, compute.take(cells, index if compute is HOST else compute.integers(index)), lengths)


def splice(column: Column, starts: Ints, sizes: Ints, lengths: Ints, fill: Any = None) -> Column:
    """`pick`, of whole stretches of cells."""
    column = with_cells(column)
    return holding(column, column.compute.take_runs(_cells_and_fill(column, fill), starts, sizes), lengths)


def filled_like(column: Column, leader: Column, fill: Any) -> Column:
    """A per-token field in which a sample that lacks it has the fill for each of the leader's tokens."""
    if column.field.present is column.field.values:
        return column
    lengths, wanted = lengths_of(column), lengths_of(leader)
    index = runs(offsets_of(lengths)[:-1], wanted)
    index[np.repeat(lengths == 0, wanted)] = lengths.sum()
    return pick(column, index, wanted, fill)
