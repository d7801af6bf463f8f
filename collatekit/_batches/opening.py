"""Opening a batch along its rules, into a view."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from .._arrays.functions import Ragged
from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path, locate, located, spell_path
from .._rules import Rule
from .._rules.protocol import BatchedField
from .._rules.settings import Positions, Settings, named_masks, rules_by_key
from .._tree import DICT, RECORDS, children, container_of, is_array, kind_of
from .._views.field import FieldView, plain_view
from .._views.record import Member, RecordView
from .implicit import implicit_rule, unclear
from .view import BatchView


def open_batch(
    batch: Any,
    settings: Settings,
    like: Mapping[Any, Any] | None,
    row_mask: str | None = None,
    count: int | None = None,
) -> BatchView:
    """`like` names the field that each output follows. `count` is the number of rows, if it is known."""
    if row_mask is not None and not (isinstance(batch, Mapping) and row_mask in batch):
        raise CollateError(f"rows= is set, but the batch has no {row_mask!r} to tell its real rows.")
    opening = _Opening(settings, like or {})
    root = opening.member(batch, settings.rules, (), _no_sibling)
    if opening.unused:
        raise CollateError(f"like= names {sorted(map(str, opening.unused))}, which the batch does not have.")
    count = _count_rows(opening.leaves, count)
    for leaf in opening.leaves:
        try:
            leaf.view.resolve(count)
        except CollateError as error:
            locate(error, leaf.path)
            raise
    by_shapes = any(rule.added_keys("") and not rule.names_keys_after_field for rule in settings.implicit)
    mask = None if row_mask is None else batch[row_mask]
    return BatchView(root, opening.leaves, count, count, row_mask, mask, not (by_shapes or settings.transpose))


def _no_sibling(key: Any) -> FieldView:
    raise CollateError(f"it follows {key!r}, which is no array field of the batch beside it.")


def _count_rows(leaves: Sequence[Member], count: int | None) -> int:
    teller = None
    for leaf in leaves:
        if count is None:
            count, teller = leaf.view.count, leaf
        elif leaf.view.count not in (None, count):
            source = "the batch" if teller is None else f"field {spell_path(teller.path)}"
            raise CollateError(
                f"{leaf.view.count} rows, but {source} has {count}.\n"
                "Pass the rules that made the batch, name an output's sibling in like=, or take the field out.",
                path=leaf.path,
            )
    if count is None:
        raise CollateError("no field tells the batch's rows.\nA joined field needs offsets=True or lengths=True.")
    return count


class _Opening:
    """One walk over a batch."""

    def __init__(self, settings: Settings, like: Mapping[Any, Any]) -> None:
        self.settings = settings
        self.like = like
        self.unused = set(like)
        self.leaves: list[Member] = []

    def member(
        self,
        value: Any,
        rule: Any,
        path: Path,
        sibling: Callable[[Any], FieldView],
        extras: dict[str, Any] | None = None,
        added: dict[str, Any] | None = None,
    ) -> Member:
        """`extras` are the arrays that the rule added beside the field, and `added` their keys."""
        if len(path) > MAX_DEPTH:
            raise CollateError(TOO_DEEP, path=path)
        view = bundle = None
        try:
            if rule is None and (self.settings.implicit or isinstance(value, Ragged)):
                rule = implicit_rule(self.settings, value)
            if isinstance(rule, Rule):
                field = BatchedField(value, extras or {}, sibling)
                if not extras and rule.bundle and isinstance(value, rule.bundle):
                    bundle = rule.bundle
                    field = BatchedField(value[0], dict(zip(bundle._fields[1:], value[1:], strict=True)), sibling)
                view = rule.view(field)
        except CollateError as error:
            locate(error, path)
            raise
        if view is None and self._is_record(value, rule, path):
            return Member(path, _Siblings(self, value, rule if isinstance(rule, dict) else None, path).view())
        return self.leaf(Member(path, view or plain_view(value), added or {}, bundle))

    def leaf(self, member: Member) -> Member:
        self.leaves.append(member)
        return member

    def _is_record(self, value: Any, rule: Any, path: Path) -> bool:
        """A list is a record where samples' lists became one, and else has an entry for each sample."""
        if not isinstance(value, list):  # torch's default_collate leaves strings in a tuple
            texts = type(value) is tuple and value and all(isinstance(item, str | bytes) for item in value)
            return kind_of(type(value)) in RECORDS and not texts
        if rule is not None or (path and not self.settings.transpose):
            return isinstance(rule, dict)
        fields = [(is_array(item) and item.ndim) or kind_of(type(item)) in (*RECORDS, "list") for item in value]
        words = [isinstance(item, list) and all(isinstance(x, str | bytes) for x in item) for item in value]
        record = all(fields) and (self.settings.transpose or not all(words))
        for other in self.settings.implicit if record and path else ():
            if not other.makes_arrays and not other.drops:
                raise unclear(other)
        return record


