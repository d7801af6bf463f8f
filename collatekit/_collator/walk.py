"""The walk over samples whose structure is not known yet. It finds their fields, and each field's rule."""

from __future__ import annotations

from collections import UserDict, defaultdict
from collections.abc import Callable
from enum import Enum
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path
from .._base.warn import warn
from .._columns.field import Field, follow_first_foreign
from .._rules import Drop, Rule, rule_for
from .._rules.settings import Settings, named_masks, rules_by_key
from .._rules.static import with_static
from .._tree import LIST, Container, kind_of
from .._tree.forms import marked_static
from .classify import classify
from .records import Lacking, ValuesByKey, as_mappings_of_lists, common_container, open_records, require_optional


class Leaf(NamedTuple):
    """A field that one rule takes whole."""

    rule: Rule | None  # None for a mask that the samples carry for a sibling
    number: int  # of its field in the walk's `fields`
    inferred: bool = False  # whether the rule was chosen by the values, and not by the key


class Record(NamedTuple):
    """A container in every sample. With its leaves it is a structure, which holds nothing of the samples."""

    container: Container
    cls: type | None  # of every sample's, if that alone makes the field a record
    keys: tuple[Any, ...]
    key_types: tuple[type, ...]  # since 1, 1.0 and True are equal
    seen: int  # how many of the keys the samples have; the later ones have only a rule
    children: tuple[Structure, ...]


Structure = Leaf | Record


class CarriedKey(NamedTuple):
    """Stands for a field in its second role, as a sibling's mask, where it also has a rule of its own."""

    key: Any


_NO_KEY = object()
NO_MASK = rule_for(Drop(optional=True))  # for a mask that is None in every sample


