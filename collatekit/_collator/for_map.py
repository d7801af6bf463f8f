"""A collator as `map` uses it. The classes are public, so all that this needs of them is private."""

# ruff: noqa: SLF001

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from .._batches.view import find_leader
from .._inference.run import Collating
from .._layouts.like import Follower
from .._layouts.view import FieldView
from .own_code import NO_CODE

if TYPE_CHECKING:
    from .base import BaseCollator


def collating_of(collator: BaseCollator) -> Collating:
    """Return what `map` needs of a collator. It edits the samples first, to learn their sizes."""
    code, unediting = collator._own_code or NO_CODE, collator
    if code.edit is not None:  # a twin, since a subclass's own __call__ must run too
        unediting = collator._with_own_code(replace(code, edit=None))
    return Collating(
        edit=code.editor(collator._skips_none),
        skips_none=collator._skips_none,
        count_positions=collator._count_positions,
        costs_sum=collator._costs_sum,
        collate=unediting,
        row_counts=collator._sample_row_counts,
        find_leader=partial(_find_leader, collator),
        open=collator._open_renamed if collator._regroups_samples else None,
        restore=code.restored_field,
    )


def _find_leader(collator: BaseCollator, batch: Any, like: Any) -> FieldView | None:
    """Return the view of the batch's field that a value of `like=` names."""
    if code := collator._own_code:
        batch = code.restored(batch)

    def opened(field: Any) -> FieldView:
        return collator._open(batch, None).field_view(field)

    if isinstance(like, Follower):
        return find_leader(like, opened)
    for compiled in collator._compiled_views(None):
        if leader := compiled.leader(batch, like, partial(opened, like)):
            return leader
    collator._compile_view(view := collator._open(batch, None), batch, None)
    return view.field_view(like)
