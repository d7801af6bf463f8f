"""Which of a buffer's samples `map` puts into one batch. Samples are called by their rows in the buffer."""

from __future__ import annotations

import sys
from typing import NamedTuple

import numpy as np

from .._backends import Array
from .._planning.budget import Sizes, count_joined, count_padded
from .sizes import Measured


class Limits(NamedTuple):
    max_rows: int
    budget: tuple[float, ...] | None
    max_padding: float | None


class BySize:
    """Padded batches, each of samples that are next to each other in size."""

    def __init__(self, measured: Measured, limits: Limits) -> None:
        rows, sizes, extents = measured
        order = np.lexsort(-np.hstack([sizes, *extents]).T[::-1])
        by_size, sizes, extents = rows[order].tolist(), sizes[order], [each[order] for each in extents]
        self._batches: dict[int, list[int]] = {}  # by their first rows
        is_full, start = _are_full_batches(sizes, limits) & (not extents), 0
        while start < len(by_size):
            count = limits.max_rows
            if not is_full.item(start):
                run = slice(start, start + count)
                count = count_padded(sizes[run], limits.budget, limits.max_padding, [each[run] for each in extents])
            self.put_back(sorted(by_size[start : start + count]))
            start += count

    def take(self, first: int) -> list[int]:
        """Return the batch of this row, which is the first that no batch has taken."""
        return self._batches.pop(first)

    def put_back(self, rows: list[int]) -> None:
        """Take back the last rows of a batch, which the collator had no room for."""
        self._batches[rows[0]] = rows


def _are_full_batches(sizes: Sizes, limits: Limits) -> Array:
    """Return for each of the sorted sizes whether `max_rows` from it on are plainly within the limits, as most are."""
    if sizes.shape[1] > 1:
        return np.zeros(len(sizes), bool)
    longest = sizes[:, 0]
    shortest = longest.take(np.arange(len(sizes)) + limits.max_rows - 1, mode="clip")
    is_full = shortest >= longest * (1 - (1 if limits.max_padding is None else limits.max_padding))
    if limits.budget is not None:
        is_full &= longest * limits.max_rows <= min(limits.budget[0], sys.float_info.max)
    return is_full


class InOrder:
    """Batches that cost the sum of their sizes, each of samples that are next to each other in the source."""

    def __init__(self, measured: Measured, limits: Limits) -> None:
        self._rows, self._sizes, self._limits = measured.rows, measured.sizes, limits
        self._most = self._taken = limits.max_rows

    def take(self, first: int) -> list[int]:
        start = int(self._rows.searchsorted(first))
        self._taken = count_joined(self._sizes[start : start + self._most], self._limits.budget)
        self._most = min(self._most + self._most // 4 + 1, self._limits.max_rows)
        return self._rows[start : start + self._taken].tolist()

    def put_back(self, rows: list[int]) -> None:
        """The next batch begins with these rows. It tries only a few more samples than this one had room for."""
        self._taken -= len(rows)
        self._most = min(self._taken + self._taken // 4 + 1, self._limits.max_rows)
