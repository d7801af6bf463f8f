"""Choosing one batch under a budget from a pool of waiting samples."""

from __future__ import annotations

import math
import operator
from bisect import bisect_left
from collections.abc import Iterable
from itertools import islice
from typing import Any

from .._base.errors import CollateError

_WEIGHTLESS_ROWS = 2**16  # so that samples of size 0 do not gather without end
_TRIES = 4  # runs that are compared for a padded batch
_MOST_MISSES = 128  # samples that are tried in vain for the gap in a batch

Entry = tuple[Any, ...]  # a waiting sample, with its number last


def as_number(value: Any) -> float:
    """Return the value as a Python number, or NaN if it is not a number."""
    if type(value) is int or type(value) is float:
        return value
    if isinstance(value, str | bytes) or getattr(value, "ndim", 0) != 0 or not hasattr(value, "__float__"):
        return math.nan
    value = value.item() if hasattr(value, "item") else float(value)
    return value if isinstance(value, int | float) else math.nan


def as_size(value: Any) -> float | tuple[float, ...]:
    return tuple(map(as_number, value)) if isinstance(value, tuple | list) else as_number(value)


class Pool:
    """The waiting samples, for batches that cost the sum of their sizes. Batches take them oldest first."""

    def __init__(self, budget: Any, max_rows: int | None) -> None:
        self.budget = as_size(budget)
        self._limits = self.budget if isinstance(self.budget, tuple) else (self.budget,)
        if not self._limits or not all(0 < limit < math.inf for limit in self._limits):
            raise CollateError(f"budget must be a number above 0, or a tuple of them, but is {budget!r}.")
        self._max_rows = max_rows or 10**9  # a float is slow to compare with a much larger int
        self.entries: dict[int, Entry] = {}  # oldest first

    def _checked(self, size: Any, number: int) -> tuple[float, ...]:
        """Return a sample's size as a tuple, or raise if it is invalid or exceeds the budget."""
        sizes, limits = size if type(size) is tuple else (size,), self._limits
        if len(sizes) != len(limits) or not all(each >= 0 for each in sizes):
            raise CollateError(
                f"its size is {size!r}, but expected a number of at least 0 for each of the budget's {len(limits)}.\n"
                "Mend what size= returns.",
                sample=number,
            )
        if any(map(operator.gt, sizes, limits)):
            raise CollateError(
                f"its size is {size!r}, but the budget is {self.budget!r}.\nCut or filter it, or raise the budget.",
                sample=number,
            )
        return sizes

    def add(self, size: Any, number: int) -> None:
        self.entries[number] = (*self._checked(size, number), number)

    def clear(self) -> None:
        self.entries = {}

    def take_out(self, numbers: Iterable[int]) -> list[Entry]:
        """Remove these samples, and return them as a partly filled batch that `fill` can continue."""
        return [self.entries.pop(number) for number in numbers]

    def fill(self, batch: list[Entry], start: int) -> bool:
        """Move the samples that fit into the batch, and return whether more might fit.

        An empty batch begins with the `start`-th waiting sample. For any other, `start` is 0.
        """
        entries, limits, before, misses = self.entries, self._limits, len(batch), 0
        totals = [sum(sizes) for sizes in zip(*batch, strict=True)][:-1] or [0] * len(limits)
        most = self._max_rows
        for entry in islice(entries.values(), start, None):
            if len(batch) >= most or misses == _MOST_MISSES:
                break
            more = list(map(operator.add, totals, entry))
            if any(map(operator.gt, more, limits)) or (len(batch) >= _WEIGHTLESS_ROWS and more == totals):
                misses += 1
            else:
                totals = more
                batch.append(entry)
        for entry in batch[before:]:
            del entries[entry[-1]]
        return before < len(batch) < most and misses < _MOST_MISSES


class PaddedPool(Pool):
    """The waiting samples, for batches that cost their rows times their largest size. Batches take similar sizes.

    An entry has the sample's share of the budget, and the most rows that a batch with it may have, negated.
    """

    def __init__(self, budget: Any, max_rows: int | None) -> None:
        super().__init__(budget, max_rows)
        self._sorted: list[Entry] = []  # smallest first
        self._unsorted: list[Entry] = []  # those that came since

    def add(self, size: Any, number: int) -> None:
        budget: Any = self.budget
        if type(size) is not tuple and type(budget) is not tuple and 0 < size <= budget:
            rows, share = budget // size, size / budget
        else:
            pairs = [pair for pair in zip(self._limits, self._checked(size, number), strict=True) if pair[1]]
            rows = min((limit // each for limit, each in pairs), default=_WEIGHTLESS_ROWS)
            share = max((each / limit for limit, each in pairs), default=0.0)
        entry = self.entries[number] = share, -rows if rows < self._max_rows else -self._max_rows, number
        self._unsorted.append(entry)

    def clear(self) -> None:
        self.entries, self._sorted, self._unsorted = {}, [], []

    def take_out(self, numbers: Iterable[int]) -> list[Entry]:
        batch = sorted(super().take_out(numbers))
        self._sorted, self._unsorted = [], list(self.entries.values())
        return batch

    def fill(self, batch: list[Entry], start: int) -> bool:
        """Add the sizes just below the batch's largest sample, which stays last, and larger ones if those are few."""
        pool, entries = self._sort(), self.entries
        if not batch:
            batch.append(pool.pop(self._best_run_end(next(islice(entries.values(), start, None)))))
            del entries[batch[0][-1]]
        high = at = bisect_left(pool, batch[-1])
        low = max(0, at - int(-batch[-1][1] - len(batch)))
        while high < len(pool) and -pool[high][1] > len(batch) + high - low:
            high += 1
        for _, _, number in pool[low:high]:
            del entries[number]
        batch[:] = pool[low:at] + batch + pool[at:high]
        del pool[low:high]
        return bool(len(batch) < -batch[-1][1] and (low < high or not pool))

    def _sort(self) -> list[Entry]:
        """Merge the new entries into the sorted ones, and return them all."""
        pool, new = self._sorted, self._unsorted
        if len(new) > len(pool) // 16:
            pool += new
            pool.sort()
        else:
            for entry in new:
                at = bisect_left(pool, entry)
                pool[at:at] = [entry]  # this moves the rest by memmove, and `insert` by a slower loop
        new.clear()
        return pool

    def _best_run_end(self, entry: Entry) -> int:
        """Compare a few runs of sorted entries that hold this one, and return the last index of the least padded."""
        pool = self._sorted
        best = at = bisect_left(pool, entry)
        rows, least = int(-entry[1]), math.inf
        for top in range(at, min(at + rows, len(pool)), rows // _TRIES + 1):
            share, most, _ = pool[top]
            low = max(0, top + 1 + int(most))
            if low > at:
                break
            padding = 1 - (pool[low][0] + 4 * pool[(low + top) // 2][0] + share) / (6 * share or 1)  # Simpson's rule
            if padding < least:
                best, least = top, padding
        return best
