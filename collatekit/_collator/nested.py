"""A collator, a recipe or a `Pack` as the rule of one field."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import CollateError
from .._batches.view import BatchView
from .._rules.called import CallRule
from .._rules.protocol import BatchedField, rule_for
from .._views.field import FieldView, Taken
from .batcher import Batcher, view_of


@rule_for.register(Batcher)
class _BatcherRule(CallRule):
    """Its batch is cut by row, as any callable's, if that keeps the samples apart. If not, as it would cut itself."""

    def view(self, field: BatchedField) -> FieldView | None:
        if field.extras:
            return super().view(field)
        try:
            inner = view_of(field.value, self.options)
        except CollateError:  # such as when only rules by key would tell its fields
            return None
        by_row = all(leaf.view.has_rows_first and leaf.view.count in (None, inner.count) for leaf in inner.leaves)
        return None if by_row else _InnerView(inner)

    def join(self, values: Sequence[Any]) -> Any:
        return self.options.join(values)


class _Samples(list[int]):
    """Those that lie in some packed rows."""

    def __init__(self, view: _InnerView, rows: Sequence[int], samples: Sequence[int]) -> None:
        super().__init__(samples)
        self.view, self.rows = view, rows


class _InnerView(FieldView):
    def __init__(self, inner: BatchView) -> None:
        self.inner, self.count = inner, inner.sample_count
        self.segments = inner.segments

    @property
    def has_rows_first(self) -> bool:
        return False

    def require_rows(self) -> None:
        self.inner.require_rows()

    def packed_rows(self) -> tuple[int, Callable[[Sequence[int]], Sequence[int]]] | None:
        segments = self.segments
        if segments is None:
            return None
        return len(segments.index), lambda rows: _Samples(self, rows, segments.samples_in(segments.in_order(rows)))

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return self.inner.root.view.samples(rows)

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        if self.segments is None:
            return self.inner.take(rows, trim), {}
        if not (isinstance(rows, _Samples) and rows.view is self):
            raise CollateError("it is packed apart from another packed field.\nPack both with one Pack.")
        return self.inner.take(rows.rows, trim), {}
