"""Which fields of a batch `default=` and `types=` made. The batch shows it only by what they added."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .._arrays.functions import Ragged
from .._base.errors import CollateError
from .._rules import Concat, Cut, Pad, Rule, Stack
from .._rules.base import ArrayRule
from .._rules.settings import Settings
from .._tree import is_array

RAGGED = Concat(offsets=True)
_LAYOUT = ("axis", "side", "batch_first", "nested")


def unclear(what: Any) -> CollateError:
    return CollateError(f"the batch does not show which fields {what} made.\nGive those fields their rules by key.")


def implicit_rule(
    settings: Settings,
    value: Any,
    key: Any = None,
    fields: Mapping[Any, Any] | None = None,
    known: Collection[Any] = (),
) -> Rule | None:
    """The rule of a field that has none of its own. In a mapping, `known` are the keys that have one."""
    rules = [rule for rule in settings.implicit if isinstance(rule, ArrayRule)]
    found = [rule for rule in rules if rule._keys(key) and isinstance(value, rule._bundle)]
    if is_array(value):
        found = [rule for rule in rules if fields is not None and _added_keys_for(rule, key, fields, known)]
    if found:
        most = max(len(rule._keys(key)) for rule in found)
        found = [rule for rule in found if len(rule._keys(key)) == most]
        if len({(type(rule), *(getattr(rule, name, None) for name in _LAYOUT)) for rule in found}) > 1:
            raise unclear(" and ".join(map(repr, found)))
        return found[0]
    silent = [rule for rule in rules if not rule._keys(key) and _could_make(rule, value)]
    if len(rules) == 1 and silent and silent[0] is settings.default:
        return silent[0]
    for rule in silent:
        if not ((isinstance(rule, Stack) and rule.axis == 0) or (isinstance(rule, Pad) and rule.batch_first)):
            raise unclear(rule)
    return RAGGED if isinstance(value, Ragged) else None


def _could_make(rule: Rule, value: Any) -> bool:
    return is_array(value) and value.ndim > (0 if isinstance(rule, Concat) else 1)


def _added_keys_for(rule: Rule, key: Any, fields: Mapping[Any, Any], known: Collection[Any]) -> bool:
    added = rule._keys(key)
    if not added or key in added.values() or not all(name in fields for name in added.values()):
        return False
    if any(getattr(rule, role) is True for role in added):
        return True
    # The rule names its keys, so they belong to one field, and only shapes tell to which.
    if not _fits(rule, fields, key):
        return False
    others = [other for other in fields if other not in known and other not in (key, *added.values())]
    if any(_fits(rule, fields, other) for other in others):
        raise unclear(rule)
    return True


def _fits(rule: Rule, fields: Mapping[Any, Any], key: Any) -> bool:
    if not _could_make(rule, fields[key]):
        return False
    extras = {role: fields[name] for role, name in rule._keys(key).items()}
    try:
        rows = rule._read(Cut(fields[key], extras, None))
        if rows.count is not None:
            rows.settle(rows.count)
    except CollateError:
        return False
    return True
