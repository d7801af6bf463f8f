"""The base class of the text recipes: reading token ids, padding them, and reading the batch back."""

# Annotations are not postponed here, since a subclass's __init__ would look up the fields' types in its own module.

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from .._backends import Array
from .._base.dtypes import holds_integer
from .._base.errors import CollateError
from .._base.offsets import Ints
from .._base.options import choice, integer
from .._base.warn import warn
from .._batches.opening import open_batch
from .._batches.view import BatchView
from .._collator.base import DictCollator
from .._collator.planner import add_row_mask
from .._columns.sources import as_samples
from .._layouts.arrangement import Extent
from .._layouts.array_rule import ArrayRule
from .._layouts.packed.rule import check_token_options, padded_options
from .._layouts.pad.rule import Pad, PadRule
from .._layouts.positions import Positions, cut_to, in_one_axis
from .._layouts.rule import Place, Rule
from .._layouts.sequences import Sequences
from .._layouts.settings import Settings, as_rules, freeze_rules, require_filler
from .._layouts.width import WidthOptions
from .._tree import DICT
from .advice import is_per_token
from .fields import OwnKeys, RecipeCall, RecipePlanner, RecipeStep, holds_values, steps_that_apply
from .keys import IDS, LABELS, MASK, ROW_MASK
from .media.rule import media_keys, media_tokens
from .media.view import open_with_media
from .media.write import MediaFields
from .tokens import read_per_token, tokens_in, write_rule

# What tokenizers give for each token. Other per-token fields say so with Pad(like="input_ids").
_PER_TOKEN = ("token_type_ids", "position_ids", "special_tokens_mask", "mm_token_type_ids")
_MAY_BE_NONE = ("assistant_masks", "mm_token_type_ids")  # in every sample, and are then left a list
FOLLOWS = Pad(like=IDS)


