"""Checking a table against a compiled plan's pattern, as the core checks a list of samples."""

from __future__ import annotations

import sys
from typing import Any

from .. import _native
from .._native import Table
from .._native.patterns import BY_KEY, LeafPattern, Pattern
from .._tables.arrays import Arrays
from .._tables.arrow import read_field, unregistered_tensors
from .._tables.polars import read_polars
from .._tables.reading import table_kind
from .._tables.whole import Records, Whole


def match_table(pattern: Pattern, leaves: int, table: Any, most_bytes: int) -> tuple[list[Any] | None, int]:
    """Return each leaf's table or values, or None if a column does not fit the pattern. Also the number of rows."""
    source = table.source
    if type(source) is dict:  # if it holds only arrays, Python need not read it
        fields = _native.core.match(pattern, leaves, (source,), most_bytes, True)
        if fields:
            return fields, fields[0].count
    fields = [None] * leaves
    library, kind = table_kind(type(source))
    if kind == "table" and library != "pandas":
        count = len(source)
        fits = count > 0 and _streams_fit(pattern, source, library, fields, most_bytes)
    else:
        fits, count = _fits(pattern, table, fields, most_bytes), len(table)
    return fields if fits else None, count


def _streams_fit(pattern: Pattern, table: Any, library: str | None, fields: list[Any], most_bytes: int) -> bool:
    """Return whether an Arrow or polars table fits the pattern, and fill `fields`. The C core reads plain columns."""
    names = table.schema.names if library == "pyarrow" else table.columns
    if isinstance(pattern, LeafPattern) or tuple(names) != pattern.keys[: pattern.seen]:
        return False
    for at, child in enumerate(pattern.children):
        if at >= len(names):
            column = [None] * len(table)
        elif (
            isinstance(child, LeafPattern)
            and child.kind is not None
            and (found := _stream(table, library, at, most_bytes))
        ):
            fields[child.number] = found
            if found.kind != child.kind or (found.absent and (child.cls is not None or not child.optional)):
                return False
            continue
        elif library == "pyarrow":
            column = read_field(table.column(at), table.field(at), (names[at],))
        else:
            column = read_polars(table.to_series(at), (names[at],))
        if not _fits(child, column, fields, most_bytes):
            return False
    return True


def _stream(table: Any, library: str | None, at: int, most_bytes: int) -> Table | None:
    """Return a column as the C core reads it through Arrow's C stream interface, or None if it declines."""
    if library == "pyarrow" and unregistered_tensors(table.field(at)):
        return None
    column = table.column(at) if library == "pyarrow" else table.to_series(at)
    if not hasattr(column, "__arrow_c_stream__"):  # a record batch's
        column = sys.modules["pyarrow"].chunked_array([column])
    return _native.core.read_arrow(column.__arrow_c_stream__(), most_bytes)


def _fits(pattern: Pattern, column: Any, fields: list[Any], most_bytes: int) -> bool:
    """Return whether a column fits the pattern, and put what is read of its leaves into `fields`."""
    if isinstance(pattern, LeafPattern):
        fields[pattern.number] = found = _leaf(pattern, column, most_bytes)
        return found is not None
    if not isinstance(column, Records) or column.absent is not None or pattern.access != BY_KEY:
        return False
    keys = tuple(column.columns)
    if pattern.cls is not dict or keys != pattern.keys[: pattern.seen] or set(map(type, keys)) != {str}:
        return False
    for key, child in zip(pattern.keys, pattern.children, strict=True):
        if not _fits(child, column.columns.get(key) or [None] * column.count, fields, most_bytes):
            return False
    return True


def _leaf(pattern: LeafPattern, column: Any, most_bytes: int) -> Any:
    if isinstance(column, Whole) and pattern.kind is None and pattern.cls is None:
        return column  # its rule may never ask for the rows
    if not isinstance(column, Arrays) or pattern.kind is None:
        found = _native.core.match(pattern._replace(number=0), 1, column, most_bytes)
        return found and found[0]
    if not pattern.tuples and not column.is_inferred:  # the plan's rule was inferred
        return None
    if column.absent is not None and (pattern.cls is not None or not pattern.optional):
        return None
    table = column.table(most_bytes)
    return table if table and table.kind == pattern.kind and pattern.cls in (None, column.cls) else None
