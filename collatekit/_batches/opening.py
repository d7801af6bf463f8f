"""A batch opened along its rules, so that it can be cut into samples or parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._arrays.functions import Ragged
from .._base.errors import MAX_DEPTH, TOO_DEEP, Attribute, CollateError, Path, located, spell_path
from .._rules import Call, Cut, Drop, Keep, Rule
from .._rules.base import ArrayRule
from .._rules.settings import Positions, Settings, rules_by_key
from .._tree import RECORDS, children, is_array, kind_of, rebuild, step
from .._views.field import Rows, plain_rows
from .implicit import RAGGED, implicit_rule, unclear


class Leaf:
    """A field with the keys that its rule added, or with the named tuple that holds them."""

    def __init__(self, path: Path, rows: Rows, keys: dict[str, Any] | None = None, bundle: Any = None) -> None:
        self.path, self.rows, self.keys, self.bundle = path, rows, keys or {}, bundle

    def samples(self, rows: Sequence[int]) -> list[Any]:
        with located(self.path):
            return self.rows.samples(rows)

    def part(self, rows: Sequence[int], trim: bool) -> tuple[Any, dict[Any, Any]]:
        with located(self.path):
            value, extras = self.rows.part(rows, trim)
        if self.bundle:
            return self.bundle(value, **extras), {}
        return value, {self.keys[role]: array for role, array in extras.items()}


class Branch:
    def __init__(self, like: Any, nodes: dict[Any, Branch | Leaf]) -> None:
        self.like, self.nodes = like, nodes

    def samples(self, rows: Sequence[int]) -> list[Any]:
        samples: list[dict[Any, Any]] = [{} for _ in rows]
        for key, node in self.nodes.items():
            for sample, value in zip(samples, node.samples(rows), strict=True):
                sample[key] = value
            if isinstance(node, Leaf) and "mask" in node.keys:
                with located(node.path):
                    for at, mask in node.rows.holes(rows).items():
                        samples[at][node.keys["mask"]] = mask
        return [rebuild(self.like, sample) for sample in samples]

    def part(self, rows: Sequence[int], trim: bool) -> tuple[Any, dict[Any, Any]]:
        fields = {}
        for key, node in self.nodes.items():
            fields[key], extras = node.part(rows, trim)
            fields.update(extras)
        return rebuild(self.like, {key: fields[key] for key in children(self.like)}), {}


class Opened:
    """`root` cuts the batch, and `count` is its number of rows, on which all fields agree."""

    def __init__(
        self, batch: Any, settings: Settings, like: Mapping[Any, Any] | None, count: int | None = None
    ) -> None:
        self._settings = settings
        self._like = dict(like or {})
        self._unused = set(self._like)
        self._leaves: list[Leaf] = []
        self.root = self._node(batch, settings.rules, (), None)
        if self._unused:
            raise CollateError(f"like= names {sorted(map(str, self._unused))}, which the batch does not have.")
        self.count = self._count(count)
        for leaf in self._leaves:
            with located(leaf.path):
                leaf.rows.settle(self.count)

    def real(self) -> dict[Path, Any]:
        found = {(*leaf.path, *[Attribute("values")] * bool(leaf.bundle)): leaf.rows.real() for leaf in self._leaves}
        return {path: real for path, real in found.items() if real is not None}

    def _count(self, count: int | None) -> int:
        source = "the batch"
        for leaf in self._leaves:
            if count is None and leaf.rows.count is not None:
                count, source = leaf.rows.count, f"field {spell_path(leaf.path)}"
            elif leaf.rows.count not in (None, count):
                raise CollateError(
                    f"{leaf.rows.count} rows, but {source} has {count}.\n"
                    "Pass the rules that made the batch, name an output's sibling in like=, or take the field out.",
                    path=leaf.path,
                )
        if count is None:
            raise CollateError("no field tells the batch's rows.\nA joined field needs offsets=True or lengths=True.")
        return count

    def _node(self, value: Any, rule: Any, path: Path, leader: Any) -> Branch | Leaf:
        if len(path) > MAX_DEPTH:
            raise CollateError(TOO_DEEP, path=path)
        if rule is None:
            with located(path):
                rule = implicit_rule(self._settings, value)
        elif isinstance(rule, Call) and isinstance(value, Ragged):
            rule = RAGGED
        if isinstance(rule, ArrayRule):
            bundle = rule._bundle if isinstance(value, rule._bundle) else None
            extras = dict(zip(bundle._fields[1:], value[1:], strict=True)) if bundle else {}
            return self._leaf(path, rule, Cut(value[0] if bundle else value, extras, leader), bundle=bundle)
        if isinstance(rule, Keep) or not self._is_record(value, rule, path):
            return self._add(Leaf(path, plain_rows(value)))
        return self._branch(value, rule if isinstance(rule, dict) else None, path)

    def _leaf(self, path: Path, rule: Rule, cut: Cut, **options: Any) -> Leaf:
        with located(path):
            return self._add(Leaf(path, rule._read(cut), **options))

    def _add(self, leaf: Leaf) -> Leaf:
        self._leaves.append(leaf)
        return leaf

    def _is_record(self, value: Any, rule: Any, path: Path) -> bool:
        """A list is a record where samples' lists became one, and else has an entry for each sample."""
        if not isinstance(value, list):  # torch's default_collate leaves strings in a tuple
            texts = type(value) is tuple and value and all(isinstance(item, str | bytes) for item in value)
            return kind_of(type(value)) in RECORDS and not texts
        if rule is not None or (path and not self._settings.transpose):
            return isinstance(rule, dict)
        fields = [(is_array(item) and item.ndim) or kind_of(type(item)) in (*RECORDS, "list") for item in value]
        words = [isinstance(item, list) and all(isinstance(x, str | bytes) for x in item) for item in value]
        record = all(fields) and (self._settings.transpose or not all(words))
        for other in self._settings.implicit if record and path else ():
            if isinstance(other, Keep | Call):
                raise unclear(other)
        return record

    def _branch(self, batch: Any, rules: Any, path: Path) -> Branch:
        fields, named = children(batch), isinstance(batch, Mapping)
        if rules and kind_of(type(batch)) in ("tuple", "list"):  # a dropped field moved the later ones up
            for rule in self._settings.implicit:
                if isinstance(rule, Drop):
                    raise unclear(rule)
            kept = [at for at in range(len(fields) + len(rules)) if not isinstance(rules.get(at), Drop)]
            moved = {at: new for new, at in enumerate(kept)}
            rules = Positions((moved[at], rule) for at, rule in rules.items() if at in moved)
        else:
            moved = {}
        rules = dict(rules_by_key(rules, list(fields)))
        added: dict[Any, dict[str, Any]] = {}
        known = {*rules, *self._like}
        known |= {name for key, rule in rules.items() if isinstance(rule, Rule) for name in rule._keys(key).values()}
        for key in fields if named else ():
            if key not in known:
                with located((*path, key)):
                    rules[key] = implicit_rule(self._settings, fields[key], key, fields, known)
            rule = rules.get(key)
            if isinstance(rule, Rule):
                added[key] = {role: name for role, name in rule._keys(key).items() if name in fields}
        claimed = {name for keys in added.values() for name in keys.values()}
        siblings = _Siblings(self, batch, fields, path, rules, added, moved)
        return Branch(batch, {key: siblings.node(key) for key in fields if key not in claimed})


