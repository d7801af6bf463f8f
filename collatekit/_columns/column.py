"""One field's samples as arrays of one dtype, ready to be arranged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends import HOST, Array, Backend
from .._base.dtypes import info
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape
from .casts import first_misfit
from .field import Field
from .numbers import slot_at

Declared = tuple[int | None, ...]


class Column:
    """The samples lie on `compute`, as `parts` or flattened into `flat`, and their batch goes to `output`.

    `flat` is always memory of our own. `slots` is the row of each entry of `shapes`. A sample that is
    absent has no entry, and nor has an empty list, whose shape only the others can tell: see `blanks`.
    """

    __slots__ = ("blanks", "compute", "declared", "dtype", "field", "flat", "output", "parts", "shapes", "slots")

    def __init__(
        self,
        field: Field,
        compute: Backend,
        output: Backend,
        dtype: str,
        shapes: Sequence[Shape],
        slots: Sequence[int],
        parts: Sequence[Array] | None = None,
        flat: Array = None,
    ) -> None:
        self.field = field
        self.compute = compute
        self.output = output
        self.dtype = dtype
        self.shapes = shapes
        self.slots = slots
        self.parts = parts
        self.flat = flat
        self.blanks: Sequence[int] = ()
        self.declared: Declared | None = None

    def arrays(self) -> Sequence[Array]:
        if self.parts is None:
            self.parts, self.flat = self.compute.cut(self.flat, self.shapes), None
        return self.parts

    def flatten(self) -> Array:
        if self.parts is not None:
            self.afford_copy(self.dtype)
            self.flat, self.parts = self.compute.flatten(self.parts), None
        return self.flat

    def afford_copy(self, dtype: str) -> None:
        sizes = list(map(math.prod, self.shapes))
        nbytes = sum(sizes) * info(dtype).itemsize
        if not self.field.may_read(nbytes):
            raise self.field.too_large(nbytes, self.slots[sizes.index(max(sizes))])

    def misfit(self, position: int, value: Any, dtype: str) -> CollateError:
        fix = "Choose a dtype= that holds it."
        if self.output.name == "jax" and self.output.default_dtype("i") == "int32":
            fix += " JAX has 64-bit dtypes only with jax_enable_x64."
        slot = slot_at(self.slots, self.shapes, position)
        return self.field.error(slot, f"{dtype} cannot hold the value {value!r}.\n{fix}")

    def convert(self, dtype: str) -> None:
        """Change the dtype, unless it cannot hold a value."""
        if dtype != self.dtype:
            if self.parts is not None:
                self.afford_copy(dtype)
            if misfit := first_misfit(self.compute, self.flatten(), self.dtype, dtype):
                raise self.misfit(*misfit, dtype)
            self.flat, self.dtype = self.compute.astype(self.flat, dtype), dtype

    def move_to(self, compute: Backend) -> None:
        """Continue on another backend, with one transfer of the samples as they are."""
        if compute is self.compute:
            return
        if self.compute is HOST and self.parts:
            self.flat, self.parts = compute.upload(self.parts, self.dtype), None
        else:
            self.flat = compute.adopt(self.flatten(), self.compute, self.dtype)
        self.compute = compute

    def stage(self) -> None:
        """Send host samples to an accelerator before they are padded: padding is cheaper made than sent."""
        if self.output.accelerator and not self.compute.accelerator:
            if self.parts and (views := self.compute.plain_views(self.parts)):
                self.compute, self.parts = HOST, views
            self.move_to(self.output)

    def deliver(self, array: Array, batch_axis: int | None = 0) -> Array:
        """A finished array of `compute`, at `output`."""
        return self.output.adopt(array, self.compute, self.dtype, batch_axis)

    def sample_shape(self) -> Shape:
        """The first sample's shape, or the declared one where there is no sample."""
        if self.shapes:
            return self.shapes[0]
        return (0,) if self.declared is None else tuple(size or 0 for size in self.declared)

    def measure(self, axes: Shape, rows: int, fix: str) -> tuple[Shape, Ints]:
        """The axes counted from 0, and each row's length on them. All other axes must agree."""
        shapes, first = self.shapes, self.sample_shape()
        ndim = len(first)
        if len(set(map(len, shapes))) > 1:
            self.require_same_shapes([len(shape) == ndim for shape in shapes], "Give all the same axes.")
        if not all(-ndim <= axis < ndim for axis in axes):
            raise self.field.error(
                self.slots[0] if shapes else None,
                f"shape {tuple(first)} has no axis {axes if len(axes) > 1 else axes[0]}.\n"
                "axis counts a sample's own axes. Single numbers are stacked, not padded or joined.",
            )
        axes = tuple([axis % ndim for axis in axes])
        if list(axes) != sorted(set(axes)):
            raise self.field.error(None, f"axis must name different axes in ascending order, but is {axes}.")
        along = list(zip(*shapes, strict=True)) or [()] * ndim
        odd = [axis for axis in range(ndim) if axis not in axes and along[axis].count(first[axis]) < len(shapes)]
        if odd:
            agrees = [all(shape[axis] == first[axis] for axis in odd) for shape in shapes]
            self.require_same_shapes(agrees, fix.format(tuple(sorted([*axes, *odd]))))
        sizes = np.array([along[axis] for axis in axes], np.int64).T
        if len(shapes) == rows:
            return axes, sizes
        lengths = np.zeros((rows, len(axes)), np.int64)
        lengths[list(self.slots)] = sizes
        return axes, lengths

    def require_same_shapes(self, agrees: Sequence[bool], fix: str) -> None:
        if not all(agrees):
            odd = agrees.index(False)
            raise self.differs(self.slots[odd], self.shapes[odd], fix)

    def differs(self, slot: int, shape: Shape, fix: str) -> CollateError:
        first = self.field.number(self.slots[0])
        return self.field.error(slot, f"shape {tuple(shape)}, but sample {first} has {tuple(self.shapes[0])}.\n{fix}")
