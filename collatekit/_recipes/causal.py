"""CausalLM: next-token batches, padded, flattened or packed."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._backends import Array, Backend
from .._backends.torch_compile import uncompiled
from .._base.errors import CollateError
from .._base.names import may_say_what_to_score
from .._base.offsets import Ints, round_up
from .._base.options import arguments_of, integer, optional_integer
from .._base.row_counts import RowCounts
from .._base.warn import warn
from .._batches.view import BatchView
from .._collator.base import takes_own_code
from .._layouts.array_rule import ArrayRule
from .._layouts.batch_array import BatchArray
from .._layouts.flattened.rule import FlattenedRule
from .._layouts.flattened.write import Flattening
from .._layouts.packed.rule import PackedRule
from .._layouts.packed.write import SEQ_IDX
from .._layouts.pad.rule import Pad
from .._layouts.pad.write import require_truncate
from .._layouts.positions import Positions, in_one_axis
from .._layouts.width import Width
from .._planning.pieces import Overflow, PackStrategy, Plan, check_choices, checked_packer
from .._streams.pack_stream import PackStream
from .advice import ONLY_CARRIED, is_per_token
from .boundaries import (
    check_stored_rows,
    find_boundaries,
    refuse_in_padded_form,
    require_no_hole,
    require_plain_positions,
)
from .documents import LABEL_SOURCES, PROMPT_LENGTH, Documents
from .feeds import EditedFeed
from .fields import RecipePlanner, RecipeStep, steps_that_apply
from .joined_forms import Flattened, Packed
from .keys import (
    ASSISTANT,
    BOUNDARY_KEYS,
    COMPLETION,
    IDS,
    LABELS,
    MASK,
    POSITIONS,
    SEGMENTS,
    SEQ_LENGTHS,
    boundary_keys,
)
from .rotary import AXES, axes_first, open_with_rotary, read_rotary
from .scoring import longer_than, warn_if_unscored
from .text import TextRecipe
from .tokens import write_all, write_rule

_PACK_MARKS = {"positions": POSITIONS, "segment_ids": "segment_ids", "sample_index": "sample_index"}


@takes_own_code
@dataclass(frozen=True, repr=False, eq=False)
class CausalLM(TextRecipe):
    """Batches for a decoder-only language model.

    A sample is a token sequence, or a mapping with `input_ids` and at most one of `labels`, `completion_mask`
    and `prompt_length`. A chat's `assistant_masks` may come with any of those, and a token is scored where all agree.
    It takes `side` and the width options of `pad`, a `Collator`'s `backend`, `device` and
    `rows`, and `rules` for the other fields.

    Args:
        pad_id: The fill of `input_ids`. It may equal `eos_id`.
        eos_id: Appended to each sample that does not end in it, and then always scored.
        shift: Inputs are all but the last token and labels all but the first. Leave it off for transformers'
            models, which shift by themselves.
        ignore_index: The label that is not scored.
        position_ids: Add positions that count real tokens only. Flattened and packed batches always have them.
        first_position: The position of a document's first token.
        flatten: One row of all documents, with flash attention's arguments, such as `cu_seq_lens_q`.
        seq_idx: With `flatten` or `pack`, add each token's document as int32, from 0 in each row. A packed row's
            padding counts as one more document, and `align`'s belongs to the document before it.
        pack: Pack the documents into rows of this length.
        strategy: With `pack`, as in `Pack`.
        overflow: With `pack`, as in `Pack`: what becomes of a sample that is too long after any `truncate`.
        max_segments: With `pack`, the most samples in a row.
        cu_seq_lens: With `pack`, add those arguments too, counted over all rows end to end.
        align: With `flatten` or `pack`, start each document at a multiple of this.

    Examples:
        >>> samples = [{"input_ids": [1, 2, 3], "prompt_length": 2}, {"input_ids": [4, 5], "prompt_length": 1}]
        >>> batch = ck.CausalLM(pad_id=0)(samples)
        >>> batch["input_ids"].tolist(), batch["labels"].tolist()
        ([[1, 2, 3], [4, 5, 0]], [[-100, -100, 3], [-100, 5, -100]])
    """

    _: KW_ONLY
    eos_id: int | None = None
    shift: bool = False
    ignore_index: int = -100
    position_ids: bool = False
    first_position: int = 0
    flatten: bool = False
    seq_idx: bool = False
    pack: int | None = None

    strategy: PackStrategy = "best_fit"
    overflow: Overflow = "error"
    max_segments: int | None = None
    cu_seq_lens: bool = False
    align: int | None = None
    _reads = (IDS, MASK, *LABEL_SOURCES)
    _also_reads = (ASSISTANT,)
    _editor: ClassVar[RecipePlanner]  # it only edits, for a stream to learn a sample's length
    _labels_rule: ClassVar[ArrayRule]
    _form: ClassVar[Flattened | Packed | None]  # None if it is padded
    _rules: ClassVar[dict[Any, Any]]  # of the per-token fields other than the ids, in the form that is asked for

    @uncompiled
    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalize_integers(eos_id=None, ignore_index=None, first_position=0, pack=1, max_segments=1, align=1)
        self._refuse_contradictions()
        self._set(_form=None)
        options = self._per_token_options()
        if self.pack is None:
            self._set(
                _rules={key: self._like_ids(each) for key, each in options.items()},
                _labels_rule=self._like_ids(Pad(self.ignore_index, like=IDS)),
            )
        else:
            self._set_packed_form(self.pack, options)
        if self.flatten:
            multiple_of = optional_integer("multiple_of", self.multiple_of, 1, 2**31)
            align = self.align and integer("align", self.align, 1, 2**31)
            rule = FlattenedRule(Flattening(align, multiple_of, self.first_position, bool(self.seq_idx)), self.pad_id)
            fills = {key: each.fill for key, each in options.items()}
            fills |= {IDS: self.pad_id, LABELS: self.ignore_index, POSITIONS: None}
            self._set(_form=Flattened(rule, fills, self._own_keys.rules, self.shift))
        own_keys, rows = self._own_keys, self._sample_row_counts
        own_keys.takes_boundaries = self._form is not None
        self._set(
            _planner=RecipePlanner(own_keys, self._steps, self, rows, Documents),
            _editor=RecipePlanner(own_keys, self._editing_steps, self, rows, Documents),
        )

    def _refuse_contradictions(self) -> None:
        check_choices(self.strategy, self.overflow)
        given = arguments_of(self).keys()
        if self.flatten and (self.pack or self.rows):
            raise CollateError("flatten=True gives one row, so it takes neither pack= nor rows=.")
        if self.seq_idx and not (self.flatten or self.pack):
            raise CollateError("seq_idx is for documents that share a row.\nAdd flatten=True or pack=.")
        if self.pack is None and (odd := given & {"strategy", "overflow", "max_segments"}):
            raise CollateError(f"{', '.join(sorted(odd))} would be for the packed form.\nAdd pack=.")
        is_padded, for_padding = not (self.flatten or self.pack), {"side", "length", "buckets"}
        if is_padded and (self.align or self.cu_seq_lens):
            raise CollateError("align and cu_seq_lens are for documents that share a row.\nAdd flatten=True or pack=.")
        if not self.flatten:
            for_padding.add("multiple_of")
        if not is_padded and (odd := given & for_padding):
            raise CollateError(
                f"flattened and packed documents are not padded, so they take no {', '.join(sorted(odd))}.\n"
                "max_length and truncate limit each document."
            )
        if self.pack and (self.align or 1) > 1 and self.first_position == 1:
            raise CollateError("first_position=1 would count on from the 0 of align's padding, and so join the two.")

    def _set_packed_form(self, capacity: int, options: Mapping[Any, Pad]) -> None:
        fix = "Raise pack, name the end to cut with truncate=, or choose overflow='split'."
        packer = checked_packer(capacity, self.strategy, self.overflow, self.max_segments, self.align, fix)
        shape = (capacity, packer.align, packer.wraps)
        marks = _PACK_MARKS | {SEQ_IDX: SEQ_IDX} if self.seq_idx else _PACK_MARKS
        ids = PackedRule(Pad(self.pad_id), *shape, marks, first_position=self.first_position, like_values=True)
        rules = {key: PackedRule(each, *shape) for key, each in options.items()}
        all_rules = rules | {LABELS: PackedRule(Pad(self.ignore_index), *shape)}
        form = Packed(packer, ids, all_rules, self._own_keys.rules, self.shift, self._row_counts, self.cu_seq_lens)
        self._set(_rules=rules, _form=form)

    def stream(
        self, samples: Iterable[Any], *, rank: int = 0, world_size: int = 1, source_state: bool = False, epoch: int = 0
    ) -> PackStream:
        """With `pack` and `rows`, return an iterator of batches from any iterable, as `Pack.stream` does.

        Examples:
            >>> stream = ck.CausalLM(0, pack=4, rows=1).stream([[1, 2, 3], [4, 5], [6]])
            >>> [batch["input_ids"].tolist() for batch in stream]
            [[[1, 2, 3, 6]], [[4, 5, 0, 0]]]
        """
        if not isinstance(self._form, Packed):
            raise CollateError("only packed rows make a stream.\nAdd pack= and rows=, or use batch_by_budget.")
        edits = {"eos_id": self.eos_id, "shift": self.shift, "truncate": self.truncate, "max_length": self.max_length}
        reading = (self._form.packer, CausalLM._collate_chosen, [IDS], [IDS], list(self._media), epoch)
        feed = EditedFeed(self._packed_length, [IDS, MASK, LABELS, COMPLETION, *self._rules], edits, self, *reading)
        return PackStream(feed, samples, rank, world_size, source_state)

    def _count_tokens(self, lengths_of: Callable[[str], Ints]) -> dict[str, Positions]:
        """It counts an end token for every sample, to read no values."""
        added = (self.eos_id is not None) - bool(self.shift)
        return {IDS: in_one_axis(self._within_width(np.maximum(lengths_of(IDS) + added, 0)))}

    @property
    def _costs_sum(self) -> bool:
        return self._form is not None

    @property
    def _sample_row_counts(self) -> RowCounts:
        return () if self._form else self._row_counts

    def _packed_length(self, sample: Any, number: int) -> tuple[int, bool]:
        """Return a sample's length in a packed row after all edits, and whether each token keeps its position."""
        documents: Documents = self._editor.run([sample], [number])
        lengths = documents.ids.lengths
        if documents.owners is not None:
            return int(round_up(lengths, self.align or 1).sum()), False
        length = lengths.item(0)
        is_moved = documents.had_padding or (self.truncate == "left" and length in (self._longest, self.pack))
        # These are checked or warned of for the sample as a whole.
        has_media = documents.media is not None and documents.media.has_any
        return length, not (is_moved or has_media or not {ASSISTANT, *BOUNDARY_KEYS}.isdisjoint(documents.keys))

    def _collate_chosen(self, samples: list[Any], chosen: Plan | None, numbers: list[int]) -> Any:
        return self._planner.run(samples, numbers, chosen).batch

    def _editing_steps(self, keys: Collection[Any], own: Collection[Any], others: object = ()) -> list[RecipeStep]:
        """Declare the steps that read the documents and edit them, for samples with these keys."""
        sources = [key for key in LABEL_SOURCES if key in own]
        is_chat = ASSISTANT in keys and not getattr(self._own_keys.rules.get(ASSISTANT), "drops", False)
        may_tell_documents = not BOUNDARY_KEYS.isdisjoint(keys) or (self._form is not None and MASK in own)
        fills = {key: rule.fill for key, rule in self._rules.items()}
        return steps_that_apply(
            (True, self._start),
            (self._media, self._read_media),
            (MASK in own, Documents.read_attention),
            (len(sources) > 1, Documents.refuse_label_sources),
            (LABELS in own, Documents.read_labels),
            (COMPLETION in own, Documents.score_completions),
            (PROMPT_LENGTH in own, Documents.hide_prompts),
            (is_chat, Documents.score_answers),
            (MASK in own, Documents.hide_padding),
            (self._followers or any(key in own for key in self._rules), self._read_per_token),
            (may_tell_documents, self._find_documents),
            (POSITIONS in self._rules and (POSITIONS in own or POSITIONS in self._followers), self._check_positions),
            (self.eos_id is not None, partial(Documents.end_with, eos_id=self.eos_id or 0, fills=fills)),
            (self.shift, partial(Documents.shift, like_labels=self._like_labels())),
            (self._form is not None and (self._longest is not None or self.truncate), self._truncate),
        )

    def _steps(self, keys: Collection[Any], own: Collection[Any], others: list[RecipeStep]) -> list[RecipeStep]:
        if self._form is None:
            writing = [self._write_tokens, *others, *self._last_steps()]
        else:
            last = steps_that_apply((self._media, self._form.add_media), (self._unaligned, self._warn_if_unaligned))
            writing = [*self._form.steps(others), *last]
        unread = [key for key in keys if may_say_what_to_score(key) and key not in (*own, *self._own_keys.rules)]
        return [*self._editing_steps(keys, own), *writing, *[partial(_warn_of_unread_mask, key) for key in unread]]

    def _start(self, documents: Documents) -> None:
        documents.ids = documents.labels = self._read_ids(documents)
        documents.ignore_index = self.ignore_index

    def _read_per_token(self, documents: Documents) -> None:
        """Read the other per-token fields."""
        ids, rules, rotary = documents.ids, self._rules, None
        if POSITIONS in documents.own and POSITIONS not in self._followers:
            rotary = read_rotary(documents.own[POSITIONS], ids, self._form is None)
        if rotary is None:
            documents.others = self._read_followers(documents, rules, ids)
        else:
            rules = {key: rule for key, rule in rules.items() if key != POSITIONS}
            documents.others = self._read_followers(documents, rules, ids) | {POSITIONS: rotary}
            documents.is_rotary = True

    def _find_documents(self, documents: Documents) -> None:
        """Cut samples that were padded or packed before into their documents. The padded form refuses such samples."""
        ids, attention, rules = documents.ids, documents.attention, self._own_keys.rules
        positions, keys = documents.others.get(POSITIONS), []
        if positions is not None and (POSITIONS in self._followers or positions.cells.ndim > 1):
            positions = None
        if SEQ_LENGTHS in documents.keys or SEGMENTS in documents.keys:
            keys = boundary_keys(documents.values, rules)
        if SEGMENTS in documents.keys:
            check_stored_rows(documents.values, rules, keys, self.eos_id is not None)
        if self._form is not None and (keys or positions or attention):
            if attention is not None:
                require_no_hole(attention)
            documents.cut_apart(find_boundaries(documents, ids, attention, positions, keys))
            if positions is not None:
                require_plain_positions(documents.others[POSITIONS], self.first_position)
                documents.others = {key: column for key, column in documents.others.items() if key != POSITIONS}
        elif keys or (positions and positions.compute.can_read(positions.cells)):
            found = find_boundaries(documents, ids, attention, positions, keys)
            refuse_in_padded_form(documents, ids, found, attention)

    def _check_positions(self, documents: Documents) -> None:
        """Refuse the samples' positions where the recipe has to count its own."""
        if POSITIONS not in documents.others:
            return
        if self.eos_id is not None:
            fix = "Add the end token before the positions are made, and leave eos_id out."
        elif self._form is not None and not documents.is_rotary:
            fix = "Give the samples' position_ids no rule, and they tell where each document starts."
        elif self._form is None and self.position_ids:
            fix = "Leave position_ids=True out, and the samples' own are used."
        else:
            return
        problem = "the samples bring this field, but these options have to count positions of their own."
        raise CollateError(f"{problem}\n{fix}", path=(POSITIONS,))

    @property
    def _longest(self) -> int | None:
        return self.max_length if isinstance(self.max_length, int) else None

    def _truncate(self, documents: Documents) -> None:
        """Cut flattened or packed documents to their limit."""
        limit, lengths = self._longest, documents.ids.lengths
        may_overflow = self.strategy == "wrap" or self.overflow != "error"
        if self.pack and self.truncate and not (may_overflow and limit is not None):
            limit = self.pack if limit is None else min(limit, self.pack)
        if limit is None or (cut := longer_than(lengths, limit)) is None:
            return
        require_truncate(documents.ids.field, lengths, Width(max_length=limit), self.truncate)
        documents.truncate(limit, self.truncate == "left")
        if documents.must_score is None:
            documents.must_score = cut if documents.owners is None else documents.owners[cut]

    def _write_tokens(self, documents: Documents) -> None:
        """Pad the ids, their mask, the labels and all other per-token fields."""
        ids, attention, batch, must_score = documents.ids, documents.attention, documents.made, documents.must_score
        compute, has_blind_labels = ids.compute, self.side == "left" or attention is not None
        if has_blind_labels or self.position_ids:  # these are worked out from the mask
            values, mask, extent = self._pad_ids(ids.on_compute(), attention)
            batch[IDS], batch[MASK] = ids.deliver(values), ids.deliver(mask)
        else:
            batch[IDS], batch[MASK], extent = self._pad_ids(ids, None)
        if must_score is None and self.truncate:
            must_score = longer_than(ids.lengths, extent[1][0])
        if has_blind_labels or must_score is not None or not self._scores_every_token(documents, extent[1][0]):
            (labels,) = write_rule(self._labels_rule, documents.labels.on_compute(), extent)
            if has_blind_labels:
                labels = self._without_blind_labels(compute, labels, mask)
            warn_if_unscored(compute, labels, self.ignore_index, not self.shift, must_score, None, documents.answers)
            batch[LABELS] = ids.deliver(labels)
        else:
            (batch[LABELS],) = write_rule(self._labels_rule, ids, extent)
        if self.position_ids:
            with compute.scope():
                real = compute.astype(mask != 0, ids.dtype)
                counts = compute.xp.cumulative_sum(real, axis=1, dtype=real.dtype)
                batch[POSITIONS] = ids.deliver((counts + (self.first_position - 1)) * real)
        if documents.others:
            batch |= write_all(self._rules, documents.others, extent)[0]
        if documents.is_rotary:
            batch[POSITIONS] = axes_first(batch[POSITIONS])

    def _scores_every_token(self, documents: Documents, width: int) -> bool:
        """Return whether the labels are the ids as given, none is `ignore_index`, and the first row predicts one."""
        ids = documents.ids
        if documents.labels is not ids or ids.table is None or min(ids.lengths.item(0), width) < 2:
            return False
        return ids.table.within(self.ignore_index, math.inf)

    def _without_blind_labels(self, compute: Backend, labels: Array, mask: Array) -> Array:
        """Return the labels with `ignore_index` wherever only padding precedes one, since padding predicts nothing."""
        if not labels.shape[1]:
            return labels
        with compute.scope():
            first, columns = compute.xp.argmax(mask, axis=1)[:, None], compute.arange(labels.shape[1])
            blind = columns < first if self.shift else (columns == first) & (first > 0)
            return compute.xp.where(blind, self.ignore_index, labels)

    @property
    def _made(self) -> Collection[str]:
        return [LABELS, POSITIONS] if self.position_ids or self._form else [LABELS]

    def _open_tokens(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        form, is_ours = self._form, POSITIONS not in self._own_keys.rules or self._form is not None
        if form is None:
            open_plain = partial(super()._open_tokens, like=like)
        else:
            others = self._others_in(batch)
            keys = [key for key in self._token_keys(self._made) if key not in others]
            open_plain = partial(form.open, keys=keys, like=like)
        return open_with_rotary(batch, AXES + bool(form), open_plain) if is_ours else open_plain(batch)

    def _after_join(self, batch: Any) -> Any:
        """Hide first labels again: a row that filled its batch may have gained left padding in the join."""
        if self.side != "left" or type(batch) is not dict or not {LABELS, MASK} <= batch.keys():
            return batch
        labels, mask = BatchArray(batch[LABELS]), BatchArray(batch[MASK])
        real = mask.compute.astype(mask.array, labels.dtype)
        return batch | {LABELS: labels.deliver(self._without_blind_labels(labels.compute, labels.array, real))}


def _warn_of_unread_mask(key: Any, documents: Documents) -> None:
    """Warn of a per-token field that is named like a loss mask, but has no rule and so is merely stacked.

    That happens only if its samples are equally long. A ragged one is refused.
    """
    if is_per_token(documents.values, key, IDS):
        warn(
            f"{key!r} has an entry for each token, but does not decide what is scored. "
            f"Write rules={{{key!r}: Pad(like={IDS!r})}}, which {ONLY_CARRIED}."
        )
