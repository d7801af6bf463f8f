"""The fast routes, and the rule options that each supports.

A route declines a field whose rule has an option that is not listed for it, or a value that is not. So a new option
needs only the standard route to be right. To make it fast, teach a route, and then list it here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .fill import is_scalar

CORE = "the compiled core"
KERNEL = "the CUDA kernel, launched by the core"
DEVICE = "an accelerator's `pad_on_device`"
TUNED = "a backend's own `pad`, `spread` and `pad_by_kernel`"
VIEW = "a compiled view"

_Test = Callable[[Any], bool]


def _any_value(*names: str) -> dict[str, _Test]:
    return dict.fromkeys(names, lambda value: True)


def _one_of(*values: Any) -> _Test:
    return values.__contains__


_READING = _any_value("dtype", "shape", "optional")
_WIDTHS = _any_value("axis", "like", "length", "max_length", "multiple_of", "buckets", "truncate")
_BASIC = _READING | _WIDTHS | _any_value("mask", "mask_dtype", "lengths")
_FILL_AT_ONE_END = {"side": _one_of("right", "left"), "mode": _one_of("constant")}
_SIDES_AND_MODES = {
    "side": lambda side: isinstance(side, tuple) or side in ("right", "left", "center"),
    "mode": _one_of("constant", "edge", "wrap", "reflect"),
}
_ADDED = _any_value("padding_mask", "index_dtype")  # the kernel writes neither
_JOINING = _any_value("offsets", "sample_index") | {"index_into": lambda target: not isinstance(target, list)}
_PLAIN_FILL = {"fill": lambda fill: is_scalar(fill) or isinstance(fill, tuple)}  # not one that may carry a gradient
_NUMBER_FILL_ROWS_FIRST = {"fill": lambda fill: isinstance(fill, int | float | complex), "batch_first": bool}

SUPPORTED: dict[str, dict[str, _Test]] = {
    CORE: _BASIC | _ADDED | _SIDES_AND_MODES | _JOINING | _any_value("batch_first", "nested") | _PLAIN_FILL,
    KERNEL: _BASIC | _FILL_AT_ONE_END | _NUMBER_FILL_ROWS_FIRST | _any_value("nested"),
    DEVICE: _BASIC | _ADDED | _SIDES_AND_MODES | _any_value("fill", "batch_first", "nested"),
    TUNED: _BASIC | _ADDED | _FILL_AT_ONE_END | _any_value("fill", "batch_first", "nested"),
    VIEW: _BASIC | _ADDED | _FILL_AT_ONE_END | _NUMBER_FILL_ROWS_FIRST,
}
ALL_ROUTES = frozenset(SUPPORTED)


def routes_for(options: Mapping[str, Any]) -> frozenset[str]:
    """Return the routes that support all of these options. Options at their defaults may be left out."""
    return frozenset(
        route
        for route, tests in SUPPORTED.items()
        if all([name in tests and tests[name](value) for name, value in options.items()])
    )
