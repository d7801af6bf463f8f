"""Stacking: samples of one shape along a new axis."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backends import Array
from .._base.dtypes import info
from .._base.offsets import Shape
from .._columns.column import Column
from .padding import arrange


def stack_column(column: Column, rows: int, axis: int = 0, fill: Any = 0) -> Array:
    """The batch at home. Rows that no sample fills get the fill."""
    field, shapes, shape = column.field, column.shapes, column.sample_shape()
    if shapes.count(shape) < len(shapes):
        column.require_same_shapes([other == shape for other in shapes], _how_to_pad(column))
    if column.blanks and shapes and (not shape or shape[0]):
        raise column.differs(column.blanks[0], (0,), _how_to_pad(column))
    if column.blanks and column.declared and column.declared[0]:
        raise field.error(column.blanks[0], f"shape (0,), but the rule's shape= is {column.declared}.")
    if axis and not -len(shape) - 1 <= axis <= len(shape):
        raise field.error(None, f"axis {axis} is out of range for stacking samples of shape {tuple(shape)}.")
    field.spend(rows * math.prod(shape) * info(column.dtype).itemsize, column.slots[0] if shapes else None)
    if len(shapes) < rows:
        values = arrange(column, np.zeros((rows, 0), np.int64), (), tuple(shape), False, fill).values
    else:
        column.stage()
        parts = column.parts
        values = column.compute.reshape(column.flat, (rows, *shape)) if parts is None else column.compute.stack(parts)
    axis %= len(shape) + 1
    return column.deliver(column.compute.move_axis(values, 0, axis) if axis else values, axis)


def _how_to_pad(column: Column) -> str:
    shapes: list[Shape] = list(column.shapes)
    if len(set(map(len, shapes))) > 1:
        return "Give all samples the same axes, or leave the field a list with Keep()."
    axes = tuple(axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1)
    option = "" if axes in ((), (0,)) else f"axis={axes if len(axes) > 1 else axes[0]}"
    if column.field.path is None:
        return f"To pad them: pad(arrays{option and ', '}{option})."
    return f"To pad this field: {column.field.fix(f'Pad({option})', '')}. To leave it a list: Keep()."
