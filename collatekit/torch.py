"""A replacement for torch's `default_collate`. A plain `Collator` needs no adapter."""

from __future__ import annotations

import copy
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as _theirs  # where torch's docs tell users to register types

from ._arrays.stacking import stack_column
from ._base.dtypes import name_of
from ._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, locate
from ._collator.classify import mismatch
from ._collator.records import columns_of, require_optional
from ._columns.field import Destination, Field, as_samples
from ._columns.reading import read
from ._tree import kind_of
from ._workers.handover import hand_over

__all__ = ["default_collate"]

_NUMERIC = (torch.Tensor, np.ndarray, np.number, np.bool_, int, float)


def default_collate(batch: Sequence[Any]) -> Any:
    """torch's containers, dtypes and values, faster. Where torch would corrupt data, this is right or raises.

    Types that are registered in torch's `default_collate_fn_map` go to their functions.
    """
    return hand_over(_collate, batch)


def _collate(batch: Sequence[Any]) -> Any:
    samples = as_samples(batch)
    return _field(Field(batch if isinstance(batch, tuple) else samples, Destination("torch"), ()))


def _field(field: Field) -> Any:
    first, table = field.values[0], _theirs.default_collate_fn_map
    custom = table.get(type(first)) or next((table[cls] for cls in table if isinstance(first, cls)), None)
    if custom is not None and getattr(custom, "__module__", None) != _theirs.__name__:
        return custom(field.values, collate_fn_map=table)
    if isinstance(first, str | bytes):
        return field.values
    field.require_all()
    if isinstance(first, _NUMERIC):
        _require(field, _NUMERIC)
        try:
            return stack_column(read(field, _dtype(field)), len(field.values))
        except CollateError as error:
            locate(error, field.path)
            raise
    if len(field.path or ()) >= MAX_DEPTH:
        raise field.error(0, TOO_DEEP)
    if isinstance(first, Mapping):
        return _mapping(field, first)
    if isinstance(first, Sequence):
        return _sequence(field, first)
    raise field.error(
        0, f"found {type(first).__name__}, which default_collate does not take.\nA Collator leaves it a list."
    )


def _require(field: Field, expected: Any) -> None:
    if not all(issubclass(cls, expected) and not issubclass(cls, str | bytes) for cls in field.types):
        odd = (
            at
            for at, value in enumerate(field.values)
            if not isinstance(value, expected) or isinstance(value, str | bytes)
        )
        raise mismatch(field, next(odd))


def _dtype(field: Field) -> str | None:
    """The dtype that torch would choose. Unlike torch, `read` then refuses the values that it cannot hold."""
    if isinstance(field.values[0], float) and not isinstance(field.values[0], np.generic):
        return "float64"
    if len(field.types) == 1 and kind_of(type(field.values[0])) == "number":
        return None
    python = {bool: torch.bool, int: torch.int64, float: torch.get_default_dtype()}
    found = {value.dtype if hasattr(value, "dtype") else type(value) for value in field.values}
    if len(found) == 1:
        return None
    try:
        own = [
            next(python[cls] for cls in python if issubclass(each, cls))
            if isinstance(each, type)
            else getattr(torch, name_of(each))
            for each in found
        ]
        return name_of(reduce(torch.promote_types, own))
    except (RuntimeError, AttributeError):  # torch has no answer, and the standard may
        return None


def _child(field: Field, key: Any, values: Sequence[Any]) -> Field:
    return Field(values, field.destination, (*(field.path or ()), key))


def _mapping(field: Field, first: Mapping[Any, Any]) -> Any:
    _require(field, Mapping)
    columns, lacking = columns_of(field)
    for key, slot in lacking.items():
        require_optional(_child(field, key, columns[key]), slot, None)
    fields = {key: _field(_child(field, key, list(values))) for key, values in columns.items()}
    if type(first) is dict:
        return fields
    try:
        if not isinstance(first, MutableMapping):
            return type(first)(fields)  # type: ignore[call-arg]
        clone = _independent_copy(first)
        clone.update(fields)
    except TypeError:
        return fields
    return clone


def _sequence(field: Field, first: Sequence[Any]) -> Any:
    _require(field, (Sequence, np.ndarray, torch.Tensor))
    names = getattr(first, "_fields", None)
    for slot, value in enumerate(field.values):
        if len(value) != len(first):
            raise field.error(
                slot,
                f"{len(value)} items, but sample 0 has {len(first)}.\nTo pad them: {field.fix('Pad()', '')}.",
            )
        if names and getattr(value, "_fields", names) != names:
            raise mismatch(field, slot)
    items = [_field(_child(field, at, values)) for at, values in enumerate(zip(*field.values, strict=True))]
    if isinstance(first, tuple) or type(first) is list:
        return type(first)(*items) if names is not None else items
    try:
        if not isinstance(first, MutableSequence):
            return type(first)(items)  # type: ignore[call-arg]
        clone = _independent_copy(first)
        for at, item in enumerate(items):
            clone[at] = item
    except TypeError:
        return items
    return clone


def _independent_copy(container: Any) -> Any:
    """A shallow copy of a wrapper shares its storage, so filling it would overwrite the first sample."""
    values = container.values() if isinstance(container, Mapping) else container
    return copy.deepcopy(container, {id(value): value for value in values})
