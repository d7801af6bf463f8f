"""The loop of `map`: read a buffer, plan its batches, and run each when its first sample's result is due."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import CollateError, blames_a_sample, name_sample, renumber
from .._base.offsets import Ints
from .._base.row_counts import RowCounts, fit_rows
from .._batches.view import BatchView, find_leader
from .._layouts.view import FieldView
from .._planning.budget import Sizes, as_size, checked_size
from .batching import BySize, InOrder, Limits
from .outputs import Outputs, read_leaders
from .reading import Buffer

_LARGEST = 1e100  # of a size, so that costs stay finite


class Collating(NamedTuple):
    """What `map` needs of a collator."""

    edit: Callable[[Any, int], Any] | None  # takes a sample and its number
    skips_none: bool
    count_positions: Callable[[Sequence[Any]], Ints]  # the default size. It raises for samples that disagree.
    costs_sum: bool  # whether a batch has no padding that sorting would save
    collate: Callable[[list[Any]], Any]  # takes edited samples
    row_counts: RowCounts  # what filler rows bring a batch's samples up to
    find_leader: Callable[[Any, Any], FieldView | None]  # the field of a batch that a value of `like=` names
    open: Callable[[Any], BatchView] | None  # None if a batch has a row for each sample
    restore: Callable[[Any], Any]  # gives a value of `like=` the name that the rules know


@dataclass
class Run:
    """One call of `map`. Only `buffer` samples, and their results, are held at a time."""

    collating: Collating
    function: Callable[[Any], Any]
    size: Callable[[Any], Any] | None
    limits: Limits
    like: Any
    names: list[Any]  # all parts of `like` that may name a field
    buffer: int
    advance: Callable[[int], Any] = int  # is told of each number of finished samples
    _parts: int | None = None  # of each size. Without a budget, the first sample's size tells.

    def results(self, source: Iterator[Any]) -> Iterator[Any]:
        start = 0
        while (buffer := Buffer(source, start, self.buffer)).samples or buffer.error:
            is_last = len(buffer.samples) < self.buffer
            yield from self._results_in(buffer)
            if buffer.error is not None:
                raise buffer.error
            if is_last:
                return
            start += self.buffer

    def _results_in(self, buffer: Buffer) -> Iterator[Any]:
        if self.collating.edit is not None:
            buffer.samples[:] = buffer.apply(self.collating.edit)
        rows, sizes = self._measure(buffer)
        batches = (InOrder if self.collating.costs_sum else BySize)(rows, sizes, self.limits)
        done: dict[int, Any] = {}  # the results that wait for their turn
        if self.collating.skips_none:
            done = {row: None for row, sample in enumerate(buffer.samples) if sample is None}
        self.advance(len(done))
        for row, _ in enumerate(buffer.samples):  # the list ends early if a batch finds a bad sample
            if row not in done and not self._run_batch(buffer, batches, row, done):
                return
            yield done.pop(row)

    def _measure(self, buffer: Buffer) -> tuple[Ints, Sizes]:
        """Return the rows of the samples that are not skipped, and their sizes."""
        sizes = buffer.apply(self._size_of) if self.size else None
        samples, rows = buffer.samples, np.arange(len(buffer.samples))
        if self.collating.skips_none:
            rows = np.flatnonzero([sample is not None for sample in samples])
            samples = [samples[row] for row in rows.tolist()]
        if not samples:
            return rows, np.zeros((0, 1))
        if sizes is None:
            return rows, np.maximum(self._count_positions(samples), 1.0)[:, None]
        # A None that is not skipped has no size, and goes on to the collator for its error.
        nothing = (0,) * (self._parts or 1)
        return rows, np.array([sizes[row] or nothing for row in rows.tolist()], np.float64)

    def _size_of(self, sample: Any, number: int) -> tuple[float, ...] | None:
        if sample is None or self.size is None:
            return None
        try:
            size = as_size(self.size(sample))
        except Exception as error:
            error.add_note(f"Raised by size(sample) for sample {number}.")
            raise
        if self._parts is None:
            self._parts = len(self.limits.budget or np.atleast_1d(size)) or 1
        return tuple([min(part, _LARGEST) for part in checked_size(size, self._parts, number)])

    def _count_positions(self, samples: Sequence[Any]) -> Ints:
        """Return the default sizes. A sample that the collator will refuse gets 0."""
        try:
            return self.collating.count_positions(samples)
        except CollateError:
            if len(samples) == 1:
                return np.zeros(1, np.int64)
        half = len(samples) // 2
        return np.concatenate([self._count_positions(samples[:half]), self._count_positions(samples[half:])])

    def _run_batch(self, buffer: Buffer, batches: BySize | InOrder, first: int, done: dict[int, Any]) -> bool:
        """Add the results of the batch with this row to `done`. Return False if that row's own sample is bad."""
        rows = batches.take(first)
        while True:
            if rows[-1] >= len(buffer.samples):
                rows = [row for row in rows if row < len(buffer.samples)]
            if not rows:
                return False
            numbers = [buffer.start + row for row in rows]
            try:
                batch, outputs = self._collate([buffer.samples[row] for row in rows], numbers)
                break
            except CollateError as error:
                if len(rows) > 1 and not blames_a_sample(error):
                    # Its packed rows, a joined field's length or max_bytes may have no room for so many.
                    kept = len(rows) - len(rows) // 8 - 1
                    batches.put_back(rows[kept:])
                    rows = rows[:kept]
                    continue
                name_sample(error, 0)
                renumber(error, numbers)
                buffer.end_at(rows[numbers.index(error.sample) if error.sample in numbers else 0], error)
        done.update(zip(rows, self._call(batch, outputs, numbers), strict=True))
        self.advance(len(rows))
        return True

    def _collate(self, samples: list[Any], numbers: list[int]) -> tuple[Any, Outputs]:
        collating, count = self.collating, len(samples)
        try:
            batch = collating.collate(samples)
        except Exception as error:
            if not isinstance(error, CollateError):  # from a callable rule
                error.add_note(f"Raised while collating {_spell(numbers)}.")
            raise
        rows, has_pairs = fit_rows(collating.row_counts, count) or count, False
        find = partial(collating.find_leader, batch)
        if collating.open is not None:
            _require_rows(view := collating.open(batch), count, rows)
            find, has_pairs = partial(find_leader, find=view.field_view), view.has_pairs
        return batch, Outputs(count, rows, read_leaders(self.names, collating.restore, find), has_pairs)

    def _call(self, batch: Any, outputs: Outputs, numbers: list[int]) -> list[Any]:
        try:
            found = self.function(batch)
        except Exception as error:
            error.add_note(f"Raised by the function for the batch of {_spell(numbers)}.")
            raise
        try:
            return outputs.split(found, self.like)
        except CollateError as error:
            renumber(error, numbers)
            error.add_note(f"It is in what the function returned for the batch of {_spell(numbers)}.")
            raise


def _require_rows(view: BatchView, count: int, rows: int) -> None:
    """Raise unless an output with so many rows is sure to have one for each of the batch's `count` samples."""
    segments = view.segments
    if segments is not None and len(segments.index) == count > 1 and not segments.rows_are_samples:
        raise CollateError("an output with an entry for each packed row would look like one for each sample.")
    if view.sample_count not in (None, rows):
        raise CollateError(
            f"the batch counts {view.sample_count} documents or rows for it, so nothing tells which outputs are its "
            "own.\nPass each document as a sample, or use pack=."
        )


def _spell(numbers: list[int]) -> str:
    return f"sample {numbers[0]}" if len(numbers) == 1 else f"samples {numbers}"
