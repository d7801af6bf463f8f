"""Fills: checked once as options, and again against the dtype that they meet."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._backends import HOST, Array, Backend, is_array, library_of
from .._base.dtypes import info
from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, problem_of
from .._base.offsets import Shape
from .._columns.casts import scalar_fits
from .._columns.column import Column
from .._columns.destination import Destination
from .._columns.field import Field
from .._columns.gathering import read_arrays

_SCALARS = (int, float, complex, np.datetime64, np.timedelta64)


def is_scalar(fill: Any) -> bool:
    return isinstance(fill, _SCALARS)


def normalize_fill(fill: Any, depth: int = 0) -> Any:
    """Return a fill as Python numbers in nested tuples, so that a rule holds no buffer and compares by value."""
    if isinstance(fill, np.datetime64 | np.timedelta64):
        return fill
    if is_array(fill):
        fill = library_of(fill).to_host(fill).tolist()
    if isinstance(fill, list | tuple):
        if depth > MAX_DEPTH:
            raise CollateError(f"the fill is {TOO_DEEP}")
        return tuple(normalize_fill(item, depth + 1) for item in fill)
    if not is_scalar(fill):
        raise CollateError(f"fill must be a number or an array, but is {fill!r}.")
    return fill


def kind_of_fill(fill: Any) -> str:
    """Return the NumPy kind of a fill's numbers: b, i, f or c."""
    while isinstance(fill, tuple) and fill:
        fill = fill[0]
    return {bool: "b", float: "f", complex: "c"}.get(type(fill), "i")


def scalar_fill(fill: Any, dtype: str) -> np.ndarray[Any, Any]:
    """Return the fill as a 0-d NumPy array for this dtype. Raise if the dtype cannot hold it."""
    if info(dtype).kind in "Mm":
        return _date_fill(fill, dtype)
    if isinstance(fill, np.datetime64 | np.timedelta64) or not fill_fits(fill, dtype):
        fix = "Choose another fill, or a dtype= that holds it"
        if type(fill) is int and info(dtype).kind in "fc" and abs(fill) <= info(dtype).high:
            fix += f"; to let it round, write {float(fill)!r}"
        raise CollateError(f"{dtype} cannot hold the fill {fill!r}.\n{fix}.")
    if info(dtype).kind in "biu":
        return np.array(int(fill.real), dtype)
    return np.array(complex(fill) if info(dtype).kind == "c" else float(fill.real), HOST.storage(dtype))


fill_fits = lru_cache(maxsize=256, typed=True)(scalar_fits)


def _date_fill(fill: Any, dtype: str) -> np.ndarray[Any, Any]:
    if type(fill) is int and fill == 0:
        return np.array("NaT", dtype)
    if isinstance(fill, np.dtype(dtype).type) and (np.isnat(fill) or fill.astype(dtype) == fill):
        return np.array(fill, dtype)
    raise CollateError(f"{dtype} cannot hold the fill {fill!r}.\nLeave the fill out, which gives NaT.")


def require_fill_across(fill: Any, ndim: int, axes: Sequence[int]) -> None:
    """Raise if an array fill runs along an axis whose width changes: it would fit one batch and not the next."""
    if is_scalar(fill):
        return
    shape = []
    while isinstance(fill, tuple):
        shape.append(len(fill))
        fill = next(iter(fill), 0)
    shape += getattr(fill, "shape", ())
    if any(ndim - axis <= len(shape) and shape[axis - ndim] != 1 for axis in axes):
        raise CollateError(
            f"a fill of shape {tuple(shape)} does not broadcast along the padded axis, whose width changes.\n"
            "Give it the trailing axes of a sample, with 1 on the padded ones."
        )


def apply_array_fill(column: Column, values: Array, real: Array, fill: Any) -> Array:
    """Return `values` with the fill wherever `real`, a mask of `compute.builder` that broadcasts, is False."""
    compute = column.compute
    filler = fill_array(fill, column.dtype, compute, tuple(values.shape), column.output)
    return compute.where(compute.adopt(real, compute.builder, "bool"), values, filler)


def fill_array(fill: Any, dtype: str, compute: Backend, block: Shape, output: Backend | None = None) -> Array:
    """Return any fill as an array of `compute` that broadcasts over a block of this shape."""
    if is_scalar(fill):
        return compute.adopt(scalar_fill(fill, dtype), HOST, dtype)
    filler = read_array_fill(fill, dtype, compute, output or compute)
    if not broadcasts_over(filler.shape, block):
        raise CollateError(
            f"a fill of shape {tuple(filler.shape)} does not broadcast over the padded batch {block}.\n"
            "Give it the trailing axes of a sample, with 1 on the padded ones."
        )
    return filler


def read_array_fill(fill: Any, dtype: str, compute: Backend, output: Backend) -> Array:
    """Return a fill that is not one number as an array of `compute`. Raise if the dtype cannot hold it."""
    try:
        filler = read_arrays(Field([fill], Destination(output.name)), dtype)
    except CollateError as error:
        raise CollateError(f"in the fill: {problem_of(error)}") from None
    return compute.reshape(filler.moved(compute).as_flat(), filler.sample_shape())


def broadcasts_over(shape: Shape, block: Shape) -> bool:
    return len(shape) <= len(block) and all(a in (1, b) for a, b in zip(shape[::-1], block[::-1], strict=False))
