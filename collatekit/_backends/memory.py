"""Host memory for large batches. Fresh pages cost more than the copy into them, so buffers are reused."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

Buffer = np.ndarray[Any, Any]

LARGE = 1 << 21  # the allocator itself recycles smaller blocks
REUSED = LARGE
IDLE_CAP = 1 << 30
ALIGNMENT = 64  # JAX takes memory with this alignment without a copy

# Idle buffers by id, oldest first. Single dict operations are atomic, so there is no lock
# that a fork, a signal or a finalizer could find held.
_idle: dict[int, Buffer] = {}

allocator: ContextVar[Callable[[int], Buffer] | None] = ContextVar("allocator", default=None)


class _Lease:
    """The base of an array and of all its views, so it dies only when nothing can read the buffer."""

    buffer: Buffer | None = None  # if an interrupt came before __init__

    def __init__(self, buffer: Buffer, nbytes: int) -> None:
        address = buffer.__array_interface__["data"][0]
        self.buffer = buffer
        self.__array_interface__ = {
            "data": (address + -address % ALIGNMENT, False),
            "shape": (nbytes,),
            "typestr": "|u1",
            "version": 3,
        }

    def __del__(self, idle: dict[int, Buffer] = _idle, cap: int = IDLE_CAP) -> None:
        if self.buffer is not None and self.buffer.size <= cap:
            idle[id(self.buffer)] = self.buffer
        for key, buffer in reversed(idle.copy().items()):
            cap -= buffer.size
            if cap < 0:
                idle.pop(key, None)


def _reuse(needed: int) -> Buffer | None:
    idle = _idle.copy()
    for key, buffer in reversed(idle.items()):
        if needed <= buffer.size <= needed * 3 // 2 and _idle.pop(key, None) is buffer:
            return buffer
    for key, buffer in idle.items():
        if needed // 2 <= buffer.size < needed:  # outgrown: it goes before its successor comes
            _idle.pop(key, None)
    return None


def _lease(nbytes: int) -> Buffer:
    buffer = _reuse(nbytes + ALIGNMENT)
    if buffer is None:
        buffer = np.empty(nbytes + ALIGNMENT + nbytes // 16, np.uint8)
    return np.asarray(_Lease(buffer, nbytes))


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
    """An array to be overwritten whole."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < LARGE:
        return np.empty(shape, dtype)
    return (allocator.get() or _lease)(nbytes).view(dtype).reshape(shape)


def release_memory() -> int:
    """Free the idle buffers that are kept for large batches, and return their size in bytes.

    At most 1 GiB is idle in a process. Batches that are still in use are not affected.
    """
    return sum(buffer.size for key in _idle.copy() if (buffer := _idle.pop(key, None)) is not None)
