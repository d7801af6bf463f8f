"""The padding kernel's launch plan, for torch and CuPy. The kernel is off by default: it has not yet run on a GPU."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import _native
from .._base.offsets import Ints, Shape, offsets_of
from .._base.warn import warn
from .layout import Layout

ENABLED = os.environ.get("COLLATEKIT_KERNEL", "0") not in ("", "0")
STANDARD = "c++17"
THREADS = 256
WORDS = (1, 2, 4, 8, 16)
_HEAD = 8  # the integers before the lengths
_PRESENT = 2

T = TypeVar("T")


class Launch(NamedTuple):
    """One launch of the kernel: its entry point, its grid, and the table of samples that it reads."""

    name: str
    blocks: int
    table: Ints
    mask: Shape | None  # its shape, if it is written
    lengths: slice  # where the table holds them, so that they need no transfer of their own


def source() -> str:
    return files(__package__).joinpath("pad.cu").read_text(encoding="utf-8")


def loaded_once(load: Callable[[Any], T]) -> Callable[[Any], T | None]:
    """Cache a function that compiles the kernel for a device. If it fails, warn once and return None."""

    @cache
    def attempt(device: Any) -> T | None:
        try:
            if _native.core is None:
                raise ImportError(f"it needs the compiled core, but {_native.absence}")
            return load(device)
        except Exception as error:  # the errors of CUDA's and NVRTC's bindings have no narrower base
            warn(
                f"COLLATEKIT_KERNEL is set, but the kernel cannot run on {device}, so the library's own operations "
                f"pad instead. {type(error).__name__}: {error}"
            )
            return None

    return attempt


def launch_of(planned: tuple[int, int, Ints], block: Shape, axes: Shape, masked: bool) -> Launch:
    """Return the launch that the core planned, for a block of this shape whose samples are padded on these axes."""
    word, threads, table = planned
    mask = (block[0], *[block[axis + 1] for axis in axes]) if masked and axes else None
    return Launch(f"pad{word}", -(-threads // THREADS), table, mask, slice(_HEAD, _HEAD + block[0] * len(axes)))


def _addresses_in(start: int, layout: Layout, itemsize: int) -> Ints:
    """Return the address of each sample in a flat array that starts at this address."""
    unpadded = math.prod([size for axis, size in enumerate(layout.shape) if axis not in layout.axes])
    sizes = layout.lengths.prod(axis=1).take(layout.rows)
    return start + offsets_of(sizes)[:-1] * (unpadded * itemsize)


def plan(
    layout: Layout,
    fill: bytes,
    addresses: Sequence[int] | Ints,
    strides: Sequence[Shape],
    masked: bool,
    flat: bool = False,
) -> Launch | None:
    """Plan a launch for samples that the core has not read, or return None if the kernel does not support them.

    `strides` are each sample's in bytes, or empty if all are contiguous. If `flat`, the one address is that of all
    samples, joined.
    """
    if _native.core is None:
        return None
    if flat:
        addresses = _addresses_in(addresses[0], layout, len(fill))
    ndim, rows = len(layout.shape), list(layout.rows)
    headers = np.zeros((len(layout.lengths), 2 + 2 * ndim), np.int64)
    headers[rows, 0], headers[rows, 1] = _PRESENT, addresses
    for column, axis in enumerate(layout.axes):
        headers[:, 2 + axis] = layout.lengths[:, column]
    if strides:
        headers[rows, 2 + ndim :] = strides
    planned = _native.core.plan_launch(headers, not strides, layout.shape, layout.axes, fill, layout.left, masked)
    return planned and launch_of(planned, layout.block, layout.axes, masked)
