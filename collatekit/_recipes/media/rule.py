"""The Media rule. The text recipes and `Pack` collate its fields, since only they know the order of the tokens."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from ..._base.errors import CollateError
from ..._base.options import integer
from ..._layouts.rule import Place, Rule, RuleOptions, rule_for


@dataclass(frozen=True, repr=False, eq=False)
class Media(RuleOptions):
    """For what a model inserts at placeholder tokens, such as `pixel_values`, `image_grid_thw` or audio features.

    It is a rule of the text recipes and `Pack`. It joins the samples' arrays on axis 0, in the order of the tokens, and
    adds `<name>_lengths`, in the order of the samples. Samples may lack the field. A batch with none has neither key.
    It is an error to cut a sample that has it across packed rows.

    Args:
        token_id: The placeholder. It is then an error to truncate one, or to have the field without the token or the
            token without the field.

    Examples:
        >>> recipe = ck.CausalLM(0, rules={"pixel_values": ck.Media(token_id=9)})
        >>> batch = recipe([{"input_ids": [1, 2]}, {"input_ids": [9, 3], "pixel_values": np.ones((1, 3, 8, 8))}])
        >>> batch["pixel_values"].shape, batch["pixel_values_lengths"].tolist()
        ((1, 3, 8, 8), [0, 1])
    """

    token_id: int | None = None
    optional: ClassVar[bool] = True  # type: ignore[misc]

    def __post_init__(self) -> None:
        if self.token_id is not None:
            self._set(token_id=integer("token_id", self.token_id, -(2**63), 2**63 - 1))


@rule_for.register(Media)
class _MediaRule(Rule):
    def placed(self, place: Place) -> Rule:
        raise CollateError(
            "Media follows tokens, so it is for the samples' own keys in a text recipe or Pack.\n"
            "Elsewhere, write Concat(lengths=True, optional=True)."
        )


def media_tokens(rules: dict[Any, Any]) -> dict[Any, int | None]:
    """The keys that have this rule, each with its placeholder."""
    return {key: rule.options.token_id for key, rule in rules.items() if isinstance(rule, _MediaRule)}


def lengths_key(key: Any) -> str:
    return f"{key}_lengths"


def media_keys(fields: Collection[Any]) -> list[Any]:
    """Return the batch's keys for these fields. A batch in which no sample has a field lacks them."""
    return [*fields, *map(lengths_key, fields)]
