"""Find the backend of a type or a name, without importing a framework that the program has not imported."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from types import ModuleType
from typing import Any, Literal, TypeVar

import numpy as np

from .._base.errors import CollateError
from . import forks
from .numpy import HOST
from .other import other_library
from .standard import Array, Backend

BackendName = Literal["numpy", "torch", "jax", "cupy", "mlx"] | str | ModuleType  # or another array API namespace
_TUNED = ("numpy", "torch", "jax", "cupy", "mlx")
_ARRAY_TYPES = [
    ("torch", "Tensor"),
    ("jax", "Array"),
    ("jax", "core.Tracer"),
    ("cupy", "ndarray"),
    ("mlx.core", "array"),
]
_NUMPY_TYPES = (np.ndarray, np.generic)
_DEVICE_OWNERS = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "cupy": "cupy"}


T = TypeVar("T")


def cache_by_type(function: Callable[[type], T]) -> Callable[[type], T]:
    """Cache a function of a type. The cache is bounded, since programs can make classes without end."""
    return lru_cache(maxsize=1024)(function)


STANDS_FOR = "_collatekit_stands_for"  # on the subclass that a worker's batch has in place of its container


def plain_type(cls: type) -> type:
    """Return the container type that a worker's private subclass stands for, or else the type itself."""
    return getattr(cls, STANDS_FOR, cls)


@cache_by_type
def _library_name(cls: type) -> str | None:
    if issubclass(cls, np.ndarray | np.generic):
        return "numpy"
    for name, path in _ARRAY_TYPES:
        if (module := sys.modules.get(name)) and issubclass(cls, attrgetter(path)(module)):
            return name.partition(".")[0]
    return "standard" if hasattr(cls, "__array_namespace__") else None


def is_array_type(cls: type) -> bool:
    return _library_name(cls) is not None


def is_array(value: Any) -> bool:
    """Return whether this is an array of numbers. String and object arrays are not."""
    if isinstance(value, _NUMPY_TYPES):
        return value.dtype.kind not in "OSUT"
    return _library_name(type(value)) is not None


def library_of(array: Array) -> Backend:
    """Return the backend of the array's library, on that library's default device."""
    name = _library_name(type(array))
    if name == "standard":
        return backend_named(array.__array_namespace__())
    return backend_named(name)


def place_of(array: Array) -> Backend:
    """Return the backend of the array's library, on the array's device."""
    if type(array) is np.ndarray:
        return HOST
    library = library_of(array)
    return library.locate([array]) or library


def backend_named(name: Any) -> Backend:
    """Return the backend of the library with this name or namespace, on its default device."""
    if name == "cupy":
        return _load(name).at("cuda")
    if name == "jax":
        forks.refuse_if_inherited("JAX")
    elif isinstance(name, ModuleType) and name.__name__ in sys.modules:
        name = name.__name__
    return _load(name)


def _namespace(name: Any) -> Any:
    """Return the module of this name. A namespace is returned as it is."""
    return importlib.import_module(name) if isinstance(name, str) else name


@cache
def _load(name: Any) -> Backend:
    if name == "numpy":
        return HOST
    try:
        if name in _TUNED:
            importlib.import_module(name)
            return getattr(importlib.import_module(f"{__package__}.{name}"), name.upper())
        xp = _namespace(name)
    except ModuleNotFoundError as error:
        raise CollateError(f"the backend {name!r} is not installed ({error}).") from error
    return other_library(xp)


def _mlx_device_name(device: Any) -> Any:
    """Return "cpu" or "gpu" for MLX's own objects for them. Anything else is left for its backend to refuse."""
    mx = sys.modules["mlx.core"]
    for kind in mx.DeviceType:
        if device is kind or (isinstance(device, mx.Device) and device == kind):
            return kind.name
    return device


def normalize_destination(backend: Any, device: Any) -> tuple[Any, Any]:
    """Check the options `backend` and `device`, and return them in a form that pickles. No framework is started."""
    for name, value in (("backend", backend), ("device", device)):
        if (is_array_type(type(value)) and not isinstance(value, np.generic)) or isinstance(value, list | dict | set):
            raise CollateError(f"{name} must be a name or a library's own object for it, but is {value!r}.")
    if backend == "mlx.core":
        backend = "mlx"
    if isinstance(backend, ModuleType):
        library = backend.__name__.removeprefix("array_api_compat.").partition(".")[0]
        backend = library if library in _TUNED else backend.__name__
    if device is not None and not isinstance(device, str | int):
        module = type(device).__module__.partition(".")[0]
        backend = backend or _DEVICE_OWNERS.get(module, module)
        if module == "torch":
            device = str(device)
        elif module == "cupy":
            device = f"cuda:{device.id}"
        elif module == "mlx":
            device = _mlx_device_name(device)
    if backend is not None and backend not in _TUNED:
        try:
            xp = _namespace(backend)
        except (ImportError, ValueError, TypeError):
            xp = None
        if not hasattr(xp, "__array_namespace_info__"):
            raise CollateError(
                f"backend must be one of {', '.join(map(repr, _TUNED))} or an array API namespace, but is {backend!r}."
            )
    return backend, device
