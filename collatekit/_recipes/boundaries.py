"""Samples that were padded or packed before: which of their tokens are real, and where each document starts."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._arrays.sequences import lengths_of, with_cells
from .._backends import Array
from .._base.errors import CollateError, located
from .._base.offsets import Ints, offsets_of, runs
from .._base.warn import warn
from .._columns.column import Column
from .._columns.field import Field
from .._tables.arrays import Arrays
from .fields import OwnFields, required
from .tokens import tokens_in

POSITIONS, SEQ_LENGTHS, SEGMENTS, SAMPLE_INDEX = "position_ids", "seq_lengths", "segment_ids", "sample_index"
BOUNDARY_KEYS = frozenset([POSITIONS, SEQ_LENGTHS, SEGMENTS])


def boundary_keys(values: Mapping[Any, Any], ruled: Collection[Any]) -> list[str]:
    """The samples' fields that tell their documents, and are no data. `position_ids` may be either, and is left out."""
    if BOUNDARY_KEYS.isdisjoint(values):
        return []
    keys = (
        [SEQ_LENGTHS]
        if SEQ_LENGTHS in values and SEQ_LENGTHS not in ruled and _holds_lists(values[SEQ_LENGTHS])
        else []
    )
    if SEGMENTS in values and SAMPLE_INDEX in values and SEGMENTS not in ruled:  # a packed row
        keys += [key for key in (SEGMENTS, SAMPLE_INDEX, "positions") if key in values and key not in ruled]
    return keys


def check_stored_rows(values: Mapping[Any, Any], ruled: Collection[Any], keys: Collection[str], adds_eos: bool) -> None:
    """For samples with `segment_ids`. `keys` come from `boundary_keys`."""
    if SEGMENTS in keys and adds_eos:
        raise CollateError(
            "a packed row's segment may be a piece of a document, which eos_id would end.\n"
            "Add the end tokens before packing, and leave eos_id out.",
            path=(SEGMENTS,),
        )
    if SEGMENTS not in keys and SEGMENTS not in ruled and "positions" in values:
        warn(
            "these samples look like packed rows, but lack sample_index, so each is taken for one document, padding "
            "and all. Keep that field. If segment_ids means something else, give it a rule."
        )


def _holds_lists(values: Any) -> bool:
    if isinstance(values, Arrays):
        return bool(values.levels)
    return any(isinstance(value, list | tuple) or getattr(value, "ndim", 0) for value in values)


class Boundaries(NamedTuple):
    """For each token of all samples, on the host."""

    is_real: Array
    is_first: Array  # of a document that is not its sample's first
    teller: str | None  # the key of a field that shows several documents in a sample


def find_boundaries(
    fields: OwnFields, ids: Column, attention: Column | None, positions: Column | None, keys: Collection[str]
) -> Boundaries:
    """`positions` are the samples' own, if those are on one axis. `keys` come from `boundary_keys`."""
    offsets = offsets_of(lengths_of(ids))
    is_real = np.ones(offsets[-1], bool) if attention is None else _on_host(attention) != 0
    if SEGMENTS in keys:
        segments = _on_host(tokens_in(required(fields.peek(SEGMENTS)), ids))
        is_real &= segments != 0
    real = np.flatnonzero(is_real)
    owners = np.searchsorted(offsets, real, side="right") - 1
    is_later = np.diff(owners, prepend=-1) == 0  # than its sample's first real token
    starts = {}
    if SEQ_LENGTHS in keys:
        starts[SEQ_LENGTHS] = _by_lengths(fields.peek(SEQ_LENGTHS), offsets, real, owners)
    if SEGMENTS in keys:
        starts[SEGMENTS] = np.diff(segments[real], prepend=0) != 0
    if positions is not None:
        places = _on_host(positions)[real]
        starts[POSITIONS] = places <= places[~is_later][np.cumsum(~is_later) - 1]
    is_first, teller = np.zeros_like(is_real), None
    for key, found in starts.items():
        is_first[real[found & is_later]] = True
        teller = teller or (key if (found & is_later).any() else None)
    return Boundaries(is_real, is_first, teller)


