"""Which rows go into which part of a batch, so that the parts hold equally many tokens."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.errors import CollateError
from .._base.offsets import Ints, round_up
from .._base.options import flag, integer
from .._layouts.batch_array import host_integers
from .bins import group, longest_first

Parts = list[list[int]]
_MOST_STEPS = 400_000  # rows that may be distributed in the search for fewer parts


def plan_splits(
    lengths: Any, parts: int | None = None, *, max_tokens: int | None = None, multiple_of: int = 1, even: bool = False
) -> list[list[int]]:
    """Group rows so that the sums of their lengths are balanced. The groups go to `split` and `join`.

    The plan depends on its arguments alone. No group is empty, and each lists its rows in order.

    Args:
        lengths: Each row's length, or any other cost that is an integer.
        parts: The number of groups.
        max_tokens: Instead of `parts`: the greatest sum in a group. It gives the fewest groups that it can fit.
        multiple_of: The number of groups is a multiple of this, such as the number of ranks.
        even: Give all groups the same number of rows.

    Examples:
        >>> ck.plan_splits([5, 1, 2, 2], parts=2)
        [[0], [1, 2, 3]]
    """
    sizes, step, even = host_integers(lengths, "lengths"), integer("multiple_of", multiple_of, 1), flag("even", even)
    if sizes.ndim != 1 or not sizes.size:
        raise CollateError(f"lengths must have one axis and at least one row, but has shape {sizes.shape}.")
    if (parts is None) == (max_tokens is None):
        raise CollateError("plan_splits takes exactly one of parts and max_tokens=.")
    if parts is None:
        return sorted(map(sorted, _fewest_parts(sizes, integer("max_tokens", max_tokens, 1), step, even)))
    parts, rows = integer("parts", parts, 1), len(sizes)
    if parts % step:
        raise CollateError(f"parts={parts} is no multiple of multiple_of={step}.")
    if parts > rows:
        raise CollateError(f"{rows} rows cannot fill {parts} parts.\nAsk for fewer.")
    if even and rows % parts:
        raise CollateError(f"{rows} rows do not split evenly into {parts} parts.\nDrop even=True.")
    return sorted(map(sorted, _distribute(sizes, parts, even)[0]))


def _distribute(sizes: Ints, count: int, even: bool) -> tuple[Parts, int]:
    """Give the rows, longest first, each to the lightest part that has room. Return the parts and the greatest sum."""
    order = longest_first(sizes)
    parts: Parts = [[] for _ in range(count)]
    room, heaviest = len(sizes) // count if even else len(sizes), 0
    # A part is one integer, which orders by its sum, then its rows, then its number. Tuples would take twice as long.
    span = count * (len(sizes) + 1)
    heap = list(range(count))
    for row, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        part, key = parts[heap[0] % count], heap[0] + size * span + count
        part.append(row)
        if len(part) < room:
            heapq.heapreplace(heap, key)
        else:
            heaviest = max(heaviest, key)
            heapq.heappop(heap)
    return parts, max([heaviest, *heap]) // span


def _fewest_parts(sizes: Ints, limit: int, step: int, even: bool) -> Parts:
    """Return balanced parts whose sums are at most `limit`, as few as the search finds."""
    rows = len(sizes)
    if sizes.max() > limit:
        row = int((sizes > limit).argmax())
        raise CollateError(
            f"length {sizes[row]}, but max_tokens is {limit}.\nCut the sample, or raise the limit.", sample=row
        )
    least = max(-(-sum(sizes.tolist()) // limit), int((sizes > limit // 2).sum()), 1)
    counts: Sequence[int] = range(round_up(least, step), rows + 1, step)
    packed = None
    if even:
        counts = [count for count in counts if rows % count == 0]
    else:
        # Packing tightly shows a number of parts that fits. Distributing balances better, if it fits too.
        packed = list(group(np.maximum(sizes, 1), limit, "best_fit", None))
        counts = [count for count in counts if count < len(packed) + step][-max(_MOST_STEPS // rows, 1) :]
    for count in counts:
        parts, heaviest = _distribute(sizes, count, even)
        if heaviest <= limit:
            return parts
    if packed is None or not counts or counts[-1] < len(packed):
        kind = "even parts" if even else "parts"
        raise CollateError(
            f"{rows} rows cannot fill a multiple of {step} {kind} of at most {limit} tokens.\n"
            "Raise max_tokens, or use more rows."
        )
    return _with_more_parts(packed, sizes, counts[-1])


def _with_more_parts(parts: Parts, sizes: Ints, count: int) -> Parts:
    """Add parts up to `count`. Each new one takes the shortest row of the heaviest part that has several."""
    heap = sorted((-int(sizes[part].sum()), at) for at, part in enumerate(parts) if len(part) > 1)
    while len(parts) < count:
        weight, at = heapq.heappop(heap)
        parts.append([parts[at].pop()])
        if len(parts[at]) > 1:
            heapq.heappush(heap, (weight + sizes.item(parts[-1][0]), at))
    return parts
