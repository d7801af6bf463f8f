"""The rules of a mask or a padding mask that the samples bring. Either is padded in step with its field."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np

from ..._backends import Array
from ..._base.dtypes import info
from ..._base.errors import CollateError
from ..._columns.field import Field
from ..._columns.reading import TableColumn, read
from ..arrangement import Extent
from ..array_rule import read_carried_mask
from ..batch_array import BatchArray
from ..rule import CompiledStep, Rule
from ..width import PadSpec
from .nested import unnest
from .write import Padding


def complement(mask: Array, dtype: str) -> Array:
    """Return an array of this dtype that is 1 where the mask is 0, and 0 elsewhere."""
    source = BatchArray(mask)
    compute, dtype = source.compute, source.output.resolve_dtype(dtype)
    with compute.scope():
        return source.replace(compute.astype(~compute.astype(source.array, "bool"), dtype), dtype)


class CarriedMask(Rule):
    """Pads a carried mask with False or, if it `marks_padding`, with True. `options` are its field's `Pad`."""

    def __init__(self, options: Any, spec: PadSpec, marks_padding: bool = False) -> None:
        super().__init__(options)
        self.optional = False  # to the core, which would give padding where a sample without the mask is all real
        self.marks_padding, self.dtype = marks_padding, options.mask_dtype
        if marks_padding:
            self.dtype = "bool"
            self.gives = {"padding_mask": "values"}
        spec = spec._replace(axes=tuple(range(len(spec.axes))), mode="constant")
        self.padding = Padding(spec, marks_padding, ["values"])

    def collate(self, field: Field, extent: Extent) -> list[Any]:
        lengths, lead = extent[0], None
        if self.options.nested:
            field, lead = unnest(field, extent)
        table = field.table()
        if table is not None and not table.absent and table.ndim == lengths.shape[1]:
            with contextlib.suppress(CollateError):  # the standard route words it
                mask = read(field, self.dtype, kind="b")
                if isinstance(mask, TableColumn) and (arrays := self.padding.write_by_core(mask, extent, lead=lead)):
                    return arrays
        rows = np.flatnonzero(lengths.all(axis=1)).tolist()
        mask = read_carried_mask(field, lengths, rows, self.dtype, real=not self.marks_padding)
        return self.padding.write_standard(mask, extent, lead)

    def compile(self, field: Field) -> CompiledStep | None:
        if self.options.nested:
            return None
        mask = read(field, self.dtype, kind="b")
        if not isinstance(mask, TableColumn) or mask.table.ndim != len(self.padding.spec.axes):
            return None
        return self.padding.compile(mask)


class WithComplement(Rule):
    """Pads the one mask that the samples bring, and derives the other, for a `Pad` that adds both.

    Its `extent` is for an `AgreeingPaddingMask`: the field's own extent, and the derived mask.
    """

    roles = ("values", "complement", "extent")

    def __init__(self, carried: CarriedMask) -> None:
        super().__init__(carried.options)
        self.optional, self.carried = False, carried
        self.gives, self.dtype = {"mask": "values", "padding_mask": "complement"}, "bool"
        if carried.marks_padding:
            self.gives = {"padding_mask": "values", "mask": "complement"}
            self.dtype = carried.options.mask_dtype or "bool"

    def collate(self, field: Field, extent: Extent) -> list[Any]:
        (mask,) = self.carried.collate(field, extent)
        field.spend(math.prod(mask.shape) * info(self.dtype).itemsize, None)
        other = complement(mask, self.dtype)
        return [mask, other, (extent, other)]


class AgreeingPaddingMask(Rule):
    """Checks a padding mask that the samples bring beside a mask. The batch gets the complement of that mask."""

    roles = ()

    def __init__(self, carried: CarriedMask) -> None:
        super().__init__(carried.options)
        self.optional, self.carried, self.gives = False, carried, {}

    def collate(self, field: Field, given: tuple[Extent, Array]) -> list[Any]:
        extent, derived = given[0], BatchArray(given[1])
        own = BatchArray(self.carried.collate(field, extent)[0])
        if not (own.compute.can_read(own.array) and derived.compute.can_read(derived.array)):
            return []
        differs = own.host() != derived.host()
        for row in field.rows:
            if differs[row].any():
                raise field.error(
                    row,
                    "the padding mask is not the complement of the mask, which the samples bring too.\n"
                    "Make them agree, or give the samples only one of the two.",
                )
        return []
