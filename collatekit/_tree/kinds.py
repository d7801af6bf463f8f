"""What a value is to a collator, by its type."""

from __future__ import annotations

import builtins
import dataclasses
from collections import deque
from collections.abc import Mapping
from typing import Literal

from .._backends import cache_by_type, is_array_type
from .registry import REGISTRY

Kind = Literal["array", "number", "list", "mapping", "named tuple", "dataclass", "tuple", "registered", "object"]

RECORDS = {"mapping", "named tuple", "dataclass", "tuple", "registered"}
_REFUSED = {
    "MaskedArray": "a masked array, whose mask would be lost.\nPass filled() and the mask as two fields",
    "MaskedTensor": "a masked tensor, whose mask would be lost.\nPass its data and its mask as two fields",
    "Series": "a pandas Series, whose index would be lost.\nPass to_numpy() or to_dict()",
}


@cache_by_type
def kind_of(cls: type) -> Kind:
    if issubclass(cls, str | bytes):
        return "object"
    if is_array_type(cls):
        return "array"
    if issubclass(cls, int | float | complex):
        return "number"
    if REGISTRY.find(cls):
        return "registered"
    if issubclass(cls, Mapping):
        return "mapping"
    if issubclass(cls, tuple):
        return "named tuple" if hasattr(cls, "_fields") else "tuple"
    if issubclass(cls, list | deque):
        return "list"
    return "dataclass" if dataclasses.is_dataclass(cls) else "object"


@cache_by_type
def refusal_of(cls: type) -> str | None:
    """Return a description and a fix if collating this type as an array would lose part of it, or else None."""
    bases = [base for base in cls.__mro__ if not base.__module__.startswith("polars")]  # its Series has no index
    return next((_REFUSED[base.__name__] for base in bases if base.__name__ in _REFUSED), None)


def is_built_in(cls: type) -> bool:
    return cls is type(None) or getattr(builtins, cls.__name__, None) is cls
