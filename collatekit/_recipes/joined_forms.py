"""A `CausalLM`'s edited documents as one flattened row, or as packed rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._arrays.batch_array import BatchArray
from .._arrays.flattening import FLAT_MARKS, attention_marks, packed_offsets
from .._arrays.packing import piece_places
from .._arrays.sequences import lengths_of, with_cells
from .._base.offsets import Ints
from .._base.warn import warn
from .._batches.opening import open_batch
from .._batches.packed import open_flattened, open_packed
from .._batches.view import BatchView
from .._planning.pieces import Packer, Parts, Plan
from .._rules.arrays import ArrayRule
from .._rules.packed import FlattenedRule, PackedRule
from .._rules.settings import Settings
from .._views.edited import EditedView
from .boundaries import POSITIONS
from .documents import Documents
from .fields import OwnFields
from .kept import packed_pieces, whole_samples
from .media import MediaFields
from .rotary import axes_first
from .scoring import warn_if_unscored
from .text import IDS, LABELS
from .tokens import write_all

_POURED = frozenset(
    ["pixel_values", "pixel_values_videos", "input_features", "image_grid_thw", "video_grid_thw", "image_sizes"]
) | {"pixel_attention_mask", "feature_attention_mask"}


def _may_be_poured(fields: OwnFields, rules: Mapping[Any, Any]) -> list[Any]:
    """The keys that have no `Media` rule, though a model may pour them into placeholder tokens."""
    others = {key: rules.get(key) for key in fields.keys if key not in fields}
    return [
        key
        for key, rule in others.items()
        if getattr(rule, "joins", False) or (key in _POURED and not getattr(rule, "drops", False))
    ]


class Flattened(NamedTuple):
    rule: FlattenedRule
    fills: Mapping[Any, Any]  # of the per-token fields
    other_rules: dict[Any, Any]
    shift: bool

    def write(self, documents: Documents, fields: OwnFields, media: MediaFields | None, suspects: Ints | None) -> Any:
        lengths, owners, rule = lengths_of(documents.ids), documents.owners, self.rule
        if not self.shift:
            documents.ignore_labels_at(whole_samples(lengths))
        ids, labels = documents.ids, with_cells(documents.labels)
        kept = whole_samples(lengths, owners) if media or suspects is not None else None
        warn_if_unscored(labels.compute, labels.flat, documents.ignore_index, False, suspects, kept)

        columns = {IDS: ids, LABELS: labels, **documents.others}
        batch = {key: rule.write_values(column, self.fills[key]) for key, column in columns.items()}
        text = rule.write_positions(lengths_of(ids), ids.output, ids.dtype)
        batch[POSITIONS] = axes_first(batch.pop(POSITIONS), text) if POSITIONS in batch else text
        batch |= rule.flattening.marks(lengths, ids.output)
        if owners is not None and fields.collate_others:  # each document gets its sample's other fields
            for key in _may_be_poured(fields, self.other_rules):
                raise fields.root.child(key, ()).error(
                    int(np.bincount(owners).argmax()),
                    "nothing tells which of the sample's documents has it.\nUse pack=, and Media() for images.",
                )
            others = open_batch(fields.collate_others(), Settings(self.other_rules), None, None, len(fields.samples))
            others.require_rows()
            fields.collate_others = partial(others.take, owners.tolist(), False)
        batch = fields.with_others(batch)
        if media is None or kept is None:
            return batch
        media.require_placeholders(ids.compute, with_cells(ids).flat, kept)
        for key, has in media.has.items() if owners is not None else ():
            for row in np.flatnonzero(has & (np.bincount(kept.sample) > 1))[:1]:
                raise media.error(key, row, "nothing tells which of the sample's documents has it.\nUse pack=.")
        return media.add_to(batch, kept.sample)

    def open(self, batch: Any, keys: Sequence[Any], like: Mapping[Any, Any] | None) -> BatchView:
        return open_flattened(batch, keys, self.rule, self.other_rules, like, self.fills)


class Packed(NamedTuple):
    packer: Packer
    ids_rule: PackedRule
    token_rules: Mapping[Any, ArrayRule]  # of the labels and the other per-token fields
    other_rules: dict[Any, Any]
    shift: bool
    rows: int | None
    cu_seq_lens: bool

    def write(
        self,
        documents: Documents,
        fields: OwnFields,
        media: MediaFields | None,
        suspects: Ints | None,
        chosen: Plan | None = None,
    ) -> Any:
        packer, parts = self.packer, None
        if documents.owners is not None:
            parts = Parts(documents.owners, lengths_of(documents.ids))
            documents.put_together(fields.root)
            packer = packer._replace(fix="Its documents stay side by side. Raise pack, or use flatten=True.")
        lengths, field = lengths_of(documents.ids), documents.ids.field
        if self.shift and not lengths.all():
            raise field.error(int(lengths.argmin()), "the shift leaves it empty.\nLeave it out.")
        layout = packer.plan(lengths, field, self.rows, parts, chosen)
        kept = packed_pieces(layout, lengths)
        if not self.shift:
            documents.ignore_labels_at(kept)
        ids, labels = documents.ids, with_cells(documents.labels)
        if packer.overflow == "truncate":
            cut = np.flatnonzero(np.bincount(kept.sample, kept.length) < lengths)
            suspects = cut if suspects is None else np.union1d(suspects, cut)
        elif chosen is not None:  # the rest of a sample may be in another batch
            kept = whole_samples(lengths)
        warn_if_unscored(labels.compute, labels.flat, documents.ignore_index, False, suspects, kept)
        self._warn_of_order(fields)

        columns = {IDS: ids, LABELS: labels, **documents.others}
        batch, marks = write_all({IDS: self.ids_rule, **self.token_rules}, columns, layout)
        if POSITIONS in batch:
            marks[POSITIONS] = axes_first(batch.pop(POSITIONS), marks[POSITIONS])
        if self.cu_seq_lens:
            rows, starts = piece_places(layout, packer.align)
            shape = (layout.row_count, packer.capacity)
            marks |= attention_marks(
                packed_offsets(rows, starts, starts + layout.length, shape, packer.align), ids.output
            )
        batch = fields.with_others(batch | marks)
        return batch if media is None else media.add_to_packed(batch, ids, layout)

    def _warn_of_order(self, fields: OwnFields) -> None:
        if fields.collate_others is None or self.packer.strategy in ("sequential", "wrap"):
            return
        for key in _may_be_poured(fields, self.other_rules):
            warn(
                f"{key!r} keeps the samples' order, but packing reorders their tokens. If the model pours it into "
                f"placeholder tokens, each sample gets another's: write rules={{{key!r}: Media()}}."
            )

    def open(self, batch: Any, keys: Sequence[Any], like: Mapping[Any, Any] | None) -> BatchView:
        if not (self.cu_seq_lens and isinstance(batch, Mapping)):
            return open_packed(batch, keys, self.ids_rule, self.other_rules, like)
        plain = {key: value for key, value in batch.items() if key not in FLAT_MARKS}
        view = open_packed(plain, keys, self.ids_rule, self.other_rules, like)

        def with_marks(part: dict[Any, Any]) -> dict[Any, Any]:
            segments = self.ids_rule.segments_of(part[IDS], part)
            offsets = packed_offsets(*segments.pieces[1:], segments.index.shape, self.packer.align)
            part |= attention_marks(offsets, BatchArray(part["segment_ids"]).output)
            return {key: part[key] for key in batch}

        return replace(view, root=view.root._replace(view=EditedView(view.root.view, with_marks)))
