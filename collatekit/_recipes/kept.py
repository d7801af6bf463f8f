"""Which tokens each sample has in a finished batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._backends import Array
from .._base.offsets import Ints, offsets_of
from .._layouts.packed.write import PackedLayout


class Stretches(NamedTuple):
    """Spans of a flat array of tokens, each with the sample that it belongs to."""

    sample: Ints
    start: Ints
    length: Ints

    def tally(self, flags: Array, samples: int) -> Ints:
        """Return how many of these NumPy flags, one for each token, are set in each sample."""
        before = offsets_of(flags.ravel().astype(np.int64))
        found = before[self.start + self.length] - before[self.start]
        return np.bincount(self.sample, found, samples).astype(np.int64)[:samples]


def whole_samples(lengths: Ints, owners: Ints | None = None) -> Stretches:
    """Return the spans of sequences that lie end to end. `owners` are their samples, if those differ from them."""
    return Stretches(np.arange(len(lengths)) if owners is None else owners, offsets_of(lengths)[:-1], lengths)


def truncated_samples(lengths: Ints, limit: int, from_left: bool) -> Stretches:
    """Return the spans that truncation leaves of sequences that lie end to end."""
    kept, offsets = np.minimum(lengths, limit), offsets_of(lengths)
    return Stretches(np.arange(len(lengths)), offsets[1:] - kept if from_left else offsets[:-1], kept)


def packed_pieces(layout: PackedLayout, lengths: Ints) -> Stretches:
    """Return the spans that a packed layout takes from samples of these lengths, laid end to end."""
    return Stretches(layout.sample, offsets_of(lengths)[layout.sample] + layout.start, layout.length)
