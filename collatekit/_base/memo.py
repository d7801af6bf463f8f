"""What is worked out once and remembered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from .options import PLAIN_TYPES, Value

T = TypeVar("T")


class Memo(dict[object, T]):
    """A dict that starts anew when it is full. Threads need no lock: at worst, two work out the same thing."""

    def keep(self, key: object, value: T) -> T:
        """Return the value, and remember it unless the key is None."""
        if key is not None:
            if len(self) >= 32:
                self.clear()
            self[key] = value
        return value


def plain_key(value: Any, depth: int = 0) -> object:
    """Return a cache key for options, in which 1, 1.0 and True differ. Return None if they hold other objects."""
    if type(value) in PLAIN_TYPES:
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
    if PLAIN_TYPES.issuperset(types):
        return type(value), types, repr(items) if float in types else tuple(items)  # 0.0 equals -0.0
    keys = tuple([plain_key(item, depth + 1) for item in items])
    return None if None in keys else (type(value), keys)
