"""One field's values, as the samples bring them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import NoneType
from typing import Any

import numpy as np

from .. import _native
from .._backends import HOST, Backend, backend_named, kernel, library_of, place_of
from .._base.errors import MAX_DEPTH, CollateError, Path, overfull
from .._native import Table
from .._tables.arrays import Arrays
from .._tables.whole import Whole, deferred
from .._tree import kind_of
from .destination import Destination

_ON_HOST = {int, float, bool, str, np.ndarray}
_FOR_NONE: dict[Path | None, str] = {None: "Leave it out.", (): "Leave it out, as skip_none=True does."}  # by path
UNREAD: Any = object()


class Field:
    """One value for each sample, None where it is absent. `rows` says where the `present` ones stand."""

    whole: Any = None  # the table's column that the values are, if they are one
    __slots__ = (
        "destination",
        "known_table",
        "numbers",
        "path",
        "present",
        "row_count",
        "rows",
        "sample_indices",
        "types",
        "values",
    )

    def __init__(
        self,
        values: Sequence[Any],
        destination: Destination,
        path: Path | None = None,
        sample_indices: Sequence[int] | None = None,
        row_count: int | None = None,
    ) -> None:
        self.values = self.present = values
        self.destination = destination
        self.path = path  # None in the array functions
        self.sample_indices = sample_indices  # each value's index among the user's samples, where the two differ
        self.row_count = row_count or len(values)  # of the batch, filler rows included
        self.numbers: Any = None  # its Python numbers, if they were read to find its rule
        self.known_table: Table | None = UNREAD
        self.rows: Sequence[int] = range(len(values))
        self.types = set(map(type, values))
        if NoneType in self.types:
            self.types.remove(NoneType)
            self.rows = [row for row, value in enumerate(values) if value is not None]
            self.present = [values[row] for row in self.rows]

    def table(self) -> Table | None:
        """Return the values as the compiled core reads them. None if it is not in use, or declines."""
        if self.known_table is UNREAD:
            self.known_table = read_by_core(self.values, self.destination)
        return self.known_table

    def kernel_table(self) -> Table | None:
        """As `table`, but with the kernel on, tensors may lie on a GPU. Only the kernel can write from that."""
        if self.table() is None and kernel.ENABLED and self.whole is None:
            return read_by_core(self.values, self.destination, any_device=True)
        return self.table()

    def only_type(self) -> type | None:
        """The type of every sample's value, if they all have one, and the same."""
        return next(iter(self.types)) if len(self.types) == 1 and self.present is self.values else None

    def child(self, step: Any, values: Sequence[Any]) -> Field:
        """A field of the containers that this one holds."""
        return open_field(values, self.destination, (*(self.path or ()), step), self.sample_indices, self.row_count)

    def with_values(
        self, values: Sequence[Any], sample_indices: Sequence[int] | None = None, row_count: int | None = None
    ) -> Field:
        """The same field with other values. With `sample_indices` they need not be one for each sample."""
        if sample_indices is None:
            sample_indices, row_count = self.sample_indices, self.row_count
        return open_field(values, self.destination, self.path, sample_indices, row_count)

    def sample_index(self, row: int) -> int:
        return int(row) if self.sample_indices is None else self.sample_indices[row]

    def error(self, row: int | None, message: str) -> CollateError:
        return CollateError(message, path=self.path, sample=None if row is None else self.sample_index(row))

    def fix(self, rule: str, function: str) -> str:
        """The code to suggest: a collator with this rule, or the array function."""
        return function if self.path is None else self.destination.spell(self.path, rule)

    def first_absent(self) -> int:
        return next(row for row, value in enumerate(self.values) if value is None)

    def require_all(self) -> None:
        if self.present is not self.values:
            fix = "Give the field a rule with optional=True, or use Keep()."
            if self.types & {str, bytes}:
                fix = "Use Keep(), which lists text and None as they are."
            fix = _FOR_NONE.get(self.path, fix)
            raise self.error(self.first_absent(), f"found None, but expected data.\n{fix}")

    def foreign_place(self) -> Backend | None:
        """Where the first array of another library than NumPy lies, looking into lists of arrays too."""
        if self.types <= _ON_HOST:
            return None
        if table := self.table():
            return backend_named("torch") if table.library == "torch" else None
        for value in self.present:
            depth = 0
            while type(value) in (list, tuple) and value and depth < MAX_DEPTH:
                value, depth = value[0], depth + 1
            if kind_of(type(value)) == "array" and library_of(value) is not HOST:
                return place_of(value)
        return None

    def spend(self, nbytes: int, largest: int | None) -> None:
        """Count an array of the batch against `max_bytes`, before it is allocated."""
        if nbytes > self.destination.bytes_left:
            raise self.too_large(nbytes, largest)
        self.destination.bytes_left -= nbytes

    def too_large(self, nbytes: int, largest: int | None) -> CollateError:
        if largest is None:
            return self.error(None, self.destination.excess(nbytes))
        return overfull(self.error(largest, f"this is the longest sample, and {self.destination.excess(nbytes)}"))


