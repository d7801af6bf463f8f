"""The Concat rule."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._arrays.arrangement import Extent
from .._arrays.fill import normalize_fill
from .._arrays.functions import Ragged
from .._arrays.joining import Joining, Relatives
from .._arrays.width import FREE, Width, normalize_width
from .._backends.compiler import uncompiled
from .._base.errors import CollateError
from .._base.options import integer
from .._columns.field import Field
from .._views.field import FieldView
from .._views.joined import JoinedView
from .arrays import ArrayOptions, ArrayRule, missing_leader, read_carried_mask
from .protocol import BatchedField, Place, Rule, rule_for

_EXTRAS = ("offsets", "lengths", "sample_index", "mask")


@dataclass(frozen=True, repr=False, eq=False)
class Concat(ArrayOptions):
    """Join samples along an axis, with no padding between them.

    Each of `offsets`, `lengths`, `sample_index` and `mask` is True for the key `<name>_<option>`, or names it.

    Args:
        axis: The sample's axis to join on.
        offsets: Add where each sample starts, and where the last ends: `(B + 1,)`.
        lengths: Add each sample's length: `(B,)`.
        sample_index: Add each element's sample, from 0. Filler has B.
        index_into: The values are indices into this sibling field, and are shifted by its offsets. A list names
            a field for each row of an edge list. A tuple that is no sibling's key is a path from the top of the sample.
        length: Add filler at the end, up to this size.
        multiple_of: Add filler up to a multiple of this.
        buckets: Add filler up to the smallest of these sizes that fits.
        fill: The filler's value. Filler indices point at their target's filler instead.
        mask: Add a mask that is False on filler.
        like: A sibling field whose width and filler this one takes, and whose lengths it must have.
        dtype: Convert to this dtype, given by name or as any library's.
        shape: The shape that every sample must have, with None on the joined axis.
        optional: A sample may lack the field or have None, and gets length 0.

    Examples:
        >>> ck.collate([{"x": [5, 6]}, {"x": [7]}], {"x": ck.Concat(offsets=True)})
        {'x': array([5, 6, 7]), 'x_offsets': array([0, 2, 3])}
    """

    axis: int = 0
    _: KW_ONLY
    offsets: bool | str = False
    lengths: bool | str = False
    sample_index: bool | str = False
    index_into: Any = None
    length: int | None = None
    multiple_of: int | None = None
    buckets: Iterable[int] | None = None
    fill: Any = 0
    mask: bool | str = False
    like: Any = None

    @uncompiled
    def __post_init__(self) -> None:
        if isinstance(self.index_into, list):
            self._set(index_into=list(self.index_into))
            if not self.index_into or any(name is None for name in self.index_into):
                raise CollateError(f"index_into must name a field for each row, but is {self.index_into}.")
        self._normalize(_EXTRAS, self.like, *_targets_of(self))
        width = normalize_width(self.length, None, self.multiple_of, self.buckets)
        self._set(length=width.length, multiple_of=width.multiple_of, buckets=width.buckets)
        self._set(axis=integer("axis", self.axis), fill=normalize_fill(self.fill))
        if self.index_into is not None and self.fill != 0:
            raise CollateError("filler indices point at their target's filler.\nLeave fill= out.")
        if self.like is not None and width != FREE:
            raise CollateError(f"like={self.like!r} takes that field's width.\nGive the width options to its rule.")


def _targets_of(options: Concat) -> list[Any]:
    if isinstance(options.index_into, list):
        return list(options.index_into)
    return [] if options.index_into is None else [options.index_into]


class ConcatRule(ArrayRule):
    bundle = Ragged
    joins = True
    least_ndim = 1
    rows_first = False

    def __init__(self, options: Concat) -> None:
        super().__init__(options, options.fill, _EXTRAS)
        self.leader, self.targets = options.like, _targets_of(options)
        self.by_row = isinstance(options.index_into, list)
        self.layout = ("joined", options.axis)
        buckets = None if options.buckets is None else tuple(options.buckets)
        self.width = Width(options.length, None, options.multiple_of, buckets)
        self.adds_filler = self.width != FREE

    def arrange(self, place: Place, roles: Sequence[str]) -> Joining:
        if self.leader is not None and not isinstance(place.leader, ConcatRule):
            raise missing_leader("like", self.leader, "Concat", place)
        for name, target in zip(self.targets, place.targets, strict=True):
            if not isinstance(target, ConcatRule):
                raise missing_leader("index_into", name, "Concat", place)
        if place.needs_spare and self.width == FREE:
            raise CollateError(
                "indices into this field have filler, which needs filler here to point at.\n"
                "Give this rule length=, multiple_of= or buckets= too."
            )
        relatives = Relatives(
            None if self.leader is None else repr(self.leader), list(map(repr, self.targets)), self.by_row
        )
        return Joining(self.options.axis, roles, self.width, self.fill, place.needs_spare, relatives)

    def carried_mask_rule(self) -> Rule:
        return _CarriedMask(self.options)

    def view(self, field: BatchedField) -> FieldView:
        leader = None if self.leader is None else _joined_sibling(field, "like", self.leader)
        targets = [_joined_sibling(field, "index_into", name) for name in self.targets]
        found = targets if self.by_row else next(iter(targets), None)
        return JoinedView(field.value, field.extras, self.options.axis, self.width, self.fill, found, leader)


def _joined_sibling(field: BatchedField, option: str, name: Any) -> JoinedView:
    view = field.sibling(name)
    if not isinstance(view, JoinedView):
        raise CollateError(f"{option}={name!r} must name a joined field of the batch.")
    return view


class _CarriedMask(Rule):
    def collate(self, field: Field, extent: Extent) -> list[Any]:
        lengths, (width,) = extent
        mask = read_carried_mask(field, lengths, np.flatnonzero(lengths).tolist())
        return Joining(0, ["values"], Width(length=width), False).write(mask)


rule_for.register(Concat, ConcatRule)
RAGGED = ConcatRule(Concat(offsets=True))  # reads any `Ragged` back
