"""What a batch costs: checked sizes and budgets, and how many samples stay within a budget and a cap on padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.errors import CollateError

Sizes = np.ndarray[Any, Any]  # a row for each sample, and a column for each part of a size
_ROUNDING = 1e-12  # lets equal sizes that are floats pass max_padding=0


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


def limits_of(budget: Any) -> tuple[float, ...]:
    """Check a `budget` option, and return its limit for each part of a size."""
    limits = _as_tuple(as_size(budget))
    if not limits or not all(0 < limit < math.inf for limit in limits):
        raise CollateError(f"budget must be a number above 0, or a tuple of them, but is {budget!r}.")
    return limits


def checked_size(size: Any, parts: int, number: int) -> tuple[float, ...]:
    """Check what `as_size` gave for the sample with this number, and return it as a tuple of so many parts."""
    sizes = _as_tuple(size)
    if len(sizes) != parts or not all(each >= 0 for each in sizes):
        raise CollateError(
            f"its size is {size!r}, but expected a number of at least 0 for each of the budget's {parts}.\n"
            "Mend what size= returns.",
            sample=number,
        )
    return sizes


def _as_tuple(size: Any) -> tuple[float, ...]:
    return size if type(size) is tuple else (size,)


def padding_cap(max_padding: Any) -> float | None:
    """Check a `max_padding` option."""
    if max_padding is None:
        return None
    if isinstance(max_padding, bool) or not 0 <= as_number(max_padding) <= 1:
        raise CollateError(f"max_padding must be a share from 0 to 1, or None, but is {max_padding!r}.")
    return float(as_number(max_padding))


def count_padded(
    sizes: Sizes, limits: tuple[float, ...] | None, max_padding: float | None, extents: Sequence[Sizes] = ()
) -> int:
    """Return how many of the first samples a padded batch takes, which is at least one.

    Any smaller number of them is within the limits and the cap too. Each part of a size is held to the cap by itself.
    Where a size is spread over several fields or axes, `extents` has the samples' sizes on each field's padded axes.
    """
    if extents:
        row_cells = sum([np.maximum.accumulate(each).prod(axis=1, keepdims=True, dtype=float) for each in extents])
    else:
        row_cells = np.maximum.accumulate(sizes)
    cells = row_cells * np.arange(1, len(sizes) + 1)[:, None]
    exceeds = cells > (limits or math.inf)
    if max_padding is not None:
        exceeds |= sizes.cumsum(axis=0) < cells * (1 - max_padding - _ROUNDING)
    return _count_before(exceeds)


def count_joined(sizes: Sizes, limits: tuple[float, ...] | None) -> int:
    """Return how many of the first samples a batch takes that costs the sum of their sizes, which is at least one."""
    return _count_before(sizes.cumsum(axis=0) > (limits or math.inf))


def _count_before(exceeds: Sizes) -> int:
    first = int(exceeds.argmax())
    return max(first // exceeds.shape[1], 1) if exceeds.item(first) else len(exceeds)


def capped_middle(sizes_between: Callable[[int, int], Sizes], start: int, stop: int, max_padding: float) -> int:
    """Return where to cut a batch that `count_padded` allowed, so that both parts stay within the cap.

    That is the middle, or the first place after it that serves. The first part always does, and so does one sample.
    """
    middle = (start + stop) // 2
    while count_padded(sizes_between(middle, stop), None, max_padding) < stop - middle:
        middle += 1
    return middle
