"""Padding: samples of different lengths in the rows of one block."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import gt
from typing import Any

import numpy as np

from .._backends import Array, Backend, Layout, Written
from .._base.dtypes import info
from .._base.errors import CollateError, require_axes
from .._base.memo import Memo
from .._base.offsets import Ints, Shape, offsets_of, runs
from .._columns.column import Column
from .._columns.destination import Destination
from .._columns.field import Field
from .._columns.gathering import in_wanted_dtype
from .._columns.reading import with_arrays
from .arrangement import Arrangement, Extent, Output, Request, axes_from_zero
from .batch_array import BatchArray, windows
from .fill import apply_array_fill, is_scalar, require_fill_across, scalar_fill
from .width import End, PadSpec, Width

_OTHER_AXES = "Only the padded axes may differ. To pad these too: axis={}."


class Padding(Arrangement):
    """Its roles are `values`, then any of `mask`, `lengths` and `extent`.

    Given another field's extent, it takes that field's widths. Its samples must then have that field's lengths,
    and `leader_name` is what the error calls it. Without a name, the caller has checked them.
    """

    def __init__(
        self,
        spec: PadSpec,
        fill: Any,
        roles: Sequence[str],
        batch_first: bool = True,
        mask_dtype: str = "bool",
        leader_name: str | None = None,
    ) -> None:
        super().__init__(roles)
        self.spec = spec
        self.fill = fill
        self.batch_axis = 0 if batch_first else 1
        self.mask_dtype = mask_dtype
        self.leader_name = leader_name
        on_first_axis = spec.axes == (0,) and not spec.several and batch_first
        at_one_end = spec.side != "center" and spec.mode == "constant"
        self.is_plain = on_first_axis and at_one_end and type(fill) in (int, float) and mask_dtype == "bool"
        self.fills: Memo[Array] = Memo()  # the scalar fill in each dtype that it has met

    def request(self, column: Column, ndim: int) -> Request | None:
        spec, axes = self.spec, axes_from_zero(self.spec.axes, ndim)
        if axes is None or not is_scalar(self.fill):
            return None
        mask_dtype = column.output.resolve_dtype(self.mask_dtype)
        outputs = {
            "values": Output("values", column.dtype, self.fill, self.batch_axis),
            "mask": Output("mask", mask_dtype, 1),
            "lengths": Output("lengths", column.output.default_dtype("i")),
            "extent": Output("extent", "int64"),
        }
        options = {
            "batch_axis": self.batch_axis,
            "side": spec.side,
            "mode": spec.mode,
            "truncate": spec.truncate,
            "lengths_by_axis": spec.several,
        }
        return Request(
            "block", [outputs[role] for role in self.roles], dict(zip(axes, spec.widths, strict=True)), options
        )

    def kernel_launch(self, output: Backend, request: Request) -> Callable[..., Any] | None:
        if self.batch_axis or self.spec.side == "center" or self.spec.mode != "constant":
            return None
        dtypes = {each.role: each.dtype for each in request.outputs}
        return output.kernel_launch(dtypes, tuple(request.ragged), self.spec.several)

    def write_nested(self, column: Column, leader: Extent | None, lead: Shape) -> list[Any]:
        """`write`, with the rows unfolded into the axes `lead`."""
        return self.write_by_core(column, leader, lead=lead) or self.write_standard(with_arrays(column), leader, lead)

    def write_standard(self, column: Column, given: Extent | None, lead: Shape | None = None) -> list[Any]:
        field, output, spec = column.field, column.output, self.spec
        axes, full = column.measure(spec.axes, len(field.values), _OTHER_AXES)
        if spec.mode != "constant" and (empty := [row for row in field.rows if not full[row].all()]):
            raise field.error(empty[0], f"it is empty, so mode={spec.mode!r} has no value to pad with.\nLeave it out.")
        longest = [each.item(each.argmax()) if len(each) else 0 for each in full.T]
        if given is None:
            widths = fit_widths(field, full, longest, spec)
        else:
            widths = given[1]
            if self.leader_name is not None:
                column.require_lengths(full, given[0][: len(full)], self.leader_name)
        shape = list(column.sample_shape())
        for axis, width in zip(axes, widths, strict=True):
            shape[axis] = width
        require_axes(len(shape) + len(lead or (1,)))
        require_fill_across(
            self.fill, len(shape), [axis for axis, each in zip(axes, spec.widths, strict=True) if each.length is None]
        )
        _spend(field, full, math.prod(shape) * info(column.wanted or column.dtype).itemsize)
        if field.row_count > len(full):
            full = np.concatenate([full, np.zeros((field.row_count - len(full), len(axes)), np.int64)])
        kept = full
        if any(map(gt, longest, widths)):
            kept = np.minimum(full, widths)
            column = _cropped(column, axes, full, kept, spec.truncate)
        if column.wanted:
            column = in_wanted_dtype(column, column.wanted)
        column = column.staged()
        # A kernel makes the mask and the lengths in the same launch, if they can stay where it leaves them.
        masked = "mask" in self.roles and column.compute is output
        masked = masked and len(kept) * math.prod(widths) <= field.destination.bytes_left
        written = write_block(column, kept, axes, tuple(shape), spec.side, self.fill, masked, spec.mode)
        lead = lead or (len(kept),)
        values = column.compute.reshape(written.values, (*lead, *shape)) if len(lead) > 1 else written.values
        if self.batch_axis:
            values = column.compute.move_axis(values, 0, 1)
        arrays = [column.deliver(values, self.batch_axis)]
        for role in self.roles[1:]:
            if role == "mask":
                dtype = output.resolve_dtype(self.mask_dtype)
                _spend(field, full, math.prod(widths) * info(dtype).itemsize)
                mask = output.builder.mask(kept, widths, spec.side) if written.mask is None else written.mask
                arrays.append(_deliver_mask(output, mask, (*lead, *widths), dtype))
            elif role == "lengths":
                layout = (*lead, len(axes)) if spec.several else lead
                made = masked and written.lengths is not None
                arrays.append(
                    output.standalone(output.reshape(written.lengths, layout))
                    if made
                    else output.integers(kept.reshape(layout), 0)
                )
            else:
                arrays.append((full, widths))
        return arrays


def fit_widths(field: Field, lengths: Ints, longest: Sequence[int], spec: PadSpec) -> Shape:
    widths = []
    for at, (width, size) in enumerate(zip(spec.widths, longest, strict=True)):
        limit = width.limit
        if limit is not None and size > limit:
            require_truncate(field, lengths[:, at], width, spec.truncate)
            size = limit
        widths.append(width.fit(size))
    return tuple(widths)


def require_truncate(field: Field, lengths: Ints, width: Width, truncate: End | None, name: str = "") -> None:
    if truncate is None and width.limit is not None and lengths.max() > width.limit:
        row = int((lengths > width.limit).argmax())
        raise field.error(
            row,
            f"length {lengths[row]}, but {name or width.limit_name} is {width.limit}.\n"
            "Raise the limit, or name the end to cut: truncate='right' or truncate='left'.",
        )


def _spend(field: Field, lengths: Ints, row_bytes: int) -> None:
    nbytes = row_bytes * field.row_count
    fits = nbytes <= field.destination.bytes_left
    field.spend(nbytes, None if fits else int(lengths.prod(axis=1, dtype=float).argmax()))


def _deliver_mask(output: Backend, mask: Array, shape: Shape, dtype: str) -> Array:
    builder = output.builder
    if len(shape) != mask.ndim:
        mask = builder.reshape(mask, shape)
    mask = builder.standalone(mask) if dtype == "bool" else builder.astype(mask, dtype)
    return output.adopt(mask, builder, dtype, 0)


def _cropped(column: Column, axes: Shape, full: Ints, kept: Ints, end: End | None) -> Column:
    """With the samples that are too long cut to their kept lengths."""
    if len(column.rows) < len(full):
        full, kept = full[list(column.rows)], kept[list(column.rows)]
    starts = full - kept if end == "left" else kept * 0
    compute, shapes = column.compute, list(column.shapes)
    if column.parts is None and axes == (0,):
        inner = tuple(shapes[0][1:])
        offsets = offsets_of(full[:, 0])
        index = compute.integers(runs(offsets[:-1] + starts[:, 0], kept[:, 0]))
        cells = compute.take(compute.reshape(column.flat, (int(offsets[-1]), math.prod(inner))), index)
        shapes = [(size, *inner) for size in kept[:, 0].tolist()]
        return column.replace(flat=compute.reshape(cells, (math.prod(cells.shape),)), shapes=shapes)
    parts, window = list(column.as_parts()), [slice(None)] * (axes[-1] + 1)
    cut = np.flatnonzero((kept != full).any(axis=1))
    for at, firsts, stops in zip(cut.tolist(), starts[cut].tolist(), (starts + kept)[cut].tolist(), strict=True):
        for place, axis in enumerate(axes):
            window[axis] = slice(firsts[place], stops[place])
        parts[at] = compute.slice(parts[at], tuple(window))
        shapes[at] = parts[at].shape
    return column.replace(parts=parts, flat=None, shapes=shapes)


def write_block(
    column: Column,
    lengths: Ints,
    axes: Shape,
    shape: Shape,
    side: str,
    fill: Any,
    masked: bool = False,
    mode: str = "constant",
) -> Written:
    """The samples in a block of this sample shape on `column.compute`, with the fill around them."""
    plain = is_scalar(fill)
    if not (plain or column.shapes or column.declared):
        raise CollateError("every sample is empty, so nothing tells the axes of the fill.\nGive a rule shape=.")
    element = scalar_fill(fill if plain else 0, column.dtype)
    layout = Layout(lengths, axes, shape, column.rows, side, column.dtype, element, mode)
    compute, parts, flat = column.compute, column.parts, column.flat
    if not layout.is_plain:
        written = Written(compute.gather(column.as_flat(), layout))
    elif at_once := compute.pad_at_once(parts or [flat], layout, not parts, masked):
        written = at_once
    else:
        written = Written(compute.pad(parts, layout) if parts else compute.spread(flat, layout))
    if plain:
        return written
    if mode != "constant":  # then only absent samples have the fill
        axes = ()
    if written.mask is not None:
        valid = written.mask
    elif axes:
        valid = compute.builder.mask(lengths, tuple(shape[axis] for axis in axes), side)
    else:
        valid = compute.builder.from_host(layout.table()[:, 0] > 0)
    valid = compute.builder.reshape(
        valid, (len(lengths), *[size if axis in axes else 1 for axis, size in enumerate(shape)])
    )
    return written._replace(values=apply_array_fill(column, written.values, valid, fill))


def pad_again(
    source: BatchArray, array: Array, lengths: Ints, axes: Shape, widths: Shape, side: str, fill: Any, mode: str
) -> Array:
    """Padded samples on `source.compute` at other widths. The last axis of `lengths` is for their padded axes."""
    compute, lead = source.compute, lengths.shape[:-1]
    lengths, shape = lengths.reshape(-1, len(axes)), tuple(array.shape[len(lead) :])
    array = compute.reshape(array, (len(lengths), *shape))
    found = windows(lengths, axes, tuple(shape[axis] for axis in axes), side)
    rows = np.flatnonzero(lengths.all(axis=1)).tolist()
    parts = [compute.slice(array, (row, *found[row])) for row in rows]
    shape = tuple(dict(zip(axes, widths, strict=True)).get(axis, size) for axis, size in enumerate(shape))
    column = Column(
        Field([array], Destination()), compute, source.output, source.dtype, [it.shape for it in parts], rows
    )
    flat = compute.flatten(parts or [compute.slice(array, (slice(0, 0),))])
    column = column.replace(flat=flat, declared=shape)
    return compute.reshape(write_block(column, lengths, axes, shape, side, fill, False, mode).values, (*lead, *shape))
