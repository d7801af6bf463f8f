"""Samples by column, for the recipes and Pack, which build some fields themselves."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays.fill import is_scalar
from .._arrays.padding import require_lengths
from .._base.dtypes import info
from .._base.errors import CollateError, located, spell_rule
from .._base.offsets import offsets_of, runs
from .._columns.column import Column
from .._columns.field import Destination, Field
from .._columns.reading import read
from .._rules import Pad
from .._rules.settings import Settings
from .._tree import kind_of
from .classify import mismatch
from .records import columns_of, require_optional
from .tracks import Track
from .walk import Walk


class Sheet:
    """One call's samples by column. The caller takes its `own` keys, and a collator's walk the others."""

    def __init__(
        self,
        samples: Sequence[Any],
        destination: Destination,
        own: Collection[Any],
        rules: Mapping[Any, Any],
        rows: int,
        bare: Any = None,
        numbers: Sequence[int] | None = None,
    ) -> None:
        """A sample that is no mapping is the value of the key `bare`."""
        self.destination, self.count = destination, len(samples)
        self._root = root = Field(samples, destination, (), numbers)
        if len(root.present) < len(samples):
            slot = next(at for at, each in enumerate(samples) if each is None)
            raise root.error(slot, "found None, but expected a sample.\nLeave it out.")
        mappings = {kind_of(cls) == "mapping" for cls in root.types}
        if len(mappings) > 1:
            first = isinstance(samples[0], Mapping)
            raise mismatch(root, next(at for at, each in enumerate(samples) if isinstance(each, Mapping) != first))
        if mappings == {False} and bare is None:
            raise root.error(0, f"found {type(samples[0]).__name__}, but expected a mapping with {list(own)[:3]}.")
        columns, lacking = columns_of(root) if mappings == {True} else ({bare: samples}, {})
        self.keys, self._lacking = list(columns), lacking
        self._own = {key: Field(columns.pop(key), destination, (key,), numbers) for key in own if key in columns}
        destination.spell = lambda path, rule: _spell(path, rule, bare)
        walk = Walk(Settings(), rows)
        self._others = walk.record(root, {}, columns, lacking, {k: v for k, v in rules.items() if k not in own})
        destination.follow([*self._own.values(), *walk.arrays])

    def __contains__(self, key: Any) -> bool:
        return key in self._own

    def first_with(self, key: Any) -> int | None:
        return next(iter(self._own[key].slots), None)

    def field(self, key: Any, rule: Pad | None = None) -> Field:
        optional = rule is not None and rule.optional
        if key not in self._own:
            if not optional:
                raise CollateError(f"no sample has this field; the fields are {self.keys[:20]}.", path=(key,))
            return Field([None] * self.count, self.destination, (key,))
        field = self._own[key]
        if key in self._lacking and rule is not None:
            require_optional(field, self._lacking[key], rule)
        if not optional and len(field.present) < self.count:
            slot = next(at for at, value in enumerate(field.values) if value is None)
            raise field.error(slot, "the field is missing or None.\nEvery sample needs it.")
        return field

    def tokens(self, key: Any, fill: int = 0, like: Track | None = None, kinds: str = "iu") -> Track:
        """A field of token ids or flags, in the default integer dtype."""
        field = self.field(key)
        if str in field.types:
            slot = list(map(type, field.values)).index(str)
            raise field.error(slot, "found text, but expected token ids.\nTokenize it first.")
        with located(field.path):
            column = read(field)
            if info(column.dtype).kind not in kinds:
                raise field.error(_first_not_integer(field), f"expected integers, but found {column.dtype}.")
            if set(map(len, column.shapes)) - {1}:
                odd = next(at for at, shape in enumerate(column.shapes) if len(shape) != 1)
                raise field.error(
                    column.slots[odd],
                    f"shape {tuple(column.shapes[odd])}, but expected one sequence of tokens.\n"
                    "If a tokenizer added a batch axis, take [0].",
                )
            column.convert(column.output.default_dtype("i"))
        return self._track(column, fill, like)

    def ruled(self, key: Any, rule: Pad, like: Track | None = None) -> Track:
        """A per-token field with a Pad rule. A sample that lacks it gets the fill for each token."""
        with located((key,)):
            return self._track(rule._column(self.field(key, rule), rule.fill), rule.fill, like)

    def _track(self, column: Column, fill: Any, like: Track | None) -> Track:
        track = Track.of(column, fill)
        if like is None:
            return track
        require_lengths(column, track.lengths, like.lengths, repr(like.field.path[0]))  # type: ignore[index]
        if len(column.field.present) == self.count:
            return track
        index = runs(offsets_of(track.lengths)[:-1], like.lengths)
        index[np.repeat(track.lengths == 0, like.lengths)] = track.cells.shape[0]
        return track.pick(index, like.lengths, filled=True)

    def with_others(self, batch: dict[Any, Any]) -> dict[Any, Any]:
        others = self._others.build()
        for key in others:
            if key in batch:
                raise CollateError(
                    "the batch needs this key for a field of its own.\nRename the samples' field, or Drop() it.",
                    path=(key,),
                )
        return batch | others


def _spell(path: tuple[Any, ...], rule: str, leader: Any) -> str:
    if rule == "Pad()" and len(path) == 1 and leader is not None:
        rule = f"Pad(like={'labels' if str(path[0]).startswith(('decoder', 'label')) else leader!r})"
    return f"rules={spell_rule(path, rule).removeprefix('Collator(')[:-1]}"


def _first_not_integer(field: Field) -> int:
    for slot in field.slots:
        column = read(Field([field.values[slot]], Destination()))
        if info(column.dtype).kind not in "iu":
            return slot
    return 0


def check_token_rule(key: Any, rule: Pad) -> None:
    """A per-token field takes its layout from the batch's tokens."""
    extra = sorted(set(rule._arguments()) - {"fill", "dtype", "shape", "optional", "like"})
    if extra or not is_scalar(rule.fill):
        raise CollateError(
            f"a per-token field is laid out with the tokens, so its Pad takes no {', '.join(extra) or 'array fill'}.\n"
            "It takes a scalar fill, dtype=, shape=, like= and optional=.",
            path=(key,),
        )
