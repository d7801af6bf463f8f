"""The plan for one structure of samples: which rule runs when, and where each of its results goes in the batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from .._base.errors import CollateError, Path, locate, located
from .._columns.field import Field
from .._rules import Rule
from .._rules.protocol import Place
from .walk import CarriedKey, Leaf, Record, Structure


class Step(NamedTuple):
    rule: Rule  # placed
    path: Path
    number: int  # of its field, among the walk's
    leader: int | None  # the number of the field whose extent it needs
    is_mask: bool = False  # whether it gives that field's mask


class Plan:
    """Immutable. A call keeps all results in one list, which starts with None for "no leader"."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        placed: dict[int, Step] = {}
        _place(structure, (), placed)
        # The user's code comes last, so that it runs once even if the core declines an earlier field.
        self.steps = sorted(placed.values(), key=lambda step: step.rule.runs_user_code)
        slots: dict[tuple[int | None, str], int] = {(None, "extent"): 0}
        self._results = 1
        for step in self.steps:
            for role in step.rule.roles:
                slots[step.number, role] = self._results
                self._results += 1
            if step.is_mask:
                slots[step.leader, "mask"] = slots[step.number, "values"]
        self.extents = [slots[step.leader, "extent"] for step in self.steps]
        self._containers: list[tuple[Callable[[Any], Any], Callable[[list[Any]], Sequence[Any]]]] = []
        self._root = self._plan_building(structure, False, slots)

    def run(self, fields: Sequence[Field]) -> Any:
        """The batch, by each rule's `collate`."""
        results: list[Any] = [None]
        for (rule, path, number, _, _), extent in zip(self.steps, self.extents, strict=True):
            try:
                results += rule.collate(fields[number], results[extent])
            except CollateError as error:
                locate(error, path)
                raise
        return self.build(results)

    def build(self, results: list[Any]) -> Any:
        """Put the rules' results into containers, the innermost first."""
        for build, pick in self._containers:
            results.append(build(pick(results)))
        return results[self._root]

    def _plan_building(self, node: Structure, in_mapping: bool, slots: dict[Any, int]) -> int:
        """Where this node's value will stand among the results."""
        if isinstance(node, Leaf):
            assert node.rule is not None
            if in_mapping or not node.rule.added_keys(""):
                return slots[node.number, "values"]
            bundle = node.rule.bundle
            return self._add_container(bundle._make, [slots[node.number, role] for role in bundle._fields])
        in_mapping, entries = node.container.is_mapping, {}
        for key, child in zip(node.keys, node.children, strict=True):
            if isinstance(child, Record):
                entries[key] = self._plan_building(child, in_mapping, slots)
            elif child.rule is None:
                # A mapping gets a carried mask as an added key. Any other container keeps it where it was.
                if not in_mapping and not isinstance(key, CarriedKey):
                    entries[key] = slots[child.number, "values"]
            elif not child.rule.drops:
                entries[key] = self._plan_building(child, in_mapping, slots)
                for role, name in child.rule.added_keys(key).items() if in_mapping else ():
                    entries[name] = slots[child.number, role]
        return self._add_container(node.container.builder(tuple(entries)), list(entries.values()))

    def _add_container(self, build: Callable[[Any], Any], picked: list[int]) -> int:
        start = picked[0] if picked else 0
        in_a_row = picked == list(range(start, start + len(picked)))  # as one item or none always is
        pick = itemgetter(slice(start, start + len(picked))) if in_a_row else itemgetter(*picked)
        self._containers.append((build, pick))
        return self._results + len(self._containers) - 1


def _carried(nodes: dict[Any, Structure], key: Any) -> Leaf | None:
    node = nodes.get(key)
    return node if isinstance(node, Leaf) and node.rule is None else None


def _place(node: Structure, path: Path, steps: dict[int, Step]) -> None:
    """Add a step for each leaf, after that of the field that it follows."""
    if isinstance(node, Leaf):
        assert node.rule is not None
        with located(path):
            if node.rule.drops:
                raise CollateError("Drop() as the rule of the whole sample leaves no batch.")
            steps[node.number] = Step(node.rule.placed(Place(in_mapping=False)), path, node.number, None)
        return
    nodes, in_mapping = dict(zip(node.keys, node.children, strict=True)), node.container.is_mapping
    leaves = {key: (child.rule, child.number) for key, child in nodes.items() if isinstance(child, Leaf) and child.rule}
    siblings = [key for key in nodes if _carried(nodes, key) is None]
    followers: dict[Any, list[Rule]] = {}
    for rule, _ in leaves.values():
        if rule.leader is not None:
            followers.setdefault(rule.leader, []).append(rule)
    if in_mapping:
        _refuse_clashes(siblings, {key: rule for key, (rule, _) in leaves.items()}, path)

    def place_leaf(key: Any) -> None:
        rule, number = leaves[key]
        leader = None if rule.leader is None or rule.leader not in leaves else steps[leaves[rule.leader][1]]
        mask_key = rule.added_keys(key).get("mask")
        carried = mask_key and (_carried(nodes, mask_key) or _carried(nodes, CarriedKey(mask_key)))
        own_path = (*path, node.container.step(key))
        place = Place(in_mapping, bool(carried), leader and leader.rule, followers.get(key, ()), siblings)
        with located(own_path):
            rule = rule.placed(place)
        steps[number] = Step(rule, own_path, number, leader and leader.number)
        if carried:
            steps[carried.number] = Step(rule.carried_mask_rule(), own_path, carried.number, number, True)

    for key, child in nodes.items():
        if isinstance(child, Record):
            _place(child, (*path, node.container.step(key)), steps)
        waiting = []
        while key in leaves and leaves[key][1] not in steps:
            waiting.append(key)
            if (key := leaves[key][0].leader) is None:
                break
        for each in reversed(waiting):
            place_leaf(each)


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
