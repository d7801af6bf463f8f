"""A column of numbers, of lists of them or of tensors: flat buffers, and the sizes that cut them into rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .. import _native
from .._backends import HOST, Array, place_of
from .._base.offsets import Ints, Shape, offsets_of, runs
from .._native import Table
from .whole import Flags, Whole, with_gaps

Level = int | Ints
UNKNOWN = -1  # the inner sizes of an empty list
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float}
_HEADER_BYTES = 16  # the least that the core's table takes for a row


class Arrays(Whole):
    """A numeric column that views the table's own memory, and never writes to it.

    Args:
        chunks: Arrays of one library and dtype. In C order they hold the elements of the rows that are there, one row
            after another, and no row lies in two of them.
        levels: For each axis of a row, its size. Where that varies, the length of each list at that depth.
        absent: The rows that are null, if any is.
        as_lists: Makes the rows, if they are Python numbers or lists. Such a column takes the dtype that those would.
            Without it the rows are arrays, and keep theirs.
    """

    is_inferred = True  # whether it is array data to a collator that has no rule for it

    def __init__(
        self,
        count: int,
        chunks: Sequence[Array],
        levels: Sequence[Level],
        absent: Flags | None = None,
        as_lists: Callable[[], list[Any]] | None = None,
    ) -> None:
        self.count = count
        self.chunks = chunks
        self.levels = levels
        self.absent = absent
        self.as_lists = as_lists
        self.keeps_dtype = as_lists is None
        self.present_count = count if absent is None else count - int(np.count_nonzero(absent))
        first = chunks[0]
        if as_lists is not None:
            self.cls = list if levels else _PYTHON_TYPES[first.dtype.kind]
        elif isinstance(first, np.ndarray):
            self.cls = np.ndarray if levels else first.dtype.type
        else:
            self.cls = type(first)

    @property
    def common_shape(self) -> Shape | None:
        """The shape of every row, where the column's type says so."""
        sizes = [level for level in self.levels if isinstance(level, int)]
        return tuple(sizes) if len(sizes) == len(self.levels) else None

    @cached_property
    def shapes(self) -> Ints | None:
        """The shape of each row that is not null. None if a row's inner lists differ in length or are empty."""
        if len(self.levels) == 1 and not isinstance(self.levels[0], int):
            return self.levels[0].reshape(-1, 1)
        shapes = np.empty((self.present_count, len(self.levels)), np.int64)
        for axis, level in enumerate(self.levels):
            if not axis or (isinstance(level, int) and self.keeps_dtype):
                shapes[:, axis] = level
                continue
            lists = np.maximum(shapes[:, :axis], 0).prod(axis=1)  # how many each row has at this depth
            filled = lists > 0
            sizes = np.full(len(shapes), UNKNOWN)
            sizes[filled] = level if isinstance(level, int) else level[offsets_of(lists)[:-1][filled]]
            if not sizes.all() or (not isinstance(level, int) and (level != sizes.repeat(lists)).any()):
                return None
            shapes[:, axis] = sizes
        return shapes

    def shape_list(self) -> list[Shape] | None:
        """Return `shapes` as a list of tuples, with `(0,)` for an empty list."""
        if (shape := self.common_shape) is not None:
            return [shape] * self.present_count
        if self.shapes is None:
            return None
        return [(0,) if UNKNOWN in shape else shape for shape in zip(*self.shapes.T.tolist(), strict=True)]

    @cached_property
    def rows(self) -> list[Any]:
        """The rows as copies, so that a batch that keeps them shares no memory with the table."""
        if self.as_lists is not None:
            return self.as_lists()
        output = place_of(self.chunks[0])
        compute, chunks = output.lower(self.chunks)
        flat, shapes = compute.flatten(chunks), self.shape_list()
        if compute is not HOST or output is not HOST:
            dtype = compute.dtype_name(flat.dtype)
            return with_gaps(
                [output.adopt(row, compute, dtype) for row in compute.cut(flat, shapes or ())], self.absent
            )
        if self.is_inferred and shapes is not None:
            return with_gaps(HOST.cut(flat, shapes) if self.levels else flat, self.absent)
        for level in reversed(self.levels):  # arrays in object arrays
            sizes = np.full(len(flat) // level, level) if isinstance(level, int) else level
            flat = np.fromiter(np.split(flat, offsets_of(sizes)[1:-1]), object, len(sizes))
        return with_gaps(flat, self.absent)

    def table(self, most_bytes: int) -> Table | None:
        core, chunks, as_python = _native.core, self.chunks, not self.keeps_dtype
        shape = self.common_shape if self.absent is None else None
        if type(chunks[0]) is np.ndarray:
            if shape is not None and len(chunks) > 1 and math.prod(shape) * chunks[0].itemsize <= _HEADER_BYTES:
                chunks = [np.concatenate(chunks)]
            if shape is not None and len(chunks) == 1:
                chunks = [chunks[0].reshape(self.count, *shape)]
            else:
                chunks = list(map(np.ascontiguousarray, chunks))
        found = core.read(chunks, most_bytes, False, False)
        if found is None:
            return None
        if shape is not None and len(chunks) == 1 and chunks[0].shape == (self.count, *shape):
            return found.cut(None, None, as_python)
        return None if self.shapes is None else found.cut(self.shapes, self.absent, as_python)

    def sizes(self) -> Ints:
        """Return each row's length on its first axis, and 0 for a null row."""
        if self.absent is None:
            return np.full(self.count, self.levels[0], np.int64)
        sizes = np.zeros(self.count, np.int64)
        sizes[~self.absent] = self.levels[0]
        return sizes

    def items(self, width: int) -> Arrays:
        """Return a column with a row for each entry of each row's first axis, padded with nulls to `width` a row."""
        absent = np.ones(self.count * width, bool)
        absent[runs(np.arange(self.count) * width, self.sizes())] = False

        def as_lists() -> list[Any]:
            return with_gaps([item for row in self.rows for item in row or ()], absent)

        gaps = absent if absent.any() else None
        return Arrays(len(absent), self.chunks, self.levels[1:], gaps, None if self.keeps_dtype else as_lists)
