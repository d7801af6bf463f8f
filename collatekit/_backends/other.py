"""Any other library of the array API standard, version 2024.12. Its dtypes and devices are only ever compared."""

from __future__ import annotations

from typing import Any, Self

from .._base import dtypes
from .standard import Backend


class OtherLibrary(Backend):
    def __init__(self, name: str, xp: Any, device: Any) -> None:
        super().__init__(name, xp)
        self.device = device
        self.siblings: list[Any] = [self]
        self._known: list[tuple[Any, str]] = []

    def at(self, device: Any) -> Self:
        if not any(each.device == device for each in self.siblings):
            other = type(self)(self.name, self.xp, device)
            other.siblings = self.siblings
            self.siblings.append(other)
        return next(each for each in self.siblings if each.device == device)  # the first, if two threads added one

    def dtype_name(self, dtype: Any) -> str:
        for known, name in self._known:
            if known == dtype:
                return name
        name = dtypes.name_of(dtype, self.xp)
        self._known.append((dtype, name))
        return name
