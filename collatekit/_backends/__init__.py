"""The few primitives that touch arrays. Only this layer names a framework."""

from .layout import Layout
from .numpy import HOST
from .registry import (
    BackendName,
    backend_named,
    cache_by_type,
    is_array,
    is_array_type,
    library_of,
    normalize_destination,
    place_of,
)
from .standard import Array, Backend, Written

__all__ = [
    "HOST",
    "Array",
    "Backend",
    "BackendName",
    "Layout",
    "Written",
    "backend_named",
    "cache_by_type",
    "is_array",
    "is_array_type",
    "library_of",
    "normalize_destination",
    "place_of",
]
