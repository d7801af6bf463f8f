"""The base of rules, collators and recipes: immutable values that their arguments describe."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from types import MappingProxyType, NoneType
from typing import Any

import numpy as np

from .errors import CollateError
from .options import flag

PICKLE_FORMAT = 1
_PLAIN = {int, float, bool, str, NoneType}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Value:
    """Printed, compared and pickled as the public arguments that differ from their defaults."""

    def _check_flags(self) -> None:
        for name, field in self.__dataclass_fields__.items():
            if field.type == "bool" and type(value := getattr(self, name)) not in _PLAIN:
                self._set(**{name: flag(name, value)})

    def _set(self, **values: Any) -> None:
        """Normalize an argument, or keep what is derived from them. That is declared ClassVar, to be no argument."""
        self.__dict__.update(values)

    def __repr__(self) -> str:
        arguments = arguments_of(self)
        shown = []
        for field in dataclasses.fields(self):
            if not field.kw_only:
                if field.name not in arguments or field.name == "axis":
                    break
                shown.append(repr(arguments.pop(field.name)))
        shown += [f"{name}={value!r}" for name, value in arguments.items()]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Value) or type(other) is not type(self):
            return NotImplemented
        return bool(_identity(arguments_of(self)) == _identity(arguments_of(other)))

    def __hash__(self) -> int:
        return hash((type(self), *arguments_of(self)))

    def __getstate__(self) -> dict[str, Any]:
        return {"format": PICKLE_FORMAT, "arguments": arguments_of(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > PICKLE_FORMAT:
            raise CollateError(
                f"this {type(self).__name__} was pickled in format {state['format']}, "
                f"but this release reads up to {PICKLE_FORMAT}.\nUpgrade collatekit."
            )
        type(self).__init__(self, **state["arguments"])


def arguments_of(value: Value) -> dict[str, Any]:
    """The arguments that differ from their defaults."""
    return {
        field.name: _thaw(given)
        for field in dataclasses.fields(value)
        if _identity(given := getattr(value, field.name)) != _identity(field.default)
    }


def plain_key(value: Any, depth: int = 0) -> object:
    """A key that only the same options give, where 1 is neither True nor 1.0. None if they hold other objects."""
    if type(value) in _PLAIN:
        return repr(value)
    items: Sequence[Any]
    if depth > 4:
        return None
    if type(value) is tuple or type(value) is list:
        items = value
    elif type(value) is dict:
        items = [*value, *value.values()]
    elif isinstance(value, Value):
        items = list(vars(value).values())
    else:
        return None
    types = tuple(map(type, items))
    if _PLAIN.issuperset(types):
        return type(value), types, repr(items) if float in types else tuple(items)  # 0.0 equals -0.0
    keys = tuple([plain_key(item, depth + 1) for item in items])
    return None if None in keys else (type(value), keys)


def _thaw(value: Any) -> Any:
    if isinstance(value, MappingProxyType):
        return {key: _thaw(item) for key, item in value.items()}
    return tuple(map(_thaw, value)) if type(value) is tuple else value


def _identity(value: Any) -> Any:
    """What to compare, so that 0 is not 0.0 or False, and NaN is NaN."""
    if isinstance(value, Mapping):
        return {key: _identity(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_identity(item) for item in value]
    return (
        (type(value), repr(value))
        if isinstance(value, int | float | complex | np.datetime64 | np.timedelta64)
        else value
    )
