"""Tensor columns: Arrow's, Ray's and those of `datasets`. Each is an extension type over lists of numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._base.errors import CollateError, Path
from .._base.offsets import Ints
from .arrays import Arrays
from .whole import Records, Whole

_FLATTENED = ("arrow.fixed_shape_tensor", "ray.data.arrow_tensor", "ray.data.arrow_tensor_v2")
_OF_ANY_SHAPE = ("arrow.variable_shape_tensor", "ray.data.arrow_variable_shaped_tensor")
_NESTED = "datasets.features.features.Array"


def is_tensor_type(name: str) -> bool:
    return name in (*_FLATTENED, *_OF_ANY_SHAPE) or name.startswith(_NESTED)


def read_tensors(
    name: str,
    storage: Any,
    as_lists: Callable[[], list[Any]],
    shape: Sequence[Any],
    order: Sequence[int] | None,
    path: Path,
) -> Any:
    """Return a tensor column from its `storage`, whose rows `as_lists` gives. Return None if it is not numeric.

    `shape` is a tensor's as it is stored, and `order` the permutation that gives its own axes.
    """
    if order is not None and list(order) == sorted(order):
        order = None
    parts = storage.columns.values() if isinstance(storage, Records) else [storage]
    if not all(isinstance(part, Arrays) for part in parts):
        rows = as_lists()
        row = next((at for at, row in enumerate(rows) if row is not None and _holds_null(row)), None)
        return None if row is None else refused(len(rows), "its tensor holds a null.\nFill it first.", path, row)
    if name in _OF_ANY_SHAPE:
        return _of_any_shape(storage, order, path)
    if name.startswith(_NESTED):
        return _nested(storage, as_lists, shape)
    if np.any(storage.levels[0] != math.prod(shape)):
        return refused(len(storage), f"a tensor does not hold the elements of its type's shape {tuple(shape)}.", path)
    chunks = storage.chunks
    if order is not None:
        if all(shape):
            chunks = [chunk.reshape(-1, *shape).transpose(0, *[axis + 1 for axis in order]) for chunk in chunks]
        shape = [shape[axis] for axis in order]
    return Arrays(storage.count, chunks, tuple(map(int, shape)), storage.absent)


def _holds_null(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return value is None or (isinstance(value, list) and any(map(_holds_null, value)))


def _nested(storage: Arrays, as_lists: Callable[[], list[Any]], shape: Sequence[int | None]) -> Arrays:
    """Read a tensor column of `datasets`, whose first axis may vary. `Keep` gets lists, as `datasets` gives them."""
    levels = [
        size if size is not None and np.all(level == size) else level
        for level, size in zip(storage.levels, shape, strict=True)
    ]
    column = Arrays(storage.count, storage.chunks, levels, storage.absent, as_lists)
    column.keeps_dtype = True
    return column


class _AnyShape(Arrays):
    """A column whose tensors each have a stored shape. Lengths of lists could not tell it past an empty axis."""

    def __init__(self, data: Arrays, shapes: Ints) -> None:
        super().__init__(data.count, data.chunks, list(shapes.T), data.absent)
        self.shapes = shapes

    def items(self, width: int) -> Arrays:
        assert self.shapes is not None
        items = super().items(width)
        return _AnyShape(items, self.shapes[:, 1:].repeat(self.shapes[:, 0], axis=0))


def _of_any_shape(storage: Records, order: Sequence[int] | None, path: Path) -> Any:
    data, sizes = storage.columns["data"], storage.columns["shape"]
    shapes = np.concatenate(sizes.chunks).astype(np.int64)
    ndim = len(shapes) // sizes.present_count
    if np.any(sizes.levels[0] != ndim) or sizes.present_count != data.present_count:
        return refused(data.count, "its tensors differ in their number of axes.", path)
    shapes = shapes.reshape(data.present_count, ndim)
    if (shapes < 0).any() or np.any(shapes.prod(axis=1) != data.levels[0]):
        return refused(data.count, "a tensor does not hold the elements of its shape.", path)
    column = _AnyShape(data, shapes)
    if order is None:
        return column
    return [None if row is None else row.transpose(order) for row in column]  # each has strides of its own


def unknown_tensors(count: int, name: str, path: Path) -> Whole:
    """Return a column that raises when it is read, for tensors whose type is not registered with Arrow."""
    problem = f"it holds tensors of the type {name!r}, which is not registered, so their shape is lost."
    return refused(count, f"{problem}\nImport {name.rpartition('.')[0]} before reading the table.", path)


def refused(count: int, problem: str, path: Path, row: int | None = None) -> Whole:
    """Return a column that raises when it is read, so that it can still be dropped."""
    return Whole(count, partial(_refuse, problem, path, row))


def _refuse(problem: str, path: Path, row: int | None) -> NoReturn:
    raise CollateError(problem, path=path, sample=row)
