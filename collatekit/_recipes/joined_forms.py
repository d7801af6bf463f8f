"""A `CausalLM`'s edited documents as one flattened row, or as packed rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._base.offsets import offsets_of
from .._base.row_counts import RowCounts
from .._base.warn import warn
from .._batches.edited import EditedView
from .._batches.opening import open_batch
from .._batches.token_batches import open_flattened, open_packed
from .._batches.view import BatchView
from .._layouts.array_rule import ArrayRule
from .._layouts.batch_array import BatchArray
from .._layouts.flattened.rule import FlattenedRule
from .._layouts.flattened.write import FLAT_MARKS, attention_marks, packed_spans
from .._layouts.packed.rule import PackedRule
from .._layouts.packed.write import piece_places
from .._layouts.settings import Settings
from .._planning.pieces import Packer, Parts, Plan
from .documents import Documents
from .fields import RecipeStep
from .kept import packed_pieces, whole_samples
from .keys import IDS, LABELS, POSITIONS
from .rotary import axes_first
from .scoring import warn_if_unscored
from .tokens import write_all

_MEDIA_KEYS = {
    "pixel_values",
    "pixel_values_videos",
    "pixel_attention_mask",
    "image_sizes",
    "image_grid_thw",
    "video_grid_thw",
    "input_features",
    "feature_attention_mask",
}
_WHICH_DOCUMENT = "nothing tells which of the sample's documents has it."


def _possible_media(documents: Documents) -> list[Any]:
    """Return the keys that have no `Media` rule, though a model may insert their values at placeholder tokens."""
    others = {key: documents.own_keys.rules.get(key) for key in documents.keys if key not in documents.own}
    return [
        key
        for key, rule in others.items()
        if getattr(rule, "joins", False) or (key in _MEDIA_KEYS and not getattr(rule, "drops", False))
    ]


class Flattened(NamedTuple):
    """The form with all documents in one row."""

    rule: FlattenedRule
    fills: Mapping[Any, Any]  # of the per-token fields
    other_rules: dict[Any, Any]
    shift: bool

    def steps(self, others: list[RecipeStep]) -> list[RecipeStep]:
        """Declare the steps that write edited documents. `others` are those of the fields that are not per token."""
        if others:
            others = [self._refuse_media_of_documents, *others, self._repeat_for_documents]
        return [self._write, *others, Documents.add_other_fields]

    def _write(self, documents: Documents) -> None:
        ids, lengths, rule, kept = documents.ids, documents.ids.lengths, self.rule, None
        spans = rule.flattening.spans(lengths)
        if not self.shift:
            offsets = offsets_of(lengths) if rule.flattening.has_filler else spans.offsets  # the labels have none yet
            documents.ignore_first_labels(offsets[:-1], lengths)
        labels, must_score = documents.labels, documents.must_score
        if must_score is not None:
            kept = whole_samples(lengths, documents.owners)
        warn_if_unscored(
            labels.compute, labels.cells, documents.ignore_index, False, must_score, kept, documents.answers
        )
        batch = documents.made
        for key, column in {IDS: ids, LABELS: labels, **documents.others}.items():
            batch[key] = rule.write_values(column, spans, self.fills[key])
        positions = rule.write_positions(spans, ids.output, ids.dtype)
        if documents.is_rotary:
            positions = axes_first(batch.pop(POSITIONS), positions)
        batch[POSITIONS] = positions
        batch |= rule.flattening.marks(lengths, spans, ids.output)

    def _refuse_media_of_documents(self, documents: Documents) -> None:
        if documents.owners is not None and (keys := _possible_media(documents)):
            sample = int(np.bincount(documents.owners).argmax())
            raise documents.error(keys[0], sample, f"{_WHICH_DOCUMENT}\nUse pack=, and Media() for images.")

    def _repeat_for_documents(self, documents: Documents) -> None:
        """Give each document of a sample that sample's other fields."""
        if documents.owners is not None:
            others = open_batch(documents.batch, Settings(self.other_rules), None, None, documents.count)
            others.require_rows()
            documents.batch = others.take(documents.owners.tolist(), False)

    def add_media(self, documents: Documents) -> None:
        ids, media, kept = documents.ids, documents.media, whole_samples(documents.ids.lengths, documents.owners)
        media.require_placeholders(ids.compute, ids.cells, kept)
        for key, has in media.has.items():
            for row in np.flatnonzero(has & (np.bincount(kept.sample) > 1))[:1]:
                raise media.error(key, row, f"{_WHICH_DOCUMENT}\nUse pack=.")
        media.add_to(documents.batch, kept.sample, kept.sample)

    def open(self, batch: Any, keys: Sequence[Any], like: Mapping[Any, Any] | None) -> BatchView:
        return open_flattened(batch, keys, self.rule, self.other_rules, like, self.fills)


