"""How a workload is compared and timed."""

import gc
import importlib
import statistics
import time
import tracemalloc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import collatekit as ck

MOST_PEAK = 1.1  # memory, over the batch's size


def host(array: Any) -> np.ndarray:
    if hasattr(array, "cpu"):
        return array.detach().cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)


def same(ours: Any, theirs: Any) -> None:
    """All that the peer gives is in our result too, in the same dtype."""
    if hasattr(theirs, "keys"):
        for key in theirs:
            same(ours[key], theirs[key])
    elif isinstance(theirs, list) and not isinstance(theirs[0], str):
        for one, other in zip(ours, theirs, strict=True):
            same(one, other)
    elif isinstance(theirs, tuple):
        for one, other in zip(ours, theirs, strict=False):
            same(one, other)
    elif isinstance(theirs, list | int):
        assert ours == theirs
    else:
        np.testing.assert_array_equal(host(ours), host(theirs), strict=True)


def seconds(call: Callable[[Any], Any], argument: Any) -> float:
    start = time.perf_counter()
    call(argument)
    return time.perf_counter() - start


def nbytes(batch: Any) -> int:
    if isinstance(batch, dict | tuple):
        return sum(map(nbytes, batch.values() if isinstance(batch, dict) else batch))
    return getattr(batch, "nbytes", 0)


@dataclass
class Case:
    """`ours` and each of `peers` get the same inputs, which differ from call to call. The fastest peer counts."""

    name: str
    target: float
    inputs: Callable[[], Sequence[Any]]
    ours: Callable[[Any], Any]
    peers: dict[str, Callable[[Any], Any]]
    check: Callable[[Any, Any], None] = same
    wait: Callable[[Any], Any] = lambda result: None
    seconds: float = 3.0
    least_rounds: int = 7
    fresh: bool = False  # use each input once, since a peer compiles for what it has seen
    peak: bool = False


@dataclass
class Cliff:
    """A call beside its plain neighbour. The figure is its time over the neighbour's, and the target is a ceiling.

    Each input is a pair: the argument of `plain`, and that of `changed`. `check` gets their results in that order.
    """

    name: str
    target: float
    inputs: Callable[[], Sequence[tuple[Any, Any]]]
    plain: Callable[[Any], Any]
    changed: Callable[[Any], Any]
    check: Callable[[Any, Any], None] = lambda plain, changed: same(changed, plain)
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext  # in force around `changed`, and not timed
    seconds: float = 1.5

    def __call__(self) -> "Result":
        pairs = self.inputs()
        with self.setting():
            first = self.changed(pairs[0][1])
        self.check(self.plain(pairs[0][0]), first)
        plain, changed = [], []
        gc.collect()
        end = time.perf_counter() + self.seconds
        while not plain or time.perf_counter() < end:
            plain += [seconds(self.plain, argument) for argument, _ in pairs]
            with self.setting():
                changed += [seconds(self.changed, argument) for _, argument in pairs]
        details = {"plain_us": statistics.median(plain) * 1e6, "changed_us": statistics.median(changed) * 1e6}
        ratio = details["changed_us"] / details["plain_us"]
        return Result(self.name, ratio, self.target, ratio <= self.target, details)


@dataclass
class Result:
    name: str
    figure: float
    target: float
    met: bool
    details: dict[str, Any] = field(default_factory=dict)


def run(case: Case) -> Result:
    every = case.inputs()
    for peer in case.peers.values():
        case.check(case.ours(every[0]), peer(every[0]))
    calls = {"": case.ours, **case.peers}
    times: dict[str, list[float]] = {name: [] for name in calls}
    inputs = every[1:] if case.fresh else every
    gc.collect()
    end, rounds = time.perf_counter() + case.seconds, 0
    while rounds < len(inputs) if case.fresh else rounds < case.least_rounds or time.perf_counter() < end:
        # Who goes first finds the samples outside the cache, so they take turns.
        for name in list(calls)[:: -1 if (rounds + rounds // len(inputs)) % 2 else 1]:
            start = time.perf_counter()
            result = calls[name](inputs[rounds % len(inputs)])
            case.wait(result)
            times[name].append(time.perf_counter() - start)
            del result
        rounds += 1
    medians = {name: statistics.median(found) for name, found in times.items()}
    ours = medians.pop("")
    peer = min(medians, key=medians.__getitem__)
    details = {"peer": peer, "peer_ms": medians[peer] * 1e3, "ours_ms": ours * 1e3}
    if case.peak:
        details["peak"] = peak_over_batch(case.ours, every)
    ratio = medians[peer] / ours
    return Result(case.name, ratio, case.target, ratio >= case.target and details.get("peak", 1) <= MOST_PEAK, details)


def peak_over_batch(call: Callable[[Any], Any], inputs: Sequence[Any]) -> float:
    """The most memory in use over a series of calls, idle buffers included, over the largest batch.

    tracemalloc sees NumPy's allocations, and large torch batches are allocated through NumPy.
    """
    ck.release_memory()
    tracemalloc.start()
    largest = max(nbytes(call(samples)) for samples in inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak >= largest, "the batch was allocated where tracemalloc cannot see it"
    return peak / largest


def count_cases(suite: str, only: str) -> list[int]:
    return [at for at, case in enumerate(cases_of(suite)) if only in getattr(case, "name", suite)]


def cases_of(suite: str) -> list[Case | Callable[[], Result]]:
    """The cases of a module in bench/, or of any module given by its dotted name."""
    return list(importlib.import_module(suite if "." in suite else f"bench.{suite}").cases())


def run_case(suite: str, at: int) -> Result:
    case = cases_of(suite)[at]
    return run(case) if isinstance(case, Case) else case()
