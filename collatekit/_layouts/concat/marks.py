"""Joined fields whose marks take another form: `index_dtype`, `count_filler` and `index_column`.

A field's marks are the arrays that tell its samples apart: offsets, lengths and the sample index. All follow from the
lengths. So the values are joined and read back as those of any `Concat`, and only the marks are made here.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._backends import HOST, Array, Backend, memory
from ..._base.errors import CollateError
from ..._base.offsets import Ints, offsets_of
from ..batch_array import ALL, BatchArray
from ..index_dtype import first_unheld
from ..view import Taken
from .view import JoinedView

_NARROW = 6  # up to this many columns, a copy for each is quicker than a join, which goes row by row
MARK_ROLES = ("offsets", "lengths", "sample_index")
_NO_FILLER_ROW = "count_filler=True counts the filler in the row after the last sample, but there is none.\n"


class MarkOptions(NamedTuple):
    index_dtype: str | None
    count_filler: bool
    index_column: bool


def mark(role: str, lengths: Ints, size: int, output: Backend, dtype: str) -> Array:
    """Return the offsets, the lengths or the sample index of samples with these lengths, in a field of this size."""
    if role == "sample_index":
        return output.adopt(_owners(lengths, size, dtype, f"index_dtype {dtype}"), HOST, dtype)
    if role == "lengths":
        return output.adopt(_converted(lengths, dtype, f"index_dtype {dtype}", "length"), HOST, dtype, 0)
    return output.adopt(_converted(offsets_of(lengths), dtype, f"index_dtype {dtype}", "offset"), HOST, dtype)


def _owners(lengths: Ints, size: int, dtype: str, holder: str) -> Array:
    """Return each element's sample in this dtype. Filler gets the number of samples."""
    counts = np.concatenate([lengths, [size - np.add.reduce(lengths)]])
    (numbers,) = counts.nonzero()
    return _converted(numbers, dtype, holder, "sample index").repeat(counts[numbers])


def _converted(numbers: Ints, dtype: str, holder: str, name: str) -> Array:
    if (position := first_unheld(numbers, dtype)) is not None:
        raise CollateError(f"{holder} cannot hold the {name} {numbers.item(position)}.\nChoose a wider dtype.")
    return HOST.astype(numbers, dtype)


def with_filler_counted(lengths: Ints, size: int, row: int) -> Ints:
    """Return the lengths with the filler added to that of this row."""
    counted = lengths.copy()
    counted[row] += size - lengths.sum()
    return counted


def require_filler_row(count: int, row_count: int) -> None:
    if count == row_count:
        raise CollateError(f"{_NO_FILLER_ROW}Give the collator a rows= above the number of samples, {count}.")


def with_index_column(values: Array, lengths: Ints) -> Array:
    """Return joined `(N, k)` values with each element's sample in a new first column."""
    source = BatchArray(values)
    compute, dtype, shape = source.compute, source.dtype, source.shape
    if len(shape) != 2:
        raise CollateError(
            f"index_column=True needs samples of shape (n, k), but joined they are {shape}.\n"
            "If all samples may be empty lists, give the rule dtype= and shape=(None, k)."
        )
    owners = _owners(lengths, shape[0], dtype, f"index_column=True writes in the field's dtype, and {dtype}")
    view = compute.host_view(source.array)
    if view is None or shape[1] > _NARROW:
        return source.deliver(compute.concat([compute.adopt(owners[:, None], HOST, dtype), source.array], 1))
    block = memory.empty((shape[0], shape[1] + 1), view.dtype)
    for at, column in enumerate([owners, *view.T]):
        block[:, at] = column
    return source.output.adopt(block, HOST, dtype)


def _as_integers(source: BatchArray, name: str) -> Ints:
    found = source.host()
    with np.errstate(invalid="ignore"):  # a NaN is refused below
        integers = found.real.astype(np.int64)
    if (integers != found).any():
        raise CollateError(f"its {name} must be whole numbers.")
    return integers


class MarkedView(JoinedView):
    """The view of such a field. Its base sees the values and the marks that a plain `Concat` would have made."""

    def __init__(self, options: MarkOptions, value: Any, extras: dict[str, Any], *arguments: Any) -> None:
        self.options = options
        self.marks = {role: BatchArray(array) for role, array in extras.items() if role in MARK_ROLES}
        self.is_real: Any = None  # for each row, if a row mask tells. Without one, filler is a sample's data.
        plain = extras | {role: _as_integers(source, role) for role, source in self.marks.items()}
        if options.index_column:
            source = BatchArray(value)
            if len(source.shape) != 2 or not source.shape[1]:
                raise CollateError(f"shape {source.shape} has no index column.")
            column, value = source.pieces([(ALL, 0), (ALL, slice(1, source.shape[1]))])
            if not self.marks:
                plain["sample_index"] = _as_integers(BatchArray(column), "index column")
        super().__init__(value, plain, *arguments)

    def learn_row_mask(self, mask: Any) -> None:
        if self.options.count_filler:
            self.is_real = BatchArray(mask).host() != 0

    def _real_lengths(self, lengths: Ints) -> Ints:
        if self.is_real is None or self.is_real.shape != lengths.shape:  # the batch's view refuses such a mask
            return lengths
        return lengths * self.is_real

    def _size_for(self, total: int, trim: bool) -> int:
        if self.options.count_filler and self.is_real is None and total == self.width.fit(min(total, self.size)):
            return total  # the filler that other fields' indices point at is among these elements
        return super()._size_for(total, trim)

    def _marks(self, lengths: Ints, size: int) -> dict[str, Array]:
        return {}

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        picked = list(rows)
        return self._marked(super().take(rows, trim), self.lengths[picked], self._filler_rows()[picked])

    def join(self, views: Sequence[Any]) -> Taken:
        if not self.role:
            return super().join(views)
        lengths = np.concatenate([view.lengths for view in views])
        return self._marked(super().join(views), lengths, np.concatenate(list(map(MarkedView._filler_rows, views))))

    def _filler_rows(self) -> Any:
        """Return whether each row is known to be filler."""
        if self.is_real is None:
            return np.zeros(len(self.lengths), bool)
        return ~self.is_real

    def _marked(self, taken: Taken, lengths: Ints, is_filler: Any) -> Taken:
        values, extras = taken
        size = values.shape[self.axis]
        if self.options.count_filler and size > lengths.sum():
            row = int(np.flatnonzero(~is_filler).max(initial=-1)) + 1  # the filler lies behind all samples
            if row == len(lengths):
                raise CollateError(f"{_NO_FILLER_ROW}End the rows with one that the row mask hides, or collate anew.")
            lengths = with_filler_counted(lengths, size, row)
        if self.options.index_column:
            values = with_index_column(values, lengths)
        marks = {role: mark(role, lengths, size, source.output, source.dtype) for role, source in self.marks.items()}
        return values, marks | extras
