"""Compiled views: `unbatch`, `take` and `join` for batches of a known structure, without opening each field again.

They serve the fields that have a row for each sample and are padded on one axis or not at all, and values of the whole
batch. `open` leaves only the other fields to their own views. Like the C core, a compiled view returns None for
whatever it has not fully checked, and leaves errors to the standard route.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._backends import HOST, Backend, memory, place_of
from .._backends.equality import are_same
from .._base.offsets import Ints, Shape
from .._batches.view import BatchView, Member, records_of
from .._columns.destination import MAX_BYTES, spend_on_result
from .._layouts.like import Like
from .._layouts.view import FieldView, Taken
from .._native.patterns import Pattern
from .._tree import Container
from .._tree.registry import REGISTRY

ANY_SIZE = 2**62
Index = range | Ints  # of rows
_Lengths = Mapping[int, list[int]]  # by the number of a padded field


class FlatLeaf(NamedTuple):
    """An array or a list with a row for each sample. Numbers count all leaves of the pattern."""

    number: int
    library: Backend | None  # None for a list
    storage: Any  # the NumPy dtype that holds its elements' bytes
    left: bool
    fill: bytes | None  # empty if it has no padding, and None if the core cannot join it
    measured_by: int | None = None  # the number of the field whose `Measure` gives its lengths

    def samples(self, value: Any, lengths: _Lengths, rows: Sequence[int]) -> list[Any]:
        if self.library is None:
            return [value[row] for row in rows]
        if self.measured_by is None:
            return self.library.unstack(value, rows)
        return self.library.unpad(value, rows, lengths[self.measured_by], self.left)

    def join(self, field: Any) -> Any:
        """Join the batches' lists, or the table of their arrays. None if the core declines."""
        if self.library is None:
            return [item for part in field for item in part]
        out = memory.empty(field.joined_shape(bool(self.fill)), self.storage)
        if not field.join(self.fill, self.left, out, self.library.count_threads):
            return None
        receive = self.library.receiver(field.dtype, 0)
        return out if receive is None else receive(out)


class Measure(NamedTuple):
    """The numbers of a padded field's leaf, and of the masks and lengths that give its rows' lengths."""

    number: int
    mask: int | None
    padding_mask: int | None
    lengths: int | None
    left: bool


class SampleRecord(NamedTuple):
    """A container of the batch, as a sample has it."""

    container: Container
    keys: Sequence[Any]
    members: Sequence[int | SampleRecord]


