"""Padding: a plan in host integers, and the arrays that follow from it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backends import Array, Backend, Layout, Written
from .._base.dtypes import info
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape, offsets_of, runs
from .._columns.column import Column
from .._columns.field import Field
from .fill import apply_array_fill, is_scalar, scalar_fill
from .width import PadSpec, Side, Width

_OTHER_AXES = "Only the padded axes may differ. To pad these too: axis={}."
_NOTHING = Written(None)


class Padding:
    """Each row's lengths before (`full`) and after truncation (`kept`), and the widths that hold them."""

    __slots__ = ("_written", "full", "kept", "spec", "widths")

    def __init__(self, field: Field, full: Ints, spec: PadSpec) -> None:
        self.spec = spec
        self.full = self.kept = full
        self._written = _NOTHING
        widths = []
        for at, width in enumerate(spec.widths):
            longest = full.item(full[:, at].argmax(), at) if len(full) else 0
            if width.limit is not None and longest > width.limit:
                require_truncate(field, full[:, at], width, spec.truncate)
                self.kept = self.kept.copy()
                self.kept[:, at] = np.minimum(full[:, at], width.limit)
                longest = width.limit
            widths.append(width.fit(longest))
        self.widths = tuple(widths)

    def values(self, column: Column, axes: Shape, fill: Any, masked: bool = False) -> Array:
        """The padded block, on the column's `compute`. If `masked`, a kernel makes `mask` and `lengths` with it."""
        shape = list(column.sample_shape())
        for axis, width in zip(axes, self.widths, strict=True):
            shape[axis] = width
        self._spend(column.field, math.prod(shape) * info(column.dtype).itemsize)
        if self.kept is not self.full:
            crop(column, axes, self.full, self.kept, self.spec.truncate)
        masked = masked and column.field.fits(len(self.kept) * math.prod(self.widths))
        written = arrange(column, self.kept, axes, tuple(shape), self.spec.left, fill, masked)
        if masked and column.compute is column.output:
            self._written = written._replace(values=None)
        return written.values

    def mask(self, field: Field, output: Backend, dtype: str = "bool", lead: Shape | None = None) -> Array:
        """The mask at home. `lead` unfolds the rows into several axes."""
        dtype = output.resolve_dtype(dtype)
        self._spend(field, math.prod(self.widths) * info(dtype).itemsize)
        builder, mask = output.builder, self._written.mask
        if mask is None:
            mask = builder.mask(self.kept, self.widths, self.spec.left)
        if lead:
            mask = builder.reshape(mask, (*lead, *self.widths))
        return output.adopt(mask if dtype == "bool" else builder.astype(mask, dtype), builder, dtype, 0)

    def lengths(self, output: Backend, lead: Shape | None = None) -> Array:
        last = (len(self.widths),) if self.spec.several else ()
        shape = (*(lead or (len(self.kept),)), *last)
        if self._written.lengths is not None:
            return output.reshape(self._written.lengths, shape)
        return output.integers(self.kept.reshape(shape), 0)

    def _spend(self, field: Field, row_bytes: int) -> None:
        nbytes = row_bytes * len(self.kept)
        field.spend(nbytes, None if field.fits(nbytes) else int(self.full.prod(axis=1, dtype=float).argmax()))


def plan_padding(column: Column, spec: PadSpec, rows: int) -> tuple[Shape, Padding]:
    axes, full = column.measure(spec.axes, rows, _OTHER_AXES)
    return axes, Padding(column.field, full, spec)


def follow_padding(column: Column, axes: Shape, leader: Padding, name: str) -> tuple[Shape, Padding]:
    """The plan of a field that takes another's widths. Each sample that has it must have its lengths."""
    axes, full = column.measure(axes, len(leader.full), _OTHER_AXES)
    require_lengths(column, full, leader.full, name)
    widths = tuple(Width(length=width) for width in leader.widths)
    return axes, Padding(column.field, full, leader.spec._replace(widths=widths))


def require_lengths(column: Column, found: Ints, expected: Ints, name: str) -> None:
    differs = (found != expected).reshape(len(found), -1).any(axis=1)
    if differs.any():
        for slot in sorted([*column.slots, *column.blanks]):
            if differs[slot]:
                has, wanted = (np.squeeze(sizes[slot]).tolist() for sizes in (found, expected))
                raise column.field.error(
                    slot,
                    f"length {has}, but {name} has length {wanted}.\nGive both the same length in each sample.",
                )


def require_truncate(field: Field, lengths: Ints, width: Width, truncate: Side | None, name: str = "") -> None:
    if truncate is None and width.limit is not None and lengths.max() > width.limit:
        slot = int((lengths > width.limit).argmax())
        raise field.error(
            slot,
            f"length {lengths[slot]}, but {name or width.limit_name} is {width.limit}.\n"
            "Raise the limit, or name the end to cut: truncate='right' or truncate='left'.",
        )


def crop(column: Column, axes: Shape, full: Ints, kept: Ints, end: Side | None) -> None:
    """Cut the samples that are too long."""
    slots = list(column.slots)
    full, kept = full[slots], kept[slots]
    starts = full - kept if end == "left" else np.zeros_like(kept)
    compute, shapes = column.compute, list(column.shapes)
    if column.parts is None and axes == (0,):
        inner = tuple(shapes[0][1:])
        offsets = offsets_of(full[:, 0])
        index = compute.integers(runs(offsets[:-1] + starts[:, 0], kept[:, 0]))
        cells = compute.take(compute.reshape(column.flat, (int(offsets[-1]), math.prod(inner))), index)
        column.flat = compute.reshape(cells, (math.prod(cells.shape),))
        column.shapes = [(size, *inner) for size in kept[:, 0].tolist()]
        return
    parts = list(column.arrays())
    for at in np.flatnonzero((kept != full).any(axis=1)).tolist():
        window = [slice(None)] * (axes[-1] + 1)
        for axis, start, size in zip(axes, starts[at].tolist(), kept[at].tolist(), strict=True):
            window[axis] = slice(start, start + size)
        parts[at] = compute.slice(parts[at], tuple(window))
        shapes[at] = parts[at].shape
    column.parts, column.shapes = parts, shapes


def arrange(
    column: Column, lengths: Ints, axes: Shape, shape: Shape, left: bool, fill: Any, masked: bool = False
) -> Written:
    """The samples in a block of this sample shape, with the fill around them."""
    plain = is_scalar(fill)
    if not (plain or column.shapes or column.declared):
        raise CollateError("every sample is empty, so nothing tells the axes of the fill.\nGive a rule shape=.")
    layout = Layout(
        lengths,
        axes,
        shape,
        column.slots,
        left,
        column.dtype,
        scalar_fill(fill if plain else 0, column.dtype),
    )
    column.stage()
    compute, parts, flat = column.compute, column.parts, column.flat
    written = compute.pad_at_once(parts or [flat], layout, not parts, masked)
    if written is None:
        written = Written(compute.pad(parts, layout) if parts else compute.spread(flat, layout))
    if plain:
        return written
    if written.mask is not None:
        real = written.mask
    elif axes:
        real = compute.builder.mask(lengths, tuple(shape[axis] for axis in axes), left)
    else:
        real = compute.builder.from_host(layout.table()[:, 0] > 0)
    spread = (len(lengths), *[size if axis in axes else 1 for axis, size in enumerate(shape)])
    return written._replace(
        values=apply_array_fill(column, written.values, compute.builder.reshape(real, spread), fill)
    )
