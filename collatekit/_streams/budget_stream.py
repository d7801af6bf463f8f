"""Batches under a budget, from a source whose sizes are not known ahead."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from .._base.errors import CollateError, name_sample, renumber
from .._base.options import flag, integer, optional_integer
from .._base.warn import warn
from .._collator.draws import calls_of, count_from
from .._collator.inside import seeded_recipes_in
from .._planning import state as states
from .._planning.budget import as_size, capped_middle, limits_of, padding_cap
from .._planning.labels import as_label
from .._planning.schedule import halfway, spans_of, split_evenly
from .pools import CappedPool, Entry, GroupedPools, PaddedPool, Pool
from .stream import NOTHING, Numbered, Stream

_PATIENCE = 2  # with a seed, a sample that has waited for this many buffers of others goes next
_SHORT = 997  # a short digest is quicker to add to the checksum


def batch_by_budget(
    samples: Iterable[Any],
    size: Callable[[Any], Any],
    budget: float | tuple[float, ...],
    *,
    collate: Callable[[list[Any]], Any] = list,
    padded: bool = True,
    buffer: int = 4096,
    max_rows: int | None = None,
    seed: int | None = None,
    rank: int = 0,
    world_size: int = 1,
    source_state: bool = False,
    group: Callable[[Any], Any] | None = None,
    max_padding: float | None = None,
) -> BudgetStream:
    """An iterator of batches that each cost at most `budget`, from any iterable, in bounded memory.

    `state_dict()` saves its position, and `load_state_dict(state)` resumes a new one.

    Args:
        samples: The source. Every rank is given the same one.
        size: Gives a sample's size: a number, such as tokens or seconds, or a tuple, such as nodes and edges.
        budget: A number, or a tuple with a limit for each part of a size.
        collate: Makes a batch of a list of samples.
        padded: A batch costs its rows times its largest size. If False, it costs the sum of its sizes.
        buffer: The most samples that wait beside the batches being built. With 0 they keep their order.
        max_rows: The most samples in a batch.
        seed: Begin each batch with a sample drawn from those that wait, and not with the oldest.
        rank: This process, from 0.
        world_size: The number of processes. Each sample goes to one, and all get equally many batches.
        source_state: Save and load the source's own state, and so read little of it again.
        group: Gives a sample's label, such as its language or its aspect ratio. A batch holds one label.
        max_padding: The greatest share of a batch that may be padding. It holds for each part of a size.

    Examples:
        >>> list(ck.batch_by_budget(["a", "bbbb", "cc", "ddd", "e"], size=len, budget=8))
        [['a', 'cc', 'e'], ['bbbb', 'ddd']]
    """
    if not callable(size) or not callable(collate):
        raise CollateError(f"size and collate must be functions, but are {size!r} and {collate!r}.")
    if group is not None and not callable(group):
        raise CollateError(f"group must be a function that gives a sample's label, but is {group!r:.100}.")
    options = {
        "budget": as_size(budget),
        "padded": flag("padded", padded),
        "buffer": integer("buffer", buffer, 0),
        "max_rows": optional_integer("max_rows", max_rows, 1),
        "seed": optional_integer("seed", seed, 0),
        "max_padding": padding_cap(max_padding),
    }
    limits_of(budget)
    if max_padding is not None and not padded:
        raise CollateError("padded=False gives batches with no padding to cap.\nLeave max_padding out.")
    return BudgetStream(size, group, collate, options, samples, rank, world_size, source_state)


class _Plan(NamedTuple):
    ready: tuple[list[int], ...] = ()  # batches, for the ranks in turn
    begun: tuple[int, ...] = ()  # the batch that is being built
    made: int = 0  # batches so far, which numbers the draws


class BudgetStream(Stream):
    """The iterator that `batch_by_budget` returns."""

    kind = "batch_by_budget"
    advice = "If the collator has rows=, give the stream that as max_rows=."

    def __init__(
        self,
        size: Callable[[Any], Any],
        group: Callable[[Any], Any] | None,
        collate: Callable[[list[Any]], Any],
        options: dict[str, Any],
        samples: Iterable[Any],
        rank: int,
        world_size: int,
        source_state: bool,
    ) -> None:
        super().__init__(samples, rank, world_size, source_state)
        self._size, self._group, self._collate, self._options = size, group, collate, options
        self._pool: Any = self._new_pool() if group is None else GroupedPools(self._new_pool)
        self._ready: list[list[int]] = []
        self._begun: list[Entry] = []
        self._made, self._has_ended = 0, False

    def _new_pool(self) -> Pool:
        budget, max_rows, max_padding = (self._options[name] for name in ("budget", "max_rows", "max_padding"))
        if max_padding is not None:
            return CappedPool(budget, max_rows, max_padding)
        return PaddedPool(budget, max_rows) if self._options["padded"] else Pool(budget, max_rows)

    def _step(self) -> Any:
        ranks, ready = self._ranks, self._ready
        # Several ranks plan a step ahead, so that there are batches to halve when the source ends.
        while len(ready) < (1 if ranks == 1 else 2 * ranks) and self._build():
            pass
        if ranks > 1 and self._has_ended:
            self._plan_the_rest()
        if len(ready) < ranks:
            self._end()
        numbers, held = sorted(ready[self._rank]), self._source.held
        if dropped := self._position.dropped:
            numbers = [number for number in numbers if number not in dropped]
        try:
            batch = self._collate([held[number] for number in numbers]) if numbers else NOTHING
        except Exception as failure:
            self._drop_bad_sample(numbers, failure)
            raise
        if not numbers and ranks > 1:
            warn("all samples of a batch were bad, so this rank has one batch less than the others.")
        gone = list(chain(*ready[:ranks]))
        del ready[:ranks]
        self._commit(gone)
        return batch

    def _build(self) -> bool:
        """Plan one more batch. Return False if no sample is left for it."""
        pool, begun, buffer = self._pool, self._begun, self._options["buffer"]
        while True:
            if not self._take((buffer or 1) - len(pool.entries)):
                self._has_ended = True
            if not pool.entries or not pool.fill(begun, self._first_of_batch()):
                break
        if not begun:
            return False
        numbers = [entry[-1] for entry in begun]
        if self._options["max_padding"] is None:  # else their order tells where the batch may be cut
            numbers.sort()
        self._ready.append(numbers)
        self._begun, self._made = [], self._made + 1
        return True

    def _first_of_batch(self) -> int:
        """Return the index, among the waiting samples, from which to fill the batch."""
        seed, buffer, entries = self._options["seed"], self._options["buffer"], self._pool.entries
        if self._begun or seed is None or not buffer or self._taken - next(iter(entries)) > _PATIENCE * buffer:
            return 0
        return int(random.Random(f"{seed} {self._made}").random() * len(entries))  # the same in every Python

    def _plan_the_rest(self) -> None:
        """Plan all remaining batches, and halve the largest until every rank gets equally many."""
        while self._build():
            pass
        more = -len(self._ready) % self._ranks
        if more and len(self._ready) + more <= sum(map(len, self._ready)):
            numbers = list(chain(*self._ready))
            spans = split_evenly(spans_of(np.array(list(map(len, self._ready)))), self._ranks, self._middle_in(numbers))
            self._ready[:] = [numbers[start:stop] for start, stop in spans.tolist()]

    def _middle_in(self, numbers: list[int]) -> Callable[[int, int], int]:
        """Return the function that says where to cut a batch, which is a span of these samples."""
        if (max_padding := self._options["max_padding"]) is None:
            return halfway
        sizes = np.array([as_size(self._size(self._source.held[number])) for number in numbers], np.float64)
        sizes = sizes.reshape(len(numbers), -1)
        return partial(capped_middle, lambda start, stop: sizes[start:stop], max_padding=max_padding)

    def _end(self) -> None:
        """Stop the iteration, or raise if samples are left that are too few to give every rank a batch."""
        left = list(chain(*self._ready))
        self._ready.clear()
        self._commit(left)
        if not left:
            raise StopIteration
        raise CollateError(
            f"the last {len(left)} samples, from this one on, are too few to give each of {self._ranks} ranks a batch, "
            "and come in none.\nUse fewer ranks or more samples, or allow larger batches by budget, buffer, max_rows, "
            "max_padding or fewer groups.",
            sample=min(left),
        )

    def _digest(self, sample: Any) -> int:
        digest = _digest_of(as_size(self._size(sample)))
        return digest if self._group is None else digest + _digest_of_label(as_label(self._group(sample), 0))

    def _admit(self, numbers: Iterable[int], digests: list[int]) -> None:
        held, size_of, add = self._source.held, self._size, self._pool.add
        if self._group is not None:
            for number in numbers:
                size, label = as_size(size_of(held[number])), as_label(self._group(held[number]), number)
                add(size, number, label)
                digests.append(_digest_of(size) + _digest_of_label(label))
            return
        for number in numbers:
            size = size_of(held[number])
            if type(size) is float or type(size) is int:  # the same as below, with two calls less
                add(size, number)
                digests.append(hash(size) % _SHORT)
            else:
                add(size := as_size(size), number)
                digests.append(_digest_of(size))

    def _collate_alone(self, samples: Sequence[Numbered]) -> Any:
        try:
            return self._collate([sample for _, sample in samples])
        except CollateError as error:
            name_sample(error, len(samples) - 1)
            renumber(error, [number for number, _ in samples])
            raise

    def _plan(self) -> _Plan:
        return _Plan(tuple(self._ready), tuple([entry[-1] for entry in self._begun]), self._made)

    def _rewind(self, plan: _Plan | None) -> None:
        ready, begun, self._made = plan or _Plan()
        pool, held, is_ready = self._pool, self._source.held, set().union(*ready)
        pool.clear()
        self._admit([number for number in held if number < self._taken and number not in is_ready], [])
        self._ready, self._begun, self._has_ended = list(ready), pool.take_out(begun), False

    def _settings(self) -> dict[str, Any]:
        settings = self._options | {"group": None if self._group is None else True}
        if isinstance(settings["budget"], tuple):
            settings["budget"] = list(settings["budget"])
        return settings

    def _save(self, plan: _Plan | None, waiting: list[int]) -> dict[str, Any]:
        ready, begun, made = plan or _Plan()
        saved = {"waiting": waiting, "ready": list(map(list, ready)), "begun": list(begun), "made": made}
        if recipes := seeded_recipes_in(self._collate):
            saved["draws"] = list(map(calls_of, recipes))
        return saved

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position. The stream must be new, and its source at its start.

        A seeded recipe in `collate` goes on from the draws that it had made.
        """
        states.check(state, self.kind, self._settings())
        with states.reading("draws"):
            draws = states.counts(state.get("draws", ()))
        super().load_state_dict(state)
        recipes = seeded_recipes_in(self._collate)
        if len(draws) == len(recipes):
            for recipe, calls in zip(recipes, draws, strict=True):
                count_from(recipe, calls)
        elif draws:
            warn(f"the state holds the draws of {len(draws)} seeded recipes, but collate= has {len(recipes)}.")

    def _load(self, state: Mapping[str, Any]) -> tuple[Any, set[int]]:
        with states.reading("waiting"):
            ready, begun = tuple(map(states.counts, state["ready"])), tuple(states.counts(state["begun"]))
            wanted = set(states.counts(state["waiting"])).union(begun, *ready)
        placed = [*begun, *chain(*ready)]
        if len(set(placed)) < len(placed):
            raise states.damaged("ready")
        return _Plan(ready, begun, states.count_in(state, "made")), wanted


def _digest_of(size: float | tuple[float, ...]) -> int:
    """Return a number for the checksum. NaN is left out, since its hash differs between processes."""
    if isinstance(size, tuple):
        return sum(hash(each) for each in size if each > 0)
    return hash(size) % _SHORT if size > 0 else 0


def _digest_of_label(label: Any) -> int:
    """Return a number for the checksum. Only text and integers have one that is the same in every process."""
    if type(label) is tuple:
        return sum(map(_digest_of_label, label))
    return crc32(ascii(label).encode()) % _SHORT if type(label) in (str, int, bool) else 0