def _on_host(column: Column) -> Array:
    column = with_cells(column)
    with located(column.field.path):
        return column.compute.to_host(column.flat)


def _by_lengths(field: Field, offsets: Ints, real: Ints, owners: Ints) -> Array:
    """For each real token, whether a document starts there. The lengths may count the padding, or leave it out."""
    column = tokens_in(field)
    sizes, counts = _on_host(column).astype(np.int64), lengths_of(column)
    ends, teller = offsets_of(sizes), np.repeat(np.arange(len(counts)), counts)
    totals, lengths = np.diff(ends[offsets_of(counts)]), np.diff(offsets)
    real_counts = np.bincount(owners, None, len(lengths))
    is_wrong = (totals != lengths) & (totals != real_counts)
    is_wrong[teller[(sizes < 0) | (sizes > lengths[teller])]] = True
    for row in [row for row in field.rows if is_wrong[row]][:1] if is_wrong.any() else ():
        raise field.error(
            row,
            f"the lengths {sizes[teller == row].tolist()}, but the sample has {real_counts[row]} tokens.\n"
            "Give the lengths of its documents. If the field means something else, give it a rule.",
        )
    within = ends[:-1] - ends[offsets_of(counts)[teller]]
    counts_padding = (totals == lengths)[teller]
    places = np.where(
        counts_padding, np.searchsorted(real, offsets[teller] + within), offsets_of(real_counts)[teller] + within
    )
    found = np.zeros(len(real) + 1, bool)
    found[places] = True
    return found[:-1]


def sample_at(ids: Column, flags: Array) -> int:
    """The sample of the first token that is flagged."""
    return int(np.searchsorted(offsets_of(lengths_of(ids)), flags.argmax(), side="right")) - 1


def refuse_in_padded_form(fields: OwnFields, ids: Column, found: Boundaries, attention: Column | None) -> None:
    advice = "Pass flatten=True or pack=, which keep documents apart and leave padding out."
    if found.teller is not None:
        raise fields.root.child(found.teller, ()).error(
            sample_at(ids, found.is_first),
            f"the sample holds several documents, which the padded form's mask would join.\n{advice} "
            "If the field means something else, give it a rule.",
        )
    unmasked = ~found.is_real if attention is None else ~found.is_real & (_on_host(attention) != 0)
    if unmasked.any():
        raise fields.root.child(SEGMENTS, ()).error(
            sample_at(ids, unmasked), f"the sample is a packed row, whose padding would be scored.\n{advice}"
        )


def require_no_hole(attention: Column) -> None:
    is_real, offsets = _on_host(attention) != 0, offsets_of(lengths_of(attention))
    begins = is_real & ~np.append(False, is_real[:-1])
    firsts = offsets[:-1][np.diff(offsets) > 0]
    begins[firsts] = is_real[firsts]
    stretches = np.diff(offsets_of(begins.astype(np.int64))[offsets])
    if (stretches > 1).any():
        raise attention.field.error(
            int((stretches > 1).argmax()),
            "it has a 0 between real tokens, which flatten and pack have no mask to hide.\n"
            "Take those tokens out, or use the padded form.",
        )


def require_plain_positions(positions: Column, first_position: int) -> None:
    """Flattened and packed batches count positions anew, which must lose nothing. Each sequence is a document."""
    places, lengths = _on_host(positions), lengths_of(positions)
    starts = places - runs(0, lengths)
    is_odd = (starts != np.repeat(np.append(starts, 0)[offsets_of(lengths)[:-1]], lengths)) | ~np.isin(
        starts, (0, first_position)
    )
    if is_odd.any():
        raise positions.field.error(
            sample_at(positions, is_odd),
            f"they do not count each document from {first_position}, as flatten and pack would.\n"
            "Set first_position=, or tell the documents by seq_lengths and Drop() these in rules=.",
        )
