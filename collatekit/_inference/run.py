"""The loop of `map`: read a buffer, plan its batches, and run each when its first sample's result is due."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import CollateError, blames_a_sample, name_sample, renumber
from .._base.row_counts import RowCounts, fit_rows
from .._batches.view import BatchView, find_leader
from .._layouts.view import FieldView
from .batching import BySize, InOrder, Limits
from .outputs import BY_CHANCE, Outputs, read_leaders
from .reading import Buffer
from .sizes import CountPositions, Measured, OwnSize, default_sizes


class Collating(NamedTuple):
    """What `map` needs of a collator."""

    edit: Callable[[Any, int], Any] | None  # takes a sample and its number
    skips_none: bool
    count_positions: CountPositions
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
    size: OwnSize | None
    limits: Limits
    like: Any
    names: list[Any]  # all parts of `like` that may name a field
    buffer: int
    advance: Callable[[int], Any] = int  # is told of each number of finished samples
    may_cut_by_row: bool = True  # False once the function's outputs are seen to all follow fields

    def results(self, source: Iterator[Any]) -> Iterator[Any]:
        start = 0
        while (buffer := Buffer(source, start, self.buffer, self.collating.edit)).samples or buffer.error:
            is_last = len(buffer.samples) < self.buffer
            yield from self._results_in(buffer)
            if buffer.error is not None:
                raise buffer.error
            if is_last:
                return
            start += self.buffer

    def _results_in(self, buffer: Buffer) -> Iterator[Any]:
        batches = (InOrder if self.collating.costs_sum else BySize)(self._measure(buffer), self.limits)
        done: dict[int, Any] = {}  # the results that wait for their turn
        if self.collating.skips_none:
            done = {row: None for row, sample in enumerate(buffer.samples) if sample is None}
        self.advance(len(done))
        for row, _ in enumerate(buffer.samples):  # the list ends early if a batch finds a bad sample
            if row not in done and not self._run_batch(buffer, batches, row, done):
                return
            yield done.pop(row)

    def _measure(self, buffer: Buffer) -> Measured:
        sizes = buffer.apply(self.size) if self.size else []
        samples, rows = buffer.samples, np.arange(len(buffer.samples))
        if self.collating.skips_none:
            rows = np.flatnonzero([sample is not None for sample in samples])
            samples = [samples[row] for row in rows.tolist()]
        if not samples:
            return Measured(rows, np.zeros((0, 1)))
        if self.size:
            return self.size.measured(rows, sizes)
        return default_sizes(self.collating.count_positions, rows, samples)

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
        rows = fit_rows(collating.row_counts, count) or count
        if collating.open is None:
            find = partial(collating.find_leader, batch)
            return batch, Outputs(count, rows, read_leaders(self.names, collating.restore, find))
        view = collating.open(batch)
        _require_one_row_each(view, rows)
        could_mislead = count > 1 and any([leaf.view.has_other_entries(rows) for leaf in view.leaves])
        if could_mislead and self.may_cut_by_row:  # a smaller batch settles it
            raise CollateError(BY_CHANCE)
        leaders = read_leaders(self.names, collating.restore, partial(find_leader, find=view.field_view))
        return batch, Outputs(count, rows, leaders, view.has_pairs, could_mislead)

    def _call(self, batch: Any, outputs: Outputs, numbers: list[int]) -> list[Any]:
        try:
            found = self.function(batch)
        except Exception as error:
            error.add_note(f"Raised by the function for the batch of {_spell(numbers)}.")
            raise
        try:
            results = outputs.split(found, self.like)
        except CollateError as error:
            renumber(error, numbers)
            error.add_note(f"It is in what the function returned for the batch of {_spell(numbers)}.")
            raise
        self.may_cut_by_row = outputs.has_cut_by_row
        return results


def _require_one_row_each(view: BatchView, rows: int) -> None:
    if view.sample_count not in (None, rows):
        raise CollateError(
            f"the batch counts {view.sample_count} documents or rows for it, so nothing tells which outputs are its "
            "own.\nPass each document as a sample, or use pack=."
        )


def _spell(numbers: list[int]) -> str:
    return f"sample {numbers[0]}" if len(numbers) == 1 else f"samples {numbers}"
