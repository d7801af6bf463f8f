"""Where each token of each sample goes in packed rows."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._backends import Array, Backend
from .._base.dtypes import info
from .._base.errors import CollateError
from .._base.offsets import Ints, offsets_of, runs
from .._collator.tracks import Track
from .._columns.field import Field
from .bins import Groups

_MARKER_BYTES = 12  # for each token: its segment, position and sample


class Pieces(NamedTuple):
    """Stretches of samples, none longer than a row."""

    sample: Ints
    start: Ints
    length: Ints


def check_length(length: int, capacity: int, overflow: str, field: Field, slot: int, fix: str) -> None:
    if not length:
        raise field.error(slot, "it is empty, and would leave no trace in a packed row.\nLeave it out.")
    if length > capacity and overflow == "error":
        raise field.error(slot, f"length {length}, but a packed row holds {capacity}.\n{fix}")


def cut_into_pieces(track: Track, capacity: int, overflow: str, fix: str) -> Pieces:
    lengths = track.lengths
    for slot in (lengths.argmin(), (lengths > capacity).argmax()):
        check_length(int(lengths[slot]), capacity, overflow, track.field, int(slot), fix)
    counts = -(-lengths // capacity) if overflow == "split" else np.ones_like(lengths)
    sample, start = np.repeat(np.arange(len(lengths)), counts), runs(0, counts) * capacity
    return Pieces(sample, start, np.minimum(lengths[sample] - start, capacity))


class Placement:
    def __init__(self, lead: Track, pieces: Pieces, groups: Groups, capacity: int, rows: int | None) -> None:
        if rows is not None and len(groups) > rows:
            raise CollateError(
                f"the samples need {len(groups)} packed rows, but rows is {rows}.\n"
                "Raise rows, pass fewer samples, or use Pack.stream, which carries the rest over."
            )
        if len(groups) == len(groups.order):  # then what has an entry for each row has one for each piece
            groups = Groups(np.arange(len(groups)), groups.sizes)
        self._samples, self._tokens = len(lead.lengths), int(lead.lengths.sum())
        self._groups, self._shape = groups, (rows or len(groups), capacity)
        lead.field.spend(_MARKER_BYTES * math.prod(self._shape), None)
        self._sample, start, length = (each[groups.order] for each in pieces)
        before = offsets_of(length)
        self._place = before[:-1] - np.repeat(before[groups.offsets[:-1]], groups.sizes)  # of each piece in its row
        self._source = offsets_of(lead.lengths)[self._sample] + start
        # The block is a series of runs: each row's pieces, then its padding.
        gaps = capacity - np.diff(before[groups.offsets])
        gaps[-1] += (self._shape[0] - len(groups)) * capacity
        self._runs = np.insert(length, groups.offsets[1:], gaps)

    def _spread(self, values: Ints, padding: int, dtype: str = "int32") -> Array:
        """Each piece's value on all its tokens."""
        each = np.insert(values, self._groups.offsets[1:], padding).astype(dtype)
        return np.repeat(each, self._runs).reshape(self._shape)

    @cached_property
    def _index(self) -> Array:
        index = self._spread(self._source - self._place, self._tokens, "int64")
        index += np.arange(self._shape[1])
        return np.minimum(index, self._tokens, out=index).ravel()

    def packed(self, track: Track) -> Array:
        """A per-token field as `(rows, capacity, ...)`, on its `compute`."""
        shape = (*self._shape, *track.cells.shape[1:])
        track.field.spend(math.prod(shape) * info(track.dtype).itemsize, None)
        return track.compute.reshape(track.pick(self._index, track.lengths, filled=True).cells, shape)

    def segment_ids(self, output: Backend) -> Array:
        return output.from_host(self._spread(runs(1, self._groups.sizes), 0), 0)

    def positions(self, output: Backend, first: int = 0, dtype: str = "int32") -> Array:
        positions = self._spread(first - self._place, -self._shape[1], dtype)
        positions += np.arange(self._shape[1], dtype=dtype)
        return output.from_host(np.maximum(positions, 0, out=positions), 0)

    def sample_index(self, output: Backend) -> Array:
        return output.from_host(self._spread(self._sample, self._samples), 0)
