"""Packing an iterable, batch by batch."""

from __future__ import annotations

import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from .._arrays.batch_array import BatchArray
from .._base.errors import CollateError
from .._base.offsets import round_up
from .._base.options import integer
from .._columns.destination import Destination
from .._columns.field import Field, iterate
from .._columns.gathering import read_arrays, refuse_unfaithful
from .._rules import Rule
from .._tree import is_array
from .._workers.handover import hand_over
from . import state as states
from .bins import Groups, group
from .pieces import Packer, Pieces

_LOOKAHEAD = 4  # batches
_KIND = "Pack.stream"


class _Piece(NamedTuple):
    """The rest of a sample, from `start`. Of the newest sample, that may be more than a row."""

    number: int
    start: int
    length: int


class PackStream(Iterator[Any]):
    def __init__(
        self,
        packer: Packer,
        rows: int,
        rules: Mapping[Any, Rule],
        uncut: Sequence[Any],
        collate: Callable[..., Any],
        samples: Iterable[Any],
    ) -> None:
        """`rules` are those of the packed fields. A sample with a field of `uncut` must fit a row.

        `collate` takes samples, their plan, and their indices.
        """
        self._packer, self._rows, self._keys, self._uncut, self._collate = packer, rows, list(rules), uncut, collate
        self._required = [key for key, rule in rules.items() if not rule.optional]
        self._source = iterate(samples)
        self._taken = 0
        self._checksum = 0  # of the lengths of all that was taken
        self._waiting: list[_Piece] = []  # oldest first
        self._samples: dict[int, Any] = {}

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._top_up()
        if not self._waiting:
            raise StopIteration
        rows, rest = self._wrap_rows() if self._packer.wraps else self._choose_rows()
        batch = hand_over(self._assemble, rows)
        self._waiting = rest
        self._samples = {piece.number: self._samples[piece.number] for piece in self._waiting}
        return batch

    def _lengths(self, sample: Any) -> dict[Any, int]:
        fields = sample if isinstance(sample, Mapping) else {self._keys[0]: sample}
        found: dict[Any, Any] = {key: fields.get(key) for key in self._keys}
        return {
            key: value.shape[0] if is_array(value) else len(value)
            for key, value in found.items()
            if (value.ndim if is_array(value) else isinstance(value, Sized))
        }

    def _sliceable(self, sample: Any) -> Any:
        """The sample with lists for its deques, which would be walked from their start for each piece."""
        if not isinstance(sample, Mapping):
            return list(sample) if isinstance(sample, deque) else sample
        lists = {key: list(sample[key]) for key in self._keys if isinstance(sample.get(key), deque)}
        return {**sample, **lists} if lists else sample

    def _note(self, sample: Any) -> dict[Any, int]:
        lengths = self._lengths(sample)
        self._taken += 1
        self._checksum = zlib.crc32(b"%d," % max(lengths.values(), default=0), self._checksum)
        return lengths

    def _top_up(self) -> None:
        pack, waiting = self._packer, self._waiting
        capacity, ahead = pack.capacity, _LOOKAHEAD * self._rows
        most = sys.maxsize if pack.wraps else capacity  # that a piece counts for
        tokens = sum(min(piece.length, most) for piece in waiting)
        while tokens < ahead * capacity and len(waiting) < ahead * (pack.max_segments or capacity):
            if waiting and waiting[-1].length > capacity and not pack.wraps:
                number, start, length = waiting.pop()
                waiting += [
                    _Piece(number, start, capacity),
                    _Piece(number, start + capacity, length - capacity),
                ]
            elif not self._take():
                return
            tokens += min(waiting[-1].length, most)

    def _take(self) -> bool:
        """Let the source's next sample wait. After an error for a bad one, the stream can go on without it."""
        for sample in islice(self._source, 1):
            pack, number = self._packer, self._taken
            lengths = self._note(sample)
            length = max(lengths.values(), default=0)
            if len(set(lengths.values())) != 1 or not all(key in lengths for key in self._required):
                self._collate([sample], None, [number])  # raises, as for any batch
            field = Field([sample], Destination(), (self._required[0],), [number])
            pack.check_length(length, field, 0)
            for key in self._uncut if length > pack.capacity and isinstance(sample, Mapping) else ():
                if sample.get(key) is not None and len(sample[key]):
                    problem = "the sample is longer than a row, and has placeholders.\nUse longer rows."
                    raise CollateError(problem, path=(key,), sample=number)
            self._samples[number] = self._sliceable(sample)
            self._waiting.append(
                _Piece(number, 0, length if pack.overflow == "split" or pack.wraps else min(length, pack.capacity))
            )
            return True
        return False

    def _wrap_rows(self) -> tuple[list[list[_Piece]], list[_Piece]]:
        capacity, align, waiting = self._packer.capacity, self._packer.align, deque(self._waiting)
        rows: list[list[_Piece]] = []
        while waiting and len(rows) < self._rows:
            rows.append([])
            room = capacity
            while waiting and room:
                number, start, length = waiting.popleft()
                if length > room:
                    waiting.appendleft(_Piece(number, start + room, length - room))
                rows[-1].append(_Piece(number, start, min(length, room)))
                room -= min(length + -length % align, room)
        return rows, list(waiting)

    def _choose_rows(self) -> tuple[list[list[_Piece]], list[_Piece]]:
        """The next batch's, and what goes on waiting."""
        pack = self._packer
        ready = [piece for piece in self._waiting if piece.length <= pack.capacity]
        groups = group(
            round_up(np.array([piece.length for piece in ready]), pack.align),
            pack.capacity,
            pack.strategy,
            pack.max_segments,
        )
        oldest = np.minimum.reduceat(groups.order, groups.offsets[:-1])
        filled = np.add.reduceat(np.array([ready[at].length for at in groups.order]), groups.offsets[:-1])
        by_need = np.argsort(oldest) if pack.strategy == "sequential" else np.lexsort((oldest, -filled, oldest > 0))
        rows = [groups[row] for row in sorted(by_need[: self._rows].tolist(), key=oldest.item)]
        chosen = {at for row in rows for at in row}
        for at in sorted(chosen):  # a split sample's pieces leave in their order
            if at and at - 1 not in chosen and ready[at - 1].number == ready[at].number:
                chosen.remove(at)
        gone = {ready[at] for at in chosen}
        pieces = [kept for row in rows if (kept := [ready[at] for at in row if at in chosen])]
        return pieces, [piece for piece in self._waiting if piece not in gone]

    def _assemble(self, rows: list[list[_Piece]]) -> Any:
        pieces = np.array([piece for row in rows for piece in row])
        spans: dict[int, slice] = {}
        for number, start, length in sorted(pieces.tolist()):
            spans[number] = slice(spans[number].start if number in spans else start, start + length)
        samples = [self._window(number, span) for number, span in spans.items()]
        owners = np.searchsorted(list(spans), pieces[:, 0])
        starts = pieces[:, 1] - np.array([span.start for span in spans.values()])[owners]
        groups = Groups(np.arange(len(pieces)), np.array(list(map(len, rows))))
        return self._collate(samples, (Pieces(owners, starts, pieces[:, 2]), groups), list(spans))

    def _window(self, number: int, span: slice) -> Any:
        """The sample with only the tokens that this batch takes, so that a long one is not read again and again."""
        sample = self._samples[number]
        lengths = self._lengths(sample)
        if span == slice(0, max(lengths.values())):
            return sample
        if not isinstance(sample, Mapping):
            return _sliced(sample, span, self._keys[0], number)
        return {key: _sliced(value, span, key, number) if key in lengths else value for key, value in sample.items()}

    def _settings(self) -> dict[str, Any]:
        capacity, strategy, overflow, max_segments, align, _ = self._packer
        settings = {"length": capacity, "rows": self._rows, "strategy": strategy, "overflow": overflow}
        settings |= {"max_segments": max_segments, "fields": sorted(map(str, self._keys))}
        return settings | {"align": None if align == 1 else align}

    def state_dict(self) -> dict[str, Any]:
        """The stream's place, as plain data that holds no sample."""
        waiting = list(map(list, self._waiting))
        return states.save(1, _KIND, self._settings(), taken=self._taken, checksum=self._checksum, waiting=waiting)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Read the source up to a saved place, keeping the samples that were waiting."""
        states.check(state, _KIND, self._settings())
        if self._taken:
            raise CollateError("this stream has begun.\nLoad the state into a new one, with the source at its start.")
        taken, checksum = states.count_in(state, "taken"), states.count_in(state, "checksum")
        try:
            waiting = [_Piece(*[integer("waiting", each, 0) for each in piece]) for piece in state["waiting"]]
        except (KeyError, TypeError, CollateError):
            raise states.damaged("waiting") from None
        wanted = {piece.number for piece in waiting}
        for sample in islice(self._source, min(taken, sys.maxsize)):
            if self._taken in wanted:
                self._samples[self._taken] = self._sliceable(sample)
            self._note(sample)
        if (self._taken, self._checksum) != (taken, checksum):
            raise CollateError(
                f"the state was saved for other lengths: the source's first {taken} samples are not "
                "those that the stream had taken.\nGive it the same source, in the same order, from its start."
            )
        for number, start, length in waiting:
            if (
                number not in self._samples
                or not 0 < length <= max(self._lengths(self._samples[number]).values(), default=0) - start
            ):
                raise states.damaged("waiting")
        self._waiting = waiting


def _sliced(value: Any, span: slice, key: Any, number: int) -> Any:
    if isinstance(value, Sequence):
        return value[span]
    field = Field([value], Destination(), (key,), [number])
    refuse_unfaithful(field)
    return BatchArray(value if is_array(value) else read_arrays(field).as_parts()[0]).pieces([(span,)])[0]
