"""Documents with their labels, and the edits that keep every per-token field in step."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from .._arrays.batch_array import host_integers
from .._arrays.stacking import stack_column
from .._backends import Array
from .._base.errors import CollateError, located
from .._base.offsets import Ints, offsets_of, runs
from .._collator.sheet import Sheet
from .._collator.tracks import Track
from .._columns.reading import read
from .text import IDS, LABELS, carried_attention

LABEL_SOURCES = (LABELS, "completion_mask", "prompt_length")


class Documents:
    """`labels` and `attention` lie on the `compute` of `ids`."""

    def __init__(self, sheet: Sheet, pad_id: int, ignore_index: int) -> None:
        self.ids = ids = sheet.tokens(IDS, pad_id)
        self.labels = ids.but(ids.cells, fill=ignore_index)
        self.attention = carried_attention(sheet, ids)
        self.others: dict[Any, Track] = {}
        sources = [key for key in LABEL_SOURCES if key in sheet]
        if len(sources) > 1:
            raise CollateError(
                f"{sources[0]!r} and {sources[1]!r} both say what to score.\nKeep one, and Drop() the other in rules=.",
                sample=sheet.first_with(sources[1]),
                path=(sources[1],),
            )
        if LABELS in sheet:
            self.labels = self.labels.but(sheet.tokens(LABELS, like=ids).beside(ids))
        elif "completion_mask" in sheet:
            self._score_only(sheet.tokens("completion_mask", like=ids, kinds="biuf").beside(ids))
        elif "prompt_length" in sheet:
            prompts = np.repeat(_prompt_lengths(sheet, ids.lengths), ids.lengths)
            self._score_only(ids.compute.from_host(runs(0, ids.lengths) >= prompts))
        if self.attention is not None:
            self._score_only(self.attention.cells)

    def _score_only(self, scored: Array) -> None:
        """Ignore the labels where `scored` is 0 or False."""
        compute, labels = self.ids.compute, self.labels
        with compute.scope():
            self.labels = labels.but(compute.xp.where(compute.astype(scored, "bool"), labels.cells, labels.fill))

    def require_unpadded(self) -> None:
        attention, self.attention = self.attention, None
        if attention is not None and attention.compute.has_values:
            hidden = attention.compute.to_host(attention.cells) == 0
            if hidden.any():
                raise attention.field.error(
                    int(np.searchsorted(offsets_of(attention.lengths), hidden.argmax(), side="right")) - 1,
                    "it holds a 0, so the sample is padded already, and eos_id, flatten and pack need its real end.\n"
                    "Tokenize without padding.",
                )

    def end_with(self, eos_id: int) -> None:
        ids, offsets = self.ids, offsets_of(self.ids.lengths)
        lacks = np.ones(len(ids.lengths), bool)
        ends = offsets[1:][ids.lengths > 0] - 1
        lacks[ids.lengths > 0] = ids.compute.to_host(ids.pick(ends, ids.lengths).cells) != eos_id
        index = np.insert(np.arange(offsets[-1]), offsets[1:][lacks], offsets[-1])
        lengths = ids.lengths + lacks
        self.ids, self.labels = (
            track.but(track.but(track.cells, fill=eos_id).pick(index, lengths, filled=True).cells, lengths=lengths)
            for track in (ids, self.labels)
        )
        self.others = {key: track.pick(index, lengths, filled=True) for key, track in self.others.items()}

    def shift(self, like_labels: Collection[Any]) -> None:
        """Inputs lose their last token and labels their first, as do the fields that are like the labels."""
        lengths = np.maximum(self.ids.lengths - 1, 0)
        inputs = runs(offsets_of(self.ids.lengths)[:-1], lengths)
        self._pick(inputs, inputs + 1, lengths, like_labels)

    def truncate(self, limit: int, from_left: bool) -> None:
        lengths, offsets = np.minimum(self.ids.lengths, limit), offsets_of(self.ids.lengths)
        index = runs(offsets[1:] - lengths if from_left else offsets[:-1], lengths)
        self._pick(index, index, lengths, ())

    def _pick(self, inputs: Ints, targets: Ints, lengths: Ints, like_labels: Collection[Any]) -> None:
        self.ids, self.labels = self.ids.pick(inputs, lengths), self.labels.pick(targets, lengths)
        self.attention = self.attention and self.attention.pick(inputs, lengths)
        self.others = {
            key: track.pick(targets if key in like_labels else inputs, lengths) for key, track in self.others.items()
        }

    def ignore_first_labels(self) -> None:
        """The model would predict them from the document before."""
        offsets = offsets_of(self.ids.lengths)
        later = np.ones(offsets[-1], bool)
        later[offsets[:-1][self.ids.lengths > 0]] = False
        self._score_only(self.ids.compute.from_host(later))


def _prompt_lengths(sheet: Sheet, lengths: Ints) -> Ints:
    field = sheet.field("prompt_length")
    with located(field.path):
        column = read(field)
        column.output = column.compute
        prompts = host_integers(stack_column(column, len(lengths)), "prompt_length")
    if prompts.ndim != 1:
        raise field.error(0, f"shape {prompts.shape[1:]}, but expected one number.")
    if (prompts > lengths).any():
        slot = int((prompts > lengths).argmax())
        raise field.error(
            slot,
            f"the prompt has {prompts[slot]} tokens, but the whole sample has {lengths[slot]}.\n"
            "input_ids must hold the prompt and its completion.",
        )
    return prompts
