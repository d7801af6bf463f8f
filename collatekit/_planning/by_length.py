"""The sampler's batches: runs of samples sorted by length, and which samples a shuffle may exchange."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._base.offsets import Ints, offsets_of, runs
from .bins import longest_first
from .budget import capped_middle, count_padded

_BANDS = 32  # from one length to its double, so samples within about 2% of each other's length trade places
_MOST_BANDS = 2**40  # then each length is a band


class Bounds(NamedTuple):
    """For each position in the sampler's order, the least and the greatest length that a shuffle may put there."""

    least: Ints
    most: Ints
    max_padding: float

    def worst_sizes(self, start: int, stop: int) -> Ints:
        """Return the lengths at these positions that give a batch the most padding, as `count_padded` takes them."""
        sizes = self.least[start:stop, None].copy()
        sizes[0] = self.most[start]
        return sizes

    def middle(self, start: int, stop: int) -> int:
        """Return where to cut this batch so that both parts stay within the cap."""
        return capped_middle(self.worst_sizes, start, stop, self.max_padding)


class Batches(NamedTuple):
    """All batches, end to end."""

    order: Ints  # the samples, longest first in each batch
    classes: Ints  # samples of one class may trade places
    sizes: Ints
    bounds: Bounds | None  # under max_padding

    def longest_first(self, lengths: Ints) -> Batches:
        """Return the batches sorted by their longest samples, across groups. They can no longer be shuffled."""
        starts = offsets_of(self.sizes)[:-1]
        by_longest = longest_first(lengths[self.order[starts]])
        sizes = self.sizes[by_longest]
        index, bounds = runs(starts[by_longest], sizes), self.bounds
        if bounds is not None:
            bounds = bounds._replace(least=bounds.least[index], most=bounds.most[index])
        return Batches(self.order[index], self.classes[index], sizes, bounds)


def plan_batches(
    lengths: Ints, labels: Ints | None, room_at: Callable[[int], int], max_padding: float | None
) -> Batches:
    """Sort the samples by label and length, and cut them into batches. `room_at(longest)` is a batch's most rows."""
    order, ends = longest_first(lengths), [len(lengths)]
    if labels is not None:
        order, ends = order[labels[order].argsort(kind="stable")], np.bincount(labels).cumsum().tolist()
    ordered = lengths[order]
    begins_band = np.diff(_bands(ordered, max_padding), prepend=0) != 0
    begins_band[ends[:-1]] = True
    bounds = None
    if max_padding is not None:
        firsts, band = np.flatnonzero(begins_band), begins_band.cumsum() - 1
        bounds = Bounds(np.minimum.reduceat(ordered, firsts)[band], ordered[firsts][band], max_padding)

    sizes, rooms, start = [], [], 0
    for end in ends:
        while start < end:
            rooms.append(room_at(ordered.item(start)))
            size = min(rooms[-1], end - start)
            if bounds is not None:
                size = count_padded(bounds.worst_sizes(start, start + size), None, max_padding)
            sizes.append(size)
            start += size
    # Samples may trade places among batches that have room for equally many, which keeps every size.
    classes = np.cumsum(begins_band | (np.diff(np.repeat(rooms, sizes), prepend=0) != 0))
    return Batches(order, classes, np.array(sizes), bounds)


def _bands(lengths: Ints, max_padding: float | None) -> Ints:
    """Return a number for each length that nearly equal lengths share. A band takes up at most a quarter of the cap."""
    bands = _BANDS
    if max_padding is not None:
        bands = max(bands, math.ceil(4 / max(max_padding, 4 / _MOST_BANDS)))
    fraction, exponent = np.frexp(lengths)
    return exponent.astype(np.int64) * bands + (fraction * 2 * bands).astype(np.int64)
