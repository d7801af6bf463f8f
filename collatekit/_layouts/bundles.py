"""The named tuples that hold a field together with the arrays that its rule adds."""

from __future__ import annotations

from typing import NamedTuple

from .._backends import Array


class Padded(NamedTuple):
    """A padded batch.

    Attributes:
        values: The samples and the fill, of shape `(B, ...)`.
        mask: Bool, True on real data, of shape `(B, *padded sizes)`.
        lengths: Of shape `(B,)`, or `(B, k)` for a tuple of k axes.

    Examples:
        >>> values, mask, lengths = ck.pad([[5, 6], [7]])
        >>> values[mask].tolist(), lengths.tolist()
        ([5, 6, 7], [2, 1])
    """

    values: Array
    mask: Array
    lengths: Array


class Ragged(NamedTuple):
    """A joined batch. Sample `i` lies from `offsets[i]` to `offsets[i + 1]` on the joined axis.

    Attributes:
        values: The samples, one after another.
        offsets: Of shape `(B + 1,)`.

    Examples:
        >>> ck.pad(ck.Ragged(np.array([5, 6, 7]), np.array([0, 2, 3]))).values.tolist()
        [[5, 6], [7, 0]]
    """

    values: Array
    offsets: Array
