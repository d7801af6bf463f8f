"""Compiling a batch's view into a `CompiledView`, which reads later batches of the same structure."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from .. import _native
from .._backends import is_array, library_of
from .._base.dtypes import SMALL_FLOATS, info
from .._batches.view import BatchView, Member, RecordView
from .._layouts.arrangement import element_bytes
from .._layouts.fill import fill_fits, is_scalar
from .._layouts.view import FieldView, RowCut
from .._native import Table
from .._native.patterns import BY_ATTRIBUTE, BY_POSITION, LeafPattern, Pattern, RecordPattern
from .._tree import Container
from .._tree.forms import ATTRIBUTES
from .views import ANY_SIZE, CompiledView, FlatLeaf, Measure, SampleRecord


def compile_view(view: BatchView, batch: Any, key: object) -> CompiledView | None:
    """Return what reads batches like this one, or None if it would serve no field."""
    # Only its items tell whether a batch that is a list holds samples or fields.
    if key is None or view.reopen is None or type(batch) is list:
        return None
    compiler = _Compiler()
    pattern, sample = compiler.member(view.root, batch, {})
    if not compiler.leaves:
        return None
    equally_wide = [
        (each.number, mask) for each in compiler.measures for mask in (each.mask, each.padding_mask) if mask is not None
    ]
    for number, leader in compiler.leaders.items():  # which may come later in the batch
        if leader not in compiler.measured:
            return None
        compiler.leaves[number] = compiler.leaves[number]._replace(measured_by=compiler.measured[leader])
        equally_wide.append((number, compiler.measured[leader]))
    leaves = compiler.leaves
    serves_all = len(leaves) + len(compiler.shared) == compiler.size
    return CompiledView(
        key=key,
        pattern=pattern,
        size=compiler.size,
        leaves=leaves,
        shared=compiler.shared,
        members=[(member, {role: leaves[at] for role, at in roles.items()}) for member, roles in compiler.members],
        measures=compiler.measures,
        equally_wide=equally_wide,
        sample=sample,
        build=_builder(pattern),
        row_mask=compiler.row_mask,
        serves_all=serves_all,
        can_join_all=serves_all and not compiler.has_joiner and all(leaf.fill is not None for leaf in leaves.values()),
        reopen=view.reopen,
    )


class _Compiler:
    """One walk over a batch and its view."""

    def __init__(self) -> None:
        self.size = 0
        self.leaves: dict[int, FlatLeaf] = {}
        self.shared: list[int] = []
        self.members: list[tuple[Member, dict[str, int]]] = []
        self.measures: list[Measure] = []
        self.measured: dict[FieldView, int] = {}
        self.leaders: dict[int, FieldView] = {}
        self.row_mask: int | None = None
        self.has_joiner = False

    def member(self, member: Member, value: Any, added: dict[str, Any]) -> tuple[Pattern, int | SampleRecord]:
        """Return a field's pattern, and what a sample gets of it: a leaf's number or a container.

        `added` has the arrays that the field's rule added, by role. They are replaced by their patterns.
        """
        view = member.view
        self.has_joiner |= member.joiner is not None
        if isinstance(view, RecordView) and (found := self.record(view, value)):
            return found
        arrays = {"values": value, **added}
        if member.bundle:
            arrays = dict(zip(member.bundle._fields, value, strict=True))
        cut = view.row_cut()
        if cut is None or not _is_served(member, cut, arrays):
            added.update({role: self.pattern(array) for role, array in added.items()})
            pattern = self.pattern(value, reads=type(view) is not FieldView)
            if type(view) is FieldView and not getattr(value, "ndim", 0):
                self.shared.append(pattern.number)
            return pattern, pattern.number

        patterns = {role: self.leaf(array, _cut_of(role, cut)) for role, array in arrays.items()}
        numbers = {role: pattern.number for role, pattern in patterns.items()}
        own = numbers["values"]
        self.members.append((member._replace(view=FieldView(None), value=None), numbers))
        if len(numbers) > 1:
            mask, padding_mask = numbers.get("mask"), numbers.get("padding_mask")
            self.measures.append(Measure(own, mask, padding_mask, numbers.get("lengths"), cut.left))
            self.measured[view], self.leaves[own] = own, self.leaves[own]._replace(measured_by=own)
        elif cut.leader is not None:
            self.leaders[own] = cut.leader
        if member.is_hidden:
            self.row_mask = own
        if member.bundle:
            children = tuple(patterns.values())
            return RecordPattern(BY_POSITION, type(value), None, member.bundle._fields, len(children), children), own
        added.update({role: patterns[role] for role in added})
        return patterns["values"], own

    def pattern(self, value: Any, reads: bool = True) -> LeafPattern:
        """Return the next leaf's pattern: the value's type and, if the core `reads` it, its dtype and axes."""
        self.size += 1
        kind = table.kind if reads and (table := _table_of(value)) else None
        return LeafPattern(self.size - 1, type(value), kind, False, False)

    def leaf(self, value: Any, cut: RowCut) -> LeafPattern:
        pattern, table = self.pattern(value), _table_of(value)
        if table is None:
            self.leaves[pattern.number] = FlatLeaf(pattern.number, None, None, False, b"")
            return pattern
        storage = np.dtype(f"i{info(table.dtype).itemsize}" if table.dtype in SMALL_FLOATS else table.dtype)
        fill = None
        if cut.can_join and (cut.fill is None or (is_scalar(cut.fill) and fill_fits(cut.fill, table.dtype))):
            fill = element_bytes(cut.fill, table.dtype)
        self.leaves[pattern.number] = FlatLeaf(pattern.number, library_of(value), storage, cut.left, fill)
        return pattern

    def record(self, view: RecordView, record: Any) -> tuple[Pattern, SampleRecord] | None:
        """Return a container's pattern and its form in a sample, or None if the C core cannot open it.

        It is then one leaf, which its own view reads.
        """
        container, cls = view.container, type(record)
        access = container.access(cls)
        if access is None or access[1] is not None or cls is not container.cls or cls is list or not view.keys:
            return None
        fields = container.open(record)
        patterns: dict[Any, Pattern] = {}
        members = {}
        for key, member in view.members.items():
            added = {role: fields[name] for role, name in member.added.items()}
            patterns[key], members[key] = self.member(member, fields[key], added)
            patterns.update({name: added[role] for role, name in member.added.items()})
            if member.is_hidden:
                del members[key]
        ordered = tuple(patterns.get(key) or self.pattern(fields[key]) for key in fields)
        pattern = RecordPattern(access[0], cls, None, tuple(fields), len(fields), ordered)
        return pattern, SampleRecord(container, tuple(members), tuple(members.values()))


def _table_of(value: Any) -> Table | None:
    """Return the core's table of an array with an axis. A memmap has none, since its rows come back as plain arrays."""
    if not is_array(value) or not value.ndim or isinstance(value, np.memmap):
        return None
    return _native.core.read((value,), ANY_SIZE, False, False)


