"""From the samples' lengths to the pieces that packed rows hold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._arrays.packing import PackedLayout
from .._arrays.sequences import lengths_of
from .._base.errors import CollateError
from .._base.offsets import Ints, runs
from .._columns.column import Column
from .._columns.field import Field
from .bins import Groups


class Pieces(NamedTuple):
    """Stretches of samples, none longer than a row."""

    sample: Ints
    start: Ints
    length: Ints


def check_length(length: int, capacity: int, overflow: str, field: Field, row: int, fix: str) -> None:
    if not length:
        raise field.error(row, "it is empty, and would leave no trace in a packed row.\nLeave it out.")
    if length > capacity and overflow == "error":
        raise field.error(row, f"length {length}, but a packed row holds {capacity}.\n{fix}")


def cut_into_pieces(column: Column, capacity: int, overflow: str, fix: str) -> Pieces:
    lengths = lengths_of(column)
    fits = lengths.item(lengths.argmax()) <= capacity
    for row in (lengths.argmin(), 0 if fits else (lengths > capacity).argmax()):
        check_length(lengths.item(row), capacity, overflow, column.field, int(row), fix)
    if fits:
        return Pieces(np.arange(len(lengths)), np.zeros(len(lengths), np.int64), lengths)
    counts = -(-lengths // capacity) if overflow == "split" else np.ones_like(lengths)
    sample, start = np.repeat(np.arange(len(lengths)), counts), runs(0, counts) * capacity
    return Pieces(sample, start, np.minimum(lengths[sample] - start, capacity))


def lay_out(pieces: Pieces, groups: Groups, rows: int | None) -> PackedLayout:
    """The pieces in the rows that `groups` puts them in. `rows` is the exact number of those, if there is one."""
    used = len(groups)
    if rows is not None and used > rows:
        raise CollateError(
            f"the samples need {used} packed rows, but rows is {rows}.\n"
            "Raise rows, pass fewer samples, or use Pack.stream, which carries the rest over."
        )
    # With one piece in each row they keep their order, so that what has an entry for each row has one for each piece.
    order = np.arange(used) if used == len(groups.order) else groups.order
    return PackedLayout(pieces.sample[order], pieces.start[order], pieces.length[order], groups.sizes, rows or used)
