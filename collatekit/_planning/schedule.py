"""A sampler's epochs: the batches that each rank gets, and the position at which a run resumes."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import CollateError
from .._base.offsets import Ints, offsets_of, round_up
from .._base.options import integer
from . import state as states
from .by_length import Batches

_KIND = "TokenBatchSampler"


class Bookmark(NamedTuple):
    """A position in an epoch."""

    epoch: int = 0
    given: int = 0  # batches, of all ranks together
    earlier: tuple[tuple[int, int], ...] = ()  # the epoch's runs before the ranks changed: their ranks and batches


@dataclass
class Schedule:
    """The state that a sampler shares with its iterators."""

    settings: dict[str, Any]
    rank: int | None
    batches: Batches  # before any is cut for the ranks
    start: Bookmark  # of the next pass
    asked: int | None = None  # the epoch that `set_epoch` named, until a pass begins
    current: Pass | None = None

    @property
    def ranks(self) -> int:
        return int(self.settings["world_size"])

    @property
    def stride(self) -> int:
        """The batches of all ranks that pass for each batch of this process."""
        return 1 if self.rank is None else self.ranks

    def draw(self, at: Bookmark) -> tuple[Ints, Ints]:
        """Return the epoch's indices in order, and the start and stop of each batch that earlier runs left."""
        ranks = [count for count, _ in at.earlier] + [self.ranks]
        order, classes, sizes, bounds = self.batches
        middle = bounds.middle if bounds else halfway
        spans = split_evenly(spans_of(sizes), ranks[0], middle)
        if self.settings["shuffle"]:
            # A bit generator's stream is fixed across NumPy versions, so saved states keep their meaning.
            bits = np.random.PCG64([self.settings["seed"], at.epoch])
            order = order[np.lexsort((bits.random_raw(len(order)), classes))]
            spans = spans[np.argsort(bits.random_raw(len(spans)), kind="stable")]
        for (_, given), count in zip(at.earlier, ranks[1:], strict=True):
            spans = split_evenly(spans[given:], count, middle)
        return order, spans

    def save(self, at: Bookmark) -> dict[str, Any]:
        done, begun = divmod(at.given, self.ranks)
        earlier = list(map(list, at.earlier))
        return states.save(_KIND, dict(self.settings), epoch=at.epoch, done=done, begun=begun, earlier=earlier)

    def load(self, state: Mapping[str, Any]) -> None:
        """Make the next pass start at a saved position. Other ranks than the saved ones share out the rest anew."""
        states.check(state, _KIND, {name: value for name, value in self.settings.items() if name != "world_size"})
        if state["format"] <= 1:
            state = {**state, "begun": 0, "earlier": []}
        with states.reading("settings"):
            ranks = integer("world_size", state["settings"]["world_size"], 1)
        with states.reading("earlier"):
            earlier = tuple((integer("", count, 1), integer("", given, 0)) for count, given in state["earlier"])
        epoch, done, begun = (states.count_in(state, key) for key in ("epoch", "done", "begun"))
        at = Bookmark(epoch, done * ranks + begun, earlier)
        if ranks != self.ranks or (begun and self.rank is not None):
            at = Bookmark(epoch, 0, (*earlier, (ranks, at.given)) if at.given else earlier)
        is_over = at.given >= len(self.draw(at)[1])
        # A StatefulDataLoader loads only when it is iterated, which is after the loop's `set_epoch`.
        if is_over and self.asked is not None and self.asked > epoch:
            at = Bookmark(self.asked)
        self.start, self.current = at, None


class Pass(Iterator[list[int]]):
    """An iterator over one epoch. It claims its position at its first batch: loaders make iterators they never use."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.restart()

    def restart(self) -> None:
        """Go to the position at which the schedule's next pass starts."""
        self._start, self._given = self._schedule.start, self._schedule.start.given
        self._drawn: tuple[Ints, Ints] | None = None

    @property
    def has_begun(self) -> bool:
        return self._drawn is not None

    def __next__(self) -> list[int]:
        schedule = self._schedule
        if self._drawn is None:
            self._drawn = schedule.draw(self._start)
            schedule.start, schedule.asked = Bookmark(schedule.start.epoch), None
        order, spans = self._drawn
        if self._given >= len(spans):
            raise StopIteration
        start, stop = spans[self._given + (schedule.rank or 0)]
        self._given += schedule.stride
        return order[start:stop].tolist()

    def state_dict(self) -> dict[str, Any]:
        return self._schedule.save(self._start._replace(given=self._given))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._schedule.load(state)
        self.restart()
        self._schedule.current = self


def spans_of(sizes: Ints) -> Ints:
    """Return the start and stop of each batch, with all batches end to end."""
    offsets = offsets_of(sizes)
    return np.stack([offsets[:-1], offsets[1:]], 1)


def require_enough(batches: int, samples: int, ranks: int) -> int:
    """Return the number of batches rounded up to a multiple of the ranks, or raise if the samples are too few."""
    needed = round_up(batches, ranks)
    if needed > samples:
        raise CollateError(
            f"{samples} samples are too few: they need {batches} batches, and {ranks} ranks need "
            f"{needed} to get equally many.\nUse fewer ranks or more samples, or allow larger batches by "
            "max_tokens, max_rows, max_padding or fewer groups."
        )
    return needed


def halfway(start: int, stop: int) -> int:
    return (start + stop) // 2


def split_evenly(spans: Ints, ranks: int, middle: Callable[[int, int], int]) -> Ints:
    """Cut the largest batches at their `middle` until their number divides among the ranks. They keep their order."""
    more = require_enough(len(spans), int(np.diff(spans).sum()), ranks) - len(spans)
    if not more:
        return spans
    heap = sorted((start - stop, at, start) for at, (start, stop) in enumerate(spans.tolist()))
    for _ in range(more):
        size, at, start = heapq.heappop(heap)
        half = middle(start, start - size) - start
        heapq.heappush(heap, (-half, at, start))
        heapq.heappush(heap, (size + half, at, start + half))
    return np.array([(start, start - size) for size, _, start in sorted(heap, key=lambda each: each[1:])])
