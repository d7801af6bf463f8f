"""Arithmetic on lengths and offsets, which are always NumPy integers on the host."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

Ints = np.ndarray[Any, np.dtype[np.int64]]
Shape = tuple[int, ...]
_Sizes = TypeVar("_Sizes", int, Ints)


def offsets_of(lengths: Ints) -> Ints:
    """Return where each run starts, and then where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets


def round_up(lengths: _Sizes, step: int) -> _Sizes:
    return lengths + -lengths % step


def runs(starts: Any, lengths: Ints) -> Ints:
    """Return `start, start + 1, ...` for each run, concatenated. With a start of 0 these are positions."""
    offsets = offsets_of(lengths)
    index = (starts - offsets[:-1]).repeat(lengths)
    index += np.arange(offsets[-1])
    return index


def interleaved(firsts: Ints, seconds: Any) -> Ints:
    """Return `firsts[0], seconds[0], firsts[1], ...`. `seconds` may be a single number."""
    both = np.empty(2 * len(firsts), np.int64)
    both[::2], both[1::2] = firsts, seconds
    return both
