"""The containers of samples and batches: what they are, how to open them and how to build them again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from ._backends import cache_by_type, is_array_type
from ._base.errors import MAX_DEPTH, TOO_DEEP, Attribute, CollateError

Kind = Literal["array", "number", "list", "mapping", "named tuple", "dataclass", "tuple", "object"]

RECORDS = {"mapping", "named tuple", "dataclass", "tuple"}


@cache_by_type
def kind_of(cls: type) -> Kind:
    if issubclass(cls, str | bytes):
        return "object"
    if is_array_type(cls):
        return "array"
    if issubclass(cls, int | float | complex):
        return "number"
    if issubclass(cls, Mapping):
        return "mapping"
    if issubclass(cls, tuple):
        return "named tuple" if hasattr(cls, "_fields") else "tuple"
    if issubclass(cls, list | deque):
        return "list"
    return "dataclass" if dataclasses.is_dataclass(cls) else "object"


def is_array(value: Any) -> bool:
    """Whether this is an array of numbers. String and object arrays are not."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "OSUT"
    return kind_of(type(value)) == "array"


def children(record: Any) -> dict[Any, Any]:
    """A container's fields by key. The result may be the record itself, so it is only read."""
    if type(record) is dict:
        return record
    kind = kind_of(type(record))
    if kind == "mapping":
        return {key: record[key] for key in record}
    if kind == "named tuple":
        return dict(zip(record._fields, record, strict=True))
    if kind == "dataclass":
        return {field.name: getattr(record, field.name, None) for field in dataclasses.fields(record)}
    return dict(enumerate(record))


def step(record: Any, key: Any) -> Any:
    """The step of a path that leads from this container to its field."""
    return Attribute(key) if kind_of(type(record)) in ("named tuple", "dataclass") else key


def rebuild(like: Any, fields: dict[Any, Any]) -> Any:
    """A container of the kind of `like`. A field that a fixed set of names cannot lose becomes None."""
    cls = type(like)
    kind = kind_of(cls)
    if kind == "mapping":
        if cls is defaultdict:
            return defaultdict(like.default_factory, fields)
        return OrderedDict(fields) if cls is OrderedDict else fields
    if kind == "named tuple":
        return tuple.__new__(cls, map(fields.get, like._fields))
    if kind == "dataclass":
        record: Any = object.__new__(cls)  # __post_init__ is written for one sample, and has run
        for field in dataclasses.fields(like):
            object.__setattr__(record, field.name, fields.get(field.name))
        return record
    return tuple(fields.values()) if kind == "tuple" else list(fields.values())


def map_arrays(function: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    """The same tree with the function applied to each array."""
    if depth > MAX_DEPTH:
        raise CollateError(TOO_DEEP)
    if is_array(value):
        return function(value)
    if kind_of(type(value)) not in (*RECORDS, "list"):
        return value
    return rebuild(value, {key: map_arrays(function, item, depth + 1) for key, item in children(value).items()})
