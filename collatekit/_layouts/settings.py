"""A collator's rules, checked once and frozen."""

from __future__ import annotations

import graphlib
from collections.abc import Collection, Iterator, Mapping
from types import MappingProxyType
from typing import Any

from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path
from .._tree import Container
from .rule import Rule, RuleOptions, rule_for
from .static import STATIC

NO_FILLER_ROWS = "rows= fixes the number of rows, but flatten=True gives one for each sequence.\nLeave one of them out."


class Settings:
    """A collator's rules by key, by type and by default, as the walks over samples and batches read them."""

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

    def all_rules(self) -> list[Rule]:
        """Return the rules by key, by type and by default, at any depth."""
        return [*_rules_in(self.rules), *_rules_in(dict(self.types)), *_rules_in(self.default)]

    def rule_by_type(self, cls: type) -> Any:
        listed = [base for base in cls.__mro__ if base in self.types]
        listed += [other for other in self.types if issubclass(cls, other)]  # abstract classes too
        return next(map(self.types.get, listed), None)


def _rules_in(rules: Any) -> Iterator[Rule]:
    if isinstance(rules, dict):
        for each in rules.values():
            yield from _rules_in(each)
    elif rules is not None:
        yield rules


def freeze_rules(rules: Any, path: Path = ()) -> Any:
    """Return a checked, immutable copy of a tree of rules."""
    if len(path) > MAX_DEPTH:
        raise CollateError(f"the rules are {TOO_DEEP}")
    if rules is None:
        return None
    if isinstance(rules, Mapping):
        return MappingProxyType({key: freeze_rules(rule, (*path, key)) for key, rule in rules.items()})
    if isinstance(rules, tuple | list):
        return tuple([freeze_rules(rule, (*path, at)) for at, rule in enumerate(rules)])
    return check_rule(rules, path)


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
    """Return a frozen tree of options as the walks read it: a dict for each container, and a `Rule` at each leaf."""
    if options is None:
        return None
    if isinstance(options, tuple):
        return Positions(as_rules(dict(enumerate(options)), path))
    if not isinstance(options, Mapping):
        return rule_for(options)
    rules = {key: as_rules(each, (*path, key)) for key, each in options.items() if each is not None}
    named = {key: rule.relatives for key, rule in rules.items() if isinstance(rule, Rule) and rule.relatives}
    try:
        graphlib.TopologicalSorter(named).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][:0:-1]
        raise CollateError(f"the rules of {circle} follow each other in a circle.", path=(*path, circle[0])) from None
    return rules


def require_filler(rules: Any, path: Path = ()) -> None:
    """Raise if any of these rules cannot add the filler rows that `rows=` asks for."""
    if isinstance(rules, dict):
        for key, rule in rules.items():
            require_filler(rule, (*path, key))
    elif isinstance(rules, Rule) and rules.has_inverse:
        raise CollateError(
            "rows= adds filler rows, which Custom's functions know nothing of.\nLeave one of them out.", path=path
        )
    elif isinstance(rules, Rule) and rules.has_row_for_each_sequence:
        raise CollateError(NO_FILLER_ROWS, path=path)


class Positions(dict[int, Any]):
    """Rules that were given as a tuple."""


def rules_by_key(rules: Any, fields: Collection[Any], container: Container) -> dict[Any, Any]:
    """Return a container's rules by its own keys, with one for each static field that the user gave none.

    A tuple of rules also serves a named tuple.
    """
    if isinstance(rules, Positions):
        keys = dict(enumerate(fields))
        rules = {keys.get(at, at): rule for at, rule in rules.items()}
    return dict.fromkeys(container.static, STATIC) | (rules or {})


def named_masks(rules: Mapping[Any, Any], keys: Collection[Any], unruled: bool = False) -> dict[Any, Any]:
    """Return the keys that some field's rule gives to its mask, each mapped to that field's key."""
    names = {rule.added_keys(key).get("mask"): key for key in keys if isinstance(rule := rules.get(key), Rule)}
    return {
        name: key
        for name, key in names.items()
        if name is not None and name in keys and not (unruled and name in rules)
    }
