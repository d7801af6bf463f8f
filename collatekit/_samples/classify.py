"""Choosing a rule for a field that was given none, from the values of all samples and not only the first."""

from __future__ import annotations

import contextlib
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from .._backends import is_array
from .._base.dtypes import info
from .._base.errors import CollateError
from .._base.names import fill_for
from .._columns.field import Field
from .._columns.gathering import refuse_unfaithful
from .._columns.numbers import LISTS, Numbers, scan, unfold
from .._columns.reading import read
from .._layouts.plain import Keep
from .._layouts.rule import Rule, rule_for
from .._layouts.settings import Settings
from .._layouts.stack.rule import Stack
from .._tables.arrays import Arrays
from .._tree import RECORDS, kind_of

STACK, KEEP = rule_for(Stack()), rule_for(Keep())
_NUMBERS, _OBJECTS, _RECORD, _EMPTY = "array data", "an object or text", "a record", "an empty list"
_PLAIN, _TEXT = {int, float, bool}, {str}


def classify(settings: Settings, field: Field) -> Any:
    """Return the field's rule. For a container that is to be opened, return None or the dict of its fields' rules."""
    types = field.types
    if settings.types and (rule := _rule_by_type(field, settings)) is not None:
        return rule
    if isinstance(field.whole, Arrays):
        return _rule_of_column(settings, field, field.whole)
    if types and types <= _PLAIN:
        return STACK
    if types == _TEXT and field.present is field.values:
        return KEEP
    refuse_unfaithful(field)
    kinds = set(map(kind_of, types))
    if kinds <= {"object"}:
        found = _OBJECTS
    elif kinds <= RECORDS or (settings.transpose and kinds <= {*RECORDS, "list"}):
        return None
    elif (kinds == {"array"} and not _has_text(field)) or (types == {list} and _are_flat_numbers(field)):
        found = _NUMBERS
    elif types == {list} and _holds_only_objects(field):
        found = _OBJECTS
    elif kinds == {"list"} and (numbers := _scanned(field)) and numbers.kind:
        field.numbers, found = numbers, _NUMBERS
    else:
        found = _common_category(field, settings)
    if found == _NUMBERS:
        if settings.default is not None and any(map(_has_axis, field.present)):
            return settings.default
        return STACK
    if found == _RECORD:
        return None
    if field.present:
        field.require_all()
    return KEEP


def _rule_of_column(settings: Settings, field: Field, column: Arrays) -> Rule | None:
    """Return the rule for a numeric column of a table, without making its rows."""
    if settings.transpose and column.cls is list:
        return None
    if not column.is_inferred:
        field.require_all()
        return KEEP
    return settings.default if settings.default and column.levels else STACK


def _are_flat_numbers(field: Field) -> bool:
    table = field.table()
    # The core also reads lists of arrays and, deeper down, tuples.
    return table is not None and table.library == "python" and table.ndim == 1


def _holds_only_objects(field: Field) -> bool:
    """Return whether the lists hold only strings or dicts. A whole sample that is such a list is a record instead."""
    first = next(chain.from_iterable(field.present), None)
    if not field.path or type(first) not in (str, dict):
        return False
    return set(map(type, chain.from_iterable(field.present))) <= {str, dict}


def _scanned(field: Field) -> Numbers | None:
    try:
        return scan(field, LISTS)
    except CollateError:  # whether that is a fault is for the field's rule to say
        return None


def _has_text(field: Field) -> bool:
    if not any([issubclass(cls, (np.ndarray, np.generic)) for cls in field.types]) or field.table():
        return False
    return not all(map(is_array, field.present))


def _has_axis(value: Any) -> bool:
    return isinstance(value, LISTS) or getattr(value, "ndim", 0) > 0


def _rule_by_type(field: Field, settings: Settings) -> Any:
    """Return the rule that `types=` gives the field's values, or None. Raise if the samples disagree."""
    found = {cls: settings.rule_by_type(cls) for cls in field.types}
    if len(found) < 2:
        return next(iter(found.values()), None)
    options = {cls: getattr(rule, "options", rule) for cls, rule in found.items()}
    first = type(field.present[0])
    if any(each != options[first] for each in options.values()):
        raise mismatch(field, next(row for row in field.rows if options[type(field.values[row])] != options[first]))
    return found[first]


def _common_category(field: Field, settings: Settings) -> str:
    """Return the category that all samples' values have, such as array data or text. Raise if they disagree."""
    each = {row: _category_of(field, row, settings) for row in field.rows}
    decided = {row: what for row, what in each.items() if what != _EMPTY}
    if not decided:  # empty lists have no type to go by, unless the default rule declares one
        return _NUMBERS if settings.default and settings.default.declares_type else _OBJECTS
    first = min(decided)
    for row, what in decided.items():
        if what != decided[first]:
            if _NUMBERS in (what, decided[first]):
                _refuse_none_among_numbers(field, first if what == _NUMBERS else row)
            raise field.error(
                row,
                f"found {what} ({type(field.values[row]).__name__}), but sample {field.sample_index(first)} has "
                f"{decided[first]} ({type(field.values[first]).__name__}).\n"
                f"Make the samples agree, or leave the field a list: {field.fix('Keep()', '')}.",
            )
    return decided[first]


def _refuse_none_among_numbers(field: Field, row: int) -> None:
    if isinstance(field.values[row], LISTS) and NoneType in unfold(field, row, LISTS).types:
        raise field.error(
            row,
            "found a list that holds None, but expected numbers, as other samples have.\n"
            f"Fill it, or leave the field a list: {field.fix('Keep()', '')}.",
        )


def _category_of(field: Field, row: int, settings: Settings) -> str:
    """Return the category of one sample's value."""
    value = field.values[row]
    kind = kind_of(type(value))
    if kind in RECORDS or (kind == "list" and settings.transpose):
        return _RECORD
    if kind != "list":
        return _NUMBERS if kind == "number" or is_array(value) else _OBJECTS
    sample = unfold(field, row, LISTS)
    if not sample.leaves:
        return _EMPTY
    if sample.numeric:
        return _NUMBERS
    return _OBJECTS if field.path or all(isinstance(item, str | bytes) for item in value) else _RECORD


def mismatch(field: Field, row: int) -> CollateError:
    """Return the error for a sample whose value has another type than the first sample's."""
    return field.error(
        row,
        f"found {type(field.values[row]).__name__}, but sample {field.sample_index(field.rows[0])} has "
        f"{type(field.present[0]).__name__}.\nMake the samples agree, or leave the field a list with Keep().",
    )


def require_optional(field: Field, row: int, rule: Rule | None) -> None:
    """Raise, with a fix that suits the field, unless its rule lets the sample in `row` lack it."""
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
    elif is_array(value) or (isinstance(value, list) and all(kind_of(type(x)) == "number" for x in value)):
        fix = f"write {field.fix(_optional_pad(field), '')}"
    else:
        fix = f"write {field.fix('Keep(optional=True)', '')}"
    raise field.error(row, f"the field is missing{has}.\nIf it may be absent, {fix}.")


def _optional_pad(field: Field) -> str:
    with contextlib.suppress(CollateError):  # the rule will say what else is wrong with the field
        if field.path and (fill := fill_for(field.path[-1], info(read(field).dtype).kind)):
            return f"Pad({fill!r}, optional=True)"
    return "Pad(optional=True)"
