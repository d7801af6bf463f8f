"""What the text recipes share."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from .._arrays.arrangement import Extent
from .._arrays.sequences import beside, filled_like
from .._backends import Array
from .._base.dtypes import holds_integer
from .._base.errors import CollateError
from .._base.offsets import Ints
from .._base.options import choice, integer
from .._batches.media import open_with_media
from .._batches.opening import open_batch
from .._batches.view import BatchView
from .._collator.batcher import Batcher
from .._collator.planner import add_row_mask
from .._columns.column import Column
from .._rules import Pad, Rule
from .._rules.arrays import ArrayRule
from .._rules.media import media_tokens
from .._rules.packed import check_token_options, padded_options
from .._rules.pad import PadRule, WidthOptions
from .._rules.protocol import Place
from .._rules.settings import Settings, as_rules, freeze_rules, require_filler
from .fields import OwnFields, SampleReader
from .media import MediaFields
from .tokens import read_per_token, tokens_in, write_rule

if TYPE_CHECKING:
    from .._native._core import Table

IDS, MASK, LABELS, ROW_MASK = "input_ids", "attention_mask", "labels", "row_mask"

# What tokenizers give for each token. Other per-token fields say so with Pad(like="input_ids").
_PER_TOKEN = ("token_type_ids", "position_ids", "special_tokens_mask", "mm_token_type_ids")
FOLLOWS = Pad(like=IDS)


@dataclass(frozen=True, repr=False, eq=False)
class TextRecipe(WidthOptions, Batcher):
    pad_id: int
    rules: Mapping[Any, Any] | None = field(default=None, kw_only=True)

    _reads: ClassVar[tuple[str, ...]] = ()  # the keys that the recipe itself takes from samples
    _also_reads: ClassVar[tuple[str, ...]] = ()  # and those that may have a rule, with which they stay in the batch
    _per_token: ClassVar[tuple[str, ...]] = _PER_TOKEN
    _leaders: ClassVar[tuple[str, ...]] = (IDS, LABELS)  # the fields that per-token ones may be like
    _built: ClassVar[tuple[str, ...]] = (IDS, MASK)  # what takes no rule, beside what it reads
    _bare: ClassVar[str | None] = IDS  # the key of a sample that is no mapping
    _followers: ClassVar[dict[Any, Pad]]  # the per-token fields that the user gave a rule
    _reader: ClassVar[SampleReader]
    _media: ClassVar[dict[Any, int | None]]  # the placeholder of each field with that rule
    _ids_rules: ClassVar[dict[str, PadRule]]  # by the ids' dtype, which their mask has too

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.rules, Mapping | None):
            raise CollateError(f"rules must be a dict of the other fields' rules, but is {self.rules!r}.")
        self._set(pad_id=integer("pad_id", self.pad_id), rules=freeze_rules(self.rules))
        choice("side", self.side, "right", "left")
        self._normalize_width()
        rules = as_rules(self.rules or {})
        followers = {key: each for key, each in padded_options(rules).items() if each.like in self._leaders}
        for key, options in followers.items():
            check_token_options(key, options)
        for key in (*self._built, *self._reads):
            if key in rules and not (key != IDS and isinstance(rules[key], Rule) and rules[key].drops):
                raise CollateError(f"{type(self).__name__} builds this field itself.\nGive it no rule.", path=(key,))
        if self.rows is not None and getattr(self, "pack", None) is None:
            require_filler(rules)
        media = media_tokens(rules)
        if self.pad_id in media.values():
            raise CollateError(
                f"pad_id {self.pad_id} is also a Media's token_id, so padding would count as placeholders."
            )
        own = [key for key in (*self._reads, *self._per_token, *self._also_reads) if key not in rules]
        own += [*followers, *media]
        widths = {option.name: getattr(self, option.name) for option in dataclasses.fields(WidthOptions)}
        self._set(
            _followers=followers,
            _media=media,
            _reader=SampleReader(own, rules, self._bare, self.backend, self.device),
            _ids_rules={
                dtype: leading(Pad(self.pad_id, mask=MASK, mask_dtype=dtype, **widths)) for dtype in ("int32", "int64")
            },
        )

    def _normalize_integers(self, **least: int | None) -> None:
        """Check the options that are integers, or None."""
        for name, bound in least.items():
            if getattr(self, name) is not None or self.__dataclass_fields__[name].default is not None:
                self._set(**{name: integer(name, getattr(self, name), bound)})

    def _checked(self, ids: Column) -> Column:
        """The ids, if their dtype holds the options that are written among them."""
        for name in ("ignore_index", "decoder_start_id", "mask_id", "first_position"):
            value = getattr(self, name, None)
            room = 2**30 if name == "first_position" else 0  # for the positions after it
            if value is not None and not holds_integer(ids.dtype, value + room):
                raise CollateError(f"the ids' dtype, {ids.dtype}, cannot hold {name}={value}.\nChoose a smaller one.")
        return ids

    def _like_ids(self, options: Pad) -> PadRule:
        return following(options, self._ids_rules["int64"])

    def _per_token_options(self) -> dict[Any, Pad]:
        """The per-token fields that come along with the ids, by a rule or without one."""
        known = [key for key in self._per_token if key not in self._reader.rules and key not in self._reads]
        return dict.fromkeys(known, FOLLOWS) | self._followers

    def _read_followers(
        self, fields: OwnFields, rules: Mapping[Any, ArrayRule], ids: Column, labels: Column | None = None
    ) -> dict[Any, Column]:
        """The other per-token fields. Those like the labels follow `labels`, where these have their own length."""
        columns = {}
        for key, rule in rules.items():
            if key in fields.own or key in self._followers:
                leader = labels if labels is not None and rule.options.like == LABELS else ids
                columns[key] = filled_like(read_per_token(fields, key, rule, leader), leader, rule.fill)
        return columns

    def _like_labels(self) -> list[Any]:
        return [key for key, options in self._followers.items() if options.like == LABELS]

    def _pad_ids(self, ids: Column, attention: Column | None) -> tuple[Array, Array, Extent]:
        """The ids, their mask and their extent. The mask is the tokenizer's, if the samples carry that."""
        if attention is None:
            values, mask, extent = write_rule(self._ids_rules[ids.dtype], ids)
        else:
            values, extent = write_rule(self._unmasked_ids_rule, ids)
            (mask,) = write_rule(self._mask_rule, attention.replace(output=ids.output), extent)
        return values, mask, extent

    @cached_property
    def _unmasked_ids_rule(self) -> PadRule:
        return self._ids_rules["int64"].placed(Place(carried=True))

    @cached_property
    def _mask_rule(self) -> PadRule:
        return self._like_ids(FOLLOWS)

    def _read_media(self, fields: OwnFields, ids: Column | None, owners: Ints | None = None) -> MediaFields | None:
        if not self._media:
            return None
        media = MediaFields(self._media, fields)
        if ids is not None:
            media.count_placeholders(ids, owners)
        return media

    def _finish(self, batch: dict[Any, Any], fields: OwnFields, media: MediaFields | None, copies: int = 1) -> Any:
        """A padded batch with all else that it holds. It has `copies` rows for each sample."""
        batch = fields.with_others(batch)
        if self.rows is not None:
            batch = add_row_mask(ROW_MASK, self.rows, fields.destination.output(), batch, fields.samples)
        return batch if media is None else media.add_to_padded(batch, row_owners(fields, copies), batch.get(IDS))

    def _token_keys(self, made: Collection[str]) -> list[Any]:
        return [IDS, *made, *self._followers, *(key for key in self._per_token if key not in self._reader.rules)]

    @property
    def _made(self) -> Collection[str]:
        """The per-token fields that the recipe itself lays out like the ids."""
        return [LABELS]

    @cached_property
    def _reading_rules(self) -> dict[Any, Any]:
        """The rules that read the padded batch back."""
        made = self._made
        fills = {key: options.fill for key, options in self._followers.items()}
        fills |= {LABELS: getattr(self, "ignore_index", 0)} if LABELS in made else {}
        followers = {key: self._like_ids(Pad(fills.get(key, 0), like=IDS)) for key in self._token_keys(made)}
        return {**self._reader.rules, **followers, IDS: self._ids_rules["int64"]}

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        return open_with_media(batch, self._media, lambda rest: self._open_tokens(rest, like))

    def _open_tokens(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        return self._open_with(batch, like, self._reading_rules)

    def _open_with(self, batch: Any, like: Mapping[Any, Any] | None, rules: dict[Any, Any]) -> BatchView:
        return open_batch(batch, Settings(rules), like, None if self.rows is None else ROW_MASK)


def row_owners(fields: OwnFields, copies: int) -> Ints:
    """The sample in each row of a padded batch. Filler rows have the number of samples."""
    return np.tile(np.minimum(np.arange(fields.root.row_count), len(fields.samples)), copies)


def leading(options: Pad) -> PadRule:
    """A rule that also gives its extent, for the fields that follow it."""
    rule = PadRule(options)
    return rule.placed(Place(followers=[rule]))


def following(options: Pad, leader: PadRule) -> PadRule:
    return PadRule(options).placed(Place(leader=leader))


def carried_attention(fields: OwnFields, ids: Column) -> Column | None:
    """The tokenizer's mask beside the ids. None if the samples have none, or one that holds only ones.

    A sample without it is all real.
    """
    field = fields.own.get(MASK)
    if field is None or not field.present:
        return None
    mask = tokens_in(field, ids, "biuf")
    return None if mask.table and is_all_ones(mask.table) else beside(filled_like(mask, ids, 1), ids)


def is_all_ones(table: Table) -> bool:
    return table.within(0, 2)
