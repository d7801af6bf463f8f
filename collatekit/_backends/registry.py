"""From a type or a name to its backend, without importing a framework that nobody brought."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from types import ModuleType
from typing import Any, Literal, TypeVar

import numpy as np

from .._base.errors import CollateError
from . import forks
from .numpy import HOST
from .other import OtherLibrary
from .standard import Array, Backend

BackendName = Literal["numpy", "torch", "jax", "cupy"] | str | ModuleType  # or another array API namespace
_TUNED = ("numpy", "torch", "jax", "cupy")
_ARRAY_TYPES = {"torch": ["Tensor"], "jax": ["Array", "core.Tracer"], "cupy": ["ndarray"]}
_DEVICE_OWNERS = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "cupy": "cupy"}


T = TypeVar("T")


def cache_by_type(function: Callable[[type], T]) -> Callable[[type], T]:
    return lru_cache(maxsize=1024)(function)


STANDS_FOR = "_collatekit_stands_for"  # on the subclass that a worker's batch has in place of its container


def plain_type(cls: type) -> type:
    return getattr(cls, STANDS_FOR, cls)


@cache_by_type
def _library_name(cls: type) -> str | None:
    if issubclass(cls, np.ndarray | np.generic):
        return "numpy"
    for name, paths in _ARRAY_TYPES.items():
        for path in paths if sys.modules.get(name) else ():
            module, _, attribute = f"{name}.{path}".rpartition(".")
            if issubclass(cls, getattr(sys.modules[module], attribute)):
                return name
    return "standard" if hasattr(cls, "__array_namespace__") else None


def is_array_type(cls: type) -> bool:
    return _library_name(cls) is not None


def library_of(array: Array) -> Backend:
    """The array's library, on that library's default device."""
    name = _library_name(type(array))
    if name in ("numpy", "torch"):
        return _load(name)
    return backend_named(array.__array_namespace__() if name == "standard" else name)


def place_of(array: Array) -> Backend:
    """The array's library, on the array's device."""
    if type(array) is np.ndarray:
        return HOST
    library = library_of(array)
    return library.locate([array]) or library


def backend_named(name: Any) -> Backend:
    """The library with this name or namespace, on its default device."""
    if name in ("numpy", "torch"):
        return _load(name)
    if name == "jax":
        forks.refuse_if_inherited("JAX")
    backend = _load(name.__name__ if isinstance(name, ModuleType) and name.__name__ in sys.modules else name)
    return backend.at("cuda") if name == "cupy" else backend


@cache
def _load(name: Any) -> Backend:
    if name == "numpy":
        return HOST
    try:
        if name in _TUNED:
            importlib.import_module(name)
            return getattr(importlib.import_module(f"{__package__}.{name}"), name.upper())
        xp = importlib.import_module(name) if isinstance(name, str) else name
    except ModuleNotFoundError as error:
        raise CollateError(f"the backend {name!r} is not installed ({error}).") from error
    return OtherLibrary(getattr(xp, "__name__", str(xp)), xp, xp.asarray(0).device)


def normalize_destination(backend: Any, device: Any) -> tuple[Any, Any]:
    """The options `backend` and `device` in a form that pickles. No framework is imported or started."""
    for name, value in (("backend", backend), ("device", device)):
        if (is_array_type(type(value)) and not isinstance(value, np.generic)) or isinstance(value, list | dict | set):
            raise CollateError(f"{name} must be a name or a library's own object for it, but is {value!r}.")
    if isinstance(backend, ModuleType):
        name = backend.__name__.removeprefix("array_api_compat.")
        backend = name.partition(".")[0] if name.partition(".")[0] in _TUNED else backend.__name__
    if device is not None and not isinstance(device, str | int):
        module = type(device).__module__.partition(".")[0]
        backend = backend or _DEVICE_OWNERS.get(module, module)
        device = str(device) if module == "torch" else f"cuda:{device.id}" if module == "cupy" else device
    if backend is not None and backend not in _TUNED:
        try:
            xp = importlib.import_module(backend) if isinstance(backend, str) else backend
        except (ImportError, ValueError, TypeError):
            xp = None
        if not hasattr(xp, "__array_namespace_info__"):
            raise CollateError(
                f"backend must be one of {', '.join(map(repr, _TUNED))} or an array API namespace, but is {backend!r}."
            )
    return backend, device
