"""A field of a batch, read back: what `unbatch` and `split` cut."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arrays.batch_array import ALL, BatchArray
from .._backends import Array
from .._base.errors import CollateError
from .._tree import is_array

Taken = tuple[Any, dict[str, Any]]  # a field's value, and the arrays that its rule added, by role


class RowCut(NamedTuple):
    """Says that a sample is a field's entry on axis 0, less any padding at one end of the next axis."""

    left: bool = False
    leader: FieldView | None = None  # whose lengths it has


class FieldView:
    """The base has no rows: it is a batch-level value, which every sample and part gets."""

    count: int | None = None  # its rows, if it can tell by itself

    def __init__(self, value: Any) -> None:
        self.value = value

    def resolve(self, count: int) -> None:
        """Learn the batch's number of rows, before anything is cut."""

    def samples(self, rows: Sequence[int]) -> list[Any]:
        """Each of these rows as a sample has it, without its padding."""
        return [self.value] * len(rows)

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        """The masks that say more than a length does, by their index in `rows`."""
        return {}

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        """The field of a batch of these rows."""
        return self.value, {}

    def row_cut(self) -> RowCut | None:
        """None unless that is all there is to cutting this field, in any batch of the same structure."""
        return None

    def valid_mask(self) -> Array:
        """A bool array on the host, rows first, that is False on padding. None if nothing tells."""
        return None

    def follower(self, value: Any) -> FieldView:
        """The view of a model's output that is laid out like this field."""
        raise CollateError("like= must name a field with a Pad or Concat rule.")

    def carried_mask(self, value: Any) -> FieldView:
        """The view of a field beside this one that holds its mask, in a container that takes no added key."""
        return plain_view(value)


class ListView(FieldView):
    def __init__(self, value: Sequence[Any]) -> None:
        self.value = value
        self.count = len(value)

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return [self.value[row] for row in rows]

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        if isinstance(self.value, list | tuple):
            return (list if isinstance(self.value, list) else tuple)(self.samples(rows)), {}
        return self.value[list(rows)], {}

    def row_cut(self) -> RowCut | None:
        return RowCut()


class NestedView(ListView):
    """One of torch's nested tensors, such as a model's jagged output."""

    def __init__(self, value: Any) -> None:
        super().__init__(value.unbind())
        self.layout = value.layout

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        if not rows:  # torch has no nested tensor of none
            return [], {}
        return sys.modules["torch"].nested.as_nested_tensor(self.samples(rows), layout=self.layout), {}


class StackedView(FieldView):
    def __init__(self, value: Any, axis: int = 0, extras: dict[str, Any] | None = None) -> None:
        self.values = BatchArray(value)
        ndim = len(self.values.shape)
        if not -ndim <= axis < ndim:
            raise CollateError(f"a batch of shape {self.values.shape} has no axis {axis}.")
        self.axis = axis % ndim
        self.count = self.values.shape[self.axis]
        self.extras = row_extras(extras, self.count) if extras else {}

    def samples(self, rows: Sequence[int]) -> list[Any]:
        if not self.axis:
            return self.values.entries(rows)
        return self.values.pieces((*[ALL] * self.axis, row) for row in rows)

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        mask = self.extras.get("mask")
        if mask is None:
            return {}
        valid = mask.host()
        return {at: mask.entries([row])[0] for at, row in enumerate(rows) if not valid[row].all()}

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        extras = {role: array.deliver(array.select(rows)) for role, array in self.extras.items()}
        return self.values.deliver(self.values.select(rows, self.axis)), extras

    def row_cut(self) -> RowCut | None:
        return None if self.axis or self.extras else RowCut()

    def valid_mask(self) -> Array:
        return self.extras["mask"].host() != 0 if "mask" in self.extras else None


def row_extras(extras: dict[str, Any], count: int) -> dict[str, BatchArray]:
    """Added arrays that have one entry for each row."""
    arrays = {role: BatchArray(array) for role, array in extras.items()}
    for role, array in arrays.items():
        if array.shape[:1] != (count,):
            raise CollateError(f"it has {count} rows, but its {role} has shape {array.shape}.")
    return arrays


def plain_view(value: Any) -> FieldView:
    """Cut by row, knowing nothing else."""
    if is_array(value):
        if getattr(value, "is_nested", False):
            return NestedView(value)
        return StackedView(value) if value.ndim else FieldView(value)
    return ListView(value) if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 else FieldView(value)
