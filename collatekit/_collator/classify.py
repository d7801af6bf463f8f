"""What a field is when it has no rule. Every sample has a say, not the first alone."""

from __future__ import annotations

from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from .._arrays.without_core import COMMON_DTYPES
from .._base.errors import CollateError
from .._columns.field import Field
from .._columns.gathering import refuse_unfaithful
from .._columns.numbers import LISTS, Numbers, scan, unfold
from .._rules import Keep, Rule, Stack, rule_for
from .._rules.settings import Settings
from .._tables.arrays import Arrays
from .._tree import RECORDS, is_array, kind_of

STACK, KEEP = rule_for(Stack()), rule_for(Keep())
_NUMBERS, _OBJECTS, _RECORD, _EMPTY = "array data", "an object or text", "a record", "an empty list"
_PLAIN, _TEXT, _NDARRAY = {int, float, bool}, {str}, {np.ndarray}


def classify(settings: Settings, field: Field) -> Any:
    """The field's rule. For a record, to be opened, it is None or the dict of its fields' rules."""
    types = field.types
    if settings.types and (rule := _by_type(field, settings)) is not None:
        return rule
    if isinstance(field.whole, Arrays):
        return _of_whole(settings, field, field.whole)
    if types and types <= _PLAIN:
        return STACK
    if types == _TEXT and field.present is field.values:
        return KEEP
    if types == _NDARRAY and settings.default is None and field.dtypes() <= COMMON_DTYPES.keys():
        return STACK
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
        found = _agreed(field, settings)
    if found == _NUMBERS:
        if settings.default is None:
            return STACK
        return settings.default if any(_has_axis(value) for value in field.present) else STACK
    if found == _RECORD:
        return None
    if field.present:
        field.require_all()
    return KEEP


def _of_whole(settings: Settings, field: Field, column: Arrays) -> Rule | None:
    if settings.transpose and column.cls is list:
        return None
    if not column.is_inferred:
        field.require_all()
        return KEEP
    return settings.default if settings.default and column.levels else STACK


def _are_flat_numbers(field: Field) -> bool:
    table = field.table()
    return table is not None and table.ndim == 1  # deeper down, the core would also have read tuples


def _holds_only_objects(field: Field) -> bool:
    """Whether the lists' items are words, annotations or the like. A whole sample that is such a list is a record."""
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
    if not any([issubclass(cls, (np.ndarray, np.generic)) for cls in field.types]):
        return False
    dtypes = field.dtypes() if len(field.types) == 1 else None
    return any([dtype.kind in "OSUT" for dtype in dtypes]) if dtypes else not all(map(is_array, field.present))


def _has_axis(value: Any) -> bool:
    return isinstance(value, LISTS) or getattr(value, "ndim", 0) > 0


def _by_type(field: Field, settings: Settings) -> Any:
    found = {cls: settings.rule_by_type(cls) for cls in field.types}
    if len(found) < 2:
        return next(iter(found.values()), None)
    options = {cls: getattr(rule, "options", rule) for cls, rule in found.items()}
    first = type(field.present[0])
    if any(each != options[first] for each in options.values()):
        raise mismatch(field, next(row for row in field.rows if options[type(field.values[row])] != options[first]))
    return found[first]


def _agreed(field: Field, settings: Settings) -> str:
    each = {row: _what(field, row, settings) for row in field.rows}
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


def _what(field: Field, row: int, settings: Settings) -> str:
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
    return field.error(
        row,
        f"found {type(field.values[row]).__name__}, but sample {field.sample_index(field.rows[0])} has "
        f"{type(field.present[0]).__name__}.\nMake the samples agree, or leave the field a list with Keep().",
    )
