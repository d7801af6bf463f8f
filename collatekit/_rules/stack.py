"""The Stack rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .. import _native
from .._arrays.fill import normalize_fill
from .._arrays.functions import Padded
from .._arrays.stacking import STACKING, Stacking
from .._arrays.without_core import stack_plain
from .._backends.compiler import uncompiled
from .._base.errors import CollateError
from .._base.options import integer
from .._columns.field import Field
from .._views.field import FieldView, StackedView
from .arrays import ArrayOptions, ArrayRule, read_carried_mask
from .protocol import BatchedField, CompiledStep, Place, Rule, rule_for


@dataclass(frozen=True, repr=False, eq=False)
class Stack(ArrayOptions):
    """Stack samples of one shape.

    Args:
        axis: The place of the batch axis.
        fill: What a sample that lacks the field gets.
        mask: Add a `(B,)` mask that is True where a sample has the field: True, or the name of its key.
        dtype: Convert to this dtype, given by name or as any library's.
        shape: The shape that every sample must have.
        optional: A sample may lack the field or have None. Needs `fill` or `mask`.

    Examples:
        >>> ck.collate([{"y": 3}, {}], {"y": ck.Stack(fill=-1, optional=True)})
        {'y': array([ 3, -1])}
    """

    axis: int = 0
    _: KW_ONLY
    fill: Any = None
    mask: bool | str = False

    @uncompiled
    def __post_init__(self) -> None:
        self._normalize(["mask"])
        self._set(axis=integer("axis", self.axis), fill=None if self.fill is None else normalize_fill(self.fill))
        if self.optional and self.fill is None and not self.mask:
            raise CollateError(
                "Stack(optional=True) would invent a zero for an absent value.\nGive it fill= or mask=True."
            )


class StackRule(ArrayRule):
    bundle = Padded

    def __init__(self, options: Stack) -> None:
        super().__init__(options, 0 if options.fill is None else options.fill, ["mask"])
        self.layout = ("stacked", options.axis)
        self.is_plain = self.takes_as_is and options.axis == 0 and not options.mask
        self.rows_first = options.axis == 0

    def arrange(self, place: Place, roles: Sequence[str]) -> Stacking:
        return Stacking(self.options.axis, self.fill, [role for role in roles if role != "extent"])

    def collate(self, field: Field, extent: None) -> list[Any]:
        if not _native.core and self.is_plain and (arrays := stack_plain(field)):
            return arrays
        arrays = self.arrangement.write(self.read(field))
        return [*arrays, field.rows] if "extent" in self.roles else arrays  # all that a carried mask needs

    def compile(self, field: Field) -> CompiledStep | None:
        return None if "extent" in self.roles else super().compile(field)

    def carried_mask_rule(self) -> Rule:
        return _CarriedMask(self.options)

    def view(self, field: BatchedField) -> FieldView:
        return StackedView(field.value, self.options.axis, field.extras)


class _CarriedMask(Rule):
    """One flag for each sample. Where the field is absent, it is False whatever the sample says."""

    def collate(self, field: Field, extent: Sequence[int]) -> list[Any]:
        rows = set(extent)
        field = field.with_values([mask if row in rows else None for row, mask in enumerate(field.values)])
        return STACKING.write(read_carried_mask(field, np.zeros((field.row_count, 0), np.int64), rows))


rule_for.register(Stack, StackRule)
