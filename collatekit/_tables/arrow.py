"""Reading pyarrow's arrays and chunked arrays. Columns that are not numeric come as `to_pylist` gives them."""

from __future__ import annotations

import copy
import json
import re
import sys
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import CollateError, Path
from .arrays import Arrays, Level
from .tensors import is_tensor_type, read_tensors, unknown_tensors
from .whole import LOST_NANOSECONDS, Flags, Records, Whole

_SMALL_CHUNK = 1 << 14  # bytes; below this a chunk costs less to copy than to ask for its buffers
_MOST_COPIED = 1 << 23
# On the way to NumPy a null would turn integers into floats, and times would lose their nanoseconds.
_NOT_FOR_NUMPY = re.compile(r"(: |values=)(u?int\d|time64\[ns)")


class _Type(NamedTuple):
    """The facts about an Arrow type that decide how its column is read."""

    sizes: Sequence[int | None]  # of each level of lists, where it is fixed
    is_numeric: bool  # whether numbers lie below those
    is_encoded: bool  # whether they lie in a dictionary
    is_scalar: bool  # whether a row of a table is a NumPy scalar. Bools and half floats are Python's.


@lru_cache(maxsize=256)
def _describe(kind: Any) -> _Type:
    pa = sys.modules["pyarrow"]
    sizes = []
    while type(kind) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType):
        sizes.append(getattr(kind, "list_size", None))
        kind = kind.value_type
    if is_encoded := isinstance(kind, pa.DictionaryType):
        kind = kind.value_type
    is_wide = pa.types.is_integer(kind) or pa.types.is_float32(kind) or pa.types.is_float64(kind)
    is_numeric = is_wide or pa.types.is_boolean(kind) or pa.types.is_float16(kind)
    return _Type(sizes, is_numeric, is_encoded, is_wide and not sizes and not is_encoded)


def read_arrow_table(table: Any, path: Path) -> dict[Any, Any]:
    names, schema = table.column_names, table.schema
    require_distinct(names, path)
    return {name: read_field(table.column(at), schema.field(at), (*path, name)) for at, name in enumerate(names)}


def require_distinct(names: Sequence[Any], path: Path) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise CollateError("several columns have this name.\nRename or drop all but one.", path=(*path, twice))


def unregistered_tensors(field: Any) -> str | None:
    """Return the name of Ray's tensor type if the field had it in its file, but was read as flat lists."""
    name = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    is_rays = name.startswith("ray.") and is_tensor_type(name)
    return name if is_rays and not hasattr(field.type, "extension_name") else None


def read_field(column: Any, field: Any, path: Path, in_struct: bool = False, from_pandas: bool = False) -> Any:
    if name := unregistered_tensors(field):
        return unknown_tensors(len(column), name, path)
    return read_arrow(column, path, in_struct, from_pandas)


def read_arrow(column: Any, path: Path, in_struct: bool = False, from_pandas: bool = False) -> Any:
    """Return an Arrow column as a sequence of rows.

    With `in_struct`, numbers are Python's, as in a struct's rows. With `from_pandas`, lists are NumPy arrays, as pandas
    gives them.
    """
    pa, kind, count = sys.modules["pyarrow"], column.type, len(column)
    if column.null_count == count:
        return [None] * count
    found = None
    if isinstance(kind, pa.BaseExtensionType) and is_tensor_type(kind.extension_name):
        found = _read_extension(column, path)
    elif isinstance(kind, pa.StructType) and kind.num_fields:
        found = _read_struct(column, path, from_pandas)
    elif (about := _describe_any(kind)).is_numeric:
        keeps_dtype = from_pandas if about.sizes else about.is_scalar and not in_struct
        found = _read_numbers(column, about, keeps_dtype)
    elif from_pandas and about.sizes and not _NOT_FOR_NUMPY.search(str(kind)):
        return Whole(count, lambda: copy.deepcopy(column.to_numpy().tolist()))
    return found or Whole(count, partial(_rows, column, path))