class Walk:
    """One pass over a batch's samples."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.fields: list[Field] = []  # of the leaves
        self.arrays: list[Field] = []  # those that become arrays
        self.goes_by_type = bool(settings.types)  # whether a value's exact type may decide its rule
        self.memorable = True  # whether equal structures are sure to give equal batches

    def inference(self) -> Callable[[Field], Any]:
        """What gives a field without a rule its own, or None for a record. It holds nothing of this walk."""
        return partial(classify, self.settings)

    def choose_default_output(self) -> None:
        """Decide where Python numbers go, once all fields are known."""
        follow_first_foreign(self.arrays)

    def leaf(self, field: Field, rule: Rule | None, inferred: bool = False) -> Leaf:
        self.fields.append(field)
        if rule is not None and rule.makes_arrays:
            self.arrays.append(field)
        return Leaf(rule, len(self.fields) - 1, inferred)

    def retrace(self, known: Structure, root: Field) -> bool:
        """Take the fields of samples that have a known structure, which costs less than finding it. False if not."""
        found: dict[int, tuple[Field, Rule | None]] = {}
        try:
            if not _fits(known, root, self.inference(), found):
                return False
        except CollateError:  # the walk raises it, in its turn
            return False
        leaves = [found[number] for number in range(len(found))]
        self.fields = [field for field, _ in leaves]
        self.arrays = [field for field, rule in leaves if rule and rule.makes_arrays]
        return True

    def node(self, field: Field, rule: Any) -> Structure:
        """`rule` is the field's, a dict of its children's, or None."""
        if isinstance(rule, Rule):
            return self.leaf(field, rule)
        if rule is None and isinstance(rule := classify(self.settings, field), Rule):
            return self.leaf(field, rule, True)
        if len(field.path or ()) >= MAX_DEPTH:
            raise field.error(field.rows[0] if field.rows else None, TOO_DEEP)
        if rule is None or not field.path:
            field.require_all()
        start = len(self.fields)
        has_lists = _names_its_fields(rule) and any(kind_of(cls) == "list" or cls is np.ndarray for cls in field.types)
        field = as_mappings_of_lists(field, rule) if has_lists else field
        container = common_container(field, rule)
        if kind_of(container.cls) == "dataclass" and (static := marked_static(field.present[0])):
            self.memorable = False  # so that every call warns
            name = container.cls.__name__
            warn(f"{name} marks {sorted(static)} as static, but they are batched. To hold them once: register({name}).")
        record = self.record(field, container, *open_records(field, container), rule)
        if has_lists:
            return record._replace(cls=None)
        # Whether a list with no rule is a record depends on its items. An array among them settles it.
        by_items = rule is None and record.container is LIST and not self.settings.transpose
        return record._replace(cls=None) if by_items and not any(map(_is_all_arrays, self.fields[start:])) else record

    def record(self, field: Field, container: Container, values: ValuesByKey, lacking: Lacking, rules: Any) -> Record:
        seen, rules = len(values), with_static(rules_by_key(rules, values), container)
        for key, rule in rules.items():
            if key not in values:
                if not _may_lack(rule):
                    raise _no_such_field(key, values, (*(field.path or ()), key))
                values[key] = [None] * len(field.values)
        in_mapping = container.is_mapping
        masks = self._likely_masks(values, rules) if in_mapping else named_masks(rules, values)
        nodes: dict[Any, Structure] = {}
        carried = set()
        # A key is a carried mask only if a rule claims it, so the likely masks wait for the other fields.
        for key in sorted(values, key=masks.__contains__) if masks else values:
            child = field.child(key if in_mapping else container.step(key), values[key])
            if key in carried and key not in rules and (in_mapping or child.present):
                nodes[key] = self.leaf(child, None if child.present else NO_MASK)
                continue
            if key in lacking and key not in rules and not self.settings.implicit:
                require_optional(child, lacking[key], None)
            node = nodes[key] = self.node(child, rules.get(key))
            if not isinstance(node, Leaf) or node.rule is None:
                continue
            if key in lacking:
                require_optional(child, lacking[key], node.rule)
            if key in carried and not in_mapping and node.rule.makes_arrays:
                nodes[CarriedKey(key)] = self.leaf(child.with_values(child.values), None)
            if masks:
                carried.add(node.rule.added_keys(key).get("mask", _NO_KEY))
        if masks:
            nodes = {key: nodes[key] for key in values} | nodes  # in the first sample's order again
        return self.finish_record(field, container, values, nodes, seen)

    def finish_record(
        self, field: Field, container: Container, values: ValuesByKey, nodes: dict[Any, Structure], seen: int
    ) -> Record:
        key_types = tuple(map(type, nodes))
        plain_keys = all(map(_is_plain_key, nodes))
        if container.cls is defaultdict or not plain_keys:  # its factory, or such a key, is part of a sample
            self.memorable = False
        cls = field.only_type()
        if cls is not dict and not stores_its_values(field.values[0], values):
            cls = None
        return Record(container, cls, tuple(nodes), key_types, seen, tuple(nodes.values()))

    def _likely_masks(self, values: ValuesByKey, rules: dict[Any, Any]) -> set[Any]:
        """The keys of the samples that some rule would give to a mask."""
        added = [rule.added_keys(key) for key in values if isinstance(rule := rules.get(key), Rule)]
        added += [rule.added_keys(key) for rule in self.settings.implicit for key in values]
        return {keys["mask"] for keys in added if "mask" in keys and keys["mask"] in values}


def _fits(node: Structure, field: Field, infer: Callable[[Field], Rule | None], found: dict[int, Any]) -> bool:
    if isinstance(node, Leaf):
        rule, number, inferred = node
        found[number] = (field, rule)
        if inferred:
            return infer(field) is rule
        return bool(field.present) == (rule is None) if rule is None or rule is NO_MASK else True
    if node.cls not in (dict, tuple) and not (node.cls and _opens_plainly(node.container, node.cls)):
        return False
    if field.only_type() is not node.cls:
        return False
    values, lacking = open_records(field, node.container)
    if tuple(values) != node.keys or tuple(map(type, values)) != node.key_types or node.seen < len(values):
        return False
    for key, child in zip(node.keys, node.children, strict=True) if lacking else ():
        if key in lacking and not (isinstance(child, Leaf) and child.rule and child.rule.optional):
            return False
    steps = values if node.cls in (dict, tuple) else map(node.container.step, values)
    for step, each, child in zip(steps, values.values(), node.children, strict=True):
        if not _fits(child, field.child(step, each), infer, found):
            return False
    return True


def _opens_plainly(container: Container, cls: type) -> bool:
    return kind_of(cls) == "named tuple" or (container.form is not None and container.form.has_fixed_names)


def _names_its_fields(rules: Any) -> bool:
    """Other dicts of rules read a list by position."""
    return type(rules) is dict and bool(rules) and not any(isinstance(key, Integral) for key in rules)


def stores_its_values(first: Any, values: ValuesByKey) -> bool:
    """Whether a container may be opened again and again. Some mappings decode or draw a value each time it is read."""
    cls = type(first)
    if kind_of(cls) != "mapping" or cls.__getitem__ is dict.__getitem__:
        return True
    return isinstance(first, UserDict) and all(each[0] is first.data.get(key) for key, each in values.items())


def _is_plain_key(key: Any) -> bool:
    if type(key) is tuple:  # such as a graph's type of edge
        return all([type(item) is str for item in key])
    return type(key) is str or type(key) is int or isinstance(key, Enum)


def _is_all_arrays(field: Field) -> bool:
    cls = field.only_type()
    return cls is not None and kind_of(cls) == "array" and not issubclass(cls, np.generic)


def _may_lack(rule: Any) -> bool:
    return all(map(_may_lack, rule.values())) if isinstance(rule, dict) else rule.optional


def _no_such_field(key: Any, values: ValuesByKey, path: Path) -> CollateError:
    from difflib import get_close_matches

    close = get_close_matches(str(key), list(map(str, values)), n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return CollateError(
        f"it has a rule, but no sample has it; the fields are {list(values)[:20]}.\n"
        f"{guess}If it may be absent, give the rule optional=True.",
        path=path,
    )
