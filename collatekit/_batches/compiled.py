"""A batch's view, fitted to its structure, so that the next batch like it need not be opened field by field.

It serves batches whose fields all have a row for each sample, and are padded on one axis or not at all. As the core
does, it declines whatever it has not fully checked, and words no error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _native
from .._backends import HOST, Array, Backend, memory
from .._base.offsets import Shape
from .._columns.destination import MAX_BYTES
from .._native.patterns import Pattern
from .._tree import Container
from .._views.record import records_of
from .rows import choose_rows

if TYPE_CHECKING:
    from .._native._core import Table

ANY_SIZE = 2**62


class FlatLeaf(NamedTuple):
    """An array or a list of the batch. Numbers are places among all those."""

    number: int
    library: Backend | None  # None for a list
    storage: Any  # the NumPy dtype that holds its elements' bytes
    left: bool
    fill: bytes  # empty if it has no padding
    measured_by: int | None = None  # the number of the field whose `Measure` gives its lengths


class Measure(NamedTuple):
    """What tells a padded field's lengths."""

    number: int
    mask: int | None
    lengths: int | None
    left: bool


class SampleRecord(NamedTuple):
    container: Container
    keys: Sequence[Any]  # those that a sample has
    members: Sequence[int | SampleRecord]


class CompiledView(NamedTuple):
    like: Mapping[Any, Any] | None
    pattern: Pattern
    leaves: Sequence[FlatLeaf]
    measures: Sequence[Measure]
    equally_wide: Sequence[tuple[int, int]]
    sample: int | SampleRecord
    build: Callable[[Sequence[Any]], Any]  # a batch, from a value for each leaf
    row_mask: int | None
    can_join: bool

    def _read(self, batch: Any) -> tuple[list[Any], list[Any], int] | None:
        """Each leaf's table and its value, and the number of rows."""
        fields = _native.core.match(self.pattern, len(self.leaves), (batch,), ANY_SIZE)
        if fields is None:
            return None
        values = [field[0] if type(field) is tuple else field.values[0] for field in fields]
        shapes: list[Shape] = [(len(value),) if type(value) is list else value.shape for value in values]
        count = shapes[0][0]
        for shape in shapes:
            if shape[0] != count:
                return None
        for one, other in self.equally_wide:
            if shapes[one][1] != shapes[other][1]:
                return None
        return fields, values, count

    def unbatch(self, batch: Any) -> list[Any] | None:
        if (found := self._read(batch)) is None:
            return None
        fields, values, count = found
        lengths = {}
        for number, mask, given, left in self.measures:
            sizes = None if given is None else values[given].tolist()
            if mask is not None:
                told = fields[mask].mask_lengths(left)
                sizes = told if sizes is None or sizes == told else None
            if not sizes or (mask is None and (min(sizes) < 0 or max(sizes) > values[number].shape[1])):
                return None
            lengths[number] = sizes
        rows: Sequence[int] = range(count)
        if self.row_mask is not None:
            rows = [row for row, real in enumerate(values[self.row_mask].tolist()) if real]
        return self._samples(self.sample, values, lengths, rows)

    def _samples(
        self, node: int | SampleRecord, values: list[Any], lengths: dict[int, list[int]], rows: Sequence[int]
    ) -> list[Any]:
        if not isinstance(node, int):
            columns = [self._samples(member, values, lengths, rows) for member in node.members]
            return records_of(node.container, node.keys, columns, len(rows))
        (_, library, _, left, _, measured_by), value = self.leaves[node], values[node]
        if library is None:
            return [value[row] for row in rows]
        if measured_by is None:
            return library.unstack(value, rows)
        return library.unpad(value, rows, lengths[measured_by], left)

    def take(self, batch: Any, rows: Any) -> Any:
        if (found := self._read(batch)) is None:
            return None
        _, values, count = found
        index = choose_rows(rows, count)
        if isinstance(index, range):
            return self.build([value[index.start : index.stop] for value in values])
        indices, taken = {HOST: index}, []
        for leaf, value in zip(self.leaves, values):  # noqa: B905
            library = leaf.library
            if library is None:
                taken.append([value[row] for row in index.tolist()])
                continue
            if library not in indices:
                indices[library] = library.from_host(index)  # type: ignore[index]
            taken.append(library.take(value, indices[library]))  # type: ignore[index]
        return self.build(taken)

    def join(self, batches: Sequence[Any]) -> tuple[Any, list[int]] | None:
        """The batch, and the rows that each of these gave it."""
        fields = _native.core.match(self.pattern, len(self.leaves), batches, ANY_SIZE) if self.can_join else None
        if fields is None:
            return None
        counts, *others = [list(map(len, field)) if type(field) is tuple else field.sizes(0) for field in fields]
        if others.count(counts) < len(others):
            return None
        for one, other in self.equally_wide:
            if fields[one].sizes(1) != fields[other].sizes(1):
                return None
        joined = []
        for leaf, field in zip(self.leaves, fields):  # noqa: B905
            value = (
                [item for part in field for item in part]
                if leaf.library is None
                else _joined(field, leaf, leaf.library)
            )
            if value is None:
                return None
            joined.append(value)
        return self.build(joined), counts


def _joined(table: Table, leaf: FlatLeaf, library: Backend) -> Array | None:
    shape = table.joined_shape(bool(leaf.fill))
    if shape is None or math.prod(shape) * leaf.storage.itemsize > MAX_BYTES:
        return None
    out = memory.empty(shape, leaf.storage)
    if not table.join(leaf.fill, leaf.left, out, library.count_threads):
        return None
    receive = library.receiver(table.dtype, 0)
    return out if receive is None else receive(out)
