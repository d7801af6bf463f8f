"""Taking an array or a tensor apart into bytes and a layout, and putting it together again with its strides."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from .._backends.memory import Buffer
from .._backends.torch import TORCH
from .._base.offsets import Shape

_SLACK = 1 << 12  # bytes that a view may always bring along


class Form(NamedTuple):
    dtype: Any  # NumPy's or torch's, which tells the library
    shape: Shape
    strides: Shape  # as that library counts them


def is_sendable(value: Any) -> bool:
    """Return whether this is an array or a tensor that its bytes and its `Form` describe completely."""
    if type(value) is np.ndarray:
        return value.dtype.kind in "biufc" and value.dtype.metadata is None and value.size > 0
    if type(value) is not torch.Tensor or value.requires_grad or value.is_nested or value.is_quantized:
        return False
    return bool(value.is_cpu and value.layout == torch.strided and value.numel())


def take_apart(array: Any) -> tuple[Form, Buffer]:
    """Return an array's `Form` and its bytes, which view its own memory unless that has many gaps."""
    if type(array) is np.ndarray:
        if not array.flags.forc:  # as in a pickle, only the order of the axes stays
            array = array.copy(order="K")
        return Form(array.dtype, array.shape, array.strides), array.ravel(order="K").view(np.uint8)
    array = array.resolve_conj().resolve_neg()
    span = array.numel()
    if not array.is_contiguous():
        distinct = array[tuple(slice(None) if stride else slice(1) for stride in array.stride())]
        if (_span(array) - 2 * distinct.numel()) * array.itemsize > _SLACK:  # a narrow view of a large tensor
            array = distinct.clone().expand(array.shape)
        span = _span(array)
    flat = array.as_strided((span,), (1,)).view(torch.uint8)
    return Form(array.dtype, tuple(array.shape), array.stride()), TORCH.to_host(flat)


def _span(tensor: Any) -> int:
    """Return the number of elements in memory from a tensor's first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def put_together(form: Form, data: Any) -> Any:
    dtype, shape, strides = form
    if isinstance(dtype, np.dtype):
        return np.ndarray(shape, dtype, np.frombuffer(data, np.uint8), 0, strides)
    flat = torch.frombuffer(data, dtype=dtype)
    return flat.set_(flat.untyped_storage(), 0, shape, strides)  # in place, since a view would refuse detach_()
