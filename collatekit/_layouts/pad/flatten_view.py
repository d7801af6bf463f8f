"""The view of a field with a row for each sequence. It turns samples' numbers into those of their sequences' rows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from ..._backends import Array
from ..._base.errors import CollateError
from ..._base.offsets import Ints, offsets_of, runs
from ..batch_array import BatchArray
from ..blocks import Blocks
from ..index_dtype import host_indices
from ..like import Like
from ..view import FieldView, StackedView, Taken


class SequenceRowsView(FieldView):
    """A field whose `inner` view has `counts[i]` rows for sample `i`. `added_counts` is the batch's array of those."""

    def __init__(self, inner: Any, counts: Ints, added_counts: BatchArray | None = None) -> None:
        self.inner, self.counts, self.added_counts = inner, counts, added_counts
        self.count, self.offsets = len(counts), offsets_of(counts)
        if inner.count != self.offsets[-1] or counts.max(initial=0) > inner.count:
            raise CollateError(
                f"it has {inner.count} rows, but the counts add up to {sum(counts.tolist())} sequences.\n"
                "A flattened field, and an output that follows it, has a row for each sequence."
            )

    @property
    def has_rows_first(self) -> bool:
        return False

    def resolve(self, count: int | None) -> None:
        self.inner.resolve(self.inner.count)

    def _sequence_rows(self, rows: Sequence[int]) -> Sequence[int]:
        if isinstance(rows, range):
            return range(self.offsets[rows.start], self.offsets[rows.stop])
        return runs(self.offsets[list(rows)], self.counts[list(rows)]).tolist()

    def _by_sample(self, items: list[Any], rows: Sequence[int]) -> list[list[Any]]:
        """Group an item for each sequence of these samples into a list for each sample."""
        ends = accumulate(self.counts[list(rows)].tolist(), initial=0)
        return [items[start:stop] for start, stop in pairwise(ends)]

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return self._by_sample(self.inner.samples(self._sequence_rows(rows)), rows)

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        return self._holes_in("mask", rows)

    def padding_holes(self, rows: Sequence[int]) -> dict[int, Array]:
        return self._holes_in("padding_mask", rows)

    def _holes_in(self, role: str, rows: Sequence[int]) -> dict[int, Array]:
        """Return the masks of all sequences of each sample in which one has a hole."""
        has_hole = self.inner.holed_rows(role)
        if has_hole is None:
            return {}
        return {
            at: self.inner.cut_mask(role, range(self.offsets[row], self.offsets[row + 1]))
            for at, row in enumerate(rows)
            if has_hole[self.offsets[row] : self.offsets[row + 1]].any()
        }

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        values, extras = self.inner.take(self._sequence_rows(rows), trim)
        if self.added_counts is not None:
            extras["counts"] = self.added_counts.deliver(self.added_counts.select(rows))
        return values, extras

    def join(self, views: Sequence[Any]) -> Taken:
        values, extras = self.inner.join([view.inner for view in views])
        if self.added_counts is not None:
            extras["counts"] = Blocks([view.added_counts for view in views]).concat()
        return values, extras

    def has_other_entries(self, rows: int) -> bool:
        return self.inner.count == rows and bool((self.counts != 1).any())

    def require_lengths(self) -> None:
        self.inner.require_lengths()

    def require_no_guess(self) -> None:
        self.inner.require_no_guess()

    def valid_mask(self) -> Array:
        return self.inner.valid_mask()

    def follower(self, value: Any, like: Like | None) -> FieldView:
        if getattr(value, "ndim", None) != 1 and (like is None or like.axis != ()):
            return SequenceRowsView(self.inner.follower(value, like), self.counts)
        if like is not None and like.lengths is not None:
            raise CollateError("an output with one entry for each sequence has no lengths of its own.")
        return _EntriesView(StackedView(value), self.counts)


class _EntriesView(SequenceRowsView):
    """An output with one entry for each sequence, such as an embedding. A sample gets its entries as one array."""

    def samples(self, rows: Sequence[int]) -> list[Any]:
        ends = self.offsets.tolist()
        return self.inner.values.pieces((slice(ends[row], ends[row + 1]),) for row in rows)

    def follower(self, value: Any, like: Like | None) -> FieldView:
        return FieldView.follower(self, value, like)


def sequence_rows(inner: FieldView, counts: Any, index_dtype: str | None) -> SequenceRowsView:
    """Return the view of a flattened field, given the counts that the batch holds for it."""
    if counts is None:
        raise CollateError("the batch lacks its counts, which tell each sample's rows.\nKeep that key in the batch.")
    source = BatchArray(counts)
    if len(source.shape) != 1:
        raise CollateError(f"its counts have shape {source.shape}, but expected one for each sample.")
    return SequenceRowsView(inner, host_indices(source, "counts", index_dtype), source)
