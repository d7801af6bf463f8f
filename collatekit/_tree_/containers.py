"""The containers of samples and batches: what they are, how to open them and how to build them again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from ._backends import cache_by_type, is_array_type
from ._backends.registry import plain_type
from ._base.errors import MAX_DEPTH, TOO_DEEP, Attribute, CollateError
from ._native.patterns import BY_ATTRIBUTE, BY_KEY, BY_POSITION

Kind = Literal["array", "number", "list", "mapping", "named tuple", "dataclass", "tuple", "object"]

RECORDS = {"mapping", "named tuple", "dataclass", "tuple"}
_REFUSED = {
    "MaskedArray": "a masked array, whose mask would be lost.\nPass filled() and the mask as two fields",
    "MaskedTensor": "a masked tensor, whose mask would be lost.\nPass its data and its mask as two fields",
    "Series": "a pandas Series, whose index would be lost.\nPass to_numpy() or to_dict()",
}
_NUMPY = (np.ndarray, np.generic)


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


@cache_by_type
def refusal_of(cls: type) -> str | None:
    """What a value of this type is, if collating it as an array would lose part of it."""
    bases = [base for base in cls.__mro__ if not base.__module__.startswith("polars")]  # its Series has no index
    return next((_REFUSED[base.__name__] for base in bases if base.__name__ in _REFUSED), None)


def is_array(value: Any) -> bool:
    """Whether this is an array of numbers. String and object arrays are not."""
    if isinstance(value, _NUMPY):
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


def access_of(cls: type) -> int | None:
    """How the core reaches the fields of this container, if it can."""
    kind = kind_of(cls)
    if kind == "named tuple" or cls in (tuple, list):
        return BY_POSITION
    return {"mapping": BY_KEY, "dataclass": BY_ATTRIBUTE}.get(kind)


class Container(NamedTuple):
    """How to build a container like a sample's. It holds nothing of that sample."""

    cls: type[Any]
    default_factory: Any = None

    @property
    def is_mapping(self) -> bool:
        return issubclass(self.cls, dict)

    def step(self, key: Any) -> Any:
        """The step of a path that leads from this container to its field."""
        return Attribute(key) if kind_of(self.cls) in ("named tuple", "dataclass") else key

    def builder(self, keys: Sequence[Any]) -> Callable[[Iterable[Any]], Any]:
        """What builds it from these keys' values. A field that a fixed set of names cannot lose becomes None."""
        cls, kind = self.cls, kind_of(self.cls)
        if cls is defaultdict:
            return lambda values: defaultdict(self.default_factory, zip(keys, values, strict=True))
        if kind == "mapping":
            return lambda values: cls(zip(keys, values))  # noqa: B905  The keyword would cost as much as the rest.
        if kind == "dataclass":
            return partial(_build_dataclass, cls, [field.name for field in dataclasses.fields(cls)], keys)
        if kind != "named tuple":
            return cls
        if tuple(keys) == cls._fields:
            return partial(tuple.__new__, cls)
        return lambda values: tuple.__new__(cls, map(dict(zip(keys, values, strict=True)).get, cls._fields))

    def build(self, fields: dict[Any, Any]) -> Any:
        return fields if self.cls is dict else self.builder(list(fields))(fields.values())


DICT, TUPLE, LIST = Container(dict), Container(tuple), Container(list)


def _build_dataclass(cls: type, names: Sequence[str], keys: Sequence[Any], values: Iterable[Any]) -> Any:
    record: Any = object.__new__(cls)  # __post_init__ is written for one sample, and has run
    fields = dict(zip(keys, values, strict=True))
    for name in names:
        object.__setattr__(record, name, fields.get(name))
    return record


def container_of(record: Any) -> Container:
    cls = type(record)
    if cls is dict:
        return DICT
    if cls is defaultdict:
        return Container(cls, record.default_factory)
    kind = kind_of(cls)
    if cls is OrderedDict or kind in ("named tuple", "dataclass"):
        return Container(plain_type(cls))
    return {"mapping": DICT, "tuple": TUPLE}.get(kind, LIST)


def step(record: Any, key: Any) -> Any:
    return container_of(record).step(key)


def rebuild(record: Any, fields: dict[Any, Any]) -> Any:
    """A container like `record`, with these fields."""
    return container_of(record).build(fields)


def map_arrays(function: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    """The same tree with the function applied to each array."""
    if depth > MAX_DEPTH:
        raise CollateError(TOO_DEEP)
    if is_array(value):
        return function(value)
    if kind_of(type(value)) not in (*RECORDS, "list"):
        return value
    return rebuild(value, {key: map_arrays(function, item, depth + 1) for key, item in children(value).items()})
