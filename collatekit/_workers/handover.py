"""Whether this process is a torch DataLoader's worker, and what follows from it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .._backends import memory
from .._backends.torch_compile import is_compiling, run_uncompiled


def worker_info() -> Any:
    """Return torch's description of this worker, or None outside one. It does not import torch."""
    ask = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return ask and ask()


def hand_over(collate: Callable[[Any], Any], samples: Any) -> Any:
    """Return `collate(samples)`. In a worker, build and wrap the batch so that it reaches the main process cheaply."""
    modules = sys.modules
    if "torch._dynamo" in modules and is_compiling():
        return run_uncompiled(hand_over, collate, samples)
    if "torch.utils.data" not in modules or worker_info() is None or sys.platform != "linux" or memory.allocator.get():
        return collate(samples)
    from .blocks import allocate_shared, pool
    from .parcel import wrap

    with pool.lock:
        pool.start_call()
    token = memory.allocator.set(allocate_shared)
    try:
        return wrap(collate(samples))
    finally:
        memory.allocator.reset(token)
