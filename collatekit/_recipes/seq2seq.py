"""Seq2Seq: batches for an encoder and a decoder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from .._arrays.batch_array import BatchArray
from .._arrays.padding import require_truncate
from .._collator.batcher import Cuttable
from .._collator.collator import OpenedRows
from .._rules import Pad
from .._views.padded import extent
from .text import IDS, LABELS, MASK, TextRecipe, attention_mask, carried_attention, warn_if_unscored

DECODER_IDS = "decoder_input_ids"
_LABEL_LENGTHS = "collatekit: label lengths"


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
    """

    _: KW_ONLY
    decoder_start_id: int | None = None
    ignore_index: int = -100
    label_length: int | None = None
    max_label_length: int | None = None

    _reads = (IDS, MASK, LABELS)
    _label_rule: ClassVar[Pad]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalize_integers(decoder_start_id=None, ignore_index=None, label_length=0, max_label_length=0)
        multiple_of = self.multiple_of if self.label_length is None else None
        widths = {
            "length": self.label_length,
            "max_length": self.max_label_length,
            "multiple_of": multiple_of,
        }
        self._set(_label_rule=Pad(lengths=_LABEL_LENGTHS, truncate=self.truncate, **widths))  # type: ignore[arg-type]

    def _collate(self, samples: Any) -> Any:
        sheet = self._sheet(samples)
        ids = sheet.tokens(IDS, self.pad_id)
        padding = label_padding = self._padding(ids)
        mask = attention_mask(ids, carried_attention(sheet, ids), padding)
        batch, labels = {IDS: ids.deliver(ids.padded(padding)), MASK: ids.deliver(mask)}, None
        if LABELS in sheet or self._like_labels():
            labels = sheet.tokens(LABELS, self.ignore_index)
            (limits,) = self._label_rule._spec.widths
            name = "max_label_length" if self.label_length is None else "label_length"
            require_truncate(labels.field, labels.lengths, limits, self.truncate, name)
            label_padding = self._padding(labels, self._label_rule._spec)
            padded = labels.padded(label_padding)
            warn_if_unscored(labels, padded, self.ignore_index)
            batch[LABELS] = labels.deliver(padded)
            if self.decoder_start_id is not None:
                compute, xp, width = labels.compute, labels.compute.xp, label_padding.widths[0]
                start = compute.integers(np.full((padded.shape[0], 1), self.decoder_start_id))
                with compute.scope():
                    moved = compute.concat([start, xp.where(padded == self.ignore_index, self.pad_id, padded)], 1)
                batch[DECODER_IDS] = labels.deliver(
                    compute.compact(compute.slice(moved, (slice(None), slice(0, width))))
                )
        for key, track in self._follower_tracks(sheet, ids, labels).items():
            batch[key] = track.deliver(track.padded(label_padding if key in self._like_labels() else padding))
        return self._finish(batch, sheet)

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> Cuttable:
        rules = self._reading_rules([])
        if not isinstance(batch, Mapping) or LABELS not in batch:
            return self._open_with(batch, like, rules)
        # The batch has no mask of its labels. After the last scored one, nothing reaches the loss.
        lengths = extent(BatchArray(batch[LABELS]).host() != self.ignore_index)
        made = [] if self.decoder_start_id is None else [DECODER_IDS]
        rules |= dict.fromkeys([*made, *self._like_labels()], Pad(like=LABELS))
        rules[LABELS] = self._label_rule
        return _WithoutLengths(self._open_with({**batch, _LABEL_LENGTHS: lengths}, like, rules))


class _WithoutLengths:
    def __init__(self, opened: OpenedRows) -> None:
        self._opened, self.count, self.samples, self.real = opened, opened.count, opened.samples, opened.real

    def part(self, rows: Sequence[int], trim: bool) -> Any:
        part = self._opened.part(rows, trim)
        del part[_LABEL_LENGTHS]
        return part