def _is_served(member: Member, cut: RowCut, arrays: Mapping[str, Any]) -> bool:
    """Return whether the C core can read all of a field's arrays, and those that give its lengths."""
    if cut.leader is not None:
        leader, led = cut.leader, cut.leader.row_cut()
        leading = {"values": leader.values.original} | {role: it.original for role, it in leader.extras.items()}
        if led is None or len(leading) == 1 or not _are_plain(leading, {}):
            return False
    if type(arrays["values"]) is list:
        return not member.is_hidden
    return _are_plain(arrays, {"values": 1} if member.is_hidden else {})


def _are_plain(arrays: Mapping[str, Any], axes: Mapping[str, int]) -> bool:
    """Return whether the C core can read these arrays, and the mask and lengths are integers or bools.

    `axes` names other roles that must be integers or bools too, each with its number of axes.
    """
    axes = {"mask": 2, "padding_mask": 2, "lengths": 1, **axes}
    for role, array in arrays.items():
        table = _table_of(array)
        if table is None or (role in axes and (table.ndim != axes[role] or info(table.dtype).kind not in "biu")):
            return False
    return True


def _cut_of(role: str, cut: RowCut) -> RowCut:
    cuts = {"values": cut, "mask": cut._replace(fill=0), "padding_mask": cut._replace(fill=1)}
    return cuts.get(role, RowCut())


def _builder(pattern: Pattern) -> Callable[[Sequence[Any]], Any]:
    """Return a function that builds a batch with this pattern from a value for each leaf."""
    if isinstance(pattern, LeafPattern):
        return itemgetter(pattern.number)
    form = ATTRIBUTES if pattern.access == BY_ATTRIBUTE else None
    build, inner = Container(pattern.cls, None, form).builder(pattern.keys), list(map(_builder, pattern.children))
    if len(inner) > 1 and all(isinstance(child, LeafPattern) for child in pattern.children):
        pick = itemgetter(*[child.number for child in pattern.children if isinstance(child, LeafPattern)])
        return lambda values: build(pick(values))
    return lambda values: build([each(values) for each in inner])
