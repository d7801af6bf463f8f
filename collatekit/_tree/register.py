"""Letting collators open a class."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from .._base.errors import CollateError
from .._base.options import flag, is_iterable, is_key
from .containers import registered_container
from .forms import ATTRIBUTES, field_names, form_of
from .kinds import is_built_in, kind_of
from .registry import REGISTRY

T = TypeVar("T")


def register(
    cls: type[T],
    open: Callable[[T], dict[Any, Any]] | None = None,
    build: Callable[[dict[Any, Any]], T] | None = None,
    *,
    static: Iterable[Any] = (),
    added_keys: bool = False,
) -> type[T]:
    """Make every collator batch this class field by field, into one instance of it. Subclasses are not affected.

    It returns the class, and so also serves as a decorator.

    Args:
        cls: Without functions: a dataclass, an attrs or pydantic class, `SimpleNamespace`, a pytree of JAX or torch,
            or a class with `to_dict` and `from_dict`.
        open: Gives an object's fields as a dict.
        build: Gives the object for such a dict, whose values may be a batch's.
        static: The fields that must be equal in all samples, and that the batch holds once. Those that JAX, flax or
            equinox mark as static need not be named.
        added_keys: `build` also gets the keys that rules add, such as a mask's. Without it, such a field becomes a
            `Padded` or a `Ragged`.

    Examples:
        >>> class Clip:
        ...     def __init__(self, wave, rate):
        ...         self.wave, self.rate = wave, rate
        >>> _ = ck.register(Clip, vars, lambda fields: Clip(**fields), static=["rate"])
        >>> vars(ck.collate([Clip(0.5, 16000), Clip(1.5, 16000)]))
        {'wave': array([0.5, 1.5]), 'rate': 16000}
    """
    if not isinstance(cls, type) or is_built_in(cls) or kind_of(cls) in ("array", "number"):
        raise CollateError(f"expected a class of containers that is not built into Python, but found {cls!r}.")
    if not (open is build is None or (callable(open) and callable(build))):
        raise CollateError("open and build must both be functions, or both be left out.")
    if isinstance(static, str | bytes) or not is_iterable(static) or not all(map(is_key, names := list(static))):
        raise CollateError(f"static must be a list of the names of fields, but is {static!r}.")
    if open is None and form_of(cls) is ATTRIBUTES and (unknown := set(names).difference(field_names(cls))):
        raise CollateError(f"static names {sorted(map(str, unknown))}, but the fields are {list(field_names(cls))}.")
    if (added_keys := flag("added_keys", added_keys)) and build is None:
        raise CollateError("added_keys=True is for a build function of your own.\nPass open= and build= too.")
    REGISTRY.add(cls, open, build, names, added_keys)
    REGISTRY.pass_to_workers(cls, open, build, names, added_keys)
    kind_of.cache_clear()  # type: ignore[attr-defined]
    registered_container.clear()
    REGISTRY.version += 1
    return cls
