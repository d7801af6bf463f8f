"""Seq2Seq: batches for an encoder and a decoder."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._arrays.batch_array import ALL, BatchArray, sample_axes
from .._arrays.padding import require_truncate
from .._arrays.sequences import lengths_of, on_compute, pick, splice, with_cells
from .._backends import Array, Backend
from .._backends.compiler import uncompiled
from .._base.errors import CollateError
from .._base.offsets import offsets_of
from .._base.options import integer
from .._base.value import arguments_of
from .._batches.view import BatchView
from .._columns.column import Column
from .._columns.field import as_samples
from .._rules import Pad
from .._rules.pad import PadRule
from .._rules.protocol import BatchedField, Place
from .._views.masks import last_true
from .._views.padded import PaddedView
from .scoring import longer_than, warn_if_unscored
from .text import IDS, LABELS, MASK, TextRecipe, carried_attention, following
from .tokens import read_tokens, write_rule

DECODER_IDS = "decoder_input_ids"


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
    _rules: ClassVar[dict[Any, PadRule]]  # of the per-token fields beside the ids and the labels
    _labels_rule: ClassVar[PadRule]

    @uncompiled
    def __post_init__(self) -> None:
        if not isinstance(self.source, str) or self.source == LABELS:
            raise CollateError(f"source must be the key of the encoder's input, but is {self.source!r}.")
        if self.source != IDS:
            self._set(_reads=(LABELS,), _per_token=(), _leaders=(LABELS,), _built=(), _bare=None)
        super().__post_init__()
        self._normalize_integers(decoder_start_id=None, ignore_index=None, label_length=0, max_label_length=0)
        self._reader.source = self.source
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

    def _collate(self, samples: Any) -> Any:
        fields = self._reader.open(as_samples(samples), self.rows)
        batch, ids, extent = {}, None, None
        if self.source == IDS:
            ids = self._checked(read_tokens(fields, IDS))
            batch[IDS], batch[MASK], extent = self._pad_ids(ids, carried_attention(fields, ids))
        elif self.source not in fields.values:
            fields.field(self.source)  # raises
        media, like_labels = self._read_media(fields, ids), self._like_labels()
        labels = self._checked(read_tokens(fields, LABELS)) if LABELS in fields or like_labels else None
        leader = ids or labels
        others = {} if leader is None else self._read_followers(fields, self._rules, leader, labels)
        label_extent = extent
        if labels is not None:
            if self.source != IDS and self.decoder_start_id is not None:
                labels, others = _without_start(labels, others, self.decoder_start_id)
            name, lengths = "max_label_length" if self.label_length is None else "label_length", lengths_of(labels)
            require_truncate(labels.field, lengths, self._labels_rule.spec.widths[0], self.truncate, name)
            padded, label_extent = write_rule(self._labels_rule, on_compute(labels))
            cut = longer_than(lengths, padded.shape[1]) if self.truncate else None
            warn_if_unscored(labels.compute, padded, self.ignore_index, False, cut)
            batch[LABELS] = labels.deliver(padded)
            if self.decoder_start_id is not None:
                batch[DECODER_IDS] = labels.deliver(self._decoder_ids(labels.compute, padded))
        for key, column in others.items():
            (batch[key],) = write_rule(self._rules[key], column, label_extent if key in like_labels else extent)
        return self._finish(batch, fields, media)

    def _decoder_ids(self, compute: Backend, labels: Array) -> Array:
        """The labels moved right, behind the start id."""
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
        return self._reading_rules if self.source == IDS else self._reader.rules

    @cached_property
    def _label_reading_rules(self) -> dict[Any, Any]:
        fills = {key: self._followers[key].fill for key in self._like_labels()}
        fills |= {} if self.decoder_start_id is None else {DECODER_IDS: self.pad_id}
        rules = {key: PadRule(Pad(fill, like=LABELS)) for key, fill in fills.items()}
        return self._source_rules | rules | {LABELS: self._labels_rule}

    def _open_tokens(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        has_labels = isinstance(batch, Mapping) and LABELS in batch
        return self._open_with(batch, like, self._label_reading_rules if has_labels else self._source_rules)

    def _after_join(self, batch: Any) -> Any:
        """The last label of a row that filled its batch may now have a place among the decoder's inputs."""
        if self.decoder_start_id is None or type(batch) is not dict or not {LABELS, DECODER_IDS} <= batch.keys():
            return batch
        labels = BatchArray(batch[LABELS])
        if not labels.dtype.startswith("int"):
            raise CollateError(f"expected integers, but found {labels.dtype}.", path=(LABELS,))
        return batch | {DECODER_IDS: labels.deliver(self._decoder_ids(labels.compute, labels.array))}


def _without_start(labels: Column, others: dict[Any, Column], start_id: int) -> tuple[Column, dict[Any, Column]]:
    labels, lengths = with_cells(labels), lengths_of(labels)
    starts, begins_so = offsets_of(lengths)[:-1], lengths > 0
    begins_so[lengths > 0] = labels.compute.to_host(pick(labels, starts[lengths > 0], lengths).flat) == start_id
    edit = (starts + begins_so, lengths - begins_so, lengths - begins_so)
    return splice(labels, *edit), {key: splice(column, *edit) for key, column in others.items()}


class _LabelsRule(PadRule):
    def view(self, field: BatchedField) -> PaddedView:
        """The batch has no mask of its labels. After the last scored one, nothing reaches the loss."""
        labels = BatchArray(field.value)
        sample_axes((0,), labels.shape)
        lengths = last_true(labels.host() != self.fill)
        return PaddedView(field.value, {}, self.spec, self.fill, given_lengths=lengths)
