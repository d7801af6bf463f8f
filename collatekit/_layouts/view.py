"""Views: one field of a batch, in the form that `unbatch`, `take`, `split` and `join` cut and join."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._backends import Array, is_array
from .._backends.equality import are_same
from .._base.errors import CollateError
from .._tree import kind_of
from .batch_array import ALL, BatchArray
from .blocks import Blocks
from .like import Like
from .routes import ALL_ROUTES, VIEW

Taken = tuple[Any, dict[str, Any]]  # a field's value, and the arrays that its rule added, by role


class RowCut(NamedTuple):
    """How a compiled view cuts a field: a sample is an entry on axis 0, less any padding at one end of axis 1."""

    left: bool = False
    leader: Any = None  # the `PaddedView` whose lengths it has
    fill: Any = None  # None if it has no padding
    can_join: bool = True  # False if its values decide the fill


class FieldView:
    """The base of all views, and itself the view of a batch-level value, which every sample and part gets whole."""

    count: int | None = None  # its rows, if it can tell by itself

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def has_rows_first(self) -> bool:
        """Whether a cut of its arrays on axis 0 keeps the samples apart."""
        return True

    def learn_row_mask(self, mask: Any) -> None:
        """Learn the mask that is False on filler rows, if the batch has one, before `resolve`."""

    def resolve(self, count: int | None) -> None:
        """Learn the batch's number of rows, if any field tells it, before anything is cut."""

    def require_rows(self) -> None:
        """Raise if the field cannot be cut into rows. It may still be possible to join it."""

    def packed_rows(self) -> tuple[int, Callable[[Sequence[int]], Sequence[int]]] | None:
        """Return the number of packed rows and a function from rows to their samples, or None if it is not packed."""
        return None

    def samples(self, rows: Sequence[int]) -> list[Any]:
        """Return each of these rows as a sample has it, without its padding."""
        return [self.value] * len(rows)

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        """Return the masks that say more than a length does, such as those with a gap, by their index in `rows`."""
        return {}

    def padding_holes(self, rows: Sequence[int]) -> dict[int, Array]:
        """Return what `holes` does, for the padding mask."""
        return {}

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        """Return the field for a batch of these rows. With `trim`, padding that they do not need is cut off."""
        return self.value, {}

    def join(self, views: Sequence[Any]) -> Taken:
        """Return the field for a batch of all rows of these views. They are of this class, and this is the first."""
        for at, view in enumerate(views):
            if not are_same(self.value, view.value):
                raise CollateError(
                    f"batch {at} has {view.value!r:.100}, but batch 0 has {self.value!r:.100}, and it is one value for "
                    "the whole batch.\nTake it out, or give it an entry for each sample."
                )
        return self.value, {}

    def row_cut(self) -> RowCut | None:
        """Return how a compiled view cuts this field in any batch of the same structure, or None if it cannot."""
        return None

    def valid_mask(self) -> Array:
        """Return a NumPy bool array, rows first, that is False on padding, or None if the batch does not tell."""
        return None

    def follower(self, value: Any, like: Like | None) -> FieldView:
        """Return the view of a model's output that is laid out like this field."""
        raise CollateError("like= must name a field with a Pad or Concat rule.")

    def has_other_entries(self, rows: int) -> bool:
        """Return whether it has as many entries as the batch has `rows`, though they are not one for each in order."""
        return False

    def require_lengths(self) -> None:
        """Raise if the batch does not tell where this field's padding lies."""

    def require_no_guess(self) -> None:
        """Raise if this is an output that only its width marks as generated text."""

    def carried_mask(self, value: Any) -> FieldView:
        """Return the view of a sibling field that holds this one's mask, in a container that takes no added key."""
        return plain_view(value)


class OpaqueView(FieldView):
    """The view of an object that a callable rule returned, and that can be neither cut nor joined."""

    def require_rows(self) -> NoReturn:
        raise CollateError(
            f"found {type(self.value).__name__}, which cannot be cut into samples.\n"
            "Give the callable that made it its inverse: Custom(collate, unbatch)."
        )

    def join(self, views: Sequence[Any]) -> Taken:
        self.require_rows()


def is_opaque(value: Any) -> bool:
    """Return whether a value is an object that no view can cut, such as a DataFrame or a graph batch."""
    if (
        isinstance(value, Number | str | bytes | set | frozenset | list | tuple | None)
        or kind_of(type(value)) == "array"
    ):
        return False
    return not getattr(value, "ndim", 0) or hasattr(value, "iloc")


class ListView(FieldView):
    """The view of a list, a tuple or an array of objects, with an item for each sample."""

    def __init__(self, value: Sequence[Any]) -> None:
        self.value = value
        self.count = len(value)

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return [self.value[row] for row in rows]

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        if isinstance(self.value, list):
            return self.samples(rows), {}
        if isinstance(self.value, tuple):
            return tuple(self.samples(rows)), {}
        return self.value[list(rows)], {}

    def join(self, views: Sequence[Any]) -> Taken:
        if isinstance(self.value, np.ndarray):
            return np.concatenate([view.value for view in views]), {}
        if isinstance(self.value, list):
            return [item for view in views for item in view.value], {}
        if isinstance(self.value, tuple):
            return tuple(item for view in views for item in view.value), {}
        raise CollateError(f"found {type(self.value).__name__}, which cannot be joined.\nMake it an array or a list.")

    def row_cut(self) -> RowCut | None:
        return RowCut()


class NestedView(ListView):
    """The view of one of torch's nested tensors, such as a model's jagged output."""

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
    """The view of an array with an entry for each sample on one axis."""

    def __init__(
        self, value: Any, axis: int = 0, extras: dict[str, Any] | None = None, routes: frozenset[str] = ALL_ROUTES
    ) -> None:
        self.values, self.routes = BatchArray(value), routes
        ndim = len(self.values.shape)
        if not -ndim <= axis < ndim:
            raise CollateError(f"a batch of shape {self.values.shape} has no axis {axis}.")
        self.axis = axis % ndim
        self.count = self.values.shape[self.axis]
        self.extras = row_extras(extras or {}, self.count)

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
        return None if self.axis or self.extras or VIEW not in self.routes else RowCut()

    def valid_mask(self) -> Array:
        return self.extras["mask"].host() != 0 if "mask" in self.extras else None


def row_extras(extras: dict[str, Any], count: int) -> dict[str, BatchArray]:
    """Return a rule's added arrays as `BatchArray`s. Raise unless each has one entry for each row."""
    arrays = {role: BatchArray(array) for role, array in extras.items()}
    for role, array in arrays.items():
        if array.shape[:1] != (count,):
            raise CollateError(f"it has {count} rows, but its {role} has shape {array.shape}.")
    return arrays


def plain_view(value: Any) -> FieldView:
    """Return the view of a field with no known rule, which is cut on axis 0 if it has one."""
    if is_array(value):
        if getattr(value, "is_nested", False):
            return NestedView(value)
        if value.ndim:
            return StackedView(value)
    elif isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return ListView(value)
    return FieldView(value)