class CompiledView(NamedTuple):
    """The operations on batches that fit a pattern. Each returns None unless it can do all by itself."""

    key: object  # the `view_key` that it was made under
    pattern: Pattern
    size: int  # the number of the pattern's leaves
    leaves: Mapping[int, FlatLeaf]
    shared: Sequence[int]  # the leaves that are one value for the whole batch
    members: Sequence[tuple[Member, Mapping[str, FlatLeaf]]]  # the fields that `leaves` make up, with those by role
    measures: Sequence[Measure]
    equally_wide: Sequence[tuple[int, int]]
    sample: int | SampleRecord
    build: Callable[[Sequence[Any]], Any]  # a batch, from a value for each leaf
    row_mask: int | None
    serves_all: bool  # False if some fields need their own views
    can_join_all: bool
    reopen: Callable[..., BatchView]

    def _read(self, batch: Any) -> tuple[list[Any], list[Any], int] | None:
        """Return each leaf's table and its value, and the number of rows."""
        fields = _native.core.match(self.pattern, self.size, (batch,), ANY_SIZE)
        if fields is None:
            return None
        values = [field[0] if type(field) is tuple else field.values[0] for field in fields]
        shapes: dict[int, Shape] = {
            at: (len(values[at]),) if type(values[at]) is list else values[at].shape for at in self.leaves
        }
        counts = {shape[0] for shape in shapes.values()}
        for one, other in self.equally_wide:
            if shapes[one][1] != shapes[other][1]:
                return None
        for number in self.shared:
            if getattr(values[number], "ndim", 0):
                return None
        return (fields, values, counts.pop()) if len(counts) == 1 else None

    def _lengths(self, fields: list[Any], values: list[Any]) -> _Lengths:
        """Return the padded fields' lengths. A field is left out if its mask has holes, or its lengths do not fit."""
        lengths = {}
        for number, mask, padding_mask, given, left in self.measures:
            told, width = [], values[number].shape[1]  # the lengths, as each of the arrays tells them
            if mask is not None:
                told.append(fields[mask].mask_lengths(left))
            if padding_mask is not None:
                told.append([width - size for size in fields[padding_mask].mask_lengths(not left) or ()])
            if given is not None:
                told.append(values[given].tolist())
            sizes = told[0]
            if not sizes or told.count(sizes) < len(told):
                continue
            if mask is not None or (min(sizes) >= 0 and max(sizes) <= width):
                lengths[number] = sizes
        return lengths

    def unbatch(self, batch: Any) -> list[Any] | None:
        if not self.serves_all or (found := self._read(batch)) is None:
            return None
        fields, values, count = found
        lengths = self._lengths(fields, values)
        if len(lengths) < len(self.measures):
            return None
        rows: Sequence[int] = range(count)
        if self.row_mask is not None:
            rows = [row for row, real in enumerate(values[self.row_mask].tolist()) if real]
        return self._samples(self.sample, values, lengths, rows)

    def _samples(
        self, node: int | SampleRecord, values: list[Any], lengths: _Lengths, rows: Sequence[int]
    ) -> list[Any]:
        if not isinstance(node, int):
            columns = [self._samples(member, values, lengths, rows) for member in node.members]
            return records_of(node.container, node.keys, columns, len(rows))
        if node in self.leaves:
            return self.leaves[node].samples(values[node], lengths, rows)
        return [values[node]] * len(rows)

    def take(self, batch: Any, choose: Callable[[int], Sequence[Any]]) -> list[Any] | None:
        """Return a batch for each of the indices that `choose` gives for the number of rows."""
        if not self.serves_all or (found := self._read(batch)) is None:
            return None
        _, values, count = found
        parts = []
        for index in choose(count):
            if len(index) > count and _nbytes(self.leaves.values(), values) * len(index) > MAX_BYTES * count:
                return None
            parts.append(self.build(_taken(self.leaves.values(), values, index)))
        return parts

    def _read_all(self, batches: Sequence[Any]) -> tuple[list[Any], list[int]] | None:
        """Return each leaf's table or values in these batches, and their numbers of rows. None unless they join."""
        fields = _native.core.match(self.pattern, self.size, batches, ANY_SIZE)
        if fields is None:
            return None
        sizes, nbytes = [], 0
        for number, library, storage, _, fill, _ in self.leaves.values():
            if library is None:
                sizes.append(list(map(len, fields[number])))
            elif shape := fields[number].joined_shape(fill != b""):
                sizes.append(fields[number].sizes(0))
                nbytes += math.prod(shape) * storage.itemsize
            else:
                return None
        for one, other in self.equally_wide:
            if fields[one].sizes(1) != fields[other].sizes(1):
                return None
        return (fields, sizes[0]) if sizes.count(sizes[0]) == len(sizes) and nbytes <= MAX_BYTES else None

    def join(self, batches: Sequence[Any]) -> tuple[Any, list[int]] | None:
        """Return the joined batch, and the rows that each of these gave it."""
        if not self.can_join_all or (found := self._read_all(batches)) is None:
            return None
        fields, counts = found
        for number in self.shared:
            first, *others = fields[number]
            if getattr(first, "ndim", 0) or not all([are_same(first, other) for other in others]):
                return None
            fields[number] = first
        for number, leaf in self.leaves.items():
            fields[number] = leaf.join(fields[number])
            if fields[number] is None:
                return None
        return self.build(fields), counts

    def open(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView | None:
        """Return the batch's view for `unbatch`, `take` or `split`, in which only the other fields were opened."""
        if (found := self._read(batch)) is None:
            return None
        fields, values, count = found
        lengths = self._lengths(fields, values)
        known = {
            member.path: member._replace(view=_RowsView(leaves, values, lengths, count))
            for member, leaves in self.members
            if leaves["values"].measured_by in (None, *lengths)
        }
        return self.reopen(batch, like=like, known=known)

    def leader(self, batch: Any, field: Any, full_view: Callable[[], FieldView]) -> FieldView | None:
        """Return the field with this key, for an output to follow. `full_view` serves all but padded ones."""
        if (found := self._read(batch)) is None:
            return None
        fields, values, _ = found
        for member, leaves in self.members:
            number, _, _, left, _, measured_by = leaves["values"]
            if member.path == (field,) and measured_by is not None:
                lengths = self._lengths(fields, values).get(measured_by)
                return _Leader(values[number].shape[:2], lengths, left, full_view) if lengths else full_view()
        return full_view()

    def open_to_join(self, batches: Sequence[Any], like: Mapping[Any, Any] | None) -> list[BatchView] | None:
        """Return the batches' views for `join`, in which only the other fields were opened."""
        if (found := self._read_all(batches)) is None:
            return None
        (fields, counts), members = found, []
        for member, leaves in self.members:
            if member.joiner is None and leaves["values"].fill is not None:
                joined = {leaf.number: leaf.join(fields[leaf.number]) for leaf in leaves.values()}
                if all([array is not None for array in joined.values()]):
                    members.append((member, leaves, joined))
        views = []
        for batch, count in zip(batches, counts, strict=True):
            known = {it.path: it._replace(view=_RowsView(leaves, joined, {}, count)) for it, leaves, joined in members}
            views.append(self.reopen(batch, like=like, known=known))
        return views


def _nbytes(leaves: Iterable[FlatLeaf], values: Sequence[Any]) -> int:
    return sum([values[leaf.number].nbytes for leaf in leaves if leaf.library is not None])


def _taken(leaves: Iterable[FlatLeaf], values: Sequence[Any], index: Any) -> list[Any]:
    """Return the values, with those of these leaves cut to the rows of an index."""
    taken = list(values)
    if type(index) is range:
        for leaf in leaves:
            taken[leaf.number] = values[leaf.number][index.start : index.stop]
        return taken
    indices: dict[Backend, Any] = {HOST: np.asarray(index, np.int64)}
    for number, library, _, _, _, _ in leaves:
        if library is None:
            taken[number] = [values[number][row] for row in indices[HOST].tolist()]
            continue
        if library not in indices:
            indices[library] = library.from_host(indices[HOST])
        taken[number] = library.take(values[number], indices[library])
    return taken


class _RowsView(FieldView):
    """A field that a compiled view serves, among opened ones. For `join`, its `values` are joined already."""

    def __init__(self, leaves: Mapping[str, FlatLeaf], values: Any, lengths: _Lengths, count: int) -> None:
        self.leaves, self.values, self.lengths, self.count = leaves, values, lengths, count

    def samples(self, rows: Sequence[int]) -> list[Any]:
        leaf = self.leaves["values"]
        return leaf.samples(self.values[leaf.number], self.lengths, rows)

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        if type(rows) is not range and self.count:
            spend_on_result(_nbytes(self.leaves.values(), self.values) // self.count * len(rows))
        return self._by_role(_taken(self.leaves.values(), self.values, rows))

    def join(self, views: Sequence[Any]) -> Taken:
        spend_on_result(_nbytes(self.leaves.values(), self.values))
        return self._by_role(self.values)

    def _by_role(self, values: Any) -> Taken:
        arrays = {role: values[leaf.number] for role, leaf in self.leaves.items()}
        return arrays.pop("values"), arrays


class _Leader(FieldView):
    """A padded field that a compiled view has measured. It cuts outputs of its own shape into samples, and no more."""

    def __init__(self, shape: Shape, lengths: list[int], left: bool, full_view: Callable[[], FieldView]) -> None:
        self.shape, self.lengths, self.left, self.full_view = shape, lengths, left, full_view

    def follower(self, value: Any, like: Like | None) -> FieldView:
        if like is None and value.shape[:2] == self.shape:
            return _OutputView(value, self)
        return self.full_view().follower(value, like)


class _OutputView(FieldView):
    def __init__(self, value: Any, leader: _Leader) -> None:
        self.value, self.leader, self.count = value, leader, leader.shape[0]

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return place_of(self.value).unpad(self.value, rows, self.leader.lengths, self.leader.left)


def view_key(like: Mapping[Any, Any] | None) -> object:
    """Return all that a compiled view depends on beside its pattern, or None while none may be used.

    An output with lengths of its own is always opened, so those are not part of it.
    """
    if not (_native.core and HOST.tuned):
        return None
    if not like:
        return REGISTRY.version
    return REGISTRY.version, {key: it if getattr(it, "lengths", None) is None else Like for key, it in like.items()}
