"""A table's column as a sequence of rows, which become Python objects only if something asks for one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, cast

import numpy as np

from .._native import Table

LOST_NANOSECONDS = "it has nanoseconds, which Python's times would lose.\nCast it to microseconds, or to integers."
Flags = np.ndarray[Any, np.dtype[np.bool_]]


class Whole:
    """A column that makes its rows on first use. Code that reads it whole must give what the rows would.

    It is no subclass of `Sequence`, since `isinstance` is slow with those.
    """

    def __init__(
        self, count: int, make_rows: Callable[[], list[Any]], cls: type | None = None, absent: Flags | None = None
    ) -> None:
        """`cls` is the type of the rows that are not `absent`, if that is known. At least one must be there."""
        self.count = count
        self.cls = cls
        self.absent = absent
        self._make_rows = make_rows

    @cached_property
    def rows(self) -> list[Any]:
        return self._make_rows()

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: Any) -> Any:
        return self.rows[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.rows)

    def table(self, most_bytes: int) -> Table | None:
        """Return the column as the C core reads it, or None if that would need the rows."""
        return None


Sequence.register(Whole)


def deferred(count: int, make_rows: Callable[[], list[Any]]) -> Sequence[Any]:
    """Return a sequence of `count` rows, which `make_rows` makes on first use."""
    return cast("Sequence[Any]", Whole(count, make_rows))


class Records(Whole):
    """Columns side by side, such as a table's or a struct's. A row is a dict. Where it is absent, so are its values."""

    cls = dict

    def __init__(self, columns: dict[Any, Any], count: int, absent: Flags | None = None) -> None:
        self.columns = columns
        self.count = count
        self.absent = absent

    @cached_property
    def rows(self) -> list[Any]:
        rows = [dict(zip(self.columns, row, strict=True)) for row in zip(*self.columns.values(), strict=True)]
        return rows if self.absent is None else with_gaps(compress(rows, ~self.absent), self.absent)


def with_gaps(values: Iterable[Any], absent: Flags | None) -> list[Any]:
    """Return the values as a list, with None inserted for each absent row."""
    if absent is None:
        return list(values)
    found = iter(values)
    return [None if gone else next(found) for gone in absent.tolist()]
