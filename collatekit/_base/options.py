"""Checks of the options that users give."""

from __future__ import annotations

import operator
from typing import Any

from .errors import CollateError


def integer(name: str, value: Any, least: int | None = None) -> int:
    """An option as an int. Bools are refused: `length=True` is a slip for `lengths=True`."""
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool) or (least is not None and number < least):
        bound = "" if least is None else f" of at least {least}"
        slip = " To emit the lengths, write lengths=True." if name == "length" and value is True else ""
        raise CollateError(f"{name} must be an integer{bound}, but is {value!r}.{slip}")
    return number


def choice(name: str, value: Any, *allowed: str | None) -> None:
    """Check an option that has a few legal values."""
    if not (value is None or isinstance(value, str)) or value not in allowed:
        raise CollateError(f"{name} must be one of {', '.join(map(repr, allowed))}, but is {value!r}.")
