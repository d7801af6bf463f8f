"""A field that is a table's column. It answers from the column's type and buffers, and not from its rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .._backends import HOST, Backend, place_of
from .._base.errors import Path
from .._tables.arrays import Arrays
from .._tables.whole import Whole, deferred
from .destination import Destination
from .field import UNREAD, Field

if TYPE_CHECKING:
    from .._native._core import Table


def open_field(
    values: Any,
    destination: Destination,
    path: Path | None = None,
    sample_indices: Sequence[int] | None = None,
    row_count: int | None = None,
) -> Field:
    """`Field`, for values that may be a table's."""
    cls = TableField if isinstance(values, Whole) else Field
    return cls(values, destination, path, sample_indices, row_count)


class TableField(Field):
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
        if self._table is UNREAD:
            self._table = self.whole.table(self.destination.copy_limit) if _native.core and HOST.tuned else None
        return self._table

    def only_type(self) -> type | None:
        return next(iter(self.types)) if len(self.types) == 1 and self.present is self.values else None

    def child(self, step: Any, values: Sequence[Any]) -> Field:
        return open_field(values, self.destination, (*(self.path or ()), step), self.sample_indices, self.row_count)

    def with_values(
        self, values: Sequence[Any], sample_indices: Sequence[int] | None = None, row_count: int | None = None
    ) -> Field:
        if sample_indices is None:
            sample_indices, row_count = self.sample_indices, self.row_count
        return open_field(values, self.destination, self.path, sample_indices, row_count)

    def first_absent(self) -> int:
        return super().first_absent() if self.whole.absent is None else int(self.whole.absent.argmax())

    def foreign_place(self) -> Backend | None:
        if not isinstance(self.whole, Arrays):
            return super().foreign_place()
        place = place_of(self.whole.chunks[0])
        return None if place is HOST else place
