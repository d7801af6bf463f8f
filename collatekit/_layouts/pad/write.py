"""Padding: samples of different lengths in the rows of one block."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import gt
from typing import Any

import numpy as np

from ..._backends import HOST, Array, Backend, Layout, Written
from ..._base.dtypes import SMALL_FLOATS, info
from ..._base.errors import CollateError, require_axes
from ..._base.offsets import Ints, Shape, offsets_of, runs
from ..._columns.column import ArrayColumn, Column, FlatColumn
from ..._columns.destination import Destination
from ..._columns.field import Field
from ..._columns.gathering import in_wanted_dtype
from ..arrangement import Amendment, Arrangement, Extent, Output
from ..batch_array import BatchArray, windows
from ..fill import apply_array_fill, broadcasts_over, is_scalar, read_array_fill, require_fill_across, scalar_fill
from ..index_dtype import checked_index_dtype, first_unheld
from ..routes import DEVICE, TUNED
from ..rule import MASK_ROLES
from ..width import End, PadSpec, Width, with_sizes

_OTHER_AXES = "Only the padded axes may differ. To pad these too: axis={}."
# Above this size, padding that is a quarter of a block is cheaper made on an accelerator than sent to it.
_SPARSE_BYTES = 1 << 20
_CORE_INDEX_DTYPES = ("int32", "int64")


class Padding(Arrangement):
    """Writes a padded field. Its roles are `values`, then any of `mask`, `padding_mask`, `lengths`, `extent`.

    Given another field's extent, it takes that field's widths. Its samples must then have that field's lengths,
    and `leader_name` is what the error calls it. Without a name, the caller has checked them.
    """

    form = "block"

    def __init__(
        self,
        spec: PadSpec,
        fill: Any,
        roles: Sequence[str],
        batch_first: bool = True,
        mask_dtype: str = "bool",
        leader_name: str | None = None,
    ) -> None:
        super().__init__(roles, spec.routes)
        self.spec = spec
        self.fill = fill
        self.batch_axis = 0 if batch_first else 1
        self.values_shard_axis: int | None = self.batch_axis  # over which a JAX sharding spreads the values
        self.shard_axis: int | None = 0  # and the other arrays
        if not spec.shards_rows:
            self.values_shard_axis = self.shard_axis = None
        self.mask_dtype = mask_dtype
        self.leader_name = leader_name
        self._core_fill = fill
        if not is_scalar(fill):  # the core writes zeros, and its extent tells the amendment where they lie
            self._core_fill, self.core_roles = 0, (*self.roles, "extent")

    def _lengths_dtype(self, output: Backend) -> str:
        if self.spec.index_dtype is None:
            return output.default_dtype("i")
        return output.resolve_dtype(self.spec.index_dtype)

    def outputs(self, column: Column, ndim: int) -> Mapping[str, Output]:
        lengths_dtype = self._lengths_dtype(column.output)
        if lengths_dtype not in _CORE_INDEX_DTYPES:  # the amendment converts them
            lengths_dtype = "int64"
        return {
            "values": Output("values", column.dtype, self._core_fill, self.values_shard_axis),
            "mask": Output("mask", column.output.resolve_dtype(self.mask_dtype), 1, self.shard_axis),
            "padding_mask": Output("mask", "bool", 1, self.shard_axis),
            "lengths": Output("lengths", lengths_dtype, None, self.shard_axis),
            "extent": Output("extent", "int64"),
        }

    def ragged_axes(self, ndim: int) -> Mapping[int, Width] | None:
        axes = [axis % ndim for axis in self.spec.axes if -ndim <= axis < ndim]
        if len(axes) < len(self.spec.axes) or axes != sorted(set(axes)):
            return None
        return dict(zip(axes, self.spec.widths, strict=True))

    def core_options(self, column: Column, ndim: int) -> Mapping[str, Any]:
        spec = self.spec
        return {
            "batch_axis": self.batch_axis,
            "sides": spec.sides * (len(spec.axes) // len(spec.sides)),  # one for each axis
            "mode": spec.mode,
            "truncate": spec.truncate,
            "lengths_by_axis": spec.several,
            "sparse": _SPARSE_BYTES if column.output.uploads_from(column.compute) and spec.mode == "constant" else 0,
        }

    def amendment(self, column: Column, ndim: int) -> Amendment | None:
        steps: list[Amendment] = []
        if not is_scalar(self.fill):
            steps.append(self._array_filling(column, ndim))
        if "padding_mask" in self.roles:
            steps.append(partial(_invert, self.roles.index("padding_mask")))
        if "lengths" in self.roles and (dtype := self._lengths_dtype(column.output)) not in _CORE_INDEX_DTYPES:
            steps.append(partial(_convert_lengths, self.roles.index("lengths"), dtype))
        if len(steps) > 1:
            return lambda arrays: all(step(arrays) for step in steps)
        return next(iter(steps), None)

    def _array_filling(self, column: Column, ndim: int) -> Amendment:
        """Return the amendment that writes an array fill over the core's zeros."""
        if column.dtype in SMALL_FLOATS:
            raise CollateError("the core gives these floats as their bits.")
        spec, batch_axis, axes = self.spec, self.batch_axis, tuple(axis % ndim for axis in self.spec.axes)
        self._require_fill_across(ndim, axes)
        filler = read_array_fill(self.fill, column.dtype, HOST, column.output)

        def write_fill(arrays: list[Any]) -> bool:
            (lengths, widths), block = arrays.pop(), arrays[0].swapaxes(0, batch_axis)
            if not broadcasts_over(filler.shape, block.shape):
                return False
            real = _without_fill(HOST, np.minimum(lengths, widths), axes, block.shape[1:], spec)
            np.copyto(block, filler, where=~real)
            return True

        return write_fill

    def _require_fill_across(self, ndim: int, axes: Shape) -> None:
        varying = [axis for axis, width in zip(axes, self.spec.widths, strict=True) if width.length is None]
        require_fill_across(self.fill, ndim, varying)

    def kernel_launch(self, output: Backend, outputs: Sequence[Output], axes: Shape) -> Callable[..., Any] | None:
        return output.kernel_launch({each.role: each.dtype for each in outputs}, axes, self.spec.several)

    def write_nested(self, column: Column, leader: Extent | None, lead: Shape) -> list[Any]:
        """`write`, with the rows unfolded into the axes `lead`."""
        return self.write_by_core(column, leader, lead=lead) or self.write_standard(column.with_arrays(), leader, lead)

    def write_standard(self, column: ArrayColumn, given: Extent | None, lead: Shape | None = None) -> list[Any]:
        field, output, spec = column.field, column.output, self.spec
        axes, full = column.measure(spec.axes, len(field.values), _OTHER_AXES)
        if spec.mode != "constant" and (empty := [row for row in field.rows if not full[row].all()]):
            raise field.error(empty[0], f"it is empty, so mode={spec.mode!r} has no value to pad with.\nLeave it out.")
        longest = full.max(axis=0, initial=0).tolist()
        if given is None:
            widths = fit_widths(field, full, longest, spec)
        else:
            widths = given[1]
            if self.leader_name is not None:
                column.require_lengths(full, given[0][: len(full)], self.leader_name)
        shape = with_sizes(column.sample_shape(), axes, widths)
        require_axes(len(shape) + len(lead or (1,)))
        _require_axes_of_fill(column, self.fill)  # first, since the next check would judge axes that are unknown
        self._require_fill_across(len(shape), axes)
        _spend(field, full, math.prod(shape) * info(column.wanted or column.dtype).itemsize)
        if field.row_count > len(full):
            full = np.concatenate([full, np.zeros((field.row_count - len(full), len(axes)), np.int64)])
        kept = full
        if any(map(gt, longest, widths)):
            kept = np.minimum(full, widths)
            column = _cropped(column, axes, full, kept, spec.truncate)
        if column.wanted:
            column = in_wanted_dtype(column, column.wanted)
        if output.uploads_from(column.compute) and spec.mode == "constant" and _is_sparse(column, kept, widths, shape):
            column = column.moved(output)
        # A device makes the mask and the lengths along with the values, if they can stay where it leaves them.
        masked = any(role in self.roles for role in MASK_ROLES) and column.compute is output
        masked = masked and len(kept) * math.prod(widths) <= field.destination.bytes_left
        written = write_block(column, kept, axes, shape, self.fill, spec, masked)
        lead = lead or (len(kept),)
        values = written.values
        if len(lead) > 1:
            values = column.compute.reshape(values, (*lead, *shape))
        if self.batch_axis:
            values = column.compute.move_axis(values, 0, 1)
        arrays = [column.deliver(values, self.values_shard_axis)]
        for role in self.roles[1:]:
            if role in MASK_ROLES:
                dtype = output.resolve_dtype(self.mask_dtype) if role == "mask" else "bool"
                _spend(field, full, math.prod(widths) * info(dtype).itemsize)
                builder = output.builder if column.compute.accelerator else HOST
                mask = builder.mask(kept, widths, spec.side) if written.mask is None else written.mask
                if role == "padding_mask":
                    with builder.scope():
                        mask = ~mask
                arrays.append(_deliver_mask(builder, output, mask, (*lead, *widths), dtype, self.shard_axis))
            elif role == "lengths":
                layout = (*lead, len(axes)) if spec.several else lead
                if column.compute is output and written.lengths is not None and spec.index_dtype is None:
                    arrays.append(output.standalone(output.reshape(written.lengths, layout)))
                else:
                    index_dtype = checked_index_dtype(field, output, kept, spec.index_dtype, "length")
                    arrays.append(output.integers(kept.reshape(layout), self.shard_axis, index_dtype))
            else:
                arrays.append((full, widths))
        return arrays


