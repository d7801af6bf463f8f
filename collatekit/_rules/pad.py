"""The Pad rule."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from types import NoneType
from typing import Any, cast, get_args

import numpy as np

from .. import _native
from .._arrays.arrangement import Extent
from .._arrays.batch_array import BatchArray
from .._arrays.fill import normalize_fill
from .._arrays.functions import Padded
from .._arrays.padding import Padding
from .._arrays.width import FREE, End, Mode, PadSpec, PerAxis, Side, normalize_spec
from .._arrays.without_core import pad_plain
from .._backends.compiler import uncompiled
from .._base.dtypes import name_of
from .._base.errors import CollateError
from .._base.offsets import Shape
from .._base.options import choice
from .._base.value import Value
from .._columns.field import Field
from .._columns.gathering import as_list
from .._columns.numbers import SEQUENCES
from .._columns.reading import read
from .._tables.arrays import Arrays
from .._tables.whole import deferred
from .._tree import is_array
from .._views.field import FieldView
from .._views.padded import PaddedView
from .arrays import ArrayOptions, ArrayRule, missing_leader, read_carried_mask
from .protocol import BatchedField, CompiledStep, Place, Rule, rule_for

_EXTRAS = ("mask", "lengths")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class WidthOptions(Value):
    """The options of `pad` that the Pad rule and the text recipes share."""

    side: Side = "right"
    length: PerAxis = None
    max_length: PerAxis = None
    multiple_of: PerAxis = None
    buckets: Iterable[int] | None = None
    truncate: End | None = None

    def _normalize_width(self, axis: Any = 0, batch_first: bool = True) -> PadSpec:
        spec = spec_of(self, axis, batch_first)
        for name in ("length", "max_length", "multiple_of"):
            if getattr(self, name) is not None:
                each = tuple(getattr(width, name) for width in spec.widths)
                self._set(**{name: each if isinstance(getattr(self, name), tuple | list) else each[0]})
        self._set(buckets=spec.widths[0].buckets)
        return spec


def spec_of(options: WidthOptions, axis: Any = 0, batch_first: bool = True) -> PadSpec:
    widths = (options.length, options.max_length, options.multiple_of, options.buckets)
    return normalize_spec(axis, options.side, *widths, options.truncate, batch_first)


@dataclass(frozen=True, repr=False, eq=False)
class Pad(WidthOptions, ArrayOptions):
    """Pad samples to one width and stack them. It takes the options of [`pad`][collatekit.pad], and these.

    Args:
        mask: Add the mask: True for the key `<name>_mask`, or the name of its key. A mask that the samples
            carry under that key is padded, and keeps its holes and its dtype.
        lengths: Add the lengths: True for the key `<name>_lengths`, or the name of its key.
        mask_dtype: The mask's dtype, in place of bool.
        like: A sibling field whose width, side and truncation this one takes, and whose lengths it must have.
            If that has one padded axis, this one may have several.
        nested: Each sample is a list of sequences; the values and the mask are `(B, C, L)`, and the lengths `(B, C)`.
            C is the most sequences in a sample, and the width options are for L.
        dtype: Convert to this dtype, given by name or as any library's.
        shape: The shape that every sample must have, with None on the padded axes.
        optional: A sample may lack the field or have None, and gets a row of fill with length 0.

    Examples:
        >>> batch = ck.collate([{"ids": [5, 6]}, {"ids": [7]}], {"ids": ck.Pad(-1, mask=True)})
        >>> batch["ids"].tolist(), batch["ids_mask"].tolist()
        ([[5, 6], [7, -1]], [[True, True], [True, False]])
    """

    fill: Any = 0
    _: KW_ONLY
    axis: int | Sequence[int] = 0
    batch_first: bool = True
    mask: bool | str = False
    lengths: bool | str = False
    mask_dtype: Any = None
    like: Any = None
    nested: bool = False
    mode: Mode = "constant"

    @uncompiled
    def __post_init__(self) -> None:
        self._normalize(_EXTRAS, self.like)
        spec = self._normalize_width(self.axis, self.batch_first)
        choice("mode", self.mode, *get_args(Mode))
        self._set(fill=normalize_fill(self.fill), axis=spec.axes if spec.several else spec.axes[0])
        if self.mask_dtype is not None:
            self._set(mask_dtype=name_of(self.mask_dtype))
            if not self.mask:
                raise CollateError("mask_dtype is given, but no mask.\nAdd mask=True.")
        if self.like is not None and (spec.side != "right" or spec.truncate or set(spec.widths) != {FREE}):
            raise CollateError(
                f"like={self.like!r} takes that field's width, side and truncation.\nGive those options to its rule."
            )
        if self.nested and not self.batch_first:
            raise CollateError("nested=True and batch_first=False contradict each other.\nGive one of them.")


class PadRule(ArrayRule):
    bundle = Padded
    pads = True
    arrangement: Padding

    def __init__(self, options: Pad) -> None:
        super().__init__(options, options.fill, _EXTRAS)
        self.leader = options.like
        self.spec = spec_of(options, options.axis)._replace(mode=options.mode)
        self.layout = ("padded", options.axis, options.side, options.batch_first, options.nested, options.mode)
        self.rows_first = options.batch_first

    def arrange(self, place: Place, roles: Sequence[str]) -> Padding:
        options, spec, leader = self.options, self.spec, place.leader
        if self.leader is not None:
            if not isinstance(leader, PadRule):
                raise missing_leader("like", self.leader, "Pad", place)
            if leader.options.nested != options.nested or len(leader.spec.axes) not in (1, len(spec.axes)):
                raise CollateError(f"like={self.leader!r} needs that field's number of padded axes, and its nested=.")
            led = leader.arrangement.spec
            if len(led.axes) < len(spec.axes):
                led = led._replace(widths=led.widths * len(spec.axes), several=True)
            spec = led._replace(axes=spec.axes, mode=spec.mode)
        if place.carried and "lengths" not in roles and (spec.side == "center" or spec.mode != "constant"):
            raise CollateError(
                "the samples bring its mask, so that does not tell where they end, as a mode and the centre need.\n"
                "Add lengths=True."
            )
        return Padding(spec, self.fill, roles, options.batch_first, options.mask_dtype or "bool", repr(self.leader))

    def collate(self, field: Field, extent: Extent | None) -> list[Any]:
        cuts, extent = self.arrangement.spec.truncate is not None, extent and _for_axes(extent, len(self.spec.axes))
        if not self.options.nested:
            plain = not _native.core and self.takes_as_is and extent is None
            return (plain and pad_plain(field, self.arrangement)) or self.arrangement.write(
                self.read_to_write(field, cuts), extent
            )
        if not self.optional:
            field.require_all()
        sequences, lead = _unnest(field, extent)
        if field.present:  # the sequences that fill a sample up are absent, whatever the rule allows
            column = read(sequences, self.options.dtype, self.options.shape, self.kind, cuts)
        else:
            column = self.read(sequences)
        return self.arrangement.write_nested(column, extent, lead)

    def compile(self, field: Field) -> CompiledStep | None:
        write = None if self.options.nested else self.arrangement.compile(self.read_to_write(field, defer=True))
        if write is None or self.leader is None or len(self.spec.axes) == 1:
            return write
        return lambda table, rows, extent, *rest: write(table, rows, _for_axes(extent, len(self.spec.axes)), *rest)

    def carried_mask_rule(self) -> Rule:
        return _CarriedMask(self.options, self.arrangement.spec)

    def view(self, field: BatchedField) -> FieldView:
        leader = None if self.leader is None else field.sibling(self.leader)
        if leader is not None and not isinstance(leader, PaddedView):
            raise CollateError(f"like={self.leader!r} must name a padded field of the batch.")
        options = self.options
        return PaddedView(
            field.value, field.extras, self.spec, self.fill, options.batch_first, bool(options.nested), leader
        )


def _for_axes(extent: Extent, count: int) -> Extent:
    """Pair features follow a field's one axis with several."""
    lengths, widths = extent
    return extent if len(widths) == count else (lengths.repeat(count, axis=1), widths * count)


