"""Reading per-token fields as columns of sequences, and handing the edited columns to their rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._arrays.sequences import as_sequences, lengths_of
from .._base.dtypes import info
from .._base.errors import CollateError, locate, located
from .._columns.column import Column
from .._columns.destination import Destination
from .._columns.field import Field
from .._columns.reading import core_converts, read, with_arrays
from .._rules.arrays import ArrayRule
from .fields import OwnFields


def read_tokens(fields: OwnFields, key: Any, leader: Column | None = None, kinds: str = "iu") -> Column:
    """A field of token ids or flags, in the default integer dtype. It must have the leader's lengths."""
    field = fields.field(key)
    if str in field.types:
        row = list(map(type, field.values)).index(str)
        raise field.error(row, "found text, but expected token ids.\nTokenize it first.")
    try:
        column = read(field)
        if info(column.dtype).kind not in kinds:
            raise field.error(_first_not_integer(field), f"expected integers, but found {column.dtype}.")
        table, dtype = column.table, column.output.default_dtype("i")
        if table is None or table.ndim != 1 or not core_converts(table, dtype):
            column = _one_axis(with_arrays(column)).converted(dtype)
        elif dtype != column.dtype:
            column = column.replace(dtype=dtype)
        return _in_step(column, leader)
    except CollateError as error:
        locate(error, field.path)
        raise


def read_per_token(fields: OwnFields, key: Any, rule: ArrayRule, leader: Column | None = None) -> Column:
    """A per-token field with a rule. Each sample that has it must have the leader's length."""
    with located((key,)):
        return _in_step(rule.read(fields.field(key, rule)), leader)


def _in_step(column: Column, leader: Column | None) -> Column:
    column = as_sequences(column)
    if leader is not None:
        assert leader.field.path
        column.require_lengths(lengths_of(column), lengths_of(leader), repr(leader.field.path[0]))
    return column


def _one_axis(column: Column) -> Column:
    for row, shape in zip(column.rows, column.shapes, strict=True):
        if len(shape) != 1:
            raise column.field.error(
                row,
                f"shape {tuple(shape)}, but expected one sequence of tokens.\n"
                "If a tokenizer added a batch axis, take [0].",
            )
    return column


def _first_not_integer(field: Field) -> int:
    for row in field.rows:
        if info(read(Field([field.values[row]], Destination())).dtype).kind not in "iu":
            return row
    return 0


def write_rule(rule: ArrayRule, column: Column, given: Any = None) -> list[Any]:
    try:
        return rule.write(column, given)
    except CollateError as error:
        locate(error, column.field.path)
        raise


def write_all(
    rules: Mapping[Any, ArrayRule], columns: dict[Any, Column], given: Any
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Each column's values by its key, and all that the rules add."""
    batch = {}
    added: dict[Any, Any] = {}
    for key, column in columns.items():
        batch[key], *extras = write_rule(rules[key], column, given)
        added.update(zip(rules[key].added_keys(key).values(), extras, strict=True))
    return batch, added
