"""Every primitive in the array API standard alone. Libraries override the ones that they do faster."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from .._base import dtypes
from .._base.distinct import distinct
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape, offsets_of, runs
from .layout import Layout, start_of

Array = Any

_KINDS = {"i": "integral", "f": "real floating", "c": "complex floating"}
_NO_SCOPE = contextlib.nullcontext()


class Written(NamedTuple):
    """A padded block, and what came with it at no further launch."""

    values: Array
    mask: Array = None
    lengths: Array = None  # in one axis


class Backend:
    """One library on one device. `at` hands out one instance for each, so they compare with `is`."""

    tuned = os.environ.get("COLLATEKIT_PORTABLE", "0") in ("", "0")
    host: Backend  # NumPy, where plans are made
    accelerator = False  # whether masks and indices are cheaper to build here than to send
    has_values = True
    count_threads: Callable[[], int] | None = None  # how many the core may use for a long copy; by default one
    reads_later = False  # whether a NumPy array that it was given must never be written to again
    keeps_gradients = False  # whether samples must stay in this library to be worked on

    def __init__(self, name: str, xp: Any, device: Any = None) -> None:
        self.name = name
        self.xp = xp
        self.device = device
        self.places: dict[Any, Any] = {device: self}
        self._names: dict[Any, str] = {}

    def __str__(self) -> str:
        return self.name if self.device is None else f"{self.name} on {self.device}"

    # Places

    def at(self, device: Any) -> Self:
        """This library on another device."""
        if device not in self.places:
            other = type(self)(self.name, self.xp, device)
            other.places = self.places
            self.places.setdefault(device, other)
        return self.places[device]

    def locate(self, arrays: Sequence[Array]) -> Backend | None:
        """Where these arrays of this library lie, or None if on several devices."""
        devices = distinct([array.device for array in arrays])
        return self.at(devices.pop()) if len(devices) == 1 else None

    def place_of_batch(self, array: Array) -> Backend:
        """As `locate` gave this backend, but keeping how the array's rows are shared out among devices."""
        return self

    def refusal(self, arrays: Sequence[Array]) -> str | None:
        """What some of these arrays are, if they cannot be collated faithfully."""
        return None

    def lower(self, arrays: Sequence[Array]) -> tuple[Backend, Sequence[Array]]:
        """The backend that works best on these arrays, and its views of them."""
        return self, arrays

    def host_view(self, array: Array) -> Array | None:
        """A NumPy view of an array that we made in this library's host memory, unless it would lose something."""
        return None

    def are_plain_on_host(self, arrays: Sequence[Array]) -> bool:
        """Whether these arrays of one type lie in host memory, and are nothing but their values."""
        return False

    def state(self) -> Hashable:
        """The library's global settings that dtypes depend on. What was planned under others no longer holds."""
        return None

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which operations run on this device."""
        return _NO_SCOPE

    @property
    def builder(self) -> Backend:
        """Where masks and indices for this device are built."""
        return self if self.accelerator else self.host

    @property
    def counting_place(self) -> Backend:
        """Where this library's RNNs want the sizes that steer their loop."""
        return self

    # dtypes

    def dtype_name(self, dtype: Any) -> str:
        if dtype not in self._names:
            self._names[dtype] = dtypes.name_of(dtype)
        return self._names[dtype]

    def knows(self, dtype: Any) -> bool:
        with contextlib.suppress(CollateError):
            return bool(self.dtype_name(dtype))
        return False

    def default_dtype(self, kind: str) -> str:
        """What Python numbers of this kind (i, f or c) become."""
        defaults = self.xp.__array_namespace_info__().default_dtypes(device=self.device)
        return self.dtype_name(defaults[_KINDS[kind]])

    def resolve_dtype(self, name: str) -> str:
        """The dtype that data of this dtype takes here."""
        if name in self.xp.__array_namespace_info__().dtypes(device=self.device):
            return name
        narrow = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}
        if name in narrow:
            return narrow[name]
        raise self.lacks(name)

    def lacks(self, name: str) -> CollateError:
        return CollateError(f"{self.name} has no dtype {name}.\nGive the rule a dtype=, or use Keep().")

    def astype(self, array: Array, name: str) -> Array:
        with self.scope():
            return self.xp.astype(array, getattr(self.xp, name), copy=False)

    # Transfers

    def from_host(self, array: np.ndarray[Any, Any], batch_axis: int | None = None) -> Array:
        """A NumPy array here. It may be aliased, so the caller gives it up."""
        return self.xp.asarray(array, device=self.device)

    def receiver(self, dtype: str, batch_axis: int | None) -> Callable[[Any], Array] | None:
        """`from_host` for the core's arrays, which are new and in C order. None if they stay as they are."""
        return partial(self.from_host, batch_axis=batch_axis)

    def standalone(self, array: Array) -> Array:
        """A finished array, no longer marked as a view of our working copy where the library minds that."""
        return array

    def can_read(self, array: Array) -> bool:
        return self.has_values

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        """The values in NumPy, not to be written to."""
        return np.from_dlpack(array, device="cpu")

    def move(self, array: Array, batch_axis: int | None = None) -> Array:
        """An array of this library, on this device."""
        return array.to_device(self.device)

    def adopt(self, array: Array, source: Backend, dtype: str, batch_axis: int | None = None) -> Array:
        """An array of `source` here. `dtype` is what it stands for, which NumPy may hold in a wider one."""
        if source is self:
            return array
        if source.name == self.name:
            return self.move(array, batch_axis)
        array = self.from_host(source.to_host(array), batch_axis)
        return array if self.dtype_name(array.dtype) == dtype else self.astype(array, dtype)

    def integers(self, array: Ints, batch_axis: int | None = None, dtype: str | None = None) -> Array:
        """Lengths, offsets or indices here, by default in the default integer dtype."""
        dtype = dtype or self.default_dtype("i")
        if dtype != "int64" and array.size and not dtypes.holds_integer(dtype, array.item(array.argmax())):
            raise CollateError(f"the length or offset {array.max()} exceeds {dtype}.\nUse a smaller batch.")
        return self.from_host(array.astype(dtype, order="C"), batch_axis)

    def upload(self, parts: Sequence[Array], source: Backend, dtype: str) -> Array:
        """The elements of another backend's arrays here, one sample after another."""
        return self.adopt(source.flatten(parts), source, dtype)

    # Many arrays into one. They share a dtype, and the result is always new memory.

    def concat(self, parts: Sequence[Array], axis: int = 0) -> Array:
        with self.scope():
            return self.xp.concat(list(parts), axis=axis)

    def stack(self, parts: Sequence[Array]) -> Array:
        with self.scope():
            return self.xp.stack(list(parts))

    def concat_padded(
        self, parts: Sequence[Array], axis: int, shape: Shape, corners: Sequence[Shape], fill: Array
    ) -> Array:
        """`concat` into this shape. On the other axes each part begins at its corner, and has the fill around it."""
        grown = []
        for part, corner in zip(parts, corners, strict=True):
            for at, (start, width) in enumerate(zip(corner, shape, strict=True)):
                if at != axis and part.shape[at] < width:
                    before, after = (
                        self.xp.broadcast_to(fill, (*part.shape[:at], size, *part.shape[at + 1 :]))
                        for size in (start, width - start - part.shape[at])
                    )
                    part = self.concat([before, part, after], at)
            grown.append(part)
        return self.concat(grown, axis)

    def flatten(self, parts: Sequence[Array]) -> Array:
        """All elements in one axis, one sample after another."""
        ranks = {part.ndim for part in parts}
        if ranks != {1} and (0 in ranks or len({part.shape[1:] for part in parts}) > 1):
            parts = [self.reshape(part, (math.prod(part.shape),)) for part in parts]
        joined = self.concat(parts)
        return self.reshape(joined, (math.prod(joined.shape),))

    def pad(self, parts: Sequence[Array], layout: Layout) -> Array:
        return self.spread(self.flatten(parts), layout)

    def pad_at_once(self, parts: Sequence[Array], layout: Layout, flat: bool, masked: bool) -> Written | None:
        """`pad` by the kernel, or None where it cannot serve. If `flat`, the one part holds all samples."""
        return None

    def kernel_launch(self, dtypes: dict[str, str], axes: Shape, by_axis: bool) -> Callable[..., Any] | None:
        """The `launch` of a writer of the core, or None without a kernel. `dtypes` are its outputs', by role."""
        return None

    def spread(self, flat: Array, layout: Layout) -> Array:
        """Pad flattened samples."""
        return self.gather(flat, layout)

    def gather(self, flat: Array, layout: Layout) -> Array:
        """`spread` for any layout. The standard has no scatter, so each cell of the block is gathered."""
        table = layout.table()
        offsets = offsets_of(table[:, 0])
        total = int(offsets[-1])
        table[:, 0] = np.where(table[:, 0] > 0, offsets[:-1], total)
        xp, builder = self.xp, self.builder
        with self.scope():
            index = builder.gather_index(table, layout, total)
            index = index if builder is self else self.integers(index)
            fill = self.adopt(layout.fill.reshape(1, 1), self.host, layout.dtype)
            cells = xp.reshape(flat, (total, layout.cell))
            cells = xp.concat([cells, xp.broadcast_to(fill, (1, layout.cell))])
            return xp.reshape(self.take(cells, index), layout.block)

    def gather_index(self, table: Ints, layout: Layout, filler: int) -> Array:
        xp, outer = self.xp, layout.outer
        columns = self.from_host(np.ascontiguousarray(table.T).reshape(table.shape[1], len(table), *[1] * len(outer)))
        index, inside = 0, None
        for axis, width in enumerate(outer):
            size = columns[axis + 1, ...]
            place = self._places_along(axis, outer) - start_of(size, width, layout.side)
            if layout.mode != "constant" and axis in layout.axes:
                place = self._folded(place, size, layout.mode)
            within = (place >= 0) & (place < size)
            index, inside = index * size + place, within if inside is None else inside & within
        index = index + columns[0, ...]
        if inside is not None:
            index = xp.where(inside, index, xp.full_like(columns[0, ...], filler))
        return xp.reshape(index, (len(table) * math.prod(outer),))

    def _folded(self, place: Array, size: Array, mode: str) -> Array:
        """The place within a sample whose value `np.pad` gives to a place outside it."""
        xp, last = self.xp, self.xp.clip(size - 1, min=0)
        if mode == "edge":
            return xp.minimum(xp.clip(place, min=0), last)
        if mode == "wrap":
            return place % (last + 1)
        return last - xp.abs(place % xp.clip(2 * last, min=1) - last)

    def arange(self, stop: int) -> Array:
        return self.xp.arange(stop, device=self.device)

    def _places_along(self, axis: int, widths: Shape) -> Array:
        shape = (widths[axis], *[1] * (len(widths) - axis - 1))
        return self.xp.reshape(self.arange(widths[axis]), shape)

    def mask(self, lengths: Ints, widths: Shape, side: str) -> Array:
        """True on real data, of shape `(rows, *widths)`."""
        sizes = self.integers(lengths.T.reshape(len(widths), len(lengths), *[1] * len(widths)))
        mask = None
        with self.scope():
            for axis, width in enumerate(widths):
                place, size = self._places_along(axis, widths), sizes[axis, ...]
                start = start_of(size, width, side)
                within = place < size if side == "right" else (place >= start) & (place < start + size)
                mask = within if mask is None else mask & within
        return mask

    # One array rearranged

    def reshape(self, array: Array, shape: Shape) -> Array:
        with self.scope():
            return self.xp.reshape(array, shape)

    def take(self, array: Array, index: Array, axis: int = 0) -> Array:
        """`index` is an array of this backend, within range."""
        with self.scope():
            return self.xp.take(array, index, axis=axis)

    def take_runs(self, array: Array, starts: Ints, sizes: Ints) -> Array:
        """These stretches of axis 0, one after another."""
        return self.take(array, self.integers(runs(starts, sizes)))

    def blend(self, array: Array, partners: Ints, share: float) -> Array:
        """`share` of each row of floats, and the rest from its partner."""
        with self.scope():
            mixed = self.take(array, self.integers(partners))
            mixed *= 1 - share
            mixed += share * array
            return mixed

    def with_value_at(self, array: Array, index: Ints, value: int) -> Array:
        """A copy of an array with one axis, with this value at these places."""
        chosen = np.zeros(array.shape, bool)
        chosen[index] = True
        with self.scope():
            return self.xp.where(self.from_host(chosen), value, array)

    def among(self, values: Array, known: Sequence[int]) -> Array:
        """Whether each of these integers is one of a few, which are sorted."""
        with self.scope():
            table = self.integers(np.array(known, np.int64), None, self.dtype_name(values.dtype))
            search = self.xp.searchsorted
            return search(table, values, side="left") != search(table, values, side="right")

    def compact(self, array: Array) -> Array:
        """In C order, as `view` and kernels expect of a batch."""
        return self.reshape(self.reshape(array, (math.prod(array.shape),)), tuple(array.shape))

    def move_axis(self, array: Array, source: int, target: int) -> Array:
        with self.scope():
            return self.compact(self.xp.moveaxis(array, source, target))

    def cut(self, flat: Array, shapes: Sequence[Shape]) -> list[Array]:
        """The inverse of `flatten`."""
        parts, start = [], 0
        for shape in shapes:
            stop = start + math.prod(shape)
            parts.append(self.reshape(self.slice(flat, (slice(start, stop),)), shape))
            start = stop
        return parts

    def slice(self, array: Array, index: tuple[Any, ...]) -> Array:
        """Index the leading axes. The standard leaves a slice that starts at the end undefined."""
        index = tuple(slice(0, 0) if type(i) is slice and i.start == i.stop is not None else i for i in index)
        return array[(*index, ...)]

    def unstack(self, array: Array, rows: Sequence[int]) -> list[Array]:
        """These entries of axis 0."""
        return [self.slice(array, (row,)) for row in rows]

    def unpad(self, array: Array, rows: Sequence[int], lengths: list[int], left: bool) -> list[Array]:
        """These entries of axis 0, each cut to its length on the next axis. `lengths` has one for every entry."""
        width = array.shape[1]
        starts = [width - length if left else 0 for length in lengths]
        return [self.slice(array, (row, slice(starts[row], starts[row] + lengths[row]))) for row in rows]
