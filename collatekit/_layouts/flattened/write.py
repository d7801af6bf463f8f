"""Documents one after another in a single row, each with any filler behind it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..._backends import HOST, Array, Backend
from ..._base.offsets import Ints, offsets_of, round_up, runs
from ..fill import fill_array

FLAT_MARKS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


class Spans(NamedTuple):
    """The stretches of a row that its documents take, each with its filler."""

    sizes: Ints
    offsets: Ints
    longest: int


def spans_of(sizes: Ints) -> Spans:
    return Spans(sizes, offsets_of(sizes), sizes.item(sizes.argmax()) if len(sizes) else 0)


class Flattening(NamedTuple):
    """The options of a flattened row, and the filler and added arrays that follow from them."""

    align: int | None = None  # each document starts at a multiple of this
    multiple_of: int | None = None  # and the last one's filler rounds the row up to one of this
    first_position: int = 0
    seq_idx: bool = False

    @property
    def has_filler(self) -> bool:
        return bool(self.align or self.multiple_of)

    @property
    def roles(self) -> list[str]:
        return [*FLAT_MARKS, *["seq_idx"] * self.seq_idx, *["seq_lengths"] * self.has_filler]

    def spans(self, lengths: Ints) -> Spans:
        if not self.has_filler or not len(lengths):
            return spans_of(lengths)
        sizes = round_up(lengths, self.align or 1)
        sizes[-1] += -sizes.sum() % (self.multiple_of or 1)
        return spans_of(sizes)

    def marks(self, lengths: Ints, spans: Spans, output: Backend) -> dict[str, Any]:
        marks = attention_marks(spans, output)
        if self.seq_idx:
            marks["seq_idx"] = output.from_host(np.repeat(np.arange(len(lengths), dtype=np.int32), spans.sizes)[None])
        if self.has_filler:
            marks["seq_lengths"] = output.integers(lengths, None, "int32")
        return marks

    def with_filler(self, compute: Backend, cells: Array, dtype: str, lengths: Ints, spans: Spans, fill: Any) -> Array:
        """Return the cells with filler after each document. A fill of None continues the count, as positions do."""
        sizes, offsets = spans.sizes, offsets_of(lengths)
        if spans.offsets[-1] == offsets[-1]:
            return cells
        beyond = runs(1 - lengths, sizes).clip(0)  # how far each cell lies behind its document's end
        index = runs(offsets[:-1], sizes) - beyond
        index[np.repeat(lengths == 0, sizes) if fill is None else beyond > 0] = offsets[-1]
        shape = (1, *cells.shape[1:])
        with compute.scope():
            filler = fill_array(self.first_position - 1 if fill is None else fill, dtype, compute, shape)
            filled = compute.take(
                compute.concat([cells, compute.xp.broadcast_to(filler, shape)]), compute.integers(index)
            )
            if fill is not None:
                return filled
            return filled + compute.adopt(HOST.astype(beyond.reshape(-1, *[1] * (len(shape) - 1)), dtype), HOST, dtype)


def attention_marks(spans: Spans, output: Backend) -> dict[str, Any]:
    """Return flash attention's arguments, `cu_seq_lens_*` and `max_length_*`."""
    _, offsets, longest = spans
    queries, keys = output.integers(offsets, None, "int32"), output.from_host(offsets.astype(np.int32))
    return {"cu_seq_lens_q": queries, "cu_seq_lens_k": keys, "max_length_q": longest, "max_length_k": longest}


def packed_spans(rows: Ints, starts: Ints, stops: Ints, shape: tuple[int, ...], align: int) -> Spans:
    """Return the spans of these pieces, with all packed rows end to end. A row's padding counts as one more piece."""
    count, width = shape
    edges = [np.arange(count + 1) * width, rows * width + starts, rows * width + round_up(stops, align)]
    offsets = np.unique(np.concatenate(edges))
    return spans_of(offsets[1:] - offsets[:-1])
