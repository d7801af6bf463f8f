"""Reading samples that are lists of sequences, as `nested=True` takes them."""

from __future__ import annotations

from collections.abc import Sequence
from types import NoneType
from typing import Any, cast

import numpy as np

from ..._backends import is_array
from ..._base.offsets import Shape
from ..._columns.field import Field
from ..._columns.gathering import as_list
from ..._columns.numbers import SEQUENCES
from ..._tables.arrays import Arrays
from ..._tables.whole import deferred
from ..arrangement import Extent
from ..batch_array import BatchArray


def sequence_lists(field: Field) -> list[Sequence[Any]]:
    """Return each sample's sequences. A sample that lacks the field has none."""
    groups: list[Sequence[Any]] = [()] * len(field.values)
    for row, value in zip(field.rows, map(as_list, field.present), strict=True):
        if type(value) is not list and is_array(value) and value.ndim:
            value = BatchArray(value).entries(range(value.shape[0]))
        if not isinstance(value, SEQUENCES) or NoneType in map(type, value):
            raise field.error(row, f"found {type(value).__name__}, but nested=True takes a list of sequences.")
        groups[row] = value
    return groups


def unnest(field: Field, leader: Extent | None) -> tuple[Field, Shape]:
    """Return the samples' sequences as samples of their own, equally many for each, and the batch's first two axes."""
    count = None if leader is None else len(leader[0]) // field.row_count
    whole = field.whole
    if isinstance(whole, Arrays) and len(whole.levels) > 1:
        most = int(whole.sizes().max())
        if most and (count is None or most <= count):
            count = count or most
            owners = np.arange(len(whole)).repeat(count).tolist
            items = field.with_values(
                cast("Sequence[Any]", whole.items(count)), deferred(len(whole) * count, owners), field.row_count * count
            )
            return items, (field.row_count, count)
    groups = sequence_lists(field)
    if count is None:
        count = max(map(len, groups))
    values: list[Any] = []
    indices: list[int] = []
    for row, group in enumerate(groups):
        if len(group) > count:
            raise field.error(row, f"{len(group)} sequences, but the field that it follows has at most {count}.")
        values += [*group, *[None] * (count - len(group))]
        indices += [field.sample_index(row)] * count
    return field.with_values(values, indices, field.row_count * count), (field.row_count, count)
