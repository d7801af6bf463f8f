"""pyarrow's arrays and chunked arrays. What is no numbers comes as `to_pylist` gives it."""

from __future__ import annotations

import copy
import json
import re
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import CollateError, Path
from .arrays import Arrays, Level
from .tensors import is_tensor_type, read_tensors, unknown_tensors
from .whole import Flags, Records, Whole

_SMALL_CHUNK = 1 << 14  # bytes; below this a chunk costs less to copy than to ask for its buffers
_MOST_COPIED = 1 << 23
_HAS_INTEGERS = re.compile(r"(: |values=)u?int\d")  # which a null would turn into floats, on the way to NumPy


class _Type(NamedTuple):
    """What an Arrow type is to us."""

    sizes: Sequence[int | None]  # of each level of lists, where it is fixed
    is_numeric: bool  # whether numbers lie below those
    is_encoded: bool  # whether they lie in a dictionary
    is_scalar: bool  # whether a row of a table is a NumPy scalar. Bools and half floats are Python's.


@lru_cache(maxsize=256)
def _describe(kind: Any) -> _Type:
    pa = sys.modules["pyarrow"]
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    sizes = []
    while type(kind) in lists:
        sizes.append(getattr(kind, "list_size", None))
        kind = kind.value_type
    is_encoded = isinstance(kind, pa.DictionaryType)
    kind = kind.value_type if is_encoded else kind
    is_wide = pa.types.is_integer(kind) or pa.types.is_float32(kind) or pa.types.is_float64(kind)
    is_numeric = is_wide or pa.types.is_boolean(kind) or pa.types.is_float16(kind)
    return _Type(sizes, is_numeric, is_encoded, is_wide and not sizes and not is_encoded)


def read_arrow_table(table: Any, path: Path) -> dict[Any, Any]:
    names, schema = table.column_names, table.schema
    require_distinct(names, path)
    columns = {}
    for at, name in enumerate(names):
        columns[name] = read_field(table.column(at), schema.field(at), (*path, name))
    return columns


def require_distinct(names: Sequence[Any], path: Path) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise CollateError("several columns have this name.\nRename or drop all but one.", path=(*path, twice))


def unregistered_tensors(field: Any) -> str | None:
    """The name of Ray's tensor type, if a field had that in its file but now has only its flat lists."""
    metadata = field.metadata
    name = metadata.get(b"ARROW:extension:name", b"").decode() if metadata else ""
    return (
        name if name.startswith("ray.") and is_tensor_type(name) and not hasattr(field.type, "extension_name") else None
    )


def read_field(column: Any, field: Any, path: Path, in_struct: bool = False, from_pandas: bool = False) -> Any:
    if name := unregistered_tensors(field):
        return unknown_tensors(len(column), name, path)
    return read_arrow(column, path, in_struct, from_pandas)


def read_arrow(column: Any, path: Path, in_struct: bool = False, from_pandas: bool = False) -> Any:
    """A struct's numbers are Python's, as its rows have them. pandas hands Arrow's lists out as NumPy arrays."""
    pa, kind, count = sys.modules["pyarrow"], column.type, len(column)
    if column.null_count == count:
        return [None] * count
    found = None
    if isinstance(kind, pa.BaseExtensionType):
        found = _read_extension(column, path) if is_tensor_type(kind.extension_name) else None
    elif isinstance(kind, pa.StructType):
        found = _read_struct(column, path, from_pandas)
    elif (about := _described(kind)).is_numeric:
        keeps_dtype = from_pandas if about.sizes else about.is_scalar and not in_struct
        found = _read_numbers(column, about, keeps_dtype)
    elif from_pandas and _described(kind).sizes and not _HAS_INTEGERS.search(str(kind)):
        return Whole(count, lambda: copy.deepcopy(column.to_numpy().tolist()))
    return Whole(count, column.to_pylist) if found is None else found


def _described(kind: Any) -> _Type:
    try:
        return _describe(kind)
    except TypeError:  # an extension type inside it does not hash
        return _describe.__wrapped__(kind)


def _chunks(column: Any) -> list[Any]:
    return [chunk for chunk in column.chunks if len(chunk)] if hasattr(column, "chunks") else [column]


def _absent(column: Any) -> Flags | None:
    if not column.null_count:
        return None
    return np.concatenate([chunk.is_null().to_numpy(zero_copy_only=False) for chunk in _chunks(column)])


def _read_numbers(column: Any, about: _Type, keeps_dtype: bool) -> Arrays | None:
    """None if a list holds a null, or if nothing but the rule can tell the dtype: the rows then say so."""
    if about.is_encoded and not about.sizes:  # a null may also lie in the dictionary
        column = sys.modules["pyarrow"].chunked_array([chunk.dictionary_decode() for chunk in _chunks(column)])
        if column.null_count == len(column):
            return None
    absent, chunks = _absent(column), _joined_if_small(column) if not about.is_encoded else _chunks(column)
    levels: list[Level] = []
    for size in about.sizes:
        lengths = size if size is not None else _lengths(chunks)
        levels.append(lengths if levels or absent is None or isinstance(lengths, int) else lengths[~absent])
        chunks = [chunk.flatten() for chunk in chunks]
        if about.is_encoded and len(levels) == len(about.sizes):
            chunks = [chunk.dictionary_decode() for chunk in chunks]
        if any([chunk.null_count for chunk in chunks]):
            return None
    if absent is not None and not levels:
        chunks = [chunk.drop_null() for chunk in chunks]
    buffers = [chunk.to_numpy(zero_copy_only=False) for chunk in chunks]
    if not keeps_dtype and not any(map(len, buffers)):
        return None
    found = Arrays(len(column), buffers, levels, absent, None if keeps_dtype else column.to_pylist)
    if keeps_dtype and len(levels) > 1:
        found.is_inferred = False  # pandas gives object arrays for these
    return found


def _joined_if_small(column: Any) -> list[Any]:
    """A shuffled dataset gives a chunk for each row."""
    count = getattr(column, "num_chunks", 1)
    if count > 2 and len(column) <= 4 * count and column.chunk(0).nbytes <= min(_SMALL_CHUNK, _MOST_COPIED // count):
        return [column.combine_chunks()]
    return _chunks(column)


def _lengths(chunks: Sequence[Any]) -> Any:
    offsets = [chunk.offsets.to_numpy() for chunk in chunks if len(chunk)]
    lengths = [np.subtract(each[1:], each[:-1], dtype=np.int64) for each in offsets]
    return lengths[0] if len(lengths) == 1 else np.concatenate([np.zeros(0, np.int64), *lengths])


def _read_struct(column: Any, path: Path, from_pandas: bool) -> Records | None:
    fields = list(column.type)
    require_distinct([field.name for field in fields], path)
    columns = {
        field.name: read_field(child, field, (*path, field.name), True, from_pandas)
        for field, child in zip(fields, column.flatten(), strict=True)
    }
    return Records(columns, len(column), _absent(column)) if columns else None


def _read_extension(column: Any, path: Path) -> Any:
    pa, kind = sys.modules["pyarrow"], column.type
    stored = pa.chunked_array([chunk.storage for chunk in _chunks(column)])
    storage = read_arrow(stored, path, from_pandas=True)
    # pyarrow has no class for Arrow's tensors of any shape, and so only their text tells their permutation.
    order = re.search(r"permutation=(\[[\d,]*\])", str(kind))
    shape = getattr(kind, "shape", ())
    return read_tensors(kind.extension_name, storage, stored.to_pylist, shape, order and json.loads(order[1]), path)
