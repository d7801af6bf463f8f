"""Inferring which fields of a batch the rules in `default=` and `types=` made, from the keys that those add."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .._backends import is_array
from .._base.errors import CollateError, is_library_limit
from .._layouts.bundles import Ragged
from .._layouts.concat.rule import RAGGED
from .._layouts.rule import Rule
from .._layouts.settings import Settings
from .._layouts.view import is_opaque
from .._tree import kind_of


def unclear(what: Any) -> CollateError:
    """Return the error for a batch that does not show which fields a rule made."""
    return CollateError(f"the batch does not show which fields {what} made.\nGive those fields their rules by key.")


def implicit_inverse(settings: Settings, value: Any) -> Rule | None:
    """Return the `Custom` rule that made a value: the one for its type or, for an opaque object, the only one."""
    rules = {rule.options: rule for rule in settings.implicit if rule.has_inverse}
    found = settings.rule_by_type(type(value))
    if isinstance(found, Rule) and found.has_inverse:
        return found
    if len(rules) == 1 and is_opaque(value) and kind_of(type(value)) == "object":
        return next(iter(rules.values()))
    return None


def implicit_rule(
    settings: Settings,
    value: Any,
    key: Any = None,
    fields: Mapping[Any, Any] | None = None,
    known: Collection[Any] = (),
) -> Rule | None:
    """Return the rule that made a field with no rule by key, or None. In a mapping, `known` are the keys with one."""
    rules = [rule for rule in settings.implicit if rule.makes_arrays]
    found = [rule for rule in rules if rule.added_keys(key) and isinstance(value, rule.bundle)]
    if is_array(value):
        found = [rule for rule in rules if fields is not None and _has_added_keys(rule, key, fields, known)]
    if found:
        most = max(len(rule.added_keys(key)) for rule in found)
        found = [rule for rule in found if len(rule.added_keys(key)) == most]
        if len({rule.layout for rule in found}) > 1:
            raise unclear(" and ".join(map(repr, found)))
        return found[0]
    adding_nothing = [rule for rule in rules if not rule.added_keys(key) and rule.could_make(value)]
    if len(rules) == 1 and adding_nothing and adding_nothing[0] is settings.default:
        return adding_nothing[0]
    for rule in adding_nothing:
        if not rule.rows_first:
            raise unclear(rule)
    return RAGGED if isinstance(value, Ragged) else None


def _has_added_keys(rule: Rule, key: Any, fields: Mapping[Any, Any], known: Collection[Any]) -> bool:
    """Return whether the mapping has the keys that this rule adds, and they belong to the field `key`."""
    added = rule.added_keys(key)
    if not added or key in added.values() or not all(name in fields for name in added.values()):
        return False
    if rule.names_keys_after_field:
        return True
    # The rule names its keys, so they belong to one field, and only shapes tell to which.
    if not _fits(rule, fields, key):
        return False
    others = [other for other in fields if other not in known and other not in (key, *added.values())]
    if any(_fits(rule, fields, other) for other in others):
        raise unclear(rule)
    return True


def _fits(rule: Rule, fields: Mapping[Any, Any], key: Any) -> bool:
    """Return whether the rule can read the field `key` together with the arrays under its added keys."""
    if not rule.could_make(fields[key]):
        return False
    extras = {role: fields[name] for role, name in rule.added_keys(key).items()}
    try:
        view = rule.view(fields[key], extras, fields.__getitem__)
        if view is not None and view.count is not None:
            view.resolve(view.count)
    except CollateError as error:
        if is_library_limit(error):
            raise
        return False
    return True
