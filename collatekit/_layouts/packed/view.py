"""The view of a per-token field in packed rows, and where the samples lie in those rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._backends import Array
from ..._base.errors import CollateError
from ..._base.offsets import Ints, Shape, offsets_of, round_up, runs
from ..batch_array import BatchArray, host_integers
from ..blocks import Blocks
from ..like import Like, axes_of, own_lengths
from ..view import FieldView, Taken


class _Stretches(NamedTuple):
    """Each sample's part of each row, in the order of the rows. It may hold several pieces, one for each document."""

    owner: Ints
    row: Ints
    start: Ints
    turn: Ints  # a sample's stretches are read by their turn, and then by their row
    of_piece: Ints


class Segments:
    """Where the samples lie in packed rows, by their segment ids and sample index. Errors call those by `names`."""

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
        self.pieces = (owners, rows, starts, stops)  # of each segment, in the order of the rows

    @cached_property
    def _stretches(self) -> _Stretches:
        """The samples' parts in each row, with the order in which to read them.

        A sample that was cut fills whole rows in their order, and ends in a part of one. Only a wrapped one also begins
        in a part of a row.
        """
        owners, rows, starts, stops = self.pieces
        is_new = (np.diff(owners, prepend=-1) != 0) | (np.diff(rows, prepend=-1) != 0)  # a sample's first in a row
        is_late = starts[is_new] > 0
        is_short = round_up(stops[np.roll(is_new, -1)], self.align) < self.index.shape[1]
        turns = np.where(is_late, 0, 1 + is_short) if self.wraps else (is_late | is_short).astype(np.int64)
        return _Stretches(owners[is_new], rows[is_new], starts[is_new], turns, np.cumsum(is_new) - 1)

    @cached_property
    def _stretch_order(self) -> tuple[Ints, Ints, Ints]:
        """Each row's number of stretches and its first one, and each stretch's rank by sample and then by its tokens.

        It is kept, or a split would sort the whole batch for each part.
        """
        stretches = self._stretches
        counts = np.bincount(stretches.row, minlength=len(self.index))
        return counts, offsets_of(counts), np.lexsort((stretches.turn, stretches.owner)).argsort()

    @cached_property
    def pieces_of(self) -> list[list[int]]:
        """Each sample's pieces in their order, by their numbers in `pieces`."""
        stretches, owners = self._stretches, self.pieces[0].tolist()
        found: list[list[int]] = [[] for _ in range(self.sample_count)]
        for piece in np.argsort(stretches.turn[stretches.of_piece], kind="stable").tolist():
            found[owners[piece]].append(piece)
        return found

    def first_rows(self, samples: Sequence[int]) -> list[int]:
        return [self.pieces[1].item(self.pieces_of[sample][0]) for sample in samples]

    def renumbered(self, rows: Sequence[int]) -> tuple[list[int], Ints]:
        """Return the samples in a batch of these rows, by their numbers in this batch, and its new sample index.

        A repeated row counts as new samples. So does a part of a sample that would not be read right after the part
        before it.
        """
        picked, seen, repeats = list(rows), Counter[int](), []
        for row in picked:
            repeats.append(seen[row])
            seen[row] += 1
        stretches, (counts, offsets, ranks) = self._stretches, self._stretch_order
        chosen, new_rows = runs(offsets[picked], counts[picked]), np.arange(len(picked)).repeat(counts[picked])
        copies = np.array(repeats, np.int64)[new_rows]

        order = np.lexsort((ranks[chosen], copies))
        ordered = chosen[order]
        is_next = (
            (np.diff(copies[order]) == 0) & (np.diff(stretches.owner[ordered]) == 0) & (np.diff(ranks[ordered]) == 1)
        )
        is_read_next = (np.diff(stretches.turn[ordered]) > 0) | (np.diff(new_rows[order]) > 0)
        is_first = np.append(True, ~(is_next & is_read_next))[: len(order)]

        firsts = order[is_first]  # of each new sample
        owners = stretches.owner[chosen[firsts]]
        numbering = np.lexsort((new_rows[firsts], owners, copies[firsts]))
        numbers = np.full(len(order) + 1, len(firsts))
        numbers[order] = numbering.argsort()[np.cumsum(is_first) - 1]

        valid = self.valid[picked]
        begins = np.zeros(valid.shape, bool)
        begins[new_rows, stretches.start[chosen]] = True
        index = numbers[np.cumsum(begins).reshape(valid.shape) - 1]
        return owners[numbering].tolist(), np.where(valid, index, len(firsts))

    def samples_in(self, rows: Sequence[int]) -> list[int]:
        return self.renumbered(rows)[0]


