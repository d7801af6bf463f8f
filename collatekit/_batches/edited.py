"""A view for a batch that stores a field in a special form, such as rotary positions with their axes first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._layouts.view import FieldView, Taken
from .view import Member, join_member

Edit = Callable[[dict[Any, Any]], dict[Any, Any]]


class EditedView(FieldView):
    """Wraps the view of the plain form. `to_batch` and `to_sample` convert its results back to the special one."""

    def __init__(self, inner: FieldView, to_batch: Edit, to_sample: Edit = dict) -> None:
        self.inner, self.to_batch, self.to_sample = inner, to_batch, to_sample

    @property
    def has_rows_first(self) -> bool:
        return False

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return list(map(self.to_sample, self.inner.samples(rows)))

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        return self.to_batch(self.inner.take(rows, trim)[0]), {}

    def join(self, views: Sequence[EditedView]) -> Taken:
        return self.to_batch(join_views([view.inner for view in views])), {}


def join_views(views: Sequence[FieldView]) -> Any:
    return join_member([Member((), view) for view in views])[0]
