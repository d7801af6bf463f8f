"""The padding kernel's table and launch shape. It is off by default, since it has not yet run on a GPU."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from .layout import Ints, Layout, offsets_of

ENABLED = os.environ.get("COLLATEKIT_KERNEL", "0") not in ("", "0")
THREADS = 256
_WORDS_PER_THREAD = 4
_MOST_BLOCKS = 65535  # on the grid's second axis; the kernel loops over the rest


class Launch(NamedTuple):
    name: str
    grid: tuple[int, int]
    table: Ints


def source() -> str:
    return files(__package__).joinpath("pad.cu").read_text()


def addresses_in(start: int, layout: Layout, itemsize: int) -> Ints:
    """Where each sample lies in a flat array that starts at this address."""
    cells = layout.table()[list(layout.slots), 0]
    return start + offsets_of(cells)[:-1] * (layout.cell * itemsize)


def plan(layout: Layout, fill: bytes, addresses: Sequence[int] | Ints, strides: Any = None) -> Launch:
    """`fill` is one element. `strides` are each sample's, in bytes, unless all are contiguous. See pad.cu."""
    slots, rows = list(layout.slots), len(layout.lengths)
    # The last axis is a run of bytes: one element of a strided sample, else all from the last padded axis on.
    axes = len(layout.shape) if strides is not None else max(layout.axes, default=0)
    sizes = np.tile(np.array([*layout.shape, len(fill)], np.int64), (len(slots), 1))
    sizes[:, list(layout.axes)] = layout.lengths[slots]
    sizes = np.column_stack([sizes[:, :axes], sizes[:, axes:].prod(axis=1)])
    widths = [*layout.shape[:axes], math.prod(layout.shape[axes:]) * len(fill)]
    steps = np.cumprod(sizes[:, :0:-1], axis=1)[:, ::-1] if strides is None else np.array(strides, np.int64)
    starts = np.asarray(addresses, np.int64)
    word = int(np.gcd.reduce(np.concatenate([[16, widths[-1]], starts, sizes[:, -1], steps.ravel()])))
    widths[-1] //= word
    sizes[:, -1] //= word
    entries = np.zeros((rows, 3 + 2 * axes), np.int64)
    entries[slots] = np.column_stack([starts, sizes, steps, np.full(len(slots), word)])
    words = math.prod(widths)
    head = [*np.frombuffer(fill * (16 // len(fill)), np.int64), rows, words, axes + 1, layout.left, *widths]
    grid = min(-(-words // (THREADS * _WORDS_PER_THREAD)), _MOST_BLOCKS), min(rows, _MOST_BLOCKS)
    return Launch(f"pad{word}", grid, np.concatenate([np.array(head, np.int64), entries.ravel()]))
