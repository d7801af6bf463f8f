"""Choosing one batch under a budget from a pool of waiting samples."""

from __future__ import annotations

import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from .._base.errors import CollateError
from .._planning.budget import checked_size, count_padded, limits_of

_WEIGHTLESS_ROWS = 2**16  # so that samples of size 0 do not gather without end
_TRIES = 4  # runs that are compared for a padded batch
_MOST_MISSES = 128  # samples that are tried in vain for the gap in a batch

Entry = tuple[Any, ...]  # a waiting sample, with its number last


class Pool:
    """The waiting samples, for batches that cost the sum of their sizes. Batches take them oldest first."""

    def __init__(self, budget: Any, max_rows: int | None) -> None:
        self.budget = budget
        self._limits = limits_of(budget)
        self._max_rows = max_rows or 10**9  # a float is slow to compare with a much larger int
        self.entries: dict[int, Entry] = {}  # oldest first

    def _checked(self, size: Any, number: int) -> tuple[float, ...]:
        """Return a sample's size as a tuple, or raise if it is invalid or exceeds the budget."""
        sizes = checked_size(size, len(self._limits), number)
        if any(map(operator.gt, sizes, self._limits)):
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


class CappedPool(PaddedPool):
    """The waiting samples, for padded batches with a cap on their share of padding.

    A batch begins with one sample, and takes those nearest to it in size. It lists them in that order, so any first
    part of it is within the cap too. An entry has the sample's share of the budget, and its size.
    """

    def __init__(self, budget: Any, max_rows: int | None, max_padding: float) -> None:
        super().__init__(budget, max_rows)
        self._max_padding = max_padding

    def add(self, size: Any, number: int) -> None:
        sizes = self._checked(size, number)
        entry = self.entries[number] = max(map(operator.truediv, sizes, self._limits)), sizes, number
        self._unsorted.append(entry)

    def take_out(self, numbers: Iterable[int]) -> list[Entry]:
        batch = [self.entries[number] for number in numbers]
        super().take_out([entry[-1] for entry in batch])
        return batch

    def fill(self, batch: list[Entry], start: int) -> bool:
        pool, entries, before = self._sort(), self.entries, len(batch)
        if not batch:
            batch.append(pool.pop(bisect_left(pool, next(islice(entries.values(), start, None)))))
            del entries[batch[0][-1]]
        share, at = batch[0][0], bisect_left(pool, batch[0])
        room = min(self._max_rows, int(1 / share) + 1 if share else _WEIGHTLESS_ROWS) - len(batch)
        reach = room * len(self._limits) ** 3  # with several parts, those that are next in share may be far in size
        nearest = pool[max(at - reach, 0) : at + reach]
        sizes = np.array([entry[1] for entry in batch + nearest], np.float64)
        distances = (np.abs(sizes[len(batch) :] - sizes[0]) / self._limits).sum(axis=1)
        order = distances.argsort(kind="stable")[:room]
        sizes = np.concatenate([sizes[: len(batch)], sizes[len(batch) + order]])
        count = count_padded(sizes, self._limits, self._max_padding)
        taken = [nearest[at] for at in order[: max(count - len(batch), 0)].tolist()]
        for entry in taken:
            del pool[bisect_left(pool, entry)], entries[entry[-1]]
        batch += taken
        return before < len(batch) and len(taken) < room


class GroupedPools:
    """A pool for each label that has waiting samples. A batch is filled from that of its first sample."""

    def __init__(self, new_pool: Callable[[], Pool]) -> None:
        self._new_pool = new_pool
        self.clear()

    def clear(self) -> None:
        self.entries: dict[int, Hashable] = {}  # the samples' labels, oldest first
        self._pools: dict[Hashable, Pool] = {}
        self._label: Hashable = None  # of the batch that is being filled

    def add(self, size: Any, number: int, label: Hashable) -> None:
        pool = self._pools.get(label) or self._new_pool()
        pool.add(size, number)
        self._pools[label], self.entries[number] = pool, label

    def take_out(self, numbers: Sequence[int]) -> list[Entry]:
        if not numbers:
            return []
        self._label = self.entries[numbers[0]]
        batch = self._pools[self._label].take_out(numbers)
        self._forget(numbers)
        return batch

    def fill(self, batch: list[Entry], start: int) -> bool:
        if not batch:
            first, self._label = next(islice(self.entries.items(), start, None))
            start = operator.indexOf(self._pools[self._label].entries, first)
        if self._label not in self._pools:
            return False
        may_take_more = self._pools[self._label].fill(batch, start)
        self._forget([entry[-1] for entry in batch if entry[-1] in self.entries])
        return may_take_more

    def _forget(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            del self.entries[number]
        if not self._pools[self._label].entries:
            del self._pools[self._label]
