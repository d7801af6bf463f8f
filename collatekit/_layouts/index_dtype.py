"""`index_dtype=`: the dtype of the lengths, offsets, counts and sample indices that a rule adds."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backends import Backend
from .._base.dtypes import SMALL_FLOATS, holds_integer, info, name_of
from .._base.errors import CollateError
from .._base.offsets import Ints
from .._columns.field import Field
from .batch_array import BatchArray, host_integers


def normalize_index_dtype(dtype: Any) -> str:
    """Check an `index_dtype` option, and return its name."""
    name = name_of(dtype)
    if info(name).kind not in "iuf" or name in SMALL_FLOATS:
        raise CollateError(f"index_dtype must be an integer dtype, float16, float32 or float64, but is {name}.")
    return name


def first_unheld(indices: Ints, dtype: str) -> int | None:
    """Return the flat position of the first of these non-negative integers that the dtype would change, or None."""
    facts = info(dtype)
    exact_up_to = min(int(facts.high), 1 << facts.digits, 2**63 - 1)
    if not indices.size or indices.item(indices.argmax()) <= exact_up_to:
        return None
    larger = np.flatnonzero(indices > exact_up_to).tolist()
    return next((position for position in larger if not holds_integer(dtype, indices.item(position))), None)


def checked_index_dtype(field: Field, output: Backend, indices: Ints, dtype: str | None, name: str) -> str | None:
    """Return the dtype to pass to `output.integers`, or raise if the `index_dtype` cannot hold one of the indices.

    They have a row for each of the field's values, and `name` is what the error calls one, such as "length".
    """
    if dtype is None:
        return None
    dtype = output.resolve_dtype(dtype)
    if (position := first_unheld(indices, dtype)) is not None:
        raise field.error(
            position // (indices.size // len(indices)),
            f"{dtype} cannot hold the {name} {indices.item(position)}.\nChoose an index_dtype= that holds it.",
        )
    return dtype


def host_indices(source: BatchArray, name: str, dtype: str | None) -> Ints:
    """Return a batch's lengths or counts as NumPy integers. A float `index_dtype` allows whole floats."""
    found = source.host()
    if dtype is not None and info(dtype).kind == found.dtype.kind == "f":
        wide = found.astype(np.float64)
        if ((np.abs(wide) < 2**62) & (np.floor(wide) == wide)).all():
            found = wide.astype(np.int64)
    return host_integers(found, name)
