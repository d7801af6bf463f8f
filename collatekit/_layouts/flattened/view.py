"""The views of per-token fields in a flattened batch, whose single row holds all documents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._backends import Array
from ..._base.errors import CollateError
from ..._base.offsets import Ints, offsets_of, runs
from ..batch_array import BatchArray
from ..blocks import Blocks
from ..fill import fill_array
from ..like import Like, fill_of, own_lengths
from ..packed.view import TokenView, require_token_axis, shortfall_of
from ..view import FieldView, Taken
from .write import FLAT_MARKS, Flattening


class FlattenedView(TokenView):
    """The view of one row that holds all documents. `samples` and `take` take indices of documents."""

    def __init__(self, value: Any, marks: dict[str, Any], lengths: Ints, flattening: Flattening, fill: Any = 0) -> None:
        """Take `fill` as `Flattening.with_filler` does."""
        self.starts = flattening.spans(lengths).offsets
        super().__init__(value, (1, int(self.starts[-1])))
        self.marks, self.lengths, self.flattening, self.fill = marks, lengths, flattening, fill
        self.count = len(lengths)

    def samples(self, rows: Sequence[int]) -> list[Any]:
        starts, lengths = self.starts.tolist(), self.lengths.tolist()
        return self.values.pieces((0, slice(starts[row], starts[row] + lengths[row])) for row in rows)

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        picked = list(rows)
        lengths = self.lengths[picked]
        return self._batch(self.values.select_runs(self.starts[picked], lengths, 1), lengths)

    def join(self, views: Sequence[FlattenedView]) -> Taken:
        blocks = Blocks([view.values for view in views])
        blocks.require_shapes([1], "Only the number of tokens may differ.")
        compute, arrays = blocks.compute, blocks.arrays
        self.values.spend(sum([array.shape[1] for array in arrays]), 1)
        if self.flattening.has_filler:
            real = [compute.integers(runs(view.starts[:-1], view.lengths)) for view in views]
            arrays = [compute.take(array, index, 1) for array, index in zip(arrays, real, strict=True)]
        return self._batch(compute.concat(arrays, 1), np.concatenate([view.lengths for view in views]))

    def _batch(self, row: Array, lengths: Ints) -> Taken:
        values, spans = self.values, self.flattening.spans(lengths)
        if self.flattening.has_filler:
            cells = self.flattening.with_filler(values.compute, row[0, ...], values.dtype, lengths, spans, self.fill)
            row = cells[None, ...]
        if not self.marks:
            return values.deliver(row), {}
        output = BatchArray(self.marks[FLAT_MARKS[0]]).output
        return values.deliver(row), self.flattening.marks(lengths, spans, output)

    def valid_mask(self) -> Array:
        return runs(-self.lengths, np.diff(self.starts))[None] < 0

    def with_fill(self, value: Any, fill: Any) -> FieldView:
        return FlattenedView(value, {}, self.lengths, self.flattening, fill)

    def follower(self, value: Any, like: Like | None) -> FieldView:
        require_token_axis(like)
        fill = fill_of(like) or 0
        if like is None or like.lengths is None:
            return self.with_fill(value, fill)
        led = self.lengths[:, None]
        return _OwnLengthsView(value, self, own_lengths(like.lengths, lambda: led, led.shape)[:, 0], fill)


class _OwnLengthsView(TokenView):
    """An output of a flattened row with lengths of its own.

    If it is as wide as their sum, the documents' entries lie end to end. Otherwise each begins where its document does.
    """

    def __init__(self, value: Any, leader: FlattenedView, lengths: Ints, fill: Any) -> None:
        self.leader, self.lengths, self.fill, self.count = leader, lengths, fill, len(lengths)
        self.shortfall: int | None = None  # how much narrower than the tokens it is; None if it lies end to end
        self.starts, width = offsets_of(lengths), int(lengths.sum())
        if BatchArray(value).shape[1:2] != (width,):
            self.starts, tokens = leader.starts, int(leader.starts[-1])
            self.shortfall = shortfall_of(value, tokens, leader.lengths, lengths)
            width = tokens - self.shortfall
        super().__init__(value, (1, width))

    def samples(self, rows: Sequence[int]) -> list[Any]:
        starts, lengths = self.starts.tolist(), self.lengths.tolist()
        return self.values.pieces((0, slice(starts[row], starts[row] + lengths[row])) for row in rows)

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        picked = list(rows)
        entries = self.values.select_runs(self.starts[picked], self.lengths[picked], 1)
        return self._laid_out(entries, self.lengths[picked], self.leader.lengths[picked], self.shortfall)

    def join(self, views: Sequence[_OwnLengthsView]) -> Taken:
        Blocks([view.values for view in views]).require_shapes([1], "Only the number of tokens may differ.")
        entries = [view.values.select_runs(view.starts[:-1], view.lengths, 1) for view in views]
        lengths = np.concatenate([view.lengths for view in views])
        token_counts = np.concatenate([view.leader.lengths for view in views])
        shortfall = min([view.shortfall for view in views if view.shortfall is not None], default=None)
        return self._laid_out(self.values.compute.concat(entries, 1), lengths, token_counts, shortfall)

    def _laid_out(self, entries: Array, lengths: Ints, token_counts: Ints, shortfall: int | None) -> Taken:
        """Return the output for a batch of these documents, given their entries end to end."""
        values, compute = self.values, self.values.compute
        if shortfall is None:
            return values.deliver(entries), {}
        if (lengths > np.maximum(token_counts - shortfall, 0)).any():
            raise CollateError("its entries lie end to end in some batches, and at their tokens in others.")
        starts, total = self.leader.flattening.spans(token_counts).offsets, entries.shape[1]
        index = np.full(max(starts[-1] - shortfall, 0), total)
        index[runs(starts[:-1], lengths)] = np.arange(total)
        shape = (1, 1, *entries.shape[2:])
        with compute.scope():
            filler = compute.xp.broadcast_to(fill_array(self.fill, values.dtype, compute, shape), shape)
        return values.deliver(compute.take(compute.concat([entries, filler], 1), compute.integers(index), 1)), {}
