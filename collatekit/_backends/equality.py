"""Whether two values that may hold arrays are the same."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .registry import is_array_type, library_of


def are_same(one: Any, other: Any) -> bool:
    """Compare two values deeply. NaN equals NaN, but 1 equals neither True nor 1.0."""
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(are_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(are_same, one, other))
    if is_array_type(type(one)):
        one, other = (library_of(each).to_host(each) for each in (one, other))
        return one.dtype == other.dtype and np.array_equal(one, other, equal_nan=one.dtype.kind in "fcMm")
    try:
        return bool(one == other or (one != one and other != other))
    except (ValueError, RuntimeError):  # it compares arrays of its own, and has no single answer
        return hasattr(one, "__dict__") and are_same(vars(one), vars(other))
