"""Reading a batch with the rules that made it, into the `BatchView` that `unbatch`, `take`, `split` and `join` use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, cast

from .._backends import is_array
from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path, locate, located, spell_path
from .._layouts.bundles import Ragged
from .._layouts.rule import Rule
from .._layouts.settings import Positions, Settings, named_masks, rules_by_key
from .._layouts.view import FieldView, OpaqueView, is_opaque, plain_view
from .._tree import DICT, LIST, RECORDS, Container, container_of, kind_of, willing_container
from .implicit import implicit_inverse, implicit_rule, unclear
from .regrouped import RenumberedView
from .view import BatchView, Member, RecordView, find_leader, follow


def open_batch(
    batch: Any,
    settings: Settings,
    like: Mapping[Any, Any] | None,
    row_mask: str | None = None,
    count: int | None = None,
    known: Mapping[Path, Member] = MappingProxyType({}),
) -> BatchView:
    """Return the view of a batch, read with the rules that made it.

    Args:
        like: The field that each output follows.
        row_mask: The key of the mask that is False on filler rows, if there are any.
        count: The number of rows, if it is known.
        known: Fields that a compiled view has read already, by their paths.
    """
    mask = None
    if row_mask is not None:
        container = willing_container(batch)
        if container and container.is_mapping:
            mask = container.open(batch).get(row_mask)
        if mask is None:
            raise CollateError(f"rows= is set, but the batch has no {row_mask!r} to tell its real rows.")
    opening = _Opening(settings, like or {}, row_mask, known)
    root = opening.member(batch, settings.rules, (), None)
    opening.top = None  # or the two would keep each other, and the batch, alive
    if opening.unused:
        raise CollateError(f"like= names {sorted(map(str, opening.unused))}, which the batch does not have.")
    for rule in settings.implicit:
        if rule.has_inverse and rule.options not in opening.inverses:
            raise unclear(rule)
    count = _count_rows(opening.leaves, count)
    if mask is not None:
        for leaf in opening.leaves:
            leaf.view.learn_row_mask(mask)
    for leaf in opening.leaves:
        try:
            leaf.view.resolve(count)
        except CollateError as error:
            locate(error, leaf.path)
            raise
    view = BatchView(root, opening.leaves, count, count, row_mask, mask)
    if not (settings.transpose or any(rule.goes_by_values for rule in settings.implicit)):
        view.reopen = partial(open_batch, settings=settings, row_mask=row_mask)
    _count_as_packed(view)
    return view


def _count_rows(leaves: Sequence[Member], count: int | None) -> int | None:
    """Return the number of rows that all fields agree on, or None if no field shows it."""
    counted = None
    for leaf in leaves:
        if count is None:
            count, counted = leaf.view.count, leaf
        elif leaf.view.count not in (None, count):
            source = "the batch" if counted is None else f"field {spell_path(counted.path)}"
            raise CollateError(
                f"{leaf.view.count} rows, but {source} has {count}.\n"
                "Pass the rules that made the batch, name an output's sibling in like=, or take the field out.",
                path=leaf.path,
            )
    return count


def _count_as_packed(view: BatchView) -> None:
    """If a `Pack` made one of the fields, make the view count packed rows, and the other fields follow them."""
    for leaf in view.leaves:
        if (packed := leaf.view.packed_rows()) is not None:
            view.count, renumber = packed
            view.root = view.root._replace(view=RenumberedView(view.root.view, for_take=renumber))
            return


class _Opening:
    """The state of one walk over a batch's containers, which collects a view for each field."""

    def __init__(
        self, settings: Settings, like: Mapping[Any, Any], row_mask: str | None, known: Mapping[Path, Member]
    ) -> None:
        self.settings = settings
        self.known = known
        self.like = like
        self.row_mask = row_mask
        self.unused = set(like)
        self.leaves: list[Member] = []
        self.inverses: set[Any] = set()  # the implicit `Custom` rules whose fields were found
        self.top: _Siblings | None = None
        self.has_implicit_call = any(rule.runs_user_code for rule in settings.implicit)

    def member(
        self,
        value: Any,
        rule: Any,
        path: Path,
        siblings: _Siblings | None,
        extras: dict[str, Any] | None = None,
        added: dict[str, Any] | None = None,
    ) -> Member:
        """Return the `Member` for one value of the batch.

        `extras` are the arrays that its rule added, such as a mask, and `added` their keys. Both are by role.
        """
        if len(path) > MAX_DEPTH:
            raise CollateError(TOO_DEEP, path=path)
        view = bundle = joiner = None
        sibling, is_called = _no_sibling, False
        if siblings is not None:
            sibling, is_called = siblings.sibling, siblings.is_called
        try:
            if rule is None:
                rule = self._rule_for(value)
            if isinstance(rule, Rule):
                if not extras and rule.bundle and isinstance(value, rule.bundle):
                    bundle = rule.bundle
                    view = rule.view(value[0], dict(zip(bundle._fields[1:], value[1:], strict=True)), sibling)
                else:
                    view = rule.view(value, extras or {}, sibling)
                    if rule.runs_user_code:
                        joiner, is_called = rule.join, True
        except CollateError as error:
            locate(error, path)
            raise
        if view is None and (record := self.record(value, rule, path, siblings, is_called)):
            return Member(path, record.view(), joiner=joiner, value=value)
        if view is None and (is_called or self.has_implicit_call) and is_opaque(value):
            view = OpaqueView(value)
        is_hidden = self.row_mask is not None and path == (self.row_mask,)
        self.leaves.append(Member(path, view or plain_view(value), added or {}, bundle, is_hidden, joiner, value))
        return self.leaves[-1]

    def _rule_for(self, value: Any) -> Any:
        """Return the rule that `types=` or `default=` gives a value with no rule by key, or None."""
        settings = self.settings
        if settings.types and isinstance(rules := settings.rule_by_type(type(value)), dict):
            return rules
        if self.has_implicit_call and (rule := implicit_inverse(settings, value)):
            self.inverses.add(rule.options)
            return rule
        return implicit_rule(settings, value) if settings.implicit or isinstance(value, Ragged) else None

    def record(
        self, value: Any, rule: Any, path: Path, siblings: _Siblings | None, is_called: bool
    ) -> _Siblings | None:
        """Return the value's fields, or None if it is no container. They are cached, since `like=` may ask early."""
        if siblings is not None and path[-1] in siblings.records:
            return siblings.records[path[-1]]
        container = self._container(value, rule, path)
        if container is None:
            return None
        record = _Siblings(self, value, container, rule if isinstance(rule, dict) else None, path, is_called)
        if siblings is None:
            self.top = record
        else:
            siblings.records[path[-1]] = record
        return record

    def _container(self, value: Any, rule: Any, path: Path) -> Container | None:
        """Return how to open the value, or None if it is a single field.

        A list is a container if it was made from samples that were lists. Otherwise it has an entry for each sample.
        """
        if type(value) is tuple and value and all(isinstance(item, str | bytes) for item in value):
            return None  # torch's default_collate leaves strings in a tuple
        if not isinstance(value, list):
            return willing_container(value) if isinstance(rule, dict) or kind_of(type(value)) in RECORDS else None
        if isinstance(rule, dict):
            return container_of(value)
        if rule is not None or (path and not self.settings.transpose):
            return None
        fields = [(is_array(item) and item.ndim) or kind_of(type(item)) in (*RECORDS, "list") for item in value]
        words = [isinstance(item, list) and all(isinstance(x, str | bytes) for x in item) for item in value]
        if not all(fields) or (all(words) and not self.settings.transpose):
            return None
        for other in self.settings.implicit:
            if path and not other.makes_arrays and not other.drops:
                raise unclear(other)
        return LIST


