"""Joining: samples one after another along an axis, with filler at the end where a width is asked for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._base.dtypes import info
from .._base.offsets import Ints, offsets_of
from .._columns.column import Column
from .._columns.field import Field
from .arrangement import Arrangement, Extent, Output, Request
from .fill import is_scalar, require_fill_across
from .indices import filler_index, shift_into
from .padding import write_block
from .width import FREE, Width


class Relatives(NamedTuple):
    """What errors call the joined fields that one depends on."""

    leader: str | None = None  # whose lengths and width it has
    targets: Sequence[str] = ()  # whose elements its values are indices of
    by_row: bool = False  # whether each row of an edge list has a target of its own

    @property
    def size(self) -> int:
        return len(self.targets) + (self.leader is not None)


NO_RELATIVES = Relatives()


class Joining(Arrangement):
    """Its roles are `values`, then any of `offsets`, `lengths`, `sample_index`, `mask` and `extent`.

    It is given the extent of each of its `relatives`, or a tuple of them if there are several. `spare` keeps one
    element of filler, for another field's filler indices to point at.
    """

    def __init__(
        self,
        axis: int,
        roles: Sequence[str],
        width: Width = FREE,
        fill: Any = 0,
        spare: bool = False,
        relatives: Relatives = NO_RELATIVES,
    ) -> None:
        super().__init__(roles)
        self.axis = axis
        self.width = width
        self.fill = fill
        self.spare = spare
        self.relatives = relatives

    def request(self, column: Column, ndim: int) -> Request | None:
        if (
            not is_scalar(self.fill)
            or not -ndim <= self.axis < ndim
            or self.relatives.size > 1
            or self.relatives.by_row
        ):
            return None
        integer = column.output.default_dtype("i")
        outputs = {
            "values": Output("values", column.dtype, self.fill, None),
            "offsets": Output("offsets", integer, batch_axis=None),
            "lengths": Output("lengths", integer),
            "sample_index": Output("sample_index", integer, batch_axis=None),
            "mask": Output("mask", "bool", 1, None),
            "extent": Output("extent", "int64"),
        }
        ragged = {self.axis % ndim: self.width}
        options = {"spare": self.spare, "follows": self.relatives.leader is not None}
        return Request("joined", [outputs[role] for role in self.roles], ragged, options)

    def write_standard(self, column: Column, given: Any) -> list[Any]:
        field, output = column.field, column.output
        (axis,), table = column.measure(
            (self.axis,), field.row_count, "Only the joined axis may differ. Pad(axis={}) pads."
        )
        lengths = table[:, 0]
        total = int(lengths.sum())
        relatives = self.relatives
        extents: list[Extent] = list(given) if relatives.size > 1 else [given] * relatives.size
        if relatives.leader is None:
            width = self._fit(field, lengths, total)
        else:
            expected, (width,) = extents.pop(0)
            _require_lengths(column, table, expected, relatives.leader)
        shape = list(column.sample_shape())
        shape[axis] = width
        if relatives.leader or (self.width.rounds and self.width.length is None):
            require_fill_across(self.fill, len(shape), [axis])
        field.spend(math.prod(shape) * info(column.dtype).itemsize, int(lengths.argmax()))
        shape[axis] = total
        column, fill = column.staged(), self.fill
        if column.parts is None and not (axis and column.shapes):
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
                arrays.append((table, (width,)))
        return arrays

    def _fit(self, field: Field, lengths: Ints, total: int) -> int:
        width = self.width
        if width.limit is not None and total + self.spare > width.limit:
            room = ", and one is kept for filler indices to point at" if self.spare else ""
            raise field.error(
                int(lengths.argmax()),
                f"this is the longest sample, and all hold {total} elements{room}, "
                f"but {width.limit_name} is {width.limit}.\nRaise it, or use fewer samples.",
            )
        return width.fit(total + self.spare)


def _require_lengths(column: Column, found: Ints, expected: Ints, leader: str) -> None:
    """A joined field has no row that an absent sample could fill."""
    column.require_lengths(found, expected, leader)
    if (found != expected).any():
        row = int((found != expected).argmax())
        raise column.field.error(row, f"the field is missing, but {leader} has length {expected[row, 0]}.")


def sample_index_of(lengths: Ints, width: int) -> Ints:
    """Each element's sample. Filler has the number of samples."""
    counts = np.append(lengths, width - lengths.sum())
    return np.repeat(np.arange(len(counts)), counts)


def with_filler(column: Column, joined: Array, axis: int, width: int, fill: Any) -> Array:
    """An array of the column's dtype on its `compute`, filled up to a width."""
    if width == joined.shape[axis]:
        return joined
    whole = Column(column.field, column.compute, column.output, column.dtype, [joined.shape], [0], [joined])
    shape = (*joined.shape[:axis], width, *joined.shape[axis + 1 :])
    block = write_block(whole, np.array([[joined.shape[axis]]]), (axis,), shape, "right", fill).values
    return column.compute.reshape(block, shape)
