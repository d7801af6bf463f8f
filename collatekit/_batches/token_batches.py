"""Opening batches whose fields do not all have a row for each sample: packed ones, flattened ones and pairs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from .._base.errors import CollateError, located
from .._base.offsets import Shape
from .._base.warn import warn
from .._layouts.like import Like, field_named
from .._layouts.packed.view import Segments
from .._layouts.rule import Rule
from .._layouts.settings import Settings
from .._layouts.view import FieldView
from .._tree import DICT
from .opening import open_batch
from .regrouped import MergedView, PairedView, RenumberedView
from .view import BatchView, Member, RecordView, follow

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
        self.lead = cast(Any, rule.view(batch[keys[0]], marks, batch.__getitem__))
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
    """Return the view of a batch whose per-token fields, `keys`, hold all documents in one row."""
    tokens = _Tokens(batch, keys, rule, rule.added_keys(keys[0]), like or {}, fills)
    count = tokens.lead.count
    rest = open_batch(tokens.rest, Settings(rules), tokens.like, None, count)
    root = Member((), MergedView(batch, [tokens.view, rest.root.view]))
    return BatchView(root, [*tokens.leaves, *rest.leaves], count, count)


def open_packed(batch: Any, keys: Sequence[Any], rule: Rule, rules: Mapping[Any, Any], like: Likes | None) -> BatchView:
    """Return the view of a packed batch, whose per-token fields are `keys`.

    Any other field has an entry for each sample or, like an attention mask, for each row.
    """
    like, others = like or {}, batch
    by_row: dict[Any, Any] = {}
    if isinstance(batch, Mapping) and (by_row := _per_row_outputs(batch, keys, like)):
        others = {key: value for key, value in batch.items() if key not in by_row}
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
    ambiguous = []  # keys that could as well have an entry for each row
    if row_count == segments.sample_count:
        ambiguous = [leaf.path[0] for leaf in of_samples.leaves if leaf.path[0] not in known and leaf.view.count]
    untrimmed = [key for key in by_row if key in like and _may_be_per_token(batch[key], like[key], length)]

    def samples_in(rows: Sequence[int]) -> list[int]:
        samples = segments.samples_in(rows)
        if ambiguous and samples != list(rows):
            _warn_of_count(ambiguous[0], keys[0])
        return samples

    def first_rows(samples: Sequence[int]) -> list[int]:
        rows = segments.first_rows(samples)
        if ambiguous and rows != list(samples):
            _warn_of_count(ambiguous[0], keys[0])
        if untrimmed:
            _warn_of_shape(untrimmed[0], keys[0])
        return rows

    views = [
        tokens.view,
        RenumberedView(of_samples.root.view, for_take=samples_in),
        RenumberedView(of_rows.root.view, for_samples=first_rows),
    ]
    root = Member((), MergedView(batch, views))
    return BatchView(root, [*tokens.leaves, *of_samples.leaves], row_count, segments.sample_count, segments=segments)


def _may_be_per_token(output: Any, like: Any, length: int) -> bool:
    """Return whether an output that is cut by row has an axis that could count tokens, and is no attention mask."""
    shape = _shape(output)
    return not isinstance(like, Like) and len(shape) > 1 and shape[-2:] != (length, length)


def _warn_of_count(key: Any, leader: Any) -> None:
    warn(
        f"the packed batch has as many rows as samples, and {key!r} is taken to have an entry for each sample. "
        f"If it has one for each row, pass like={{{key!r}: {leader!r}}}. If not, give it a rule, such as "
        "Stack() or Keep()."
    )


def _warn_of_shape(key: Any, leader: Any) -> None:
    warn(
        f"{key!r} is not as wide as the packed rows, so each sample gets its whole row. If it has an entry for each "
        f"token but the last, pass Like({leader!r}, lengths=lambda n: n - 1). "
        f"If it has one for each row, pass Like({leader!r}, axis=())."
    )


def open_pairs(
    batch: Mapping[Any, Any], keys: Sequence[Any], rules: dict[Any, Any], like: Likes | None, row_mask: str | None
) -> BatchView:
    """Return the view of a batch of pairs. `keys` have two rows for each, as has any unruled field of that size."""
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
    return replace(once, root=root, reopen=None, has_pairs=True, leaves=[*both.leaves, *once.leaves])


def _added_by(rules: Mapping[Any, Any]) -> list[Any]:
    return [name for key, rule in rules.items() if isinstance(rule, Rule) for name in rule.added_keys(key).values()]


def _shape(value: Any) -> Shape:
    shape = getattr(value, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else ()


def _size(value: Any) -> int | None:
    return len(value) if isinstance(value, list) else next(iter(_shape(value)), None)


def _per_row_outputs(batch: Mapping[Any, Any], keys: Collection[Any], like: Likes) -> dict[Any, Any]:
    """Return the outputs that have the tokens' rows but not their length, such as a 4-D attention mask."""
    named = [key for key, leader in like.items() if leader in keys and key in batch and leader in batch]
    named = [key for key in named if _shape(batch[key]) or not isinstance(batch[key], tuple)]
    named = [key for key in named if _shape(batch[key])[:2] != _shape(batch[like[key]])[:2]]
    named += [key for key, each in like.items() if isinstance(each, Like) and each.axis == () and each.field in keys]
    return {key: batch[key] for key in named if key in batch}
