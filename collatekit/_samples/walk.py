"""The walk over samples whose structure is not known yet. It finds their fields, and each field's rule."""

from __future__ import annotations

from collections import UserDict, defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from enum import Enum
from functools import partial
from numbers import Integral
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .._backends.registry import plain_type
from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path
from .._base.warn import warn
from .._columns.field import Field
from .._columns.gathering import as_list
from .._columns.sources import FOR_TABLES
from .._layouts.plain import Drop
from .._layouts.rule import MASK_ROLES, Rule, rule_for
from .._layouts.settings import Positions, Settings, named_masks, rules_by_key
from .._tables.reading import table_kind
from .._tables.whole import Records
from .._tree import LIST, Container, kind_of
from .._tree.containers import DICT, TUPLE, willing_container
from .._tree.forms import marked_static
from .._tree.kinds import RECORDS, is_built_in
from .._tree.tensordicts import is_tensordict
from .classify import classify, mismatch, require_optional

ValuesByKey = dict[Any, Sequence[Any]]
Lacking = dict[Any, int]  # for each key that some sample lacks, the first such sample


class Leaf(NamedTuple):
    """A field that is not opened further, and is collated by one rule."""

    rule: Rule | None  # None for a mask that the samples carry for a sibling
    number: int  # of its field in the walk's `fields`
    inferred: bool = False  # whether the rule was chosen by the values, and not by the key


class Record(NamedTuple):
    """A container that every sample has. With its leaves it describes the samples' structure, without their values."""

    container: Container
    cls: type | None  # of every sample's, if that alone makes the field a record
    keys: tuple[Any, ...]
    key_types: tuple[type, ...]  # since 1, 1.0 and True are equal
    seen: int  # how many of the keys the samples have; the later ones have only a rule
    children: tuple[Structure, ...]


Structure = Leaf | Record


def leaves_of(structure: Structure) -> list[Leaf]:
    if isinstance(structure, Leaf):
        return [structure]
    return [leaf for child in structure.children for leaf in leaves_of(child)]


class CarriedKey(NamedTuple):
    """The key of a field's second use, as a sibling's mask, where the field also has a rule of its own."""

    key: Any


NO_MASK = rule_for(Drop(optional=True))  # for a mask that is None in every sample


class Walk:
    """One pass over a batch's samples."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.fields: list[Field] = []  # of the leaves
        self.arrays: list[Field] = []  # those that become arrays
        self.goes_by_type = bool(settings.types)  # whether a value's exact type may decide its rule
        self.memorable = True  # whether equal structures are sure to give equal batches
        self.can_compile = True  # whether a pattern can tell that other samples have this structure

    def inference(self) -> Callable[[Field], Any]:
        """Return the function that chooses the rule of a field that has none. It holds nothing of this walk."""
        return partial(classify, self.settings)

    def leaf(self, field: Field, rule: Rule | None, inferred: bool = False) -> Leaf:
        self.fields.append(field)
        if rule is not None and rule.makes_arrays:
            self.arrays.append(field)
        return Leaf(rule, len(self.fields) - 1, inferred)

    def node(self, field: Field, rule: Any) -> Structure:
        """Return the field's structure. `rule` is its rule, a dict of its children's rules, or None."""
        if isinstance(rule, Rule):
            return self.leaf(field, rule)
        if rule is None and isinstance(rule := classify(self.settings, field), Rule):
            return self.leaf(field, rule, True)
        if len(field.path or ()) >= MAX_DEPTH:
            raise field.error(next(iter(field.rows), None), TOO_DEEP)
        if rule is None or not field.path:
            field.require_all()
        start = len(self.fields)
        has_lists = _names_its_fields(rule) and any(kind_of(cls) == "list" or cls is np.ndarray for cls in field.types)
        if has_lists:
            field = as_mappings_of_lists(field, rule)
        container = common_container(field, rule)
        if kind_of(container.cls) == "dataclass" and (static := marked_static(field.present[0])):
            self.memorable = False  # so that every call warns
            name = container.cls.__name__
            warn(f"{name} marks {sorted(static)} as static, but they are batched. To hold them once: register({name}).")
        record = self.record(field, container, *open_records(field, container), rule)
        # Whether a list with no rule is a record depends on its items. An array among them settles it.
        by_items = rule is None and record.container is LIST and not self.settings.transpose
        if has_lists or (by_items and not any(map(_is_all_arrays, self.fields[start:]))):
            return record._replace(cls=None)
        return record

    def record(self, field: Field, container: Container, values: ValuesByKey, lacking: Lacking, rules: Any) -> Record:
        seen, rules = len(values), rules_by_key(rules, values, container)
        for key, rule in rules.items():
            if key not in values:
                if not _may_lack(rule):
                    raise _no_such_field(key, values, (*(field.path or ()), key))
                values[key] = [None] * len(field.values)
        in_mapping = container.is_mapping
        masks = self._likely_masks(values, rules) if in_mapping else named_masks(rules, values)
        nodes: dict[Any, Structure] = {}
        carried: set[Any] = set()
        # A key is a carried mask only if a rule claims it, so the likely masks wait for the other fields.
        for key in sorted(values, key=masks.__contains__):
            child = field.child(container.step(key), values[key])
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
                carried.update(_mask_keys(node.rule.added_keys(key)))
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
        """Return the samples' keys that some rule would use for its mask or its padding mask."""
        added = [rule.added_keys(key) for key in values if isinstance(rule := rules.get(key), Rule)]
        added += [rule.added_keys(key) for rule in self.settings.implicit for key in values]
        return {name for keys in added for name in _mask_keys(keys) if name in values}


