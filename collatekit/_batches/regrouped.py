"""Views of batches in which not all fields count the same units: packed rows and samples, or pairs and their rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._layouts.view import FieldView, Taken
from .view import Member, join_fields, require_same_keys

Renumber = Callable[[Sequence[int]], Sequence[int]]


def _same_rows(rows: Sequence[int]) -> Sequence[int]:
    return rows


class RenumberedView(FieldView):
    """A view that translates row numbers first, since a packed batch's rows are not its samples."""

    def __init__(self, view: Any, for_samples: Renumber = _same_rows, for_take: Renumber = _same_rows) -> None:
        self.view, self.for_samples, self.for_take = view, for_samples, for_take

    @property
    def members(self) -> dict[Any, Member]:
        return self.view.members

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return self.view.samples(self.for_samples(rows))

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        return self.view.take(self.for_take(rows), trim)

    def join(self, views: Sequence[RenumberedView]) -> Taken:
        return self.view.join([view.view for view in views])


class MergedView(FieldView):
    """The view of one dict whose fields are spread over several views. Results keep the order of `keys`."""

    def __init__(self, keys: Iterable[Any], views: Sequence[Any]) -> None:
        self.keys, self.views = list(keys), views

    @property
    def members(self) -> dict[Any, Member]:
        return {key: member for view in self.views for key, member in view.members.items()}

    def _merged(self, dicts: Iterable[dict[Any, Any]]) -> dict[Any, Any]:
        fields = {key: value for each in dicts for key, value in each.items()}
        return {key: fields[key] for key in self.keys if key in fields}

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return list(map(self._merged, zip(*[view.samples(rows) for view in self.views], strict=True)))

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        return self._merged([view.take(rows, trim)[0] for view in self.views]), {}

    def join(self, views: Sequence[MergedView]) -> Taken:
        """Join field by field, since a key that no rule made may lie in a different view in each batch."""
        require_same_keys([view.keys for view in views])
        return self._merged([join_fields([view.members for view in views])]), {}


class PairedView(MergedView):
    """A dict in which some fields have two rows for each sample: all first rows, then all second ones.

    A sample has tuples for those. `reopen` gives the view of such fields, as `twice` is one.
    """

    def __init__(
        self, keys: Iterable[Any], twice: FieldView, once: FieldView, pairs: int, reopen: Callable[[Any], FieldView]
    ) -> None:
        super().__init__(keys, [twice, once])
        self.twice, self.once, self.pairs, self.reopen = twice, once, pairs, reopen

    def samples(self, rows: Sequence[int]) -> list[Any]:
        firsts, seconds = self.twice.samples(rows), self.twice.samples([self.pairs + row for row in rows])
        return [
            {key: (first[key], second[key]) for key in first if key in second} | rest
            for first, second, rest in zip(firsts, seconds, self.once.samples(rows), strict=True)
        ]

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        both = [*rows, *(self.pairs + row for row in rows)]
        return self._merged([self.twice.take(both, trim)[0], self.once.take(rows, trim)[0]]), {}

    def join(self, views: Sequence[PairedView]) -> Taken:  # type: ignore[override]
        require_same_keys([view.keys for view in views])
        views = [view for view in views if view.pairs] or views[:1]  # with no rows, one row and two look alike
        firsts: list[int] = []
        seconds: list[int] = []
        for view in views:
            start = 2 * len(firsts)
            firsts += range(start, start + view.pairs)
            seconds += range(start + view.pairs, start + 2 * view.pairs)
        twice = self.reopen(views[0].twice.join([view.twice for view in views])[0])
        return self._merged(
            [twice.take(firsts + seconds, False)[0], views[0].once.join([view.once for view in views])[0]]
        ), {}
