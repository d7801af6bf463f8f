"""Keeping out of torch.compile, which would trace our NumPy calls and bake one batch's lengths into a graph."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def is_compiling() -> bool:
    """Whether torch.compile is tracing this call, or stands ready to trace the next. torch is not imported for it."""
    if "torch._dynamo" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    # After a graph break it runs a frame as it is, and still traces those below. Only its callback shows that.
    callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)  # noqa: SLF001
    return bool(callback and callback())


def run_uncompiled(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    return sys.modules["torch"].compiler.disable(function)(*arguments, **options)


def uncompiled(function: Function) -> Function:
    """Decorate a public call so that it is a graph break under torch.compile, and runs as it does outside."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if is_compiling():
            return run_uncompiled(function, *arguments, **options)
        return function(*arguments, **options)

    return cast(Function, call)
