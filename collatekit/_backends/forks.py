"""JAX and CUDA hang or fail in a child that was forked after they started. Say so instead."""

from __future__ import annotations

import os
import sys

from .._base.errors import CollateError

_running: set[str] = set()
_inherited: set[str] = set()


def _note_running() -> None:
    # JAX has no public way to ask this that would not start it.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if bridge is not None and bridge.backends_are_initialized():
        _running.add("JAX")
    cuda = sys.modules.get("torch.cuda")
    if (cuda and cuda.is_initialized()) or f"{__package__}.cupy" in sys.modules:
        _running.add("CUDA")


def refuse_if_inherited(runtime: str) -> None:
    if runtime in _inherited:
        raise inherited(runtime)


def inherited(runtime: str) -> CollateError:
    return CollateError(
        f"{runtime} was running when this process was forked, and cannot be used in it.\n"
        "Collate on the host in workers (backend='numpy', or torch on the CPU) and move the batch in the "
        "main process, or give the loader multiprocessing_context='spawn'."
    )


if sys.platform != "win32":
    os.register_at_fork(before=_note_running, after_in_child=lambda: _inherited.update(_running))
