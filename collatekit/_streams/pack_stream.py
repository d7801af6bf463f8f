"""Packing an iterable, batch by batch."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from .._base.offsets import round_up
from .._planning import state as states
from .._planning.bins import Groups, group
from .._planning.pieces import Packer, Pieces, Plan
from .._workers.handover import hand_over
from .source import SampleEdit
from .stream import NOTHING, Numbered, Stream

_LOOKAHEAD = 4  # steps

# A sample's number, and the start and length of its rest. Of the newest sample, that may be more than a row.
Piece = tuple[int, int, int]


class Feed(Protocol):
    """How a recipe reads and collates a stream's samples."""

    packer: Packer
    rows: int
    settings: dict[str, Any]
    edit: SampleEdit | None
    rename: Callable[[Any], Any]

    def measure(self, sample: Any) -> tuple[int, bool]:
        """Return the sample's length as given, and whether that is sure to be its packed length. Never raise."""

    def length(self, sample: Any, number: int) -> int:
        """Return the sample's packed length, or raise the sample's error."""

    def sliceable(self, sample: Any) -> Any:
        """Return the sample in a form that `window` can slice cheaply."""

    def window(self, sample: Any, number: int, start: int, stop: int) -> tuple[Any, int]:
        """Return a sample that holds at least the tokens `start:stop`, and the index of its first token."""

    def collate(self, samples: list[Any], plan: Plan | None, numbers: list[int]) -> Any:
        """Pack the samples as planned. Without a plan, use as many rows as they need."""

    def empty_batch(self, like: Any) -> Any:
        """Return a batch of padding alone, with the fields of the sample `like`."""


