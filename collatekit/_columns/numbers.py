"""Python numbers and (nested) lists of them, read into one flat NumPy array."""

from __future__ import annotations

import array
import struct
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
_SCALARS = {float: ("f", np.float64), bool: ("b", np.bool_), complex: ("c", np.complex128)}
_NUMPY_SCALARS = (np.integer, np.inexact, np.bool_)


class Numbers(NamedTuple):
    flat: np.ndarray[Any, Any]
    shapes: list[Shape]
    kind: str | None  # b, i, f or c; None if there is not one number
    integers: Sequence[tuple[int, int]] = ()  # (position, value) of the ints among floats


class Unfolded(NamedTuple):
    shape: Shape
    leaves: Sequence[Any]
    types: set[type]
    ragged: bool

    @property
    def numeric(self) -> bool:
        return all(kind_of(cls) == "number" or issubclass(cls, _NUMPY_SCALARS) for cls in self.types)

    @property
    def python(self) -> bool:
        """NumPy scalars among Python numbers count as those. Alone they keep their dtype."""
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
    """The field's numbers, or None if it holds anything else."""
    values, types = field.present, field.types
    if len(types) == 1:
        (cls,) = types
        if cls in _SCALARS:
            kind, dtype = _SCALARS[cls]
            return Numbers(np.fromiter(values, dtype, len(values)), [()] * len(values), kind)
        if cls is int and (flat := _pack([list(values)])) is not None:
            return Numbers(flat, [()] * len(values), "i")
        if cls is list and {type(items[0]) for items in values if items} == {int}:
            sizes = list(map(len, values))
            if not field.destination.may_copy(8 * sum(sizes)):
                raise field.too_large(8 * sum(sizes), field.rows[sizes.index(max(sizes))])
            if (flat := _pack(values)) is not None:
                return Numbers(flat, list(zip(sizes)), "i")
    shapes, types = [], set()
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
    return _mixed(field, leaves, shapes, types)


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


def _pack(lists: Sequence[list[int]]) -> np.ndarray[Any, Any] | None:
    """Lists of ints as int64, or None if one holds something else. Both packers refuse floats."""
    try:
        try:
            words = array.array("Q")  # twice as fast as any signed format
            for items in lists:
                words.fromlist(items)
        except OverflowError:
            packed = bytearray().join([struct.Struct(f"{len(items)}q").pack(*items) for items in lists])
            return np.frombuffer(packed, np.int64)
    except (TypeError, struct.error):
        return None
    flat = np.frombuffer(words, np.int64)
    return flat if flat[flat.argmin()] >= 0 else None


def _mixed(field: Field, leaves: list[Any], shapes: list[Shape], types: set[type]) -> Numbers:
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
    """The sample that holds this position of the flattened samples."""
    ends = np.cumsum([np.prod(shape, dtype=np.int64) for shape in shapes])
    return rows[int(np.searchsorted(ends, position, side="right"))]