def _no_sibling(key: Any) -> FieldView:
    raise CollateError(f"it follows {key!r}, but beside it there is no array field of that name that can be followed.")


class _Siblings:
    """The fields of one container. Each is opened on first use, which may be by another field that follows it."""

    def __init__(
        self, opening: _Opening, record: Any, container: Container, rules: Any, path: Path, is_called: bool
    ) -> None:
        self.opening, self.container, self.path = opening, container, path
        self.is_called = is_called  # whether a plain callable made it
        self.fields = container.open(record)
        self.moved: dict[int, int] = {}
        self.members: dict[Any, Member | None] = {}
        self.records: dict[Any, _Siblings] = {}
        if rules and container.is_positional:
            rules = self._without_dropped(rules)
        self.rules = rules_by_key(rules, self.fields, container)
        if container.is_mapping:
            self.added, self.carried = self._find_added_keys(), {}
        else:
            self.added, self.carried = {}, named_masks(self.rules, self.fields, unruled=True)

    def _without_dropped(self, rules: dict[Any, Any]) -> Positions:
        """Return a tuple's rules by position in the batch, where later fields have moved up over dropped ones."""
        for rule in self.opening.settings.implicit:
            if rule.drops:
                raise unclear(rule)
        dropped = {at for at, rule in rules.items() if isinstance(rule, Rule) and rule.drops}
        kept = [at for at in range(len(self.fields) + len(rules)) if at not in dropped]
        self.moved = {at: new for new, at in enumerate(kept)}
        return Positions((self.moved[at], rule) for at, rule in rules.items() if at in self.moved)

    def _find_added_keys(self) -> dict[Any, dict[str, Any]]:
        """Return, for each field, the keys that its rule added to this mapping, by role."""
        fields, settings = self.fields, self.opening.settings
        added = {key: rule.added_keys(key) for key in fields if isinstance(rule := self.rules.get(key), Rule)}
        if settings.implicit:
            known = {*self.rules, *self.opening.like, *[name for keys in added.values() for name in keys.values()]}
            self.rules = dict(self.rules)
            for key in [key for key in fields if key not in known]:
                with located((*self.path, key)):
                    rule = self.rules[key] = implicit_rule(settings, fields[key], key, fields, known)
                if rule is not None:
                    added[key] = rule.added_keys(key)
        return {
            key: {role: name for role, name in keys.items() if name in fields} for key, keys in added.items() if keys
        }

    def view(self) -> RecordView:
        claimed = {name for keys in self.added.values() for name in keys.values()}
        members = {key: self._known(key) or self._member(key) for key in self.fields if key not in claimed}
        return RecordView(self.container, self.fields, cast("dict[Any, Member]", members))

    def _known(self, key: Any) -> Member | None:
        """Return the field if a compiled view has read it already. A field that follows it still opens it."""
        member = self.opening.known.get((*self.path, key))
        if member is not None:
            self.opening.unused.discard(key)
            self.opening.leaves.append(member)
        return member

    def sibling(self, key: Any) -> FieldView:
        """Return the view of another field of this container. A tuple that is no key here is a path from the root."""
        record: _Siblings | None = self
        last = key
        if isinstance(key, tuple) and key and key not in self.fields:
            record, last = self.opening.top, key[-1]
            for step in key[:-1]:
                record = record and record.inner(step)
        if record is None or (member := record.member_at(last)) is None or isinstance(member.view, RecordView):
            return _no_sibling(key)
        return member.view

    def inner(self, key: Any) -> _Siblings | None:
        key = self.moved.get(key, key)
        if key not in self.fields:
            return None
        rule = self.rules.get(key) or self.opening.settings.rule_by_type(type(self.fields[key]))
        return self.opening.record(self.fields[key], rule, self._path_to(key), self, self.is_called)

    def member_at(self, key: Any) -> Member | None:
        key = self.moved.get(key, key)
        return self._member(key) if key in self.fields else None

    def _path_to(self, key: Any) -> Path:
        return (*self.path, key if self.container is DICT else self.container.step(key))

    def _member(self, key: Any) -> Member | None:
        if key not in self.members:
            self.members[key] = None  # so that a circle in like= ends
            self.members[key] = self._open(key)
        return self.members[key]

    def _open(self, key: Any) -> Member:
        opening, value, path = self.opening, self.fields[key], self._path_to(key)
        if key in opening.like:
            opening.unused.discard(key)
            with located(path):
                leader = find_leader(opening.like[key], self.sibling)
            return follow(leader, value, opening.like[key], path, opening.leaves)
        if key in self.carried and is_array(value):
            owner = self.sibling(self.carried[key])
            with located(path):
                opening.leaves.append(Member(path, owner.carried_mask(value)))
            return opening.leaves[-1]
        added = self.added.get(key)
        extras = added and {role: self.fields[name] for role, name in added.items()}
        return opening.member(value, self.rules.get(key), path, self, extras, added)
