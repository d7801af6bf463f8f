"""A field of a batch, read back: what `unbatch` and `split` cut."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .._arrays.batch_array import ALL, BatchArray
from .._arrays.blocks import Blocks
from .._backends import Array
from .._backends.equality import are_same
from .._base.errors import CollateError
from .._tree import is_array, kind_of
from .like import Like

Taken = tuple[Any, dict[str, Any]]  # a field's value, and the arrays that its rule added, by role


class RowCut(NamedTuple):
    """Says that a sample is a field's entry on axis 0, less any padding at one end of the next axis."""

    left: bool = False
    leader: FieldView | None = None  # whose lengths it has
    fill: Any = None  # None if it has no padding


class FieldView:
    """The base has no rows: it is a batch-level value, which every sample and part gets."""

    count: int | None = None  # its rows, if it can tell by itself

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def has_rows_first(self) -> bool:
        """Whether a cut of its arrays on axis 0 keeps the samples apart."""
        return True

    def resolve(self, count: int | None) -> None:
        """Learn the batch's number of rows, if any field tells it, before anything is cut."""

    def require_rows(self) -> None:
        """Raise if it can be joined at most, and not be cut."""

    def packed_rows(self) -> tuple[int, Callable[[Sequence[int]], Sequence[int]]] | None:
        """Where it is cut by packed rows: their number, and what gives the samples in some, as `take` wants them."""
        return None

    def samples(self, rows: Sequence[int]) -> list[Any]:
        """Each of these rows as a sample has it, without its padding."""
        return [self.value] * len(rows)

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        """The masks that say more than a length does, by their index in `rows`."""
        return {}

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        """The field of a batch of these rows."""
        return self.value, {}

    def join(self, views: Sequence[Any]) -> Taken:
        """The field of a batch of all rows of these views. They are of this class, and this is the first."""
        for at, view in enumerate(views):
            if not are_same(self.value, view.value):
                raise CollateError(
                    f"batch {at} has {view.value!r:.100}, but batch 0 has {self.value!r:.100}, and it is one value for "
                    "the whole batch.\nTake it out, or give it an entry for each sample."
                )
        return self.value, {}

    def row_cut(self) -> RowCut | None:
        """None unless that is all there is to cutting this field, in any batch of the same structure."""
        return None

    def valid_mask(self) -> Array:
        """A bool array on the host, rows first, that is False on padding. None if nothing tells."""
        return None

    def follower(self, value: Any, like: Like | None) -> FieldView:
        """The view of a model's output that is laid out like this field."""
        raise CollateError("like= must name a field with a Pad or Concat rule.")

    def carried_mask(self, value: Any) -> FieldView:
        """The view of a field beside this one that holds its mask, in a container that takes no added key."""
        return plain_view(value)


class OpaqueView(FieldView):
    """What a callable made of all samples, in a form that nothing here can cut."""

    def require_rows(self) -> None:
        raise CollateError(
            f"found {type(self.value).__name__}, which cannot be cut into samples.\n"
            "Give the callable that made it its inverse: Custom(collate, unbatch)."
        )

    def join(self, views: Sequence[Any]) -> Taken:
        self.require_rows()
        return self.value, {}


def is_opaque(value: Any) -> bool:
    if (
        isinstance(value, Number | str | bytes | set | frozenset | list | tuple | None)
        or kind_of(type(value)) == "array"
    ):
        return False
    return not getattr(value, "ndim", 0) or hasattr(value, "iloc")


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

    def join(self, views: Sequence[Any]) -> Taken:
        if isinstance(self.value, np.ndarray):
            return np.concatenate([view.value for view in views]), {}
        if not isinstance(self.value, list | tuple):
            raise CollateError(
                f"found {type(self.value).__name__}, which cannot be joined.\nMake it an array or a list."
            )
        return (list if isinstance(self.value, list) else tuple)(item for view in views for item in view.value), {}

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

    def join(self, views: Sequence[Any]) -> Taken:
        return sys.modules["torch"].nested.as_nested_tensor(list(super().join(views)[0]), layout=self.layout), {}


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

    @property
    def has_rows_first(self) -> bool:
        return not self.axis

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        extras = {role: array.deliver(array.select(rows)) for role, array in self.extras.items()}
        return self.values.deliver(self.values.select(rows, self.axis)), extras

    def join(self, views: Sequence[Any]) -> Taken:
        extras = {role: Blocks([view.extras[role] for view in views]).concat() for role in self.extras}
        fix = "If it is an output of different widths, name the padded field that it follows in like=."
        return Blocks([view.values for view in views]).concat(self.axis, fix), extras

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
