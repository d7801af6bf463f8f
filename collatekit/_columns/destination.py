"""Where one call's batch goes, and how much memory it may take."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from .._backends import HOST, Backend, backend_named
from .._base.errors import CollateError, Path, spell_rule

MAX_BYTES = 16 << 30
_LEAST_FOR_COPIES = 64 << 20


class Destination:
    """The library and device of one batch, and the bytes that are left of its `max_bytes`."""

    __slots__ = ("bytes_left", "copy_limit", "default", "device", "max_bytes", "named", "sends_at_end", "spell")

    def __init__(self, backend: Any = None, device: Any = None, max_bytes: int = MAX_BYTES) -> None:
        self.named = None if backend is None else backend_named(backend)
        self.device = device
        self.max_bytes = self.bytes_left = max_bytes
        # A working copy precedes truncation, so it may exceed a small batch.
        self.copy_limit = max(max_bytes, _LEAST_FOR_COPIES)
        self.default = self.named or HOST  # where Python numbers go
        self.sends_at_end = False  # whether compiled writers leave their arrays in NumPy, for one transfer of all
        self.spell: Callable[[Path, str], str] = spell_rule  # how errors write a rule that they suggest

    def for_another_call(self) -> Destination:
        """Return a copy with the same settings and all of `max_bytes` left."""
        other = object.__new__(Destination)
        other.named, other.device, other.default = self.named, self.device, self.default
        other.copy_limit, other.sends_at_end, other.spell = self.copy_limit, False, spell_rule
        other.max_bytes = other.bytes_left = self.max_bytes
        return other

    def output(self, source: Backend | None = None) -> Backend:
        """Return where the batch of arrays from `source`, or of Python numbers, belongs."""
        named, device = self.named, self.device
        if source is None or (source is HOST and device is not None) or (named and named.name != source.name):
            source = self.default
        return source if device is None else source.at(device)

    def may_copy(self, nbytes: int) -> bool:
        return nbytes <= self.copy_limit

    def excess(self, nbytes: int) -> str:
        """Return the error's text for this many more bytes, which do not fit."""
        total = self.max_bytes - self.bytes_left + nbytes
        return (
            f"the batch would take {total:,} bytes, but max_bytes is {self.max_bytes:,}.\n"
            "Cut long samples with max_length= and truncate=, use fewer samples, or raise max_bytes if it is offered."
        )


def require_affordable(nbytes: int, max_bytes: int = MAX_BYTES) -> None:
    """Raise if an array that is no field of a collator's batch would be too large."""
    if nbytes > max_bytes:
        raise CollateError(Destination(max_bytes=max_bytes).excess(nbytes))


_result: ContextVar[Destination | None] = ContextVar("result", default=None)


@contextlib.contextmanager
def result_limited_to(max_bytes: int) -> Iterator[None]:
    """Limit what `take` or `join` allocates in this block. Their result may be larger than what they were given."""
    token = _result.set(Destination(max_bytes=max_bytes))
    try:
        yield
    finally:
        _result.reset(token)


def spend_on_result(nbytes: int) -> None:
    """Count an array against the limit of the running `take` or `join`, before it is allocated."""
    destination = _result.get()
    if destination is None:
        return
    if nbytes > destination.bytes_left:
        raise CollateError(destination.excess(nbytes))
    destination.bytes_left -= nbytes
