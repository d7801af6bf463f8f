"""Stacking: samples of one shape along a new axis."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._base.dtypes import info
from ..._base.errors import require_axes
from ..._base.names import fill_for
from ..._columns.column import TAKE_FIRST, ArrayColumn, Column, FlatColumn, as_option
from ..arrangement import Arrangement, Output
from ..pad.write import write_block
from ..routes import ALL_ROUTES
from ..width import PadSpec, Width


class Stacking(Arrangement):
    """Writes a stacked field. Its `mask` is True, and its `lengths` are 1, where a sample has the field."""

    form = "block"

    def __init__(
        self, axis: int = 0, fill: Any = 0, roles: Sequence[str] = ("values",), routes: frozenset[str] = ALL_ROUTES
    ) -> None:
        super().__init__(roles, routes)
        self.axis = axis
        self.fill = fill

    def outputs(self, column: Column, ndim: int) -> Mapping[str, Output]:
        return {
            "values": Output("values", column.dtype, self.fill, self.axis % (ndim + 1)),
            "mask": Output("mask", "bool", 1),
            "lengths": Output("mask", column.output.default_dtype("i"), 1),
        }

    def ragged_axes(self, ndim: int) -> Mapping[int, Width] | None:
        return {} if -ndim - 1 <= self.axis <= ndim else None

    def core_options(self, column: Column, ndim: int) -> Mapping[str, Any]:
        return {"batch_axis": self.axis % (ndim + 1)}

    def write_standard(self, column: ArrayColumn, given: None = None) -> list[Any]:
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
        field.spend(row_count * math.prod(shape) * info(column.dtype).itemsize, next(iter(column.rows), None))
        if len(shapes) < row_count:
            values = write_block(
                column, np.zeros((row_count, 0), np.int64), (), tuple(shape), self.fill, PadSpec()
            ).values
        elif isinstance(column, FlatColumn):
            values = column.compute.reshape(column.flat, (row_count, *shape))
        else:
            values = column.compute.stack(column.as_parts())
        if axis := axis % (len(shape) + 1):
            values = column.compute.move_axis(values, 0, axis)
        arrays = [column.deliver(values, axis)]
        for role in self.roles[1:]:
            present = np.zeros(row_count, bool)
            present[list(field.rows)] = True
            if role == "mask":
                arrays.append(column.output.from_host(present, 0))
            else:
                arrays.append(column.output.integers(present.astype(np.int64), 0))
        return arrays


STACKING = Stacking()


def _how_to_pad(column: ArrayColumn) -> str:
    """Return the advice for samples that differ in shape, with the `Pad` rule or `pad` call that would fit them."""
    if len(set(map(len, column.shapes))) > 1:
        return "Give all samples the same axes, or leave the field a list with Keep()."
    axes = tuple(axis for axis, sizes in enumerate(zip(*column.shapes, strict=True)) if len(set(sizes)) > 1)
    options = [] if axes in ((), (0,)) else [f"axis={as_option(axes)}"]
    path = column.field.path
    if path and (fill := fill_for(path[-1], info(column.dtype).kind)) is not None:
        options.insert(0, repr(fill))
    first = f"{TAKE_FIRST} " if column.looks_tokenized else ""
    if path is None:
        return f"{first}To pad them: pad({', '.join(['arrays', *options])})."
    rule = f"Pad({', '.join(options)})"
    return f"{first}To pad this field: {column.field.fix(rule, '')}. To leave it a list: Keep()."
