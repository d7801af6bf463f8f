"""The keys of text samples and batches."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .._tables.arrays import Arrays

IDS, MASK, LABELS, ROW_MASK = "input_ids", "attention_mask", "labels", "row_mask"
COMPLETION, ASSISTANT = "completion_mask", "assistant_masks"


POSITIONS, SEQ_LENGTHS, SEGMENTS, SAMPLE_INDEX = "position_ids", "seq_lengths", "segment_ids", "sample_index"


BOUNDARY_KEYS = frozenset([POSITIONS, SEQ_LENGTHS, SEGMENTS])


def boundary_keys(values: Mapping[Any, Any], ruled: Collection[Any]) -> list[str]:
    """Return the samples' keys that tell their documents and hold no data, which `position_ids` may."""
    keys = []
    if SEQ_LENGTHS in values and SEQ_LENGTHS not in ruled and _holds_lists(values[SEQ_LENGTHS]):
        keys.append(SEQ_LENGTHS)
    if SEGMENTS in values and SAMPLE_INDEX in values and SEGMENTS not in ruled:  # a packed row
        keys += [key for key in (SEGMENTS, SAMPLE_INDEX, "positions") if key in values and key not in ruled]
    return keys


def _holds_lists(values: Any) -> bool:
    if isinstance(values, Arrays):
        return bool(values.levels)
    return any(isinstance(value, list | tuple) or getattr(value, "ndim", 0) for value in values)