class _CarriedMask(Rule):
    """Padded with False, in step with its field."""

    def __init__(self, options: Pad, spec: PadSpec) -> None:
        super().__init__(options)
        self.optional = False  # to the core, which would give False where a sample without the mask is all real
        self.padding = Padding(spec._replace(axes=tuple(range(len(spec.axes))), mode="constant"), False, ["values"])

    def collate(self, field: Field, extent: Extent) -> list[Any]:
        lengths, lead = extent[0], None
        if self.options.nested:
            field, lead = _unnest(field, extent)
        table = field.table()
        if table is not None and not table.absent and table.ndim == lengths.shape[1]:
            with contextlib.suppress(CollateError):  # the standard route words it
                mask = read(field, self.options.mask_dtype, kind="b")
                if mask.table and (arrays := self.padding.write_by_core(mask, extent, lead=lead)):
                    return arrays
        mask = read_carried_mask(field, lengths, np.flatnonzero(lengths.all(axis=1)).tolist(), self.options.mask_dtype)
        return self.padding.write_standard(mask, extent, lead)

    def compile(self, field: Field) -> CompiledStep | None:
        mask = read(field, self.options.mask_dtype, kind="b")
        if mask.table is None or mask.table.ndim != len(self.padding.spec.axes):
            return None
        return self.padding.compile(mask)


def _unnest(field: Field, leader: Extent | None) -> tuple[Field, Shape]:
    """The samples' sequences as samples of their own, equally many for each. Also the batch's first two axes."""
    count = None if leader is None else len(leader[0]) // field.row_count
    whole = field.whole
    if isinstance(whole, Arrays) and len(whole.levels) > 1:
        most = int(whole.sizes().max())
        if most and (count is None or most <= count):
            count = count or most
            owners = np.arange(len(whole)).repeat(count).tolist
            items = field.with_values(
                cast("Sequence[Any]", whole.items(count)), deferred(len(whole) * count, owners), field.row_count * count
            )
            return items, (field.row_count, count)
    groups: list[Sequence[Any]] = [()] * len(field.values)
    for row, value in zip(field.rows, map(as_list, field.present), strict=True):
        if type(value) is not list and is_array(value) and value.ndim:
            value = BatchArray(value).entries(range(value.shape[0]))
        if not isinstance(value, SEQUENCES) or NoneType in map(type, value):
            raise field.error(row, f"found {type(value).__name__}, but nested=True takes a list of sequences.")
        if count is not None and len(value) > count:
            raise field.error(row, f"{len(value)} sequences, but the field that it follows has at most {count}.")
        groups[row] = value
    count = max(map(len, groups)) if count is None else count
    values: list[Any] = []
    indices: list[int] = []
    for row, group in enumerate(groups):
        values += [*group, *[None] * (count - len(group))]
        indices += [field.sample_index(row)] * count
    return field.with_values(values, indices, field.row_count * count), (field.row_count, count)


rule_for.register(Pad, PadRule)
