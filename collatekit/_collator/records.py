"""Samples' containers, opened into the values of each key."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from .._backends.registry import plain_type
from .._columns.field import FOR_TABLES, Field
from .._rules import Rule
from .._rules.settings import Positions
from .._tables.reading import table_kind
from .._tables.whole import Records
from .._tree import DICT, RECORDS, TUPLE, Container, children, container_of, is_array, kind_of
from .classify import mismatch

ValuesByKey = dict[Any, Sequence[Any]]
Lacking = dict[Any, int]  # for each key that some sample lacks, the first such sample


def common_container(field: Field, rule: Any) -> Container:
    """The container that the batch gets for the samples' own."""
    if not field.present:
        return TUPLE if isinstance(rule, Positions) else DICT
    if field.types == {dict} and not isinstance(rule, Positions):
        return DICT
    first = field.present[0]
    kinds = {kind_of(cls) for cls in field.types}
    alike = len(field.types) == 1 or len(set(map(plain_type, field.types))) == 1
    if not alike and kinds != {"mapping"} and not kinds <= {"tuple", "list"}:
        raise mismatch(field, next(row for row in field.rows if type(field.values[row]) is not type(first)))
    if rule is not None:
        fitting = {"tuple", "list", "named tuple"} if isinstance(rule, Positions) else {*RECORDS, "list"}
        if not kinds <= fitting and table_kind(type(first))[1] in ("table", "lazy"):
            raise field.error(field.rows[0], f"found a {type(first).__name__} as one sample.\n{FOR_TABLES}")
        if not kinds <= fitting:
            form = "tuple" if isinstance(rule, Positions) else "dict"
            raise field.error(
                field.rows[0],
                f"found {type(first).__name__}, but its rules are a {form}.\n"
                "Rules mirror the sample: a dict for a mapping, a tuple for a tuple, a lone rule for an array.",
            )
    if alike:
        return container_of(first)
    return DICT if kinds == {"mapping"} else TUPLE


def open_records(field: Field) -> tuple[ValuesByKey, Lacking]:
    if isinstance(field.whole, Records):
        columns = dict(field.whole.columns)
        return columns, {} if field.whole.absent is None else dict.fromkeys(columns, field.first_absent())
    cls = field.only_type()
    if cls is not dict and cls is not None and kind_of(cls) == "named tuple":
        return dict(zip(field.values[0]._fields, zip(*field.values, strict=True), strict=True)), {}
    records = field.present if cls is dict else list(map(children, field.present))
    keys = list(records[0]) if records else []
    if len(records) == len(field.values) and len(set(map(len, records))) == 1:
        try:
            if len(keys) > 3:  # then one pass over the samples is the quicker
                return dict(zip(keys, zip(*map(itemgetter(*keys), records), strict=True), strict=True)), {}
            return {key: [record[key] for record in records] for key in keys}, {}
        except KeyError:
            pass
    by_row = dict(zip(field.rows, records, strict=True))
    records = [by_row.get(row, {}) for row in range(len(field.values))]
    keys = list({key: None for record in records for key in record})
    lacking = {key: next((at for at, record in enumerate(records) if key not in record), None) for key in keys}
    values: ValuesByKey = {key: [record.get(key) for record in records] for key in keys}
    return values, {key: row for key, row in lacking.items() if row is not None}


def require_optional(field: Field, row: int, rule: Rule | None) -> None:
    if rule is not None and rule.optional:
        return
    has = f", but sample {field.sample_index(field.rows[0])} has it" if field.rows else ""
    value: Any = next(iter(field.present), None)
    if rule is not None and (rule.makes_arrays or rule.drops):
        fix = "add optional=True to its rule"
    elif kind_of(type(value)) == "number" or (is_array(value) and not value.ndim):
        fix = f"write {field.fix('Stack(optional=True, mask=True)', '')}"
        if field.path and type(field.path[-1]) is int:
            fix += f". To pad a tuple of numbers: {field.destination.spell(field.path[:-1], 'Pad()')}"
    else:
        numbers = is_array(value) or (isinstance(value, list) and all(kind_of(type(x)) == "number" for x in value))
        fix = f"write {field.fix('Pad(optional=True)' if numbers else 'Keep(optional=True)', '')}"
    raise field.error(row, f"the field is missing{has}.\nIf it may be absent, {fix}.")
