"""Sending a batch out of a DataLoader's worker without the file descriptor that torch uses for each tensor.

The batch's container is a private subclass, a parcel. multiprocessing pickles it through `transport`, and every other
pickler as the plain container.
"""

from __future__ import annotations

import sys
from collections import OrderedDict
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch._utils import ExceptionWrapper
from torch.utils import _pytree

from .._backends import cache_by_type
from .._backends.registry import STANDS_FOR
from .._base.errors import CollateError
from .strided import is_sendable
from .transport import pack


def wrap(batch: Any) -> Any:
    """Return the batch as a parcel, or unchanged if its type has none."""
    cls = type(batch)
    if cls is torch.Tensor and is_sendable(batch):
        return torch.Tensor._make_subclass(_parcel_type(cls), batch)  # noqa: SLF001  as_subclass gives a view.
    if cls in (dict, list, tuple):
        if sys.modules.get("jax"):
            _register_with_jax(_parcel_type(cls))
        return _parcel_type(cls)(batch)
    return tuple.__new__(_parcel_type(cls), batch) if isinstance(batch, tuple) and hasattr(cls, "_fields") else batch


def _unwrap(parcel: Any) -> Any:
    cls: Any = type(parcel).__base__
    if cls is torch.Tensor:
        return parcel.as_subclass(cls)
    return tuple.__new__(cls, parcel) if issubclass(cls, tuple) else cls(parcel)


def _reduce_plainly(parcel: Any, protocol: int) -> Any:
    """Pickle a parcel as its plain container, for every pickler but multiprocessing's."""
    plain = _unwrap(parcel)
    if isinstance(plain, torch.Tensor):
        return plain.__reduce_ex__(protocol)
    if isinstance(plain, dict):
        # torch.save writes protocol 2, and by default torch.load lets it call OrderedDict but not dict.
        return OrderedDict if protocol == 2 else dict, (), None, None, iter(plain.items())
    return type(plain), tuple(plain) if hasattr(plain, "_fields") else (list(plain),)


@cache_by_type
def _parcel_type(cls: type) -> type:
    members: dict[str, Any] = {"__reduce_ex__": _reduce_plainly, STANDS_FOR: cls}
    if cls in (dict, list):  # with batch_size=None, torch sends a copy of what the dataset gave
        members["__copy__"] = lambda parcel: type(parcel)(parcel)
    if cls is torch.Tensor:  # as in a Parameter, operations give plain tensors
        members["__torch_function__"] = vars(torch.nn.Parameter)["__torch_function__"]
        members["__deepcopy__"] = lambda parcel, memo: _unwrap(parcel).clone()
    parcel = type(cls.__name__, (cls,), members)
    ForkingPickler.register(parcel, _send)
    if cls in (dict, list, tuple):  # or tree_map would take the batch for a leaf, and do nothing
        node = _pytree.SUPPORTED_NODES[cls]
        _pytree.register_pytree_node(
            parcel, node.flatten_fn, node.unflatten_fn, flatten_with_keys_fn=node.flatten_with_keys_fn
        )
    return parcel


@cache_by_type
def _register_with_jax(parcel: type) -> None:
    """Make the parcel a pytree with the paths of the plain container. `tree_map` then gives that container."""
    trees = sys.modules["jax"].tree_util

    def flatten(node: Any) -> tuple[list[Any], Any]:
        plain = _unwrap(node)
        children, structure = trees.tree_flatten_with_path(plain, lambda child: child is not plain)
        return [(path[0], child) for path, child in children], structure

    trees.register_pytree_with_keys(parcel, flatten, lambda structure, children: structure.unflatten(children))


def _send(parcel: Any) -> Any:
    """Pickle a parcel for the queue. It must not raise: the queue's thread would print that, and the loader hang."""
    try:
        return pack(_unwrap(parcel))
    except Exception as error:
        problem = str(error)
        if not isinstance(error, CollateError):
            fix = "Drop() what does not pickle, or use num_workers=0."
            problem = f"the batch cannot be sent from the worker: {type(error).__name__}: {error}.\n{fix}"
        # An object that raises when it is unpickled loses the queue's item, `(index, batch)`, and a loader that goes on
        # would wait for that index for ever. torch's ExceptionWrapper keeps the index, but the loader raises it only if
        # it is the item's whole batch. Only the pickler's frame knows the item, and so whether this parcel is that.
        item = sys._getframe(1).f_locals.get("obj")  # noqa: SLF001
        is_whole = type(item) is tuple and len(item) == 2 and item[1] is parcel
        return _fail, (problem, is_whole)


def _fail(problem: str, is_whole: bool) -> Any:
    """Report a batch that could not be sent. It runs in the main process, when that unpickles the item."""
    error = CollateError(problem)
    if not is_whole:
        raise error
    return ExceptionWrapper((CollateError, error, None), "on the way from a DataLoader worker")
