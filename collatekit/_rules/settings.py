"""A collator's rules, checked once and frozen."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path
from . import Call, Rule


class Settings(NamedTuple):
    """What the walks over samples and batches go by."""

    rules: Any = None
    default: Rule | None = None
    types: Mapping[type, Rule] = MappingProxyType({})
    transpose: bool = False

    @property
    def implicit(self) -> list[Rule]:
        """The rules that a field without one of its own may get."""
        return [*self.types.values(), *([self.default] if self.default else [])]


def freeze_rules(rules: Any, path: Path = ()) -> Any:
    """An immutable copy of a tree of rules."""
    if len(path) > MAX_DEPTH:
        raise CollateError(f"the rules are {TOO_DEEP}")
    if rules is None or not isinstance(rules, Mapping | tuple | list):
        return rules if rules is None else check_rule(rules, path)
    items = rules.items() if isinstance(rules, Mapping) else enumerate(rules)
    frozen = {key: freeze_rules(rule, (*path, key)) for key, rule in items}
    for start in frozen:
        seen, key = [], start
        while isinstance(frozen.get(key), Rule) and frozen[key]._leader is not None:
            seen.append(key)
            key = frozen[key]._leader
            if key in seen:
                raise CollateError(f"the rules of {seen} follow each other in a circle.", path=(*path, start))
    return MappingProxyType(frozen) if isinstance(rules, Mapping) else tuple(frozen.values())


def check_rule(rule: Any, path: Path | None = None) -> Any:
    if isinstance(rule, type) and issubclass(rule, Rule):
        raise CollateError(f"the rule is the class {rule.__name__}.\nWrite {rule.__name__}().", path=path)
    if not isinstance(rule, Rule) and not callable(rule):
        raise CollateError(
            f"found {rule!r}, but expected a rule: Stack(), Pad(), Concat(), Keep(), Drop() or a callable.",
            path=path,
        )
    return rule


def as_rules(rules: Any) -> Any:
    """The tree as the walks read it: dicts for all containers, and callables wrapped."""
    if isinstance(rules, Mapping):
        return {key: as_rules(rule) for key, rule in rules.items() if rule is not None}
    if isinstance(rules, tuple):
        return Positions((at, as_rules(rule)) for at, rule in enumerate(rules) if rule is not None)
    return rules if rules is None or isinstance(rules, Rule) else Call(rules)


class Positions(dict[int, Any]):
    """Rules that were given as a tuple."""


def rules_by_key(rules: Any, keys: list[Any]) -> dict[Any, Any]:
    """A container's rules by its own keys. A tuple of rules also serves a named tuple."""
    if isinstance(rules, Positions):
        return {keys[at] if at < len(keys) else at: rule for at, rule in rules.items()}
    return rules or {}
