"""Collating `Media` fields in the order of the tokens, and checking them against their placeholders."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._backends import Array, Backend, is_array
from ..._base.errors import CollateError, located
from ..._base.offsets import Ints, offsets_of
from ..._columns.field import Field
from ..._columns.reading import read
from ..._layouts.concat.write import Joining
from ..._layouts.packed.write import PackedLayout
from ..._layouts.sequences import Sequences, as_sequences
from ..._layouts.width import End
from ..._tables.arrays import Arrays
from ..fields import RecipeCall
from ..kept import Stretches, packed_pieces, truncated_samples, whole_samples
from .rule import lengths_key
from .view import first_appearances

_JOINING = Joining(0, ("values", "extent"))


class MediaFields:
    """The `Media` fields of one call. `tokens` has the placeholder of each key."""

    def __init__(self, tokens: Mapping[Any, int | None], call: RecipeCall) -> None:
        # The call holds this object, so holding the call would keep the samples alive until the collector runs.
        self.tokens, self.fields, self.count = tokens, call.own, call.count
        self._root = call.field_at((), ())
        self.has = {key: _has_media(call.own.get(key), self.count) for key in tokens}
        self.expected: dict[Any, Ints] = {}  # each sample's placeholders

    @property
    def has_any(self) -> bool:
        return any(has.any() for has in self.has.values())

    def count_placeholders(self, ids: Sequences, owners: Ints | None = None) -> None:
        """Count the placeholders before the ids are edited, and raise if a sample has only media or only placeholders.

        `owners` gives the sample of each sequence in `ids`, where those are not the same.
        """
        guarded = {key: token for key, token in self.tokens.items() if token is not None}
        if not guarded or not ids.compute.has_values:
            return
        cells, stretches = ids.compute.to_host(ids.cells), whole_samples(ids.lengths)
        for key, token in guarded.items():
            counts = self.expected[key] = stretches.tally(cells == token, len(stretches.sample))
            has = self.has[key] if owners is None else np.append(self.has[key], False)[owners]
            for at in np.flatnonzero(has != (counts > 0))[:1].tolist():
                found = "this field, but no" if has[at] else "no such field, but the"
                raise self.error(
                    key,
                    at,
                    f"the sample has {found} placeholder {token}, so the model would pair others' media wrongly.\n"
                    "Give it both or neither.",
                    owners,
                )

    def require_placeholders(self, compute: Backend, ids: Array, kept: Stretches, owners: Ints | None = None) -> None:
        """Raise if the `kept` tokens lack any of the placeholders that were counted."""
        for key, expected in self.expected.items():
            counts = kept.tally(compute.to_host(ids) == self.tokens[key], len(expected))
            for at in np.flatnonzero(counts != expected)[:1].tolist():
                raise self.error(
                    key,
                    at,
                    f"{counts[at]} of its {expected[at]} placeholders would be in the batch, but all of its media.\n"
                    "Raise the limit that cuts it, or leave the sample out.",
                    owners,
                )

    def add_to_packed(self, batch: dict[Any, Any], ids: Sequences, layout: PackedLayout) -> None:
        samples, rows = layout.sample, np.repeat(np.arange(len(layout.sizes)), layout.sizes)
        if self.expected:
            self.require_placeholders(ids.compute, ids.cells, packed_pieces(layout, ids.lengths))
        for key in self.tokens:
            last_rows = np.zeros(self.count, np.int64)
            last_rows[samples] = rows
            for sample in samples[self.has[key][samples] & (last_rows[samples] != rows)][:1]:
                raise self.error(
                    key, sample, "the sample would be cut across rows.\nUse longer rows, and no strategy='wrap'."
                )
        self.add_to(batch, np.arange(self.count), first_appearances(samples, self.count))

    def add_to_padded(self, batch: dict[Any, Any], entries: Ints, ids: Sequences | None, truncate: End | None) -> None:
        """Add the media to a padded batch. Placeholders are checked in the unpadded `ids`, to avoid a device sync."""
        if self.expected and ids is not None:
            kept = truncated_samples(ids.lengths, batch["input_ids"].shape[1], truncate == "left")
            self.require_placeholders(ids.compute, ids.cells, kept, entries)
        self.add_to(batch, entries, entries)

    def error(self, key: Any, row: int, message: str, owners: Ints | None = None) -> CollateError:
        """Return an error that names the field, and the sample that owns this row."""
        return self._root.child(key, ()).error(row if owners is None else owners[row], message)

    def add_to(self, batch: dict[Any, Any], entries: Ints, order: Ints) -> None:
        """Add each field to the batch, with the samples in `order`, and its lengths.

        `entries` has the sample for each length, and the number of samples for a filler row.
        """
        for key, has in self.has.items():
            if not has.any():
                continue
            wanted = order[np.append(has, False)[order]]
            with located((key,)):
                values, lengths, output = _joined(self.fields[key], wanted.tolist())
            for name, array in (key, values), (lengths_key(key), output.integers(np.append(lengths, 0)[entries], 0)):
                if name in batch:
                    raise CollateError("Media needs this key.\nRename the samples' field, or Drop() it.", path=(name,))
                batch[name] = array


def is_media(value: Any) -> bool:
    """Return whether a sample's value holds media. None and an empty list or array do not."""
    if is_array(value):
        return tuple(value.shape[:1]) != (0,)
    return value is not None and not (isinstance(value, list | tuple) and not value)


def _has_media(field: Field | None, count: int) -> np.ndarray[Any, Any]:
    """Return whether each of the samples has something in this field."""
    if field is None:
        return np.zeros(count, bool)
    if isinstance(field.whole, Arrays) and field.whole.levels:
        return field.whole.sizes() > 0
    return np.array(list(map(is_media, field.values)))


def _joined(field: Field, rows: Sequence[int]) -> tuple[Array, Ints, Backend]:
    """Return these samples' arrays concatenated, the length of every sample, and the result's backend."""
    if isinstance(field.whole, Arrays) and field.whole.levels:
        column = as_sequences(read(field))
        lengths, picked = column.lengths, list(rows)
        if picked != np.flatnonzero(lengths).tolist():
            column = column.splice(offsets_of(lengths)[picked], lengths[picked], lengths[picked])
        return column.deliver(column.cells, None), lengths, column.output
    parts, owners = [], []
    for row in rows:
        value = field.values[row]
        is_list_of_arrays = isinstance(value, list | tuple) and all(is_array(item) and item.ndim for item in value)
        own = [item[None, ...] for item in value] if is_list_of_arrays else [value]  # each is then copied only once
        parts += own
        owners += [row] * len(own)
    items = read(field.with_values(parts, list(map(field.sample_index, owners))))
    values, (sizes, _) = _JOINING.write(items)
    lengths, repeats = np.bincount(owners, sizes[:, 0], len(field.values)), np.bincount(rows, None, len(field.values))
    return values, lengths.astype(np.int64) // np.maximum(repeats, 1), items.output