def _invert(at: int, arrays: list[Any]) -> bool:
    np.logical_not(arrays[at], out=arrays[at])
    return True


def _convert_lengths(at: int, dtype: str, arrays: list[Any]) -> bool:
    if first_unheld(arrays[at], dtype) is not None:
        return False
    arrays[at] = arrays[at].astype(dtype)
    return True


def fit_widths(field: Field, lengths: Ints, longest: Sequence[int], spec: PadSpec) -> Shape:
    """Return the batch's width on each padded axis. It raises for a sample over the limit, unless that is cut."""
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
    if nbytes > field.destination.bytes_left:
        raise field.too_large(nbytes, int(lengths.prod(axis=1, dtype=float).argmax()))
    field.destination.bytes_left -= nbytes


def _is_sparse(column: ArrayColumn, lengths: Ints, widths: Shape, shape: Sequence[int]) -> bool:
    """Whether the block is large, and a quarter of it or more is padding. The core makes the same test."""
    if len(lengths) * math.prod(shape) * info(column.dtype).itemsize <= _SPARSE_BYTES:
        return False
    return bool((lengths / widths).prod(axis=1).mean() <= 0.75)


def _deliver_mask(builder: Backend, output: Backend, mask: Array, shape: Shape, dtype: str, axis: int | None) -> Array:
    if len(shape) != mask.ndim:
        mask = builder.reshape(mask, shape)
    mask = builder.standalone(mask) if dtype == "bool" else builder.astype(mask, dtype)
    return output.adopt(mask, builder, dtype, axis)


