"""Random draws that a seed repeats, and that still differ between batches, epochs, workers and ranks."""

from __future__ import annotations

import itertools
import os
import sys
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from .._base.options import Value, integer, optional_integer
from .._workers.handover import worker_info


@cache
def _unseeded() -> np.random.Generator:
    """Return this process's unseeded generator. Making one costs as much as a small batch, and threads can share it."""
    return np.random.default_rng()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_unseeded.cache_clear)


class _CallCount:
    """A recipe's seeded calls. It is an object of its own, so that the twins which `map` and `check` run share it."""

    def __init__(self, calls: int) -> None:
        self.calls, self._numbers = calls, itertools.count(calls)

    def next_call(self) -> int:
        call = next(self._numbers)  # atomic, so threads never share a draw
        self.calls = call + 1
        return call


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Random(Value):
    seed: int | None = None
    rank: int = 0

    _first_word: ClassVar[int] = 0  # of a pure call's seed, and one more for a counted call's. It keeps two uses apart.
    _counter: ClassVar[_CallCount]

    def _start_draws(self) -> None:
        self._set(seed=optional_integer("seed", self.seed, 0), rank=integer("rank", self.rank, 0))
        count_from(self, 0)

    def _generator(self, seed: int | None) -> np.random.Generator:
        """Return the generator for a call: that of its own `seed`, or of ours with the rank, the worker and a count."""
        if seed is not None:
            return np.random.default_rng([self._first_word, integer("seed", seed, 0)])
        if self.seed is None:
            return _unseeded()
        call = self._counter.next_call()
        # Each worker gets a copy of the counter, anew in every epoch. torch gives its workers seeds to tell them
        # apart. Other loaders' workers may even share a name, but multiprocessing numbers them as they start.
        import multiprocessing  # here, since it would be a fifth of the time that importing collatekit takes

        worker = worker_info()
        process = divmod(worker.seed, 2**32) if worker else multiprocessing.current_process()._identity  # noqa: SLF001
        return np.random.default_rng([self._first_word + 1, self.rank, call, len(process), *process, self.seed])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"calls": self._counter.calls}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        count_from(self, state["calls"])


def calls_of(recipe: Random) -> int:
    """Return how many seeded calls the recipe has counted."""
    return recipe._counter.calls  # noqa: SLF001  The recipes are public, and so every plain name on them would be.


def count_from(recipe: Random, calls: int) -> None:
    """Let the recipe draw as if it had been called this many times."""
    recipe._set(_counter=_CallCount(calls))  # noqa: SLF001
