"""Random draws that a seed repeats, and that still differ between batches, epochs, workers and ranks."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np

from .._backends.compiler import uncompiled
from .._base.options import integer
from .._base.value import Value
from .._workers.handover import hand_over, worker_info


@cache
def _unseeded() -> np.random.Generator:
    """One for each process, since making it costs as much as a small batch. It has a lock for threads."""
    return np.random.default_rng()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_unseeded.cache_clear)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Random(Value):
    seed: int | None = None
    rank: int = 0

    _counter: ClassVar[Iterator[int]]
    _calls: ClassVar[int]

    def _start_draws(self) -> None:
        self._set(
            seed=None if self.seed is None else integer("seed", self.seed, 0),
            rank=integer("rank", self.rank, 0),
        )
        self._set(_counter=itertools.count(), _calls=0)

    def _draw(self, samples: Any, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    @uncompiled
    def __call__(self, samples: Iterable[Any], *, seed: int | None = None) -> Any:
        """The batch of these samples. With `seed`, the call is pure: it neither reads nor changes any state."""
        entropy = self._next_entropy() if seed is None else [0, integer("seed", seed, 0)]
        rng = _unseeded() if entropy is None else np.random.default_rng(entropy)
        return hand_over(partial(self._draw, rng=rng), samples)

    def _next_entropy(self) -> list[int] | None:
        if self.seed is None:
            return None
        call = next(self._counter)  # atomic, so threads never share a draw
        self._set(_calls=call + 1)
        # Each worker gets a copy of the counter, anew in every epoch. torch gives its workers seeds to tell them
        # apart. Other loaders' workers may even share a name, but multiprocessing numbers them as they start.
        import multiprocessing  # here, since it would be a fifth of the time that importing collatekit takes

        worker = worker_info()
        process = divmod(worker.seed, 2**32) if worker else multiprocessing.current_process()._identity  # noqa: SLF001
        return [1, self.rank, call, len(process), *process, self.seed]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"calls": self._calls}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._set(_counter=itertools.count(state["calls"]), _calls=state["calls"])
