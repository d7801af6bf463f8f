"""The commonest small fields, whose cost is Python's and not the copy's.

Each shortcut takes only data that passes every check, and otherwise returns None. The general route then
does the work or raises the error, so no answer depends on a shortcut.
"""

from __future__ import annotations

import array
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends import HOST, Array, Layout, is_array_type, library_of
from .._backends.memory import LARGE
from .._columns.field import Destination
from .fill import scalar_fill
from .width import PadSpec

PLAIN_TYPES = {int, float, bool, np.ndarray}
_FORMATS = {"int64": "q", "int32": "i", "float64": "d", "float32": "f"}
_COMMON = {np.dtype(name): name for name in (*_FORMATS, "bool", "uint8", "int16", "uint16", "float16")}


def stack_plain(values: Sequence[Any], cls: type, destination: Destination) -> Array:
    """Stack values whose one type is among `PLAIN_TYPES`."""
    first = values[0]
    if not HOST.tuned:
        return None
    try:
        output = destination.output(HOST if cls is np.ndarray else None)
        if cls is np.ndarray:
            name, dtype, shape = _COMMON[first.dtype], first.dtype, first.shape
            if first.nbytes * len(values) >= LARGE or (output is not HOST and output.resolve_dtype(name) != name):
                return None
            if not all([value.dtype == dtype and value.shape == shape for value in values]):
                return None
            stacked = np.ndarray((len(values), *shape), dtype, bytearray().join(values))
        elif cls is bool:
            stacked = np.array(values)
        else:
            name = output.default_dtype("i" if cls is int else "f")
            stacked = np.empty(len(values), name)
            struct.pack_into(f"={len(values)}{_FORMATS[name]}", stacked.data, 0, *values)  # refuses overflow
        return output.from_host(stacked, 0) if destination.take(stacked.nbytes) else None
    except (KeyError, TypeError, ValueError, OverflowError, struct.error):
        return None


def pad_rows(rows: Sequence[Any], fill: Any, spec: PadSpec, max_bytes: int) -> tuple[Array, Array, Array] | None:
    """Values, mask and lengths of arrays on the host that are padded on axis 0, and need no truncation."""
    cls, *others = set(map(type, rows))
    if others or type(fill) not in (int, float) or spec.axes != (0,) or spec.several or not HOST.tuned:
        return None
    output = library_of(rows[0]) if is_array_type(cls) else HOST
    views = rows if cls is np.ndarray else output.plain_views(rows)
    if views is None or views[0].dtype not in _COMMON or not views[0].ndim:
        return None
    dtype, ndim, inner = views[0].dtype, views[0].ndim, views[0].shape[1:]
    if [view.dtype for view in views].count(dtype) + [view.ndim for view in views].count(ndim) < 2 * len(views):
        return None
    if inner and not all([view.shape[1:] == inner for view in views]):
        return None
    lengths = np.ndarray((len(rows), 1), np.int64, array.array("Q", list(map(len, views))))
    longest, (option,) = lengths.item(lengths.argmax()), spec.widths
    if option.limit is not None and longest > option.limit:
        return None
    width, name = option.fit(longest), _COMMON[dtype]
    if len(rows) * width * (math.prod(inner) * dtype.itemsize + 1) > max_bytes:
        return None
    layout = Layout(lengths, (0,), (width, *inner), range(len(rows)), spec.left, name, scalar_fill(fill, name))
    mask = HOST.mask(lengths, (width,), spec.left)
    return output.pad_viewed(rows, views, layout), output.from_host(mask), output.from_host(lengths.ravel())