def _mask_keys(added: Mapping[str, Any]) -> list[Any]:
    return [added[role] for role in MASK_ROLES if role in added]


def _names_its_fields(rules: Any) -> bool:
    """Return whether `rules` is a dict by field name. A dict with integer keys reads a list by position."""
    return type(rules) is dict and bool(rules) and not any(isinstance(key, Integral) for key in rules)


def stores_its_values(first: Any, values: ValuesByKey) -> bool:
    """Return whether a container may be opened repeatedly. Some mappings decode or draw a value on each read."""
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


def common_container(field: Field, rule: Any) -> Container:
    """Return the container that the batch gets for this field, or raise if the samples' containers disagree."""
    if not field.present and isinstance(rule, Positions):
        return TUPLE
    if not field.present or (field.types == {dict} and not isinstance(rule, Positions)):
        return DICT
    first = field.present[0]
    kinds = {kind_of(cls) for cls in field.types}
    alike = len(field.types) == 1 or len(set(map(plain_type, field.types))) == 1
    if not alike and kinds != {"mapping"} and not kinds <= {"tuple", "list"}:
        raise mismatch(field, next(row for row in field.rows if type(field.values[row]) is not type(first)))
    if rule is not None and not _has_fields_for(rule, first, kinds):
        if table_kind(type(first))[1] in ("table", "lazy"):
            raise field.error(field.rows[0], f"found a {type(first).__name__} as one sample.\n{FOR_TABLES}")
        if table_kind(type(first)) == ("pandas", "column"):
            raise field.error(field.rows[0], "found a pandas Series, which has no fields.\nPass its to_dict().")
        form = "tuple" if isinstance(rule, Positions) else "dict"
        fix = "Rules mirror the sample: a dict for a mapping, a tuple for a tuple, a lone rule for an array."
        if kinds == {"object"} and not is_built_in(type(first)):
            fix += " register says how to open another class."
        raise field.error(field.rows[0], f"found {type(first).__name__}, but its rules are a {form}.\n{fix}")
    if alike:
        return willing_container(first) or LIST
    if any(map(is_tensordict, field.types)):
        raise mismatch(field, next(row for row in field.rows if type(field.values[row]) is not type(first)))
    return DICT if kinds == {"mapping"} else TUPLE


def _has_fields_for(rules: Any, first: Any, kinds: Set[str]) -> bool:
    if isinstance(rules, Positions):
        return kinds <= {"tuple", "list", "named tuple"}
    return kinds <= {*RECORDS, "list"} or (kinds == {"object"} and willing_container(first) is not None)


def as_mappings_of_lists(field: Field, rules: dict[Any, Any]) -> Field:
    """Return the field with each list of mappings, such as annotations, turned into a mapping of lists."""
    lists = {row: value for row in field.rows if kind_of(type(value := as_list(field.values[row]))) == "list"}
    keys = {}
    for row, items in lists.items():
        for item in items:
            if not isinstance(item, Mapping):
                raise field.error(
                    row, f"found a list that holds {type(item).__name__}, but its rules are those of mappings."
                )
            keys.update(dict.fromkeys(item))
    values = list(field.values)
    for row, items in lists.items():
        own = [key for key in keys if any(key in item for item in items)] if items else keys or rules
        values[row] = {key: [item.get(key) for item in items] for key in own}
    return field.with_values(values)


def open_records(field: Field, container: Container = DICT) -> tuple[ValuesByKey, Lacking]:
    """Return the samples' values by key and, for each key that some lack, the first such sample."""
    if isinstance(field.whole, Records):
        columns = dict(field.whole.columns)
        return columns, {} if field.whole.absent is None else dict.fromkeys(columns, field.first_absent())
    cls = field.only_type()
    if cls is not dict and cls is not None and kind_of(cls) == "named tuple":
        return dict(zip(field.values[0]._fields, zip(*field.values, strict=True), strict=True)), {}
    records = field.present if cls is dict else list(map(container.open, field.present))
    if len(records) == len(field.values) and len(set(map(len, records))) == 1:
        keys = list(records[0])
        try:
            if len(keys) > 3:  # then one pass over the samples is the quicker
                return dict(zip(keys, zip(*map(itemgetter(*keys), records), strict=True), strict=True)), {}
            return {key: [record[key] for record in records] for key in keys}, {}
        except KeyError:
            pass
    by_row = dict(zip(field.rows, records, strict=True))
    records = [by_row.get(row, {}) for row in range(len(field.values))]
    keys = list({key: None for record in records for key in record})
    lacking = {key: next((at for at, record in enumerate(records) if key not in record), None) for key in keys}
    values: ValuesByKey = {key: [record.get(key) for record in records] for key in keys}
    return values, {key: row for key, row in lacking.items() if row is not None}
