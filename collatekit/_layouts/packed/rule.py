"""The rule of per-token fields in packed rows. `Pack` and `CausalLM` choose it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._base.errors import CollateError
from ..._base.options import arguments_of
from ..array_rule import ArrayRule
from ..batch_array import BatchArray
from ..fill import is_scalar
from ..pad.rule import Pad
from ..rule import Rule, Sibling
from .view import PackedView, Segments
from .write import Packing


class PackedRule(ArrayRule):
    """Packs a field that has a `Pad`'s fill, dtype and shape. The first of a batch's fields adds the `marks`.

    `write` takes the `PackedLayout` that all the fields share.
    """

    def __init__(
        self,
        options: Pad,
        capacity: int,
        align: int,
        wraps: bool,
        marks: Mapping[str, str] | None = None,
        **positions: Any,
    ) -> None:
        """Take the batch's key for each added role as `marks`, and `Packing`'s options for positions as keywords."""
        super().__init__(options, options.fill)
        self.asked = dict(marks or {})
        self.roles = ("values", *self.asked)
        self.align, self.wraps = align, wraps
        self.arrangement = Packing(capacity, options.fill, self.roles, align, **positions)

    def segments_of(self, values: Any, marks: Mapping[str, Any]) -> Segments:
        names, shape = [self.asked["segment_ids"], self.asked["sample_index"]], BatchArray(values).shape[:2]
        return Segments(marks["segment_ids"], marks["sample_index"], shape, names, self.align, self.wraps)

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> PackedView:
        return PackedView(value, extras, self.segments_of(value, extras))


def padded_options(rules: Any) -> dict[Any, Pad]:
    """Return the options of the fields that these rules pad, by key."""
    if type(rules) is not dict:
        return {}
    return {key: rule.options for key, rule in rules.items() if isinstance(rule, Rule) and rule.pads}


def check_token_options(key: Any, options: Pad) -> None:
    """Raise if a per-token field's `Pad` has layout options, since the batch's tokens decide its layout."""
    extra = sorted(set(arguments_of(options)) - {"fill", "dtype", "shape", "optional", "like"})
    if extra or not is_scalar(options.fill):
        raise CollateError(
            f"a per-token field is laid out with the tokens, so its Pad takes no {', '.join(extra) or 'array fill'}.\n"
            "It takes a scalar fill, dtype=, shape=, like= and optional=.",
            path=(key,),
        )