@dataclass(frozen=True, repr=False, eq=False)
class TextRecipe(WidthOptions, DictCollator):
    pad_id: int
    rules: Mapping[Any, Any] | None = field(default=None, kw_only=True)

    _reads: ClassVar[tuple[str, ...]] = ()  # the keys that the recipe itself takes from samples
    _also_reads: ClassVar[tuple[str, ...]] = ()  # and those that may have a rule, with which they stay in the batch
    _per_token: ClassVar[tuple[str, ...]] = _PER_TOKEN
    _leaders: ClassVar[tuple[str, ...]] = (IDS, LABELS)  # the fields that per-token ones may be like
    _built: ClassVar[tuple[str, ...]] = (IDS, MASK)  # the keys that take no rule, apart from those that it reads
    _rows_per_sample: ClassVar[int] = 1
    _bare: ClassVar[str | None] = IDS  # the key of a sample that is no mapping
    _followers: ClassVar[dict[Any, Pad]]  # the per-token fields that the user gave a rule
    _unaligned: ClassVar[dict[Any, Pad]]  # the tokenizer's per-token fields whose rule does not follow the ids
    _own_keys: ClassVar[OwnKeys]
    _planner: ClassVar[RecipePlanner]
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
        pads = padded_options(rules)
        followers = {key: each for key, each in pads.items() if each.like in self._leaders}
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
        conditions = {key: holds_values for key in _MAY_BE_NONE if key not in rules}
        own_keys = OwnKeys(own, rules, self._bare, self._leaders, conditions=conditions)
        self._set(
            _followers=followers,
            _unaligned={key: pads[key] for key in self._per_token if key in pads and pads[key].like is None},
            _media=media,
            _own_keys=own_keys,
            _planner=RecipePlanner(own_keys, self._steps, self, self._row_counts),
            _ids_rules={
                dtype: leading(Pad(self.pad_id, mask=MASK, mask_dtype=dtype, **widths)) for dtype in ("int32", "int64")
            },
        )

    def _normalize_integers(self, **least: int | None) -> None:
        """Check the options that are integers, or None."""
        for name, bound in least.items():
            if getattr(self, name) is not None or self.__dataclass_fields__[name].default is not None:
                self._set(**{name: integer(name, getattr(self, name), bound)})

    @property
    def _optional_keys(self) -> Collection[Any]:
        return media_keys(self._media)

    def _collate(self, samples: Any) -> Any:
        if type(samples) is not list or not samples:
            samples = as_samples(samples)
        return self._planner.run(samples).batch

    def _count_positions(self, samples: Sequence[Any]) -> dict[Any, Positions]:
        others, lengths_of = self._planner.count_positions(samples)
        return others | self._count_tokens(lengths_of)

    def _count_tokens(self, lengths_of: Callable[[str], Ints]) -> dict[str, Positions]:
        """Return the samples' sizes in its own fields, given a function from a key to the samples' lengths there."""
        return {IDS: in_one_axis(self._within_width(lengths_of(IDS)))}

    @property
    def _regroups_samples(self) -> bool:
        return self._costs_sum or self._rows_per_sample > 1 or bool(self._media)

    def _within_width(self, lengths: Ints) -> Ints:
        return cut_to(lengths, self._ids_rules["int64"].spec.widths[0].limit)

    def _steps(self, keys: Collection[Any], own: Collection[Any], others: list[RecipeStep]) -> list[RecipeStep]:
        """Declare the plan for samples with these keys. `others` are the steps of the fields that are not `own`."""
        return [self._write_tokens, *others, *self._last_steps()]

    def _write_tokens(self, call: Any) -> None:
        """The step that reads the recipe's own fields, and writes them into `call.made`."""
        raise NotImplementedError

    def _last_steps(self) -> list[RecipeStep]:
        """Return the steps that finish a padded batch."""
        return steps_that_apply(
            (True, RecipeCall.add_other_fields),
            (self._unaligned, self._warn_if_unaligned),
            (self.rows is not None, partial(add_row_mask, ROW_MASK, DICT)),
            (self._media, self._add_media),
        )

    def _read_ids(self, call: RecipeCall, key: str = IDS) -> Sequences:
        """Read a field of token ids, whose dtype must hold the options that are written among them."""
        ids = tokens_in(call.own_field(key))
        if ids.dtype in self._misfit_options:
            option = self._misfit_options[ids.dtype]
            raise CollateError(f"the ids' dtype, {ids.dtype}, cannot hold {option}.\nChoose a smaller one.")
        return ids

    @cached_property
    def _misfit_options(self) -> dict[str, str]:
        """For each dtype of ids, the first option that it cannot hold, if there is one."""
        rooms = {"first_position": 2**30, "mask_id": 0, "decoder_start_id": 0, "ignore_index": 0}  # for later positions
        return {
            dtype: f"{name}={value}"
            for name, room in rooms.items()
            for dtype in self._ids_rules
            if (value := getattr(self, name, None)) is not None and not holds_integer(dtype, value + room)
        }

    def _like_ids(self, options: Pad) -> PadRule:
        return following(options, self._ids_rules["int64"])

    def _per_token_options(self) -> dict[Any, Pad]:
        """Return the `Pad` options of the per-token fields that come with the ids, with a rule or without one."""
        known = [key for key in self._per_token if key not in self._own_keys.rules and key not in self._reads]
        return dict.fromkeys(known, FOLLOWS) | self._followers

    def _read_followers(
        self, call: RecipeCall, rules: Mapping[Any, ArrayRule], ids: Sequences, labels: Sequences | None = None
    ) -> dict[Any, Sequences]:
        """Read the other per-token fields. Those like the labels must match `labels`, if given, and not `ids`."""
        columns = {}
        for key, rule in rules.items():
            if key in call.own or key in self._followers:
                leader = labels if labels is not None and rule.options.like == LABELS else ids
                columns[key] = read_per_token(call, key, rule, leader).filled_like(leader, rule.fill)
        return columns

    def _like_labels(self) -> list[Any]:
        return [key for key, options in self._followers.items() if options.like == LABELS]

    def _pad_ids(self, ids: Sequences, attention: Sequences | None) -> tuple[Array, Array, Extent]:
        """Return the padded ids, their mask and their extent. The mask is the samples' own, if they carry one."""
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

    def _read_media(self, call: RecipeCall, owners: Ints | None = None) -> None:
        """Find the samples' `Media` fields, and count their placeholders in `call.ids`."""
        if self._media:
            call.media = MediaFields(self._media, call)
            if call.ids is not None:
                call.media.count_placeholders(call.ids, owners)

    def _add_media(self, call: RecipeCall) -> None:
        call.media.add_to_padded(call.batch, row_owners(call, self._rows_per_sample), call.ids, self.truncate)

    def _warn_if_unaligned(self, call: RecipeCall) -> None:
        """Warn where a `Pad` without like= has moved a tokenizer's field off its tokens."""
        batch, ids, leader = call.batch, call.ids, self._leaders[0]
        for key, options in self._unaligned.items():
            if ids is None or not is_per_token(call.values, key, leader):
                continue
            shape, lengths = tuple(batch[IDS].shape), ids.lengths
            is_moved = options.side != self.side and lengths.min() < shape[1]
            is_cut_apart = options.truncate != self.truncate and lengths.max() > shape[1]
            if is_moved or is_cut_apart or tuple(batch[key].shape[:2]) != shape:
                warn(f"{key!r} does not line up with the tokens, since its Pad has no like=. Add like={leader!r}.")

    def _others_in(self, batch: Any) -> list[Any]:
        """Return the batch's keys that have a per-token field's name, but were collated as ordinary lists."""
        if not isinstance(batch, Mapping):
            return []
        return [key for key in self._own_keys.conditions if type(batch.get(key)) is list]

    def _token_keys(self, made: Collection[str]) -> list[Any]:
        return [IDS, *made, *self._followers, *(key for key in self._per_token if key not in self._own_keys.rules)]

    @property
    def _made(self) -> Collection[str]:
        """The per-token fields that the recipe itself lays out like the ids."""
        return [LABELS]

    @cached_property
    def _reading_rules(self) -> dict[Any, Any]:
        """The rules that read the padded batch back."""
        made = self._made
        fills = {key: options.fill for key, options in self._followers.items()}
        if LABELS in made:
            fills[LABELS] = getattr(self, "ignore_index", 0)
        followers = {key: self._like_ids(Pad(fills.get(key, 0), like=IDS)) for key in self._token_keys(made)}
        return {**self._own_keys.rules, **followers, IDS: self._ids_rules["int64"]}

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        return open_with_media(batch, self._media, lambda rest: self._open_tokens(rest, like))

    def _open_tokens(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        return self._open_with(batch, like, self._reading_rules)

    def _open_with(self, batch: Any, like: Mapping[Any, Any] | None, rules: dict[Any, Any]) -> BatchView:
        if others := self._others_in(batch):
            rules = {key: rule for key, rule in rules.items() if key not in others}
        return open_batch(batch, Settings(rules), like, self._row_mask_key)

    @property
    def _row_mask_key(self) -> str | None:
        """The key of the mask that marks the real rows, if `rows` adds filler rows."""
        return None if self.rows is None else ROW_MASK


def row_owners(call: RecipeCall, copies: int) -> Ints:
    """Return the sample in each row of a padded batch. Filler rows have the number of samples."""
    return np.tile(np.minimum(np.arange(call.row_count), call.count), copies)


def leading(options: Pad) -> PadRule:
    """Return a padding rule that also outputs its extent, for the fields that follow it."""
    rule = PadRule(options)
    return rule.placed(Place(followers=[rule]))


def following(options: Pad, leader: PadRule) -> PadRule:
    """Return a padding rule that takes its width and side from `leader`."""
    return PadRule(options).placed(Place(leader=leader))


def carried_attention(call: RecipeCall, ids: Sequences) -> Sequences | None:
    """Return the samples' own `attention_mask`, or None if they have none or it holds only ones.

    A sample without one counts as all real tokens.
    """
    field = call.own.get(MASK)
    if field is None or not field.present:
        return None
    mask = tokens_in(field, ids, "biuf")
    return None if mask.table and mask.table.within(0, 2) else mask.filled_like(ids, 1).converted_like(ids)
