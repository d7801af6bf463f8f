"""Batches under a budget, from a source whose sizes are not known ahead."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import CollateError, problem_of
from .._base.options import flag, integer, optional_integer
from .._base.warn import warn
from .._collator.draws import calls_of, count_from
from .._collator.inside import seeded_recipes_in
from .._planning import state as states
from .._planning.schedule import spans_of, split_evenly
from .pools import Entry, PaddedPool, Pool, as_size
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

    Examples:
        >>> list(ck.batch_by_budget(["a", "bbbb", "cc", "ddd", "e"], size=len, budget=8))
        [['a', 'cc', 'e'], ['bbbb', 'ddd']]
    """
    if not callable(size) or not callable(collate):
        raise CollateError(f"size and collate must be functions, but are {size!r} and {collate!r}.")
    max_rows = optional_integer("max_rows", max_rows, 1)
    pool = (PaddedPool if flag("padded", padded) else Pool)(budget, max_rows)
    options = {
        "padded": bool(padded),
        "buffer": integer("buffer", buffer, 0),
        "max_rows": max_rows,
        "seed": optional_integer("seed", seed, 0),
    }
    return BudgetStream(size, collate, pool, options, samples, rank, world_size, source_state)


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
        collate: Callable[[list[Any]], Any],
        pool: Pool,
        options: dict[str, Any],
        samples: Iterable[Any],
        rank: int,
        world_size: int,
        source_state: bool,
    ) -> None:
        super().__init__(samples, rank, world_size, source_state)
        self._size, self._collate, self._pool, self._options = size, collate, pool, options
        self._ready: list[list[int]] = []
        self._begun: list[Entry] = []
        self._made, self._has_ended = 0, False

    def _step(self) -> Any:
        ranks, ready = self._ranks, self._ready
        # Several ranks plan a step ahead, so that there are batches to halve when the source ends.
        while len(ready) < (1 if ranks == 1 else 2 * ranks) and self._build():
            pass
        if ranks > 1 and self._has_ended:
            self._plan_the_rest()
        if len(ready) < ranks:
            self._end()
        numbers, held = ready[self._rank], self._source.held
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
        self._ready.append(sorted([entry[-1] for entry in begun]))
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
            spans = split_evenly(spans_of(np.array(list(map(len, self._ready)))), self._ranks)
            self._ready[:] = [numbers[start:stop] for start, stop in spans.tolist()]

    def _end(self) -> None:
        """Stop the iteration, or raise if samples are left that are too few to give every rank a batch."""
        left = list(chain(*self._ready))
        self._ready.clear()
        self._commit(left)
        if not left:
            raise StopIteration
        raise CollateError(
            f"the last {len(left)} samples, from this one on, are too few to give each of {self._ranks} ranks a batch, "
            "and come in none.\nUse fewer ranks, more samples, or a larger budget or buffer.",
            sample=min(left),
        )

    def _digest(self, sample: Any) -> int:
        return _digest_of(as_size(self._size(sample)))

    def _admit(self, numbers: Iterable[int], digests: list[int]) -> None:
        held, size_of, add = self._source.held, self._size, self._pool.add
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
            number = samples[0 if error.sample == 0 else -1][0]
            numbers = {f"sample {at}": f"sample {each}" for at, (each, _) in enumerate(samples)}
            problem = re.sub(r"\bsample \d+", lambda found: numbers.get(found[0], found[0]), problem_of(error))
            raise CollateError(problem, path=error.path, sample=number) from None

    def _plan(self) -> _Plan:
        return _Plan(tuple(self._ready), tuple([entry[-1] for entry in self._begun]), self._made)

    def _rewind(self, plan: _Plan | None) -> None:
        ready, begun, self._made = plan or _Plan()
        pool, held, is_ready = self._pool, self._source.held, set().union(*ready)
        pool.clear()
        self._admit([number for number in held if number < self._taken and number not in is_ready], [])
        self._ready, self._begun, self._has_ended = list(ready), pool.take_out(begun), False

    def _settings(self) -> dict[str, Any]:
        budget = self._pool.budget
        return {"budget": list(budget) if isinstance(budget, tuple) else budget} | self._options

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
