"""Checks of the options that users give."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

from .errors import CollateError


def integer(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    """An option as an int. Bools are refused: `length=True` is a slip for `lengths=True`."""
    if type(value) is int and value >= (least or 0) and most is None:
        return value
    try:
        number = operator.index(value)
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
