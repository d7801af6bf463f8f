"""Shared memory in which a loader's worker builds its large arrays.

Each array has a block of its own, so whoever keeps one field keeps only that. Once a block is sent, nobody writes to
its file: both sides map it privately, so that neither sees what the other changes. The receiver holds a shared `flock`
for as long as it has the block mapped, in forked children too. The worker uses a block again only if it can lock it
alone, and holds no array in it.
"""

from __future__ import annotations

import contextlib
import fcntl
import io
import mmap
import os
import threading
import weakref
from collections.abc import Callable

import numpy as np

from .._backends.memory import IDLE_CAP, Buffer
from .._base.offsets import round_up
from .mapping import address_of, anonymous_file, map_file, reserve

_MOST_BLOCKS = 32  # each holds a descriptor
_CALLS_IN_FLIGHT = 2  # an array that the worker still holds after so many more calls is being kept
_CALLS_UNUSED = 8  # a block that no call has wanted for so long is of a size that has passed


class Block:
    """An anonymous file of shared memory, which holds one array at a time."""

    def __init__(self, size: int) -> None:
        self.file = io.FileIO(anonymous_file(), "r+")
        try:
            os.posix_fallocate(self.file.fileno(), 0, size)  # which fails here, and not as a bus error later
            self.region = reserve(size)
        except BaseException:
            self.file.close()
            raise
        self.address = address_of(self.region)
        self.writable = False  # whether the worker's writes reach the file
        self.call = 0  # the last that used it
        self._array: Callable[[], Buffer | None] = lambda: None

    def allocate(self, nbytes: int) -> Buffer:
        if not self.writable:
            map_file(self.region, self.file.fileno(), shared=True)
            self.writable = True
        array = np.frombuffer(self.region, np.uint8, nbytes)  # the base of all its views
        self._array = weakref.ref(array)
        return array

    def is_held_here(self) -> bool:
        return self._array() is not None

    def is_free(self) -> bool:
        if self.is_held_here():
            return False
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self.file, fcntl.LOCK_UN)
        return True

    def seal(self) -> None:
        """Map the file privately, so that what the worker writes to its array from now on stays in the worker."""
        map_file(self.region, self.file.fileno(), shared=False)
        self.writable = False

    def lend(self) -> io.FileIO:
        """Return the file for the receiver, locked. It is opened anew, since a lock belongs to one opening."""
        file = io.FileIO(f"/proc/self/fd/{self.file.fileno()}")
        fcntl.flock(file, fcntl.LOCK_SH)
        return file


class Pool:
    """This process's blocks. Take `lock` around each use: the thread that pickles batches has them too."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.blocks: list[Block] = []  # the one that was used last comes last
        self.calls = 0

    def reset_after_fork(self) -> None:
        """Drop the parent's blocks, which a child must not write to, and its lock, which another thread may hold."""
        self.lock = threading.RLock()
        for block in list(self.blocks):
            self._forget(block)

    def start_call(self) -> None:
        """Count a collator's call, and drop the blocks that are unused, or whose arrays the worker keeps."""
        self.calls += 1
        for block in list(self.blocks):
            age = self.calls - block.call
            if age > _CALLS_UNUSED or (age > _CALLS_IN_FLIGHT and block.is_held_here()):
                self._forget(block)

    def allocate(self, nbytes: int) -> tuple[Block, Buffer]:
        block = next(
            (each for each in self.blocks if nbytes <= len(each.region) <= nbytes * 5 // 4 and each.is_free()), None
        )
        if block is None:
            outgrown = [each for each in self.blocks if nbytes // 2 <= len(each.region) < nbytes * 2 and each.is_free()]
            if outgrown:  # free a block of about this size before making its replacement
                self._forget(outgrown[0])
            block = Block(round_up(nbytes + nbytes // 16, mmap.PAGESIZE))
        else:
            self.blocks.remove(block)
        self.blocks.append(block)
        block.call = self.calls
        while len(self.blocks) > 1 and (
            len(self.blocks) > _MOST_BLOCKS or sum(len(each.region) for each in self.blocks) > IDLE_CAP
        ):
            self._forget(self.blocks[0])
        return block, block.allocate(nbytes)

    def holding(self, address: int, nbytes: int) -> Block | None:
        """Return the unsent block that this memory fills most of, or None."""
        for block in self.blocks:
            inside = 0 <= address - block.address <= len(block.region) - nbytes
            if inside and block.writable and len(block.region) <= nbytes * 3 // 2:
                return block
        return None

    def _forget(self, block: Block) -> None:
        """Drop a block. Its memory stays for as long as an array views it, here or in the receiver."""
        self.blocks.remove(block)
        block.file.close()


pool = Pool()
os.register_at_fork(after_in_child=pool.reset_after_fork)


def allocate_shared(nbytes: int) -> Buffer | None:
    """Return a buffer in shared memory, or None if the system refuses. The caller then uses private memory."""
    with pool.lock, contextlib.suppress(OSError):
        return pool.allocate(nbytes)[1]
    return None