class PackStream(Stream):
    """The iterator that `Pack.stream` and the text recipes' `stream` return."""

    kind = "Pack.stream"

    def __init__(self, feed: Feed, samples: Iterable[Any], rank: int, world_size: int, source_state: bool) -> None:
        super().__init__(samples, rank, world_size, source_state, feed.edit)
        self._last_steps = [feed.rename]  # what becomes of each batch
        self._feed, self._packer, self._rows = feed, feed.packer, feed.rows * self._ranks
        self._keeps_all = self._packer.overflow == "split" or self._packer.wraps
        self._waiting: list[Piece] = []  # oldest first
        self._long: set[int] = set()  # the waiting samples that may be cut

    def _step(self) -> Any:
        self._top_up()
        if not self._waiting:
            self._commit()
            raise StopIteration
        rows, rest = self._wrap_rows() if self._packer.wraps else self._choose_rows()
        own = rows[self._rank :: self._ranks]
        if dropped := self._position.dropped:
            own = [kept for row in own if (kept := [piece for piece in row if piece[0] not in dropped])]
        # A rank with no rows gives a batch of padding, so that the ranks stay in step.
        batch = hand_over(self._batch_of, own) if own or self._ranks > 1 else NOTHING
        gone = {piece[0] for row in rows for piece in row}.difference([piece[0] for piece in rest])
        self._waiting = rest
        self._long -= gone
        self._commit(gone)
        return batch

    def _then(self, function: Callable[[Any], Any]) -> Self:
        """Have this stream give `function(batch)`. If that raises, the position stays before the batch."""
        self._last_steps.append(function)
        return self

    def _batch_of(self, rows: list[list[Piece]]) -> Any:
        """Return this rank's batch. If a sample makes it fail, drop that sample and raise its error."""
        try:
            batch = self._assemble(rows) if rows else self._empty_batch()
        except Exception as failure:
            self._drop_bad_sample({piece[0] for row in rows for piece in row}, failure)
            raise
        for step in self._last_steps:
            batch = step(batch)
        return batch

    def _empty_batch(self) -> Any:
        """Return a batch of padding, with the fields of a good sample."""
        admitted = [(number, sample) for number, sample in self._source.held.items() if number < self._taken]
        known = [*filter(None, [self._first]), *admitted]
        good = next((each for each in known if not self._error_of([each])), known[0])
        return self._feed.empty_batch(good[1])

    def _digest(self, sample: Any) -> int:
        return self._feed.measure(sample)[0]

    def _admit(self, numbers: Iterable[int], digests: list[int]) -> None:
        pack, feed, held, edited = self._packer, self._feed, self._source.held, self._source.edited
        for number in numbers:
            digest, is_sure = feed.measure(edited(number))
            fits = is_sure and 0 < digest <= pack.capacity
            size = digest if fits else feed.length(held[number], number)
            if pack.wraps or not fits:
                held[number] = feed.sliceable(held[number])
                self._long.add(number)
            self._waiting.append((number, 0, size if fits or self._keeps_all else min(size, pack.capacity)))
            digests.append(digest)

    def _top_up(self) -> None:
        """Read samples until enough tokens wait to fill the rows of the next few steps."""
        pack, waiting, take = self._packer, self._waiting, self._take
        capacity, ahead = pack.capacity, _LOOKAHEAD * self._rows
        most = sys.maxsize if pack.wraps else capacity  # the most tokens that one piece counts for
        room = ahead * capacity - sum([length if length < most else most for _, _, length in waiting])
        most_pieces = ahead * (pack.max_segments or capacity)
        while room > 0 and len(waiting) < most_pieces:
            if waiting and waiting[-1][2] > most:
                number, start, length = waiting.pop()
                waiting += [(number, start, capacity), (number, start + capacity, length - capacity)]
            elif not take(1):
                return
            length = waiting[-1][2]
            room -= length if length < most else most

    def _wrap_rows(self) -> tuple[list[list[Piece]], list[Piece]]:
        """Fill the next step's rows in order, cutting at each row's end. Return them and the pieces left waiting."""
        capacity, align, waiting = self._packer.capacity, self._packer.align, deque(self._waiting)
        rows: list[list[Piece]] = []
        while waiting and len(rows) < self._rows:
            rows.append([])
            room = capacity
            while waiting and room:
                number, start, length = waiting.popleft()
                if length > room:
                    waiting.appendleft((number, start + room, length - room))
                rows[-1].append((number, start, min(length, room)))
                room -= min(round_up(length, align), room)
        return rows, list(waiting)

    def _choose_rows(self) -> tuple[list[list[Piece]], list[Piece]]:
        """Pack the waiting pieces, and return the next step's rows and the pieces left waiting."""
        pack, waiting = self._packer, self._waiting
        ready = waiting[:-1] if waiting[-1][2] > pack.capacity else waiting
        lengths = np.array([piece[2] for piece in ready])
        groups = group(round_up(lengths, pack.align), pack.capacity, pack.strategy, pack.max_segments)
        order, offsets = groups.order, groups.offsets
        oldest, filled = np.minimum.reduceat(order, offsets[:-1]), np.add.reduceat(lengths[order], offsets[:-1])
        by_need = np.argsort(oldest) if pack.strategy == "sequential" else np.lexsort((oldest, -filled, oldest > 0))
        members, ends = order.tolist(), offsets.tolist()
        rows = [members[ends[row] : ends[row + 1]] for row in sorted(by_need[: self._rows].tolist(), key=oldest.item)]
        chosen = {at for row in rows for at in row}
        if self._long:  # a split sample's pieces leave in their order
            for at in sorted(chosen):
                if at and at - 1 not in chosen and ready[at - 1][0] == ready[at][0]:
                    chosen.remove(at)
        pieces = [kept for row in rows if (kept := [ready[at] for at in row if at in chosen])]
        return pieces, [piece for at, piece in enumerate(waiting) if at not in chosen]

    def _assemble(self, rows: list[list[Piece]]) -> Any:
        """Collate these rows of pieces into a batch."""
        pieces, held = [piece for row in rows for piece in row], self._source.held
        sources, starts, lengths = (np.array(each) for each in zip(*pieces, strict=True))
        numbers = sorted({piece[0] for piece in pieces})
        samples = [held[number] for number in numbers]
        owners = np.array(numbers).searchsorted(sources)
        if cut := self._long.intersection(numbers):  # so that a long sample is not read again and again
            lows, highs = np.full(len(numbers), sys.maxsize), np.zeros(len(numbers), np.int64)
            np.minimum.at(lows, owners, starts)
            np.maximum.at(highs, owners, starts + lengths)
            for at, number in enumerate(numbers):
                if number in cut:
                    samples[at], lows[at] = self._feed.window(samples[at], number, lows.item(at), highs.item(at))
            starts = starts - lows[owners]
        groups = Groups(np.arange(len(pieces)), np.array(list(map(len, rows))))
        return self._feed.collate(samples, (Pieces(owners, starts, lengths), groups), numbers)

    def _collate_alone(self, samples: Sequence[Numbered]) -> Any:
        return self._feed.collate([sample for _, sample in samples], None, [number for number, _ in samples])

    def _plan(self) -> tuple[Piece, ...]:
        return tuple(self._waiting)

    def _rewind(self, plan: Sequence[Piece] | None) -> None:
        self._waiting, held = list(plan or ()), self._source.held
        self._long = {piece[0] for piece in self._waiting}
        lengths = {number: self._feed.length(held[number], number) for number in self._long}
        if not all(0 < length <= lengths[number] - start for number, start, length in self._waiting) or (
            not self._packer.wraps and any(length > self._packer.capacity for _, _, length in self._waiting[:-1])
        ):
            raise states.damaged("waiting")
        held.update({number: self._feed.sliceable(held[number]) for number in self._long})

    def _settings(self) -> dict[str, Any]:
        capacity, strategy, overflow, max_segments, align, _ = self._packer
        return {
            "length": capacity,
            "rows": self._feed.rows,
            "strategy": strategy,
            "overflow": overflow,
            "max_segments": max_segments,
            "align": None if align == 1 else align,
            **self._feed.settings,
        }

    def _save(self, plan: Sequence[Piece] | None, waiting: list[int]) -> dict[str, Any]:
        return {"waiting": list(map(list, plan or ()))}

    def _load(self, state: Mapping[str, Any]) -> tuple[Any, set[int]]:
        with states.reading("waiting"):
            pieces = [(number, start, length) for number, start, length in map(states.counts, state["waiting"])]
        return pieces, {piece[0] for piece in pieces}
