"""An array of a batch, ready to be cut."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._backends import Array, is_array, place_of
from .._backends.layout import PaddedSides, side_at, start_of
from .._base.dtypes import info
from .._base.errors import CollateError, require_axes
from .._base.offsets import Ints, Shape, runs
from .._columns.destination import spend_on_result
from .._tree import map_arrays

ALL = slice(None)


class BatchArray:
    """An array of a batch, with the backend to cut it on (`compute`) and the one that the pieces go to (`output`).

    The two differ for JAX, whose arrays are cut as NumPy views.
    """

    def __init__(self, array: Array) -> None:
        if not is_array(array):
            found = f"an array of {array.dtype}" if isinstance(array, np.ndarray) else type(array).__name__
            raise CollateError(f"found {found}, but expected an array of numbers.")
        if getattr(array, "is_nested", False):
            fix = "Call to_padded_tensor on it. If it is an output, leave it out of like= instead."
            raise CollateError(f"found a nested tensor, but expected a dense one.\n{fix}")
        self.original = self.array = array
        self.output = self.compute = place_of(array)
        if not (type(array) is np.ndarray and array.dtype.isnative):
            self.compute, (self.array,) = self.output.lower([array])
        self.shape: Shape = tuple(array.shape)
        self.dtype = self.compute.dtype_name(self.array.dtype)

    def deliver(self, array: Array) -> Array:
        """Move an array from `compute` to the original's library and device."""
        return self.output.adopt(array, self.compute, self.dtype)

    def replace(self, array: Array, dtype: str | None = None) -> Array:
        """Return an array of `compute` that has the same rows, on the original's device and with its sharding."""
        return self.output.place_of_batch(self.original).adopt(array, self.compute, dtype or self.dtype, 0)

    def host(self) -> np.ndarray[Any, Any]:
        return self.compute.to_host(self.array)

    def deliver_each(self, arrays: list[Array]) -> list[Array]:
        return arrays if self.output is self.compute and self.output.name != "jax" else list(map(self.deliver, arrays))

    def entries(self, rows: Sequence[int]) -> list[Array]:
        """Return these entries of axis 0, each as an array of its own."""
        return self.deliver_each(self.compute.unstack(self.array, rows))

    def pieces(self, windows: Iterable[tuple[Any, ...]]) -> list[Array]:
        return self.deliver_each([self.compute.slice(self.array, window) for window in windows])

    def select(self, index: Sequence[int] | Ints, axis: int = 0) -> Array:
        """Return these entries of an axis, on `compute`: as a view if they are a range."""
        if isinstance(index, range):
            return self.compute.slice(self.array, (*[ALL] * axis, slice(index.start, index.stop)))
        self.spend(len(index), axis)
        return self.compute.take(self.array, self.compute.integers(np.asarray(index, np.int64)), axis)

    def select_runs(self, starts: Ints, sizes: Ints, axis: int = 0) -> Array:
        """Return these runs of an axis, concatenated, on `compute`."""
        self.spend(int(sizes.sum()), axis)
        return self.compute.take(self.array, self.compute.integers(runs(starts, sizes)), axis)

    def spend(self, entries: int, axis: int = 0) -> None:
        """Count this many entries of an axis against the limit of a `take` or `join`."""
        spend_on_result(entries * math.prod(self.shape[:axis] + self.shape[axis + 1 :]) * info(self.dtype).itemsize)


def host_array(items: Sequence[Any]) -> np.ndarray[Any, Any]:
    """Return a list as a NumPy array. Its items may be arrays on a device, such as the result of `mask.sum()`."""
    try:
        return np.array(items)
    except TypeError:  # CuPy and torch refuse to leave a device unasked
        return np.array(map_arrays(lambda item: BatchArray(item).host(), items))


def host_integers(value: Any, name: str) -> Ints:
    """Return lengths or offsets, given as a list or any library's array, as non-negative NumPy integers."""
    if is_array(value):
        found = BatchArray(value).host()
    else:
        try:
            found = host_array(list(value))
        except (ValueError, TypeError) as error:
            raise CollateError(f"{name} must be a list or an array of integers: {error}") from None
    require_axes(found.ndim + 1)
    if found.size and found.dtype.kind not in "iu":
        raise CollateError(f"{name} must be integers, but found {found.dtype}.")
    integers = found.astype(np.int64) if found.size else np.zeros(found.shape, np.int64)
    if integers.size and integers.min() < 0:
        sample = int(np.argwhere(np.atleast_1d(integers) < 0)[0, 0])
        raise CollateError(f"{name} must not be negative, but found {found.flat[integers.argmin()]}.", sample=sample)
    return integers


def windows(lengths: Ints, axes: Shape, widths: Shape, side: PaddedSides) -> list[list[slice]]:
    """Return, for each row of `lengths`, the slices of a padded sample's leading axes that hold its data."""
    if (lengths > widths).any():
        row = int((lengths > widths).any(axis=1).argmax())
        raise CollateError(
            f"length {np.squeeze(lengths[row]).tolist()}, but the batch is only {np.squeeze(widths).tolist()} wide.\n"
            "Pass the lengths that belong to these values.",
            sample=row,
        )
    found, sides = [], [side_at(side, at) for at in range(len(axes))]
    for sizes in lengths.tolist():
        window = [ALL] * (max(axes) + 1)
        for axis, size, width, own_side in zip(axes, sizes, widths, sides, strict=True):
            start = start_of(size, width, own_side)
            window[axis] = slice(start, start + size)
        found.append(window)
    return found


def sample_axes(axes: Shape, shape: Shape, lead: int = 1) -> Shape:
    """Return a sample's axes counted from 0, in a batch of this shape with `lead` axes before the sample's."""
    ndim = len(shape) - lead
    if min(axes) < -ndim or max(axes) >= ndim:
        raise CollateError(f"the samples of a batch of shape {shape} have no axis {np.squeeze(axes).tolist()}.")
    return tuple([axis % ndim for axis in axes])
