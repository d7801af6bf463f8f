"""The Concat rule."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._arrays.fill import normalize_fill
from .._arrays.functions import Ragged
from .._arrays.joining import Joining, first_stray, shift_indices
from .._arrays.width import FREE, Width, normalize_width
from .._backends import Array
from .._base.dtypes import holds_integer, info
from .._base.errors import CollateError
from .._base.options import integer
from .._columns.column import Column
from .._views.field import Rows
from .._views.joined import JoinedRows
from .base import ArrayRule, Cut, Job, carried_mask


@dataclass(frozen=True, repr=False, eq=False)
class Concat(ArrayRule):
    """Join samples along an axis, with no padding between them.

    Each of `offsets`, `lengths`, `sample_index` and `mask` is True for the key `<name>_<option>`, or names it.

    Args:
        axis: The sample's axis to join on.
        offsets: Add where each sample starts, and where the last ends: `(B + 1,)`.
        lengths: Add each sample's length: `(B,)`.
        sample_index: Add each element's sample, from 0. Filler has B.
        index_into: The values are indices into this sibling field, and are shifted by its offsets.
        length: Add filler at the end, up to this size.
        multiple_of: Add filler up to a multiple of this.
        buckets: Add filler up to the smallest of these sizes that fits.
        fill: The filler's value. Filler indices point at their target's filler instead.
        mask: Add a mask that is False on filler.
        dtype: Convert to this dtype, given by name or as any library's.
        shape: The shape that every sample must have, with None on the joined axis.
        optional: A sample may lack the field or have None, and gets length 0.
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

    _roles = ("offsets", "lengths", "sample_index", "mask")
    _bundle = Ragged

    def __post_init__(self) -> None:
        super().__post_init__()
        width = normalize_width(self.length, None, self.multiple_of, self.buckets)
        self._set(length=width.length, multiple_of=width.multiple_of, buckets=width.buckets)
        self._set(axis=integer("axis", self.axis), fill=normalize_fill(self.fill))
        if self.index_into is not None and self.fill != 0:
            raise CollateError("filler indices point at their target's filler.\nLeave fill= out.")

    @property
    def _width(self) -> Width:
        return Width(self.length, None, self.multiple_of, None if self.buckets is None else tuple(self.buckets))

    @property
    def _leader(self) -> Any:
        return self.index_into

    def _collate(self, job: Job) -> Any:
        spare = any(isinstance(rule, Concat) and rule._width != FREE for rule in job.followers)
        if spare and self._width == FREE:
            raise CollateError(
                "indices into this field have filler, which needs filler here to point at.\n"
                "Give this rule length=, multiple_of= or buckets= too."
            )
        column = self._column(job.field, self.fill)
        plan = job.plan = Joining(column, self.axis, job.rows, self._width, int(spare))
        joined, fill = plan.join(column), self.fill
        if self.index_into is not None:
            target = job.leader(self.index_into, "index_into", Concat).plan
            joined, fill = self._shifted(column, joined, plan, target), target.total
        output = column.output
        for role in self._wanted(job):
            if role == "mask" and job.carried:
                mask = carried_mask(job.carried, column, plan.lengths[:, None], None)
                along = Joining(mask, 0, job.rows, Width(length=plan.width))
                job.extras[role] = along.fill_up(mask, along.join(mask), False)
            elif role in ("mask", "sample_index"):
                job.field.spend(plan.width * (1 if role == "mask" else 8), None)
                job.extras[role] = plan.mask(output) if role == "mask" else plan.sample_index(output)
            else:
                job.extras[role] = output.integers(getattr(plan, role), 0 if role == "lengths" else None)
        return plan.fill_up(column, joined, fill)

    def _shifted(self, column: Column, joined: Array, plan: Joining, target: Joining) -> Array:
        compute, field = column.compute, column.field
        if info(column.dtype).kind not in "iu":
            raise CollateError(f"indices must be integers, but found {column.dtype}.")
        if not holds_integer(column.dtype, max(target.total - (plan.width == plan.total), 0)):
            raise CollateError(
                f"{column.dtype} cannot index the {target.total} elements of {self.index_into!r}.\n"
                "Give the rule a wider dtype=."
            )
        limits = np.repeat(target.lengths, plan.lengths)
        if stray := first_stray(compute, joined, plan.axis, limits):  # it would point into another sample
            position, index = stray
            slot = int(np.searchsorted(plan.offsets, position, side="right")) - 1
            raise field.error(
                slot,
                f"the index {index}, but {self.index_into!r} has {target.lengths[slot]} elements.\n"
                "Indices count from 0 within their own sample.",
            )
        return shift_indices(compute, joined, plan.axis, np.repeat(target.offsets[:-1], plan.lengths))

    def _read(self, cut: Cut) -> Rows:
        target = None if self.index_into is None else cut.leader(self.index_into)
        if target is not None and not isinstance(target, JoinedRows):
            raise CollateError(f"index_into={self.index_into!r} must name a joined field of the batch.")
        return JoinedRows(cut.value, cut.extras, self.axis, self._width, self.fill, target)
