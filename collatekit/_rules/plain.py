"""The rules that make no array: Keep, Drop and callables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray
from .._arrays.functions import Ragged
from .._arrays.stacking import STACKING
from .._backends import Array
from .._columns.field import Field
from .._columns.gathering import read_arrays
from .._columns.reading import read
from .._tree import RECORDS, children, is_array, kind_of, map_arrays, rebuild
from .._views.field import FieldView, plain_view
from .concat import RAGGED
from .protocol import BatchedField, CompiledStep, Rule, RuleOptions, rule_for


@dataclass(frozen=True, repr=False, eq=False)
class Keep(RuleOptions):
    """Leave the field a list of the samples' values, as they are.

    Args:
        convert: Move the arrays in those values to the batch's backend and device.
        optional: A sample may lack the field, and gets None.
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

    def view(self, field: BatchedField) -> FieldView:
        return plain_view(field.value)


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
    """


class DropRule(Rule):
    roles = ()

    def collate(self, field: Field, extent: None) -> list[Any]:
        return []

    def compile(self, field: Field) -> CompiledStep:
        return lambda values, rows, extent, bytes_left, results: bytes_left


class CallRule(Rule):
    """A user's callable, which `options` holds."""

    runs_user_code = True
    bundle = Ragged  # which it may return

    def collate(self, field: Field, extent: None) -> list[Any]:
        result = self.options(list(field.values))
        return [_filled(result, field) if field.row_count > len(field.values) else result]

    def compile(self, field: Field) -> CompiledStep | None:
        return None if field.row_count > len(field.values) else self._call

    def _call(self, values: Sequence[Any], rows: int, extent: None, bytes_left: int, results: list[Any]) -> int:
        if rows > len(values):
            return -1
        results.append(self.options(list(values)))
        return bytes_left

    def view(self, field: BatchedField) -> FieldView | None:
        return RAGGED.view(field) if field.extras else None


def _filled(result: Any, field: Field) -> Any:
    """A callable's result, with filler rows in all that has an entry for each sample."""
    count, row_count = len(field.values), field.row_count
    if isinstance(result, Ragged):
        offsets = BatchArray(result.offsets)
        return result._replace(offsets=offsets.deliver(offsets.select(np.minimum(np.arange(row_count + 1), count))))
    if kind_of(type(result)) in RECORDS:
        return rebuild(result, {key: _filled(value, field) for key, value in children(result).items()})
    if isinstance(result, list):
        return result + [None] * (row_count - count) if len(result) == count else result
    if kind_of(type(result)) != "array" or tuple(result.shape[:1]) != (count,):
        return result
    if not is_array(result):
        return [*result.tolist(), *[None] * (row_count - count)]
    return STACKING.write(read(field.with_values(BatchArray(result).entries(range(count)))))[0]


rule_for.register(Keep, KeepRule)
rule_for.register(Drop, DropRule)
rule_for.register(object, CallRule)
