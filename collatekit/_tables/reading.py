"""Any table, or a mapping of columns, as `Records`."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from .._backends import HOST, cache_by_type, is_array, place_of
from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path
from .._base.options import is_iterable
from .._tree import refusal_of
from .arrays import Arrays
from .arrow import read_arrow, read_arrow_table, require_distinct
from .pandas import read_pandas
from .polars import read_polars
from .whole import Records, Whole

EMPTY_BATCH = "the batch is empty; expected at least one sample."
_LAZY = "found a LazyFrame, which holds no rows yet.\nCall collect() on it."
_KINDS = {
    "pyarrow": {"Table": "table", "RecordBatch": "table", "Array": "column", "ChunkedArray": "column"},
    "polars": {"DataFrame": "table", "Series": "column", "LazyFrame": "lazy"},
    "pandas": {"DataFrame": "table", "Series": "column"},
}


@cache_by_type
def table_kind(cls: type) -> tuple[str | None, str | None]:
    """Return the library that defines this class, and its kind: "table", "column" or "lazy". Or two Nones."""
    for library, kinds in _KINDS.items():
        for name, kind in kinds.items():
            if sys.modules.get(library) and issubclass(cls, getattr(sys.modules[library], name)):
                return library, kind
    return None, None


def is_table(value: Any) -> bool:
    return hasattr(value, "keys") or table_kind(type(value))[1] in ("table", "lazy")


def refuse_bundle(value: Any, path: Path | None) -> None:
    """Raise for a `Ragged`, which iterates over its values and its offsets and not over samples."""
    if type(value).__name__ == "Ragged" and hasattr(value, "offsets"):
        raise CollateError(
            "found a Ragged, but expected its samples.\nPass it to pad, or take it apart with unbatch.", path=path
        )


class TableRows(Records):
    """A table's rows as samples. Its columns are read on first use, since a compiled plan may not need them."""

    absent = None

    def __init__(self, source: Any, limit: int | None = None) -> None:
        """With `limit`, only that many rows are read."""
        self.source = source
        self._limit = limit

    def __getattr__(self, name: str) -> Any:
        if name not in ("columns", "count"):
            raise AttributeError(name)
        records = _read_table(self.source, (), self._limit)
        self.columns, self.count = records.columns, records.count
        return getattr(records, name)


def _read_table(table: Any, path: Path, limit: int | None) -> Records:
    library, kind = table_kind(type(table))
    if len(path) > MAX_DEPTH:
        raise CollateError(TOO_DEEP, path=path)
    if kind == "lazy":
        raise CollateError(_LAZY, path=path)
    if kind == "table" and library == "pyarrow":
        columns = read_arrow_table(_head(table, limit), path)
    elif hasattr(table, "with_format") and hasattr(table, "__len__") and not hasattr(table, "keys"):
        return _read_table(table[:limit], path, None)  # a `datasets.Dataset`, whose transform may change its columns
    else:
        names = _names(table, library, kind)
        require_distinct(names, path)
        columns = {name: read_column(table[name], (*path, name), limit) for name in names}
    count = _common_count({name: len(values) for name, values in columns.items()}, path)
    if not count:
        raise CollateError(EMPTY_BATCH)
    return Records(columns, count)


def _common_count(counts: dict[Any, int], path: Path) -> int:
    """Return the number of rows that all columns have."""
    first = next(iter(counts), None)
    for name, count in counts.items():
        if count != counts[first]:
            raise CollateError(f"{count} rows, but column {first!r} has {counts[first]}.", path=(*path, name))
    return counts.get(first, 0)


def _head(rows: Any, limit: int | None) -> Any:
    """Return the first `limit` rows. Without a limit it saves the cost of a slice."""
    return rows if limit is None else rows[:limit]


def _names(table: Any, library: str | None, kind: str | None) -> list[Any]:
    if library == "polars" and kind == "table":
        return table.columns
    if hasattr(table, "keys"):
        return list(table.keys())
    if getattr(table, "column_names", None) is not None:
        return list(table.column_names)
    raise CollateError(
        f"expected a mapping of columns, an Arrow table or a DataFrame, but found {type(table).__name__}."
    )


def read_column(column: Any, path: Path, limit: int | None = None) -> Any:
    """Return a column of any library as a sequence with a value for each of its first `limit` rows."""
    library, kind = table_kind(type(column))
    if hasattr(column, "iloc"):
        if column.ndim != 1:
            raise CollateError("found a DataFrame, but expected one column.\nGive each its own name.", path=path)
        column = read_pandas(column if limit is None else column.iloc[:limit], path)
        if not isinstance(column, np.ndarray):
            return column
    elif kind == "column":
        read = read_arrow if library == "pyarrow" else read_polars
        return read(_head(column, limit), path)
    elif kind is not None or isinstance(column, Mapping):
        return _read_table(column, path, limit)
    if isinstance(column, str | bytes | set) or not is_iterable(column):
        raise CollateError(f"found {type(column).__name__}, but expected one value for each sample.", path=path)
    refuse_bundle(column, path)
    if is_array(column):
        if getattr(column, "is_nested", False):  # torch's, whose rows are plain tensors
            return list(column.unbind()[:limit])
        return _read_array(column if limit is None or limit >= column.shape[0] else column[:limit, ...], path)
    if hasattr(column, "to_pylist"):
        return column.to_pylist()[:limit]
    if isinstance(column, np.ndarray):
        return column[:limit].tolist() if column.ndim == 1 else list(column[:limit].copy())
    return list(islice(column, limit))


def _read_array(array: Any, path: Path) -> Any:
    place = place_of(array)
    if reason := refusal_of(type(array)):
        raise CollateError(f"found {reason}.", path=path)
    if place.refusal([array]):  # the error comes when its rows are collated
        return Whole(len(array), lambda: [array[row] for row in range(len(array))])
    count, *shape = map(int, array.shape)
    if place is HOST and (type(array) not in (np.ndarray, np.memmap) or not HOST.knows(array.dtype)):
        return list(array.copy())
    if not count:
        return []
    return Arrays(count, [np.asarray(array) if place is HOST else array], shape)


def count_rows(table: Any, path: Path = ()) -> int:
    """Return the rows of a table, a mapping of columns or a column, without reading any."""
    if len(path) > MAX_DEPTH:
        raise CollateError(TOO_DEEP, path=path)
    if table_kind(type(table))[1] == "lazy":
        raise CollateError(_LAZY, path=path)
    if _is_mapping_of_columns(table):
        return _common_count({name: count_rows(table[name], (*path, name)) for name in table.keys()}, path)  # noqa: SIM118
    if getattr(table, "is_nested", False):
        return int(table.size(0))
    if is_array(table) and table.ndim:
        return int(table.shape[0])
    if isinstance(table, str | bytes | deque) or is_array(table) or not hasattr(table, "__getitem__"):
        raise CollateError(f"found {type(table).__name__}, but expected a list of the samples' values.", path=path)
    return len(table)


def slice_rows(table: Any, rows: slice) -> Any:
    """Return these rows of what `count_rows` takes, in the same form."""
    if _is_mapping_of_columns(table):
        return {name: slice_rows(table[name], rows) for name in table.keys()}  # noqa: SIM118
    if hasattr(table, "iloc"):
        return table.iloc[rows]
    if getattr(table, "is_nested", False):
        return table.unbind()[rows]
    return table[rows, ...] if is_array(table) else table[rows]


def _is_mapping_of_columns(table: Any) -> bool:
    return hasattr(table, "keys") and not hasattr(table, "iloc")
