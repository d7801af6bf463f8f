"""A joined field of a batch, read back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.batch_array import ALL, BatchArray, host_integers, sample_axes
from .._arrays.indices import shift_indices
from .._arrays.joining import sample_index_of, with_filler
from .._arrays.width import FREE, Width
from .._backends import Array
from .._base.errors import CollateError
from .._base.offsets import Ints, offsets_of, runs
from .._columns.column import Column
from .._columns.destination import Destination
from .._columns.field import Field
from .field import FieldView, Taken


class JoinedView(FieldView):
    lengths: Ints
    offsets: Ints

    def __init__(
        self,
        value: Any,
        extras: dict[str, Any],
        axis: int = 0,
        width: Width = FREE,
        fill: Any = 0,
        target: JoinedView | None = None,
        leader: JoinedView | None = None,
    ) -> None:
        self.values = BatchArray(value)
        (self.axis,) = sample_axes((axis,), self.values.shape, 0)
        self.size = self.values.shape[self.axis]
        self.extras = {role: BatchArray(array) for role, array in extras.items()}
        self.width, self.fill, self.target, self.leader = width, fill, target, leader
        self.spare = False  # whether filler indices point at this field
        if target is not None and width != FREE:
            target.spare = True
        self.role = next((role for role in ("offsets", "lengths", "sample_index") if role in extras), None)
        if self.role is None and leader is None:
            raise CollateError("nothing tells where its samples end.\nCollate with Concat(offsets=True).")
        for role, source in self.extras.items():
            if len(source.shape) != 1 or (role in ("sample_index", "mask") and source.shape[0] != self.size):
                raise CollateError(f"it has shape {self.values.shape}, but its {role} has {source.shape}.")
        if self.role in ("offsets", "lengths"):
            self.count = self.extras[self.role].shape[0] - (self.role == "offsets")

    def resolve(self, count: int) -> None:
        if hasattr(self, "lengths"):
            return
        valid: Any
        if self.leader is not None:
            self.leader.resolve(count)
            lengths, valid = self.leader.lengths, self.size == self.leader.size
        else:
            assert self.role is not None
            found = host_integers(self.extras[self.role].array, self.role)
            if self.role == "sample_index":
                valid = found.max(initial=0) <= count and (np.diff(found) >= 0).all()
                lengths = np.bincount(np.minimum(found, count), minlength=count)[:count]
            else:
                lengths = found if self.role == "lengths" else np.diff(found)
                valid = self.role == "lengths" or (found[0] == 0 and (lengths >= 0).all())
        self.lengths, self.offsets = lengths, offsets_of(lengths)
        total = self.offsets[-1]
        if not valid or total > self.size or (total < self.size and self.width == FREE):
            raise CollateError(f"its {self.role or 'sibling'} do not describe the {self.size} elements that it holds.")

    def _cut(self, source: BatchArray, array: Array, axis: int, rows: Sequence[int]) -> list[Array]:
        ends = self.offsets.tolist()
        return [
            source.deliver(source.compute.slice(array, (*[ALL] * axis, slice(*ends[row : row + 2])))) for row in rows
        ]

    def samples(self, rows: Sequence[int]) -> list[Any]:
        array = self.values.array
        if self.target is not None:
            shifts = np.repeat(-self.target.offsets[:-1], self.lengths)
            array = self.values.select(range(len(shifts)), self.axis)
            array = shift_indices(self.values.compute, array, self.axis, shifts)
        return self._cut(self.values, array, self.axis, rows)

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        mask = self.extras.get("mask")
        if mask is None:
            return {}
        ones_in_row = np.diff(offsets_of((mask.host() == 1).astype(np.int64))[self.offsets])
        holed = {at: row for at, row in enumerate(rows) if ones_in_row[row] != self.lengths[row]}
        return dict(zip(holed, self._cut(mask, mask.array, 0, list(holed.values())), strict=True))

    def valid_mask(self) -> Array:
        return np.arange(self.size)[None] < self.offsets[-1]

    def size_of_part(self, total: int, trim: bool) -> int:
        if self.leader is not None:
            return self.leader.size_of_part(total, trim)
        return self.width.fit(total + self.spare) if trim or self.width == FREE else self.size

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        picked = list(rows)
        lengths, fill = self.lengths[picked], self.fill
        if isinstance(rows, range):
            index: Any = range(self.offsets[rows.start], self.offsets[rows.stop])
        else:
            index = runs(self.offsets[picked], lengths)
        size = self.size_of_part(len(index), trim)
        array = self.values.select(index, self.axis)
        if self.target is not None:
            starts = offsets_of(self.target.lengths[picked])
            shifts = np.repeat(starts[:-1] - self.target.offsets[picked], lengths)
            array, fill = shift_indices(self.values.compute, array, self.axis, shifts), int(starts[-1])
        extras = {}
        for role, source in self.extras.items():
            if role == "mask":
                extras[role] = _fill_up(source, source.select(index), 0, size, False)
            else:
                found = sample_index_of(lengths, size) if role == "sample_index" else lengths
                extras[role] = source.output.integers(
                    offsets_of(lengths) if role == "offsets" else found, None, source.dtype
                )
        return _fill_up(self.values, array, self.axis, size, fill), extras

    def carried_mask(self, value: Any) -> FieldView:
        return JoinedView(value, {}, 0, self.width, False, leader=self)

    def follower(self, value: Any) -> FieldView:
        return JoinedView(value, {}, self.axis, self.width, leader=self)


def _fill_up(source: BatchArray, array: Array, axis: int, size: int, fill: Any) -> Array:
    column = Column(
        Field([array], Destination()), source.compute, source.output, source.dtype, [array.shape], [0], [array]
    )
    return source.deliver(with_filler(column, array, axis, size, fill))
