"""Samples that were padded or packed before: which of their tokens are real, and where each document starts."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._base.errors import CollateError
from .._base.offsets import Ints, offsets_of, runs
from .._base.warn import warn
from .._columns.field import Field
from .._layouts.sequences import Sequences
from .fields import RecipeCall, required
from .keys import POSITIONS, SEGMENTS, SEQ_LENGTHS
from .tokens import tokens_in


def check_stored_rows(values: Mapping[Any, Any], ruled: Collection[Any], keys: Collection[str], adds_eos: bool) -> None:
    """Raise or warn if samples with `segment_ids` are packed rows that would be misread.

    `keys` come from `boundary_keys`.
    """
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


class Boundaries(NamedTuple):
    """NumPy flags for each token of all samples: whether it is real, and whether it starts a document."""

    is_real: Array
    is_first: Array  # of a document that is not its sample's first
    shown_by: str | None  # the key of a field that shows several documents in a sample


def find_boundaries(
    call: RecipeCall, ids: Sequences, attention: Sequences | None, positions: Sequences | None, keys: Collection[str]
) -> Boundaries:
    """Return which tokens are real, and which start a document.

    `positions` are the samples' own, if those are on one axis. `keys` come from `boundary_keys`.
    """
    offsets = offsets_of(ids.lengths)
    is_real = np.ones(offsets[-1], bool) if attention is None else attention.on_host() != 0
    if SEGMENTS in keys:
        segments = tokens_in(required(call.peek(SEGMENTS)), ids).on_host()
        is_real &= segments != 0
    real = np.flatnonzero(is_real)
    owners = np.searchsorted(offsets, real, side="right") - 1
    is_later = np.diff(owners, prepend=-1) == 0  # than its sample's first real token
    starts = {}
    if SEQ_LENGTHS in keys:
        starts[SEQ_LENGTHS] = _by_lengths(call.peek(SEQ_LENGTHS), offsets, real, owners)
    if SEGMENTS in keys:
        starts[SEGMENTS] = np.diff(segments[real], prepend=0) != 0
    if positions is not None:
        of_real = positions.on_host()[real]
        starts[POSITIONS] = of_real <= of_real[~is_later][np.cumsum(~is_later) - 1]
    is_first = np.zeros_like(is_real)
    for found in starts.values():
        is_first[real[found & is_later]] = True
    return Boundaries(is_real, is_first, next((key for key, found in starts.items() if (found & is_later).any()), None))


def _by_lengths(field: Field, offsets: Ints, real: Ints, owners: Ints) -> Array:
    """Return whether each real token starts a document, by `seq_lengths`. Those may count the padding or not."""
    column = tokens_in(field)
    sizes, counts = column.on_host().astype(np.int64), column.lengths
    ends, sample_of = offsets_of(sizes), np.repeat(np.arange(len(counts)), counts)
    totals, lengths = np.diff(ends[offsets_of(counts)]), np.diff(offsets)
    real_counts = np.bincount(owners, None, len(lengths))
    is_wrong = (totals != lengths) & (totals != real_counts)
    is_wrong[sample_of[(sizes < 0) | (sizes > lengths[sample_of])]] = True
    if (row := next((row for row in field.rows if is_wrong[row]), None)) is not None:
        raise field.error(
            row,
            f"the lengths {sizes[sample_of == row].tolist()}, but the sample has {real_counts[row]} tokens.\n"
            "Give the lengths of its documents. If the field means something else, give it a rule.",
        )
    within = ends[:-1] - ends[offsets_of(counts)[sample_of]]
    counts_padding = (totals == lengths)[sample_of]
    firsts = np.where(
        counts_padding, np.searchsorted(real, offsets[sample_of] + within), offsets_of(real_counts)[sample_of] + within
    )
    found = np.zeros(len(real) + 1, bool)
    found[firsts] = True
    return found[:-1]


def refuse_in_padded_form(call: RecipeCall, ids: Sequences, found: Boundaries, attention: Sequences | None) -> None:
    advice = "Pass flatten=True or pack=, which keep documents apart and leave padding out."
    if found.shown_by is not None:
        raise call.error(
            found.shown_by,
            ids.sample_of(found.is_first),
            f"the sample holds several documents, which the padded form's mask would join.\n{advice} "
            "If the field means something else, give it a rule.",
        )
    unmasked = ~found.is_real
    if attention is not None:
        unmasked &= attention.on_host() != 0
    if unmasked.any():
        raise call.error(
            SEGMENTS, ids.sample_of(unmasked), f"the sample is a packed row, whose padding would be scored.\n{advice}"
        )


def require_no_hole(attention: Sequences) -> None:
    is_real, offsets = attention.on_host() != 0, offsets_of(attention.lengths)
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


def require_plain_positions(positions: Sequences, first_position: int) -> None:
    """Raise unless each sequence's positions simply count up, since flattened and packed batches count them anew."""
    given, lengths = positions.on_host(), positions.lengths
    starts = given - runs(0, lengths)
    is_odd = (starts != np.repeat(np.append(starts, 0)[offsets_of(lengths)[:-1]], lengths)) | ~np.isin(
        starts, (0, first_position)
    )
    if is_odd.any():
        raise positions.field.error(
            positions.sample_of(is_odd),
            f"they do not count each document from {first_position}, as flatten and pack would.\n"
            "Set first_position=, or tell the documents by seq_lengths and Drop() these in rules=.",
        )
