"""One field's values, as the samples bring them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .. import _native
from .._backends import HOST, Backend, backend_named, kernel, library_of, place_of
from .._base.errors import MAX_DEPTH, CollateError, Path
from .._tables.reading import EMPTY_BATCH, is_table, refuse_bundle
from .._tables.whole import Whole
from .._tree import kind_of
from .destination import Destination

if TYPE_CHECKING:
    from .._native._core import Table

FOR_TABLES = "For a table or a mapping of columns, a collator has from_columns."
_ON_HOST = {int, float, bool, str, np.ndarray}
UNREAD: Any = object()


class Field:
    """One value for each sample, None where it is absent. `rows` says where the `present` ones stand."""

    whole: Any = None  # the table's column that the values are, if they are one
    __slots__ = (
        "_dtypes",
        "_table",
        "destination",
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
        self._table: Table | None = UNREAD
        self._dtypes: set[Any] | None = None
        self.rows: Sequence[int] = range(len(values))
        self.types = set(map(type, values))
        if NoneType in self.types:
            self.types.remove(NoneType)
            self.rows = [row for row, value in enumerate(values) if value is not None]
            self.present = [values[row] for row in self.rows]

    def table(self) -> Table | None:
        """The values as the compiled core reads them. None if it is not in use, or declines."""
        if self._table is UNREAD:
            core = _native.core
            self._table = (
                core.read(self.values, self.destination.copy_limit, True, False) if core and HOST.tuned else None
            )
        return self._table

    def kernel_table(self) -> Table | None:
        """As `table`, but with the kernel on, tensors may lie on a GPU. Only the kernel can write from that."""
        table, core = self.table(), _native.core
        if table is None and kernel.ENABLED and core and HOST.tuned and self.whole is None:
            return core.read(self.values, self.destination.copy_limit, True, True)
        return table

    def dtypes(self) -> set[Any]:
        """Those of its values, which must be arrays."""
        if self._dtypes is None:
            self._dtypes = {value.dtype for value in self.present}
        return self._dtypes

    def only_type(self) -> type | None:
        """The type of every sample's value, if they all have one, and the same."""
        return type(self.values[0]) if len(self.types) == 1 and self.present is self.values else None

    def child(self, step: Any, values: Sequence[Any]) -> Field:
        """A field of the containers that this one holds."""
        return Field(values, self.destination, (*(self.path or ()), step), self.sample_indices, self.row_count)

    def with_values(
        self, values: Sequence[Any], sample_indices: Sequence[int] | None = None, row_count: int | None = None
    ) -> Field:
        """The same field with other values. With `sample_indices` they need not be one for each sample."""
        if sample_indices is None:
            return Field(values, self.destination, self.path, self.sample_indices, self.row_count)
        return Field(values, self.destination, self.path, sample_indices, row_count)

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
            if not self.path:
                fix = "Leave it out" + ("." if self.path is None else ", as skip_none=True does.")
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
        blame = "" if largest is None else "this is the longest sample, and "
        return self.error(largest, blame + self.destination.excess(nbytes))


def follow_first_foreign(fields: Iterable[Field]) -> None:
    """Send Python numbers after the first of these fields that is not NumPy."""
    for field in fields:
        place, destination = field.foreign_place(), field.destination
        if place is not None and (destination.named is None or destination.named.name == place.name):
            destination.default = place
            return


def iterate(samples: Any) -> Iterator[Any]:
    """Text, sets and mappings iterate too, but not over samples in an order."""
    refuse_bundle(samples, None)
    if not isinstance(samples, str | bytes | set) and not is_table(samples):
        with contextlib.suppress(TypeError):
            return iter(samples)
    columns = f"\n{FOR_TABLES}" if is_table(samples) else ""
    raise CollateError(f"expected a list of samples, but found {type(samples).__name__}.{columns}")


def as_samples(samples: Any) -> Sequence[Any]:
    if type(samples) is not list and type(samples) is not tuple:
        if isinstance(samples, Whole):
            return cast("Sequence[Any]", samples)
        samples = list(iterate(samples))
    if not samples:
        raise CollateError(EMPTY_BATCH)
    return samples
