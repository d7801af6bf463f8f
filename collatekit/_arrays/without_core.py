"""Where the core is missing, the plainest fields still skip the steps that only odd ones need.

As the core does, each function declines whatever it has not fully checked, and words no error.
"""

from __future__ import annotations

import array
import math
import struct
from typing import Any

import numpy as np

from .._backends import HOST, Backend, Layout, is_array_type, library_of, memory
from .._columns.field import Field
from .fill import scalar_fill
from .padding import Padding

_FORMATS = {"int64": "q", "int32": "i", "float64": "d", "float32": "f"}
_COMMON = {np.dtype(name): name for name in (*_FORMATS, "bool", "uint8", "int16", "uint16", "float16")}


def stack_plain(field: Field) -> list[Any] | None:
    """Python numbers of one type, or arrays on the host of one dtype and shape."""
    values, cls, destination = field.values, field.only_type(), field.destination
    if field.row_count > len(values) or not HOST.tuned:
        return None
    try:
        if cls is np.ndarray:
            output, dtype, shape = destination.output(HOST), values[0].dtype, values[0].shape
            name = _COMMON[dtype]
            if values[0].nbytes * len(values) >= memory.LARGE or output.resolve_dtype(name) != name:
                return None
            if not all([value.dtype == dtype and value.shape == shape for value in values]):
                return None
            stacked = np.ndarray((len(values), *shape), dtype, bytearray().join(values))
        elif cls is bool:
            output, stacked = destination.output(), np.array(values)
        elif cls is int or cls is float:
            output = destination.output()
            name = output.default_dtype("i" if cls is int else "f")
            stacked = np.empty(len(values), name)
            struct.pack_into(f"={len(values)}{_FORMATS[name]}", stacked.data, 0, *values)  # which refuses overflow
        else:
            return _stack_in_library(field)
    except (KeyError, TypeError, ValueError, OverflowError, RuntimeError, struct.error):
        return None
    field.spend(stacked.nbytes, 0)
    return [output.from_host(stacked, 0)]


def _stack_in_library(field: Field) -> list[Any] | None:
    """The library raises for shapes that differ."""
    values, library = field.values, _library_on_host(field)
    if library is None or len({value.dtype for value in values}) > 1:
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
    if cls is None or not is_array_type(cls):
        return None
    library = library_of(field.values[0])
    return library if library.are_plain_on_host(field.values) and field.destination.output(library) is library else None


def pad_plain(field: Field, padding: Padding) -> list[Any] | None:
    """Arrays of one dtype that stay on the host, are padded on axis 0, and need no truncation."""
    rows, spec = field.values, padding.spec
    if spec.axes != (0,) or spec.several or padding.batch_axis or type(padding.fill) not in (int, float):
        return None
    if field.row_count > len(rows) or padding.mask_dtype != "bool" or not HOST.tuned:
        return None
    library = _library_on_host(field)
    if library is None:
        return None
    (dtype, *others), shapes = {row.dtype for row in rows}, [row.shape for row in rows]
    if others or set(map(len, shapes)) != {len(shapes[0]) or None} or (library is HOST and dtype not in _COMMON):
        return None
    sizes, *inner_sizes = zip(*shapes, strict=True)
    longest, (option,), inner = max(sizes), spec.widths, tuple(shapes[0])[1:]
    if any([len(set(each)) > 1 for each in inner_sizes]) or (option.limit is not None and longest > option.limit):
        return None
    width, name = option.fit(longest), library.dtype_name(dtype)
    nbytes = len(rows) * width * (math.prod(inner) * dtype.itemsize + ("mask" in padding.roles))
    if nbytes > field.destination.bytes_left:
        return None
    field.spend(nbytes, None)
    lengths = np.ndarray((len(rows), 1), np.int64, array.array("Q", sizes))
    layout = Layout(lengths, (0,), (width, *inner), range(len(rows)), spec.left, name, scalar_fill(padding.fill, name))
    arrays = [library.pad(rows, layout)]
    for role in padding.roles[1:]:
        if role == "extent":
            arrays.append((lengths, (width,)))
        else:
            arrays.append(
                library.from_host(HOST.mask(lengths, (width,), spec.left) if role == "mask" else lengths.flatten())
            )
    return arrays
