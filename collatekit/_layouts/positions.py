"""How many positions the samples have in a field, from their shapes alone. It raises nothing: a call will."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends import is_array_type
from .._base.errors import MAX_DEPTH
from .._base.offsets import Ints, Shape
from .._columns.gathering import as_list
from .._columns.numbers import SEQUENCES
from .width import FREE, Width

_LONGEST = 2**63 - 1


def count_positions(values: Sequence[Any], axes: Shape = (0,), widths: Sequence[Width] = (FREE,)) -> Ints:
    """Return the product of each value's sizes on these axes, each cut to its width's limit. An absent one has 0."""
    counts = np.ones(len(values), np.int64)
    for axis, width in zip(axes, widths, strict=True):
        counts *= cut_to(np.array(_sizes_on(values, axis), np.int64), width.limit)
    return counts


def count_in_sequences(values: Sequence[Any], axes: Shape, widths: Sequence[Width]) -> Ints:
    """Return what `count_positions` does for values that are lists of sequences, summed over each list."""
    sequences: list[Any] = []
    owners: list[int] = []
    for row, value in enumerate(map(as_list, values)):
        if isinstance(value, SEQUENCES):
            sequences += value
        elif shape := _shape_of(value):
            sequences += [np.broadcast_to(0, shape[1:])] * shape[0]
        owners += [row] * (len(sequences) - len(owners))
    return np.bincount(owners, count_positions(sequences, axes, widths), len(values)).astype(np.int64)


def cut_to(lengths: Ints, limit: int | None) -> Ints:
    """Return the lengths that truncation to this limit leaves."""
    return lengths if limit is None else np.minimum(lengths, min(limit, _LONGEST))


def _sizes_on(values: Sequence[Any], axis: int) -> list[int]:
    types = set(map(type, values))
    if types == {list} and not axis:
        return list(map(len, values))
    if all(map(is_array_type, types)):
        with contextlib.suppress(IndexError, RuntimeError):  # a nested tensor has no shape
            return [value.shape[axis] for value in values]
    return [shape[axis] if -len(shape) <= axis < len(shape) else 0 for shape in map(_shape_of, values)]


def _shape_of(value: Any) -> Shape:
    """Return the shape that a value has if it is regular, by its first items. Return () if it has none."""
    shape: list[int] = []
    while isinstance(value := as_list(value), SEQUENCES) and len(shape) < MAX_DEPTH:
        shape.append(len(value))
        value = next(iter(value), None)
    with contextlib.suppress(Exception):  # converting an object runs its code
        return *shape, *map(int, np.shape(value))
    return ()
