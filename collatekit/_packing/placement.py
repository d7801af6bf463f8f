"""Where each token of each sample goes in packed rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._arrays.field import Field
from .._arrays.padding import Padding
from .._arrays.width import PadSpec, Width
from .._backends import HOST, Array, Backend
from .._backends.layout import Ints, offsets_of, runs
from .._collator.tracks import Track
from .._errors import CollateError
from .plan import Groups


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
        self._field, self._samples, self._groups = lead.field, len(lead.lengths), groups
        self._pieces = Pieces(*(each[groups.order] for each in pieces))
        self._index = runs(offsets_of(lead.lengths)[self._pieces.sample] + self._pieces.start, self._pieces.length)
        self._filled = np.zeros(rows or len(groups), np.int64)
        self._filled[: len(groups)] = np.add.reduceat(self._pieces.length, groups.offsets[:-1])
        self._padding = Padding(lead.field, self._filled[:, None], PadSpec(widths=(Width(length=capacity),)))

    def packed(self, track: Track) -> Array:
        """A per-token field as `(rows, capacity, ...)`, on its `work`."""
        return track.pick(self._index, self._filled).padded(self._padding)

    def _numbers(self, cells: Array, fill: int, home: Backend) -> Array:
        track = Track(self._field, HOST, home, HOST.dtype_name(cells.dtype), cells, self._filled, fill)
        return track.deliver(track.padded(self._padding))

    def segment_ids(self, home: Backend) -> Array:
        return self._numbers(np.repeat(runs(1, self._groups.sizes).astype(np.int32), self._pieces.length), 0, home)

    def positions(self, home: Backend, first: int = 0, dtype: str = "int32") -> Array:
        return self._numbers(runs(first, self._pieces.length, dtype), 0, home)

    def sample_index(self, home: Backend) -> Array:
        cells = np.repeat(self._pieces.sample.astype(np.int32), self._pieces.length)
        return self._numbers(cells, self._samples, home)