def _rows(column: Any, path: Path) -> list[Any]:
    """Return the rows as Python objects, or raise if that would lose nanoseconds."""
    if "time64[ns]" in str(column.type):
        for row, value in enumerate(column):
            if _has_nanoseconds(value):
                raise CollateError(LOST_NANOSECONDS, path=path, sample=row)
    return column.to_pylist()


def _has_nanoseconds(value: Any) -> bool:
    """Return whether an Arrow scalar holds a time that is finer than Python's microseconds."""
    pa = sys.modules["pyarrow"]
    if value is None or not value.is_valid:
        return False
    if isinstance(value, pa.Time64Scalar):
        return bool(value.type.unit == "ns" and value.value % 1000)
    if isinstance(value, pa.StructScalar):
        return any(map(_has_nanoseconds, value.values()))
    if isinstance(value, pa.ListScalar):  # a map is one too
        return any(map(_has_nanoseconds, value.values))
    if isinstance(value, (pa.DictionaryScalar, pa.RunEndEncodedScalar, pa.UnionScalar, pa.ExtensionScalar)):
        return _has_nanoseconds(value.value)
    return False


def _describe_any(kind: Any) -> _Type:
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
    """Return the column's buffers, or None if it must be read by row: a list holds a null, or no number is there."""
    if about.is_encoded and not about.sizes:  # a null may also lie in the dictionary
        column = sys.modules["pyarrow"].chunked_array([chunk.dictionary_decode() for chunk in _chunks(column)])
        if column.null_count == len(column):
            return None
    absent, chunks = _absent(column), _chunks(column) if about.is_encoded else _joined_if_small(column)
    levels: list[Level] = []
    for size in about.sizes:
        levels.append(_lengths(chunks) if size is None else size)
        chunks = [chunk.flatten() for chunk in chunks]
        if about.is_encoded and len(levels) == len(about.sizes):
            chunks = [chunk.dictionary_decode() for chunk in chunks]
        if any([chunk.null_count for chunk in chunks]):
            return None
    if absent is not None and not levels:
        chunks = [chunk.drop_null() for chunk in chunks]
    elif absent is not None and not isinstance(levels[0], int):
        levels[0] = levels[0][~absent]
    buffers = [chunk.to_numpy(zero_copy_only=False) for chunk in chunks]
    if not keeps_dtype and not any(map(len, buffers)):
        return None
    found = Arrays(len(column), buffers, levels, absent, None if keeps_dtype else column.to_pylist)
    found.is_inferred = not keeps_dtype or len(levels) < 2  # pandas gives object arrays for nested lists
    return found


def _joined_if_small(column: Any) -> list[Any]:
    """Return the chunks, joined into one if they are many and small. A shuffled dataset has one for each row."""
    count = getattr(column, "num_chunks", 1)
    if count > 2 and len(column) <= 4 * count and column.chunk(0).nbytes <= min(_SMALL_CHUNK, _MOST_COPIED // count):
        return [column.combine_chunks()]
    return _chunks(column)


def _lengths(chunks: Sequence[Any]) -> Any:
    offsets = [chunk.offsets.to_numpy() for chunk in chunks if len(chunk)]
    lengths = [np.subtract(each[1:], each[:-1], dtype=np.int64) for each in offsets]
    return np.concatenate([np.zeros(0, np.int64), *lengths])


def _read_struct(column: Any, path: Path, from_pandas: bool) -> Records:
    fields = list(column.type)
    require_distinct([field.name for field in fields], path)
    columns = {
        field.name: read_field(child, field, (*path, field.name), True, from_pandas)
        for field, child in zip(fields, column.flatten(), strict=True)
    }
    return Records(columns, len(column), _absent(column))


def _read_extension(column: Any, path: Path) -> Any:
    pa, kind = sys.modules["pyarrow"], column.type
    stored = pa.chunked_array([chunk.storage for chunk in _chunks(column)])
    storage = read_arrow(stored, path, from_pandas=True)
    # pyarrow has no class for Arrow's tensors of any shape, and so only their text tells their permutation.
    order = re.search(r"permutation=(\[[\d,]*\])", str(kind))
    shape = getattr(kind, "shape", ())
    return read_tensors(kind.extension_name, storage, stored.to_pylist, shape, order and json.loads(order[1]), path)
