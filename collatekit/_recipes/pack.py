"""Pack: several samples in each row, so that no compute is spent on padding."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from .._backends.torch_compile import uncompiled
from .._base.errors import CollateError
from .._base.options import integer
from .._base.row_counts import RowCounts
from .._batches.token_batches import open_packed
from .._batches.view import BatchView
from .._collator.base import DictCollator, takes_own_code
from .._columns.sources import as_samples
from .._layouts.packed.rule import PackedRule, check_token_options, padded_options
from .._layouts.pad.rule import Pad
from .._layouts.positions import Positions, cut_to, in_one_axis
from .._layouts.settings import as_rules, freeze_rules
from .._planning.pieces import Overflow, Packer, PackStrategy, Plan, checked_packer
from .._streams.pack_stream import PackStream
from .feeds import PackFeed
from .fields import OwnKeys, RecipeCall, RecipePlanner, RecipeStep, steps_that_apply
from .media.rule import media_keys, media_tokens
from .media.view import open_with_media
from .media.write import MediaFields
from .tokens import read_per_token, write_all

_OVERFLOW_FIX = "Raise the length, or choose overflow='truncate' or overflow='split'."


@takes_own_code
@dataclass(frozen=True, repr=False, eq=False)
class Pack(DictCollator):
    """Packs samples into rows of one length. It is called, unbatches and splits like a `Collator`.

    Args:
        length: The tokens in a row.
        rules: The fields with a `Pad` rule are packed in step; by default that is `input_ids`. Other fields keep
            one entry for each sample. Where one field is packed, a sample may be just that sequence.
        strategy: As in [`plan_packs`][collatekit.plan_packs], or `"wrap"`, which lays the samples end to end and cuts
            wherever a row ends.
        overflow: What becomes of a sample longer than a row: an `"error"`, `"truncate"` its end, or `"split"` it.
        max_segments: The most samples in a row.
        align: Start each sample at a multiple of this, with padding before it.
        segment_ids: The key of each token's segment: from 1 in each row, and 0 on padding.
        positions: The key of each token's position: from 0 in each segment, and 0 on padding.
        sample_index: The key of each token's sample. Padding has the number of samples.
        rows: The exact number of packed rows; those left over are empty. Of several, such as `[8, 16, 32]`, a batch
            takes the least that holds its packed rows. A stream takes one number.
        backend: As in `Collator`.
        device: As in `Collator`.

    Examples:
        >>> batch = ck.Pack(6)([[5, 6], [7, 8, 9]])
        >>> batch["input_ids"].tolist(), batch["segment_ids"].tolist()
        ([[7, 8, 9, 5, 6, 0]], [[1, 1, 1, 2, 2, 0]])
    """

    length: int
    rules: Mapping[Any, Any] | None = None
    _: KW_ONLY
    strategy: PackStrategy = "best_fit"
    overflow: Overflow = "error"
    max_segments: int | None = None
    segment_ids: str = "segment_ids"
    positions: str = "positions"
    sample_index: str = "sample_index"
    align: int | None = None
    _packer: ClassVar[Packer]
    _media: ClassVar[dict[Any, int | None]]

    _packed: ClassVar[dict[Any, PackedRule]]
    _lead: ClassVar[Any]  # the key of the packed field that tells the lengths
    _own_keys: ClassVar[OwnKeys]
    _planner: ClassVar[RecipePlanner]

    @uncompiled
    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(length=integer("length", self.length, 1), rules=freeze_rules(self.rules))
        packer = checked_packer(self.length, self.strategy, self.overflow, self.max_segments, self.align, _OVERFLOW_FIX)
        self._set(_packer=packer, max_segments=packer.max_segments, align=self.align and packer.align)
        rules = as_rules({"input_ids": Pad()} if self.rules is None else self.rules)
        pads = padded_options(rules)
        if not pads:
            raise CollateError(f"rules must be a dict that gives each packed field a Pad(), but is {self.rules!r}.")
        for key, options in pads.items():
            check_token_options(key, options)
        required = [key for key, options in pads.items() if not options.optional]
        if not required:
            raise CollateError("every packed field is optional.\nOne must be in every sample, to tell its length.")
        marks = {"segment_ids": self.segment_ids, "positions": self.positions, "sample_index": self.sample_index}
        keys = [self.segment_ids, self.sample_index, self.positions, *pads]
        if not all(isinstance(key, str) for key in marks.values()) or len(set(keys)) < len(keys):
            raise CollateError(f"segment_ids, positions and sample_index need keys of their own, but all are {keys}.")
        lead = required[0]
        shape, media = (self.length, packer.align, packer.wraps), media_tokens(rules)
        packed = {key: PackedRule(each, *shape, marks if key == lead else None) for key, each in pads.items()}
        own = [*packed, *media]
        own_keys = OwnKeys(own, rules, lead if len(packed) == 1 else None, own)
        self._set(_packed=packed, _lead=lead, _own_keys=own_keys, _media=media)
        self._set(_planner=RecipePlanner(own_keys, self._steps, self, ()))

    @property
    def _optional_keys(self) -> Collection[Any]:
        return media_keys(self._media)

    @property
    def _costs_sum(self) -> bool:
        return True

    @property
    def _sample_row_counts(self) -> RowCounts:
        return ()

    def _count_positions(self, samples: Sequence[Any]) -> dict[Any, Positions]:
        others, lengths_of = self._planner.count_positions(samples)
        tokens = lengths_of(self._lead)
        if self.overflow == "truncate" and not self._packer.wraps:
            tokens = cut_to(tokens, self.length)
        return others | {self._lead: in_one_axis(tokens)}

    def _collate(self, samples: Any, plan: Plan | None = None, sample_indices: Sequence[int] | None = None) -> Any:
        return self._planner.run(as_samples(samples), sample_indices, plan).batch

    def _steps(self, keys: Collection[Any], own: Collection[Any], others: list[RecipeStep]) -> list[RecipeStep]:
        """Declare the plan. `others` are the steps of the fields that are not packed."""
        return [self._pack, *others, RecipeCall.add_other_fields, *steps_that_apply((self._media, self._add_media))]

    def _pack(self, call: RecipeCall) -> None:
        """Choose the rows, unless a stream has done so, and write the packed fields."""
        lead = call.ids = read_per_token(call, self._lead, self._packed[self._lead])
        columns = {
            key: lead if key == self._lead else read_per_token(call, key, rule, lead)
            for key, rule in self._packed.items()
        }
        call.layout = self._packer.plan(lead.lengths, lead.field, self._row_counts, None, call.given)
        values, marks = write_all(self._packed, columns, call.layout)
        call.made = values | marks

    def _add_media(self, call: RecipeCall) -> None:
        media = MediaFields(self._media, call)
        media.count_placeholders(call.ids)
        media.add_to_packed(call.batch, call.ids, call.layout)

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        keys, rule = list(dict.fromkeys([self._lead, *self._packed])), self._packed[self._lead]
        return open_with_media(
            batch, self._media, lambda rest: open_packed(rest, keys, rule, self._own_keys.rules, like)
        )

    def stream(
        self, samples: Iterable[Any], *, rank: int = 0, world_size: int = 1, source_state: bool = False, epoch: int = 0
    ) -> PackStream:
        """Return an iterator of batches of `rows` rows, from any iterable, in bounded memory.

        It looks about four steps ahead. Each step holds the sample that has waited longest, and the last
        ones may have empty rows. `state_dict()` saves its position. `load_state_dict(state)` resumes a new stream,
        which is given the same source from its start.

        Args:
            samples: The source. Every rank is given the same one.
            rank: This process, from 0.
            world_size: The number of processes. Each token goes to one, and all get equally many batches.
            source_state: Save and load the source's own state, and so read little of it again.
            epoch: With `seed` and a sample's number in the source, it decides the draws of that sample's `edit`.

        Examples:
            >>> [batch["input_ids"].tolist() for batch in ck.Pack(4, rows=1).stream([[1, 2, 3], [4, 5], [6]])]
            [[[1, 2, 3, 6]], [[4, 5, 0, 0]]]
        """
        required = [key for key, rule in self._packed.items() if not rule.optional]
        feed = PackFeed(self, self._packer, Pack._collate, list(self._packed), required, list(self._media), epoch)
        return PackStream(feed, samples, rank, world_size, source_state)
