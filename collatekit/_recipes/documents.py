"""Documents with their labels, and the edits that keep every per-token field in step."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .._arrays.batch_array import host_integers
from .._arrays.sequences import beside, cells_beside, holding, lengths_of, on_compute, pick, with_cells
from .._arrays.stacking import STACKING
from .._backends import Array
from .._base.errors import CollateError, located
from .._base.offsets import Ints, offsets_of, runs
from .._columns.column import Column
from .._columns.field import Field
from .._columns.reading import read
from .fields import OwnFields
from .text import IDS, LABELS, carried_attention
from .tokens import read_tokens

LABEL_SOURCES = (LABELS, "completion_mask", "prompt_length")


class Documents:
    """Columns of sequences that all have the same lengths. `labels` and `attention` lie on the `compute` of `ids`."""

    def __init__(self, fields: OwnFields, ignore_index: int) -> None:
        self.ids = self.labels = read_tokens(fields, IDS)
        self.ignore_index = ignore_index
        self.attention = carried_attention(fields, self.ids)
        self.others: dict[Any, Column] = {}
        sources = [key for key in LABEL_SOURCES if key in fields]
        if len(sources) > 1:
            raise CollateError(
                f"{sources[0]!r} and {sources[1]!r} both say what to score.\nKeep one, and Drop() the other in rules=.",
                sample=fields.first_with(sources[1]),
                path=(sources[1],),
            )
        if sources:
            self._read_labels(fields, sources[0])
        if self.attention is not None:
            self.attention = with_cells(self.attention)
            self._score_only(self.attention.flat)

    def _read_labels(self, fields: OwnFields, key: str) -> None:
        ids, lengths = self.ids, lengths_of(self.ids)
        if key == LABELS:
            self.labels = beside(read_tokens(fields, key, ids), ids)
        elif key == "completion_mask":
            self._score_only(cells_beside(read_tokens(fields, key, ids, kinds="biuf"), ids))
        else:
            prompts = _prompt_lengths(fields.field(key), lengths)
            sizes = np.stack([prompts, lengths - prompts], axis=1).ravel()
            self._score_only(ids.compute.from_host(np.repeat([False, True] * len(lengths), sizes)))

    def _score_only(self, scored: Array) -> None:
        """Ignore the labels where `scored` is 0 or False."""
        labels = with_cells(self.labels)
        if self.labels is self.ids:
            self.ids = labels
        compute = labels.compute
        with compute.scope():
            self.labels = holding(
                labels, compute.xp.where(compute.astype(scored, "bool"), labels.flat, self.ignore_index)
            )

    def require_unpadded(self) -> None:
        attention, self.attention = self.attention, None
        if attention is not None and attention.compute.has_values:
            hidden = attention.compute.to_host(attention.flat) == 0
            if hidden.any():
                raise attention.field.error(
                    int(np.searchsorted(offsets_of(lengths_of(attention)), hidden.argmax(), side="right")) - 1,
                    "it holds a 0, so the sample is padded already, and eos_id, flatten and pack need its real end.\n"
                    "Tokenize without padding.",
                )

    def end_with(self, eos_id: int, fills: Mapping[Any, Any]) -> None:
        """Add the end token where it lacks. The other fields get their fills there."""
        ids, lengths = with_cells(self.ids), lengths_of(self.ids)
        offsets = offsets_of(lengths)
        lacks = np.ones(len(lengths), bool)
        ends = offsets[1:][lengths > 0] - 1
        lacks[lengths > 0] = ids.compute.to_host(pick(ids, ends, lengths).flat) != eos_id
        lengths = lengths + lacks
        index = runs(offsets[:-1], lengths)
        index[offsets_of(lengths)[1:][lacks] - 1] = offsets[-1]
        same = self.labels is self.ids
        self.ids = pick(ids, index, lengths, eos_id)
        self.labels = self.ids if same else pick(self.labels, index, lengths, eos_id)
        self.others = {key: pick(column, index, lengths, fills[key]) for key, column in self.others.items()}

    def shift(self, like_labels: Collection[Any]) -> None:
        """Inputs lose their last token and labels their first, as do the fields that are like the labels."""
        lengths = np.maximum(lengths_of(self.ids) - 1, 0)
        inputs = runs(offsets_of(lengths_of(self.ids))[:-1], lengths)
        self._pick(inputs, inputs + 1, lengths, like_labels)

    def truncate(self, limit: int, from_left: bool) -> None:
        lengths, offsets = np.minimum(lengths_of(self.ids), limit), offsets_of(lengths_of(self.ids))
        index = runs(offsets[1:] - lengths if from_left else offsets[:-1], lengths)
        self._pick(index, index, lengths, ())

    def _pick(self, inputs: Ints, targets: Ints, lengths: Ints, like_labels: Collection[Any]) -> None:
        ids = with_cells(self.ids)
        self.labels = pick(ids if self.labels is self.ids else self.labels, targets, lengths)
        self.ids = pick(ids, inputs, lengths)
        self.attention = self.attention and pick(self.attention, inputs, lengths)
        self.others = {
            key: pick(column, targets if key in like_labels else inputs, lengths) for key, column in self.others.items()
        }

    def ignore_first_labels(self) -> None:
        """The model would predict them from the document before."""
        lengths = lengths_of(self.ids)
        offsets = offsets_of(lengths)
        later = np.ones(offsets[-1], bool)
        later[offsets[:-1][lengths > 0]] = False
        self._score_only(self.ids.compute.from_host(later))


def _prompt_lengths(field: Field, lengths: Ints) -> Ints:
    with located(field.path):
        column = on_compute(read(field))
        prompts = host_integers(STACKING.write(column)[0], "prompt_length")[: len(lengths)]
    if prompts.ndim != 1:
        raise field.error(0, f"shape {prompts.shape[1:]}, but expected one number.")
    if (prompts > lengths).any():
        row = int((prompts > lengths).argmax())
        raise field.error(
            row,
            f"the prompt has {prompts[row]} tokens, but the whole sample has {lengths[row]}.\n"
            "input_ids must hold the prompt and its completion.",
        )
    return prompts
