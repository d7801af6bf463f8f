"""Planning for a recipe or a `Pack`: its own steps on the fields that it reads, and a collator's on all others."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any

from .._base.errors import CollateError, Path
from .._base.row_counts import RowCounts
from .._collator.base import BaseCollator
from .._collator.planner import Planner
from .._columns.destination import Destination
from .._columns.field import Field, follow_first_foreign, open_field
from .._layouts.rule import Rule
from .._layouts.settings import Settings
from .._samples.classify import mismatch, require_optional
from .._samples.plan import Call, plan_steps
from .._samples.walk import Lacking, Leaf, Record, Structure, ValuesByKey, Walk, open_records
from .._tables.whole import Whole
from .._tree import DICT, kind_of
from .advice import spell_in_recipe
from .keys import SEQ_LENGTHS, boundary_keys

RecipeStep = Callable[[Any], None]  # it takes a `RecipeCall`
# Returns a recipe's steps from the samples' keys, those that the recipe takes, and the steps of the other fields.
Declare = Callable[[Collection[Any], Collection[Any], list[RecipeStep]], list[RecipeStep]]


def steps_that_apply(*steps: tuple[object, RecipeStep]) -> list[RecipeStep]:
    """Return the steps whose condition holds, from pairs of a condition and a step."""
    return [step for condition, step in steps if condition]


@dataclass
class OwnKeys:
    """Which keys a recipe takes from the samples itself."""

    keys: Sequence[Any]
    rules: dict[Any, Any]  # all that the user gave
    bare: Any  # the key of a sample that is no mapping
    leaders: Sequence[Any]  # the keys that a per-token field may be like
    source: Any = None  # the key of an encoder's input that is no tokens
    # Some keys are taken only if their condition holds of the samples' values. Else they are other fields.
    conditions: Mapping[Any, Callable[[Any, Mapping[Any, Any]], bool]] = dataclasses.field(default_factory=dict)
    takes_boundaries: bool = False  # whether it also takes the fields that tell a sample's documents

    def among(self, values: Mapping[Any, Sequence[Any]]) -> list[Any]:
        """Return the keys that are taken from samples with these values."""
        keys = [key for key in self.keys if key in values]
        if self.takes_boundaries:
            keys += boundary_keys(values, self.rules)
        return [key for key in keys if key not in self.conditions or self.conditions[key](key, values)]

    def open(self, root: Field) -> tuple[ValuesByKey, Lacking]:
        """Return the samples' values by key, and the keys that some of them lack."""
        samples = root.values
        if root.present is not samples:
            raise root.error(root.first_absent(), "found None, but expected a sample.\nLeave it out.")
        if all(map(_has_keys, root.types)):
            return open_records(root)
        if any(map(_has_keys, root.types)):
            have_keys = [_has_keys(type(each)) for each in samples]
            raise mismatch(root, have_keys.index(not have_keys[0]))
        if self.bare is None:
            raise root.error(0, f"found {type(samples[0]).__name__}, but expected a mapping with {self.keys[:3]}.")
        return {self.bare: samples}, {}

    def spell(self, samples: Sequence[Any], path: Path, rule: str) -> str:
        """Return the code that an error advises, to give the field at `path` this rule."""
        values = self.open(open_field(samples, Destination(), ()))[0]
        return spell_in_recipe(values, self.keys, self.leaders, self.source, path, rule)


def _has_keys(cls: type) -> bool:
    return kind_of(cls) in ("mapping", "registered")


class RecipeCall(Call):
    """One call of a recipe. Its steps write into `made`, and `add_other_fields` then makes the `batch`."""

    own_keys: OwnKeys
    own: dict[Any, Field]
    keys: Sequence[Any]  # all that the samples have
    made: dict[Any, Any]
    ids: Any = None  # the `Sequences` of tokens that the rows are made of, after all edits
    media: Any = None  # the `MediaFields`, if a rule names any
    layout: Any = None  # the `PackedLayout`, if the rows are packed
    lacking: Mapping[Any, int] = MappingProxyType({})
    opened: ValuesByKey | None = None

    @property
    def values(self) -> ValuesByKey:
        """The samples' values by key. Under a compiled plan, Python opens the samples only for a step that asks."""
        if self.opened is None:
            self.opened = self.own_keys.open(self.field_at((), self.samples))[0]
        return self.opened

    def error(self, key: Any, row: int, message: str) -> CollateError:
        """Return an error that names a field, and the sample in this row."""
        return self.field_at((key,), ()).error(row, message)

    def peek(self, key: Any) -> Field:
        """Return a field of the samples, whoever collates it."""
        return self.own.get(key) or self.field_at((key,), self.values[key])

    def first_with(self, key: Any) -> int | None:
        """Return the first sample that has a value under this key."""
        return next(iter(self.own[key].rows), None)

    def own_field(self, key: Any, rule: Rule | None = None) -> Field:
        """Return a field that every sample must have, unless its rule is optional."""
        field = self.own.get(key)
        if field is not None and field.present is field.values:
            return field
        optional = rule is not None and rule.optional
        if field is None:
            if not optional:
                raise CollateError(f"no sample has this field; the fields are {list(self.keys[:20])}.", path=(key,))
            return self.field_at((key,), [None] * self.count)
        if rule is not None and key not in self.own_keys.rules and field.present:
            raise field.error(
                field.first_absent(),
                f"the field is missing or None, but sample {field.sample_index(field.rows[0])} has it.\n"
                f"If it may be absent, write {field.fix('Pad(optional=True)', '')}.",
            )
        if rule is not None and key in self.lacking:
            require_optional(field, self.lacking[key], rule)
        return field if optional else required(field)

    def add_other_fields(self) -> None:
        """The step that makes the batch: what the recipe has made, and then the other fields."""
        others, self.batch = self.batch or {}, self.made
        for key, value in others.items():
            if key in self.made:
                raise CollateError(
                    "the batch needs this key for a field of its own.\nRename the samples' field, or Drop() it.",
                    path=(key,),
                )
            self.made[key] = value


