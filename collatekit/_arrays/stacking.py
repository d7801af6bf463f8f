"""Stacking: samples of one shape along a new axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.dtypes import info
from .._base.errors import require_axes
from .._base.offsets import Shape
from .._columns.column import Column
from .arrangement import Arrangement, Output, Request
from .fill import is_scalar
from .padding import write_block


class Stacking(Arrangement):
    """Its roles are `values`, then any of `mask` and `lengths`, which are True and 1 where a sample has the field."""

    def __init__(self, axis: int = 0, fill: Any = 0, roles: Sequence[str] = ("values",)) -> None:
        super().__init__(roles)
        self.axis = axis
        self.fill = fill

    def request(self, column: Column, ndim: int) -> Request | None:
        if not is_scalar(self.fill) or not -ndim - 1 <= self.axis <= ndim:
            return None
        axis, integer = self.axis % (ndim + 1), column.output.default_dtype("i")
        outputs = {
            "values": Output("values", column.dtype, self.fill, axis),
            "mask": Output("mask", "bool", 1),
            "lengths": Output("mask", integer, 1),
        }
        return Request("block", [outputs[role] for role in self.roles], {}, {"batch_axis": axis})

    def write_standard(self, column: Column, given: None = None) -> list[Any]:
        field, shapes, shape, axis = column.field, column.shapes, column.sample_shape(), self.axis
        row_count = field.row_count
        if shapes.count(shape) < len(shapes):
            column.require_same_shapes([other == shape for other in shapes], _how_to_pad(column))
        if column.blanks and shapes and (not shape or shape[0]):
            raise column.differs(column.blanks[0], (0,), _how_to_pad(column))
        if column.blanks and column.declared and column.declared[0]:
            raise field.error(column.blanks[0], f"shape (0,), but the rule's shape= is {column.declared}.")
        if axis and not -len(shape) - 1 <= axis <= len(shape):
            raise field.error(None, f"axis {axis} is out of range for stacking samples of shape {tuple(shape)}.")
        require_axes(len(shape) + 1)
        field.spend(row_count * math.prod(shape) * info(column.dtype).itemsize, column.rows[0] if shapes else None)
        column = column.staged()
        if len(shapes) < row_count:
            values = write_block(
                column, np.zeros((row_count, 0), np.int64), (), tuple(shape), "right", self.fill
            ).values
        elif column.parts is None:
            values = column.compute.reshape(column.flat, (row_count, *shape))
        else:
            values = column.compute.stack(column.parts)
        axis %= len(shape) + 1
        arrays = [column.deliver(column.compute.move_axis(values, 0, axis) if axis else values, axis)]
        for role in self.roles[1:]:
            present = np.zeros(row_count, bool if role == "mask" else np.int64)
            present[list(field.rows)] = 1
            arrays.append(column.output.from_host(present, 0) if role == "mask" else column.output.integers(present, 0))
        return arrays


STACKING = Stacking()


def _how_to_pad(column: Column) -> str:
    shapes: list[Shape] = list(column.shapes)
    if len(set(map(len, shapes))) > 1:
        return "Give all samples the same axes, or leave the field a list with Keep()."
    axes = tuple(axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1)
    option = "" if axes in ((), (0,)) else f"axis={axes if len(axes) > 1 else axes[0]}"
    if column.field.path is None:
        return f"To pad them: pad(arrays{option and ', '}{option})."
    return f"To pad this field: {column.field.fix(f'Pad({option})', '')}. To leave it a list: Keep()."
