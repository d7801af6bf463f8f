"""Shared memory in which a loader's worker builds its large batches (Linux).

A block is an anonymous file, so the kernel frees it with its last user, however that one ends. Whoever
receives a block holds a shared `flock` on it for as long as any descriptor or mapping of it lives, in forked
children too. The worker writes to a block again only if it can lock it alone and holds no array in it.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import threading
import weakref

import numpy as np

from .._backends.memory import ALIGNMENT, IDLE_CAP, Buffer
from .._base.errors import CollateError

_MOST_BLOCKS = 8  # a loader has about four batches of a worker in use or on their way


class _Span:
    """The base of an array in a block, and of all its views."""

    def __init__(self, block: Block, memory: Buffer, offset: int) -> None:
        self.block, self.memory, self.offset = block, memory, offset
        self.__array_interface__ = memory.__array_interface__


class Block:
    def __init__(self) -> None:
        self.descriptor = os.memfd_create("collatekit")
        weakref.finalize(self, os.close, self.descriptor)
        self.mapping = np.empty(0, np.uint8)
        self.used = 0

    def allocate(self, nbytes: int) -> Buffer:
        with _worker.lock:
            start = self.used + -self.used % ALIGNMENT
            if start + nbytes > self.mapping.size:
                size = start + nbytes + nbytes // 8
                os.posix_fallocate(self.descriptor, 0, size)  # fails here, and not as a bus error later
                mapped = mmap.mmap(self.descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
                self.mapping = np.frombuffer(mapped, np.uint8)
            self.used = start + nbytes
            span = _Span(self, self.mapping[start : self.used], start)
            key = id(span)
            _worker.spans[key] = weakref.ref(span, lambda _: _worker.spans.pop(key, None))
            return np.asarray(span)

    def is_free(self) -> bool:
        if any(span.block is self for span in _worker.live_spans()):
            return False
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)
        return True

    def lend(self) -> int:
        """A descriptor for the receiver. It is opened anew, since a lock belongs to one opening."""
        descriptor = os.open(f"/proc/self/fd/{self.descriptor}", os.O_RDWR)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return descriptor


class _Worker:
    """This process's blocks. The lock is shared with the thread that pickles batches."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.blocks: list[Block] = []
        self.spans: dict[int, weakref.ref[_Span]] = {}

    def live_spans(self) -> list[_Span]:
        return [span for reference in self.spans.copy().values() if (span := reference()) is not None]


_worker = _Worker()
os.register_at_fork(after_in_child=lambda: _Worker.__init__(_worker))


class BatchAllocator:
    """The allocator of one batch: all that it gives lies in one block."""

    def __init__(self, span: _Span | None = None) -> None:
        self._first = span  # keeps the block from being taken for free

    @property
    def block(self) -> Block | None:
        return None if self._first is None else self._first.block

    def allocate(self, nbytes: int) -> Buffer:
        try:
            with _worker.lock:
                array = (self.block or _free_block()).allocate(nbytes)
        except OSError as error:
            raise CollateError(
                f"shared memory has no room for {nbytes:,} more bytes ({error}).\n"
                "Use smaller batches, fewer workers or a lower prefetch_factor, or raise the memory limit."
            ) from error
        self._first = self._first or array.base  # type: ignore[assignment]
        return array

    def offset_of(self, address: int, nbytes: int) -> int | None:
        """Where this memory lies in the batch's block. The first block that is met becomes the batch's."""
        for span in _worker.live_spans():
            inside = address - span.__array_interface__["data"][0]
            if 0 <= inside <= span.memory.size - nbytes and self.block in (None, span.block):
                self._first = self._first or span
                return int(span.offset + inside)
        return None


def _free_block() -> Block:
    blocks = _worker.blocks
    block = next((block for block in blocks if block.is_free()), None)
    if block is not None:
        blocks.remove(block)
    if block is None or block.used < block.mapping.size // 2:  # a kept batch would pin what it does not use
        block = Block()
    block.used = 0
    blocks.append(block)
    while len(blocks) > _MOST_BLOCKS or sum(each.mapping.size for each in blocks) > IDLE_CAP:
        del blocks[0]
    return block
