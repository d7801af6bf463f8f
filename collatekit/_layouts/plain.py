"""The rules that make no array: Keep and Drop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._backends import Array
from .._columns.field import Field
from .._columns.gathering import read_arrays
from .._tree import map_arrays
from .rule import CompiledStep, Rule, RuleOptions, Sibling, rule_for
from .view import FieldView, plain_view


@dataclass(frozen=True, repr=False, eq=False)
class Keep(RuleOptions):
    """Leave the field a list of the samples' values, as they are.

    Args:
        convert: Move the arrays in those values to the batch's backend and device.
        optional: A sample may lack the field, and gets None.

    Examples:
        >>> ck.collate([{"boxes": [1, 2]}, {"boxes": []}], {"boxes": ck.Keep()})
        {'boxes': [[1, 2], []]}
    """

    convert: bool = False


class KeepRule(Rule):
    def collate(self, field: Field, extent: None) -> list[Any]:
        values = list(field.values)
        if self.options.convert:
            for row in field.rows:
                values[row] = _converted(field, row)
        return [values + [None] * (field.row_count - len(values))]

    def compile(self, field: Field) -> CompiledStep | None:
        return None if self.options.convert else _keep

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> FieldView:
        return plain_view(value)


def _keep(values: Sequence[Any], rows: int, extent: None, bytes_left: int, results: list[Any]) -> int:
    results.append([*values, *[None] * (rows - len(values))])
    return bytes_left


def _converted(field: Field, row: int) -> Any:
    def convert(array: Array) -> Array:
        column = read_arrays(field.with_values([array], [field.sample_index(row)]))
        return column.deliver(column.compute.reshape(column.as_flat(), column.shapes[0]), None)

    return map_arrays(convert, field.values[row])


@dataclass(frozen=True, repr=False, eq=False)
class Drop(RuleOptions):
    """Leave the field out. In a named tuple or a dataclass, which cannot lose a field, it becomes None.

    Args:
        optional: A sample may lack the field.

    Examples:
        >>> ck.collate([{"x": 1, "path": "a.png"}], {"path": ck.Drop()})
        {'x': array([1])}
    """


class DropRule(Rule):
    roles = ()

    def collate(self, field: Field, extent: None) -> list[Any]:
        return []

    def compile(self, field: Field) -> CompiledStep:
        return lambda values, rows, extent, bytes_left, results: bytes_left


rule_for.register(Keep, KeepRule)
rule_for.register(Drop, DropRule)
