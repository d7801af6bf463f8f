"""Checks that a dtype conversion changes no value. Only a float may round."""

from __future__ import annotations

from functools import cache
from typing import Any, Literal

import numpy as np

from .._backends import HOST, Array, Backend
from .._base.dtypes import Info, contains, holds_integer, info
from .._base.errors import CollateError

CORE_CONVERTS = {"bool", "float16", "bfloat16", "float32", "float64"}
CORE_CONVERTS |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


@cache
def needs_check(source: str, target: str) -> bool:
    """Return whether this conversion could change some values, so that they must be checked."""
    if contains(target, source):
        return False
    of, to = info(source), info(target)
    if of.kind in "Mm" or to.kind in "Mm":
        raise CollateError(f"{source} is not converted to {target}.\nConvert the samples with astype first.")
    return not (of.kind in "fc" and to.kind in (of.kind, "c") and of.high <= to.high)


def first_misfit(compute: Backend, flat: Array, source: str, target: str) -> tuple[int, Any] | None:
    """Return the position and value of the first element that `target` cannot hold, or None if all fit."""
    if not needs_check(source, target) or not compute.has_values or not flat.shape[0]:
        return None
    of, to = info(source), info(target)
    if compute is not HOST and _fits_on_device(compute, flat, of, to):
        return None
    values = compute.to_host(flat)
    if values.dtype.isbuiltin == 2 or values.dtype == np.float16:
        values = values.astype(np.float32)
    if _plainly_fits(values, of, to):
        return None
    with np.errstate(all="ignore"):
        misfits = _misfits(values, to)
    position = int(misfits.argmax())
    return (position, values[position].item()) if misfits[position] else None


def _fits_on_device(compute: Backend, flat: Array, of: Info, to: Info) -> bool:
    """Return True if a reduction shows that all values fit, so that they need not leave their device."""
    xp = compute.xp
    with compute.scope():
        if of.kind == to.kind == "f" and of.itemsize > 1 and to.infinite:
            return not compute.to_host(xp.any(xp.isfinite(flat) & (xp.abs(flat) >= to.overflow)))
        if of.kind in "iu" and compute.accelerator:
            signed = flat if of.kind == "i" else compute.astype(flat, "int64")  # torch cannot order wide unsigned ones
            ends = compute.to_host(xp.stack([xp.min(signed), xp.max(signed)]))
            return bool(of.low <= ends.item(0)) and _plainly_fits(ends, of, to)
    return False


def _plainly_fits(values: Array, of: Info, to: Info) -> bool:
    """Return True if the least and the greatest value show that all fit."""
    if of.kind == "c" or (of.kind == "f" and to.kind not in "fc"):
        return False
    low, high = values.item(values.argmin()), values.item(values.argmax())
    if of.kind != "f" and to.kind in "fc":
        return bool(max(-low, high) <= 2**to.digits)
    return bool(to.low <= low and high <= to.high)


def _misfits(values: Array, to: Info) -> Array:
    """Return a mask of the values that the target dtype cannot hold."""
    if values.dtype.kind == "c" == to.kind:
        return _misfits(values.real, to) | _misfits(values.imag, to)
    if values.dtype.kind == "c":
        return _misfits(values.real, to) | (values.imag != 0)
    if values.dtype.kind == "f":
        if to.kind in "fc":
            over = np.abs(values) >= to.overflow
            return over & np.isfinite(values) if to.infinite else over
        return ~((np.trunc(values) == values) & (values >= float(to.low)) & (values < float(to.high + 1)))
    if to.kind not in "fc":
        return (values < to.low) | (values > to.high)
    size = np.where(values < 0, -values.astype(np.uint64), values.astype(np.uint64))
    significant = size // np.maximum(size & -size, 1)
    return (significant >= 2**to.digits) | (size > to.high)


def scalar_fits(value: Any, target: str) -> bool:
    """Return whether the dtype can hold this Python number."""
    if isinstance(value, int):
        return holds_integer(target, value)
    flat = np.array([value])
    return first_misfit(HOST, flat, HOST.dtype_name(flat.dtype), target) is None


@cache
def core_bounds(source: str, target: str) -> tuple[float, float, int] | Literal[False] | None:
    """Return the range that `Table.within` must confirm before the core converts between these dtypes.

    It is None if any value fits, and False if the core cannot convert. The range may be narrower than what fits, and
    Python then checks the values itself.
    """
    if source == target:
        return None
    if source not in CORE_CONVERTS or target not in CORE_CONVERTS:
        return False
    if not needs_check(source, target):
        return None
    of, to = info(source), info(target)
    if to.kind != "f":
        return to.low - 1.0, to.high + 1.0, 0
    if of.kind == "f":
        return -to.overflow, to.overflow, to.digits
    return -(2.0**to.digits), 2.0**to.digits, 0
