"""The rule of a flattened row's tokens. `CausalLM` chooses it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._base.errors import CollateError, located, require_axes
from ..batch_array import BatchArray, host_integers
from ..rule import Rule, Sibling
from ..sequences import Sequences
from .view import FlattenedView
from .write import FLAT_MARKS, Flattening, Spans


class FlattenedRule(Rule):
    """Joins a column of sequences into one row, and adds where each ends."""

    def __init__(self, flattening: Flattening, fill: int) -> None:
        super().__init__(None)
        self.flattening, self.fill = flattening, fill
        self.roles = ("values", *flattening.roles)

    def added_keys(self, key: Any) -> dict[str, Any]:
        return {role: role for role in self.roles[1:]}

    def write_values(self, column: Sequences, spans: Spans, fill: Any) -> Array:
        cells = column.cells
        require_axes(cells.ndim + 1)
        if self.flattening.has_filler:
            column.field.spend(spans.offsets.item(-1) * 8 * math.prod(cells.shape[1:]), None)
            with located(column.field.path):
                cells = self.flattening.with_filler(column.compute, cells, column.dtype, column.lengths, spans, fill)
        return column.deliver(cells[None, ...], None)

    def write_positions(self, spans: Spans, output: Backend, dtype: str) -> Array:
        first, starts = self.flattening.first_position, np.zeros(len(spans.sizes), np.int64)
        positions = HOST.take_runs(np.arange(first, first + spans.longest), starts, spans.sizes)[None]
        return output.from_host(positions) if dtype == "int64" else output.integers(positions)

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> FlattenedView:
        key, shape = FLAT_MARKS[0], BatchArray(value).shape[:2]
        offsets = host_integers(extras[key], key)
        if (
            offsets.ndim != 1
            or not len(offsets)
            or offsets[0]
            or (np.diff(offsets) < 0).any()
            or shape != (1, offsets[-1])
        ):
            raise CollateError(f"it does not describe tokens of shape {shape}.", path=(key,))
        lengths = np.diff(offsets)
        if self.flattening.has_filler:
            spans, lengths = lengths, host_integers(extras["seq_lengths"], "seq_lengths")
            if lengths.shape != spans.shape or (self.flattening.spans(lengths).sizes != spans).any():
                raise CollateError(f"it does not agree with {key}.", path=("seq_lengths",))
        return FlattenedView(value, extras, lengths, self.flattening, self.fill)
