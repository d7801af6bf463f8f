"""Host memory for large batches. Fresh pages cost more than the copy into them, so buffers are reused."""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

Buffer = np.ndarray[Any, Any]

REUSED = 1 << 18  # malloc keeps smaller blocks by itself, and may give larger ones back to the system at once
LARGE = 1 << 21  # from here a loader's worker builds an array in shared memory
IDLE_CAP = 1 << 30
ALIGNMENT = 64  # JAX takes memory with this alignment without a copy
_MOST_SHELVES = 64

# A loader's worker sets this to a function that allocates shared memory, or returns None if it has none.
allocator: ContextVar[Callable[[int], Buffer | None] | None] = ContextVar("allocator", default=None)


class _Ticket(weakref.ref["_Lease"]):
    """Carries a buffer back to its shelf when its lease ends."""

    __slots__ = ("address", "buffer")
    buffer: Buffer
    address: int


# A shelf has room for one idle buffer of one size, and all shelves together for IDLE_CAP. Here they are by id,
# oldest first. Single operations on a dict or a deque are atomic, so there is no lock that a fork or a signal
# could find held.
_shelves: dict[int, tuple[int, deque[_Ticket]]] = {}


class _Lease:
    """The base of an array and of all its views, so it dies only when nothing can read the buffer."""

    __slots__ = ("__array_interface__", "__weakref__", "ticket")

    def __init__(self, buffer: Buffer, address: int, nbytes: int, shelf: deque[_Ticket]) -> None:
        self.__array_interface__ = {"data": (address, False), "shape": (nbytes,), "typestr": "|u1", "version": 3}
        # No Python code runs when the lease ends, since a Ctrl-C would be lost in it.
        ticket = _Ticket(self, shelf.append)
        ticket.buffer, ticket.address, self.ticket = buffer, address, ticket


def _lease(nbytes: int) -> _Lease:
    for size, shelf in reversed(_shelves.copy().values()):
        if shelf and nbytes <= size <= nbytes * 3 // 2:
            try:
                ticket = shelf.pop()
            except IndexError:  # another thread took it
                continue
            return _Lease(ticket.buffer, ticket.address, nbytes, shelf)
    size, shelf = _find_shelf(nbytes)
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    address = buffer.__array_interface__["data"][0]
    return _Lease(buffer, address + -address % ALIGNMENT, nbytes, shelf)


def _find_shelf(nbytes: int) -> tuple[int, deque[_Ticket]]:
    """Return the size for a new buffer, and the shelf that it will return to."""
    for key, (size, shelf) in _shelves.copy().items():
        if shelf and nbytes // 2 <= size < nbytes:  # outgrown: it goes before its successor comes
            _shelves.pop(key, None)
            shelf.clear()
    size, shelves = nbytes + nbytes // 16, _shelves.copy().values()
    if size + sum([each for each, _ in shelves]) > IDLE_CAP:  # huge batches that take turns can share one
        for found in shelves:
            if nbytes <= found[0] <= nbytes * 3 // 2:
                return found
    shelf = deque(maxlen=1)
    if size + ALIGNMENT <= IDLE_CAP:
        _shelves[id(shelf)] = (size, shelf)
    room = IDLE_CAP
    for at, (key, (each, _)) in enumerate(reversed(_shelves.copy().items())):
        room -= each + ALIGNMENT
        if room < 0 or at >= _MOST_SHELVES:
            _shelves.pop(key, None)
    return size, shelf


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
    """Return an uninitialized array, in reused memory if it is large."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < REUSED:
        return np.empty(shape, dtype)
    allocate = allocator.get()
    if allocate and nbytes >= LARGE and (buffer := allocate(nbytes)) is not None:
        return np.ndarray(shape, dtype, buffer)
    return np.ndarray(shape, dtype, np.asarray(_lease(nbytes)))


def release_memory() -> int:
    """Free the idle buffers that are kept for large batches, and return their size in bytes.

    At most 1 GiB is idle in a process. Batches that are still in use are not affected.

    Examples:
        >>> shape = ck.stack([np.ones(1 << 20)]).shape  # the batch is dropped, and its buffer kept
        >>> ck.release_memory() >= 8 << 20
        True
    """
    shelves = [found[1] for key in _shelves.copy() if (found := _shelves.pop(key, None))]
    return sum(ticket.buffer.size for shelf in shelves for ticket in shelf.copy())
