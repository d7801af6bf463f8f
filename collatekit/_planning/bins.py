"""Bin packing: choose the samples that share a packed row, from their lengths alone."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, Literal, overload

import numpy as np

from .._base.errors import CollateError
from .._base.offsets import Ints, offsets_of, runs
from .._base.options import choice, integer, optional_integer
from .._layouts.batch_array import host_integers

Strategy = Literal["best_fit", "first_fit", "sequential"]


class Groups(Sequence[list[int]]):
    """Lists of indices, held as two arrays: millions of lists would take longer to build than to plan."""

    def __init__(self, order: Ints, sizes: Ints) -> None:
        self.order, self.sizes, self.offsets = order, sizes, offsets_of(sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, index: int) -> list[int]: ...
    @overload
    def __getitem__(self, index: slice) -> list[list[int]]: ...
    def __getitem__(self, index: int | slice) -> Any:
        picked = range(len(self))[index]
        if isinstance(picked, range):
            return [self[at] for at in picked]
        return self.order[self.offsets[picked] : self.offsets[picked + 1]].tolist()

    def __iter__(self) -> Iterator[list[int]]:
        return (self.order[start:stop].tolist() for start, stop in pairwise(self.offsets.tolist()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:]) if len(self) <= 20 else f"[{str(self[:10])[1:-1]}, ... {len(self):,} groups]"

    def __reduce__(self) -> Any:
        return list, (self[:],)


def plan_packs(
    lengths: Any, capacity: int, *, strategy: Strategy = "best_fit", max_segments: int | None = None
) -> Sequence[list[int]]:
    """Group samples into rows of `capacity` tokens, and return each row's indices.

    Args:
        lengths: Each sample's length, from 1 to `capacity`.
        capacity: The tokens in a row.
        strategy: `"best_fit"` puts the longest first, each in the fullest row that has room. `"first_fit"` takes
            them in order, each in the first row that has room. `"sequential"` keeps their order.
        max_segments: The most samples in a row.

    Examples:
        >>> ck.plan_packs([2, 5, 3, 1], capacity=6)
        [[1], [2, 0, 3]]
    """
    capacity = integer("capacity", capacity, 1)
    choice("strategy", strategy, *_STRATEGIES)
    max_segments = optional_integer("max_segments", max_segments, 1)
    return group(read_lengths(lengths, capacity, "the capacity"), capacity, strategy, max_segments)


def read_lengths(lengths: Any, limit: int, name: str) -> Ints:
    """Return the lengths as an array, checked to lie from 1 to `limit`. Errors call that limit `name`."""
    found = host_integers(lengths, "lengths")
    if found.ndim != 1:
        raise CollateError(f"lengths must have one axis, but has shape {found.shape}.")
    if found.size and not found.min():
        raise CollateError("it is empty.\nLeave empty samples out.", sample=int(found.argmin()))
    if found.size and found.max() > limit:
        sample = int((found > limit).argmax())
        raise CollateError(
            f"length {found[sample]}, but {name} is {limit}.\nCut or split the sample, or raise the limit.",
            sample=sample,
        )
    return found


def group(lengths: Ints, capacity: int, strategy: str, max_segments: int | None) -> Groups:
    """Group checked lengths into rows by the named strategy."""
    if not len(lengths):
        return Groups(lengths, lengths)
    if capacity >= 2**31:  # no row needs more room than all samples take, and sums must stay within int64
        total = sum(lengths.tolist())
        if total >= 2**62:
            raise CollateError(f"the lengths add up to {total}, which is too many tokens to plan for.")
        capacity = min(capacity, total)
    return _STRATEGIES[strategy](lengths, capacity, int(max_segments or capacity))


def longest_first(lengths: Ints) -> Ints:
    """Return the indices that sort the lengths from longest to shortest. Ties keep their order."""
    longest = lengths.item(lengths.argmax())
    return (longest - lengths).astype(np.min_scalar_type(longest)).argsort(kind="stable")  # 16 bits sort by radix


def _best_fit(lengths: Ints, capacity: int, max_segments: int) -> Groups:
    """Put the longest samples first, each in the fullest row that has room.

    It works on the histogram of lengths: rows that hold the same lengths so far form one range, and are filled at once.
    """
    order = longest_first(lengths)
    ordered = lengths[order]
    ends = [*((ordered[1:] != ordered[:-1]).nonzero()[0] + 1).tolist(), len(order)]  # of each length's samples
    open_rows: dict[int, list[tuple[int, int, int]]] = {}  # by free room: first row, rows, samples in each
    rooms: list[int] = []  # its keys, sorted
    steps: list[int] = []  # three numbers for each: first row, rows, samples that each gets
    total = placed = 0

    def keep(room: int, first: int, rows: int, held: int) -> None:
        if room in open_rows:
            open_rows[room].append((first, rows, held))
        else:
            insort(rooms, room)
            open_rows[room] = [(first, rows, held)]

    for end in ends:
        length, left, placed = ordered.item(placed), end - placed, end
        while left:
            at = bisect_left(rooms, length)
            if at < len(rooms):
                room = rooms[at]
                first, rows, held = open_rows[room].pop()
                if not open_rows[room]:
                    del open_rows[room], rooms[at]
            else:
                room, first, rows, held = capacity, total, left, 0
            each = used = 1
            if left > 1:
                each = min(room // length, max_segments - held, left)
                used = min(rows, left // each)
            steps += (first, used, each)
            left -= used * each
            if not held:
                total += used
            elif rows > used:
                keep(room, first + used, rows - used, held)
            if room > each * length and held + each < max_segments:
                keep(room - each * length, first, used, held + each)
    first_rows, counts, eaches = np.array(steps, np.int64).reshape(-1, 3).T
    row = first_rows  # of each sample in `order`
    if len(row) < len(order):  # some step placed several
        row = runs(first_rows, counts).repeat(eaches.repeat(counts))
    return Groups(order[row.argsort(kind="stable")], np.bincount(row))


def _first_fit(lengths: Ints, capacity: int, max_segments: int) -> Groups:
    """Put each sample in the first row that has room, which a tree of maxima finds in logarithmic time."""
    most = min(len(lengths), 2 * int(lengths.sum()) // capacity + len(lengths) // max_segments + 1)
    leaves = 1 << most.bit_length()
    room, held, rows = [capacity] * (2 * leaves), [0] * leaves, []
    for length in lengths.tolist():
        node = 1
        while node < leaves:
            node = 2 * node + (room[2 * node] < length)
        rows.append(node - leaves)
        held[node - leaves] += 1
        room[node] = room[node] - length if held[node - leaves] < max_segments else 0
        while node > 1 and room[node >> 1] != (best := max(room[node], room[node ^ 1])):
            node >>= 1
            room[node] = best
    return Groups(np.argsort(rows, kind="stable"), np.bincount(rows))


def _sequential(lengths: Ints, capacity: int, max_segments: int) -> Groups:
    """Keep the samples' order, and start a new row whenever the next sample does not fit."""
    offsets = offsets_of(lengths)
    reach = np.searchsorted(offsets, offsets + capacity, side="right") - 1
    starts = [0]
    while starts[-1] < len(lengths):
        starts.append(min(reach.item(starts[-1]), starts[-1] + max_segments))
    return Groups(np.arange(len(lengths)), np.diff(starts))


_STRATEGIES = {"best_fit": _best_fit, "first_fit": _first_fit, "sequential": _sequential}
