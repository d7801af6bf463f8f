"""Documents with their labels, and the edits that keep every per-token field in step."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from .._backends import Array
from .._base.errors import CollateError, located
from .._base.offsets import Ints, interleaved, offsets_of
from .._base.warn import warn
from .._columns.field import Field
from .._columns.reading import read
from .._layouts.batch_array import host_integers
from .._layouts.sequences import Sequences
from .._layouts.stack.write import STACKING
from .boundaries import Boundaries
from .fields import RecipeCall, holds_values, required
from .kept import truncated_samples
from .keys import ASSISTANT, COMPLETION, LABELS
from .scoring import warn_if_unanswered
from .text import carried_attention
from .tokens import read_tokens, tokens_in

PROMPT_LENGTH = "prompt_length"
LABEL_SOURCES = (LABELS, COMPLETION, PROMPT_LENGTH)


class Documents(RecipeCall):
    """One call of a `CausalLM`. Its methods are the steps that edit the tokens, and keep all per-token fields in step.

    All its columns have the same lengths. A sequence is a sample or, once `owners` is set, one of its documents.
    """

    ids: Sequences
    labels: Sequences  # on the `compute` of the ids, as `attention` is
    ignore_index: int
    attention: Sequences | None = None  # the tokenizer's mask, unless that holds only ones
    answers: Sequences | None = None  # a chat's `assistant_masks`, as they were read
    others: Mapping[Any, Sequences] = MappingProxyType({})
    owners: Ints | None = None  # each sequence's sample
    must_score: Ints | None = None  # the samples for which a lack of labels is worth a warning
    had_padding = False  # whether `cut_apart` left tokens out
    is_rotary = False  # whether the samples bring positions on three axes

    def read_attention(self) -> None:
        self.attention = carried_attention(self, self.ids)

    def read_labels(self) -> None:
        self.labels = read_tokens(self, LABELS, self.ids).converted_like(self.ids)

    def score_completions(self) -> None:
        """Hide the labels that `completion_mask` does not mark."""
        self._score_only(read_tokens(self, COMPLETION, self.ids, "biuf").converted_like(self.ids).cells)

    def hide_prompts(self) -> None:
        """Hide the first `prompt_length` labels of each sample."""
        lengths = self.ids.lengths
        prompts = _prompt_lengths(self.own_field(PROMPT_LENGTH), lengths)
        self._warn_if_prompts_count_padding(prompts)
        scored = np.array([False, True] * len(lengths)).repeat(interleaved(prompts, lengths - prompts))
        self._score_only(self.ids.compute.from_host(scored))

    def refuse_label_sources(self) -> None:
        """The step for samples with several fields that say what to score."""
        first, second, *_ = [key for key in LABEL_SOURCES if key in self.own]
        raise CollateError(
            f"{first!r} and {second!r} both say what to score.\n"
            "Give only labels, with ignore_index where either scores nothing. If one says it all, Drop() the other.",
            sample=self.first_with(second),
            path=(second,),
        )

    def score_answers(self) -> None:
        """Hide the labels that a chat's `assistant_masks` does not mark."""
        if ASSISTANT in self.own or holds_values(ASSISTANT, self.values):
            self.answers = tokens_in(required(self.peek(ASSISTANT)), self.ids, "biuf")
            self._score_only(self.answers.converted_like(self.ids).cells)
            self.must_score = np.arange(self.count)  # a template may have marked nothing

    def hide_padding(self) -> None:
        """Hide the labels where the tokenizer's mask is 0."""
        if self.attention is not None:
            self._score_only(self.attention.cells)

    def _warn_if_prompts_count_padding(self, prompts: Ints) -> None:
        attention = self.attention
        if attention is None or attention.compute.accelerator or not attention.compute.can_read(attention.cells):
            return
        if not attention.on_host()[offsets_of(attention.lengths)[:-1][prompts > 0]].all():
            warn(
                "prompt_length counts from the start of input_ids, and so counts the padding that some samples begin "
                "with. Tokenize without padding, or say which tokens to score by completion_mask."
            )

    def _score_only(self, scored: Array) -> None:
        """Ignore the labels where `scored` is 0 or False."""
        labels, compute = self.labels, self.labels.compute
        with compute.scope():
            cells = compute.xp.where(compute.astype(scored, "bool"), labels.cells, self.ignore_index)
        self.labels = labels.with_cells(cells)

    def _edit(self, edit: Callable[[Sequences], Sequences]) -> None:
        same = self.labels is self.ids
        self.ids = edit(self.ids)
        self.labels = self.ids if same else edit(self.labels)
        self.others = {key: edit(column) for key, column in self.others.items()}

    def cut_apart(self, found: Boundaries) -> None:
        """Leave out what is not real, and make each document a sequence of its own."""
        is_real, is_first, _ = found
        before = offsets_of(is_real.astype(np.int64))
        ends = before[offsets_of(self.ids.lengths)]
        inner = before[np.flatnonzero(is_first)]
        lengths = np.diff(np.sort(np.concatenate([ends, inner])))
        edges = np.flatnonzero(np.diff(is_real, prepend=False, append=False))
        starts, sizes = edges[::2].copy(), edges[1::2] - edges[::2]
        self._edit(lambda column: column.splice(starts, sizes, lengths))
        self.attention, self.had_padding = None, not is_real.all()
        if len(inner):
            counts = 1 + np.bincount(np.searchsorted(ends, inner) - 1, None, len(ends) - 1)
            self.owners = np.repeat(np.arange(len(counts)), counts)
            self._renumber(list(map(self.ids.field.sample_index, self.owners.tolist())))

    def _renumber(self, samples: list[int]) -> None:
        """Tell the columns each sequence's sample, for their errors to name."""
        self._edit(lambda column: column.replace(field=column.field.with_values([0] * len(samples), samples)))

    def put_together(self) -> None:
        """Make each sample one sequence again."""
        assert self.owners is not None
        lengths = np.bincount(self.owners, self.ids.lengths).astype(np.int64)
        self._edit(lambda column: column.with_cells(column.cells, lengths))
        self._renumber(list(self.sample_indices or range(len(lengths))))
        self.owners = None

    def _require_unpadded(self) -> None:
        attention, self.attention = self.attention, None
        if attention is not None and attention.compute.has_values:
            hidden = attention.compute.to_host(attention.cells) == 0
            if hidden.any():
                raise attention.field.error(
                    attention.sample_of(hidden),
                    "it holds a 0, so the sample is padded already, and eos_id needs its real end.\n"
                    "Tokenize without padding.",
                )

    def end_with(self, eos_id: int, fills: Mapping[Any, Any]) -> None:
        """Add the end token where it lacks. The other fields get their fills there."""
        self._require_unpadded()
        if self.answers is not None:
            warn_if_unanswered(self.answers)
        ids, lengths = self.ids, self.ids.lengths
        offsets, lacks = offsets_of(lengths), lengths == 0
        filled = ~lacks
        lacks[filled] = ids.compute.to_host(ids.pick(offsets[1:][filled] - 1, lengths).cells) != eos_id
        # Each document is itself, and then one cell of fill or none.
        edit = (interleaved(offsets[:-1], offsets[-1]), interleaved(lengths, lacks), lengths + lacks)
        self.ids = ids.splice(*edit, eos_id)
        self.labels = self.ids if self.labels is ids else self.labels.splice(*edit, eos_id)
        self.others = {key: column.splice(*edit, fills[key]) for key, column in self.others.items()}

    def shift(self, like_labels: Collection[Any]) -> None:
        """Inputs lose their last token and labels their first, as do the fields that are like the labels."""
        lengths = np.maximum(self.ids.lengths - 1, 0)
        starts = offsets_of(self.ids.lengths)[:-1]
        self._cut(starts, starts + 1, lengths, like_labels)

    def truncate(self, limit: int, from_left: bool) -> None:
        _, starts, lengths = truncated_samples(self.ids.lengths, limit, from_left)
        self._cut(starts, starts, lengths, ())

    def _cut(self, input_starts: Ints, label_starts: Ints, lengths: Ints, like_labels: Collection[Any]) -> None:
        ids, inputs, targets = self.ids, (input_starts, lengths, lengths), (label_starts, lengths, lengths)
        self.labels = self.labels.splice(*targets)
        self.ids = ids.splice(*inputs)
        self.attention = self.attention and self.attention.splice(*inputs)
        self.others = {
            key: each.splice(*(targets if key in like_labels else inputs)) for key, each in self.others.items()
        }

    def ignore_first_labels(self, starts: Ints, lengths: Ints) -> None:
        """Hide the label at each piece's start, which the model would predict from the document before."""
        labels, firsts = self.labels, starts[lengths > 0]
        self.labels = labels.with_cells(labels.compute.with_value_at(labels.cells, firsts, self.ignore_index))


def _prompt_lengths(field: Field, lengths: Ints) -> Ints:
    with located(field.path):
        column = read(field).on_compute()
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
