"""Checking the `rows` argument of `take`, and turning it into indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backends import is_array
from .._base.errors import CollateError
from .._base.offsets import Ints
from .._base.options import is_iterable
from .._layouts.batch_array import BatchArray, host_array

_EXPECTED = "rows must be a list or an array of indices, a slice, or a bool mask"


def choose_rows(rows: Any, count: int) -> range | Ints:
    """Return the rows as non-negative indices. A returned range has a step of 1, so it can be taken without a copy."""
    if isinstance(rows, slice):
        try:
            found = range(count)[rows]
        except (TypeError, ValueError) as error:
            raise CollateError(f"{_EXPECTED}: {error}.") from None
        return range(found.start, max(found.start, found.stop)) if found.step == 1 else np.array(found, np.int64)
    index = _on_host(rows, count)
    if index.dtype == bool:
        if len(index) != count:
            raise CollateError(f"the mask has {len(index)} entries, but the batch has {count} rows.")
        return index.nonzero()[0]
    if not index.size:
        return range(0)
    if index.dtype.kind not in "iu":
        raise CollateError(f"{_EXPECTED}, but found {index.dtype}.")
    least, most = index.item(index.argmin()), index.item(index.argmax())
    if least < -count or most >= count:
        raise CollateError(f"row {most if most >= count else least} is out of range for a batch of {count} rows.")
    return index.astype(np.int64) % count if least < 0 else index.astype(np.int64)


def _on_host(rows: Any, count: int) -> np.ndarray[Any, Any]:
    """Return indices or a bool mask as a 1-D NumPy array."""
    if isinstance(rows, range) and len(rows[: 2 * count + 1]) > 2 * count:
        rows = [rows[0], rows[2 * count]]  # one of these is out of range, so a huge range need not become an array
    if type(rows) is np.ndarray:
        index = rows
    elif is_array(rows):
        index = BatchArray(rows).host()
    elif is_iterable(rows) and not isinstance(rows, str | bytes | set | dict):
        items = list(rows)
        try:
            index = host_array(items)
        except (ValueError, TypeError, RuntimeError) as error:
            raise CollateError(f"{_EXPECTED}: {error}") from None
        if index.dtype != bool and bool in map(type, items):
            raise CollateError(f"{_EXPECTED}, but it mixes bools with numbers.")
    else:
        raise CollateError(f"{_EXPECTED}, but is {rows!r}.\nFor one row, write [row].")
    if index.ndim != 1:
        raise CollateError(f"{_EXPECTED}, but has shape {index.shape}.")
    return index
