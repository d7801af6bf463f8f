"""The padding kernel's table and launch shape. It is off by default, since it has not yet run on a GPU."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Sequence
from importlib.resources import files
from itertools import chain
from typing import NamedTuple

import numpy as np

from .._base.offsets import Ints, Shape, offsets_of
from .layout import Layout

ENABLED = os.environ.get("COLLATEKIT_KERNEL", "0") not in ("", "0")
STANDARD = "c++17"
THREADS = 256
_WARP = 32
_WORDS_PER_THREAD = 8
_HEAD = 8  # the integers before the lengths

Axis = tuple[int, int, int]  # width, column and scale; see pad.cu


class Launch(NamedTuple):
    name: str
    blocks: int
    table: Ints
    mask: Shape | None  # its shape, if it is written
    lengths: slice  # where the table holds them, so that they need no transfer of their own


def source() -> str:
    return files(__package__).joinpath("pad.cu").read_text()


def addresses_in(start: int, layout: Layout, itemsize: int) -> list[int]:
    """Where each sample lies in a flat array that starts at this address."""
    unpadded = math.prod([size for axis, size in enumerate(layout.shape) if axis not in layout.axes])
    sizes = layout.lengths.prod(axis=1).take(layout.rows)
    return (start + offsets_of(sizes)[:-1] * (unpadded * itemsize)).tolist()


def plan(layout: Layout, fill: bytes, addresses: Sequence[int], strides: Sequence[Shape], masked: bool) -> Launch:
    """`fill` is one element. `strides` are each sample's in bytes, or empty if all are contiguous."""
    rows, shape, padded = len(layout.lengths), layout.shape, layout.axes
    axes: list[Axis] = [(width, padded.index(at) if at in padded else -1, 1) for at, width in enumerate(shape)]
    mask = [axes[at] for at in padded] if masked else []
    if len(addresses) < rows:
        found = dict(zip(layout.rows, range(len(addresses)), strict=True))
        addresses = [addresses[found[row]] if row in found else 0 for row in range(rows)]
        strides = strides and [strides[found.get(row, 0)] for row in range(rows)]
    steps = list(chain.from_iterable(strides))

    # A line is one element of a strided sample, and else all from the last padded axis on.
    split = len(shape) if strides else max(padded, default=0)
    outer, (width, column, _) = axes[:split], axes[split] if split < len(shape) else (1, -1, 1)
    cell = math.prod(shape[split + 1 :]) * len(fill)
    word = math.gcd(16, cell, *addresses, *steps)
    value_threads, of_values = _block(rows, [*outer, (width * cell // word, column, cell // word)])
    mask_threads, of_mask = _block(rows, mask)

    threads = value_threads + mask_threads
    table = bytearray(fill * (16 // len(fill)))
    table += struct.pack("6q", rows, len(padded), layout.left, bool(strides), value_threads, threads)
    table += layout.lengths.tobytes()
    rest = [*addresses, *of_values, *of_mask, *steps]
    table += struct.pack(f"{len(rest)}q", *rest)
    return Launch(
        f"pad{word}",
        -(-threads // THREADS),
        np.frombuffer(table, np.int64),
        (rows, *[axis[0] for axis in mask]) if mask else None,
        slice(_HEAD, _HEAD + layout.lengths.size),
    )


def _block(rows: int, axes: list[Axis]) -> tuple[int, list[int]]:
    """The threads that write a block with these axes, and its entries in the table."""
    if not axes:
        return 0, [0, 0, 0]
    *outer, words = [axis[0] for axis in axes]
    lines, lanes = math.prod(outer), min(words, _WARP * -(-words // (_WARP * _WORDS_PER_THREAD)))
    return rows * lines * lanes, [lines, lanes, len(axes), *chain.from_iterable(axes)]
