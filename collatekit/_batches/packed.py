"""Opening batches whose fields do not all have a row for each sample: packed ones, flattened ones and pairs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._base.errors import CollateError, located
from .._base.offsets import Shape
from .._rules import Rule
from .._rules.protocol import BatchedField
from .._rules.settings import Settings
from .._tree import DICT
from .._views.field import FieldView
from .._views.like import field_named
from .._views.packed import Segments
from .._views.record import Member, MergedView, PairedView, RecordView, RenumberedView, follow
from .opening import open_batch
from .view import BatchView

Likes = Mapping[Any, Any]


class _Tokens:
    """The per-token fields of a batch, and the `rest`. The first of `keys` is the one that `rule` wrote."""

    def __init__(
        self, batch: Any, keys: Sequence[Any], rule: Rule, added: dict[str, Any], like: Likes, fills: Mapping[Any, Any]
    ) -> None:
        for key in (*added.values(), keys[0], *like):
            if not isinstance(batch, Mapping) or key not in batch:
                raise CollateError("the batch lacks this field.\nPass the batch as it was made.", path=(key,))
        marks = {role: batch[key] for role, key in added.items()}
        lead: Any = rule.view(BatchedField(batch[keys[0]], marks, batch.__getitem__))
        assert lead is not None
        self.lead: Any = lead
        members = {keys[0]: Member((keys[0],), self.lead, added)}
        self.leaves = list(members.values())
        for key in batch:
            if key != keys[0] and key in keys:
                with located((key,)):
                    members[key] = Member((key,), self.lead.with_fill(batch[key], fills.get(key, 0)))
                self.leaves.append(members[key])
            elif key != keys[0] and key in like and field_named(like[key]) in keys:
                members[key] = follow(self.lead, batch[key], like[key], (key,), self.leaves)
        self.view = RecordView(DICT, [*members, *added.values()], members)
        self.rest = {key: value for key, value in batch.items() if key not in self.view.keys}
        self.like = {key: leader for key, leader in like.items() if key not in members}


def open_flattened(
    batch: Any, keys: Sequence[Any], rule: Rule, rules: Mapping[Any, Any], like: Likes | None, fills: Mapping[Any, Any]
) -> BatchView:
    tokens = _Tokens(batch, keys, rule, rule.added_keys(keys[0]), like or {}, fills)
    count = tokens.lead.count
    rest = open_batch(tokens.rest, Settings(rules), tokens.like, None, count)
    root = Member((), MergedView(batch, [tokens.view, rest.root.view]))
    return BatchView(root, [*tokens.leaves, *rest.leaves], count, count)


def open_packed(batch: Any, keys: Sequence[Any], rule: Rule, rules: Mapping[Any, Any], like: Likes | None) -> BatchView:
    """A field that is not per token has an entry for each sample or, like an attention mask, for each row."""
    like = like or {}
    by_row = _like_rows_alone(batch, keys, like) if isinstance(batch, Mapping) else {}
    others = {key: value for key, value in batch.items() if key not in by_row} if by_row else batch
    added = {role: key for role, key in rule.added_keys(keys[0]).items() if key not in keys}
    tokens = _Tokens(others, keys, rule, added, {key: leader for key, leader in like.items() if key not in by_row}, {})
    segments: Segments = tokens.lead.segments
    row_count, length = segments.index.shape
    known = {*rules, *tokens.like, *_added_by(rules)}
    for key in [key for key in tokens.rest if key not in known]:
        shape = _shape(batch[key])
        if _size(batch[key]) == row_count != segments.sample_count:
            by_row[key] = tokens.rest.pop(key)
        elif not segments.rows_are_samples and (
            shape[:2] == (row_count, length) or shape == (row_count, 1, length, length)
        ):
            # There are as many samples as rows. Cut by sample, a model's output would go with other tokens.
            raise CollateError(
                f"it has the shape of the packed rows.\nIf it belongs to them, pass like={{{key!r}: {keys[0]!r}}}. "
                "If it has an entry for each sample, give it the rule Stack().",
                path=(key,),
            )
    of_rows = open_batch(by_row, Settings(), None, None, row_count)
    of_samples = open_batch(tokens.rest, Settings(rules), tokens.like, None, segments.sample_count)
    views = [
        tokens.view,
        RenumberedView(of_samples.root.view, for_take=segments.samples_in),
        RenumberedView(of_rows.root.view, for_samples=segments.first_rows),
    ]
    root = Member((), RenumberedView(MergedView(batch, views), for_take=segments.in_order))
    return BatchView(root, [*tokens.leaves, *of_samples.leaves], row_count, segments.sample_count, segments=segments)


def open_pairs(
    batch: Mapping[Any, Any], keys: Sequence[Any], rules: dict[Any, Any], like: Likes | None, row_mask: str | None
) -> BatchView:
    """`keys` have two rows for each pair, and so has any key of that size that no rule made."""
    pairs = batch[keys[0]].shape[0] // 2
    known = {*rules, *_added_by(rules)}
    twice = {
        key: value
        for key, value in batch.items()
        if key in keys or (key in (like or ()) or (key not in known and pairs and _size(value) == 2 * pairs))
    }
    both = open_batch(twice, Settings(rules), like, None, 2 * pairs)
    once = open_batch({key: batch[key] for key in batch if key not in twice}, Settings(rules), None, row_mask, pairs)

    def reopen(fields: Any) -> FieldView:
        return open_batch(fields, Settings(rules), like).root.view

    root = Member((), PairedView(batch, both.root.view, once.root.view, pairs, reopen))
    return replace(once, root=root, goes_by_structure=False, has_pairs=True, leaves=[*both.leaves, *once.leaves])


def _added_by(rules: Mapping[Any, Any]) -> list[Any]:
    return [name for key, rule in rules.items() if isinstance(rule, Rule) for name in rule.added_keys(key).values()]


def _shape(value: Any) -> Shape:
    shape = getattr(value, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else ()


def _size(value: Any) -> int | None:
    return len(value) if isinstance(value, list) else next(iter(_shape(value)), None)


def _like_rows_alone(batch: Mapping[Any, Any], keys: Collection[Any], like: Likes) -> dict[Any, Any]:
    """The outputs that are like the tokens in their rows but not in their length, such as an attention mask."""
    named = [key for key, leader in like.items() if leader in keys and key in batch and leader in batch]
    named = [key for key in named if _shape(batch[key]) or not isinstance(batch[key], tuple)]
    return {key: batch[key] for key in named if _shape(batch[key])[:2] != _shape(batch[like[key]])[:2]}
