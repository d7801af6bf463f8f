"""pandas' Series. Their index plays no part."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.errors import Path
from .arrays import Arrays
from .arrow import read_arrow
from .whole import Whole, with_gaps


def read_pandas(column: Any, path: Path) -> Any:
    """Return a Series as a sequence of rows. A nullable one is no NumPy array, which would make its integers floats."""
    dtype, count = column.dtype, len(column)
    if isinstance(dtype, np.dtype):
        return column.to_numpy()
    stored = getattr(dtype, "pyarrow_dtype", None)
    if stored is not None and _is_read_as_arrow(stored):
        return read_arrow(column.array.__arrow_array__(), path, from_pandas=True)
    missing = np.asarray(column.isna())
    if missing.all():
        return [None] * count
    absent, present = None, column
    if missing.any():
        absent, present = missing, column[~missing]

    def rows() -> list[Any]:
        return with_gaps(present.astype(object).tolist(), absent)

    if _is_numeric(getattr(dtype, "numpy_dtype", None)):
        return Arrays(count, [present.to_numpy(dtype.numpy_dtype)], (), absent)
    if hasattr(dtype, "categories") and _is_numeric(dtype.categories.dtype):
        return Arrays(count, [dtype.categories.to_numpy()[present.array.codes]], (), absent, rows)
    return Whole(count, rows)


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _is_read_as_arrow(kind: Any) -> bool:
    """Return whether pandas' own conversion of this Arrow type would lose its structure, dtype or nanoseconds."""
    if kind.num_fields or hasattr(kind, "extension_name"):
        return True
    return _is_encoded_number(kind) or "time64[ns]" in str(kind)


def _is_encoded_number(kind: Any) -> bool:
    return hasattr(kind, "index_type") and str(kind.value_type).startswith(("int", "uint", "float", "double"))
