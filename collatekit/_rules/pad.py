"""The Pad rule."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

from .._arrays.batch_array import BatchArray
from .._arrays.fill import normalize_fill
from .._arrays.functions import Padded
from .._arrays.padding import Padding, follow_padding, plan_padding
from .._arrays.width import FREE, PadSpec, PerAxis, Side, normalize_spec
from .._backends import Array
from .._base.dtypes import name_of
from .._base.errors import CollateError
from .._base.offsets import Shape
from .._base.value import Value
from .._columns.column import Column
from .._columns.field import Field
from .._columns.numbers import SEQUENCES
from .._columns.reading import as_list
from .._tree import is_array
from .._views.field import Rows
from .._views.padded import PaddedRows
from .base import ArrayRule, Cut, Job, carried_mask


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class WidthOptions(Value):
    """The options of `pad` that the Pad rule and the text recipes share."""

    side: Side = "right"
    length: PerAxis = None
    max_length: PerAxis = None
    multiple_of: PerAxis = None
    buckets: Iterable[int] | None = None
    truncate: Side | None = None

    _spec: ClassVar[PadSpec]

    def _normalize_width(self, axis: Any = 0, batch_first: bool = True) -> PadSpec:
        spec = normalize_spec(
            axis,
            self.side,
            self.length,
            self.max_length,
            self.multiple_of,
            self.buckets,
            self.truncate,
            batch_first,
        )
        for name in ("length", "max_length", "multiple_of"):
            each = tuple(getattr(width, name) for width in spec.widths)
            self._set(**{name: each if isinstance(getattr(self, name), tuple | list) else each[0]})
        self._set(buckets=spec.widths[0].buckets, _spec=spec)
        return spec


class _Plan(NamedTuple):
    padding: Padding
    lead: Shape | None  # (rows, sequences) where nested


@dataclass(frozen=True, repr=False, eq=False)
class Pad(WidthOptions, ArrayRule):
    """Pad samples to one width and stack them. It takes the options of [`pad`][collatekit.pad], and these.

    Args:
        mask: Add the mask: True for the key `<name>_mask`, or the name of its key. A mask that the samples
            carry under that key is padded, and keeps its holes and its dtype.
        lengths: Add the lengths: True for the key `<name>_lengths`, or the name of its key.
        mask_dtype: The mask's dtype, in place of bool.
        like: A sibling field whose width, side and truncation this one takes, and whose lengths it must have.
        nested: Each sample is a list of sequences; the batch is `(B, C, L)`.
        dtype: Convert to this dtype, given by name or as any library's.
        shape: The shape that every sample must have, with None on the padded axes.
        optional: A sample may lack the field or have None, and gets a row of fill with length 0.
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

    _roles = ("mask", "lengths")
    _bundle = Padded

    def __post_init__(self) -> None:
        super().__post_init__()
        spec = self._normalize_width(self.axis, self.batch_first)
        self._set(fill=normalize_fill(self.fill), axis=spec.axes if spec.several else spec.axes[0])
        if self.mask_dtype is not None:
            self._set(mask_dtype=name_of(self.mask_dtype))
            if not self.mask:
                raise CollateError("mask_dtype is given, but no mask.\nAdd mask=True.")
        if self.like is not None and (spec.left or spec.truncate or set(spec.widths) != {FREE}):
            raise CollateError(
                f"like={self.like!r} takes that field's width, side and truncation.\nGive those options to its rule."
            )
        if self.nested and not self.batch_first:
            raise CollateError("nested=True and batch_first=False contradict each other.\nGive one of them.")

    @property
    def _leader(self) -> Any:
        return self.like

    def _collate(self, job: Job) -> Any:
        leader = None if self.like is None else job.leader(self.like, "like", Pad)
        field, lead = job.field, None
        if self.nested:
            if not self.optional:
                field.require_all()
            field, count = _unnest(field, leader.plan.lead[1] if leader and leader.plan.lead else None)
            lead = (job.rows, count)
        column = self._column(field, self.fill, optional=self.nested and bool(job.field.present))
        axes, padding = self._plan(column, lead, job.rows, leader)
        job.plan = _Plan(padding, lead)
        roles = self._wanted(job)
        block = padding.values(column, axes, self.fill, masked="mask" in roles and not job.carried)
        values = _finish(column, block, lead, self.batch_first)
        for role in roles:
            if role == "lengths":
                job.extras[role] = padding.lengths(column.output, lead)
            elif job.carried:
                carried = _unnest(job.carried, lead[1])[0] if lead else job.carried
                mask = carried_mask(carried, column, padding.full, self.mask_dtype)
                block = padding.values(mask, tuple(range(len(axes))), False)
                job.extras[role] = _finish(mask, block, lead, True)
            else:
                job.extras[role] = padding.mask(field, column.output, self.mask_dtype or "bool", lead)
        return values

    def _plan(self, column: Column, lead: Shape | None, rows: int, leader: Job | None) -> tuple[Shape, Padding]:
        if leader is None:
            return plan_padding(column, self._spec, rows * lead[1] if lead else rows)
        if leader.plan.lead != lead or len(leader.plan.padding.widths) != len(self._spec.axes):
            raise CollateError(f"like={self.like!r} needs that field's number of padded axes, and its nested=.")
        return follow_padding(column, self._spec.axes, leader.plan.padding, repr(self.like))

    def _read(self, cut: Cut) -> Rows:
        leader = None if self.like is None else cut.leader(self.like)
        if leader is not None and not isinstance(leader, PaddedRows):
            raise CollateError(f"like={self.like!r} must name a padded field of the batch.")
        return PaddedRows(cut.value, cut.extras, self._spec, self.batch_first, self.nested, leader)


def _finish(column: Column, block: Array, lead: Shape | None, batch_first: bool) -> Array:
    if lead:
        block = column.compute.reshape(block, (*lead, *block.shape[1:]))
    return column.deliver(block) if batch_first else column.deliver(column.compute.move_axis(block, 0, 1), 1)


def _unnest(field: Field, count: int | None) -> tuple[Field, int]:
    """The samples' sequences as samples of their own, `count` slots for each."""
    groups: list[Sequence[Any]] = [()] * len(field.values)
    for slot, value in zip(field.slots, map(as_list, field.present), strict=True):
        if is_array(value) and value.ndim:
            value = BatchArray(value).pieces((at,) for at in range(value.shape[0]))
        if not isinstance(value, SEQUENCES) or any(item is None for item in value):
            raise field.error(slot, f"found {type(value).__name__}, but nested=True takes a list of sequences.")
        if count is not None and len(value) > count:
            raise field.error(slot, f"{len(value)} sequences, but the field that it follows has at most {count}.")
        groups[slot] = value
    count = max(map(len, groups)) if count is None else count
    values = [item for group in groups for item in (*group, *[None] * (count - len(group)))]
    return field.with_values(values, [field.number(at // count) for at in range(len(values))]), count
