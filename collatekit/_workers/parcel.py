"""A batch on its way from a DataLoader's worker: small ones by value, large ones in one shared block.

torch would send each tensor through a file descriptor of its own. The batch's container is a private subclass
instead, which multiprocessing pickles our way and every other pickler as the plain container.
"""

from __future__ import annotations

import io
import math
import mmap
import os
import pickle
import sys
from collections import OrderedDict
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from .._backends import cache_by_type
from .._backends.memory import Buffer
from .._base.errors import CollateError
from .blocks import BatchAllocator

_BY_VALUE = 1 << 19  # bytes; passing a descriptor costs as much as piping this


def wrap(batch: Any) -> Any:
    cls = type(batch)
    if cls is torch.Tensor and _is_sendable(batch):
        return batch.as_subclass(_parcel_type(cls))
    if cls in (dict, list, tuple):
        return _parcel_type(cls)(batch)
    return tuple.__new__(_parcel_type(cls), batch) if isinstance(batch, tuple) and hasattr(cls, "_fields") else batch


def _unwrap(parcel: Any) -> Any:
    cls: Any = type(parcel).__base__
    if cls is torch.Tensor:
        return parcel.as_subclass(cls)
    return tuple.__new__(cls, parcel) if issubclass(cls, tuple) else cls(parcel)


def _reduce_plainly(parcel: Any, protocol: int) -> Any:
    plain = _unwrap(parcel)
    if isinstance(plain, torch.Tensor):
        return plain.__reduce_ex__(protocol)
    if isinstance(plain, dict):
        # torch.save writes protocol 2, and by default torch.load lets it call OrderedDict but not dict.
        return OrderedDict if protocol == 2 else dict, (), None, None, iter(plain.items())
    return type(plain), tuple(plain) if hasattr(plain, "_fields") else (list(plain),)


@cache_by_type
def _parcel_type(cls: type) -> type:
    members: dict[str, Any] = {"__reduce_ex__": _reduce_plainly}
    if cls is torch.Tensor:  # as in a Parameter, operations give plain tensors
        members["__torch_function__"] = vars(torch.nn.Parameter)["__torch_function__"]
        members["__deepcopy__"] = lambda parcel, memo: _unwrap(parcel).clone()
    parcel = type(cls.__name__, (cls,), members)
    ForkingPickler.register(parcel, _pack)
    if cls in (dict, list, tuple):  # or tree_map would take the batch for a leaf, and do nothing
        _pytree.register_pytree_node(parcel, lambda node: ([_unwrap(node)], None), lambda inner, _: next(iter(inner)))
        if jax := sys.modules.get("jax"):
            jax.tree_util.register_pytree_node(parcel, lambda node: ([_unwrap(node)], None), lambda _, inner: inner[0])
    return parcel


def _is_sendable(array: Any) -> bool:
    if type(array) is np.ndarray:
        return array.dtype.kind in "biufc" and array.size > 0
    special = array.requires_grad or array.is_nested or array.is_quantized
    return bool(array.is_cpu and array.layout == torch.strided and not special and array.numel())


def _bytes_of(array: Any) -> Buffer:
    if type(array) is np.ndarray:
        return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    flat = array.resolve_conj().resolve_neg().contiguous().as_strided((array.numel(),), (1,))
    return flat.view(torch.uint8).numpy()


class _Packer(ForkingPickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: dict[int, Any] = {}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in (torch.Tensor, np.ndarray) and _is_sendable(value):
            self.arrays[id(value)] = value
            return id(value)
        return None


def _pack(parcel: Any) -> Any:
    skeleton = io.BytesIO()
    packer = _Packer(skeleton)
    packer.dump(_unwrap(parcel))
    contents = {key: _bytes_of(array) for key, array in packer.arrays.items()}
    places: dict[int, Any] = {}
    allocator, handle = BatchAllocator(), None
    if sum(content.size for content in contents.values()) > _BY_VALUE:
        places = {key: allocator.offset_of(content.ctypes.data, content.size) for key, content in contents.items()}
        try:
            for key, content in contents.items():
                if places[key] is None:
                    copy = allocator.allocate(content.size)
                    copy[...] = content
                    places[key] = allocator.offset_of(copy.ctypes.data, copy.size)
            assert allocator.block is not None
            descriptor = allocator.block.lend()
            try:
                handle = DupFd(descriptor)
            finally:
                os.close(descriptor)
        except (CollateError, OSError):  # an error in the queue's thread would hang the loader
            places = {}
    table = {
        key: (array.dtype, tuple(array.shape), places[key] if places else bytearray(contents[key].data))
        for key, array in packer.arrays.items()
    }
    return _unpack, (skeleton.getvalue(), table, handle)


def _unpack(skeleton: bytes, table: dict[int, Any], handle: Any) -> Any:
    block = None
    if handle is not None:
        descriptor = handle.detach()
        try:
            block = mmap.mmap(descriptor, 0)
        finally:
            os.close(descriptor)
    arrays = {}
    for key, (dtype, shape, place) in table.items():
        buffer, offset = (place, 0) if block is None else (block, place)
        library = np if isinstance(dtype, np.dtype) else torch
        flat = library.frombuffer(buffer, dtype=dtype, count=math.prod(shape), offset=offset)
        arrays[key] = flat.reshape(shape)
    return _Unpacker(skeleton, arrays).load()


class _Unpacker(pickle.Unpickler):
    def __init__(self, skeleton: bytes, arrays: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(skeleton))
        self.arrays = arrays

    def persistent_load(self, key: int) -> Any:
        return self.arrays[key]
