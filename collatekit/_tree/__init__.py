"""The containers of samples and batches: what they are, how to open them and how to build them again."""

from .containers import DICT, LIST, TUPLE, Container, children, container_of, map_arrays, rebuild, willing_container
from .kinds import RECORDS, is_array, kind_of, refusal_of

__all__ = [
    "DICT",
    "LIST",
    "RECORDS",
    "TUPLE",
    "Container",
    "children",
    "container_of",
    "is_array",
    "kind_of",
    "map_arrays",
    "rebuild",
    "refusal_of",
    "willing_container",
]