@dataclass
class _Siblings:
    """The fields of one container, each opened when it, or one that follows it, is needed."""

    opened: Opened
    batch: Any
    fields: dict[Any, Any]
    path: Path
    rules: dict[Any, Any]
    added: dict[Any, Any]
    moved: dict[int, int]
    nodes: dict[Any, Any] = field(default_factory=dict)

    def leader(self, key: Any) -> Rows:
        place = self.moved.get(key, key)
        found = self.node(place) if place in self.fields else None
        if not isinstance(found, Leaf):
            raise CollateError(f"it follows {key!r}, which is no array field of the batch beside it.")
        return found.rows

    def node(self, key: Any) -> Any:
        if key not in self.nodes:
            self.nodes[key] = None  # a circle in like= finds no leaf
            self.nodes[key] = self._open(key)
        return self.nodes[key]

    def _open(self, key: Any) -> Branch | Leaf:
        opened, value, path = self.opened, self.fields[key], (*self.path, step(self.batch, key))
        if key in opened._like:
            opened._unused.discard(key)
            with located(path):
                return opened._add(Leaf(path, self.leader(opened._like[key]).follower(value)))
        if keys := self.added.get(key):
            extras = {role: self.fields[name] for role, name in keys.items()}
            return opened._leaf(path, self.rules[key], Cut(value, extras, self.leader), keys=keys)
        return opened._node(value, self.rules.get(key), path, self.leader)
