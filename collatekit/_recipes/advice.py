"""Advice and warnings for a recipe's other fields, which may have an entry for each token."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .._base.errors import Path, spell_rule
from .._base.names import may_say_what_to_score
from .._tables.arrays import Arrays

_MEDIA_NAMES = ("pixel_values", "image_grid", "video_grid", "image_sizes", "input_features")
ONLY_CARRIED = "only carries it along. If it says which tokens to score, name it completion_mask"


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return len(value)
    return value.shape[0] if getattr(value, "ndim", 0) else None


def lengths_in(values: Sequence[Any]) -> list[int | None]:
    """Return each sample's length, or None where its value is absent or no sequence."""
    if isinstance(values, Arrays) and values.absent is None:
        return values.sizes().tolist() if values.levels else [None] * len(values)
    return list(map(_length, values))


def is_per_token(values: Mapping[Any, Sequence[Any]], key: Any, leader: Any) -> bool:
    """Return whether each sample that has a sequence under `key` has one as long under `leader`."""
    if key not in values or leader not in values:
        return False
    pairs = [
        pair for pair in zip(lengths_in(values[key]), lengths_in(values[leader]), strict=True) if pair[0] is not None
    ]
    return bool(pairs) and all(own == led for own, led in pairs)


def spell_in_recipe(
    values: Mapping[Any, Sequence[Any]],
    own: Collection[Any],
    leaders: Sequence[Any],
    source: Any,
    path: Path,
    rule: str,
) -> str:
    """Return the `rules=` argument that an error suggests to a recipe's user.

    A collator's advice would pad an image like text, or leave a per-token field out of line with its tokens. `own` are
    the keys that the recipe reads, and `source` is the key of an encoder's input that is no tokens.
    """
    name, caution = str(path[0]) if len(path) == 1 else "", ""
    if rule.startswith("Pad(") and name.startswith(_MEDIA_NAMES) and name != source:
        rule = "Media()"
    elif rule.startswith("Pad(") and name and "axis=" not in rule and "nested=" not in rule:
        fitting = [leader for leader in leaders if leader != path[0] and is_per_token(values, path[0], leader)]
        if may_say_what_to_score(name) and not fitting:  # then the next error names the sample that is out of step
            fitting = [leader for leader in leaders if leader in values]
        if "labels" in fitting and name.startswith(("decoder", "label")):
            fitting = ["labels"]
        if fitting:
            rule = f"{rule[:-1]}, like={fitting[0]!r})".replace("Pad(, ", "Pad(")
        if fitting and "completion_mask" in own and may_say_what_to_score(name):
            caution = f", which {ONLY_CARRIED}"
    return f"rules={spell_rule(path, rule).removeprefix('Collator(')[:-1]}{caution}"
