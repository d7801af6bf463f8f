"""Where one call's batch goes, and how much memory it may take."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._backends import HOST, Backend, backend_named
from .._base.errors import CollateError, Path, spell_rule

MAX_BYTES = 16 << 30
_LEAST_FOR_COPIES = 64 << 20


class Destination:
    """The library and device of one batch, and the bytes that are left of its `max_bytes`."""

    __slots__ = ("bytes_left", "copy_limit", "default", "device", "max_bytes", "named", "spell")

    def __init__(self, backend: Any = None, device: Any = None, max_bytes: int = MAX_BYTES) -> None:
        self.named = None if backend is None else backend_named(backend)
        self.device = device
        self.max_bytes = self.bytes_left = max_bytes
        # A working copy precedes truncation, so it may exceed a small batch.
        self.copy_limit = max_bytes if max_bytes > _LEAST_FOR_COPIES else _LEAST_FOR_COPIES
        self.default = self.named or HOST  # where Python numbers go
        self.spell: Callable[[Path, str], str] = spell_rule  # how errors write a rule that they suggest

    def output(self, source: Backend | None = None) -> Backend:
        """Where the batch of arrays from `source`, or of Python numbers, belongs."""
        named, device = self.named, self.device
        if source is None or (source is HOST and device is not None) or (named and named.name != source.name):
            source = self.default
        return source if device is None else source.at(device)

    def may_copy(self, nbytes: int) -> bool:
        return nbytes <= self.copy_limit

    def excess(self, nbytes: int) -> str:
        """What to say when this much more does not fit."""
        total = self.max_bytes - self.bytes_left + nbytes
        return (
            f"the batch would take {total:,} bytes, but max_bytes is {self.max_bytes:,}.\n"
            "Cut long samples with max_length= and truncate=, use fewer samples, or raise max_bytes if it is offered."
        )


def require_affordable(nbytes: int, max_bytes: int = MAX_BYTES) -> None:
    """For an array that is no field of a collator's batch."""
    if nbytes > max_bytes:
        raise CollateError(Destination(max_bytes=max_bytes).excess(nbytes))
