"""A batch's view, fitted to its structure, so that the next batch like it need not be opened field by field.

It serves batches whose fields all have a row for each sample, and are padded on one axis or not at all. As the core
does, it declines whatever it has not fully checked, and words no error.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._backends import HOST, Backend, library_of
from .._native.patterns import BY_POSITION, LeafPattern, Pattern, RecordPattern
from .._tree import DICT, Container, access_of, children
from .._views.field import FieldView
from .._views.record import Member, RecordView, records_of
from .view import BatchView

_MOST_RECENT = 4
_ANY_SIZE = 2**62


class _Leaf(NamedTuple):
    """A field. The numbers are places among the batch's arrays and lists."""

    number: int
    library: Backend | None  # None for a list
    left: bool
    measured_by: int | None  # the number of the field whose `_Measure` gives its lengths


class _Measure(NamedTuple):
    """What tells a padded field's lengths."""

    number: int
    mask: int | None
    lengths: int | None
    left: bool


class _Record(NamedTuple):
    container: Container
    keys: Sequence[Any]  # those that a sample has
    members: Sequence[_Leaf | _Record]


class CompiledView(NamedTuple):
    like: Mapping[Any, Any] | None
    pattern: Pattern
    size: int  # the number of the batch's arrays and lists
    measures: Sequence[_Measure]
    root: _Leaf | _Record
    row_mask: int | None

    def unbatch(self, batch: Any) -> list[Any] | None:
        fields = _native.core.match(self.pattern, self.size, (batch,), _ANY_SIZE)
        if fields is None:
            return None
        values = [field[0] if type(field) is tuple else field.values[0] for field in fields]
        count, *others = {len(value) if type(value) is list else value.shape[0] for value in values}
        if others:
            return None
        lengths = {}
        for number, mask, given, left in self.measures:
            shape = values[number].shape
            found = None if given is None else values[given].tolist()
            if mask is not None:
                told = fields[mask].mask_lengths(left) if values[mask].shape[1] == shape[1] else None
                found = told if found is None or found == told else None
            if not found or min(found) < 0 or max(found) > shape[1]:
                return None
            lengths[number] = found
        rows: Sequence[int] = range(count)
        if self.row_mask is not None:
            rows = [row for row, real in enumerate(values[self.row_mask].tolist()) if real]
        return _samples(self.root, values, lengths, rows)


def _samples(
    node: _Leaf | _Record, values: list[Any], lengths: dict[int, list[int]], rows: Sequence[int]
) -> list[Any] | None:
    if isinstance(node, _Record):
        columns = [_samples(member, values, lengths, rows) for member in node.members]
        return None if None in columns else records_of(node.container, node.keys, columns, len(rows))
    number, library, left, measured_by = node
    value = values[number]
    if library is None:
        return [value[row] for row in rows]
    if measured_by is None:
        return library.unstack(value, rows)
    if value.shape[1] != values[measured_by].shape[1]:
        return None
    return library.unpad(value, rows, lengths[measured_by], left)


class CompiledViews:
    """The few that were made last. Threads need no lock, since each change is one assignment."""

    def __init__(self) -> None:
        self._recent: Sequence[CompiledView] = ()

    def unbatch(self, batch: Any, like: Mapping[Any, Any] | None) -> list[Any] | None:
        for view in self._recent if _native.core and HOST.tuned else ():
            if view.like == like and (samples := view.unbatch(batch)) is not None:
                return samples
        return None

    def offer(self, view: BatchView, batch: Any, like: Mapping[Any, Any] | None) -> None:
        """Try first, from now on, to read a batch as this one was."""
        if not (_native.core and HOST.tuned and view.goes_by_structure):
            return
        compiler = _Compiler(view.row_mask)
        try:
            pattern, root = compiler.member(view.root, batch, {})
            root = compiler.with_leaders(root)
        except _Unfit:
            return
        like = None if like is None else dict(like)
        compiled = CompiledView(like, pattern, compiler.size, compiler.measures, root, compiler.row_mask)
        self._recent = [compiled, *[each for each in self._recent if each != compiled]][:_MOST_RECENT]


