"""The attention mask of packed rows."""

from __future__ import annotations

from typing import Any

from .._backends import HOST, Array, place_of
from .._backends.compiler import uncompiled
from .._base.dtypes import info, name_of
from .._base.errors import CollateError
from .._base.options import flag
from .._columns.destination import require_affordable
from .._tree import is_array
from .fill import scalar_fill
from .functions import stack


@uncompiled
def segment_mask(segment_ids: Any, *, causal: bool = True, dtype: Any = None) -> Array:
    """A `(B, 1, L, L)` mask that keeps packed samples apart. Padding attends to itself, so no row is empty.

    Args:
        segment_ids: `(B, L)` integers, 0 on padding.
        causal: A token attends only to itself and to earlier ones.
        dtype: By default bool, True where attention is allowed. A float dtype gives the additive form:
            0 there, and the dtype's least value elsewhere.

    Examples:
        >>> ck.segment_mask([[1, 1, 2]])[0, 0].astype(int).tolist()
        [[1, 0, 0], [1, 1, 0], [0, 0, 1]]
    """
    ids = segment_ids if is_array(segment_ids) else stack(segment_ids)
    output = place_of(ids)
    found = output.dtype_name(ids.dtype)
    if ids.ndim != 2 or info(found).kind not in "iu":
        raise CollateError(f"segment_ids must be (B, L) integers, but is {found} of shape {tuple(ids.shape)}.")
    name = "bool" if dtype is None else output.resolve_dtype(name_of(dtype))
    if info(name).kind not in "bf":
        raise CollateError(f"dtype must be bool or a float dtype, but is {name}.")
    require_affordable(ids.shape[0] * ids.shape[1] ** 2 * info(name).itemsize)
    with output.scope():
        query, key, places = ids[:, None, :, None], ids[:, None, None, :], output.arange(ids.shape[1])
        allowed = (query == key) & ((query != 0) | (places[:, None] == places))
        if flag("causal", causal):
            allowed = allowed & (places[:, None] >= places)
        if name == "bool":
            return allowed
        zero, least = (output.adopt(scalar_fill(value, name), HOST, name) for value in (0.0, info(name).low))
        return output.xp.where(allowed, zero, least)
