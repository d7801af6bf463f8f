"""Collating `Media` fields in the order of the tokens, and holding them to their placeholders."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray
from .._arrays.joining import Joining
from .._arrays.packing import PackedLayout
from .._arrays.sequences import as_sequences, lengths_of, splice, with_cells
from .._backends import Array, Backend
from .._base.errors import CollateError, located
from .._base.offsets import Ints, offsets_of
from .._batches.media import first_appearances
from .._columns.column import Column
from .._columns.field import Field
from .._columns.reading import read
from .._rules.media import lengths_key
from .._tables.arrays import Arrays
from .._tree import is_array
from .fields import OwnFields
from .kept import Stretches, packed_pieces, padded_rows, whole_samples

_JOINING = Joining(0, ("values", "extent"))


class MediaFields:
    """One call's. `tokens` has the placeholder of each key."""

    def __init__(self, tokens: Mapping[Any, int | None], fields: OwnFields) -> None:
        self.tokens, self.fields = tokens, fields
        self.count = len(fields.samples)
        self.has = {key: _has_media(fields.own[key]) if key in fields else np.zeros(self.count, bool) for key in tokens}
        self.expected: dict[Any, Ints] = {}  # each sample's placeholders

    def count_placeholders(self, ids: Column, owners: Ints | None = None) -> None:
        """Before the ids are edited. `owners` are the samples of their sequences, where those are not the same."""
        guarded = {key: token for key, token in self.tokens.items() if token is not None}
        if not guarded or not ids.compute.has_values:
            return
        ids = with_cells(ids)
        cells, stretches = ids.compute.to_host(ids.flat), whole_samples(lengths_of(ids))
        for key, token in guarded.items():
            counts = self.expected[key] = stretches.tally(cells == token, len(stretches.sample))
            has = self.has[key] if owners is None else np.append(self.has[key], False)[owners]
            for at in np.flatnonzero(has != (counts > 0))[:1].tolist():
                found = "this field, but no" if has[at] else "no such field, but the"
                raise self.error(
                    key,
                    at if owners is None else owners[at],
                    f"the sample has {found} placeholder {token}, so the model would pair others' media wrongly.\n"
                    "Give it both or neither.",
                )

    def require_placeholders(self, compute: Backend, ids: Array, kept: Stretches, owners: Ints | None = None) -> None:
        """The batch must still hold them all."""
        cells = compute.to_host(ids) if self.expected else None
        for key, expected in self.expected.items():
            counts = kept.tally(cells == self.tokens[key], len(expected))
            for at in np.flatnonzero(counts != expected)[:1].tolist():
                raise self.error(
                    key,
                    at if owners is None else owners[at],
                    f"{counts[at]} of its {expected[at]} placeholders would be in the batch, but all of its media.\n"
                    "Raise the limit that cuts it, or leave the sample out.",
                )

    def add_to_packed(self, batch: dict[Any, Any], ids: Column, layout: PackedLayout) -> dict[Any, Any]:
        samples, rows = layout.sample, np.repeat(np.arange(len(layout.sizes)), layout.sizes)
        if self.expected:
            self.require_placeholders(ids.compute, with_cells(ids).flat, packed_pieces(layout, lengths_of(ids)))
        for key in self.tokens:
            last_rows = np.zeros(self.count, np.int64)
            last_rows[samples] = rows
            for sample in samples[self.has[key][samples] & (last_rows[samples] != rows)][:1]:
                raise self.error(
                    key, sample, "the sample would be cut across rows.\nUse longer rows, and no strategy='wrap'."
                )
        return self.add_to(batch, np.arange(self.count), first_appearances(samples, self.count))

    def add_to_padded(self, batch: dict[Any, Any], entries: Ints, ids: Array) -> dict[Any, Any]:
        if self.expected:
            source = BatchArray(ids)
            self.require_placeholders(source.compute, source.array, padded_rows(source.array), entries)
        return self.add_to(batch, entries)

    def error(self, key: Any, row: int, message: str) -> CollateError:
        return self.fields.root.child(key, ()).error(row, message)

    def add_to(self, batch: dict[Any, Any], entries: Ints, order: Ints | None = None) -> dict[Any, Any]:
        """`entries` has the sample of each length, and one past the last for filler. `order` is that of the tokens."""
        for key, has in self.has.items():
            if not has.any():
                continue
            wanted = entries if order is None else order
            wanted = wanted[np.append(has, False)[wanted]]
            with located((key,)):
                values, lengths, output = _joined(self.fields.own[key], wanted.tolist())
            for name, array in (key, values), (lengths_key(key), output.integers(np.append(lengths, 0)[entries], 0)):
                if name in batch:
                    raise CollateError("Media needs this key.\nRename the samples' field, or Drop() it.", path=(name,))
                batch[name] = array
        return batch


def is_media(value: Any) -> bool:
    """An empty list or array is none."""
    if is_array(value):
        return tuple(value.shape[:1]) != (0,)
    return value is not None and not (isinstance(value, list | tuple) and not value)


def _has_media(field: Field) -> np.ndarray[Any, Any]:
    if isinstance(field.whole, Arrays) and field.whole.levels:
        return field.whole.sizes() > 0
    return np.array(list(map(is_media, field.values)))


def _joined(field: Field, rows: Sequence[int]) -> tuple[Array, Ints, Backend]:
    """These samples' arrays one after another, the length of every sample, and where the result lies."""
    if isinstance(field.whole, Arrays) and field.whole.levels:
        column = as_sequences(read(field))
        lengths, picked = lengths_of(column), list(rows)
        cells = with_cells(column) if picked == np.flatnonzero(lengths).tolist() else None
        cells = cells or splice(column, offsets_of(lengths)[picked], lengths[picked], lengths[picked])
        return column.deliver(cells.flat, None), lengths, column.output
    parts, owners = [], []
    for row in rows:
        value = field.values[row]
        is_list_of_arrays = isinstance(value, list | tuple) and all(is_array(item) and item.ndim for item in value)
        own = [item[None, ...] for item in value] if is_list_of_arrays else [value]  # each is then copied only once
        parts += own
        owners += [row] * len(own)
    column = read(field.with_values(parts, list(map(field.sample_index, owners))))
    values, (sizes, _) = _JOINING.write(column)
    lengths, repeats = np.bincount(owners, sizes[:, 0], len(field.values)), np.bincount(rows, None, len(field.values))
    return values, lengths.astype(np.int64) // np.maximum(repeats, 1), column.output
