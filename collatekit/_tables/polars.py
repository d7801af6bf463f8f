"""polars' Series, read as their Arrow arrays would be, but with polars alone: pyarrow may not be installed."""

from __future__ import annotations

import json
import sys
from functools import partial
from typing import Any

import numpy as np

from .._base.errors import CollateError, Path
from .arrays import Arrays, Level
from .tensors import is_tensor_type, read_tensors
from .whole import LOST_NANOSECONDS, Flags, Records, Whole

_NUMPY_HAS = {"Boolean", "Float16", "Float32", "Float64"} | {
    f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}


def read_polars(column: Any, path: Path, in_struct: bool = False) -> Any:
    """Return a Series as a sequence of rows. With `in_struct`, numbers are Python's, as in a struct's rows."""
    count, kind = len(column), _name(column.dtype)
    if column.null_count() == count:
        return [None] * count
    if kind == "Struct" and column.dtype.fields:
        columns = {each.name: read_polars(each, (*path, each.name), True) for each in column.struct.unnest()}
        return Records(columns, count, _absent(column))
    if hasattr(column.dtype, "ext_name") and is_tensor_type(column.dtype.ext_name()):
        found = _read_extension(column, path)
    else:
        found = _read_numbers(column, not in_struct and kind in _NUMPY_HAS - {"Boolean", "Float16"})
    return found or Whole(count, partial(_rows, column, path))


def _name(dtype: Any) -> str:
    return dtype.base_type().__name__


def _rows(column: Any, path: Path) -> list[Any]:
    """Return the rows as Python objects, or raise if that would lose nanoseconds."""
    rows = column.to_list()
    if any(name in str(column.dtype) for name in ("'ns'", "Time")):  # Python's times end at microseconds
        kept = sys.modules["polars"].Series(rows, dtype=column.dtype).eq_missing(column)
        if not kept.all():
            raise CollateError(LOST_NANOSECONDS, path=path, sample=kept.arg_min())
    return rows


def _absent(column: Any) -> Flags | None:
    return column.is_null().to_numpy() if column.null_count() else None


def _read_numbers(column: Any, keeps_dtype: bool) -> Arrays | None:
    """Return the column's buffers, or None if it must be read by row: a list holds a null, or no number is there."""
    leaf = column.dtype
    while _name(leaf) in ("List", "Array"):
        leaf = leaf.inner
    if _name(leaf) not in _NUMPY_HAS:
        return None
    absent, chunks = _absent(column), column.get_chunks() if column.n_chunks() > 1 else [column]
    chunks = [chunk for chunk in chunks if chunk.null_count() < len(chunk)]
    levels: list[Level] = []
    dtype = column.dtype
    while _name(dtype) in ("List", "Array"):
        if _name(dtype) == "Array":
            levels.append(dtype.size)
        else:
            lengths = [chunk.list.len().drop_nulls().to_numpy() for chunk in chunks]
            levels.append(np.concatenate(lengths, dtype=np.int64))
        chunks, dtype = [chunk.explode(empty_as_null=False, keep_nulls=False) for chunk in chunks], dtype.inner
        if any([chunk.null_count() for chunk in chunks]):
            return None
    if absent is not None:
        chunks = [chunk.drop_nulls() for chunk in chunks]
    buffers = [chunk.to_numpy() for chunk in chunks]
    if not keeps_dtype and not any(map(len, buffers)):
        return None
    return Arrays(len(column), buffers, levels, absent, None if keeps_dtype else column.to_list)


def _read_extension(column: Any, path: Path) -> Any:
    name, stored = column.dtype.ext_name(), column.ext.storage()
    if _name(stored.dtype) == "Struct":
        storage: Any = Records({each.name: _read_numbers(each, True) for each in stored.struct.unnest()}, len(column))
    else:
        storage = _read_numbers(stored, True)
    # Arrow's types describe themselves in a dict, Ray's by the shape alone, and those of datasets by shape and dtype.
    about = json.loads(column.dtype.ext_metadata() or "{}")
    if not isinstance(about, dict):
        about = {"shape": about[0] if name.startswith("datasets") else about}
    return read_tensors(name, storage, stored.to_list, about.get("shape", ()), about.get("permutation"), path)