class _OwnRule(Rule):
    """Marks a leaf as the recipe's. It has no step of its own."""

    makes_arrays = True

    def __init__(self, optional: bool) -> None:
        super().__init__(None)
        self.optional = optional


_REQUIRED, _OPTIONAL = _OwnRule(False), _OwnRule(True)


class RecipePlanner(Planner):
    """Plans the steps that a recipe declares, once for each structure of samples."""

    def __init__(
        self,
        own_keys: OwnKeys,
        declare: Declare,
        recipe: BaseCollator,
        rows: RowCounts,
        call_type: type[Call] = RecipeCall,
    ) -> None:
        super().__init__(Settings(), recipe.backend, recipe.device, rows=rows)
        self.own_keys, self.declare, self.call_type = own_keys, declare, call_type

    def walk(self, call: RecipeCall) -> tuple[Walk, Structure]:
        own_keys, walk, root = self.own_keys, Walk(self.settings), call.field_at((), call.samples)
        values, lacking = own_keys.open(root)
        call.opened, call.lacking = values, lacking
        call.destination.spell = partial(own_keys.spell, call.samples)
        nodes: dict[Any, Structure] = {}
        for key in own_keys.among(values):
            optional = getattr(own_keys.rules.get(key), "optional", False)
            nodes[key] = walk.leaf(root.child(key, values[key]), _OPTIONAL if optional else _REQUIRED)
        other_rules = {key: rule for key, rule in own_keys.rules.items() if key not in own_keys.keys}
        others = {key: each for key, each in values.items() if key not in nodes}
        record = walk.record(root, DICT, others, lacking, other_rules)
        follow_first_foreign(walk.arrays)
        # Only the kind of a field's table tells that a condition on its values holds again.
        conditional = [*own_keys.conditions, SEQ_LENGTHS]
        walk.can_compile = all(field.table() for field in walk.fields if field.path and field.path[0] in conditional)
        nodes |= dict(zip(record.keys, record.children, strict=True))
        nodes = {key: nodes[key] for key in values} | nodes  # in the samples' order again
        structure = walk.finish_record(root, DICT, values, nodes, len(values))
        if values.get(own_keys.bare) is call.samples:  # each sample is a bare sequence
            walk.can_compile = not (others or other_rules) and walk.fields[0].table() is not None
            if walk.can_compile:
                return walk, nodes[own_keys.bare]
        return walk, structure

    def steps_for(self, structure: Structure) -> list[RecipeStep]:
        if isinstance(structure, Leaf):
            structure = Record(DICT, None, (self.own_keys.bare,), (), 1, (structure,))
        nodes = dict(zip(structure.keys, structure.children, strict=True))
        own = {
            key: node.number for key, node in nodes.items() if isinstance(node, Leaf) and type(node.rule) is _OwnRule
        }
        others = {key: node for key, node in nodes.items() if key not in own}
        record = Record(DICT, None, tuple(others), (), structure.seen - len(own), tuple(others.values()))
        keys, steps = structure.keys[: structure.seen], plan_steps(record) if others else []
        return [partial(self._take_fields, keys, own), *self.declare(keys, own, steps)]

    def _take_fields(self, keys: Sequence[Any], own: Mapping[Any, int], call: RecipeCall) -> None:
        call.own_keys, call.keys, call.made, call.own = self.own_keys, keys, {}, {}
        call.destination.spell = partial(self.own_keys.spell, call.samples)
        for key, number in own.items():
            call.own[key] = call.field(number)


def required(field: Field) -> Field:
    """Return the field, if every sample has it."""
    if field.present is not field.values:
        raise field.error(field.first_absent(), "the field is missing or None.\nEvery sample needs it.")
    return field


def holds_values(key: Any, values: Mapping[Any, Sequence[Any]]) -> bool:
    """Return False for a field that is None in every sample, as a table's unused column is."""
    return isinstance(values[key], Whole) or any(value is not None for value in values[key])
