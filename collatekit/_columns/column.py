"""One field of all samples, checked and in one dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from .._backends import HOST, Array, Backend
from .._base.dtypes import info
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape
from .._native import Table
from .casts import first_misfit
from .field import Field, read_by_core
from .numbers import row_at

TAKE_FIRST = "If a tokenizer added a batch axis, take [0] of each sample."
_NAN_IS_NOT_NONE = "A NaN is read as a number. If it marks a missing value, replace it by None, and add optional=True."
Declared = tuple[int | None, ...]  # the shape that a rule asks of each sample, with None for any size


@dataclass(eq=False)
class Column:
    """A field's samples, ready to be written. A column never changes: each step returns a new one.

    Its variants differ in how they hold the samples: `TableColumn`, `PartsColumn`, `FlatColumn` and `Sequences`.
    """

    field: Field
    compute: Backend  # where the arrays lie, and operations on them run
    output: Backend  # where the batch goes
    dtype: str
    _: KW_ONLY
    declared: Declared | None = None

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these changes, as `dataclasses.replace` does, in a fifth of the time."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__ | changes
        return other

    def core_table(self) -> Table | None:
        """Return the samples as the compiled core reads them, or None if it cannot write this column."""
        return None

    def with_arrays(self) -> ArrayColumn:
        """Return the column as arrays with shapes, which the standard route works on."""
        raise NotImplementedError

    def on_compute(self) -> Self:
        """Return the column with its output where it lies, so that its arrays can be edited before `deliver`."""
        return self if self.output is self.compute else self.replace(output=self.compute)

    def deliver(self, array: Array, batch_axis: int | None = 0) -> Array:
        """Move a finished array from `compute` to `output`."""
        compute = self.compute
        if compute is not HOST:
            array = compute.standalone(array)
        return self.output.adopt(array, compute, self.dtype, batch_axis)

    def require_lengths(self, found: Ints, expected: Ints, name: str) -> None:
        """Raise unless each sample that has this field has the lengths of the field called `name`."""
        if found.tobytes() == expected.tobytes():
            return
        differs = found != expected
        for row in self.field.rows:
            if differs[row].any():
                has, wanted = (np.squeeze(sizes[row]).tolist() for sizes in (found, expected))
                raise self.field.error(
                    row, f"length {has}, but {name} has length {wanted}.\nGive both the same length in each sample."
                )


@dataclass(eq=False)
class ArrayColumn(Column):
    """Samples as arrays of `compute`. An absent sample has no entry in `shapes` and `rows`."""

    shapes: Sequence[Shape]
    rows: Sequence[int]  # the row of each shape
    _: KW_ONLY
    blanks: Sequence[int] = ()  # the rows of empty lists, whose shape only the other samples can tell
    wanted: str | None = None  # the dtype that it is still to take, once it has been truncated

    def with_arrays(self) -> Self:
        return self

    def as_parts(self) -> Sequence[Array]:
        """Return an array for each sample."""
        raise NotImplementedError

    def as_flat(self) -> Array:
        """Return all elements in one new array with one axis, one sample after another."""
        raise NotImplementedError

    def with_parts(self, parts: Sequence[Array]) -> PartsColumn:
        """Return a column like this one that holds these samples."""
        shapes, notes = [part.shape for part in parts], self._notes()
        return PartsColumn(self.field, self.compute, self.output, self.dtype, shapes, self.rows, parts, **notes)

    def with_flat(self, flat: Array) -> FlatColumn:
        """Return a column like this one that holds these elements."""
        return FlatColumn(
            self.field, self.compute, self.output, self.dtype, self.shapes, self.rows, flat, **self._notes()
        )

    def _notes(self) -> dict[str, Any]:
        return {"declared": self.declared, "blanks": self.blanks, "wanted": self.wanted}

    def require_affordable_copy(self, dtype: str) -> None:
        sizes = list(map(math.prod, self.shapes))
        nbytes = sum(sizes) * info(dtype).itemsize
        if not self.field.destination.may_copy(nbytes):
            raise self.field.too_large(nbytes, self.rows[sizes.index(max(sizes))])

    def misfit(self, position: int, value: Any, dtype: str) -> CollateError:
        """Return the error for the element at this position of `as_flat()`, which the dtype cannot hold."""
        fix = "Choose a dtype= that holds it."
        if self.output.name == "jax" and self.output.default_dtype("i") == "int32":
            fix += " JAX has 64-bit dtypes only with jax_enable_x64."
        row = row_at(self.rows, self.shapes, position)
        return self.field.error(row, f"{dtype} cannot hold the value {value!r}.\n{fix}")

    def converted(self, dtype: str) -> ArrayColumn:
        """Return the column in another dtype. It raises if that cannot hold a value."""
        if dtype == self.dtype:
            return self
        if isinstance(self, PartsColumn):
            self.require_affordable_copy(dtype)
        flat = self.as_flat()
        if misfit := first_misfit(self.compute, flat, self.dtype, dtype):
            raise self.misfit(*misfit, dtype)
        if info(self.dtype).kind == "c" != info(dtype).kind:  # the check found no imaginary part, so nothing need warn
            with self.compute.scope():
                flat = self.compute.compact(self.compute.xp.real(flat))
        return self.with_flat(self.compute.astype(flat, dtype)).replace(dtype=dtype)

    def moved(self, compute: Backend) -> ArrayColumn:
        """Return the column on another backend, by one transfer of the samples as they are."""
        if compute is self.compute:
            return self
        if isinstance(self, PartsColumn):
            self.require_affordable_copy(self.dtype)
            flat = compute.upload(self.parts, self.compute, self.dtype)
        else:
            flat = compute.adopt(self.as_flat(), self.compute, self.dtype)
        return self.with_flat(flat).replace(compute=compute)

    def sample_shape(self) -> Shape:
        """Return the first sample's shape, or the declared one where there is no sample."""
        if self.shapes:
            return self.shapes[0]
        return (0,) if self.declared is None else tuple(size or 0 for size in self.declared)

    @property
    def looks_tokenized(self) -> bool:
        """Whether each sample is `(1, n)` integers, as a tokenizer gives with `return_tensors`."""
        return info(self.dtype).kind in "iu" and all(len(shape) == 2 and shape[0] == 1 for shape in self.shapes)

    def measure(self, axes: Shape, row_count: int, fix: str) -> tuple[Shape, Ints]:
        """Return the axes counted from 0, and each row's length on them. If other axes differ, `fix` is the advice."""
        shapes, first = self.shapes, self.sample_shape()
        ndim = len(first)
        if len(set(map(len, shapes))) > 1:
            has_nan = any([isinstance(value, float) and math.isnan(value) for value in self.field.present])
            advice = _NAN_IS_NOT_NONE if has_nan else "Give all the same axes."
            self.require_same_shapes([len(shape) == ndim for shape in shapes], advice)
        if not all([-ndim <= axis < ndim for axis in axes]):
            raise self.field.error(
                next(iter(self.rows), None),
                f"shape {tuple(first)} has no axis {as_option(axes)}.\n"
                "axis counts a sample's own axes. Single numbers are stacked, not padded or joined.",
            )
        axes = tuple([axis % ndim for axis in axes])
        if len(axes) > 1 and list(axes) != sorted(set(axes)):
            raise self.field.error(None, f"axis must name different axes in ascending order, but is {axes}.")
        along = list(zip(*shapes, strict=True)) or [()] * ndim
        odd = [axis for axis in range(ndim) if axis not in axes and along[axis].count(first[axis]) < len(shapes)]
        if odd:
            agrees = [all(shape[axis] == first[axis] for axis in odd) for shape in shapes]
            fix = fix.format(tuple(sorted([*axes, *odd])))
            self.require_same_shapes(agrees, f"{TAKE_FIRST} Otherwise write axis=1." if self.looks_tokenized else fix)
        sizes = np.array([along[axis] for axis in axes], np.int64).T
        if len(shapes) == row_count:
            return axes, sizes
        lengths = np.zeros((row_count, len(axes)), np.int64)
        lengths[list(self.rows)] = sizes
        return axes, lengths

    def require_same_shapes(self, agrees: Sequence[bool], fix: str) -> None:
        if not all(agrees):
            odd = agrees.index(False)
            raise self.differs(self.rows[odd], self.shapes[odd], fix)

    def differs(self, row: int, shape: Shape, fix: str) -> CollateError:
        """Return the error for a sample whose shape is not the first one's."""
        first = self.field.sample_index(self.rows[0])
        return self.field.error(row, f"shape {tuple(shape)}, but sample {first} has {tuple(self.shapes[0])}.\n{fix}")


@dataclass(eq=False)
class PartsColumn(ArrayColumn):
    """At least one sample, each an array of its own. Their memory may be the user's."""

    parts: Sequence[Array]

    def as_parts(self) -> Sequence[Array]:
        return self.parts

    def as_flat(self) -> Array:
        self.require_affordable_copy(self.dtype)
        return self.compute.flatten(self.parts)

    def core_table(self) -> Table | None:
        """Return a table of our NumPy views: the core reads those, but not JAX's arrays or NumPy's subclasses."""
        if self.compute is not HOST or self.wanted not in (None, self.dtype) or len(self.rows) < len(self.field.values):
            return None
        return read_by_core(self.parts, self.field.destination)


@dataclass(eq=False)
class FlatColumn(ArrayColumn):
    """All elements in one array that we made, one sample after another."""

    flat: Array

    def as_parts(self) -> Sequence[Array]:
        return self.compute.cut(self.flat, self.shapes)

    def as_flat(self) -> Array:
        return self.flat


def as_option(axes: Shape) -> int | Shape:
    """Return axes as a user would write them: one axis is a number."""
    return axes if len(axes) > 1 else axes[0]
