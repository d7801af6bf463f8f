"""Values that are indices into another joined field: checked against their own sample, and shifted."""

from __future__ import annotations

import numpy as np

from .._backends import Array, Backend
from .._base.dtypes import holds_integer, info
from .._base.errors import CollateError
from .._base.offsets import Ints, offsets_of
from .._columns.column import Column


def shift_into(column: Column, joined: Array, axis: int, lengths: Ints, target: Ints, name: str, filled: bool) -> Array:
    """Indices within each sample, as indices into all samples' elements. `target` has the samples' counts of those."""
    total = int(target.sum())
    if info(column.dtype).kind not in "iu":
        raise CollateError(f"indices must be integers, but found {column.dtype}.")
    if not holds_integer(column.dtype, total if filled else max(total - 1, 0)):
        raise CollateError(
            f"{column.dtype} cannot index the {total} elements of {name}.\nGive the rule a wider dtype=."
        )
    if stray := first_stray(column.compute, joined, axis, np.repeat(target, lengths)):  # it points into another sample
        position, index = stray
        row = int(np.searchsorted(offsets_of(lengths), position, side="right")) - 1
        raise column.field.error(
            row,
            f"the index {index}, but {name} has {target[row]} elements.\nIndices count from 0 within their own sample.",
        )
    return shift_indices(column.compute, joined, axis, np.repeat(offsets_of(target)[:-1], lengths))


def first_stray(compute: Backend, indices: Array, axis: int, limits: Ints) -> tuple[int, int] | None:
    """The position along the axis, and the value, of the first index outside 0 to that position's limit."""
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
    return int(first[-1]), int(values[first])


def shift_indices(compute: Backend, indices: Array, axis: int, shifts: Ints) -> Array:
    """Add a shift for each position along the axis. The sum is taken signed, where every library has it."""
    with compute.scope():
        shifted = compute.astype(indices, compute.default_dtype("i")) + _along(compute, shifts, axis, indices.ndim)
    return compute.astype(shifted, compute.dtype_name(indices.dtype))


def _along(compute: Backend, values: Ints, axis: int, ndim: int) -> Array:
    return compute.integers(values.reshape(-1, *[1] * (ndim - axis - 1)))
