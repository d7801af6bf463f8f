"""CausalLM: next-token batches, padded, flattened or packed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._arrays.padding import require_truncate
from .._arrays.width import Width
from .._base.errors import CollateError
from .._base.offsets import runs
from .._collator.batcher import Cuttable
from .._collator.tracks import Track
from .._planning.bins import group
from .._planning.placement import Placement, cut_into_pieces
from .documents import LABEL_SOURCES, Documents
from .flattened import OpenedFlat, describe_documents
from .opened import OpenedPack
from .text import IDS, LABELS, MASK, TextRecipe, attention_mask, warn_if_unscored

POSITIONS = "position_ids"
_PACK_MARKERS = ("segment_ids", "sample_index")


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

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalize_integers(eos_id=None, ignore_index=None, first_position=0, pack=1)
        if self.flatten and (self.pack or self.rows):
            raise CollateError("flatten=True gives one row, so it takes neither pack= nor rows=.")
        if self.seq_idx and not self.flatten:
            raise CollateError("seq_idx belongs to the flattened form.\nAdd flatten=True.")
        if self._joined and (given := self._arguments().keys() & {"side", "length", "multiple_of", "buckets"}):
            raise CollateError(
                f"flattened and packed documents are not padded, so they take no {', '.join(sorted(given))}.\n"
                "max_length and truncate limit each document."
            )

    @property
    def _joined(self) -> bool:
        return self.flatten or self.pack is not None

    def _other_rows(self, samples: int) -> int:
        return samples if self._joined else super()._other_rows(samples)

    def _collate(self, samples: Any) -> Any:
        sheet = self._sheet(samples)
        documents = Documents(sheet, self.pad_id, self.ignore_index)
        documents.others = self._follower_tracks(sheet, documents.ids)
        if POSITIONS in documents.others and (self.position_ids or self._joined or self.eos_id is not None):
            raise CollateError(
                "position_ids, eos_id, flatten and pack need positions of their own.\n"
                "Drop() the samples' in rules=, and ask for position_ids=True.",
                path=(POSITIONS,),
            )
        if self._joined or self.eos_id is not None:
            documents.require_unpadded()
        if self.eos_id is not None:
            documents.end_with(self.eos_id)
        if self.shift:
            documents.shift(self._like_labels())
        if self._joined:
            return sheet.with_others(self._join(documents))
        return self._finish(self._pad(documents), sheet)

    def _pad(self, documents: Documents) -> dict[Any, Any]:
        ids, compute = documents.ids, documents.ids.compute
        xp, padding = compute.xp, self._padding(ids)
        batch = {IDS: ids.padded(padding), MASK: attention_mask(ids, documents.attention, padding)}
        labels, mask = documents.labels.padded(padding), batch[MASK]
        width = padding.widths[0]
        with compute.scope():
            if width and (self.side == "left" or documents.attention is not None):  # padding predicts nothing
                first, places = xp.argmax(mask, axis=1)[:, None], compute.arange(width)
                blind = places < first if self.shift else (places == first) & (first > 0)
                labels = xp.where(blind, self.ignore_index, labels)
            batch[LABELS] = labels
            if self.position_ids:
                real = compute.astype(mask != 0, ids.dtype)
                batch[POSITIONS] = (
                    xp.cumulative_sum(real, axis=1, dtype=real.dtype) + (self.first_position - 1)
                ) * real
        warn_if_unscored(
            ids,
            labels if self.shift else compute.slice(labels, (slice(None), slice(min(1, width), width))),
            self.ignore_index,
        )
        others = {key: track.deliver(track.padded(padding)) for key, track in documents.others.items()}
        return {key: ids.deliver(array) for key, array in batch.items()} | others

    def _join(self, documents: Documents) -> dict[Any, Any]:
        limits = [limit for limit in (self.max_length, self.pack if self.truncate else None) if isinstance(limit, int)]
        if limits and documents.ids.lengths.max() > min(limits):
            require_truncate(documents.ids.field, documents.ids.lengths, Width(max_length=min(limits)), self.truncate)
            documents.truncate(min(limits), self.truncate == "left")
        if not self.shift:
            documents.ignore_first_labels()
        ids = documents.ids
        warn_if_unscored(ids, documents.labels.cells, self.ignore_index)
        tracks: dict[Any, Track] = {IDS: ids, LABELS: documents.labels, **documents.others}
        if self.pack is None:
            batch = {key: track.deliver(track.cells[None, ...], None) for key, track in tracks.items()}
            batch[POSITIONS] = ids.output.integers(runs(self.first_position, ids.lengths)[None])
            return batch | describe_documents(ids.lengths, ids.output, self.seq_idx)
        if self.shift and not ids.lengths.all():
            raise ids.field.error(int(ids.lengths.argmin()), "the shift leaves it empty.\nLeave it out.")
        pieces = cut_into_pieces(ids, self.pack, "error", "Raise pack, or name the end to cut with truncate=.")
        placement = Placement(ids, pieces, group(pieces.length, self.pack, "best_fit", None), self.pack, self.rows)
        batch = {key: track.deliver(placement.packed(track)) for key, track in tracks.items()}
        batch[POSITIONS] = placement.positions(ids.output, self.first_position, ids.dtype)
        markers = placement.segment_ids(ids.output), placement.sample_index(ids.output)
        return batch | dict(zip(_PACK_MARKERS, markers, strict=True))

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> Cuttable:
        made, rules = [LABELS, POSITIONS], self._rules
        if self.flatten:
            return OpenedFlat(batch, self._token_keys(made), rules, like, self.seq_idx)
        if self.pack is not None:
            return OpenedPack(batch, self._token_keys(made), _PACK_MARKERS, rules, like)
        return self._open_with(batch, like, self._reading_rules(made if self.position_ids else [LABELS]))
