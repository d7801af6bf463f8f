"""Python numbers and (nested) lists of them, read into one flat NumPy array."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import MAX_DEPTH, TOO_DEEP
from .._base.offsets import Shape
from .._tree import kind_of
from .field import Field

LISTS = (list, deque)
SEQUENCES = (list, deque, tuple, range)  # what a rule reads as array data
_NUMPY_SCALARS = (np.integer, np.inexact, np.bool_)


class Numbers(NamedTuple):
    """All numbers of a field in one flat array, with each sample's shape."""

    flat: np.ndarray[Any, Any]
    shapes: list[Shape]
    kind: str | None  # b, i, f or c; None if there is not one number
    integers: Sequence[tuple[int, int]] = ()  # (position, value) of the ints among floats


class Unfolded(NamedTuple):
    """One sample's nested lists, flattened: their shape, their leaves and the leaves' types."""

    shape: Shape
    leaves: Sequence[Any]
    types: set[type]
    ragged: bool

    @property
    def numeric(self) -> bool:
        return all(kind_of(cls) == "number" or issubclass(cls, _NUMPY_SCALARS) for cls in self.types)

    @property
    def python(self) -> bool:
        """Whether it counts as Python numbers. NumPy scalars among those do, but alone they keep their dtype."""
        return self.numeric and (not self.types or any(kind_of(cls) == "number" for cls in self.types))


def unfold(field: Field, row: int, sequences: tuple[type, ...]) -> Unfolded:
    """Open one sample's lists, level by level."""
    value = first = field.values[row]
    for _ in range(MAX_DEPTH + 1):  # before a wide cycle is unfolded
        if not isinstance(first, sequences) or not first:
            break
        first = first[0]  # type: ignore[index]
    else:
        raise field.error(row, TOO_DEEP)
    shape: list[int] = []
    level, types, ragged = [value], {type(value)}, False
    while level and all(issubclass(cls, sequences) for cls in types):
        sizes = list(map(len, level))
        if len(shape) == MAX_DEPTH:
            raise field.error(row, TOO_DEEP)
        if not field.destination.may_copy(8 * sum(sizes)):
            raise field.too_large(8 * sum(sizes), row)
        shape.append(sizes[0])
        ragged |= sizes.count(sizes[0]) < len(sizes)
        level = list(chain.from_iterable(level))
        types = set(map(type, level))
    return Unfolded(tuple(shape), level, types, ragged)


def scan(field: Field, sequences: tuple[type, ...] = SEQUENCES) -> Numbers | None:
    """Return the field's Python numbers, or None if it holds anything else."""
    if field.types in ({int}, {float}, {bool}):
        return _to_numbers(field, list(field.present), [()] * len(field.rows), field.types)
    shapes: list[Shape] = []
    types: set[type] = set()
    leaves: list[Any] = []
    for row in field.rows:
        sample = unfold(field, row, sequences)
        if not sample.python and not (sample.numeric and not sample.shape and _has_python_scalars(field)):
            return None
        require_regular(field, row, sample)
        if not field.destination.may_copy(8 * (len(leaves) + len(sample.leaves))):
            raise field.too_large(8 * (len(leaves) + len(sample.leaves)), row)
        shapes.append(sample.shape)
        leaves += sample.leaves
        types |= sample.types
    return _to_numbers(field, leaves, shapes, types)


def _has_python_scalars(field: Field) -> bool:
    return any(kind_of(cls) == "number" for cls in field.types)


def require_regular(field: Field, row: int, sample: Unfolded) -> None:
    if sample.ragged:
        raise field.error(
            row,
            "its inner lists differ in length, so it is no array.\n"
            f"To pad them: {field.fix('Pad(nested=True)', 'Collator(Pad(nested=True))')}. "
            "To leave it a list: Keep().",
        )


def _to_numbers(field: Field, leaves: list[Any], shapes: list[Shape], types: set[type]) -> Numbers:
    """Return the leaves in one dtype that holds them all: bool, or the widest of its kind. Raise if none does."""
    if any(issubclass(cls, np.generic) for cls in types):
        leaves = [leaf.item() if isinstance(leaf, np.generic) else leaf for leaf in leaves]
        types = set(map(type, leaves))
    if not leaves or types == {bool}:
        return Numbers(np.array(leaves, bool), shapes, "b" if leaves else None)
    whole = all(issubclass(cls, int) for cls in types)
    if whole:
        low, high = min(leaves), max(leaves)
        if low >= -(2**63) and high < 2**63:
            return Numbers(np.array(leaves, np.int64), shapes, "i")
        if low >= 0 and high < 2**64:
            return Numbers(np.array(leaves, np.uint64), shapes, "i")
    integers = []
    if any(issubclass(cls, int) for cls in types):
        integers = [(at, int(leaf)) for at, leaf in enumerate(leaves) if isinstance(leaf, int) and leaf]
        for position, number in sorted(integers, key=lambda pair: -abs(pair[1])):
            if abs(number) <= 2**53:
                break
            if number.bit_length() > 1023 or float(number) != number:
                fit = "int64" if whole else "a float exactly"
                raise field.error(
                    row_at(field.rows, shapes, position),
                    f"the integer {number if number.bit_length() < 200 else 'here'} does not fit {fit}.\n"
                    "Leave the field a list with Keep().",
                )
    if any(issubclass(cls, complex) for cls in types):
        return Numbers(np.array(leaves, np.complex128), shapes, "c", integers)
    return Numbers(np.array(leaves, np.float64), shapes, "i" if whole else "f", integers)


def row_at(rows: Sequence[int], shapes: Sequence[Shape], position: int) -> int:
    """Return the row of the sample that holds this position of the flattened samples."""
    ends = np.cumsum([np.prod(shape, dtype=np.int64) for shape in shapes])
    return rows[int(np.searchsorted(ends, position, side="right"))]
