"""Whether torch is tracing or transforming a call, and reading values while it is."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd import forward_ad

from .._base.errors import CollateError
from .standard import Array

# torch has no public way to ask most of these.
_WATCHERS = (
    torch._C._is_tracing,  # noqa: SLF001
    torch._C._len_torch_dispatch_stack,  # noqa: SLF001
    torch._C._is_torch_function_mode_enabled,  # noqa: SLF001
    torch._C._are_functorch_transforms_active,  # noqa: SLF001
)


def runs_eagerly() -> bool:
    """Whether nothing traces or transforms torch's operations, so that a copy behind its back goes unmissed."""
    for is_watching in _WATCHERS:
        if is_watching():
            return False
    return forward_ad._current_level < 0  # noqa: SLF001


def values_under_transform(array: Array) -> Any:
    """A transform's wrapper has no memory of its own. Its copy holds the values, with all pending changes made."""
    inner = torch.func.debug_unwrap(array.detach().clone())
    if inner.shape != array.shape:
        raise CollateError("this needs the values, which vmap hides.\nCollate outside the mapped function.")
    return inner.tolist()