class Packed(NamedTuple):
    """The form with several documents in each row of one length."""

    packer: Packer
    ids_rule: PackedRule
    token_rules: Mapping[Any, ArrayRule]  # of the labels and the other per-token fields
    other_rules: dict[Any, Any]
    shift: bool
    rows: RowCounts
    cu_seq_lens: bool

    def steps(self, others: list[RecipeStep]) -> list[RecipeStep]:
        """Declare the steps that write edited documents. `others` are those of the fields that are not per token."""
        return [self._write, *others, Documents.add_other_fields]

    def _write(self, documents: Documents) -> None:
        packer, parts, must_score = self.packer, None, documents.must_score
        chosen: Plan | None = documents.given  # the rows, if a stream has chosen them
        if documents.owners is not None:
            parts = Parts(documents.owners, documents.ids.lengths)
            documents.put_together()
            packer = packer._replace(fix="Its documents stay side by side. Raise pack, or use flatten=True.")
        ids, lengths = documents.ids, documents.ids.lengths
        if self.shift and not lengths.all():
            raise ids.field.error(int(lengths.argmin()), "the shift leaves it empty.\nLeave it out.")
        layout = documents.layout = packer.plan(lengths, ids.field, self.rows, parts, chosen)
        kept = packed_pieces(layout, lengths)
        if not self.shift:
            documents.ignore_first_labels(kept.start, kept.length)
        labels = documents.labels
        if packer.overflow == "truncate":
            cut = np.flatnonzero(np.bincount(kept.sample, kept.length) < lengths)
            must_score = cut if must_score is None else np.union1d(must_score, cut)
        elif chosen is not None:  # the rest of a sample may be in another batch
            kept = whole_samples(lengths)
        warn_if_unscored(
            labels.compute, labels.cells, documents.ignore_index, False, must_score, kept, documents.answers
        )
        self._warn_of_order(documents)

        columns = {IDS: ids, LABELS: labels, **documents.others}
        batch, marks = write_all({IDS: self.ids_rule, **self.token_rules}, columns, layout)
        if documents.is_rotary:
            marks[POSITIONS] = axes_first(batch.pop(POSITIONS), marks[POSITIONS])
        if self.cu_seq_lens:
            rows, starts = piece_places(layout, packer.align)
            shape = (layout.row_count, packer.capacity)
            spans = packed_spans(rows, starts, starts + layout.length, shape, packer.align)
            marks |= attention_marks(spans, ids.output)
        documents.made = batch | marks

    def add_media(self, documents: Documents) -> None:
        documents.media.add_to_packed(documents.batch, documents.ids, documents.layout)

    def _warn_of_order(self, documents: Documents) -> None:
        if self.packer.strategy in ("sequential", "wrap"):
            return
        for key in _possible_media(documents):
            warn(
                f"{key!r} keeps the samples' order, but packing reorders their tokens. If the model inserts it at "
                f"placeholder tokens, each sample gets another's: write rules={{{key!r}: Media()}}."
            )

    def open(self, batch: Any, keys: Sequence[Any], like: Mapping[Any, Any] | None) -> BatchView:
        if not (self.cu_seq_lens and isinstance(batch, Mapping)):
            return open_packed(batch, keys, self.ids_rule, self.other_rules, like)
        plain = {key: value for key, value in batch.items() if key not in FLAT_MARKS}
        view = open_packed(plain, keys, self.ids_rule, self.other_rules, like)

        def with_marks(part: dict[Any, Any]) -> dict[Any, Any]:
            segments = self.ids_rule.segments_of(part[IDS], part)
            spans = packed_spans(*segments.pieces[1:], segments.index.shape, self.packer.align)
            part |= attention_marks(spans, BatchArray(part["segment_ids"]).output)
            return {key: part[key] for key in batch}

        return replace(view, root=view.root._replace(view=EditedView(view.root.view, with_marks)))
