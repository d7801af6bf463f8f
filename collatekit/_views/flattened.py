"""A per-token field of a flattened batch, read back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray
from .._arrays.blocks import Blocks
from .._arrays.flattening import FLAT_MARKS, Flattening
from .._backends import Array
from .._base.errors import CollateError
from .._base.offsets import Ints, offsets_of, runs
from .field import FieldView, Taken
from .like import Like, own_lengths
from .packed import TokenView, require_token_axis


class FlattenedView(TokenView):
    """One row that holds all documents, which are what `samples` and `take` count."""

    def __init__(self, value: Any, marks: dict[str, Any], lengths: Ints, flattening: Flattening, fill: Any = 0) -> None:
        """`fill` is as `Flattening.with_filler` takes it."""
        self.starts = offsets_of(flattening.spans(lengths))
        super().__init__(value, (1, int(self.starts[-1])))
        self.marks, self.lengths, self.flattening, self.fill = marks, lengths, flattening, fill
        self.count = len(lengths)

    def samples(self, rows: Sequence[int]) -> list[Any]:
        starts, lengths = self.starts.tolist(), self.lengths.tolist()
        return self.values.pieces((0, slice(starts[row], starts[row] + lengths[row])) for row in rows)

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        picked = list(rows)
        lengths = self.lengths[picked]
        return self._batch(self.values.select(runs(self.starts[picked], lengths), 1), lengths)

    def join(self, views: Sequence[FlattenedView]) -> Taken:
        blocks = Blocks([view.values for view in views])
        blocks.require_shapes([1], "Only the number of tokens may differ.")
        compute, arrays = blocks.compute, blocks.arrays
        if self.flattening.has_filler:
            real = [compute.integers(runs(view.starts[:-1], view.lengths)) for view in views]
            arrays = [compute.take(array, index, 1) for array, index in zip(arrays, real, strict=True)]
        return self._batch(compute.concat(arrays, 1), np.concatenate([view.lengths for view in views]))

    def _batch(self, row: Array, lengths: Ints) -> Taken:
        values = self.values
        if self.flattening.has_filler:
            row = self.flattening.with_filler(values.compute, row[0, ...], values.dtype, lengths, self.fill)[None, ...]
        marks = self.flattening.marks(lengths, BatchArray(self.marks[FLAT_MARKS[0]]).output) if self.marks else {}
        return values.deliver(row), marks

    def valid_mask(self) -> Array:
        return runs(-self.lengths, np.diff(self.starts))[None] < 0

    def with_fill(self, value: Any, fill: Any) -> FieldView:
        return FlattenedView(value, {}, self.lengths, self.flattening, fill)

    def follower(self, value: Any, like: Like | None) -> FieldView:
        require_token_axis(like)
        if like is None or like.lengths is None:
            return self.with_fill(value, like.fill if like else 0)
        if self.flattening.has_filler:
            raise CollateError(
                "an output of a row with filler has an entry for each token.\nLeave Like's lengths= out."
            )
        led = self.lengths[:, None]
        return FlattenedView(value, {}, own_lengths(like.lengths, lambda: led, led.shape)[:, 0], self.flattening)
