"""Reading per-token fields as columns of sequences, and handing the edited columns to their rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._backends import HOST
from .._base.dtypes import info
from .._base.errors import CollateError, locate, located
from .._columns.column import TAKE_FIRST, Column
from .._columns.destination import Destination
from .._columns.field import Field
from .._columns.gathering import read_arrays
from .._columns.reading import core_converts, output_of, read
from .._layouts.array_rule import ArrayRule
from .._layouts.sequences import Sequences, as_sequences
from .fields import RecipeCall


def read_tokens(call: RecipeCall, key: Any, leader: Sequences | None = None, kinds: str = "iu") -> Sequences:
    """Read a field of token ids or flags that every sample must have."""
    return tokens_in(call.own_field(key), leader, kinds)


def tokens_in(field: Field, leader: Sequences | None = None, kinds: str = "iu") -> Sequences:
    """Read token ids or flags in the default integer dtype. Each sample that has them must have the leader's length."""
    try:
        column = _tokens_by_core(field, kinds) or as_sequences(_tokens(field, kinds))
        return _in_step(column, leader)
    except CollateError as error:
        locate(error, field.path)
        raise


def _tokens_by_core(field: Field, kinds: str) -> Sequences | None:
    table = field.table()
    if table is None or table.ndim != 1 or info(table.dtype).kind not in kinds:
        return None
    output = output_of(field, table)
    dtype = output.default_dtype("i")
    if (dtype != table.dtype and not core_converts(table, dtype)) or (lengths := table.lengths()) is None:
        return None
    return Sequences(field, HOST, output, dtype, lengths, table=table)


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
            f"shape {tuple(column.shapes[odd])}, but expected one sequence of tokens.\n" + TAKE_FIRST,
        )
    return column.converted(column.output.default_dtype("i"))


def read_per_token(call: RecipeCall, key: Any, rule: ArrayRule, leader: Sequences | None = None) -> Sequences:
    """Read a per-token field by its rule. Each sample that has it must have the leader's length."""
    with located((key,)):
        return _in_step(as_sequences(rule.read(call.own_field(key, rule))), leader)


def _in_step(column: Sequences, leader: Sequences | None) -> Sequences:
    if leader is not None:
        assert leader.field.path
        column.require_lengths(column.lengths, leader.lengths, repr(leader.field.path[0]))
    return column


def _first_not_integer(field: Field) -> int:
    dtypes = ((row, read(Field([field.values[row]], Destination())).dtype) for row in field.rows)
    return next((row for row, dtype in dtypes if info(dtype).kind not in "iu"), 0)


def write_rule(rule: ArrayRule, column: Sequences, given: Any = None) -> list[Any]:
    try:
        return rule.arrangement.write(column, given)
    except CollateError as error:
        locate(error, column.field.path)
        raise


def write_all(
    rules: Mapping[Any, ArrayRule], columns: Mapping[Any, Sequences], given: Any
) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Write each column by its rule. Return the values by key, and all that the rules add."""
    batch = {}
    added: dict[Any, Any] = {}
    for key, column in columns.items():
        batch[key], *extras = write_rule(rules[key], column, given)
        added.update(zip(rules[key].added_keys(key).values(), extras, strict=True))
    return batch, added
