"""From the samples' lengths to the pieces that packed rows hold."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from .._base.errors import CollateError
from .._base.offsets import Ints, offsets_of, round_up, runs
from .._base.options import choice, optional_integer
from .._base.row_counts import RowCounts, fit_rows, spell_limit
from .._columns.field import Field
from .._layouts.packed.write import PackedLayout
from .bins import Groups, group

PackStrategy = Literal["best_fit", "first_fit", "sequential", "wrap"]
Overflow = Literal["error", "truncate", "split"]


class Pieces(NamedTuple):
    """Stretches of samples, none longer than a row."""

    sample: Ints
    start: Ints
    length: Ints


Plan = tuple[Pieces, Groups]  # and the rows that they go to


class Parts(NamedTuple):
    """The documents of samples that may hold several, in their order."""

    sample: Ints
    length: Ints


class Packer(NamedTuple):
    """The options of packing. `fix` is what to advise for a sample that is too long."""

    capacity: int
    strategy: str
    overflow: str
    max_segments: int | None
    align: int
    fix: str

    @property
    def wraps(self) -> bool:
        return self.strategy == "wrap"

    def check_length(self, length: int, field: Field, row: int) -> None:
        if not length:
            raise field.error(row, "it is empty, and would leave no trace in a packed row.\nLeave it out.")
        if length > self.capacity and self.overflow == "error" and not self.wraps:
            raise field.error(row, f"length {length}, but a packed row holds {self.capacity}.\n{self.fix}")

    def spans(self, lengths: Ints, parts: Parts | None) -> Ints:
        """Return the tokens that each sample takes in a row, with its documents' alignment."""
        if parts is None:
            return lengths
        spans = np.zeros_like(lengths)
        np.add.at(spans, parts.sample, round_up(parts.length, self.align))
        return spans

    def plan(
        self, lengths: Ints, field: Field, rows: RowCounts, parts: Parts | None = None, chosen: Plan | None = None
    ) -> PackedLayout:
        """Return the layout of the packed rows. A sample's documents stay side by side, each a piece of its own.

        `rows` are the numbers of rows that it may have. A stream has assigned the rows already, and passes `chosen`.
        """
        if parts is None and self.align > 1 and chosen is None:
            parts = Parts(np.arange(len(lengths)), lengths)
        if parts is not None:
            parts = Parts(*[each[parts.length > 0] for each in parts])
        spans = self.spans(lengths, parts)
        layout = lay_out(*(chosen or self._choose(spans, field)), rows)
        return layout if parts is None else _by_document(layout, parts, lengths, spans, self.align)

    def _choose(self, spans: Ints, field: Field) -> Plan:
        """Check the lengths, cut the samples that are too long, and assign the pieces to rows."""
        too_long = spans > self.capacity
        for row in spans.argmin(), too_long.argmax():
            self.check_length(spans.item(row), field, int(row))
        if self.wraps:
            return _wrapped(spans, self.capacity)
        pieces = (
            self._cut(spans) if too_long.any() else Pieces(np.arange(len(spans)), np.zeros(len(spans), np.int64), spans)
        )
        return pieces, group(pieces.length, self.capacity, self.strategy, self.max_segments)

    def _cut(self, lengths: Ints) -> Pieces:
        """Split or truncate the samples into pieces of at most one row."""
        counts = -(-lengths // self.capacity) if self.overflow == "split" else np.ones_like(lengths)
        sample, start = np.repeat(np.arange(len(lengths)), counts), runs(0, counts) * self.capacity
        return Pieces(sample, start, np.minimum(lengths[sample] - start, self.capacity))


def check_choices(strategy: Any, overflow: Any) -> None:
    choice("overflow", overflow, *get_args(Overflow))
    choice("strategy", strategy, *get_args(PackStrategy))


def checked_packer(capacity: int, strategy: Any, overflow: Any, max_segments: Any, align: Any, fix: str) -> Packer:
    check_choices(strategy, overflow)
    max_segments = optional_integer("max_segments", max_segments, 1)
    if strategy == "wrap" and max_segments is not None:
        raise CollateError("strategy='wrap' fills every row, so it takes no max_segments.")
    align = optional_integer("align", align, 1, 2**31) or 1
    if capacity % align:
        raise CollateError(f"a packed row of {capacity} is no multiple of align={align}.\nChange one of them.")
    return Packer(capacity, strategy, overflow, max_segments, align, fix)


def _wrapped(lengths: Ints, capacity: int) -> tuple[Pieces, Groups]:
    """Lay the samples end to end, and cut them wherever a row ends."""
    offsets = offsets_of(lengths)
    capacity = min(capacity, offsets.item(-1))
    first_rows = offsets[:-1] // capacity
    counts = (offsets[1:] - 1) // capacity - first_rows + 1
    sample, row = np.repeat(np.arange(len(lengths)), counts), runs(first_rows, counts)
    starts, stops = np.maximum(offsets[sample], row * capacity), np.minimum(offsets[sample + 1], (row + 1) * capacity)
    return Pieces(sample, starts - offsets[sample], stops - starts), Groups(np.arange(len(row)), np.bincount(row))


def _by_document(layout: PackedLayout, parts: Parts, lengths: Ints, spans: Ints, align: int) -> PackedLayout:
    """Turn a layout of samples, alignment padding included, into a layout of their documents without it."""
    part_starts = offsets_of(round_up(parts.length, align))  # of the documents, among all tokens and filler
    lows = offsets_of(spans)[layout.sample] + layout.start
    highs = lows + layout.length
    firsts = np.searchsorted(part_starts, lows, side="right") - 1
    counts = np.searchsorted(part_starts, highs) - firsts
    part = runs(firsts, counts)
    starts = np.maximum(lows.repeat(counts) - part_starts[part], 0)
    stops = np.minimum(highs.repeat(counts) - part_starts[part], parts.length[part])
    sample = parts.sample[part]
    within_sample = offsets_of(parts.length)[part] - offsets_of(lengths)[sample]
    sizes = np.add.reduceat(counts, offsets_of(layout.sizes)[:-1])
    return PackedLayout(sample, within_sample + starts, stops - starts, sizes, layout.row_count)


def lay_out(pieces: Pieces, groups: Groups, rows: RowCounts) -> PackedLayout:
    """Return the layout that has the pieces in the rows that `groups` assigns."""
    used = len(groups)
    if (row_count := fit_rows(rows, used)) is None:
        raise CollateError(
            f"the samples need {used} packed rows, but {spell_limit(rows)}.\n"
            "Raise rows, pass fewer samples, or use Pack.stream, which carries the rest over."
        )
    # With one piece in each row they keep their order, so that what has an entry for each row has one for each piece.
    order = np.arange(used) if used == len(groups.order) else groups.order
    return PackedLayout(pieces.sample[order], pieces.start[order], pieces.length[order], groups.sizes, row_count)
