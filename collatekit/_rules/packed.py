"""The rules of per-token fields that share rows: packed, or flattened into one. `Pack` and `CausalLM` choose them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray, host_integers
from .._arrays.fill import is_scalar
from .._arrays.packing import Packing
from .._arrays.sequences import lengths_of, with_cells
from .._backends import HOST, Array
from .._base.errors import CollateError, require_axes
from .._base.value import arguments_of
from .._columns.column import Column
from .._views.packed import FLAT_MARKS, FlattenedView, PackedView, Segments, document_marks
from .arrays import ArrayRule
from .pad import Pad
from .protocol import BatchedField, Rule


class PackedRule(ArrayRule):
    """Packs a field that has a `Pad`'s fill, dtype and shape. The first of a batch's fields adds the `marks`.

    `write` takes the `PackedLayout` that all the fields share.
    """

    def __init__(self, options: Pad, capacity: int, marks: Mapping[str, str] | None = None, **positions: Any) -> None:
        """`marks` has the key of each role. `positions` are `Packing`'s options for those."""
        super().__init__(options, options.fill)
        self.asked = dict(marks or {})
        self.roles = ("values", *self.asked)
        self.arrangement = Packing(capacity, options.fill, self.roles, **positions)

    def view(self, field: BatchedField) -> PackedView:
        names = [self.asked["segment_ids"], self.asked["sample_index"]]
        shape = BatchArray(field.value).shape[:2]
        segments = Segments(field.extras["segment_ids"], field.extras["sample_index"], shape, names)
        return PackedView(field.value, field.extras, segments)


class FlattenedRule(Rule):
    """Joins a column of sequences into one row, and adds where each ends."""

    def __init__(self, seq_idx: bool, first_position: int) -> None:
        super().__init__(None)
        self.first_position = first_position
        self.seq_idx = seq_idx
        self.roles = ("values", *FLAT_MARKS, *(["seq_idx"] if seq_idx else []))

    def added_keys(self, key: Any) -> dict[str, Any]:
        return {role: role for role in self.roles[1:]}

    def write_values(self, column: Column) -> Array:
        column = with_cells(column)
        require_axes(column.flat.ndim + 1)
        return column.deliver(column.flat[None, ...], None)

    def write_positions(self, column: Column) -> Array:
        lengths = lengths_of(column)
        longest = np.arange(self.first_position, self.first_position + lengths.max())
        positions = HOST.take_runs(longest, np.zeros_like(lengths), lengths)[None]
        return column.output.from_host(positions) if column.dtype == "int64" else column.output.integers(positions)

    def write_marks(self, column: Column) -> dict[str, Any]:
        return document_marks(lengths_of(column), column.output, self.seq_idx)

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
        return FlattenedView(field.value, field.extras, offsets)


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