class _Unfit(Exception):
    """The core cannot check that another batch is like this one."""


class _Compiler:
    """One walk over a batch and its view."""

    def __init__(self, row_mask_key: str | None) -> None:
        self.row_mask_key = row_mask_key
        self.row_mask: int | None = None
        self.size = 0
        self.measures: list[_Measure] = []
        self.numbers: dict[FieldView, int] = {}
        self.leaders: dict[int, FieldView] = {}

    def pattern(self, value: Any, ndim: int | None = None) -> LeafPattern:
        """Of an array or a list. With `ndim` it must be an array of integers or bools with that many axes."""
        table = None if type(value) is list else _native.core.read((value,), _ANY_SIZE, False, False)
        if type(value) is not list and (table is None or table.library == "python" or not table.ndim):
            raise _Unfit
        if isinstance(value, np.memmap):  # its rows come back as plain arrays
            raise _Unfit
        if ndim is not None and (table is None or table.ndim != ndim or table.dtype[0] not in "biu"):
            raise _Unfit
        self.size += 1
        return LeafPattern(self.size - 1, type(value), table and table.kind, False, False)

    def member(self, member: Member, value: Any, added: dict[str, Any]) -> tuple[Pattern, _Leaf | _Record]:
        """`added` has the arrays that the member's rule added, by role. They are replaced by their patterns."""
        view = member.view
        if isinstance(view, RecordView):
            return self.record(view, value)
        cut = view.row_cut()
        if cut is None:
            raise _Unfit
        if member.bundle:
            added.update(zip(member.bundle._fields[1:], value[1:], strict=True))
        array = value[0] if member.bundle else value
        own = self.pattern(array)
        added.update({role: self.pattern(each, 2 if role == "mask" else 1) for role, each in added.items()})
        self.numbers[view] = own.number
        if added:
            mask, lengths = (added[role].number if role in added else None for role in ("mask", "lengths"))
            self.measures.append(_Measure(own.number, mask, lengths, cut.left))
        elif cut.leader is not None:
            self.leaders[own.number] = cut.leader
        library = None if own.kind is None else library_of(array)
        leaf = _Leaf(own.number, library, cut.left, own.number if added else None)
        if not member.bundle:
            return own, leaf
        patterns = (own, *added.values())
        return RecordPattern(BY_POSITION, type(value), None, member.bundle._fields, len(patterns), patterns), leaf

    def record(self, view: RecordView, record: Any) -> tuple[Pattern, _Record]:
        access, fields = access_of(type(record)), children(record)
        if access is None or not fields or type(record) not in (dict, view.container.cls) or type(record) is list:
            raise _Unfit
        if view.container.is_mapping and view.container is not DICT:
            raise _Unfit
        patterns: dict[Any, Pattern] = {}
        members = {}
        for key, member in view.members.items():
            if self.row_mask_key is not None and member.path == (self.row_mask_key,):
                patterns[key] = mask = self.pattern(fields[key], 1)
                self.row_mask = mask.number
                continue
            added = {role: fields[name] for role, name in member.added.items()}
            patterns[key], members[key] = self.member(member, fields[key], added)
            patterns.update({name: added[role] for role, name in member.added.items()})
        if len(patterns) < len(fields):
            raise _Unfit
        ordered = tuple(patterns[key] for key in fields)
        pattern = RecordPattern(access, type(record), None, tuple(fields), len(fields), ordered)
        return pattern, _Record(view.container, tuple(members), tuple(members.values()))

    def with_leaders(self, node: _Leaf | _Record) -> _Leaf | _Record:
        """Once all fields have their numbers, each follower can name the one that has the lengths."""
        if isinstance(node, _Record):
            return node._replace(members=tuple(map(self.with_leaders, node.members)))
        if node.number not in self.leaders:
            return node
        leader = self.numbers.get(self.leaders[node.number])
        if leader not in [measure.number for measure in self.measures]:
            raise _Unfit
        return node._replace(measured_by=leader)
