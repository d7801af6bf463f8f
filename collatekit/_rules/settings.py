"""A collator's rules, checked once and frozen."""

from __future__ import annotations

import graphlib
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import Any

from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path
from . import Rule
from .protocol import RuleOptions, rule_for


class Settings:
    """What the walks over samples and batches go by."""

    def __init__(
        self,
        rules: Any = None,
        default: Rule | None = None,
        types: Mapping[type, Any] | None = None,
        transpose: bool = False,
    ) -> None:
        self.rules = rules
        self.default = default
        self.types = types or {}
        self.transpose = transpose
        # For fields with no rule of their own. A type may also have a dict of its fields' rules.
        self.implicit = [rule for rule in (*self.types.values(), default) if isinstance(rule, Rule)]

    def rule_by_type(self, cls: type) -> Any:
        listed = [base for base in cls.__mro__ if base in self.types]
        listed += [other for other in self.types if issubclass(cls, other)]  # abstract classes too
        return self.types[listed[0]] if listed else None


def freeze_rules(rules: Any, path: Path = ()) -> Any:
    """An immutable copy of a tree of rules."""
    if len(path) > MAX_DEPTH:
        raise CollateError(f"the rules are {TOO_DEEP}")
    if rules is None or not isinstance(rules, Mapping | tuple | list):
        return rules if rules is None else check_rule(rules, path)
    items = rules.items() if isinstance(rules, Mapping) else enumerate(rules)
    frozen = {key: freeze_rules(rule, (*path, key)) for key, rule in items}
    return MappingProxyType(frozen) if isinstance(rules, Mapping) else tuple(frozen.values())


def check_rule(rule: Any, path: Path | None = None) -> Any:
    if isinstance(rule, type) and issubclass(rule, RuleOptions):
        raise CollateError(f"the rule is the class {rule.__name__}.\nWrite {rule.__name__}().", path=path)
    if not isinstance(rule, RuleOptions) and not callable(rule):
        raise CollateError(
            f"found {rule!r}, but expected a rule, such as Stack(), Pad(), Concat(), Keep(), Drop() or a callable.",
            path=path,
        )
    return rule


def as_rules(options: Any, path: Path = ()) -> Any:
    """A frozen tree as the walks read it: dicts for all containers, and a `Rule` at each leaf."""
    if not isinstance(options, Mapping | tuple):
        return None if options is None else rule_for(options)
    items = options.items() if isinstance(options, Mapping) else enumerate(options)
    rules = {key: as_rules(each, (*path, key)) for key, each in items if each is not None}
    named = {key: rule.relatives for key, rule in rules.items() if isinstance(rule, Rule) and rule.relatives}
    try:
        graphlib.TopologicalSorter(named).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][:0:-1]
        raise CollateError(f"the rules of {circle} follow each other in a circle.", path=(*path, circle[0])) from None
    return rules if isinstance(options, Mapping) else Positions(rules)


def require_filler(rules: Any, path: Path = ()) -> None:
    """For `rows=`."""
    for key, rule in rules.items() if isinstance(rules, dict) else ():
        require_filler(rule, (*path, key))
    if isinstance(rules, Rule) and rules.has_inverse:
        raise CollateError(
            "rows= adds filler rows, which Custom's functions know nothing of.\nLeave one of them out.", path=path
        )


class Positions(dict[int, Any]):
    """Rules that were given as a tuple."""


def rules_by_key(rules: Any, fields: Collection[Any]) -> dict[Any, Any]:
    """A container's rules by its own keys. A tuple of rules also serves a named tuple."""
    if isinstance(rules, Positions):
        keys = list(fields)
        return {keys[at] if at < len(keys) else at: rule for at, rule in rules.items()}
    return rules or {}


def named_masks(rules: Mapping[Any, Any], keys: Collection[Any], unruled: bool = False) -> dict[Any, Any]:
    """The keys that some field's rule gives to its mask, each with that field's key."""
    names = {rule.added_keys(key).get("mask"): key for key in keys if isinstance(rule := rules.get(key), Rule)}
    return {
        name: key
        for name, key in names.items()
        if name is not None and name in keys and not (unruled and name in rules)
    }
