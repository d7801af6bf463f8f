"""A whole batch, read back. Every collator, recipe and `Pack` unbatches and splits through this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray
from .._base.errors import Attribute, CollateError, Path, located
from .._views.field import StackedView
from .._views.record import Member, take_member


@dataclass(slots=True)
class BatchView:
    root: Member
    leaves: Sequence[Member]  # the fields that are no containers
    count: int  # the units that a split deals out: rows, pairs or documents
    sample_count: int  # what `root` calls samples, filler rows included
    row_mask: str | None = None  # the key that tells the filler rows
    row_mask_value: Any = None
    goes_by_structure: bool = False  # whether keys, types and numbers of axes were all that decided how it was opened

    @property
    def sample_rows(self) -> Sequence[int]:
        if self.row_mask is None:
            return range(self.sample_count)
        with located((self.row_mask,)):
            mask = BatchArray(self.row_mask_value)
            if mask.shape != (self.count,):
                raise CollateError(f"shape {mask.shape}, but the batch has {self.count} rows.")
        return np.flatnonzero(mask.host()).tolist()

    def unbatch(self) -> list[Any]:
        samples = self.root.view.samples(self.sample_rows)
        for sample in samples if self.row_mask is not None else ():
            del sample[self.row_mask]
        return samples

    def take(self, rows: Sequence[int], trim: bool) -> Any:
        """A batch of these units."""
        return take_member(self.root, rows, trim)[0]

    def valid_masks(self) -> dict[Path, Any]:
        """For each field whose padding is known, a bool array on the host, rows first, that is False on it."""
        masks = {}
        for path, view, _, bundle in self.leaves:
            mask = view.valid_mask()
            filled = self.row_mask is not None and path != (self.row_mask,) and view.count == self.count
            if mask is None and filled and isinstance(view, StackedView):
                mask = np.isin(np.arange(self.count), self.sample_rows)
            if mask is not None:
                masks[(*path, Attribute("values")) if bundle else path] = mask
        return masks
