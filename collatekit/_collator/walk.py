"""From samples to one job for each field, and from the jobs' results to the batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from .._arrays.shortcuts import PLAIN_TYPES, stack_plain
from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path
from .._columns.field import Field
from .._rules import Drop, Job, Rule
from .._rules.base import ArrayRule
from .._rules.settings import Settings, rules_by_key
from .._tree import rebuild, step
from .classify import classify
from .records import Columns, Lacking, columns_of, container_of, require_optional


class Plain:
    """A field of numbers or NumPy arrays that has no rule. It skips the general route while nothing is unusual."""

    __slots__ = ("cls", "key", "parent", "values")

    def __init__(self, parent: Field, key: Any, values: Sequence[Any], cls: type) -> None:
        self.parent, self.key, self.values, self.cls = parent, key, values, cls

    def build(self) -> Any:
        destination = self.parent.destination
        stacked = stack_plain(self.values, self.cls, destination)
        if stacked is not None:
            return stacked
        field = Field(self.values, destination, (*(self.parent.path or ()), self.key), self.parent.numbers)
        return build(Walk(Settings(), len(self.values)).node(field, None))


class Record:
    """A container's fields."""

    def __init__(self, like: Any, nodes: dict[Any, Node], added: dict[Any, dict[str, Any]]) -> None:
        self.like = like
        self.nodes = nodes
        self.added = added  # for each field, the keys that its rule adds

    def build(self) -> Any:
        batch = {}
        for key, node in self.nodes.items():
            if not isinstance(node, Job):
                batch[key] = node.build()
            elif key in self.added:
                batch[key] = node.run()
                batch.update({name: node.extras[role] for role, name in self.added[key].items()})
            elif type(node.rule) is not Drop:
                batch[key] = build(node)
        self.nodes.clear()  # the jobs see each other through it, and a cycle would keep the batch alive
        return rebuild(self.like, batch)


Node = Record | Plain | Job


def build(node: Node) -> Any:
    if not isinstance(node, Job):
        return node.build()
    value = node.run()
    return node.rule._bundle(value, **node.extras) if node.extras else value


class Walk:
    """One pass over a batch's samples. `arrays` collects the fields that become arrays, in order."""

    def __init__(self, settings: Settings, rows: int) -> None:
        self.settings = settings
        self.rows = rows
        self.arrays: list[Field] = []
        self._plain_types = () if settings.types else PLAIN_TYPES - {np.ndarray} if settings.default else PLAIN_TYPES

    def node(self, field: Field, rule: Any) -> Record | Job:
        if rule is None:
            rule = classify(field, self.settings)
        if isinstance(rule, Rule):
            if isinstance(rule, ArrayRule):
                self.arrays.append(field)
            return Job(field, rule, self.rows)
        if len(field.path or ()) >= MAX_DEPTH:
            raise field.error(field.slots[0] if field.slots else None, TOO_DEEP)
        if rule is None or not field.path:
            field.require_all()
        return self.record(field, container_of(field, rule), *columns_of(field), rule)

    def record(self, field: Field, like: Any, columns: Columns, lacking: Lacking, rules: Any) -> Record:
        path, named = field.path or (), isinstance(like, Mapping)
        rules = rules_by_key(rules, list(columns))
        for key, rule in rules.items():
            if key not in columns:
                if not _may_lack(rule):
                    raise _no_such_field(key, columns, (*path, key))
                columns[key] = [None] * len(field.values)
        nodes: dict[Any, Node] = {}
        added = {}
        # A key is a carried mask only if a rule claims it, so the likely masks wait for the other fields.
        late = {rule._keys(key).get("mask") for key, rule in rules.items() if isinstance(rule, Rule)}
        for rule in self.settings.implicit:
            late.update(rule._keys(key).get("mask") for key in columns)
        late.discard(None)
        carried: dict[Any, Job] = {}
        plain = self._plain_types if self.rows == len(field.values) else ()
        for key in sorted(columns, key=late.__contains__) if late else columns:
            cls = type(columns[key][0])
            if cls in plain and key not in rules and key not in carried and len(set(map(type, columns[key]))) == 1:
                nodes[key] = Plain(field, key if named else step(like, key), columns[key], cls)
                continue
            child = Field(columns[key], field.destination, (*path, key if named else step(like, key)), field.numbers)
            if key in carried and key not in rules:
                carried[key].carried = child if child.present else None
                continue
            if key in lacking and key not in rules and not self.settings.implicit:
                require_optional(child, lacking[key], None)
            node = nodes[key] = self.node(child, rules.get(key))
            if key in lacking and isinstance(node, Job):
                require_optional(child, lacking[key], node.rule)
            if isinstance(node, Job):
                node.siblings, node.named = nodes, named
                if named and node.rule._roles and (keys := node.rule._keys(key)):
                    added[key] = keys
                    if "mask" in keys:
                        carried[keys["mask"]] = node
        for rule in rules.values():
            leader = nodes.get(rule._leader) if isinstance(rule, Rule) and rule._leader is not None else None
            if isinstance(leader, Job):
                leader.followers += (rule,)
        if added:
            _refuse_clashes(added, nodes, path)
        for key in columns if late else ():  # back into the first sample's order
            if key in nodes:
                nodes[key] = nodes.pop(key)
        return Record(like, nodes, added)


def _may_lack(rule: Any) -> bool:
    return all(map(_may_lack, rule.values())) if isinstance(rule, dict) else rule.optional


def _no_such_field(key: Any, columns: Columns, path: Path) -> CollateError:
    close = get_close_matches(str(key), list(map(str, columns)), n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return CollateError(
        f"it has a rule, but no sample has it; the fields are {list(columns)[:20]}.\n"
        f"{guess}If it may be absent, give the rule optional=True.",
        path=path,
    )


def _refuse_clashes(added: dict[Any, dict[str, Any]], nodes: dict[Any, Node], path: Path) -> None:
    taken = {key for key, node in nodes.items() if not (isinstance(node, Job) and isinstance(node.rule, Drop))}
    for key, keys in added.items():
        for role, name in keys.items():
            if name in taken:
                raise CollateError(
                    f"its {role} would take the key {name!r}, which another field has.\n"
                    f"Name another key ({role}='...'), or Drop() that field.",
                    path=(*path, key),
                )
            taken.add(name)
