"""The Concat rule."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache, partial
from typing import Any, overload

import numpy as np

from ..._backends import Backend
from ..._backends.torch_compile import uncompiled
from ..._base.errors import CollateError
from ..._base.options import integer
from ..._columns.field import Field
from ..._columns.reading import read
from ..._columns.sources import field_of
from ..._native import Table
from ..arrangement import Extent
from ..array_rule import ArrayOptions, ArrayRule, missing_leader, read_carried_mask
from ..bundles import A, Ragged
from ..fill import normalize_fill
from ..index_dtype import normalize_index_dtype
from ..positions import Positions, count_positions
from ..routes import routes_for
from ..rule import CompiledStep, Place, Rule, Sibling, rule_for
from ..view import FieldView
from ..width import FREE, Width, normalize_width
from .marks import MARK_ROLES, MarkedView, MarkOptions, mark, require_filler_row, with_filler_counted, with_index_column
from .view import JoinedView
from .write import Joining, Relatives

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
        index_dtype: The dtype of the offsets, the lengths and the sample index. A float must hold them exactly.
        index_column: Put each element's sample in a new first column, as `roi_align` takes boxes: `(n, k)` samples
            give `(N, k + 1)`. Filler has B. `unbatch` removes the column, and the other operations renumber it.
        count_filler: With `rows=`, the filler belongs to the first filler row, so that the lengths sum to the width,
            as in jraph's `pad_with_graphs`. The offsets and the sample index agree with them.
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
    index_dtype: Any = None
    index_column: bool = False
    count_filler: bool = False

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
        self._normalize_marks()

    def _normalize_marks(self) -> None:
        if self.index_dtype is not None:
            self._set(index_dtype=normalize_index_dtype(self.index_dtype))
        if (self.index_dtype or self.count_filler) and not (self.offsets or self.lengths or self.sample_index):
            raise CollateError(
                "index_dtype and count_filler are for offsets, lengths and sample_index.\nAsk for one of them."
            )
        if self.index_column and (self.axis not in (0, -2) or self.index_into is not None or self.count_filler):
            raise CollateError("index_column=True is for samples joined on axis 0, without index_into or count_filler.")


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
        self.width = normalize_width(options.length, None, options.multiple_of, options.buckets)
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
        relatives = Relatives(self.leader, self.targets, self.by_row)
        return Joining(self.options.axis, roles, self.width, self.fill, place.needs_spare, relatives, self.routes)

    def count_positions(self, values: Sequence[Any]) -> Positions:
        return count_positions(values, (self.options.axis,))

    def carried_mask_rule(self) -> Rule:
        return _CarriedMask(self.options)

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> FieldView:
        leader = None if self.leader is None else _joined_sibling(sibling, "like", self.leader)
        targets = [_joined_sibling(sibling, "index_into", name) for name in self.targets]
        return self._view(value, extras, self.options.axis, self.width, self.fill, targets, self.by_row, leader)

    def _view(self, *arguments: Any) -> JoinedView:
        return JoinedView(*arguments)


def _joined_sibling(sibling: Sibling, option: str, name: Any) -> JoinedView:
    view = sibling(name)
    if not isinstance(view, JoinedView):
        raise CollateError(f"{option}={name!r} must name a joined field of the batch.")
    return view


class _CarriedMask(Rule):
    def collate(self, field: Field, extent: Extent) -> list[Any]:
        lengths, (width,) = extent
        mask = read_carried_mask(field, lengths, np.flatnonzero(lengths).tolist())
        return Joining(0, ["values"], Width(length=width), False).write(mask)


class _MarkedRule(ConcatRule):
    """The rule of a `Concat` with `MarkOptions`. The plain rule writes the values, and this one adds the marks."""

    def __init__(self, options: Concat) -> None:
        super().__init__(options)
        self.marking = MarkOptions(options.index_dtype, bool(options.count_filler), bool(options.index_column))
        self.layout = ("joined", options.axis, self.marking)
        self.routes = routes_for({name: it for name, it in self.given.items() if name not in MarkOptions._fields})

    def arrange(self, place: Place, roles: Sequence[str]) -> Joining:
        return super().arrange(place, [*(role for role in roles if role not in (*MARK_ROLES, "extent")), "extent"])

    def collate(self, field: Field, extent: Any) -> list[Any]:
        column = self.read(field)
        return self._marked(self.arrangement.write(column, extent), len(field.values), column.output)

    def compile(self, field: Field) -> CompiledStep | None:
        column = self.read(field)
        writer = self.arrangement.compile(column)
        return writer and partial(self._write_compiled, writer, column.output)

    def _write_compiled(
        self,
        writer: CompiledStep,
        output: Backend,
        table: Table,
        rows: int,
        extent: Any,
        bytes_left: int,
        results: list[Any],
    ) -> int:
        arrays: list[Any] = []
        bytes_left = writer(table, rows, extent, bytes_left, arrays)
        if bytes_left >= 0:
            results += self._marked(arrays, table.count, output)
        return bytes_left

    def _marked(self, arrays: list[Any], count: int, output: Backend) -> list[Any]:
        """Return an array for each role, from the plain rule's for `count` samples."""
        found = dict(zip(self.arrangement.roles, arrays, strict=True))
        measured, (size,) = found["extent"]
        lengths, dtype = measured[:, 0], output.resolve_dtype(self.marking.index_dtype or output.default_dtype("i"))
        if self.marking.count_filler:
            require_filler_row(count, len(lengths))
            lengths = with_filler_counted(lengths, size, count)
        if self.marking.index_column:
            found["values"] = with_index_column(found["values"], lengths)
        return [found[role] if role in found else mark(role, lengths, size, output, dtype) for role in self.roles]

    def _view(self, *arguments: Any) -> JoinedView:
        return MarkedView(self.marking, *arguments)


@rule_for.register(Concat)
def _rule_of(options: Concat) -> ConcatRule:
    if options.index_dtype or options.count_filler or options.index_column:
        return _MarkedRule(options)
    return ConcatRule(options)


RAGGED = ConcatRule(Concat(offsets=True))  # reads any `Ragged` back


@lru_cache(maxsize=32, typed=True)
def _joining(axis: int) -> Joining:
    return Joining(axis, ("values", "offsets"))


@overload
def concat(arrays: Iterable[A], *, axis: int = 0) -> Ragged[A]: ...
@overload
def concat(arrays: Iterable[Any], *, axis: int = 0) -> Ragged[Any]: ...
@uncompiled
def concat(arrays: Iterable[Any], *, axis: int = 0) -> Ragged:
    """Join samples along one of their axes. All other axes must agree.

    Examples:
        >>> ck.concat([[5, 6], [7]])
        Ragged(values=array([5, 6, 7]), offsets=array([0, 2, 3]))
    """
    return Ragged._make(_joining(integer("axis", axis)).write(read(field_of(arrays))))