class _Siblings:
    """The fields of one container, each opened when it, or one that follows it, is needed."""

    def __init__(self, opening: _Opening, record: Any, rules: Any, path: Path) -> None:
        self.opening, self.record, self.path = opening, record, path
        self.fields, self.container = children(record), container_of(record)
        self.moved: dict[int, int] = {}
        self.members: dict[Any, Member | None] = {}
        if rules and self.container.cls in (tuple, list):
            rules = self._without_dropped(rules)
        self.rules = rules_by_key(rules, self.fields)
        self.added = self._find_added_keys() if self.container.is_mapping else {}
        self.carried = {} if self.container.is_mapping else named_masks(self.rules, self.fields, unruled=True)

    def _without_dropped(self, rules: dict[Any, Any]) -> Positions:
        """In a tuple, a dropped field has moved the later ones up."""
        for rule in self.opening.settings.implicit:
            if rule.drops:
                raise unclear(rule)
        dropped = {at for at, rule in rules.items() if isinstance(rule, Rule) and rule.drops}
        kept = [at for at in range(len(self.fields) + len(rules)) if at not in dropped]
        self.moved = {at: new for new, at in enumerate(kept)}
        return Positions((self.moved[at], rule) for at, rule in rules.items() if at in self.moved)

    def _find_added_keys(self) -> dict[Any, dict[str, Any]]:
        fields, settings = self.fields, self.opening.settings
        added = {key: rule.added_keys(key) for key in fields if isinstance(rule := self.rules.get(key), Rule)}
        if settings.implicit:
            known = {*self.rules, *self.opening.like, *[name for keys in added.values() for name in keys.values()]}
            self.rules = dict(self.rules)
            for key in [key for key in fields if key not in known]:
                with located((*self.path, key)):
                    rule = self.rules[key] = implicit_rule(settings, fields[key], key, fields, known)
                added[key] = {} if rule is None else rule.added_keys(key)
        return {
            key: {role: name for role, name in keys.items() if name in fields} for key, keys in added.items() if keys
        }

    def view(self) -> RecordView:
        claimed = {name for keys in self.added.values() for name in keys.values()}
        members = {key: self._member(key) for key in self.fields if key not in claimed}
        return RecordView(self.record, cast("dict[Any, Member]", members))

    def _sibling(self, key: Any) -> FieldView:
        place = self.moved.get(key, key)
        member = self._member(place) if place in self.fields else None
        return _no_sibling(key) if member is None or isinstance(member.view, RecordView) else member.view

    def _member(self, key: Any) -> Member | None:
        if key not in self.members:
            self.members[key] = None  # so that a circle in like= ends
            self.members[key] = self._open(key)
        return self.members[key]

    def _open(self, key: Any) -> Member:
        opening, value = self.opening, self.fields[key]
        path = (*self.path, key if self.container is DICT else self.container.step(key))
        if key in opening.like:
            opening.unused.discard(key)
            with located(path):
                return opening.leaf(Member(path, self._sibling(opening.like[key]).follower(value)))
        if key in self.carried and is_array(value):
            owner = self._sibling(self.carried[key])
            with located(path):
                return opening.leaf(Member(path, owner.carried_mask(value)))
        added = self.added.get(key)
        extras = added and {role: self.fields[name] for role, name in added.items()}
        return opening.member(value, self.rules.get(key), path, self._sibling, extras, added)