class TableField(Field):
    """A field that is a table's column. It answers from the column's type and buffers, and not from its rows."""

    __slots__ = ("whole",)

    def __init__(
        self,
        values: Any,
        destination: Destination,
        path: Path | None = None,
        sample_indices: Sequence[int] | None = None,
        row_count: int | None = None,
    ) -> None:
        super().__init__((), destination, path, sample_indices, row_count or len(values))
        self.values = self.present = self.whole = values
        self.rows = range(len(values))
        self.types = {values.cls}
        if values.cls is None:  # only the rows tell, and a dropped column never needs them
            del self.types, self.present, self.rows
        elif values.absent is not None:
            rows = np.flatnonzero(~values.absent)
            self.rows = deferred(len(rows), rows.tolist)
            self.present = deferred(len(rows), lambda: [row for row in values if row is not None])

    def __getattr__(self, name: str) -> Any:
        if name not in ("types", "present", "rows"):
            raise AttributeError(name)
        plain = Field(self.values.rows, self.destination)  # type: ignore[attr-defined]
        self.values, self.present, self.types, self.rows = plain.values, plain.present, plain.types, plain.rows
        return getattr(self, name)

    def table(self) -> Table | None:
        if not isinstance(self.whole, Arrays):
            return super().table()
        if self.known_table is UNREAD:
            self.known_table = self.whole.table(self.destination.copy_limit) if _native.core and HOST.tuned else None
        return self.known_table

    def first_absent(self) -> int:
        return super().first_absent() if self.whole.absent is None else int(self.whole.absent.argmax())

    def foreign_place(self) -> Backend | None:
        if not isinstance(self.whole, Arrays):
            return super().foreign_place()
        place = place_of(self.whole.chunks[0])
        return None if place is HOST else place


def open_field(
    values: Any,
    destination: Destination,
    path: Path | None = None,
    sample_indices: Sequence[int] | None = None,
    row_count: int | None = None,
) -> Field:
    """Return the field of these values, which may be a table's column."""
    cls = TableField if isinstance(values, Whole) else Field
    return cls(values, destination, path, sample_indices, row_count)


def read_by_core(values: Sequence[Any], destination: Destination, any_device: bool = False) -> Table | None:
    """Return the core's table of these values. None if the core is not in use, or declines."""
    if _native.core is None or not HOST.tuned:
        return None
    return _native.core.read(values, destination.copy_limit, True, any_device)


def follow_first_foreign(fields: Iterable[Field]) -> None:
    """Send Python numbers after the first of these fields that is not NumPy."""
    for field in fields:
        if field.destination.named is HOST:
            return
        place, destination = field.foreign_place(), field.destination
        if place is not None and (destination.named is None or destination.named.name == place.name):
            destination.default = place
            return
