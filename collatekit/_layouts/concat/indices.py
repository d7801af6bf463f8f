"""Values that are indices into another joined field: checked against their own sample, and shifted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._backends import Array, Backend
from ..._base.dtypes import holds_integer, info
from ..._base.errors import CollateError
from ..._base.offsets import Ints, Shape, offsets_of
from ..._columns.column import Column


def shift_into(
    column: Column, joined: Array, axis: int, lengths: Ints, targets: Ints, names: Sequence[Any], filled: bool
) -> Array:
    """Return indices that count within each sample as indices into the concatenation of all samples.

    `targets` has each sample's number of target elements or, with two axes, such numbers for each row of an edge list.
    """
    counts = np.atleast_2d(targets)
    if info(column.dtype).kind not in "iu":
        raise CollateError(f"indices must be integers, but found {column.dtype}.")
    if targets.ndim > 1:
        require_row_for_each(tuple(joined.shape), axis, len(targets))
    for name, total in zip(names, counts.sum(axis=1).tolist(), strict=True):
        if not holds_integer(column.dtype, total if filled else max(total - 1, 0)):
            raise CollateError(
                f"{column.dtype} cannot index the {total} elements of {name!r}.\nGive the rule a wider dtype=."
            )
    if stray := first_stray(column.compute, joined, axis, targets.repeat(lengths, axis=-1)):
        position, index = stray  # it points into another sample
        row = int(np.searchsorted(offsets_of(lengths), position[-1], side="right")) - 1
        at = position[0] if targets.ndim > 1 else 0
        raise column.field.error(
            row,
            f"the index {index}, but {names[at]!r} has {counts[at, row]} elements.\n"
            "Indices count from 0 within their own sample.",
        )
    return shift_indices(column.compute, joined, axis, (targets.cumsum(axis=-1) - targets).repeat(lengths, axis=-1))


def require_row_for_each(shape: Shape, axis: int, count: int) -> None:
    if len(shape) != 2 or shape[1 - axis] != count:
        expected = f"({count}, e)" if axis else f"(e, {count})"
        raise CollateError(
            f"index_into names {count} fields, so the indices must be {expected}, but joined they are {shape}."
        )


def filler_index(totals: Sequence[int], axis: int, by_row: bool) -> Any:
    """Return the index that filler gets: that of the first element after each target's real ones."""
    if not by_row:
        return totals[0]
    return tuple((total,) for total in totals) if axis else tuple(totals)


def first_stray(compute: Backend, indices: Array, axis: int, limits: Ints) -> tuple[Shape, int] | None:
    """Return the position (joined axis last) and value of the first index that is negative or reaches its limit."""
    if not compute.has_values:
        return None
    if compute.accelerator:  # one answer leaves the device, unless there is an index to name
        with compute.scope():
            signed = compute.astype(indices, "int64")
            outside = (signed < 0) | (signed >= _along(compute, limits, axis, indices.ndim))
            if not compute.to_host(compute.xp.any(outside)):
                return None
    values = np.moveaxis(compute.to_host(indices), axis, -1)
    stray = np.argwhere((values < 0) | (values >= limits))
    if not len(stray):
        return None
    first = tuple(stray[stray[:, -1].argmin()])
    return tuple(map(int, first)), int(values[first])


def shift_indices(compute: Backend, indices: Array, axis: int, shifts: Ints) -> Array:
    """Add a shift for each position along the axis. The sum is taken signed, where every library has it."""
    with compute.scope():
        shifted = compute.astype(indices, compute.default_dtype("i")) + _along(compute, shifts, axis, indices.ndim)
    return compute.astype(shifted, compute.dtype_name(indices.dtype))


def _along(compute: Backend, values: Ints, axis: int, ndim: int) -> Array:
    """Return per-element values as an array of `compute` that broadcasts against the indices."""
    if values.ndim > 1:
        return compute.integers(values if axis else values.T)
    return compute.integers(values.reshape(-1, *[1] * (ndim - axis - 1)))
