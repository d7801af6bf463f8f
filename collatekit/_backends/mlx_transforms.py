"""Telling whether MLX's arrays are under a transform, such as `mx.grad`.

They have no type or attribute of their own there, and `mx.grad` even lets their values be read, which would drop their
gradient in silence. But a compiled function tells: given a traced array, it skips its cache and runs its Python body.
That evaluates nothing, so it neither waits for a GPU nor hangs in a forked worker, as `mx.async_eval`'s refusal could.
"""

from __future__ import annotations

from collections.abc import Sequence

import mlx.core as mx

from .standard import Array

_ANCHOR = mx.array(0)
_body_runs = 0


def _count_run(array: Array) -> Array:
    global _body_runs
    _body_runs += 1
    return array


_compiled = mx.compile(_count_run)


def _runs_body(array: Array) -> bool:
    before = _body_runs
    _compiled(array)
    return _body_runs != before


def is_traced(arrays: Sequence[Array]) -> bool:
    """Return whether a transform follows any of these arrays.

    It errs only towards True, which costs time and never a gradient: after `mx.disable_compile`, for example.
    """
    joined = mx.depends(_ANCHOR, arrays)  # traced if any of them is, and always of one shape and dtype
    return _runs_body(joined) and _runs_body(joined)  # the first run may only have filled the cache
