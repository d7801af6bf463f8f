"""A per-token field of a packed batch, read back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray, host_integers
from .._arrays.blocks import Blocks
from .._backends import Array
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape, offsets_of, round_up
from .field import FieldView, Taken
from .like import Like, axes_of


class Segments:
    """Where the samples lie in packed rows, as their marks tell. `names` are the marks' keys, for errors."""

    def __init__(
        self, segment_ids: Any, sample_index: Any, shape: Shape, names: Sequence[str], align: int, wraps: bool
    ) -> None:
        self.align, self.wraps = align, wraps
        segments, self.index = host_integers(segment_ids, names[0]), host_integers(sample_index, names[1])
        if not segments.shape == self.index.shape == shape or len(shape) != 2:
            raise CollateError(f"{names[0]} and {names[1]} must have the shape of the packed rows, {shape}.")
        self.valid = segments > 0
        rows, starts = np.nonzero(self.valid & (np.diff(segments, axis=1, prepend=0) != 0))
        stops = np.nonzero(self.valid & (np.diff(segments, axis=1, append=0) != 0))[1] + 1
        owners = self.index[rows, starts]
        self.sample_count = int(owners.max(initial=-1)) + 1
        if len(np.unique(owners)) != self.sample_count:
            raise CollateError(f"{names[1]} skips samples.\nCut a packed batch with split, which renumbers them.")
        self.rows_are_samples = self.sample_count == shape[0] and np.array_equal(owners, rows)
        self.pieces = (owners, rows, starts, stops)

    @cached_property
    def windows(self) -> list[list[tuple[int, slice]]]:
        """Each sample's pieces. A sample that was cut fills whole rows in their order, and ends in a part of one.

        Only a wrapped one also begins in a part of a row.
        """
        owners, rows, starts, stops = self.pieces
        is_new = (np.diff(owners, prepend=-1) != 0) | (np.diff(rows, prepend=-1) != 0)  # a sample's first in a row
        stretch, lasts = np.cumsum(is_new) - 1, np.roll(is_new, -1)
        is_late, is_short = starts[is_new] > 0, round_up(stops[lasts], self.align) < self.index.shape[1]
        turns = np.where(is_late, 0, 1 + is_short) if self.wraps else is_late | is_short
        windows: list[list[tuple[int, slice]]] = [[] for _ in range(self.sample_count)]
        for owner, row, start, stop in np.stack(self.pieces, axis=1)[
            np.argsort(turns[stretch], kind="stable")
        ].tolist():
            windows[owner].append((row, slice(start, stop)))
        return windows

    def first_rows(self, samples: Sequence[int]) -> list[int]:
        return [self.windows[sample][0][0] for sample in samples]

    def renumbered(self, rows: Sequence[int]) -> tuple[list[int], Ints]:
        """The samples in these rows, and the rows' sample index among those. A row that comes again has them anew."""
        picked, seen, repeats = list(rows), Counter[int](), []
        for row in picked:
            repeats.append(seen[row])
            seen[row] += 1
        valid = self.valid[picked]
        owners = self.index[picked] + np.array(repeats, np.int64)[:, None] * self.sample_count
        kept = np.unique(owners[valid])
        return (kept % max(self.sample_count, 1)).tolist(), np.where(valid, np.searchsorted(kept, owners), len(kept))

    def samples_in(self, rows: Sequence[int]) -> list[int]:
        return self.renumbered(rows)[0]

    def in_order(self, rows: Sequence[int]) -> Sequence[int]:
        """Only their order tells the whole-row pieces of a split sample apart, so they keep it."""
        if isinstance(rows, range):
            return rows
        found = np.array(rows, np.int64)
        last = max(-self.align, -self.index.shape[1])
        whole = self.valid[found, last] & (self.index[found, 0] == self.index[found, last])
        places, owners = np.flatnonzero(whole), self.index[found[whole], 0]
        found[places[np.argsort(owners, kind="stable")]] = found[places[np.lexsort((found[whole], owners))]]
        return found.tolist()


class TokenView(FieldView):
    def __init__(self, value: Any, shape: Shape) -> None:
        self.values = BatchArray(value)
        if self.values.shape[:2] != shape:
            raise CollateError(f"shape {self.values.shape}, but the rows of tokens are {shape}.")

    @property
    def has_rows_first(self) -> bool:
        return False


def require_token_axis(like: Like | None) -> None:
    if axes_of(like, (0,)) != (0,):
        raise CollateError(
            "an output of flattened or packed rows has its tokens on axis 0 of a sample.\nLeave axis= out."
        )


class PackedView(TokenView):
    """`samples` counts samples, and `take` packed rows."""

    def __init__(self, value: Any, marks: dict[str, Any], segments: Segments) -> None:
        super().__init__(value, segments.index.shape)
        self.marks = {role: BatchArray(array) for role, array in marks.items()}
        self.segments = segments
        for role, mark in self.marks.items():
            if mark.shape != segments.index.shape:
                raise CollateError(
                    f"its {role} have shape {mark.shape}, but the packed rows are {segments.index.shape}."
                )

    def samples(self, rows: Sequence[int]) -> list[Any]:
        values, samples = self.values, []
        for sample in rows:
            pieces = [values.compute.slice(values.array, window) for window in self.segments.windows[sample]]
            samples.append(pieces[0] if len(pieces) == 1 else values.compute.concat(pieces))
        return values.deliver_each(samples)

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        marks = {}
        for role, mark in self.marks.items():
            if role == "sample_index":
                marks[role] = mark.output.integers(self.segments.renumbered(rows)[1], None, mark.dtype)
            else:
                marks[role] = mark.deliver(mark.select(rows))
        return self.values.deliver(self.values.select(rows)), marks

    def valid_mask(self) -> Array:
        return self.segments.valid

    def join(self, views: Sequence[PackedView]) -> Taken:
        marks = {role: Blocks([view.marks[role] for view in views]).concat() for role in self.marks}
        if mark := self.marks.get("sample_index"):
            starts = offsets_of(np.array([view.segments.sample_count for view in views]))
            index = [
                np.where(view.segments.valid, view.segments.index + start, starts[-1])
                for view, start in zip(views, starts, strict=False)
            ]
            marks["sample_index"] = mark.output.integers(np.concatenate(index), None, mark.dtype)
        return Blocks([view.values for view in views]).concat(), marks

    def with_fill(self, value: Any, fill: Any) -> FieldView:
        return PackedView(value, {}, self.segments)

    def follower(self, value: Any, like: Like | None) -> FieldView:
        require_token_axis(like)
        if like and like.lengths is not None:
            raise CollateError("an output of packed rows has an entry for each token.\nLeave Like's lengths= out.")
        return PackedView(value, {}, self.segments)
