"""The rule of a registered class's static fields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._backends.equality import are_same
from .._columns.field import Field
from .rule import CompiledStep, Rule, Sibling
from .view import FieldView


class _StaticRule(Rule):
    def collate(self, field: Field, extent: None) -> list[Any]:
        first = next(iter(field.present), None)
        for row, value in enumerate(field.values):
            if not are_same(first, value):
                raise field.error(
                    row,
                    f"found {value!r:.200}, but sample {field.sample_index(field.rows[0])} has {first!r:.200}, and the "
                    "field is static.\nBatch together only samples that agree on it.",
                )
        return [first]

    def compile(self, field: Field) -> CompiledStep:
        return _keep_once

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> FieldView:
        return FieldView(value)


def _keep_once(values: Sequence[Any], rows: int, extent: None, bytes_left: int, results: list[Any]) -> int:
    first = values[0]
    results.append(first)
    return bytes_left if all([value is first or are_same(first, value) for value in values]) else -1


STATIC = _StaticRule("static")
