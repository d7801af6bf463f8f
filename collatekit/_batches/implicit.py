"""Which fields of a batch `default=` and `types=` made. The batch shows it only by what they added."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .._arrays.functions import Ragged
from .._base.errors import CollateError
from .._rules import Rule
from .._rules.concat import RAGGED
from .._rules.protocol import BatchedField
from .._rules.settings import Settings
from .._tree import is_array, kind_of
from .._views.field import is_opaque


def unclear(what: Any) -> CollateError:
    return CollateError(f"the batch does not show which fields {what} made.\nGive those fields their rules by key.")


def implicit_inverse(settings: Settings, value: Any) -> Rule | None:
    """The `Custom` rule that made a value: the one for its type, or else the only one, if the value is an object."""
    rules = {rule.options: rule for rule in settings.implicit if rule.has_inverse}
    found = settings.rule_by_type(type(value))
    if isinstance(found, Rule) and found.has_inverse:
        return found
    return (
        next(iter(rules.values()))
        if len(rules) == 1 and is_opaque(value) and kind_of(type(value)) == "object"
        else None
    )


def implicit_rule(
    settings: Settings,
    value: Any,
    key: Any = None,
    fields: Mapping[Any, Any] | None = None,
    known: Collection[Any] = (),
) -> Rule | None:
    """The rule of a field that has none of its own. In a mapping, `known` are the keys that have one."""
    rules = [rule for rule in settings.implicit if rule.makes_arrays]
    found = [rule for rule in rules if rule.added_keys(key) and isinstance(value, rule.bundle)]
    if is_array(value):
        found = [rule for rule in rules if fields is not None and _added_keys_for(rule, key, fields, known)]
    if found:
        most = max(len(rule.added_keys(key)) for rule in found)
        found = [rule for rule in found if len(rule.added_keys(key)) == most]
        if len({rule.layout for rule in found}) > 1:
            raise unclear(" and ".join(map(repr, found)))
        return found[0]
    silent = [rule for rule in rules if not rule.added_keys(key) and rule.could_make(value)]
    if len(rules) == 1 and silent and silent[0] is settings.default:
        return silent[0]
    for rule in silent:
        if not rule.rows_first:
            raise unclear(rule)
    return RAGGED if isinstance(value, Ragged) else None


def _added_keys_for(rule: Rule, key: Any, fields: Mapping[Any, Any], known: Collection[Any]) -> bool:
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
    if not rule.could_make(fields[key]):
        return False
    extras = {role: fields[name] for role, name in rule.added_keys(key).items()}
    try:
        view = rule.view(BatchedField(fields[key], extras, fields.__getitem__))
        if view is not None and view.count is not None:
            view.resolve(view.count)
    except CollateError:
        return False
    return True
