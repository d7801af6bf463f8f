"""Pickling the user's part of a collator: a subclass's attributes, and functions on their way to a spawned worker."""

from __future__ import annotations

import io
import pickle
import sys
from typing import Any

from .._base.errors import CollateError
from .._base.options import Value
from .._base.warn import warn


class _Trial(pickle.Pickler):
    """Finds out whether a value pickles. It leaves out collators, which a bound method would lead back to."""

    def persistent_id(self, value: Any) -> Any:
        return "a collator" if isinstance(value, Value) else None


def _pickling_error(value: Any) -> Exception | None:
    try:
        _Trial(io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception as error:  # pickle passes on whatever an object's own methods raise
        return error
    return None


def subclass_attributes(value: Value) -> dict[str, Any]:
    """Return the attributes that a user's subclass has added and that pickle. Warn of those that do not."""
    ours = [cls for cls in type(value).__mro__ if cls.__module__.partition(".")[0] == "collatekit"]
    if type(value) is ours[0]:
        return {}
    # All that we derive from the arguments is a field, or declared on one of our classes.
    known = {*value.__dataclass_fields__, *(name for cls in ours for name in vars(cls) if name.startswith("_"))}
    attributes = {name: each for name, each in vars(value).items() if name not in known}
    lost = [name for name, each in attributes.items() if _pickling_error(each)]
    if lost:
        warn(
            f"{type(value).__name__}'s attributes {lost} do not pickle, so a copy or a spawned worker has only what "
            "__init__ gives them. Make them picklable, or keep them on the class."
        )
    return {name: each for name, each in attributes.items() if name not in lost}


def require_spawnable(function: Any, name: str) -> None:
    """Raise if multiprocessing is pickling a function that it cannot. Other picklers, such as Ray's, take more."""
    context = sys.modules.get("multiprocessing.context")
    if context and context.get_spawning_popen() and (error := _pickling_error(function)):
        raise CollateError(
            f"{name} does not pickle, as a spawned worker needs: {error}.\n"
            "Define it at the top of a module, and bind its settings with functools.partial."
        ) from error


class LocalDevice:
    """A JAX device or sharding in a collator's state. It can be copied, but means nothing in another process."""

    def __init__(self, device: Any) -> None:
        self.device = device

    def __deepcopy__(self, memo: dict[int, Any]) -> LocalDevice:
        return self

    def __reduce__(self) -> Any:
        raise CollateError(
            "a collator with a JAX device or sharding cannot be pickled, as a worker process needs.\n"
            "Give it no device=, and place its batches in the main process: ck.move(batch, device=...)."
        )
