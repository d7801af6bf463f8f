"""The lengths that a mask on the host tells."""

from __future__ import annotations

import numpy as np

from .._backends import Array
from .._base.offsets import Ints


def last_true(used: Array) -> Ints:
    """How far along the last axis the last True lies."""
    return (used * np.arange(1, used.shape[-1] + 1)).max(axis=-1, initial=0)


def plain_lengths(mask: Array, side: str) -> Ints | None:
    """None unless the mask is the usual one: on one axis, padded at one end, and with no hole."""
    if mask.ndim != 2 or not mask.size or side == "center":
        return None
    # Each row has at least the True before its first False, so it has no others if the counts agree.
    mask = mask[:, ::-1] if side == "left" else mask
    lengths = mask.argmin(axis=1, keepdims=True)
    lengths[mask[:, :1] > lengths] = mask.shape[1]  # these rows start with True, and have no False
    return lengths if np.count_nonzero(mask) == sum(lengths.ravel().tolist()) else None


def mask_extents(mask: Array, lead: int, side: str) -> Ints:
    """On each axis behind the first `lead`: the least length with which a sample covers all that is True."""
    padded, lengths = range(lead, mask.ndim), []
    for axis in padded:
        used = mask.any(axis=tuple(other for other in padded if other != axis))
        if side == "center":
            width = used.shape[-1]
            lengths.append(np.maximum(2 * last_true(used[..., ::-1]) - width - 1, 2 * last_true(used) - width).clip(0))
        else:
            lengths.append(last_true(used[..., ::-1] if side == "left" else used))
    return np.stack(lengths, axis=-1)
