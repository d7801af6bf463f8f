"""The Stack rule."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, overload

import numpy as np

from ..._backends import Array
from ..._backends.torch_compile import uncompiled
from ..._base.errors import CollateError
from ..._base.options import integer
from ..._columns.field import Field
from ..._columns.reading import read
from ..._columns.sources import field_of
from ..array_rule import ArrayOptions, ArrayRule, read_carried_mask
from ..bundles import A, Padded
from ..fill import normalize_fill
from ..rule import CompiledStep, Place, Rule, Sibling, rule_for
from ..view import FieldView, StackedView
from .write import STACKING, Stacking


@dataclass(frozen=True, repr=False, eq=False)
class Stack(ArrayOptions):
    """Stack samples of one shape.

    Args:
        axis: The position of the batch axis.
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
        self.rows_first = options.axis == 0

    def arrange(self, place: Place, roles: Sequence[str]) -> Stacking:
        return Stacking(self.options.axis, self.fill, [role for role in roles if role != "extent"], self.routes)

    def collate(self, field: Field, extent: None) -> list[Any]:
        arrays = self.arrangement.write(self.read(field))
        return [*arrays, field.rows] if "extent" in self.roles else arrays  # all that a carried mask needs

    def compile(self, field: Field) -> CompiledStep | None:
        return None if "extent" in self.roles else super().compile(field)

    def carried_mask_rule(self) -> Rule:
        return _CarriedMask(self.options)

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> FieldView:
        return StackedView(value, self.options.axis, extras, self.routes)


class _CarriedMask(Rule):
    """The rule of a mask that the samples bring, one flag each. It is False wherever the field is absent."""

    def collate(self, field: Field, extent: Sequence[int]) -> list[Any]:
        rows = set(extent)
        field = field.with_values([mask if row in rows else None for row, mask in enumerate(field.values)])
        return STACKING.write(read_carried_mask(field, np.zeros((field.row_count, 0), np.int64), rows))


rule_for.register(Stack, StackRule)


@lru_cache(maxsize=32, typed=True)
def _stacking(axis: int) -> Stacking:
    return Stacking(axis)


@overload
def stack(arrays: Iterable[A], *, axis: int = 0) -> A: ...
@overload
def stack(arrays: Iterable[Any], *, axis: int = 0) -> Any: ...
@uncompiled
def stack(arrays: Iterable[Any], *, axis: int = 0) -> Array:
    """Stack samples of one shape along a new axis, which is `axis` of the result.

    Examples:
        >>> ck.stack([[1, 2], [3, 4]], axis=1).tolist()
        [[1, 3], [2, 4]]
    """
    return _stacking(integer("axis", axis)).write(read(field_of(arrays)))[0]
