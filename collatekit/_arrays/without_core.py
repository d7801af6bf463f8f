"""Where the core is missing, the plainest fields still skip the steps that only odd ones need.

As the core does, each function declines whatever it has not fully checked, and words no error.
"""

from __future__ import annotations

import array
import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .._backends import HOST, Array, Backend, Layout, is_array_type, library_of, memory
from .._base.offsets import Shape
from .._columns.field import Field
from .fill import scalar_fill
from .padding import Padding
from .width import FREE

_FORMATS = {"int64": "q", "int32": "i", "float64": "d", "float32": "f"}
COMMON_DTYPES = {np.dtype(name): name for name in (*_FORMATS, "bool", "uint8", "int16", "uint16", "float16")}


def stack_plain(field: Field) -> list[Any] | None:
    """Python numbers of one type, or arrays on the host of one dtype and shape."""
    values, destination = field.values, field.destination
    count, cls = len(values), field.only_type()
    if field.row_count > count or cls is None or field.whole is not None or not HOST.tuned:
        return None
    try:
        if cls is np.ndarray:
            output, shape, (dtype,) = destination.output(HOST), values[0].shape, field.dtypes()
            name = COMMON_DTYPES[dtype]
            if values[0].nbytes * count >= memory.LARGE or (output is not HOST and output.resolve_dtype(name) != name):
                return None
            if [value.shape for value in values].count(shape) < count:
                return None
            stacked = np.ndarray((count, *shape), dtype, bytearray().join(values))
        elif cls is bool:
            output, name, stacked = destination.output(), "bool", np.array(values)
        elif cls is int or cls is float:
            output = destination.output()
            name = output.default_dtype("i" if cls is int else "f")
            stacked = np.empty(count, name)
            _packer(count, name)(stacked, 0, *values)
        else:
            return _stack_in_library(field)
    except (KeyError, TypeError, ValueError, OverflowError, RuntimeError, struct.error):
        return None
    field.spend(stacked.nbytes, 0)
    if output is HOST:
        return [stacked]
    receive = None if output.accelerator else output.receiver(name, 0)
    return [receive(stacked) if receive else output.from_host(stacked, 0)]


@lru_cache(maxsize=32)
def _packer(count: int, dtype: str) -> Callable[..., None]:
    """It refuses a number that would overflow."""
    return struct.Struct(f"={count}{_FORMATS[dtype]}").pack_into


def _stack_in_library(field: Field) -> list[Any] | None:
    """The library raises for shapes that differ."""
    values, library = field.values, _library_on_host(field)
    if library is None or len(field.dtypes()) > 1:
        return None
    nbytes = values[0].nbytes * len(values)
    if nbytes > field.destination.bytes_left:
        return None
    stacked = library.stack(values)
    field.spend(nbytes, 0)
    return [stacked]


def _library_on_host(field: Field) -> Backend | None:
    """The library of plain arrays that stay where they are."""
    cls = field.only_type()
    if field.whole is not None:
        return None
    if cls is np.ndarray:
        return HOST if field.destination.output(HOST) is HOST else None
    if cls is None or not is_array_type(cls):
        return None
    library = library_of(field.values[0])
    return library if library.are_plain_on_host(field.values) and field.destination.output(library) is library else None


def pad_plain(field: Field, padding: Padding) -> list[Any] | None:
    """Arrays of one dtype that stay on the host, are padded on axis 0, and need no truncation."""
    rows, library = field.values, _library_on_host(field) if padding.is_plain and HOST.tuned else None
    if library is None or field.row_count > len(rows):
        return None
    dtype, inner = rows[0].dtype, tuple(rows[0].shape)[1:]
    name = COMMON_DTYPES.get(dtype) if library is HOST else library.dtype_name(dtype)
    sizes = _lengths(rows, inner, library)
    if name is None or sizes is None or [row.dtype for row in rows].count(dtype) < len(rows):
        return None
    longest, (option,) = max(sizes), padding.spec.widths
    width, side = longest, padding.spec.side
    if option is not FREE:
        if option.limit is not None and longest > option.limit:
            return None
        width = option.fit(longest)
    nbytes = len(rows) * width * (math.prod(inner) * dtype.itemsize + ("mask" in padding.roles))
    if nbytes > field.destination.bytes_left:
        return None
    field.destination.bytes_left -= nbytes
    lengths = np.ndarray((len(rows), 1), np.int64, array.array("Q", sizes))
    fill = padding.fills.get(name)
    if fill is None:
        fill = padding.fills.keep(name, scalar_fill(padding.fill, name))
    arrays = [library.pad(rows, Layout(lengths, (0,), (width, *inner), range(len(rows)), side, name, fill))]
    for role in padding.roles[1:]:
        if role == "extent":
            arrays.append((lengths, (width,)))
        else:
            extra = HOST.mask(lengths, (width,), side) if role == "mask" else lengths.flatten()
            arrays.append(extra if library is HOST else library.from_host(extra))
    return arrays


def _lengths(rows: Sequence[Array], inner: Shape, library: Backend) -> Sequence[int] | None:
    """Each array's size on axis 0, if `inner` is the rest of every shape."""
    if library is HOST and not inner:  # a NumPy array makes its shape anew each time
        return list(map(len, rows)) if [row.ndim for row in rows].count(1) == len(rows) else None
    try:
        sizes, *others = zip(*[row.shape for row in rows], strict=True)
    except ValueError:
        return None
    return None if any([len(set(each)) > 1 for each in others]) else sizes
