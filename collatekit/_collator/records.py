"""Samples' containers, opened into the values of each key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from operator import itemgetter
from typing import Any

from .._backends.registry import plain_type
from .._columns.field import FOR_TABLES, Field
from .._columns.gathering import as_list
from .._rules import Rule
from .._rules.settings import Positions
from .._tables.reading import table_kind
from .._tables.whole import Records
from .._tree import DICT, LIST, RECORDS, TUPLE, Container, is_array, kind_of, willing_container
from .._tree.kinds import is_built_in
from .._tree.tensordicts import is_tensordict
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
    if rule is not None and not _has_fields_for(rule, first, kinds):
        if table_kind(type(first))[1] in ("table", "lazy"):
            raise field.error(field.rows[0], f"found a {type(first).__name__} as one sample.\n{FOR_TABLES}")
        form = "tuple" if isinstance(rule, Positions) else "dict"
        fix = "Rules mirror the sample: a dict for a mapping, a tuple for a tuple, a lone rule for an array."
        if kinds == {"object"} and not is_built_in(type(first)):
            fix += " register says how to open another class."
        raise field.error(field.rows[0], f"found {type(first).__name__}, but its rules are a {form}.\n{fix}")
    if alike:
        return willing_container(first) or LIST
    if any(map(is_tensordict, field.types)):
        raise mismatch(field, next(row for row in field.rows if type(field.values[row]) is not type(first)))
    return DICT if kinds == {"mapping"} else TUPLE


def _has_fields_for(rules: Any, first: Any, kinds: Set[str]) -> bool:
    if isinstance(rules, Positions):
        return kinds <= {"tuple", "list", "named tuple"}
    return kinds <= {*RECORDS, "list"} or (kinds == {"object"} and willing_container(first) is not None)


def as_mappings_of_lists(field: Field, rules: dict[Any, Any]) -> Field:
    """The field with each list of mappings, such as annotations, turned into a mapping of lists."""
    lists = {row: value for row in field.rows if kind_of(type(value := as_list(field.values[row]))) == "list"}
    keys = {}
    for row, items in lists.items():
        for item in items:
            if not isinstance(item, Mapping):
                raise field.error(
                    row, f"found a list that holds {type(item).__name__}, but its rules are those of mappings."
                )
            keys.update(dict.fromkeys(item))
    values = list(field.values)
    for row, items in lists.items():
        own = [key for key in keys if any(key in item for item in items)] if items else keys or rules
        values[row] = {key: [item.get(key) for item in items] for key in own}
    return field.with_values(values)


def open_records(field: Field, container: Container = DICT) -> tuple[ValuesByKey, Lacking]:
    if isinstance(field.whole, Records):
        columns = dict(field.whole.columns)
        return columns, {} if field.whole.absent is None else dict.fromkeys(columns, field.first_absent())
    cls = field.only_type()
    if cls is not dict and cls is not None and kind_of(cls) == "named tuple":
        return dict(zip(field.values[0]._fields, zip(*field.values, strict=True), strict=True)), {}
    records = field.present if cls is dict else list(map(container.open, field.present))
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
