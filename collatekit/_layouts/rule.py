"""The rule protocol: all that the rest of the package knows of a rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from types import MappingProxyType
from typing import Any, NamedTuple

from .._base.options import Value
from .._columns.field import Field
from .positions import Positions
from .view import FieldView

MASK_ROLES = ("mask", "padding_mask")  # the added arrays that samples may bring themselves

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
    carried: bool = False  # whether the samples bring the mask or the padding mask that the rule adds
    leader: Rule | None = None  # the placed rule of the sibling that this one names
    followers: Sequence[Rule] = ()  # the rules of the fields that name this one
    siblings: Iterable[Any] = ()  # the keys beside it, for errors
    targets: Sequence[Rule | None] = ()  # the rules of the fields that its values are indices into
    needs_spare: bool = False  # whether filler indices point at it


Sibling = Callable[[Any], FieldView]  # returns the view of the field that a rule names by this key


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
    has_row_for_each_sequence = False  # then `rows=` cannot fix their number
    # Of a carried mask's rule: for each role of the mask's field that it provides, its own role that holds the array.
    gives: Mapping[str, str] = MappingProxyType({"mask": "values"})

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
        return [name for name in (self.leader, *self.targets) if name is not None]

    def added_keys(self, key: Any) -> dict[str, Any]:
        """Return the sibling keys that this rule adds to the field `key`, by role."""
        return {}

    def placed(self, place: Place) -> Rule:
        """Return this rule prepared for its field's container and siblings, before any sample is read."""
        return self

    def carried_mask_rule(self) -> Rule:
        """Return the rule of the mask that the samples bring. This one must have been placed with `carried`."""
        raise NotImplementedError

    def carried_padding_rule(self, beside_mask: bool) -> Rule:
        """Return the rule of the padding mask that the samples bring. `beside_mask`, it follows their mask's rule."""
        raise NotImplementedError

    def collate(self, field: Field, extent: Any) -> list[Any]:
        """Return an entry for each of `roles`. `extent` is that of its one relative, or a tuple for several."""
        raise NotImplementedError

    def compile(self, field: Field) -> CompiledStep | None:
        """Return a step that does `collate` by the core for any field of this kind, or None to have `collate` run."""
        return None

    def count_positions(self, values: Sequence[Any]) -> Positions | None:
        """Return the samples' sizes on the axes that are padded or joined, or None if the rule does neither."""
        return None

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> FieldView | None:
        """Return the view of a batch's field, or None to have it opened like a field with no rule.

        `extras` are the arrays that the rule added, by role.
        """
        return None

    def join(self, values: Sequence[Any]) -> Any:
        """Join the field of several batches, where the user's code made it. Views join the other fields."""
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
    """Return the rule that these options describe. Each rule's module registers it."""
    raise NotImplementedError
