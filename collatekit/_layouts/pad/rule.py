"""Pad: its options, and its rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

from ..._backends.torch_compile import uncompiled
from ..._base.dtypes import name_of
from ..._base.errors import CollateError
from ..._base.options import choice
from ..._columns.field import Field
from ..._columns.reading import read
from ..arrangement import Extent
from ..array_rule import ArrayOptions, ArrayRule, missing_leader
from ..bundles import Padded
from ..fill import normalize_fill
from ..index_dtype import normalize_index_dtype
from ..positions import Positions, count_in_sequences, count_positions
from ..routes import routes_for
from ..rule import CompiledStep, Place, Rule, Sibling, rule_for
from ..view import FieldView
from ..width import FREE, Mode, WidthOptions, as_given, normalize_spec
from .carried import AgreeingPaddingMask, CarriedMask, WithComplement
from .flatten_rule import SequenceRowsRule, unlike_flatten
from .nested import unnest
from .view import PaddedView
from .write import Padding

_ADDED_ROLES = ("mask", "padding_mask", "lengths")
# A follower and a carried mask take all other options from the field that they follow.
_NOT_PASSED_ON = {"fill", "axis", "batch_first", "mode", "like", "nested", "dtype", "shape", "optional", "mask_dtype"}
_NOT_PASSED_ON |= {"padding_mask", "index_dtype"}


@dataclass(frozen=True, repr=False, eq=False)
class Pad(WidthOptions, ArrayOptions):
    """Pad samples to one width and stack them. It takes the options of [`pad`][collatekit.pad], and these.

    Args:
        mask: Add the mask: True for the key `<name>_mask`, or the name of its key. A mask that the samples
            carry under that key is padded, and keeps its holes and its dtype.
        padding_mask: Add the mask's complement, which is bool and True on padding, as torch's transformers take it:
            True for the key `<name>_padding_mask`, or the name of its key. One that the samples carry under that key
            is padded with True, and keeps its holes.
        lengths: Add the lengths: True for the key `<name>_lengths`, or the name of its key.
        mask_dtype: The mask's dtype, in place of bool.
        index_dtype: The dtype of the lengths and the counts, which must hold them exactly.
        like: A sibling field whose width, side and truncation this one takes, and whose lengths it must have.
            If that has one padded axis, this one may have several.
        nested: Each sample is a list of sequences; the values and the mask are `(B, C, L)`, and the lengths `(B, C)`.
            C is the most sequences in a sample, and the width options are for L.
        flatten: With `nested`, give each sequence a row: the values and the mask are `(N, L)`, and the lengths `(N,)`.
            The key `<name>_counts` has each sample's number of sequences, and fields `like` this one share it.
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
    padding_mask: bool | str = False
    index_dtype: Any = None
    flatten: bool = False

    @uncompiled
    def __post_init__(self) -> None:
        self._normalize(_ADDED_ROLES, self.like)
        spec = self._normalize_width(self.axis, self.batch_first)
        choice("mode", self.mode, *get_args(Mode))
        self._set(fill=normalize_fill(self.fill), axis=as_given(spec.axes, self.axis))
        if self.mask_dtype is not None:
            self._set(mask_dtype=name_of(self.mask_dtype))
            if not self.mask:
                raise CollateError("mask_dtype is given, but no mask.\nAdd mask=True.")
        if self.index_dtype is not None:
            self._set(index_dtype=normalize_index_dtype(self.index_dtype))
            if not (self.lengths or (self.flatten and self.like is None)):
                raise CollateError("index_dtype is given, but no lengths.\nAdd lengths=True.")
        if self.flatten and not self.nested:
            raise CollateError("flatten=True gives a row for each of a sample's sequences.\nAdd nested=True.")
        if self.like is not None and (spec.side != "right" or spec.truncate or set(spec.widths) != {FREE}):
            raise CollateError(
                f"like={self.like!r} takes that field's width, side and truncation.\nGive those options to its rule."
            )
        if self.nested and not self.batch_first:
            raise CollateError("nested=True and batch_first=False contradict each other.\nGive one of them.")


