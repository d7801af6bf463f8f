"""The Stack rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._arrays.fill import normalize_fill
from .._arrays.functions import Padded
from .._arrays.stacking import stack_column
from .._backends import Array
from .._base.errors import CollateError
from .._base.options import integer
from .._views.field import Rows, Stacked
from .base import ArrayRule, Cut, Job, carried_mask


@dataclass(frozen=True, repr=False, eq=False)
class Stack(ArrayRule):
    """Stack samples of one shape.

    Args:
        axis: The place of the batch axis.
        fill: What a sample that lacks the field gets.
        mask: Add a `(B,)` mask that is True where a sample has the field: True, or the name of its key.
        dtype: Convert to this dtype, given by name or as any library's.
        shape: The shape that every sample must have.
        optional: A sample may lack the field or have None. Needs `fill` or `mask`.
    """

    axis: int = 0
    _: KW_ONLY
    fill: Any = None
    mask: bool | str = False

    _roles = ("mask",)
    _bundle = Padded

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(axis=integer("axis", self.axis), fill=None if self.fill is None else normalize_fill(self.fill))
        if self.optional and self.fill is None and not self.mask:
            raise CollateError(
                "Stack(optional=True) would invent a zero for an absent value.\nGive it fill= or mask=True."
            )

    def _collate(self, job: Job) -> Any:
        fill = 0 if self.fill is None else self.fill
        column = self._column(job.field, fill)
        values = stack_column(column, job.rows, self.axis, fill)
        if self.mask:
            present = np.zeros(job.rows, bool)
            present[list(job.field.slots)] = True
            if job.carried:
                given = [mask if there else None for mask, there in zip(job.carried.values, present, strict=False)]
                carried = carried_mask(job.carried.with_values(given), column, np.zeros((job.rows, 0), np.int64), None)
                job.extras["mask"] = stack_column(carried, job.rows)
            else:
                job.extras["mask"] = column.output.from_host(present, 0)
            if not job.named:
                job.extras["lengths"] = column.output.integers(present.astype(np.int64), 0)
        return values

    def _read(self, cut: Cut) -> Rows:
        return _Marked(cut.value, self.axis, cut.extras)


class _Marked(Stacked):
    def real(self) -> Array:
        return self.extras["mask"].host() != 0 if "mask" in self.extras else None

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        mask = self.extras.get("mask")
        if mask is None:
            return {}
        real = mask.host()
        return {at: mask.pieces([(row,)])[0] for at, row in enumerate(rows) if not real[row].all()}
