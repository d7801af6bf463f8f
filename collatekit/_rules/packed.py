"""The rules of per-token fields that share rows: packed, or flattened into one. `Pack` and `CausalLM` choose them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray, host_integers
from .._arrays.fill import is_scalar
from .._arrays.flattening import FLAT_MARKS, Flattening
from .._arrays.packing import Packing
from .._arrays.sequences import lengths_of, with_cells
from .._backends import HOST, Array, Backend
from .._base.errors import CollateError, located, require_axes
from .._base.offsets import Ints
from .._base.value import arguments_of
from .._columns.column import Column
from .._views.flattened import FlattenedView
from .._views.packed import PackedView, Segments
from .arrays import ArrayRule
from .pad import Pad
from .protocol import BatchedField, Rule


class PackedRule(ArrayRule):
    """Packs a field that has a `Pad`'s fill, dtype and shape. The first of a batch's fields adds the `marks`.

    `write` takes the `PackedLayout` that all the fields share.
    """

    def __init__(
        self,
        options: Pad,
        capacity: int,
        align: int,
        wraps: bool,
        marks: Mapping[str, str] | None = None,
        **positions: Any,
    ) -> None:
        """`marks` has the key of each role. `positions` are `Packing`'s options for those."""
        super().__init__(options, options.fill)
        self.asked = dict(marks or {})
        self.roles = ("values", *self.asked)
        self.align, self.wraps = align, wraps
        self.arrangement = Packing(capacity, options.fill, self.roles, align, **positions)

    def segments_of(self, values: Any, marks: Mapping[str, Any]) -> Segments:
        names, shape = [self.asked["segment_ids"], self.asked["sample_index"]], BatchArray(values).shape[:2]
        return Segments(marks["segment_ids"], marks["sample_index"], shape, names, self.align, self.wraps)

    def view(self, field: BatchedField) -> PackedView:
        return PackedView(field.value, field.extras, self.segments_of(field.value, field.extras))


class FlattenedRule(Rule):
    """Joins a column of sequences into one row, and adds where each ends."""

    def __init__(self, flattening: Flattening, fill: int) -> None:
        super().__init__(None)
        self.flattening, self.fill = flattening, fill
        self.roles = ("values", *flattening.roles)

    def added_keys(self, key: Any) -> dict[str, Any]:
        return {role: role for role in self.roles[1:]}

    def write_values(self, column: Column, fill: Any) -> Array:
        column = with_cells(column)
        cells = column.flat
        require_axes(cells.ndim + 1)
        if self.flattening.has_filler:
            lengths = lengths_of(column)
            column.field.spend(int(self.flattening.spans(lengths).sum()) * 8 * math.prod(cells.shape[1:]), None)
            with located(column.field.path):
                cells = self.flattening.with_filler(column.compute, cells, column.dtype, lengths, fill)
        return column.deliver(cells[None, ...], None)

    def write_positions(self, lengths: Ints, output: Backend, dtype: str) -> Array:
        spans, first = self.flattening.spans(lengths), self.flattening.first_position
        positions = HOST.take_runs(np.arange(first, first + spans.item(spans.argmax())), spans * 0, spans)[None]
        return output.from_host(positions) if dtype == "int64" else output.integers(positions)

    def view(self, field: BatchedField) -> FlattenedView:
        key, shape = FLAT_MARKS[0], BatchArray(field.value).shape[:2]
        offsets = host_integers(field.extras[key], key)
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
            spans, lengths = lengths, host_integers(field.extras["seq_lengths"], "seq_lengths")
            if lengths.shape != spans.shape or (self.flattening.spans(lengths) != spans).any():
                raise CollateError(f"it does not agree with {key}.", path=("seq_lengths",))
        return FlattenedView(field.value, field.extras, lengths, self.flattening, self.fill)


def padded_options(rules: Any) -> dict[Any, Pad]:
    """The options of the fields that these rules pad, by key."""
    found = rules.items() if type(rules) is dict else ()
    return {key: rule.options for key, rule in found if isinstance(rule, Rule) and rule.pads}


def check_token_options(key: Any, options: Pad) -> None:
    """A per-token field takes its layout from the batch's tokens."""
    extra = sorted(set(arguments_of(options)) - {"fill", "dtype", "shape", "optional", "like"})
    if extra or not is_scalar(options.fill):
        raise CollateError(
            f"a per-token field is laid out with the tokens, so its Pad takes no {', '.join(extra) or 'array fill'}.\n"
            "It takes a scalar fill, dtype=, shape=, like= and optional=.",
            path=(key,),
        )
