"""Fitting a batch's view to its structure, and remembering the result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from .. import _native
from .._arrays.arrangement import element_bytes
from .._arrays.fill import fill_fits
from .._backends import HOST, library_of
from .._base.dtypes import SMALL_FLOATS, info
from .._native.patterns import BY_ATTRIBUTE, BY_POSITION, LeafPattern, Pattern, RecordPattern
from .._tree import Container
from .._tree.forms import ATTRIBUTES
from .._tree.registry import REGISTRY
from .._views.field import FieldView, RowCut
from .._views.record import Member, RecordView
from .compiled import ANY_SIZE, CompiledView, FlatLeaf, Measure, SampleRecord
from .view import BatchView

_MOST_RECENT = 4


class CompiledViews:
    """The few that were made last. Threads need no lock, since each change is one assignment."""

    def __init__(self) -> None:
        self._recent: Sequence[CompiledView] = ()
        self._version = REGISTRY.version

    def _usable(self) -> Sequence[CompiledView]:
        return self._recent if _native.core and HOST.tuned and self._version == REGISTRY.version else ()

    def unbatch(self, batch: Any, like: Mapping[Any, Any] | None) -> list[Any] | None:
        for view in self._usable():
            if view.like == like and (samples := view.unbatch(batch)) is not None:
                return samples
        return None

    def take(self, batch: Any, rows: Any, like: Mapping[Any, Any] | None) -> Any:
        for view in self._usable():
            if view.like == like and (taken := view.take(batch, rows)) is not None:
                return taken
        return None

    def join(self, batches: Sequence[Any], like: Mapping[Any, Any] | None) -> tuple[Any, list[int]] | None:
        for view in self._usable():
            if view.like == like and (joined := view.join(batches)) is not None:
                return joined
        return None

    def offer(self, view: BatchView, batch: Any, like: Mapping[Any, Any] | None) -> None:
        """Try first, from now on, to read a batch as this one was."""
        if not (_native.core and HOST.tuned and view.goes_by_structure):
            return
        try:
            compiled = _Compiler(view, batch).finish(None if like is None else dict(like))
        except _Unfit:
            return
        others = [each for each in self._usable() if (each.like, each.pattern) != (like, compiled.pattern)]
        self._recent, self._version = [compiled, *others][:_MOST_RECENT], REGISTRY.version


class _Unfit(Exception):
    """The core cannot check that another batch is like this one."""


class _Compiler:
    """One walk over a batch and its view."""

    def __init__(self, view: BatchView, batch: Any) -> None:
        self.leaves: list[FlatLeaf] = []
        self.measures: list[Measure] = []
        self.numbers: dict[FieldView, int] = {}
        self.leaders: dict[int, FieldView] = {}
        self.row_mask: int | None = None
        self.can_join = True
        self.pattern, self.sample = self.member(view.root, batch, {})

    def finish(self, like: Mapping[Any, Any] | None) -> CompiledView:
        """Once all fields have their numbers, each follower can name the one that has the lengths."""
        equally_wide = [(each.number, each.mask) for each in self.measures if each.mask is not None]
        measured = {each.number for each in self.measures}
        for number, view in self.leaders.items():
            if (leader := self.numbers.get(view)) is None or leader not in measured:
                raise _Unfit
            self.leaves[number] = self.leaves[number]._replace(measured_by=leader)
            equally_wide.append((number, leader))
        parts = (self.pattern, self.leaves, self.measures, equally_wide, self.sample, _builder(self.pattern))
        return CompiledView(like, *parts, self.row_mask, self.can_join)

    def leaf(self, value: Any, cut: RowCut, ndim: int | None = None) -> LeafPattern:
        """An array or a list. With `ndim` it must be an array of integers or bools with that many axes."""
        table = None if type(value) is list else _native.core.read((value,), ANY_SIZE, False, False)
        if type(value) is not list and (table is None or table.library == "python" or not table.ndim):
            raise _Unfit
        if isinstance(value, np.memmap):  # its rows come back as plain arrays
            raise _Unfit
        if ndim is not None and (table is None or table.ndim != ndim or table.dtype[0] not in "biu"):
            raise _Unfit
        number = len(self.leaves)
        if table is None:
            self.leaves.append(FlatLeaf(number, None, None, False, b""))
        else:
            storage = np.dtype(f"i{info(table.dtype).itemsize}" if table.dtype in SMALL_FLOATS else table.dtype)
            self.can_join &= cut.fill is None or fill_fits(cut.fill, table.dtype)
            fill = element_bytes(cut.fill, table.dtype) if self.can_join else b""
            self.leaves.append(FlatLeaf(number, library_of(value), storage, cut.left, fill))
        return LeafPattern(number, type(value), table and table.kind, False, False)

    def member(self, member: Member, value: Any, added: dict[str, Any]) -> tuple[Pattern, int | SampleRecord]:
        """`added` has the arrays that the member's rule added, by role. They are replaced by their patterns."""
        view = member.view
        self.can_join &= member.joiner is None
        if isinstance(view, RecordView):
            return self.record(view, value)
        cut = view.row_cut()
        if cut is None or not isinstance(cut.fill, int | float | complex | None):
            raise _Unfit
        if member.bundle:
            added.update(zip(member.bundle._fields[1:], value[1:], strict=True))
        own = self.leaf(value[0] if member.bundle else value, cut, 1 if member.is_hidden else None)
        self.numbers[view] = own.number
        for role, array in added.items():
            added[role] = self.leaf(array, cut._replace(fill=0), 2) if role == "mask" else self.leaf(array, RowCut(), 1)
        if added:
            mask, lengths = (added[role].number if role in added else None for role in ("mask", "lengths"))
            self.measures.append(Measure(own.number, mask, lengths, cut.left))
            self.leaves[own.number] = self.leaves[own.number]._replace(measured_by=own.number)
        elif cut.leader is not None:
            self.leaders[own.number] = cut.leader
        if member.is_hidden:
            self.row_mask = own.number
        if not member.bundle:
            return own, own.number
        patterns = (own, *added.values())
        return RecordPattern(BY_POSITION, type(value), None, member.bundle._fields, len(patterns), patterns), own.number

    def record(self, view: RecordView, record: Any) -> tuple[Pattern, SampleRecord]:
        container, cls = view.container, type(record)
        access = container.access(cls)
        if access is None or access[1] is not None or cls is not container.cls or cls is list or not view.keys:
            raise _Unfit
        fields = container.open(record)
        patterns: dict[Any, Pattern] = {}
        members = {}
        for key, member in view.members.items():
            added = {role: fields[name] for role, name in member.added.items()}
            patterns[key], members[key] = self.member(member, fields[key], added)
            patterns.update({name: added[role] for role, name in member.added.items()})
            if member.is_hidden:
                del members[key]
        if len(patterns) < len(fields):
            raise _Unfit
        ordered = tuple(patterns[key] for key in fields)
        pattern = RecordPattern(access[0], cls, None, tuple(fields), len(fields), ordered)
        return pattern, SampleRecord(container, tuple(members), tuple(members.values()))


def _builder(pattern: Pattern) -> Callable[[Sequence[Any]], Any]:
    if isinstance(pattern, LeafPattern):
        return itemgetter(pattern.number)
    form = ATTRIBUTES if pattern.access == BY_ATTRIBUTE else None
    build, inner = Container(pattern.cls, None, form).builder(pattern.keys), list(map(_builder, pattern.children))
    return lambda values: build([each(values) for each in inner])
