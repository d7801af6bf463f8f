"""A collator, a recipe or a `Pack` as the rule of one field."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import CollateError, is_library_limit
from .._batches.view import BatchView
from .._layouts.called import CallRule
from .._layouts.rule import Sibling, rule_for
from .._layouts.view import FieldView, Taken
from .base import BaseCollator
from .inside import has_only_rows, own_code_of, view_of


@rule_for.register(BaseCollator)
class _CollatorRule(CallRule):
    """The rule that gives a field to another collator, recipe or `Pack`.

    If every field of the inner batch has a row for each sample, as with `Pad`, it is cut by row like any callable's
    result. Otherwise, as with `Concat`, a `Pack` or `rename`, the inner collator's own view cuts it.
    """

    def __init__(self, options: BaseCollator) -> None:
        super().__init__(options)
        if hasattr(options, "ignore_index"):  # a text recipe, whose filler rows must not be scored
            self.filler = {own_code_of(options).new_names.get("labels", "labels"): options.ignore_index}

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> FieldView | None:
        if extras:
            return super().view(value, extras, sibling)
        try:
            inner = view_of(value, self.options)
        except CollateError as error:  # such as when only rules by key would tell its fields
            if is_library_limit(error) and not has_only_rows(self.options):
                raise
            return None
        code = own_code_of(self.options)
        has_rows = all(leaf.view.has_rows_first and leaf.view.count in (None, inner.count) for leaf in inner.leaves)
        if has_rows and not code.rename:
            return None  # it can be cut by row
        return _InnerView(inner, code.renamed)

    def join(self, values: Sequence[Any]) -> Any:
        return self.options.join(values)


class _Samples(list[int]):
    """The numbers of the samples in some packed rows. It also remembers those rows, and the view that has them."""

    def __init__(self, view: _InnerView, rows: Sequence[int], samples: Sequence[int]) -> None:
        super().__init__(samples)
        self.view, self.rows = view, rows


class _InnerView(FieldView):
    """The view of a field that is itself a batch, and cannot be cut by row."""

    def __init__(self, inner: BatchView, rename: Callable[[Any], Any]) -> None:
        self.rename = rename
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
        return len(segments.index), lambda rows: _Samples(self, rows, segments.samples_in(rows))

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return self.inner.root.view.samples(rows)

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        if self.segments is None:
            return self.rename(self.inner.take(rows, trim)), {}
        if not (isinstance(rows, _Samples) and rows.view is self):
            raise CollateError("it is packed apart from another packed field.\nPack both with one Pack.")
        return self.rename(self.inner.take(rows.rows, trim)), {}
