"""All that the rest of the package knows of a rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, NamedTuple

from .._base.value import Value
from .._columns.field import Field
from .._views.field import FieldView

# A step of a compiled plan: `(table or values, rows, extent, bytes left, results)`, as `Writer.__call__` describes it.
CompiledStep = Callable[[Any, int, Any, int, list[Any]], int]


@dataclass(frozen=True, repr=False, eq=False)
class RuleOptions(Value):
    """The base of the classes that users write, such as `Pad`. They hold options, and `rule_for` gives their rule."""

    optional: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self._check_flags()


class Place(NamedTuple):
    """Where a field stands in the samples, as far as that changes its rule's work."""

    in_mapping: bool = True  # only a mapping can take more keys
    carried: bool = False  # whether the samples bring the mask that the rule adds
    leader: Rule | None = None  # the placed rule of the sibling that this one names
    followers: Sequence[Rule] = ()  # the rules of the siblings that name this field
    siblings: Sequence[Any] = ()  # their keys, for errors


class BatchedField(NamedTuple):
    """One field of a batch on its way back."""

    value: Any
    extras: dict[str, Any]  # the arrays that its rule added, by role
    sibling: Callable[[Any], FieldView]  # gives the view of the field beside it that has a key


class Rule:
    """Turns one field into the batch's entries, and those into a view. It is immutable.

    A plan calls `placed` once, and then `collate` or what `compile` gave for each batch.
    """

    roles: Sequence[str] = ("values",)  # what `collate` gives, in order; `extent` is for the followers alone
    leader: Any = None  # the key of the sibling that this field follows
    bundle: Any = None  # the named tuple that holds the added arrays where no key can be added
    makes_arrays = False
    pads = False  # whether a recipe or `Pack` may lay its field out with the tokens
    runs_user_code = False

    def __init__(self, options: Any) -> None:
        self.options = options
        self.optional = isinstance(options, RuleOptions) and options.optional

    def __repr__(self) -> str:
        return repr(self.options)

    @property
    def drops(self) -> bool:
        return not self.roles

    def added_keys(self, key: Any) -> dict[str, Any]:
        """The sibling keys that this rule adds to the field `key`, by role."""
        return {}

    def placed(self, place: Place) -> Rule:
        """This rule, with all worked out that depends on its place and not on the samples."""
        return self

    def carried_mask_rule(self) -> Rule:
        """The rule of the mask that the samples bring. It follows this one, which was placed with `carried`."""
        raise NotImplementedError

    def collate(self, field: Field, extent: Any) -> list[Any]:
        """An entry for each of `roles`. `extent` is the leader's, if there is one."""
        raise NotImplementedError

    def compile(self, field: Field) -> CompiledStep | None:
        """What does `collate` for any field of this one's kind, with no `Field`. None if nothing can."""
        return None

    def view(self, field: BatchedField) -> FieldView | None:
        """The field read back. None if the rule does not tell its structure, so that it is opened like any other."""
        return None

    # For `default=` and `types=`, whose fields a batch shows only by their looks

    layout: Hashable = None  # equal for rules whose fields are read back in the same way
    rows_first = True  # whether its field can be cut on axis 0 without knowing the rule
    declares_type = False  # whether it has a dtype and a shape for fields that tell neither
    names_keys_after_field = False  # whether a key that it adds tells whose it is

    def could_make(self, value: Any) -> bool:
        return False


@singledispatch
def rule_for(options: Any) -> Rule:
    """The rule that these options describe. Each rule's module registers it."""
    raise NotImplementedError
