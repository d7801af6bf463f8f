"""What the rest of the package asks of a collator. The classes are public, so a plain method would be too."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from types import MethodType
from typing import Any, TypeVar

from .._base.options import Value, arguments_of
from .._batches.view import BatchView
from .base import BaseCollator
from .draws import Random
from .own_code import NO_CODE, OwnCode
from .then import Then

C = TypeVar("C", bound=BaseCollator)


def own_code_of(collator: BaseCollator) -> OwnCode:
    """Return the collator's `edit` and `rename`, which may both be None."""
    return collator._own_code or NO_CODE  # noqa: SLF001


def without_own_code(collator: C) -> C:
    """Return the collator with no `edit` and no `rename`. Its subclass's __init__ does not run."""
    if own_code_of(collator) is NO_CODE:
        return collator
    return collator._with_own_code(None)  # noqa: SLF001


def edited(collator: BaseCollator, samples: Iterable[Any]) -> list[Any]:
    """Return the samples as the collator's next call would edit them."""
    return own_code_of(collator).edit_all(samples, None, collator._skips_none)  # noqa: SLF001


def renamed(collator: BaseCollator, batch: Any) -> Any:
    """Return a batch that `without_own_code(collator)` made, under the collator's names."""
    return own_code_of(collator).renamed(batch, collator._optional_keys)  # noqa: SLF001


def has_edit(collate: Any) -> bool:
    """Return whether this is a collator with an `edit`, or the result of its `then`."""
    if isinstance(collate, Then):
        return has_edit(collate.collator)
    return isinstance(collate, BaseCollator) and own_code_of(collate).edit is not None


def has_only_rows(collator: Any) -> bool:
    """Return whether the rules alone show that every array of a batch has a row for each sample, on axis 0."""
    rules = collator._planner.settings.all_rules()  # noqa: SLF001
    return not collator._regroups_samples and all([rule.rows_first for rule in rules])  # noqa: SLF001


def view_of(batch: Any, collator: BaseCollator) -> BatchView:
    """Return the view of a collator's batch. It has the keys that the rules know, whatever `rename` made of them."""
    return collator._open_renamed(batch)  # noqa: SLF001


def seeded_recipes_in(value: Any) -> list[Random]:
    """Return the seeded recipes that a collate function is, or has among its rules. Those it only calls are missed."""
    if isinstance(value, partial):
        return seeded_recipes_in(value.func)
    if isinstance(value, MethodType):
        return seeded_recipes_in(value.__self__)
    found = [value] if isinstance(value, Random) and value.seed is not None else []
    if isinstance(value, BaseCollator) and has_edit(value) and own_code_of(value).seed is not None:
        found.append(own_code_of(value))
    if isinstance(value, Value):
        value = arguments_of(value)
    if type(value) is dict:
        value = tuple(value.values())
    if type(value) is tuple:
        found += [recipe for item in value for recipe in seeded_recipes_in(item)]
    return found
