"""Seq2Seq: batches for an encoder and a decoder."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._backends import Array, Backend
from .._backends.torch_compile import uncompiled
from .._base.errors import CollateError
from .._base.offsets import Ints, offsets_of
from .._base.options import arguments_of, integer
from .._batches.view import BatchView
from .._collator.base import takes_own_code
from .._layouts.batch_array import ALL, BatchArray, sample_axes
from .._layouts.pad.rule import Pad, PadRule
from .._layouts.pad.view import PaddedView, last_true
from .._layouts.pad.write import require_truncate
from .._layouts.positions import Positions, cut_to, in_one_axis
from .._layouts.rule import Place, Sibling
from .._layouts.sequences import Sequences
from .fields import RecipeCall
from .keys import IDS, LABELS, MASK
from .scoring import longer_than, warn_if_unscored
from .text import TextRecipe, carried_attention, following
from .tokens import write_rule

DECODER_IDS = "decoder_input_ids"


@takes_own_code
@dataclass(frozen=True, repr=False, eq=False)
class Seq2Seq(TextRecipe):
    """Batches for an encoder-decoder model, from mappings with `input_ids` and, for training, `labels`.

    It takes `side` and the width options of `pad`, a `Collator`'s `backend`, `device` and `rows`, and `rules` for
    the other fields. Labels share `multiple_of` and `truncate`. They are always padded on the right, since
    a decoder starts at the left.

    Args:
        pad_id: The fill of the ids.
        decoder_start_id: Add `decoder_input_ids`: the labels moved right, behind this id.
        ignore_index: The label that is not scored.
        label_length: The labels' exact width.
        max_label_length: The labels' greatest width.
        source: The key of the encoder's input. With another, such as `"input_features"`, that field is left to `rules`,
            and labels that begin with `decoder_start_id` lose that token, since the shift puts it back.

    Examples:
        >>> batch = ck.Seq2Seq(0, decoder_start_id=9)([{"input_ids": [1, 2], "labels": [3, 4]}])
        >>> batch["labels"].tolist(), batch["decoder_input_ids"].tolist()
        ([[3, 4]], [[9, 3]])
    """

    _: KW_ONLY
    decoder_start_id: int | None = None
    ignore_index: int = -100
    label_length: int | None = None
    max_label_length: int | None = None
    source: str = IDS

    _reads = (IDS, MASK, LABELS)
    _rules: ClassVar[dict[Any, PadRule]]  # of the per-token fields other than the ids and the labels
    _labels_rule: ClassVar[PadRule]

    @uncompiled
    def __post_init__(self) -> None:
        if not isinstance(self.source, str) or self.source == LABELS:
            raise CollateError(f"source must be the key of the encoder's input, but is {self.source!r}.")
        if self.source != IDS:
            self._set(_reads=(LABELS,), _per_token=(), _leaders=(LABELS,), _built=(), _bare=None)
        super().__post_init__()
        self._normalize_integers(decoder_start_id=None, ignore_index=None, label_length=0, max_label_length=0)
        self._own_keys.source = self.source
        if self.source != IDS:  # else the ids' rule checks it
            integer("pad_id", self.pad_id, -(2**31), 2**31 - 1)
        if self.source != IDS and (given := arguments_of(self).keys() & {"side", "length", "max_length", "buckets"}):
            raise CollateError(
                f"{', '.join(sorted(given))} would be for input_ids.\nGive that to the rule of {self.source!r}."
            )
        multiple_of = self.multiple_of if self.label_length is None else None
        widths = {"length": self.label_length, "max_length": self.max_label_length, "multiple_of": multiple_of}
        labels = _LabelsRule(Pad(self.ignore_index, truncate=self.truncate, **widths))  # type: ignore[arg-type]
        labels = labels.placed(Place(followers=[labels]))
        rules = {
            key: following(options, labels) if options.like == LABELS else self._like_ids(options)
            for key, options in self._per_token_options().items()
        }
        self._set(_labels_rule=labels, _rules=rules)

    def _count_tokens(self, lengths_of: Callable[[str], Ints]) -> dict[str, Positions]:
        labels = cut_to(lengths_of(LABELS), self._labels_rule.spec.widths[0].limit)
        return super()._count_tokens(lengths_of) | {LABELS: in_one_axis(labels)}

    def _write_tokens(self, call: RecipeCall) -> None:
        batch, ids, labels, extent = call.made, None, None, None
        if self.source == IDS:
            ids = call.ids = self._read_ids(call)
            batch[IDS], batch[MASK], extent = self._pad_ids(ids, carried_attention(call, ids))
        elif self.source not in call.keys:
            call.own_field(self.source)  # raises
        self._read_media(call)
        if (like_labels := self._like_labels()) or LABELS in call.own:
            labels = self._read_ids(call, LABELS)
        leader = ids or labels
        others = {} if leader is None else self._read_followers(call, self._rules, leader, labels)
        label_extent = extent
        if labels is not None:
            if self.source != IDS and self.decoder_start_id is not None:
                labels, others = _without_start(labels, others, self.decoder_start_id)
            name, lengths = "max_label_length" if self.label_length is None else "label_length", labels.lengths
            require_truncate(labels.field, lengths, self._labels_rule.spec.widths[0], self.truncate, name)
            padded, label_extent = write_rule(self._labels_rule, labels.on_compute())
            warn_if_unscored(labels.compute, padded, self.ignore_index, False, longer_than(lengths, padded.shape[1]))
            batch[LABELS] = labels.deliver(padded)
            if self._makes_decoder_ids:
                batch[DECODER_IDS] = labels.deliver(self._decoder_ids(labels.compute, padded))
        for key, column in others.items():
            (batch[key],) = write_rule(self._rules[key], column, label_extent if key in like_labels else extent)

    @property
    def _makes_decoder_ids(self) -> bool:
        """Whether the recipe adds `decoder_input_ids`. It does not if the samples bring their own, with a rule."""
        return self.decoder_start_id is not None and DECODER_IDS not in self._followers

    def _decoder_ids(self, compute: Backend, labels: Array) -> Array:
        """Return the labels moved right, behind the start id."""
        rows, width = labels.shape
        start = compute.integers(
            np.full((rows, min(width, 1)), self.decoder_start_id), None, compute.dtype_name(labels.dtype)
        )
        earlier = compute.slice(labels, (ALL, slice(0, max(width - 1, 0))))
        with compute.scope():
            return compute.concat([start, compute.xp.where(earlier == self.ignore_index, self.pad_id, earlier)], 1)

    @property
    def _made(self) -> Collection[str]:
        return []

    @property
    def _source_rules(self) -> dict[Any, Any]:
        return self._reading_rules if self.source == IDS else self._own_keys.rules

    @cached_property
    def _label_reading_rules(self) -> dict[Any, Any]:
        fills = {key: self._followers[key].fill for key in self._like_labels()}
        if self._makes_decoder_ids:
            fills[DECODER_IDS] = self.pad_id
        rules = {key: PadRule(Pad(fill, like=LABELS)) for key, fill in fills.items()}
        return self._source_rules | rules | {LABELS: self._labels_rule}

    def _open_tokens(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        if isinstance(batch, Mapping) and LABELS in batch:
            return self._open_with(batch, like, self._label_reading_rules)
        return self._open_with(batch, like, self._source_rules)

    def _after_join(self, batch: Any) -> Any:
        """Make the decoder's inputs again, since a wider batch has room for the last label of a row that was full."""
        if not self._makes_decoder_ids or type(batch) is not dict or not {LABELS, DECODER_IDS} <= batch.keys():
            return batch
        labels = BatchArray(batch[LABELS])
        if not labels.dtype.startswith("int"):
            raise CollateError(f"expected integers, but found {labels.dtype}.", path=(LABELS,))
        return batch | {DECODER_IDS: labels.deliver(self._decoder_ids(labels.compute, labels.array))}


def _without_start(
    labels: Sequences, others: dict[Any, Sequences], start_id: int
) -> tuple[Sequences, dict[Any, Sequences]]:
    """Return the labels and the other columns without their first token, where the label is `start_id`."""
    lengths = labels.lengths
    starts, has_start = offsets_of(lengths)[:-1], lengths > 0
    has_start[lengths > 0] = labels.compute.to_host(labels.pick(starts[lengths > 0], lengths).cells) == start_id
    edit = (starts + has_start, lengths - has_start, lengths - has_start)
    return labels.splice(*edit), {key: column.splice(*edit) for key, column in others.items()}


class _LabelsRule(PadRule):
    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> PaddedView:
        """Return a view that ends each row at its last scored label, since the batch has no mask of its labels."""
        labels = BatchArray(value)
        sample_axes((0,), labels.shape)
        lengths = last_true(labels.host() != self.fill)
        return PaddedView(value, {}, self.spec, self.fill, given_lengths=lengths)
