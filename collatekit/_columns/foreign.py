"""Checks of a sample's value that is an Arrow or polars array or frame, which conversion to NumPy may change."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._tables.reading import table_kind
from .field import Field


def require_faithful(field: Field, row: int) -> None:
    """Raise if `np.asarray` would change this sample's numbers, or its columns differ from the first sample's."""
    value = field.values[row]
    library, kind = table_kind(type(value))
    if kind is None or library == "pandas":
        return
    columns = [value]
    if kind != "column":
        columns = value.columns if library == "pyarrow" else list(value)
    if any(_holds_null(column, library) for column in columns):
        raise field.error(
            row, f"found a {type(value).__name__} that holds a null, which no array can.\nFill or drop its nulls."
        )
    if kind == "column":
        return
    first = next(at for at in field.rows if table_kind(type(field.values[at]))[1] == "table")
    if (names := _names(value)) != (expected := _names(field.values[first])):
        raise field.error(
            row,
            f"its columns are {names}, but sample {field.sample_index(first)} has {expected}.\n"
            "Select the same columns, in the same order.",
        )
    joint = np.asarray(value)
    for at, column in enumerate(map(np.asarray, columns)):
        if column.dtype.kind in "iu" and joint.dtype.kind == "f" and column.tolist() != joint[:, at].tolist():
            raise field.error(
                row, f"its column {names[at]!r} has integers that {joint.dtype} cannot hold.\nCast the columns alike."
            )


def _names(table: Any) -> list[str]:
    return table.column_names if hasattr(table, "column_names") else table.columns


def _holds_null(column: Any, library: str | None) -> bool:
    if library == "pyarrow":
        return bool(column.null_count)  # its lists become object arrays, which are refused
    while not column.null_count() and hasattr(column.dtype, "size"):  # its Arrays become axes
        column = column.explode(empty_as_null=False)
    return bool(column.null_count())
