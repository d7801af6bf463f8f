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
    followers: Sequence[Rule] = ()  # the rules of the fields that name this one
    siblings: Sequence[Any] = ()  # the keys beside it, for errors
    targets: Sequence[Rule | None] = ()  # the rules of the fields that its values are indices into
    needs_spare: bool = False  # whether filler indices point at it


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
    # Other fields are named by a sibling's key, or by a tuple that is a path from the top of the sample.
    leader: Any = None  # the field that this one follows
    targets: Sequence[Any] = ()  # the fields that its values are indices into
    adds_filler = False  # whether it has elements that are no sample's
    bundle: Any = None  # the named tuple that holds the added arrays where no key can be added
    makes_arrays = False
    pads = False  # whether a recipe or `Pack` may lay its field out with the tokens
    joins = False  # whether it puts the samples' elements one after another, in the samples' order
    runs_user_code = False  # then it also has `join`
    has_inverse = False  # whether that code also reads the field back

    def __init__(self, options: Any) -> None:
        self.options = options
        self.optional = isinstance(options, RuleOptions) and options.optional

    def __repr__(self) -> str:
        return repr(self.options)

    @property
    def drops(self) -> bool:
        return not self.roles

    @property
    def relatives(self) -> list[Any]:
        return [*([] if self.leader is None else [self.leader]), *self.targets]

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
        """An entry for each of `roles`. `extent` is that of its one relative, or a tuple for several."""
        raise NotImplementedError

    def compile(self, field: Field) -> CompiledStep | None:
        """What does `collate` for any field of this one's kind, with no `Field`. None if nothing can."""
        return None

    def view(self, field: BatchedField) -> FieldView | None:
        """The field read back. None if the rule does not tell its structure, so that it is opened like any other."""
        return None

    def join(self, values: Sequence[Any]) -> Any:
        """The field of several batches as one, where the user's code made it. Views join the other fields."""
        raise NotImplementedError

    # For `default=` and `types=`, whose fields a batch shows only by their looks

    layout: Hashable = None  # equal for rules whose fields are read back in the same way
    rows_first = True  # whether its field can be cut on axis 0 without knowing the rule
    declares_type = False  # whether it has a dtype and a shape for fields that tell neither
    names_keys_after_field = False  # whether a key that it adds tells whose it is

    @property
    def goes_by_values(self) -> bool:
        """Whether more than keys, types and numbers of axes is needed to tell its fields."""
        return self.runs_user_code or (bool(self.added_keys("")) and not self.names_keys_after_field)

    def could_make(self, value: Any) -> bool:
        return False


@singledispatch
def rule_for(options: Any) -> Rule:
    """The rule that these options describe. Each rule's module registers it."""
    raise NotImplementedError
