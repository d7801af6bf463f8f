"""CausalLM: next-token batches, padded, flattened or packed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

from .._arrays.batch_array import BatchArray
from .._arrays.padding import require_truncate
from .._arrays.sequences import lengths_of, on_compute, with_cells
from .._arrays.width import Width
from .._backends import Array, Backend
from .._backends.compiler import uncompiled
from .._base.errors import CollateError
from .._base.value import arguments_of
from .._batches.packed import open_flattened, open_packed
from .._batches.view import BatchView
from .._collator.compiled import DECLINED, CompiledPlans
from .._collator.walk import stores_its_values
from .._columns.field import as_samples
from .._planning.bins import group
from .._planning.pieces import cut_into_pieces, lay_out
from .._rules import Pad
from .._rules.arrays import ArrayRule
from .._rules.packed import FlattenedRule, PackedRule
from .documents import LABEL_SOURCES, Documents
from .fields import OwnFields
from .scoring import warn_if_unscored
from .text import IDS, LABELS, MASK, TextRecipe
from .tokens import read_tokens, write_all, write_rule
from .unedited import compile_unedited

POSITIONS = "position_ids"
_PACK_MARKS = {"positions": POSITIONS, "segment_ids": "segment_ids", "sample_index": "sample_index"}


@dataclass(frozen=True, repr=False, eq=False)
class CausalLM(TextRecipe):
    """Batches for a decoder-only language model.

    A sample is a token sequence, or a mapping with `input_ids` and at most one of `labels`, `completion_mask`
    and `prompt_length`. It takes `side` and the width options of `pad`, a `Collator`'s `backend`, `device` and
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

    _reads = (IDS, MASK, *LABEL_SOURCES)
    _unedited: ClassVar[CompiledPlans]
    _labels_rule: ClassVar[ArrayRule]
    _joined_rule: ClassVar[Any]  # of the ids, where they are flattened or packed
    _rules: ClassVar[dict[Any, Any]]  # of the per-token fields beside the ids, in the form that is asked for

    @uncompiled
    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalize_integers(eos_id=None, ignore_index=None, first_position=0, pack=1)
        if self.flatten and (self.pack or self.rows):
            raise CollateError("flatten=True gives one row, so it takes neither pack= nor rows=.")
        if self.seq_idx and not self.flatten:
            raise CollateError("seq_idx belongs to the flattened form.\nAdd flatten=True.")
        if self._joined and (given := arguments_of(self).keys() & {"side", "length", "multiple_of", "buckets"}):
            raise CollateError(
                f"flattened and packed documents are not padded, so they take no {', '.join(sorted(given))}.\n"
                "max_length and truncate limit each document."
            )
        rule = self._like_ids if self.pack is None else partial(PackedRule, capacity=self.pack)
        self._set(_rules={key: rule(options) for key, options in self._per_token_options().items()})
        self._set(_labels_rule=rule(Pad(self.ignore_index, like=IDS)), _unedited=CompiledPlans())
        if self.pack is not None:
            positions = {"first_position": self.first_position, "like_values": True}
            self._set(_joined_rule=PackedRule(Pad(self.pad_id), self.pack, _PACK_MARKS, **positions))
        elif self.flatten:
            self._set(_joined_rule=FlattenedRule(self.seq_idx, self.first_position))

    @property
    def _joined(self) -> bool:
        return self.flatten or self.pack is not None

    def _collate(self, samples: Any) -> Any:
        samples = as_samples(samples)
        batch = self._unedited.collate(samples)
        if batch is not DECLINED:
            return batch
        joined = self._joined
        fields = self._reader.open(samples, None if joined else self.rows)
        documents = Documents(fields, self._checked(read_tokens(fields, IDS)), self.ignore_index)
        documents.others = self._read_followers(fields, self._rules, documents.ids)
        if POSITIONS in documents.others and (self.position_ids or joined or self.eos_id is not None):
            raise CollateError(
                "position_ids, eos_id, flatten and pack need positions of their own.\n"
                "Drop() the samples' in rules=, and ask for position_ids=True.",
                path=(POSITIONS,),
            )
        if joined or self.eos_id is not None:
            documents.require_unpadded()
        if self.eos_id is not None:
            documents.end_with(self.eos_id, {key: rule.fill for key, rule in self._rules.items()})
        if self.shift:
            documents.shift(self._like_labels())
        if joined:
            return fields.with_others(self._join(documents))
        batch = self._finish(self._pad(documents), fields)
        self._remember_if_unedited(fields, documents)
        return batch

    def _remember_if_unedited(self, fields: OwnFields, documents: Documents) -> None:
        """An edited column has cells, where an unedited one still has the core's table of the samples."""
        ids = documents.ids
        if (
            ids.table is None
            or documents.attention
            or self.side == "left"
            or self.position_ids
            or fields.collate_others
        ):
            return
        writes = {IDS: (self._ids_rules[ids.dtype], ids), LABELS: (self._labels_rule, documents.labels)}
        writes |= {key: (self._rules[key], column) for key, column in documents.others.items()}
        own = list(fields.own.values())
        cls = fields.sample_type
        if cls is not dict and not stores_its_values(
            fields.samples[0], {key: it.values for key, it in fields.own.items()}
        ):
            return
        make = partial(compile_unedited, fields, writes, self.ignore_index, self.rows)
        self._unedited.offer((cls, *fields.keys), fields.samples, own, own, make)

    def _pad(self, documents: Documents) -> dict[Any, Any]:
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
        warn_if_unscored(compute, labels, self.ignore_index, skip_first=not self.shift)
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

    def _join(self, documents: Documents) -> dict[Any, Any]:
        limits = [limit for limit in (self.max_length, self.pack if self.truncate else None) if isinstance(limit, int)]
        lengths = lengths_of(documents.ids)
        if limits and lengths.max() > min(limits):
            require_truncate(documents.ids.field, lengths, Width(max_length=min(limits)), self.truncate)
            documents.truncate(min(limits), self.truncate == "left")
        if not self.shift:
            documents.ignore_first_labels()
        ids, labels, rule = documents.ids, with_cells(documents.labels), self._joined_rule
        lengths = lengths_of(ids)
        warn_if_unscored(labels.compute, labels.flat, self.ignore_index)
        columns = {IDS: ids, LABELS: labels, **documents.others}
        if self.pack is None:
            batch = {key: rule.write_values(column) for key, column in columns.items()}
            batch[POSITIONS] = rule.write_positions(ids)
            return batch | rule.write_marks(ids)
        if self.shift and not lengths.all():
            raise ids.field.error(int(lengths.argmin()), "the shift leaves it empty.\nLeave it out.")
        pieces = cut_into_pieces(ids, self.pack, "error", "Raise pack, or name the end to cut with truncate=.")
        layout = lay_out(pieces, group(pieces.length, self.pack, "best_fit", None), self.rows)
        batch, marks = write_all({IDS: rule, LABELS: self._labels_rule, **self._rules}, columns, layout)
        return batch | marks

    @property
    def _made(self) -> Collection[str]:
        return [LABELS, POSITIONS] if self.position_ids or self._joined else [LABELS]

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        if not self._joined:
            return super()._open(batch, like)
        open_joined = open_flattened if self.flatten else open_packed
        return open_joined(batch, self._token_keys(self._made), self._joined_rule, self._reader.rules, like)

    def _after_join(self, batch: Any) -> Any:
        """A row that filled its batch may now have padding before its first label."""
        if self.side != "left" or type(batch) is not dict or not {LABELS, MASK} <= batch.keys():
            return batch
        labels, mask = BatchArray(batch[LABELS]), BatchArray(batch[MASK])
        real = mask.compute.astype(mask.array, labels.dtype)
        return batch | {LABELS: labels.deliver(self._without_blind_labels(labels.compute, labels.array, real))}
