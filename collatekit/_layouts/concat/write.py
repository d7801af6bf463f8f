"""Joining: samples one after another along an axis, with filler at the end where a width is asked for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._backends import Array
from ..._base.dtypes import info
from ..._base.errors import overfull
from ..._base.offsets import Ints, offsets_of
from ..._columns.column import ArrayColumn, Column, FlatColumn, PartsColumn
from ..._columns.destination import Destination
from ..._columns.field import Field
from ..arrangement import Arrangement, Extent, Output
from ..batch_array import BatchArray
from ..fill import require_fill_across
from ..pad.write import write_block
from ..routes import ALL_ROUTES
from ..width import FREE, PadSpec, Width, with_sizes
from .indices import filler_index, shift_into


class Relatives(NamedTuple):
    """The keys of the joined fields that a field depends on, which errors name."""

    leader: Any = None  # whose lengths and width it has
    targets: Sequence[Any] = ()  # whose elements its values are indices of
    by_row: bool = False  # whether each row of an edge list has a target of its own

    @property
    def size(self) -> int:
        return len(self.targets) + (self.leader is not None)


NO_RELATIVES = Relatives()


class Joining(Arrangement):
    """Writes a joined field.

    Its roles are `values`, then any of `offsets`, `lengths`, `sample_index`, `mask` and `extent`.
    It is given the extent of each of its `relatives`, or a tuple of them if there are several. `spare` keeps one
    element of filler, for another field's filler indices to point at.
    """

    form = "joined"

    def __init__(
        self,
        axis: int,
        roles: Sequence[str],
        width: Width = FREE,
        fill: Any = 0,
        spare: bool = False,
        relatives: Relatives = NO_RELATIVES,
        routes: frozenset[str] = ALL_ROUTES,
    ) -> None:
        super().__init__(roles, routes)
        self.axis = axis
        self.width = width
        self.fill = fill
        self.spare = spare
        self.relatives = relatives

    def outputs(self, column: Column, ndim: int) -> Mapping[str, Output]:
        integer = column.output.default_dtype("i")
        return {
            "values": Output("values", column.dtype, self.fill, None),
            "offsets": Output("offsets", integer, batch_axis=None),
            "lengths": Output("lengths", integer),
            "sample_index": Output("sample_index", integer, batch_axis=None),
            "mask": Output("mask", "bool", 1, None),
            "extent": Output("extent", "int64"),
        }

    def ragged_axes(self, ndim: int) -> Mapping[int, Width] | None:
        if self.relatives.size > 1 or not -ndim <= self.axis < ndim:  # the core is given one extent
            return None
        return {self.axis % ndim: self.width}

    def core_options(self, column: Column, ndim: int) -> Mapping[str, Any]:
        return {"spare": self.spare, "follows": self.relatives.leader is not None}

    def write_standard(self, column: ArrayColumn, given: Any) -> list[Any]:
        field, output, relatives = column.field, column.output, self.relatives
        (axis,), measured = column.measure(
            (self.axis,), field.row_count, "Only the joined axis may differ. Pad(axis={}) pads."
        )
        lengths = measured[:, 0]
        total = int(lengths.sum())
        extents: list[Extent] = list(given) if relatives.size > 1 else [given] * relatives.size
        if relatives.leader is None:
            width = self._fit(field, lengths, total)
        else:
            expected, (width,) = extents.pop(0)
            _require_lengths(column, measured, expected, repr(relatives.leader))
        shape = list(column.sample_shape())
        shape[axis] = width
        if relatives.leader is not None or (self.width.rounds and self.width.length is None):
            require_fill_across(self.fill, len(shape), [axis])
        field.spend(math.prod(shape) * info(column.dtype).itemsize, int(lengths.argmax()))
        shape[axis] = total
        fill = self.fill
        if isinstance(column, FlatColumn) and not (axis and column.shapes):
            joined = column.compute.reshape(column.flat, tuple(shape))
        else:
            joined = column.compute.concat(column.as_parts(), axis)
        if extents:
            counts = np.array([extent[0][:, 0] for extent in extents])
            targets = counts if relatives.by_row else counts[0]
            joined = shift_into(column, joined, axis, lengths, targets, relatives.targets, width > total)
            fill = filler_index(counts.sum(axis=1).tolist(), axis, relatives.by_row)
        arrays = [column.deliver(with_filler(column, joined, axis, width, fill), None)]
        for role in self.roles[1:]:
            if role == "offsets":
                arrays.append(output.integers(offsets_of(lengths)))
            elif role == "lengths":
                arrays.append(output.integers(lengths, 0))
            elif role == "sample_index":
                field.spend(8 * width, None)
                arrays.append(output.integers(sample_index_of(lengths, width)))
            elif role == "mask":
                field.spend(width, None)
                arrays.append(output.from_host(np.arange(width) < total))
            else:
                arrays.append((measured, (width,)))
        return arrays

    def _fit(self, field: Field, lengths: Ints, total: int) -> int:
        width = self.width
        if width.limit is not None and total + self.spare > width.limit:
            room = ", and one is kept for filler indices to point at" if self.spare else ""
            problem = f"this is the longest sample, and all hold {total} elements{room}, "
            problem += f"but {width.limit_name} is {width.limit}.\nRaise it, or use fewer samples."
            raise overfull(field.error(int(lengths.argmax()), problem))
        return width.fit(total + self.spare)


def _require_lengths(column: Column, found: Ints, expected: Ints, leader: str) -> None:
    """Raise unless each sample has its leader's length. Unlike in padding, an absent sample is no exception."""
    column.require_lengths(found, expected, leader)
    if (found != expected).any():
        row = int((found != expected).argmax())
        raise column.field.error(row, f"the field is missing, but {leader} has length {expected[row, 0]}.")


def sample_index_of(lengths: Ints, width: int) -> Ints:
    """Return the index of each element's sample. Filler gets the number of samples."""
    counts = np.append(lengths, width - lengths.sum())
    return np.repeat(np.arange(len(counts)), counts)


def with_filler(source: Column | BatchArray, joined: Array, axis: int, width: int, fill: Any) -> Array:
    """Fill an array up to a width. It has the source's dtype, and lies on its `compute`."""
    if width == joined.shape[axis]:
        return joined
    field = Field([joined], Destination())
    column = PartsColumn(field, source.compute, source.output, source.dtype, [joined.shape], [0], [joined])
    shape = with_sizes(joined.shape, [axis], [width])
    block = write_block(column, np.array([[joined.shape[axis]]]), (axis,), shape, fill, PadSpec()).values
    return source.compute.reshape(block, shape)
