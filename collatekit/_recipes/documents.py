"""Documents with their labels, and the edits that keep every per-token field in step."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from .._arrays.batch_array import host_integers
from .._arrays.sequences import beside, cells_beside, holding, lengths_of, on_compute, pick, splice, with_cells
from .._arrays.stacking import STACKING
from .._backends import Array
from .._base.errors import CollateError, located
from .._base.offsets import Ints, interleaved, offsets_of
from .._columns.column import Column
from .._columns.field import Field
from .._columns.reading import read
from .boundaries import Boundaries
from .fields import OwnFields, required
from .kept import Stretches
from .text import LABELS, carried_attention
from .tokens import read_tokens, tokens_in

COMPLETION, ASSISTANT = "completion_mask", "assistant_masks"
LABEL_SOURCES = (LABELS, COMPLETION, "prompt_length")


class Documents:
    """Columns of sequences that all have the same lengths. `labels` and `attention` lie on the `compute` of `ids`.

    A sequence is a sample or, once `owners` is set, one of the documents of that sample.
    """

    def __init__(self, fields: OwnFields, ids: Column, ignore_index: int, is_chat: bool) -> None:
        self.ids = self.labels = ids
        self.ignore_index = ignore_index
        self.attention = carried_attention(fields, self.ids)
        self.others: dict[Any, Column] = {}
        self.owners: Ints | None = None
        self.flags: dict[str, Column] = {}  # the samples' masks that say what to score
        if not fields.own.keys().isdisjoint(LABEL_SOURCES):
            self._read_labels(fields)
        if is_chat:
            self.flags[ASSISTANT] = tokens_in(required(fields.peek(ASSISTANT)), ids, "biuf")
        self.unmasked_labels = self.labels
        for flags in self.flags.values():
            self._score_only(cells_beside(flags, ids))
        if self.attention is not None:
            self.attention = with_cells(self.attention)
            self._score_only(self.attention.flat)

    def _read_labels(self, fields: OwnFields) -> None:
        key, *more = [key for key in LABEL_SOURCES if key in fields]
        if more:
            raise CollateError(
                f"{key!r} and {more[0]!r} both say what to score.\n"
                "Give only labels, with ignore_index where either scores nothing. "
                "If one says it all, Drop() the other.",
                sample=fields.first_with(more[0]),
                path=(more[0],),
            )
        ids, lengths = self.ids, lengths_of(self.ids)
        if key == LABELS:
            self.labels = beside(read_tokens(fields, key, ids), ids)
        elif key == COMPLETION:
            self.flags[key] = read_tokens(fields, key, ids, kinds="biuf")
        else:
            prompts = _prompt_lengths(fields.field(key), lengths)
            scored = np.array([False, True] * len(lengths)).repeat(interleaved(prompts, lengths - prompts))
            self._score_only(ids.compute.from_host(scored))

    def _label_cells(self) -> Column:
        labels = with_cells(self.labels)
        if self.labels is self.ids:  # so that they are joined only once
            self.ids = labels
        return labels

    def _score_only(self, scored: Array) -> None:
        """Ignore the labels where `scored` is 0 or False."""
        labels = self._label_cells()
        compute = labels.compute
        with compute.scope():
            self.labels = holding(
                labels, compute.xp.where(compute.astype(scored, "bool"), labels.flat, self.ignore_index)
            )

    def _edit(self, edit: Callable[[Column], Column]) -> None:
        same = self.labels is self.ids
        self.ids = edit(self.ids)
        self.labels = self.ids if same else edit(self.labels)
        self.others = {key: edit(column) for key, column in self.others.items()}

    def cut_apart(self, found: Boundaries) -> None:
        """Leave out what is not real, and make each document a sequence of its own."""
        is_real, is_first, _ = found
        before = offsets_of(is_real.astype(np.int64))
        ends = before[offsets_of(lengths_of(self.ids))]
        inner = before[np.flatnonzero(is_first)]
        lengths = np.diff(np.sort(np.concatenate([ends, inner])))
        edges = np.flatnonzero(np.diff(is_real, prepend=False, append=False))
        starts, sizes = edges[::2].copy(), edges[1::2] - edges[::2]
        self._edit(lambda column: splice(column, starts, sizes, lengths))
        self.attention = None
        if len(inner):
            counts = 1 + np.bincount(np.searchsorted(ends, inner) - 1, None, len(ends) - 1)
            self.owners = np.repeat(np.arange(len(counts)), counts)
            self._renumber(list(map(self.ids.field.sample_index, self.owners.tolist())))

    def _renumber(self, samples: list[int]) -> None:
        """So that an error names a sequence's sample."""
        self._edit(lambda column: column.replace(field=column.field.with_values([0] * len(samples), samples)))

    def put_together(self, root: Field) -> None:
        """Make each sample one sequence again."""
        assert self.owners is not None
        lengths = np.bincount(self.owners, lengths_of(self.ids)).astype(np.int64)
        self._edit(lambda column: holding(column, column.flat, lengths))
        self._renumber(list(map(root.sample_index, range(len(lengths)))))
        self.owners = None

    def require_unpadded(self) -> None:
        attention, self.attention = self.attention, None
        if attention is not None and attention.compute.has_values:
            hidden = attention.compute.to_host(attention.flat) == 0
            if hidden.any():
                raise attention.field.error(
                    int(np.searchsorted(offsets_of(lengths_of(attention)), hidden.argmax(), side="right")) - 1,
                    "it holds a 0, so the sample is padded already, and eos_id needs its real end.\n"
                    "Tokenize without padding.",
                )

    def end_with(self, eos_id: int, fills: Mapping[Any, Any]) -> None:
        """Add the end token where it lacks. The other fields get their fills there."""
        ids, lengths = with_cells(self.ids), lengths_of(self.ids)
        offsets = offsets_of(lengths)
        lacks, filled = lengths == 0, lengths > 0
        lacks[filled] = ids.compute.to_host(pick(ids, offsets[1:][filled] - 1, lengths).flat) != eos_id
        # Each document is itself, and then one cell of fill or none.
        edit = (interleaved(offsets[:-1], offsets[-1]), interleaved(lengths, lacks), lengths + lacks)
        same = self.labels is self.ids
        self.ids = splice(ids, *edit, eos_id)
        self.labels = self.ids if same else splice(self.labels, *edit, eos_id)
        self.others = {key: splice(column, *edit, fills[key]) for key, column in self.others.items()}

    def shift(self, like_labels: Collection[Any]) -> None:
        """Inputs lose their last token and labels their first, as do the fields that are like the labels."""
        lengths = np.maximum(lengths_of(self.ids) - 1, 0)
        starts = offsets_of(lengths_of(self.ids))[:-1]
        self._cut(starts, starts + 1, lengths, like_labels)

    def truncate(self, limit: int, from_left: bool) -> None:
        lengths, offsets = np.minimum(lengths_of(self.ids), limit), offsets_of(lengths_of(self.ids))
        starts = offsets[1:] - lengths if from_left else offsets[:-1]
        self._cut(starts, starts, lengths, ())

    def _cut(self, input_starts: Ints, label_starts: Ints, lengths: Ints, like_labels: Collection[Any]) -> None:
        ids, inputs, targets = with_cells(self.ids), (input_starts, lengths, lengths), (label_starts, lengths, lengths)
        self.labels = splice(ids if self.labels is self.ids else self.labels, *targets)
        self.ids = splice(ids, *inputs)
        self.attention = self.attention and splice(self.attention, *inputs)
        self.others = {
            key: splice(each, *(targets if key in like_labels else inputs)) for key, each in self.others.items()
        }

    def ignore_labels_at(self, pieces: Stretches) -> None:
        """At each piece's start, where the model would predict them from the document before."""
        labels, firsts = self._label_cells(), pieces.start[pieces.length > 0]
        self.labels = holding(labels, labels.compute.with_value_at(labels.flat, firsts, self.ignore_index))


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