def _cropped(column: ArrayColumn, axes: Shape, full: Ints, kept: Ints, end: End | None) -> ArrayColumn:
    """Cut the samples that are too long to their kept lengths."""
    if len(column.rows) < len(full):
        full, kept = full[list(column.rows)], kept[list(column.rows)]
    starts = full - kept if end == "left" else kept * 0
    compute = column.compute
    if isinstance(column, FlatColumn) and axes == (0,):
        inner = tuple(column.shapes[0][1:])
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
    return column.with_parts(parts)


def _require_axes_of_fill(column: ArrayColumn, fill: Any) -> None:
    if not (is_scalar(fill) or column.shapes or column.declared):
        raise CollateError("every sample is empty, so nothing tells the axes of the fill.\nGive a rule shape=.")


def write_block(
    column: ArrayColumn, lengths: Ints, axes: Shape, shape: Shape, fill: Any, spec: PadSpec, masked: bool = False
) -> Written:
    """Write the samples into a block on `column.compute`, in which each has this shape, with the fill around them.

    With `masked`, an accelerator may return the mask too.
    """
    _require_axes_of_fill(column, fill)
    element = scalar_fill(fill if is_scalar(fill) else 0, column.dtype)
    layout = Layout(
        lengths, axes, shape, column.rows, spec.side, column.dtype, element, spec.mode, TUNED in spec.routes
    )
    compute, is_flat = column.compute, isinstance(column, FlatColumn)
    arrays = [column.as_flat()] if is_flat else column.as_parts()
    if not (layout.is_plain or is_flat):
        column.require_affordable_copy(column.dtype)
    if DEVICE in spec.routes and (on_device := compute.pad_on_device(arrays, layout, is_flat, masked)):
        written = on_device
    elif not layout.is_plain:
        written = Written(compute.gather(column.as_flat(), layout))
    elif is_flat:
        written = Written(compute.spread(arrays[0], layout))
    else:
        written = Written(compute.pad(arrays, layout))
    if is_scalar(fill):
        return written
    if not axes:
        lengths = layout.table()[:, :1]  # 0 for an absent sample
    real = _without_fill(compute.builder, lengths, axes, shape, spec, written.mask)
    return written._replace(values=apply_array_fill(column, written.values, real, fill))


def _without_fill(
    builder: Backend, lengths: Ints, axes: Shape, shape: Shape, spec: PadSpec, mask: Array = None
) -> Array:
    """Return where a block has no fill, as a mask that broadcasts over it. `mask` is the field's, if that exists."""
    cell, widths = (1,) * len(shape), tuple(shape[axis] for axis in axes)
    if spec.mode != "constant" or not axes:  # then only absent samples have the fill
        return builder.from_host(lengths.any(axis=1).reshape(-1, *cell))
    if mask is None:
        mask = builder.mask(lengths, widths, spec.side)
    return builder.reshape(mask, (len(lengths), *with_sizes(cell, axes, widths)))


def pad_again(
    source: BatchArray, array: Array, lengths: Ints, axes: Shape, widths: Shape, fill: Any, spec: PadSpec
) -> Array:
    """Return padded samples on `source.compute` at other widths. The last axis of `lengths` is for their `axes`."""
    compute, lead = source.compute, lengths.shape[:-1]
    lengths, shape = lengths.reshape(-1, len(axes)), tuple(array.shape[len(lead) :])
    array = compute.reshape(array, (len(lengths), *shape))
    found = windows(lengths, axes, tuple(shape[axis] for axis in axes), spec.side)
    rows = np.flatnonzero(lengths.all(axis=1)).tolist()
    parts = [compute.slice(array, (row, *found[row])) for row in rows]
    shape, shapes = with_sizes(shape, axes, widths), [part.shape for part in parts]
    flat = compute.flatten(parts or [compute.slice(array, (slice(0, 0),))])
    field = Field([array], Destination())
    column = FlatColumn(field, compute, source.output, source.dtype, shapes, rows, flat, declared=shape)
    return compute.reshape(write_block(column, lengths, axes, shape, fill, spec).values, (*lead, *shape))
