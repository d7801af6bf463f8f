"""Columns as dataset libraries hand them over."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray
from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path
from .._base.options import is_iterable
from .._columns.destination import Destination
from .._columns.field import EMPTY_BATCH, Field
from .._columns.gathering import refuse_unfaithful
from .._tree import is_array


def read_columns(columns: Any, path: Path = ()) -> dict[Any, Sequence[Any]]:
    """Each column as one value for each sample."""
    if hasattr(columns, "column_names") and not hasattr(columns, "keys"):  # an Arrow table
        columns = {name: columns[name] for name in columns.column_names}
    if not hasattr(columns, "keys"):
        raise CollateError(f"expected a mapping of columns or a DataFrame, but found {type(columns).__name__}.")
    if len(path) > MAX_DEPTH:
        raise CollateError(TOO_DEEP, path=path)
    found = {key: _values(columns[key], (*path, key)) for key in columns.keys()}  # noqa: SIM118
    first = next(iter(found), None)
    for key, values in found.items():
        if len(values) != len(found[first]):
            raise CollateError(f"{len(values)} rows, but column {first!r} has {len(found[first])}.", path=(*path, key))
    if not found or not len(found[first]):
        raise CollateError(EMPTY_BATCH)
    return found


def _values(column: Any, path: Path) -> Sequence[Any]:
    if isinstance(column, Mapping):
        return rows_of(read_columns(column, path))
    if hasattr(column, "iloc"):  # pandas: a nullable column would turn into floats with NaN
        if column.ndim != 1:
            raise CollateError("several columns have this name.", path=path)
        dtype = getattr(column.dtype, "numpy_dtype", None)
        if dtype is not None and dtype.kind in "biuf":
            return _with_gaps(column.to_numpy(dtype, na_value=0), column.isna())
        if not isinstance(column.dtype, np.dtype):
            return _with_gaps(column.astype(object), column.isna())
        column = column.to_numpy()
    elif hasattr(column, "to_pylist"):
        if str(column.type).startswith(("int", "uint", "float", "double")):
            return _with_gaps(np.asarray(column.fill_null(0)), column.is_null().to_pylist())
        return column.to_pylist()
    if isinstance(column, str | bytes) or not is_iterable(column):
        raise CollateError(f"found {type(column).__name__}, but expected one value for each sample.", path=path)
    if not is_array(column):
        return column.tolist() if isinstance(column, np.ndarray) and column.ndim == 1 else list(column)
    refuse_unfaithful(Field([column], Destination(), path))
    if isinstance(column, np.ndarray):
        return list(column)
    return BatchArray(column).entries(range(column.shape[0]))


def _with_gaps(values: Any, missing: Any) -> list[Any]:
    return [None if gone else value for value, gone in zip(values, missing, strict=True)]


def rows_of(columns: dict[Any, Sequence[Any]]) -> list[dict[Any, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
