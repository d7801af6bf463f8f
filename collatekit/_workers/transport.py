"""A batch's way through the loader's queue. Its arrays go in one of three ways, and all else in a pickle.

- A large array goes in its block, which the main process maps.
- The others go in the pickle too, if they are few bytes in all.
- If not, they go side by side in one block, and the main process copies each out.

So whatever the main process keeps holds no descriptor, and little memory but its own.
"""

from __future__ import annotations

import errno
import io
import os
import pickle
from collections.abc import Callable
from itertools import accumulate
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch

from .._backends import memory
from .._backends.memory import Buffer
from .._base.errors import CollateError
from .blocks import pool
from .mapping import map_file, reserve
from .strided import is_sendable, put_together, take_apart

_BY_VALUE = 1 << 19  # bytes; passing a descriptor costs as much as piping this
_MOST_MAPPED = 8  # arrays of one batch, since each has a descriptor while it waits in the queue
_NO_ROOM = (errno.ENOSPC, errno.ENOMEM, errno.EFBIG)


class _Packer(ForkingPickler):
    """Pickles all but the arrays."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: dict[int, Any] = {}  # by id

    def persistent_id(self, value: Any) -> int | None:
        if type(value) not in (torch.Tensor, np.ndarray) or not is_sendable(value):
            return None
        self.arrays[id(value)] = value
        return id(value)


class _Unpacker(pickle.Unpickler):
    def __init__(self, skeleton: bytes, arrays: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(skeleton))
        self.arrays = arrays

    def persistent_load(self, key: int) -> Any:
        return self.arrays[key]


class _Shipment(NamedTuple):
    """Arrays in one block: each one's key, offset and size."""

    handle: Any
    entries: list[tuple[int, int, int]]
    mapped: bool


def pack(batch: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """Return a function and its arguments that rebuild the batch in the main process, as `__reduce__` does."""
    skeleton = io.BytesIO()
    packer = _Packer(skeleton)
    packer.dump(batch)
    parts = {key: take_apart(array) for key, array in packer.arrays.items()}
    forms = {key: tuple(form) for key, (form, _) in parts.items()}
    contents = {key: content for key, (_, content) in parts.items()}
    shipments: list[_Shipment] = []
    try:
        _ship(contents, shipments)
    except OSError as error:
        tensors = [content.size for key, content in contents.items() if isinstance(forms[key][0], torch.dtype)]
        if error.errno not in _NO_ROOM and not shipments:  # this system has no such memory, but torch may find some
            return pickle.loads, (bytes(ForkingPickler.dumps(batch)),)
        if error.errno in _NO_ROOM and max(tensors, default=0) >= memory.LARGE:  # the pipe would take three copies
            for shipment in shipments:
                os.close(shipment.handle.detach())
            raise CollateError(
                f"shared memory has no room for {max(tensors):,} more bytes ({error}).\n"
                "Use smaller batches, fewer workers or a lower prefetch_factor, or raise the memory limit."
            ) from error
    by_value = {key: bytearray(content.data) for key, content in contents.items()}
    return _unpack, (skeleton.getvalue(), forms, by_value, shipments)


def _ship(contents: dict[int, Buffer], shipments: list[_Shipment]) -> None:
    """Move arrays from `contents` to `shipments`, until those that are left can go by value."""
    large = [key for key, content in contents.items() if content.size >= memory.LARGE]
    for key in sorted(large, key=lambda key: -contents[key].size)[:_MOST_MAPPED]:
        shipments.append(_in_its_block(key, contents[key]) or _copied({key: contents[key]}, mapped=True))
        del contents[key]
    if sum([content.size for content in contents.values()]) > _BY_VALUE:
        shipments.append(_copied(contents, mapped=False))
        contents.clear()


def _in_its_block(key: int, content: Buffer) -> _Shipment | None:
    """Ship an array in the block that it was built in. Return None if it lies in none."""
    address = content.ctypes.data
    with pool.lock:
        block = pool.holding(address, content.size)
        if block is None:
            return None
        block.seal()
        with block.lend() as file:
            return _Shipment(DupFd(file.fileno()), [(key, address - block.address, content.size)], True)


def _copied(contents: dict[int, Buffer], mapped: bool) -> _Shipment:
    """Copy the arrays side by side into one block, and ship that."""
    sizes = [content.size for content in contents.values()]
    with pool.lock:
        block, target = pool.allocate(sum(sizes))
        file = block.lend()
    with file:
        np.concatenate(list(contents.values()), out=target)
        entries = list(zip(contents, accumulate(sizes, initial=0), sizes, strict=False))
        return _Shipment(DupFd(file.fileno()), entries, mapped)


def _unpack(skeleton: bytes, forms: dict[int, Any], contents: dict[int, Any], shipments: list[_Shipment]) -> Any:
    for handle, entries, mapped in shipments:
        with io.BufferedReader(io.FileIO(handle.detach())) as file:
            for key, offset, size in entries:
                if mapped:
                    region = reserve(offset + size)
                    map_file(region, file.fileno(), shared=False)
                    contents[key] = np.frombuffer(region, np.uint8, size, offset)
                else:
                    contents[key] = np.empty(size, np.uint8)
                    file.readinto(contents[key])
    return _Unpacker(skeleton, {key: put_together(form, contents[key]) for key, form in forms.items()}).load()
