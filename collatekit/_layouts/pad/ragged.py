"""Padding a `Ragged`, whose samples are concatenated already. It is read as an Arrow list column is."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._base.errors import CollateError
from ..._columns.destination import Destination
from ..._columns.field import open_field
from ..._columns.reading import read
from ..._tables.arrays import Arrays
from ..._tables.reading import EMPTY_BATCH
from ..._tree import refusal_of
from ..batch_array import BatchArray, host_integers, sample_axes
from ..fill import is_scalar
from .write import Padding


def pad_ragged(values: Any, offsets: Any, padding: Padding, max_bytes: int) -> list[Any]:
    """Return the padded values, mask and lengths. Elements outside the offsets, such as filler, are ignored."""
    source, ends = BatchArray(values), host_integers(offsets, "offsets")
    if reason := refusal_of(type(values)) or source.output.refusal([values]):
        raise CollateError(f"found {reason}.")
    if len(padding.spec.axes) > 1:
        raise CollateError("a Ragged's samples differ on one axis alone.\nGive that as axis=.")
    (axis,) = sample_axes(padding.spec.axes, source.shape, 0)
    if ends.ndim != 1 or (np.diff(ends) < 0).any() or ends.max(initial=0) > source.shape[axis]:
        raise CollateError(
            f"the offsets do not describe axis {axis} of values of shape {source.shape}.\n"
            "They must ascend within it. If the samples are joined on another axis, give that as axis=."
        )
    if len(ends) < 2:
        raise CollateError(EMPTY_BATCH)
    if ends[-1] != source.shape[axis] and ends[-1] in source.shape:
        raise CollateError(
            f"the offsets end at {ends[-1]}, which fits another axis of shape {source.shape} than axis {axis}.\n"
            "Give the joined axis as axis=. If the rest is filler, cut it off the values."
        )

    compute, destination = source.compute, Destination(None, None, max_bytes)
    if axis and not is_scalar(padding.fill):  # the fill has the samples' own order of axes
        windows = [(*[slice(None)] * axis, slice(*ends[at : at + 2].tolist())) for at in range(len(ends) - 1)]
        return padding.write(read(open_field(source.pieces(windows), destination)))
    cells = source.select(range(ends[0], ends[-1]), axis)
    if axis:
        cells = compute.move_axis(cells, axis, 0)
        padding = Padding(padding.spec._replace(axes=(0,)), padding.fill, padding.roles)
    column = Arrays(len(ends) - 1, [cells], [np.diff(ends), *map(int, cells.shape[1:])])
    found = read(open_field(column, destination))
    if not axis:
        return padding.write(found.replace(output=source.output))
    padded, mask, lengths = padding.write(found)
    extras = [source.output.adopt(mask, compute, "bool"), source.output.integers(compute.to_host(lengths), 0)]
    return [source.deliver(compute.move_axis(padded, 1, axis + 1)), *extras]
