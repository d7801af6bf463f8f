"""Options: the checks of single ones, and the immutable objects that hold them, such as rules and collators."""

from __future__ import annotations

import dataclasses
import operator
import reprlib
from collections.abc import Iterable, Mapping
from types import MappingProxyType, NoneType
from typing import Any

import numpy as np

from .errors import CollateError

PICKLE_FORMAT = 2  # 2 adds `own_code`. A value without that is still written as 1, which earlier releases read.
PLAIN_TYPES = {int, float, bool, str, NoneType}


def integer(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    """An option as an int. Bools are refused: `length=True` is a slip for `lengths=True`."""
    if type(value) is int and value >= (least or 0) and most is None:
        return value
    try:
        has_no_axis = getattr(getattr(value, "dtype", None), "kind", None) in ("i", "u") and value.ndim == 0
        number = operator.index(value.item() if has_no_axis else value)  # CuPy's arrays have no __index__
    except TypeError:
        number = None
    if number is None or isinstance(value, bool) or (least is not None and number < least):
        bound = "" if least is None else f" of at least {least}"
        slip = " To emit the lengths, write lengths=True." if name == "length" and value is True else ""
        raise CollateError(f"{name} must be an integer{bound}, but is {value!r}.{slip}")
    if most is not None and number > most:
        raise CollateError(f"{name} must be at most {most}, but is {number}.")
    return number


def rank_among(rank: Any, world_size: int) -> int:
    found = integer("rank", rank, 0)
    if found >= world_size:
        raise CollateError(f"rank must be below world_size={world_size}, but is {rank}.")
    return found


def flag(name: str, value: Any) -> bool:
    """An option as a bool. An array of several is neither true nor false."""
    try:
        return bool(value)
    except (ValueError, RuntimeError):
        raise CollateError(f"{name} must be True or False, but is {value!r}.") from None


def is_iterable(value: Any) -> bool:
    """An array with no axis has the method, but refuses it."""
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) != 0


def is_key(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def choice(name: str, value: Any, *allowed: str | None) -> None:
    """Check an option that has a few legal values."""
    if not (value is None or isinstance(value, str)) or value not in allowed:
        raise CollateError(f"{name} must be one of {', '.join(map(repr, allowed))}, but is {value!r}.")


def optional_integer(name: str, value: Any, least: int | None = None, most: int | None = None) -> int | None:
    """Check an option as `integer` does, but let None pass."""
    return None if value is None else integer(name, value, least, most)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Value:
    """An immutable object that prints, compares and pickles as its arguments that differ from their defaults."""

    def _check_flags(self) -> None:
        for name, field in self.__dataclass_fields__.items():
            if field.type == "bool" and type(value := getattr(self, name)) not in PLAIN_TYPES:
                self._set(**{name: flag(name, value)})

    def _set(self, **values: Any) -> None:
        """Set attributes despite being frozen. Declare derived ones as ClassVar, so that they are not arguments."""
        self.__dict__.update(values)

    def _shown_arguments(self) -> dict[str, Any]:
        """Return the arguments that it prints and compares as."""
        return arguments_of(self)

    @reprlib.recursive_repr()  # an argument may be one of its own methods
    def __repr__(self) -> str:
        arguments = self._shown_arguments()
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
        return bool(_identity(self._shown_arguments()) == _identity(other._shown_arguments()))

    def __hash__(self) -> int:
        return hash((type(self), *self._shown_arguments()))

    def __getstate__(self) -> dict[str, Any]:
        return {"format": 1, "arguments": arguments_of(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > PICKLE_FORMAT:
            raise CollateError(
                f"this {type(self).__name__} was pickled in format {state['format']}, "
                f"but this release reads up to {PICKLE_FORMAT}.\nUpgrade collatekit."
            )
        type(self).__init__(self, **state["arguments"])


def arguments_of(value: Value) -> dict[str, Any]:
    """Return the arguments that differ from their defaults."""
    return {
        field.name: _thaw(given)
        for field in dataclasses.fields(value)
        if not field.metadata.get("is_hidden")
        and _identity(given := getattr(value, field.name)) != _identity(field.default)
    }


def _thaw(value: Any) -> Any:
    """Turn read-only mappings back into dicts, which pickle."""
    if isinstance(value, MappingProxyType):
        return {key: _thaw(item) for key, item in value.items()}
    return tuple(map(_thaw, value)) if type(value) is tuple else value


def _identity(value: Any) -> Any:
    """Return a form of the value to compare, in which 0, 0.0 and False differ, and NaN equals NaN."""
    if isinstance(value, Mapping):
        return {key: _identity(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_identity(item) for item in value]
    if isinstance(value, int | float | complex | np.datetime64 | np.timedelta64):
        return type(value), repr(value)
    return value