class TokenView(FieldView):
    """The base of the views of per-token fields, whose rows are not samples."""

    def __init__(self, value: Any, shape: Shape) -> None:
        self.values = BatchArray(value)
        if self.values.shape[:2] != shape:
            problem = f"shape {self.values.shape}, but the rows of tokens are {shape}."
            if self.values.shape[:2] == (shape[0], shape[1] - 1):
                problem += "\nFor an output that leaves out each last token, give its Like lengths=lambda n: n - 1."
            raise CollateError(problem)

    @property
    def has_rows_first(self) -> bool:
        return False


def require_token_axis(like: Like | None) -> None:
    if like is not None and like.axis == ():
        raise CollateError(
            "an entry for a whole row of documents belongs to no one sample.\nReturn one for each token."
        )
    if axes_of(like, (0,)) != (0,):
        raise CollateError(
            "an output of flattened or packed rows has its tokens on axis 0 of a sample.\nLeave axis= out."
        )


def shortfall_of(output: Any, width: int, token_counts: Ints, lengths: Ints) -> int:
    """Return how much narrower an output is than its rows of tokens. Its entries begin where each document does."""
    shape = BatchArray(output).shape
    if (
        len(shape) < 2
        or (shortfall := width - shape[1]) < 0
        or (lengths > np.maximum(token_counts - shortfall, 0)).any()
    ):
        raise CollateError(
            f"shape {shape}, but the rows have {width} tokens, and Like's lengths do not fit it.\n"
            "A document's entries begin where its tokens do. An output that is k narrower has at most n - k of them "
            "for n tokens."
        )
    return shortfall


class PackedView(TokenView):
    """The view of a per-token field in packed rows. `samples` takes indices of samples, and `take` those of rows."""

    def __init__(self, value: Any, marks: dict[str, Any], segments: Segments, lengths: Ints | None = None) -> None:
        """Take `lengths`, one for each piece, for an output that has fewer entries than tokens."""
        _, _, starts, self.stops = segments.pieces
        row_count, width = segments.index.shape
        if lengths is not None:
            width -= shortfall_of(value, width, self.stops - starts, lengths)
            self.stops = starts + lengths
        super().__init__(value, (row_count, width))
        self.marks = {role: BatchArray(array) for role, array in marks.items()}
        self.segments = segments
        for role, mark in self.marks.items():
            if mark.shape != segments.index.shape:
                raise CollateError(
                    f"its {role} have shape {mark.shape}, but the packed rows are {segments.index.shape}."
                )

    def samples(self, rows: Sequence[int]) -> list[Any]:
        values, samples = self.values, []
        _, piece_rows, starts, _ = self.segments.pieces
        windows = list(zip(piece_rows.tolist(), map(slice, starts.tolist(), self.stops.tolist()), strict=True))
        for sample in rows:
            pieces = [values.compute.slice(values.array, windows[piece]) for piece in self.segments.pieces_of[sample]]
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

    def has_other_entries(self, rows: int) -> bool:
        return len(self.segments.index) == rows and not self.segments.rows_are_samples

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
        if like is None or like.lengths is None:
            return PackedView(value, {}, self.segments)
        owners, _, starts, stops = self.segments.pieces
        if not callable(like.lengths) and len(owners) > self.segments.sample_count:
            raise CollateError(
                "a sample lies in several pieces.\nGive Like's lengths= as a function of a piece's length."
            )
        led = (stops - starts)[:, None]
        lengths = own_lengths(like.lengths, lambda: led, led.shape)[:, 0]
        return PackedView(value, {}, self.segments, lengths if callable(like.lengths) else lengths[owners])
