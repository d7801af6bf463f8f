"""Reading back a batch's `Media` fields, whose entries lie in the order of their placeholder tokens."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._base.errors import CollateError, located
from ..._base.offsets import Ints, offsets_of
from ..._batches.edited import join_views
from ..._batches.view import BatchView, Member
from ..._layouts.batch_array import BatchArray, host_integers
from ..._layouts.blocks import Blocks
from ..._layouts.packed.view import Segments
from ..._layouts.view import FieldView, Taken
from .rule import lengths_key


def open_with_media(batch: Any, keys: Collection[Any], open_rest: Callable[[Any], BatchView]) -> BatchView:
    if not keys or not isinstance(batch, Mapping):
        return open_rest(batch)
    own = {*keys, *map(lengths_key, keys)}
    rest = open_rest({key: value for key, value in batch.items() if key not in own})
    rest.require_rows()
    root = Member((), _MediaView(batch, keys, rest))
    return replace(rest, root=root, leaves=[*rest.leaves, root], reopen=None)


class _Media(NamedTuple):
    values: BatchArray
    given_lengths: BatchArray
    lengths: Ints  # of each entry: a sample, or a row of a pair
    starts: Ints

    def of(self, entries: Sequence[int], in_token_order: Sequence[int], key: Any) -> dict[Any, Any]:
        """Return this field and its lengths, by key, for a batch of these entries. Empty if they have no media."""
        picked = list(in_token_order)
        if not self.lengths[picked].any():
            return {}
        values = self.values.deliver(self.values.select_runs(self.starts[picked], self.lengths[picked]))
        return {key: values, lengths_key(key): self.deliver_lengths(self.lengths[list(entries)])}

    def deliver_lengths(self, lengths: Ints) -> Any:
        return self.given_lengths.output.integers(lengths, None, self.given_lengths.dtype)


def _read(values: Any, given: Any, order: Ints) -> _Media:
    source, lengths = BatchArray(values), host_integers(given, "its lengths")
    if lengths.shape != order.shape or source.shape[:1] != (lengths.sum(),):
        raise CollateError(f"its lengths do not describe shape {source.shape} for {len(order)} samples.")
    starts = np.empty_like(lengths)
    starts[order] = offsets_of(lengths[order])[:-1]
    return _Media(source, BatchArray(given), lengths, starts)


def first_appearances(index: Ints, count: int) -> Ints:
    """Return the samples in the order of their first tokens. In `index`, padding has the value `count`."""
    flat = index.ravel()
    found, firsts = np.unique(flat[np.diff(flat, prepend=-1) != 0], return_index=True)
    return found[found < count][np.argsort(firsts[found < count])]


class _MediaView(FieldView):
    def __init__(self, batch: Mapping[Any, Any], keys: Collection[Any], rest: BatchView) -> None:
        self.rest, self.keys = rest.root.view, keys
        self.segments: Segments | None = rest.segments
        self.pairs, self.entries = None, rest.sample_count or 0
        if rest.has_pairs:  # each has two entries
            self.pairs, self.entries = rest.count or 0, 2 * self.entries
        order = np.arange(self.entries)
        if self.segments is not None:
            order = first_appearances(np.where(self.segments.valid, self.segments.index, self.entries), self.entries)
        self.media: dict[Any, _Media] = {}
        for key in keys:
            with located((key,)):
                if (key in batch) != (lengths_key(key) in batch):
                    raise CollateError(f"it comes with {lengths_key(key)!r}, but the batch has only one of the two.")
                if key in batch:
                    self.media[key] = _read(batch[key], batch[lengths_key(key)], order)

    @property
    def has_rows_first(self) -> bool:
        return False

    def has_other_entries(self, rows: int) -> bool:
        return any(
            values.shape[0] == rows and not (np.array_equal(starts, np.arange(rows)) and lengths.all())
            for values, _, lengths, starts in self.media.values()
        )

    def samples(self, rows: Sequence[int]) -> list[Any]:
        samples = self.rest.samples(rows)
        for key, (values, _, lengths, starts) in self.media.items():
            for sample, row in zip(samples, rows, strict=True):
                entries = [row] if self.pairs is None else [row, self.pairs + row]
                if lengths[entries].any():
                    pieces = values.pieces(
                        (slice(starts.item(at), starts.item(at) + lengths.item(at)),) for at in entries
                    )
                    sample[key] = pieces[0] if self.pairs is None else tuple(pieces)
        return samples

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        entries = ordered = list(rows)
        if self.pairs is not None:
            entries = ordered = [*rows, *[self.pairs + row for row in rows]]
        if self.segments is not None:
            entries, index = self.segments.renumbered(rows)
            ordered = [entries[at] for at in first_appearances(index, len(entries))]
        batch = self.rest.take(rows, trim)[0]
        for key, media in self.media.items():
            batch |= media.of(entries, ordered, key)
        return batch, {}

    def join(self, views: Sequence[_MediaView]) -> Taken:
        batch = join_views([view.rest for view in views])
        for key in self.keys:
            found = [view.media[key] for view in views if key in view.media]
            if not found:
                continue
            with located((key,)):
                values = Blocks([media.values for media in found]).concat(
                    0, "Media are joined on axis 0, so their other axes must agree."
                )
            each = [
                view.media[key].lengths if key in view.media else np.zeros(view.entries, np.int64) for view in views
            ]
            lengths = np.concatenate(each)
            if self.pairs is None:
                batch |= {key: values, lengths_key(key): found[0].deliver_lengths(lengths)}
            else:  # the first rows of all pairs come before the second ones
                is_second = np.concatenate([np.arange(view.entries) >= view.entries // 2 for view in views])
                order = np.argsort(is_second, kind="stable").tolist()
                joined = _Media(BatchArray(values), found[0].given_lengths, lengths, offsets_of(lengths))
                batch |= joined.of(order, order, key)
        return batch, {}
