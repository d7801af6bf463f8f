"""What is worked out once and remembered."""

from __future__ import annotations

from typing import TypeVar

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
