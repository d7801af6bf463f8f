"""One field of all samples, in one dtype."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backends import Array, Backend
from .._base.dtypes import info
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape
from .casts import first_misfit
from .field import Field
from .numbers import row_at

if TYPE_CHECKING:
    from .._native._core import Table

Declared = tuple[int | None, ...]


@dataclass(slots=True, eq=False)
class Column:
    """A field's samples, checked and ready to be written. It never changes: each step gives a new one.

    The samples are held in one of these ways:

    - `parts`, an array for each sample. Their memory is the samples' own.
    - `flat`, all elements in one array that we made, one sample after another.
    - `table`, where the compiled core found them, still in their own dtype. `with_arrays` reads them as one of
      the other two.

    `parts` and `flat` come with `shapes`, and `rows` says whose each is. An absent sample has no entry, and nor
    has an empty list, whose shape only the others can tell: its row is among `blanks`.

    A column of sequences, which recipes work on, has `lengths` on axis 0 instead of `shapes`. Its `flat` has the
    shape `(sum of lengths, ...)`, and is then called its cells.
    """

    field: Field
    compute: Backend  # where the arrays lie, and operations on them run
    output: Backend  # where the batch goes
    dtype: str
    shapes: Sequence[Shape] = ()
    rows: Sequence[int] = ()
    parts: Sequence[Array] | None = None
    flat: Array = None
    table: Table | None = None
    lengths: Ints | None = None
    blanks: Sequence[int] = ()
    declared: Declared | None = None  # the shape that a rule asks of each sample
    wanted: str | None = None  # the dtype that it is still to take, once it has been truncated

    def replace(self, **changes: Any) -> Column:
        """As `dataclasses.replace`, in a fifth of the time."""
        other = Column(*_MEMBERS(self))
        for name, value in changes.items():
            setattr(other, name, value)
        return other

    def as_parts(self) -> Sequence[Array]:
        return self.compute.cut(self.flat, self.shapes) if self.parts is None else self.parts

    def as_flat(self) -> Array:
        if self.parts is None:
            return self.flat
        self.require_affordable_copy(self.dtype)
        return self.compute.flatten(self.parts)

    def require_affordable_copy(self, dtype: str) -> None:
        sizes = list(map(math.prod, self.shapes))
        nbytes = sum(sizes) * info(dtype).itemsize
        if not self.field.destination.may_copy(nbytes):
            raise self.field.too_large(nbytes, self.rows[sizes.index(max(sizes))])

    def misfit(self, position: int, value: Any, dtype: str) -> CollateError:
        fix = "Choose a dtype= that holds it."
        if self.output.name == "jax" and self.output.default_dtype("i") == "int32":
            fix += " JAX has 64-bit dtypes only with jax_enable_x64."
        row = row_at(self.rows, self.shapes, position)
        return self.field.error(row, f"{dtype} cannot hold the value {value!r}.\n{fix}")

    def converted(self, dtype: str) -> Column:
        """In another dtype, unless that cannot hold a value."""
        if dtype == self.dtype:
            return self
        if self.parts is not None:
            self.require_affordable_copy(dtype)
        flat = self.as_flat()
        if misfit := first_misfit(self.compute, flat, self.dtype, dtype):
            raise self.misfit(*misfit, dtype)
        if info(self.dtype).kind == "c" != info(dtype).kind:  # the check found no imaginary part, so nothing need warn
            with self.compute.scope():
                flat = self.compute.compact(self.compute.xp.real(flat))
        return self.replace(flat=self.compute.astype(flat, dtype), parts=None, dtype=dtype)

    def moved(self, compute: Backend) -> Column:
        """On another backend, by one transfer of the samples as they are."""
        if compute is self.compute:
            return self
        if self.parts:
            self.require_affordable_copy(self.dtype)
            flat = compute.upload(self.parts, self.compute, self.dtype)
        else:
            flat = compute.adopt(self.flat, self.compute, self.dtype)
        return self.replace(flat=flat, parts=None, compute=compute)

    def staged(self) -> Column:
        """Host samples go to an accelerator before they are padded: padding is cheaper made than sent."""
        return self.moved(self.output) if self.output.accelerator and not self.compute.accelerator else self

    def deliver(self, array: Array, batch_axis: int | None = 0) -> Array:
        """A finished array of `compute`, on `output`."""
        return self.output.adopt(self.compute.standalone(array), self.compute, self.dtype, batch_axis)

    def sample_shape(self) -> Shape:
        """The first sample's shape, or the declared one where there is no sample."""
        if self.shapes:
            return self.shapes[0]
        return (0,) if self.declared is None else tuple(size or 0 for size in self.declared)

    def measure(self, axes: Shape, row_count: int, fix: str) -> tuple[Shape, Ints]:
        """The axes counted from 0, and each row's length on them. All other axes must agree."""
        shapes, first = self.shapes, self.sample_shape()
        ndim = len(first)
        if len(set(map(len, shapes))) > 1:
            self.require_same_shapes([len(shape) == ndim for shape in shapes], "Give all the same axes.")
        if not all([-ndim <= axis < ndim for axis in axes]):
            raise self.field.error(
                self.rows[0] if shapes else None,
                f"shape {tuple(first)} has no axis {axes if len(axes) > 1 else axes[0]}.\n"
                "axis counts a sample's own axes. Single numbers are stacked, not padded or joined.",
            )
        axes = tuple([axis % ndim for axis in axes])
        if len(axes) > 1 and list(axes) != sorted(set(axes)):
            raise self.field.error(None, f"axis must name different axes in ascending order, but is {axes}.")
        along = list(zip(*shapes, strict=True)) or [()] * ndim
        odd = [axis for axis in range(ndim) if axis not in axes and along[axis].count(first[axis]) < len(shapes)]
        if odd:
            agrees = [all(shape[axis] == first[axis] for axis in odd) for shape in shapes]
            self.require_same_shapes(agrees, fix.format(tuple(sorted([*axes, *odd]))))
        sizes = np.array([along[axis] for axis in axes], np.int64).T
        if len(shapes) == row_count:
            return axes, sizes
        lengths = np.zeros((row_count, len(axes)), np.int64)
        lengths[list(self.rows)] = sizes
        return axes, lengths

    def require_lengths(self, found: Ints, expected: Ints, name: str) -> None:
        """Each sample that has this field must have the lengths of the field called `name`."""
        differs = found != expected
        if not differs.any():
            return
        for row in self.field.rows:
            if differs[row].any():
                has, wanted = (np.squeeze(sizes[row]).tolist() for sizes in (found, expected))
                raise self.field.error(
                    row, f"length {has}, but {name} has length {wanted}.\nGive both the same length in each sample."
                )

    def require_same_shapes(self, agrees: Sequence[bool], fix: str) -> None:
        if not all(agrees):
            odd = agrees.index(False)
            raise self.differs(self.rows[odd], self.shapes[odd], fix)

    def differs(self, row: int, shape: Shape, fix: str) -> CollateError:
        first = self.field.sample_index(self.rows[0])
        return self.field.error(row, f"shape {tuple(shape)}, but sample {first} has {tuple(self.shapes[0])}.\n{fix}")


_MEMBERS = attrgetter(*[member.name for member in dataclasses.fields(Column)])
