"""The `rows=` option: one number of rows for every batch, or several of which a batch takes the least that fits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .errors import CollateError
from .options import integer, is_iterable

RowCounts = tuple[int, ...]  # those that a batch may have, in rising order. Empty if it may have any.


def normalize_rows(rows: Any) -> int | RowCounts:
    """Check a `rows` option that is set, and return it as an int or a sorted tuple."""
    if not is_iterable(rows) or isinstance(rows, str | bytes | Mapping):
        return integer("rows", rows, 1)
    counts = {integer("each of rows", count, 1) for count in rows}
    if not counts:
        raise CollateError(f"rows must be a number or a list of at least one, but is {rows!r}.")
    return tuple(sorted(counts))


def row_counts(rows: Any) -> RowCounts:
    """Return the numbers of rows that a normalized `rows` option allows."""
    if isinstance(rows, int):
        return (rows,)
    return rows or ()


def fit_rows(counts: RowCounts, needed: int) -> int | None:
    """Return the least of these counts that holds the needed rows, or None if even the largest does not."""
    for count in counts:
        if count >= needed:
            return count
    return None if counts else needed


def spell_limit(counts: RowCounts) -> str:
    """Return the most rows that a batch may have, as an error says it."""
    if len(counts) == 1:
        return f"rows is {counts[0]}"
    return f"the largest of rows is {counts[-1]}"
