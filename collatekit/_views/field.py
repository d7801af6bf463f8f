"""A field of a batch, read as rows: what `unbatch` and `split` cut."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._arrays.batch_array import ALL, BatchArray
from .._backends import Array
from .._base.errors import CollateError
from .._tree import is_array

Part = tuple[Any, dict[str, Any]]  # a field's value and its extras by role


class Rows:
    """The base has no rows: it is a batch-level value, which every sample and part gets."""

    count: int | None = None

    def __init__(self, value: Any) -> None:
        self.value = value

    def settle(self, count: int) -> None:
        """Learn the batch's number of rows."""

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return [self.value] * len(rows)

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        """The masks that say more than a length does, by their index in `rows`."""
        return {}

    def part(self, rows: Sequence[int], trim: bool) -> Part:
        return self.value, {}

    def real(self) -> Array:
        """A bool array on the host, rows first, that is False on padding. None if nothing tells."""
        return None

    def follower(self, value: Any) -> Rows:
        """The rows of a model's output that is laid out like this field."""
        raise CollateError("like= must name a field with a Pad or Concat rule.")


class Listed(Rows):
    def __init__(self, value: Sequence[Any]) -> None:
        self.value = value
        self.count = len(value)

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return [self.value[row] for row in rows]

    def part(self, rows: Sequence[int], trim: bool) -> Part:
        if isinstance(self.value, list | tuple):
            return (list if isinstance(self.value, list) else tuple)(self.samples(rows)), {}
        return self.value[list(rows)], {}


class Stacked(Rows):
    def __init__(self, value: Any, axis: int = 0, extras: dict[str, Any] | None = None) -> None:
        self.held = BatchArray(value)
        ndim = len(self.held.shape)
        if not -ndim <= axis < ndim:
            raise CollateError(f"a batch of shape {self.held.shape} has no axis {axis}.")
        self.axis = axis % ndim
        self.count = self.held.shape[self.axis]
        self.extras = hold_extras(extras or {}, self.count)

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return self.held.pieces((*[ALL] * self.axis, row) for row in rows)

    def part(self, rows: Sequence[int], trim: bool) -> Part:
        extras = {role: held.deliver(held.select(rows)) for role, held in self.extras.items()}
        return self.held.deliver(self.held.select(rows, self.axis)), extras


def hold_extras(extras: dict[str, Any], count: int) -> dict[str, BatchArray]:
    """Extras that have one entry for each row."""
    held = {role: BatchArray(array) for role, array in extras.items()}
    for role, each in held.items():
        if each.shape[:1] != (count,):
            raise CollateError(f"it has {count} rows, but its {role} has shape {each.shape}.")
    return held


def plain_rows(value: Any) -> Rows:
    """Cut by row, knowing nothing else."""
    if is_array(value):
        return Stacked(value) if value.ndim else Rows(value)
    return Listed(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 else Rows(value)
