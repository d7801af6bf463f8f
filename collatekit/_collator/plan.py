"""The plan for one structure of samples: its rules in their order, and where each of its results goes in the batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from .._base.errors import CollateError, locate
from .._columns.field import Field
from .placing import place_rules
from .walk import CarriedKey, Leaf, Record, Structure


class Plan:
    """Immutable. A call keeps all results in one list, which starts with None for "no leader"."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        # The user's code comes last, so that it runs once even if the core declines an earlier field.
        self.steps = sorted(place_rules(structure), key=lambda step: step.rule.runs_user_code)
        slots: dict[tuple[int, str], int] = {}
        self._results = 1
        for step in self.steps:
            for role in step.rule.roles:
                slots[step.number, role] = self._results
                self._results += 1
            if step.is_mask:
                slots[step.relatives[0], "mask"] = slots[step.number, "values"]
        self.extents = [[slots[number, "extent"] for number in step.relatives] or [0] for step in self.steps]
        self._givens = [itemgetter(*extents) for extents in self.extents]
        self._containers: list[tuple[Callable[[Any], Any], Callable[[list[Any]], Sequence[Any]]]] = []
        self._root = self._plan_building(structure, False, slots)

    def run(self, fields: Sequence[Field]) -> Any:
        """The batch, by each rule's `collate`."""
        results: list[Any] = [None]
        for (rule, path, number, _, _), given in zip(self.steps, self._givens, strict=True):
            try:
                results += rule.collate(fields[number], given(results))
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
            elif not (in_mapping or node.container.is_positional):
                entries[key] = 0  # it cannot lose a field
        return self._add_container(node.container.builder(tuple(entries)), list(entries.values()))

    def _add_container(self, build: Callable[[Any], Any], picked: list[int]) -> int:
        start = picked[0] if picked else 0
        in_a_row = picked == list(range(start, start + len(picked)))  # as one item or none always is
        pick = itemgetter(slice(start, start + len(picked))) if in_a_row else itemgetter(*picked)
        self._containers.append((build, pick))
        return self._results + len(self._containers) - 1
