"""What the text recipes share."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np

from .._arrays.padding import Padding
from .._arrays.width import PadSpec
from .._backends import Array
from .._base.errors import CollateError
from .._base.options import integer
from .._collator.batcher import Batcher, Cuttable
from .._collator.collator import OpenedRows, add_row_mask, count_rows
from .._collator.sheet import Sheet, check_token_rule
from .._collator.tracks import Track
from .._columns.field import Destination, as_samples
from .._rules import Drop, Pad
from .._rules.pad import WidthOptions
from .._rules.settings import Settings, as_rules, freeze_rules

IDS, MASK, LABELS, ROW_MASK = "input_ids", "attention_mask", "labels", "row_mask"

# What tokenizers give for each token. Other per-token fields say so with Pad(like="input_ids").
_PER_TOKEN = ("token_type_ids", "position_ids", "special_tokens_mask")
_FOLLOWS = Pad(like=IDS)


@dataclass(frozen=True, repr=False, eq=False)
class TextRecipe(WidthOptions, Batcher):
    pad_id: int
    rules: Mapping[Any, Any] | None = field(default=None, kw_only=True)

    _reads: ClassVar[tuple[str, ...]] = ()  # the keys that the recipe itself takes from samples
    _per_token: ClassVar[tuple[str, ...]] = _PER_TOKEN
    _rules: ClassVar[dict[Any, Any]]
    _followers: ClassVar[dict[Any, Pad]]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.rules, Mapping | None):
            raise CollateError(f"rules must be a dict of the other fields' rules, but is {self.rules!r}.")
        self._set(pad_id=integer("pad_id", self.pad_id), rules=freeze_rules(self.rules))
        self._normalize_width()
        rules = as_rules(self.rules or {})
        followers = {key: rule for key, rule in rules.items() if isinstance(rule, Pad) and rule.like in (IDS, LABELS)}
        for key, rule in followers.items():
            check_token_rule(key, rule)
        for key in (IDS, MASK, *self._reads):
            if key in rules and not (key != IDS and isinstance(rules[key], Drop)):
                raise CollateError(f"{type(self).__name__} builds this field itself.\nGive it no rule.", path=(key,))
        self._set(_rules=rules, _followers=followers)

    def _normalize_integers(self, **least: int | None) -> None:
        """Check the options that are integers, or None."""
        for name, bound in least.items():
            if getattr(self, name) is not None or self.__dataclass_fields__[name].default is not None:
                self._set(**{name: integer(name, getattr(self, name), bound)})

    def _sheet(self, samples: Any, bare: str | None = IDS) -> Sheet:
        samples, rules = as_samples(samples), self._rules
        own = [key for key in (*self._reads, *self._per_token) if key not in rules] + list(self._followers)
        return Sheet(samples, Destination(self.backend, self.device), own, rules, self._other_rows(len(samples)), bare)

    def _other_rows(self, samples: int) -> int:
        return count_rows(samples, self.rows)

    def _like_labels(self) -> list[Any]:
        return [key for key, rule in self._followers.items() if rule.like == LABELS]

    def _follower_tracks(self, sheet: Sheet, ids: Track, labels: Track | None = None) -> dict[Any, Track]:
        """The other per-token fields. Those like the labels follow `labels`, where these have their own length."""
        known = {key: _FOLLOWS for key in self._per_token if key in sheet and key not in self._reads}
        return {
            key: sheet.ruled(key, rule, labels if labels is not None and rule.like == LABELS else ids)
            for key, rule in (known | self._followers).items()
        }

    def _padding(self, track: Track, spec: PadSpec | None = None) -> Padding:
        full = np.zeros((self.rows or len(track.lengths), 1), np.int64)
        full[: len(track.lengths), 0] = track.lengths
        return Padding(track.field, full, spec or self._spec)

    def _finish(self, batch: dict[Any, Any], sheet: Sheet) -> dict[Any, Any]:
        batch = sheet.with_others(batch)
        return batch if self.rows is None else add_row_mask(batch, ROW_MASK, sheet.count, self.rows, sheet.destination)

    def _token_keys(self, made: Collection[str]) -> list[Any]:
        rules = self._rules
        return [
            IDS,
            *made,
            *self._followers,
            *(key for key in self._per_token if key not in rules),
        ]

    def _reading_rules(self, made: Collection[str]) -> dict[Any, Any]:
        """The rules that would have given the padded batch."""
        options = {option.name: getattr(self, option.name) for option in fields(WidthOptions)}
        followers = dict.fromkeys(self._token_keys(made), _FOLLOWS)
        return {**self._rules, **followers, IDS: Pad(mask=MASK, **options)}

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> Cuttable:
        return self._open_with(batch, like, self._reading_rules([LABELS]))

    def _open_with(self, batch: Any, like: Mapping[Any, Any] | None, rules: dict[Any, Any]) -> OpenedRows:
        return OpenedRows(batch, Settings(rules), like, None if self.rows is None else ROW_MASK)


def carried_attention(sheet: Sheet, ids: Track) -> Track | None:
    """The tokenizer's mask beside the ids, if the samples have one."""
    if MASK not in sheet:
        return None
    mask = sheet.tokens(MASK, 0, ids, kinds="biuf")
    return ids.but(mask.beside(ids), fill=0, field=mask.field)


def attention_mask(ids: Track, carried: Track | None, padding: Padding) -> Array:
    """In the ids' dtype, on their `compute`."""
    return padding.mask(ids.field, ids.compute, ids.dtype) if carried is None else carried.padded(padding)


def warn_if_unscored(track: Track, labels: Array, ignore_index: int) -> None:
    compute = track.compute
    with compute.scope():
        unscored = not compute.accelerator and compute.can_read(labels) and not compute.xp.any(labels != ignore_index)
    if unscored:
        warnings.warn(
            "this batch has no label to score, so its mean loss is NaN. Prompts may fill all that truncation left.",
            stacklevel=6,
        )
