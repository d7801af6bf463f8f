"""How many positions the samples have in a field, from their shapes alone. It raises nothing: a call will."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import is_array_type
from .._base.errors import MAX_DEPTH
from .._base.offsets import Ints, Shape
from .._columns.gathering import as_list
from .._columns.numbers import SEQUENCES
from .width import FREE, Width

_LONGEST = 2**63 - 1


class Positions(NamedTuple):
    """The samples' sizes in one field."""

    real: Ints  # each sample's positions
    extents: Ints  # a row for each sample. A batch gives each the product of the columns' maxima.


def in_one_axis(lengths: Ints) -> Positions:
    return Positions(lengths, lengths[:, None])


def count_positions(values: Sequence[Any], axes: Shape = (0,), widths: Sequence[Width] = (FREE,)) -> Positions:
    """Return the values' sizes on these axes, each cut to its width's limit. An absent value has 0."""
    extents = np.zeros((len(values), len(axes)), np.int64)
    for at, (axis, width) in enumerate(zip(axes, widths, strict=True)):
        extents[:, at] = cut_to(np.array(_sizes_on(values, axis), np.int64), width.limit)
    return Positions(extents.prod(axis=1), extents)


def count_in_sequences(values: Sequence[Any], axes: Shape, widths: Sequence[Width]) -> Positions:
    """Return what `count_positions` does for values that are lists of sequences. Their number is an extent too."""
    sequences: list[Any] = []
    counts = []
    for value in map(as_list, values):
        before = len(sequences)
        if isinstance(value, SEQUENCES):
            sequences += value
        elif shape := _shape_of(value):
            sequences += [np.broadcast_to(0, shape[1:])] * shape[0]
        counts.append(len(sequences) - before)
    each, owners = count_positions(sequences, axes, widths), np.arange(len(values)).repeat(counts)
    longest = np.zeros((len(values), len(axes)), np.int64)
    np.maximum.at(longest, owners, each.extents)
    real = np.bincount(owners, each.real, len(values)).astype(np.int64)
    return Positions(real, np.column_stack([counts, longest]))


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
