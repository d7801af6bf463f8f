"""Whether torch is tracing or transforming a call, and reading values while it is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from .._base.errors import CollateError
from .standard import Array

# torch has no public way to ask most of these. Where one is missing, all work goes through torch's own operations.
_NAMES = (
    "_is_tracing",
    "_are_functorch_transforms_active",
    "_len_torch_dispatch_stack",
    "_is_torch_function_mode_enabled",
    "_len_torch_function_stack",
    "_get_function_stack_at",
    "_get_dispatch_stack_at",
    "DisableTorchFunction",
)
_CAN_ASK = all(hasattr(torch._C, name) for name in _NAMES) and hasattr(forward_ad, "_current_level")  # noqa: SLF001
_TRACERS = ("torch.fx.", "torch._subclasses.", "torch._export.", "torch.export.")  # the packages of their modes
_DEFAULT_DEVICE = "torch.utils._device"  # the module of the mode behind set_default_device


def _private(name: str) -> Callable[..., Any]:
    return getattr(torch._C, name, lambda *arguments: 0)  # noqa: SLF001


(
    _is_jit_tracing,
    _is_transforming,
    _count_dispatch_modes,
    _has_function_modes,
    _count_function_modes,
    _function_mode_at,
    _dispatch_mode_at,
    _without_function_modes,
) = map(_private, _NAMES)

# The core turns the default device's mode off while it asks each tensor for its flags.
FUNCTION_MODES = (_has_function_modes, _without_function_modes)


def runs_eagerly() -> bool:
    """Whether nothing watches torch's operations, so that a copy behind its back goes unmissed."""
    if not _CAN_ASK or _is_jit_tracing() or _is_transforming() or _count_dispatch_modes():
        return False
    if _has_function_modes():
        for at in range(_count_function_modes()):
            if type(_function_mode_at(at)).__module__ != _DEFAULT_DEVICE:
                return False
    return forward_ad._current_level < 0  # noqa: SLF001


def is_tracing() -> bool:
    """Whether one of torch's tracers or transforms is at work. Then values may be missing, or become constants.

    Any other mode, such as one that counts or logs operations, leaves them as they are.
    """
    if _is_jit_tracing() or _is_transforming():
        return True
    modes = [
        *map(_function_mode_at, range(_count_function_modes())),
        *map(_dispatch_mode_at, range(_count_dispatch_modes())),
    ]
    return any(type(mode).__module__.startswith(_TRACERS) for mode in modes)


def values_under_transform(array: Array) -> Any:
    """A transform's wrapper has no memory of its own. Its copy holds the values, with all pending changes made."""
    inner = torch.func.debug_unwrap(array.detach().clone().cpu())
    if inner.shape != array.shape:
        raise CollateError("this needs the values, which vmap hides.\nCollate outside the mapped function.")
    return inner.tolist()
