"""CausalLM: next-token batches, padded, flattened or packed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._arrays.batch_array import BatchArray
from .._arrays.flattening import Flattening
from .._arrays.padding import require_truncate
from .._arrays.sequences import lengths_of, on_compute, with_cells
from .._arrays.width import Width
from .._backends import Array, Backend
from .._backends.compiler import uncompiled
from .._base.errors import CollateError
from .._base.offsets import Ints, round_up
from .._base.options import integer
from .._base.value import arguments_of
from .._batches.view import BatchView
from .._collator.compiled import DECLINED, CompiledPlans
from .._collator.walk import stores_its_values
from .._columns.column import Column
from .._columns.field import as_samples
from .._planning.pack_stream import PackStream
from .._planning.pieces import Overflow, PackStrategy, Plan, check_choices, checked_packer
from .._rules import Pad
from .._rules.arrays import ArrayRule
from .._rules.packed import FlattenedRule, PackedRule
from .boundaries import (
    POSITIONS,
    SEGMENTS,
    boundary_keys,
    check_stored_rows,
    find_boundaries,
    refuse_in_padded_form,
    require_no_hole,
    require_plain_positions,
)
from .documents import ASSISTANT, LABEL_SOURCES, Documents
from .feeds import EditedFeed
from .fields import OwnFields
from .joined_forms import Flattened, Packed
from .media import MediaFields
from .rotary import AXES, axes_first, open_with_rotary, read_rotary
from .scoring import longer_than, warn_if_unanswered, warn_if_unscored
from .text import IDS, LABELS, MASK, TextRecipe
from .tokens import read_tokens, write_all, write_rule
from .unedited import compile_flattened, compile_unedited

_PACK_MARKS = {"positions": POSITIONS, "segment_ids": "segment_ids", "sample_index": "sample_index"}


class _Edited(NamedTuple):
    documents: Documents
    fields: OwnFields
    media: MediaFields | None
    suspects: Ints | None  # the samples that may have no label to score
    ids: Column  # as they were read
    is_rotary: bool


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
        flatten: One row of all documents, with `cu_seq_lens_q` and its kin.
        seq_idx: With `flatten`, add each token's document.
        pack: Pack the documents into rows of this length.
        strategy: With `pack`, as in `Pack`.
        overflow: With `pack`, as in `Pack`: what becomes of a sample that is too long after any `truncate`.
        max_segments: With `pack`, the most samples in a row.
        cu_seq_lens: With `pack`, add `cu_seq_lens_q` and its kin over all rows end to end. Flash attention needs them.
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
    _unedited: ClassVar[CompiledPlans]
    _labels_rule: ClassVar[ArrayRule]
    _form: ClassVar[Flattened | Packed | None]  # None if it is padded
    _rules: ClassVar[dict[Any, Any]]  # of the per-token fields beside the ids, in the form that is asked for

    @uncompiled
    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalize_integers(eos_id=None, ignore_index=None, first_position=0, pack=1, max_segments=1, align=1)
        self._refuse_contradictions()
        self._set(_unedited=CompiledPlans(), _form=None)
        options = self._per_token_options()
        if self.pack is None:
            self._set(_rules={key: self._like_ids(each) for key, each in options.items()})
            self._set(_labels_rule=self._like_ids(Pad(self.ignore_index, like=IDS)))
        else:
            self._set_packed_form(self.pack, options)
        if self.flatten:
            multiple_of = None if self.multiple_of is None else integer("multiple_of", self.multiple_of, 1, 2**31)
            align = self.align and integer("align", self.align, 1, 2**31)
            rule = FlattenedRule(Flattening(align, multiple_of, self.first_position, bool(self.seq_idx)), self.pad_id)
            fills = {key: each.fill for key, each in options.items()}
            fills |= {IDS: self.pad_id, LABELS: self.ignore_index, POSITIONS: None}
            self._set(_form=Flattened(rule, fills, self._reader.rules, self.shift))

    def _refuse_contradictions(self) -> None:
        check_choices(self.strategy, self.overflow)
        given = arguments_of(self).keys()
        if self.flatten and (self.pack or self.rows):
            raise CollateError("flatten=True gives one row, so it takes neither pack= nor rows=.")
        if self.seq_idx and not self.flatten:
            raise CollateError("seq_idx belongs to the flattened form.\nAdd flatten=True.")
        if self.pack is None and (odd := given & {"strategy", "overflow", "max_segments"}):
            raise CollateError(f"{', '.join(sorted(odd))} would be for the packed form.\nAdd pack=.")
        if not (self.flatten or self.pack):
            if self.align or self.cu_seq_lens:
                raise CollateError(
                    "align and cu_seq_lens are for documents that share a row.\nAdd flatten=True or pack=."
                )
        elif odd := given & {"side", "length", "buckets", *([] if self.flatten else ["multiple_of"])}:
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
        ids = PackedRule(Pad(self.pad_id), *shape, _PACK_MARKS, first_position=self.first_position, like_values=True)
        rules = {key: PackedRule(each, *shape) for key, each in options.items()}
        all_rules = rules | {LABELS: PackedRule(Pad(self.ignore_index), *shape)}
        form = Packed(packer, ids, all_rules, self._reader.rules, self.shift, self.rows, self.cu_seq_lens)
        self._set(_rules=rules, _form=form)

    def _collate(self, samples: Any) -> Any:
        samples = as_samples(samples)
        batch = self._unedited.collate(samples)
        if batch is not DECLINED:
            return batch
        return self._write(self._edit(samples))

    def stream(
        self, samples: Iterable[Any], *, rank: int = 0, world_size: int = 1, source_state: bool = False
    ) -> PackStream:
        """With `pack` and `rows`, an iterator of batches from any iterable, as `Pack.stream` gives.

        Examples:
            >>> stream = ck.CausalLM(0, pack=4, rows=1).stream([[1, 2, 3], [4, 5], [6]])
            >>> [batch["input_ids"].tolist() for batch in stream]
            [[[1, 2, 3, 6]], [[4, 5, 0, 0]]]
        """
        if not isinstance(self._form, Packed):
            raise CollateError("only packed rows make a stream.\nAdd pack= and rows=, or use batch_by_budget.")
        edits = {"eos_id": self.eos_id, "shift": self.shift, "truncate": self.truncate, "max_length": self.max_length}
        reading = (self._form.packer, CausalLM._collate_chosen, [IDS], [IDS], list(self._media))
        return PackStream(EditedFeed(self._room_for, edits, self, *reading), samples, rank, world_size, source_state)

    def _room_for(self, sample: Any, number: int) -> int:
        """In a packed row, after all edits."""
        documents = self._edit([sample], [number]).documents
        lengths = lengths_of(documents.ids)
        return int((lengths if documents.owners is None else round_up(lengths, self.align or 1)).sum())

    def _collate_chosen(self, samples: list[Any], chosen: Plan | None, numbers: list[int]) -> Any:
        assert isinstance(self._form, Packed)
        return self._form.write(*self._edit(samples, numbers)[:4], chosen)

    def _edit(self, samples: Sequence[Any], numbers: Sequence[int] | None = None) -> _Edited:
        form, reader = self._form, self._reader
        fields = reader.open(samples, None, numbers, boundary_keys) if form else reader.open(samples, self.rows)
        ids = self._checked(read_tokens(fields, IDS))
        media = self._read_media(fields, ids)
        is_chat = ASSISTANT in fields.values and not getattr(self._reader.rules.get(ASSISTANT), "drops", False)
        documents = Documents(fields, ids, self.ignore_index, is_chat)
        is_rotary = self._read_per_token(fields, documents)
        if self.eos_id is not None:
            documents.require_unpadded()
            if is_chat:
                warn_if_unanswered(documents.flags[ASSISTANT])
            documents.end_with(self.eos_id, {key: rule.fill for key, rule in self._rules.items()})
        if self.shift:
            documents.shift(self._like_labels())
        cut = None if form is None else self._truncate(documents)
        suspects = np.arange(len(samples)) if is_chat else cut  # a template may have marked nothing
        return _Edited(documents, fields, media, suspects, ids, is_rotary)

    def _write(self, edited: _Edited) -> Any:
        documents, fields, media, suspects, ids, is_rotary = edited
        if self._form is not None:
            batch = self._form.write(documents, fields, media, suspects)
        else:
            batch = self._pad(documents, suspects)
            if is_rotary:
                batch[POSITIONS] = axes_first(batch[POSITIONS])
            batch = self._finish(batch, fields, media)
        if media is None or self._form is None:
            self._remember_if_unedited(fields, documents, ids)
        return batch

    def _read_per_token(self, fields: OwnFields, documents: Documents) -> bool:
        """Read the other per-token fields, and what they say of the samples' documents. True for rotary positions."""
        ids, rules, is_joined = documents.ids, self._rules, self._form is not None
        rotary = plain = None
        if POSITIONS in fields.own and POSITIONS not in self._followers:
            rotary = read_rotary(fields.own[POSITIONS], ids, not is_joined)
            rules = rules if rotary is None else {key: rule for key, rule in rules.items() if key != POSITIONS}
        others = documents.others = self._read_followers(fields, rules, ids)
        if rotary is not None:
            others[POSITIONS] = rotary
        elif POSITIONS in others and POSITIONS not in self._followers:
            others[POSITIONS] = with_cells(others[POSITIONS])
            plain = others[POSITIONS] if others[POSITIONS].flat.ndim == 1 else None

        keys, attention = boundary_keys(fields.values, self._reader.rules), documents.attention
        if SEGMENTS in fields.values:
            check_stored_rows(fields.values, self._reader.rules, keys, self.eos_id is not None)
        if is_joined and (keys or plain or attention):
            if attention is not None:
                require_no_hole(attention)
            documents.cut_apart(find_boundaries(fields, ids, attention, plain, keys))
            if plain is not None:
                require_plain_positions(documents.others.pop(POSITIONS), self.first_position)
        elif keys or (plain and plain.compute.can_read(plain.flat)):
            refuse_in_padded_form(fields, ids, find_boundaries(fields, ids, attention, plain, keys), attention)

        needs_own = self.eos_id is not None or (rotary is None if is_joined else self.position_ids)
        if POSITIONS in documents.others and needs_own:
            if self.eos_id is not None:
                fix = "Add the end token before the positions are made, and leave eos_id out."
            elif is_joined:
                fix = "Give the samples' position_ids no rule, and they tell where each document starts."
            else:
                fix = "Leave position_ids=True out, and the samples' own are used."
            raise CollateError(
                f"position_ids, eos_id, flatten and pack need positions of their own.\n{fix}", path=(POSITIONS,)
            )
        return rotary is not None

    @property
    def _longest(self) -> int | None:
        return self.max_length if isinstance(self.max_length, int) else None

    def _truncate(self, documents: Documents) -> Ints | None:
        """Cut flattened or packed documents to their limit, and give the samples that lost tokens."""
        limit = self._longest
        may_overflow = self.strategy == "wrap" or self.overflow != "error"
        if self.pack and self.truncate and not (may_overflow and limit is not None):
            limit = self.pack if limit is None else min(limit, self.pack)
        lengths = lengths_of(documents.ids)
        cut = None if limit is None else longer_than(lengths, limit)
        if cut is None or limit is None:
            return None
        require_truncate(documents.ids.field, lengths, Width(max_length=limit), self.truncate)
        documents.truncate(limit, self.truncate == "left")
        return cut if documents.owners is None else documents.owners[cut]

    def _remember_if_unedited(self, fields: OwnFields, documents: Documents, ids: Column) -> None:
        """`ids` are as they were read. Labels that masks hide count as unedited, since those can be applied last."""
        is_edited = self.eos_id is not None or self.shift or documents.attention or self.side == "left"
        if is_edited or ids.table is None or fields.collate_others:
            return
        make = self._compiler(fields, documents, ids)
        if make is None:
            return
        own = list(fields.own.values())
        cls = fields.sample_type
        if cls is not dict and not stores_its_values(
            fields.samples[0], {key: it.values for key, it in fields.own.items()}
        ):
            return
        self._unedited.offer((cls, *fields.keys), fields.samples, own, own, make)

    def _compiler(self, fields: OwnFields, documents: Documents, ids: Column) -> Callable[[], Any] | None:
        """What compiles a plan for these unedited documents, if this form has one."""
        form, labels = self._form, documents.unmasked_labels
        if isinstance(form, Flattened):
            is_plain = fields.values.keys() == fields.own.keys() <= {IDS, LABELS, MASK}
            if not is_plain or documents.others or form.rule.flattening.has_filler:
                return None
            return partial(compile_flattened, fields, ids, labels, form.rule, self.ignore_index, self._longest)
        if form is not None or self.position_ids:
            return None
        writes = {IDS: (self._ids_rules[ids.dtype], ids), LABELS: (self._labels_rule, labels)}
        writes |= {key: (self._rules[key], column) for key, column in documents.others.items()}
        if not fields.own.keys() <= {*writes, *documents.flags, MASK} or POSITIONS in writes:
            return None
        return partial(compile_unedited, fields, writes, documents.flags, self.ignore_index, self.rows)

    def _pad(self, documents: Documents, suspects: Ints | None) -> dict[Any, Any]:
        ids, attention = documents.ids, documents.attention
        compute = ids.compute
        needs_mask = self.side == "left" or attention is not None or self.position_ids
        if needs_mask:
            values, mask, extent = self._pad_ids(on_compute(ids), attention)
            batch = {IDS: ids.deliver(values), MASK: ids.deliver(mask)}
        else:
            values, mask, extent = self._pad_ids(ids, None)
            batch = {IDS: values, MASK: mask}
        (labels,) = write_rule(self._labels_rule, on_compute(documents.labels), extent)
        if self.side == "left" or attention is not None:
            labels = self._without_blind_labels(compute, labels, mask)
        if suspects is None and self.truncate:
            suspects = longer_than(lengths_of(ids), labels.shape[1])
        warn_if_unscored(compute, labels, self.ignore_index, not self.shift, suspects)
        batch[LABELS] = ids.deliver(labels)
        if self.position_ids:
            with compute.scope():
                real = compute.astype(mask != 0, ids.dtype)
                counts = compute.xp.cumulative_sum(real, axis=1, dtype=real.dtype)
                batch[POSITIONS] = ids.deliver((counts + (self.first_position - 1)) * real)
        return batch | write_all(self._rules, documents.others, extent)[0] if documents.others else batch

    def _without_blind_labels(self, compute: Backend, labels: Array, mask: Array) -> Array:
        """Padding predicts nothing, so a label that only padding precedes is not scored."""
        if not labels.shape[1]:
            return labels
        with compute.scope():
            first, places = compute.xp.argmax(mask, axis=1)[:, None], compute.arange(labels.shape[1])
            blind = places < first if self.shift else (places == first) & (first > 0)
            return compute.xp.where(blind, self.ignore_index, labels)

    @property
    def _made(self) -> Collection[str]:
        return [LABELS, POSITIONS] if self.position_ids or self._form else [LABELS]

    def _open_tokens(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        form, is_ours = self._form, POSITIONS not in self._reader.rules or self._form is not None
        if form is None:
            open_plain = partial(super()._open_tokens, like=like)
        else:
            open_plain = partial(form.open, keys=self._token_keys(self._made), like=like)
        return open_with_rotary(batch, AXES + bool(form), open_plain) if is_ours else open_plain(batch)

    def _after_join(self, batch: Any) -> Any:
        """A row that filled its batch may now have padding before its first label."""
        if self.side != "left" or type(batch) is not dict or not {LABELS, MASK} <= batch.keys():
            return batch
        labels, mask = BatchArray(batch[LABELS]), BatchArray(batch[MASK])
        real = mask.compute.astype(mask.array, labels.dtype)
        return batch | {LABELS: labels.deliver(self._without_blind_labels(labels.compute, labels.array, real))}