class PadRule(ArrayRule):
    """The rule of a `Pad`."""

    bundle = Padded
    pads = True
    arrangement: Padding

    def __init__(self, options: Pad) -> None:
        super().__init__(options, options.fill, _ADDED_ROLES)
        self.leader = options.like
        self.spec = normalize_spec(self.given)
        self.passed_on = {name: value for name, value in self.given.items() if name not in _NOT_PASSED_ON}
        self.passed_on.pop("side", None)
        if self.spec.side != "right":  # as one value, if a tuple has no other
            self.passed_on["side"] = self.spec.side
        self.layout = ("padded", options.axis, options.side, options.batch_first, options.nested, options.mode)
        self.rows_first = options.batch_first

    def arrange(self, place: Place, roles: Sequence[str]) -> Padding:
        options, spec, leader = self.options, self.spec, place.leader
        if self.leader is not None:
            if isinstance(leader, SequenceRowsRule):
                raise unlike_flatten(self.leader)
            if not isinstance(leader, PadRule):
                raise missing_leader("like", self.leader, "Pad", place)
            if leader.options.nested != options.nested or len(leader.spec.axes) not in (1, len(spec.axes)):
                raise CollateError(f"like={self.leader!r} needs that field's number of padded axes, and its nested=.")
            led, self.passed_on = leader.arrangement.spec, leader.passed_on | self.passed_on
            if len(led.axes) < len(spec.axes):
                led = led._replace(widths=led.widths * len(spec.axes), several=True)
            routes = spec.routes & routes_for(self.passed_on)
            spec = led._replace(axes=spec.axes, mode=spec.mode, routes=routes, index_dtype=spec.index_dtype)
        if place.carried and "lengths" not in roles and ("center" in spec.sides or spec.mode != "constant"):
            raise CollateError(
                "the samples bring its mask, so that does not tell where they end, as a mode and the centre need.\n"
                "Add lengths=True."
            )
        return Padding(spec, self.fill, roles, options.batch_first, options.mask_dtype or "bool", repr(self.leader))

    def collate(self, field: Field, extent: Extent | None) -> list[Any]:
        truncates = self.arrangement.spec.truncate is not None
        if extent is not None:
            extent = _for_axes(extent, len(self.spec.axes))
        if not self.options.nested:
            return self.arrangement.write(self.read_to_write(field, truncates), extent)
        if not self.optional:
            field.require_all()
        sequences, lead = unnest(field, extent)
        if field.present:  # the sequences that fill a sample up are absent, whatever the rule allows
            column = read(sequences, self.options.dtype, self.options.shape, self.kind, truncates)
        else:
            column = self.read(sequences)
        return self.arrangement.write_nested(column, extent, lead)

    def compile(self, field: Field) -> CompiledStep | None:
        if self.options.nested:
            return None
        write = self.arrangement.compile(self.read_to_write(field, defer=True))
        if write is None or self.leader is None or len(self.spec.axes) == 1:
            return write
        return lambda table, rows, extent, *rest: write(table, rows, _for_axes(extent, len(self.spec.axes)), *rest)

    def count_positions(self, values: Sequence[Any]) -> Positions:
        count = count_in_sequences if self.options.nested else count_positions
        return count(values, self.spec.axes, self.spec.widths)

    def carried_mask_rule(self) -> Rule:
        mask = self._carried(marks_padding=False)
        if self.options.padding_mask:
            return WithComplement(mask)
        return mask

    def carried_padding_rule(self, beside_mask: bool) -> Rule:
        padding_mask = self._carried(marks_padding=True)
        if beside_mask:
            return AgreeingPaddingMask(padding_mask)
        if self.options.mask:
            return WithComplement(padding_mask)
        return padding_mask

    def _carried(self, marks_padding: bool) -> CarriedMask:
        spec = self.arrangement.spec._replace(routes=routes_for(self.passed_on), index_dtype=None)
        return CarriedMask(self.options, spec, marks_padding)

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> FieldView:
        leader: Any = None
        if self.leader is not None and not isinstance(leader := sibling(self.leader), PaddedView):
            raise CollateError(f"like={self.leader!r} must name a padded field of the batch.")
        options = self.options
        return PaddedView(value, extras, self.spec, self.fill, options.batch_first, bool(options.nested), leader)


def _for_axes(extent: Extent, count: int) -> Extent:
    """Return the extent for a follower with this many padded axes. Pair features follow one axis with several."""
    lengths, widths = extent
    return extent if len(widths) == count else (lengths.repeat(count, axis=1), widths * count)


@rule_for.register(Pad)
def _rule_for_pad(options: Pad) -> Rule:
    if not options.flatten:
        return PadRule(options)
    by_sequence = dataclasses.replace(options, nested=False, flatten=False, optional=True, index_dtype=None)
    if options.lengths:
        by_sequence = dataclasses.replace(by_sequence, index_dtype=options.index_dtype)
    inner = PadRule(by_sequence)
    inner.spec = inner.spec._replace(shards_rows=False)
    return SequenceRowsRule(options, inner)
