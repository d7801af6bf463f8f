"""The containers of samples and batches: what they are, how to open them and how to build them again."""

from .containers import (
    DICT,
    LIST,
    TUPLE,
    Container,
    children,
    container_of,
    map_arrays,
    openable_container,
    rebuild,
    willing_container,
)
from .kinds import RECORDS, kind_of, refusal_of

__all__ = [
    "DICT",
    "LIST",
    "RECORDS",
    "TUPLE",
    "Container",
    "children",
    "container_of",
    "kind_of",
    "map_arrays",
    "openable_container",
    "rebuild",
    "refusal_of",
    "willing_container",
]
