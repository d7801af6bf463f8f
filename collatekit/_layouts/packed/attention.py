"""The attention mask of packed rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._backends import HOST, Array, Backend, is_array, place_of
from ..._backends.torch_compile import uncompiled
from ..._base.dtypes import holds_integer, info, name_of
from ..._base.errors import CollateError
from ..._base.options import flag, optional_integer
from ..._columns.destination import require_affordable
from ..fill import scalar_fill
from ..stack.rule import stack


@uncompiled
def segment_mask(segment_ids: Any, *, causal: bool = True, dtype: Any = None, padding: int | None = 0) -> Array:
    """Return a `(B, 1, L, L)` mask that keeps packed samples apart. Padding attends to itself, so no row is empty.

    Args:
        segment_ids: `(B, L)` integers. Tokens of a row with the same id attend to each other.
        causal: A token attends only to itself and to earlier ones.
        dtype: By default bool, True where attention is allowed. A float dtype gives the additive form:
            0 there, and the dtype's least value elsewhere.
        padding: The id that means padding, or None if every id is a segment's, as in `seq_idx`. In `sample_index` it
            is the number of samples.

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
    padding = optional_integer("padding", padding)
    if padding is not None and not holds_integer(found, padding):
        raise CollateError(
            f"the ids' dtype, {found}, cannot hold padding={padding}.\nName the id that padding has, or pass None."
        )
    require_affordable(ids.shape[0] * ids.shape[1] ** 2 * info(name).itemsize)
    with output.scope():
        causal = flag("causal", causal)
        real = ids == ids if padding is None else ids != padding
        # NumPy compares several times as fast as torch on the CPU.
        if output.host_view(real) is not None and (labels := _labels_apart(output.to_host(ids), padding)) is not None:
            allowed = labels[:, None, :, None] == labels[:, None, None, :]
            if causal:
                allowed &= np.tri(ids.shape[1], dtype=bool)
            allowed = output.from_host(allowed)
        else:
            allowed = _allowed(output, ids, real, causal)
        if name == "bool":
            return allowed
        zero, least = (output.adopt(scalar_fill(value, name), HOST, name) for value in (0.0, info(name).low))
        return output.where(allowed, zero, least)


def _allowed(compute: Backend, ids: Array, real: Array, causal: bool) -> Array:
    """Return the bool mask. It is built in place, from operands that are contiguous along the keys."""
    places = compute.astype(compute.arange(ids.shape[1]), "int32")
    allowed = ids[:, None, :, None] == ids[:, None, None, :]
    allowed &= real[:, None, None, :]
    if causal:
        allowed &= places[:, None] >= places
    allowed |= places[:, None] == places
    return allowed


def _labels_apart(ids: Array, padding: int | None) -> Array | None:
    """Return NumPy ids in the narrowest dtype, with one of its own for each padding token. None for unusual ids."""
    most, width = int(ids.max(initial=0)), ids.shape[1]
    if most >= 2**31:
        return None
    labels = ids.astype(np.int64)
    if padding is not None:
        labels = np.where(ids == padding, np.arange(most + 1, most + 1 + width), labels)
    if labels.min(initial=0) < 0:
        return None
    return labels.astype(np.min_scalar_type(labels.max(initial=0)))
