"""dtypes by name, so that one set of rules serves every library."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .errors import CollateError


class Info(NamedTuple):
    kind: str  # NumPy's letters: b, i, u, f, c, M (dates) and m (durations)
    itemsize: int
    digits: int  # the significant bits
    low: float
    high: float
    infinite: bool = True  # float8_e4m3fn is the float with no infinity

    @property
    def overflow(self) -> float:
        """The least magnitude that no longer rounds to a finite float."""
        return self.high + 2.0 ** (math.frexp(self.high)[1] - self.digits - 1)


# Floats that NumPy lacks: itemsize, significant bits, largest value.
SMALL_FLOATS = {
    "bfloat16": (2, 8, (2 - 2.0**-7) * 2.0**127),
    "float8_e4m3fn": (1, 4, 448.0),
    "float8_e5m2": (1, 3, 57344.0),
}
_STANDARD = ["bool", "float32", "float64", "complex64", "complex128"] + [
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
]
TWIN_TYPES = "IQgG"  # NumPy's codes of C types that may be as large as another. Of two such, torch knows only one.
NATIVE = ("bool", "int", "uint", "float", "complex", "datetime64", "timedelta64")


@cache
def info(name: str) -> Info:
    """Return the facts about a dtype, or raise if it cannot be collated."""
    if name in SMALL_FLOATS:
        itemsize, digits, high = SMALL_FLOATS[name]
        return Info("f", itemsize, digits, -high, high, not name.endswith("fn"))
    try:
        dtype = np.dtype(name) if name.startswith(NATIVE) else None
    except TypeError:
        dtype = None
    if dtype is None or dtype.name != name or dtype.kind not in "biufcMm":
        raise CollateError(
            f"the dtype {name!r} cannot be collated; expected one such as 'bool', 'int32' or 'float32'.\n"
            "Convert the data, or leave it a list with Keep()."
        )
    if dtype.kind in "fc":
        floats = np.finfo(dtype)
        return Info(dtype.kind, dtype.itemsize, floats.nmant + 1, float(floats.min), float(floats.max))
    low, high = (0, 1) if dtype.kind in "bMm" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return Info(dtype.kind, dtype.itemsize, high.bit_length(), low, high)


def name_of(dtype: Any, xp: Any = None) -> str:
    """Return the name of any library's dtype. `xp` is that library, by default the package of the dtype's class."""
    if xp is None and not isinstance(dtype, np.dtype | type | str):
        xp = sys.modules.get(type(dtype).__module__.partition(".")[0])
    if hasattr(xp, "__array_namespace_info__"):  # the standard does not say how a dtype prints
        for name in _STANDARD:
            if type(getattr(xp, name, name)) is type(dtype) and getattr(xp, name) == dtype:
                return name
    try:
        name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else str(dtype).rpartition(".")[2]
    except (TypeError, ValueError):
        name = repr(dtype)
    info(name)
    return name


def promote(names: Iterable[str]) -> str | None:
    """Return the dtypes' common dtype by the array API standard, or None if they have none."""
    found = {name: info(name) for name in names}
    if len(found) == 1:
        return next(iter(found))
    kinds = {each.kind for each in found.values()}
    if kinds <= {"i", "u"}:
        candidates = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")]
    elif kinds <= {"f", "c"}:
        candidates = [*found, "float32", "complex64", "complex128"]
    else:
        return None
    return next((name for name in candidates if all(contains(name, each) for each in found)), None)


@cache
def contains(target: str, source: str) -> bool:
    """Whether `target` holds every value of `source` exactly."""
    to, of = info(target), info(source)
    if target == source or to.kind in "Mm" or of.kind in "Mm":
        return target == source
    if (of.kind == "c" and to.kind != "c") or (of.kind == "f" and to.kind not in "fc"):
        return False
    return to.digits >= of.digits and to.low <= of.low and of.high <= to.high


def holds_integer(name: str, number: int) -> bool:
    """Whether the dtype holds this integer exactly."""
    to = info(name)
    if not to.low <= number <= to.high:
        return False
    return number == 0 or to.kind not in "fc" or (abs(number) // (number & -number)).bit_length() <= to.digits
