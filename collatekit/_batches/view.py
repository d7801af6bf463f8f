"""A whole batch, read back. Every collator, recipe and `Pack` unbatches and splits through this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray
from .._base.errors import Attribute, CollateError, Path, locate, located
from .._views.field import StackedView
from .._views.packed import Segments
from .._views.record import Member, take_member


@dataclass(slots=True)
class BatchView:
    root: Member
    leaves: Sequence[Member]  # the fields that are no containers
    count: int | None  # the units that a split deals out: rows, pairs or documents. None if no field tells them.
    sample_count: int | None  # what `root` calls samples, filler rows included
    row_mask: str | None = None  # the key that tells the filler rows
    row_mask_value: Any = None
    goes_by_structure: bool = False  # whether keys, types and numbers of axes were all that decided how it was opened
    segments: Segments | None = None  # if it is packed
    has_pairs: bool = False

    def require_rows(self) -> int:
        """The `count` of a batch that can be cut."""
        for leaf in self.leaves:
            try:
                leaf.view.require_rows()
            except CollateError as error:
                locate(error, leaf.path)
                raise
        if self.count is None:
            raise CollateError("no field tells the batch's rows.\nA joined field needs offsets=True or lengths=True.")
        return self.count

    @property
    def sample_rows(self) -> Sequence[int]:
        self.require_rows()
        if self.row_mask is None:
            return range(self.sample_count or 0)
        with located((self.row_mask,)):
            mask = BatchArray(self.row_mask_value)
            if mask.shape != (self.count,):
                raise CollateError(f"shape {mask.shape}, but the batch has {self.count} rows.")
        return np.flatnonzero(mask.host()).tolist()

    def unbatch(self) -> list[Any]:
        return self.root.view.samples(self.sample_rows)

    def take(self, rows: Sequence[int], trim: bool) -> Any:
        """A batch of these units."""
        return take_member(self.root, rows, trim)[0]

    def valid_masks(self) -> dict[Path, Any]:
        """For each field whose padding is known, a bool array on the host, rows first, that is False on it."""
        masks = {}
        for path, view, _, bundle, *_ in self.leaves:
            mask = view.valid_mask()
            filled = self.row_mask is not None and path != (self.row_mask,) and view.count == self.count
            if mask is None and filled and isinstance(view, StackedView):
                mask = np.isin(np.arange(self.require_rows()), self.sample_rows)
            if mask is not None:
                masks[(*path, Attribute("values")) if bundle else path] = mask
        return masks
