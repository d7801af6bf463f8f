"""Positions on three axes, as Qwen2-VL has them. A batch has those axes first; inside, they come last."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._backends import Array
from .._base.dtypes import info
from .._base.errors import located
from .._base.warn import warn
from .._batches.edited import EditedView
from .._batches.view import BatchView, Member
from .._columns.field import Field
from .._columns.reading import read
from .._layouts.batch_array import ALL, BatchArray
from .._layouts.concat.write import Joining
from .._layouts.sequences import Sequences
from .keys import POSITIONS

AXES = 3
_JOINING = Joining(1, ("values",))
_FOR_ALL = "Give every sample its positions. Rotary ones for text alone count from 0 on each axis."
_EITHER = (
    f"position_ids of 3 by 3 could be ({AXES}, n) or (n, k), and are taken for (n, k). "
    "If they are rotary positions, batch them with a longer sample."
)


def read_rotary(field: Field, ids: Sequences, is_padded: bool) -> Sequences | None:
    """Return the positions as sequences of three numbers for each token, or None unless each sample is `(3, n)`."""
    table = field.table()
    if field.present is not field.values:
        raise field.error(field.first_absent(), f"the field is missing or None.\n{_FOR_ALL}")
    if table is not None and table.ndim != 2:
        return None
    with located(field.path):
        column, lengths = read(field), ids.lengths
        if table is None:
            shapes = list(map(tuple, column.with_arrays().shapes))
        else:
            shapes = list(zip(table.sizes(0), table.sizes(1), strict=True))
        if len(shapes) < len(lengths) or any(len(shape) != 2 or shape[0] != AXES for shape in shapes):
            return None
        if (lengths == AXES).all() and shapes[0][1] != AXES:
            return None
        if (lengths == AXES).all() and is_padded:  # the other forms take no (n, k)
            warn(_EITHER)
            return None
        column.require_lengths(np.array([shape[1] for shape in shapes]), lengths, "'input_ids'")
        if info(column.dtype).kind not in "iu":
            raise field.error(0, f"expected integers, but found {column.dtype}.")
        column = read(field.with_values(field.values, range(len(lengths))), ids.dtype)
        joined = BatchArray(_JOINING.write(column.on_compute())[0])
    cells = joined.compute.move_axis(joined.array, 0, 1)
    return Sequences(field, joined.compute, column.output, joined.dtype, lengths, joined=cells).converted_like(ids)


def axes_first(positions: Array, text: Array | None = None) -> Array:
    """Return `(B, L, 3)` positions as `(3, B, L)`. With `text` positions in front, the result is `(4, B, L)`."""
    source = BatchArray(positions)
    compute, array = source.compute, source.compute.move_axis(source.array, -1, 0)
    if text is not None:
        array = compute.concat([BatchArray(text).array[None, ...], array])
    return source.output.place_of_batch(positions).adopt(array, compute, source.dtype, 1)


def open_with_rotary(batch: Any, axes: int, open_plain: Callable[[Any], BatchView]) -> BatchView:
    """Return the view of a batch whose `position_ids` may be `(axes, B, L)`. `open_plain` reads any other."""
    if not isinstance(batch, Mapping) or getattr(batch.get(POSITIONS), "ndim", 0) != 3:
        return open_plain(batch)
    source = BatchArray(batch[POSITIONS])
    if source.shape[0] != axes or source.shape[1:] != getattr(batch.get("input_ids"), "shape", None):
        return open_plain(batch)
    if source.shape == (AXES,) * 3 and not _has_padding_as_rotary(source, batch.get("attention_mask")):
        return open_plain(batch)
    view = open_plain({**batch, POSITIONS: source.deliver(source.compute.move_axis(source.array, 0, -1))})

    def to_sample(sample: dict[Any, Any]) -> dict[Any, Any]:
        own = BatchArray(sample[POSITIONS])
        turned = own.compute.move_axis(own.compute.slice(own.array, (ALL, slice(axes - AXES, axes))), 1, 0)
        return sample | {POSITIONS: own.deliver(turned)}

    root = EditedView(view.root.view, lambda part: part | {POSITIONS: axes_first(part[POSITIONS])}, to_sample)
    return replace(view, root=view.root._replace(view=root), leaves=[*view.leaves, Member((), root)], reopen=None)


def _has_padding_as_rotary(source: BatchArray, mask: Any) -> bool:
    """Return whether `(3, 3, 3)` positions have their axes first, which only the zeros on their padding can show."""
    if getattr(mask, "shape", None) == (AXES, AXES):
        is_padding, positions = BatchArray(mask).host() == 0, source.host()
        fits = [not positions[:, is_padding].any(), not positions[is_padding].any()]
        if fits[0] != fits[1]:
            return fits[0]
    warn(_EITHER)
    return False
