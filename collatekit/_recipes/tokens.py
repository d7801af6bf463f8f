"""Reading per-token fields as columns of sequences, and handing the edited columns to their rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._arrays.sequences import as_sequences, lengths_of
from .._backends import HOST
from .._base.dtypes import info
from .._base.errors import CollateError, locate, located
from .._columns.column import Column
from .._columns.destination import Destination
from .._columns.field import Field
from .._columns.gathering import read_arrays
from .._columns.reading import core_converts, output_of, read
from .._rules.arrays import ArrayRule
from .fields import OwnFields


def read_tokens(fields: OwnFields, key: Any, leader: Column | None = None, kinds: str = "iu") -> Column:
    """A field that every sample has."""
    return tokens_in(fields.field(key), leader, kinds)


def tokens_in(field: Field, leader: Column | None = None, kinds: str = "iu") -> Column:
    """Token ids or flags, in the default integer dtype. Each sample that has them must have the leader's length."""
    try:
        column = _tokens_by_core(field, kinds) or as_sequences(_tokens(field, kinds))
        return column if leader is None else _in_step(column, leader)
    except CollateError as error:
        locate(error, field.path)
        raise


def _tokens_by_core(field: Field, kinds: str) -> Column | None:
    table = field.table()
    if table is None or table.ndim != 1 or info(table.dtype).kind not in kinds:
        return None
    output = output_of(field, table)
    dtype = output.default_dtype("i")
    if output.accelerator or not core_converts(table, dtype):
        return None
    return Column(field, HOST, output, dtype, (), (), None, None, table, table.lengths())


def _tokens(field: Field, kinds: str) -> Column:
    if str in field.types:
        row = list(map(type, field.values)).index(str)
        raise field.error(row, "found text, but expected token ids.\nTokenize it first.")
    column = read_arrays(field)
    if info(column.dtype).kind not in kinds:
        raise field.error(_first_not_integer(field), f"expected integers, but found {column.dtype}.")
    if set(map(len, column.shapes)) - {1}:
        odd = next(at for at, shape in enumerate(column.shapes) if len(shape) != 1)
        raise field.error(
            column.rows[odd],
            f"shape {tuple(column.shapes[odd])}, but expected one sequence of tokens.\n"
            "If a tokenizer added a batch axis, take [0].",
        )
    return column.converted(column.output.default_dtype("i"))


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
