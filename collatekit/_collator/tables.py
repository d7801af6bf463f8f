"""Checking a table against a compiled plan's pattern, as the core checks a list of samples."""

from __future__ import annotations

from collections.abc import Sized
from typing import Any

from .. import _native
from .._native.patterns import BY_KEY, LeafPattern, Pattern
from .._tables.arrays import Arrays
from .._tables.whole import Records, Whole


def match_table(pattern: Pattern, leaves: int, table: Any, most_bytes: int) -> tuple[list[Any] | None, Sized]:
    """Each leaf's table or values, unless a column does not fit. Also something as long as the table."""
    if type(table.source) is dict:  # if it holds only arrays, it need not even be read
        fields = _native.core.match(pattern, leaves, (table.source,), most_bytes, True)
        if fields:
            return fields, range(fields[0].count)
    fields = [None] * leaves
    return fields if _fits(pattern, table, fields, most_bytes) else None, table


def _fits(pattern: Pattern, column: Any, fields: list[Any], most_bytes: int) -> bool:
    if isinstance(pattern, LeafPattern):
        fields[pattern.number] = found = _leaf(pattern, column, most_bytes)
        return found is not None
    if not isinstance(column, Records) or column.absent is not None or pattern.access != BY_KEY:
        return False
    keys = tuple(column.columns)
    if pattern.cls is not dict or keys != pattern.keys[: pattern.seen] or set(map(type, keys)) != {str}:
        return False
    for key, child in zip(pattern.keys, pattern.children, strict=True):
        values = column.columns[key] if key in column.columns else [None] * column.count
        if not _fits(child, values, fields, most_bytes):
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
