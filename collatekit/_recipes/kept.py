"""Which tokens each sample has in a finished batch."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._arrays.packing import PackedLayout
from .._backends import Array
from .._base.offsets import Ints, offsets_of


class Stretches(NamedTuple):
    """Stretches of a flat array of tokens, each a sample's."""

    sample: Ints
    start: Ints
    length: Ints

    def tally(self, flags: Array, samples: int) -> Ints:
        """How many of these flags on the host are set in each sample."""
        before = offsets_of(flags.ravel().astype(np.int64))
        found = before[self.start + self.length] - before[self.start]
        return np.bincount(self.sample, found, samples).astype(np.int64)[:samples]


def whole_samples(lengths: Ints, owners: Ints | None = None) -> Stretches:
    """Sequences that lie end to end. `owners` are their samples, if those are not the sequences themselves."""
    return Stretches(np.arange(len(lengths)) if owners is None else owners, offsets_of(lengths)[:-1], lengths)


def padded_rows(padded: Array) -> Stretches:
    rows, width = padded.shape
    return whole_samples(np.full(rows, width))


def packed_pieces(layout: PackedLayout, lengths: Ints) -> Stretches:
    """Among the cells of samples with these lengths."""
    return Stretches(layout.sample, offsets_of(lengths)[layout.sample] + layout.start, layout.length)
