"""Telling each rule of a structure its place: its container, the fields that it names, and those that name it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .._base.errors import CollateError, Path, located, spell_path
from .._rules import Rule
from .._rules.protocol import Place
from .walk import CarriedKey, Leaf, Record, Structure


class Step(NamedTuple):
    rule: Rule  # placed
    path: Path
    number: int  # of its field, among the walk's
    relatives: Sequence[int]  # the numbers of the fields whose extents it needs
    is_mask: bool = False  # whether it gives its one relative's mask


class _Site(NamedTuple):
    """A leaf of a record, with its rule as yet unplaced."""

    rule: Rule
    number: int
    key: Any
    path: Path
    in_mapping: bool
    nodes: dict[Any, Structure]  # of its record
    siblings: Sequence[Any]


def place_rules(root: Structure) -> list[Step]:
    """A step for each leaf, after those of the fields that it names."""
    if isinstance(root, Leaf):
        assert root.rule is not None
        with located(()):
            if root.rule.drops:
                raise CollateError("Drop() as the rule of the whole sample leaves no batch.")
            place = Place(in_mapping=False, targets=[None] * len(root.rule.targets))
            return [Step(root.rule.placed(place), (), root.number, ())]

    sites = {site.number: site for site in _sites(root, ())}
    named = {number: [_find(root, site, name) for name in site.rule.relatives] for number, site in sites.items()}
    order = _in_order(sites, named)
    followers: dict[int | None, list[Rule]] = {}
    firsts: dict[int | None, int] = {}  # of each chain of like=, the field that sets the width
    spared = set()
    for number in order:
        rule, relatives = sites[number].rule, named[number]
        firsts[number] = number if rule.leader is None else firsts.get(relatives[0], number)
        for relative in relatives:
            followers.setdefault(relative, []).append(rule)
        if rule.targets and sites[firsts[number]].rule.adds_filler:
            spared |= {firsts.get(target) for target in relatives[-len(rule.targets) :]}

    steps: dict[int, Step] = {}
    for number in order:
        rule, _, key, path, in_mapping, nodes, siblings = sites[number]
        rules = [None if relative is None else steps[relative].rule for relative in named[number]]
        leader = None if rule.leader is None else rules.pop(0)
        mask_key = rule.added_keys(key).get("mask")
        carried = mask_key and (_carried(nodes, mask_key) or _carried(nodes, CarriedKey(mask_key)))
        place = Place(in_mapping, bool(carried), leader, followers.get(number, ()), siblings, rules, number in spared)
        with located(path):
            rule = rule.placed(place)
        steps[number] = Step(rule, path, number, [each for each in named[number] if each is not None])
        if carried:
            steps[carried.number] = Step(rule.carried_mask_rule(), path, carried.number, [number], True)
    return list(steps.values())


def _carried(nodes: dict[Any, Structure], key: Any) -> Leaf | None:
    node = nodes.get(key)
    return node if isinstance(node, Leaf) and node.rule is None else None


def _sites(record: Record, path: Path) -> Iterator[_Site]:
    nodes, container = dict(zip(record.keys, record.children, strict=True)), record.container
    siblings = [key for key in nodes if _carried(nodes, key) is None]
    rules = {key: node.rule for key, node in nodes.items() if isinstance(node, Leaf) and node.rule}
    if container.is_mapping:
        _refuse_clashes(siblings, rules, path)
    for key, node in nodes.items():
        own_path = (*path, container.step(key))
        if isinstance(node, Record):
            yield from _sites(node, own_path)
        elif node.rule is not None:
            if container.needs_rows and not node.rule.rows_first:
                raise CollateError(
                    f"a TensorDict has a row for each sample on axis 0, which {node.rule} does not give.\n"
                    "Use Pad, or make the samples dicts with to_dict().",
                    path=own_path,
                )
            yield _Site(node.rule, node.number, key, own_path, container.is_mapping, nodes, siblings)


def _find(root: Structure, site: _Site, name: Any) -> int | None:
    """The number of a sibling or, for a tuple that is no sibling's key, of the field at that path."""
    node = site.nodes.get(name)
    if node is None and isinstance(name, tuple):
        node = root
        for key in name:
            node = node.children[node.keys.index(key)] if isinstance(node, Record) and key in node.keys else None
    return node.number if isinstance(node, Leaf) and node.rule else None


def _in_order(sites: dict[int, _Site], named: dict[int, list[int | None]]) -> list[int]:
    """The fields in their own order, but each after those that it names."""
    done: dict[int, None] = {}
    for start in sites:
        waiting = {start: None}
        while waiting:
            number = next(reversed(waiting))
            needed = next((each for each in named[number] if each is not None and each not in done), None)
            if needed is None:
                done[waiting.popitem()[0]] = None
            elif needed in waiting:
                circle = [spell_path(sites[each].path) for each in waiting]
                raise CollateError(
                    f"the rules of {', '.join(circle)} follow each other in a circle.", path=sites[start].path
                )
            else:
                waiting[needed] = None
    return list(done)


def _refuse_clashes(keys: Iterable[Any], rules: dict[Any, Rule], path: Path) -> None:
    taken = {key for key in keys if not (key in rules and rules[key].drops)}
    for key, rule in rules.items():
        for role, name in rule.added_keys(key).items():
            if name in taken:
                raise CollateError(
                    f"its {role} would take the key {name!r}, which another field has.\n"
                    f"Name another key ({role}='...'), or Drop() that field.",
                    path=(*path, key),
                )
            taken.add(name)
