"""Every primitive in the array API standard alone. Libraries override the ones that they do faster."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from itertools import accumulate, pairwise
from operator import and_
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _native
from .._base import dtypes
from .._base.distinct import distinct
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape, offsets_of, runs
from . import memory
from .layout import Layout, PaddedSides, side_at, start_of

Array = Any

_KINDS = {"i": "integral", "f": "real floating", "c": "complex floating"}
_NO_SCOPE = contextlib.nullcontext()


class Written(NamedTuple):
    """A padded batch, with its mask and lengths if making it gave them without a further transfer."""

    values: Array
    mask: Array = None
    lengths: Array = None  # in one axis


class Backend:
    """The array operations of one library on one device.

    `at` hands out one instance for each device, so backends compare with `is`.
    """

    tuned = os.environ.get("COLLATEKIT_PORTABLE", "0") in ("", "0")
    host: Backend  # NumPy's backend, on which lengths and indices are worked out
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

    # Devices

    def at(self, device: Any) -> Self:
        """Return this library's backend for another device."""
        if device not in self.places:
            other = type(self)(self.name, self.xp, device)
            other.places = self.places
            self.places.setdefault(device, other)
        return self.places[device]

    def locate(self, arrays: Sequence[Array]) -> Backend | None:
        """Return the backend of the device that holds these arrays, or None if they lie on several."""
        devices = distinct([array.device for array in arrays])
        return self.at(devices.pop()) if len(devices) == 1 else None

    def place_of_batch(self, array: Array) -> Backend:
        """Return the backend that also keeps how this batch's rows are sharded over devices."""
        return self

    def headers(self, arrays: Sequence[Array]) -> tuple[list[Any], list[Shape]]:
        """Return the arrays' dtypes and their shapes."""
        return [array.dtype for array in arrays], [array.shape for array in arrays]

    def refusal(self, arrays: Sequence[Array]) -> str | None:
        """Return the text of an error if some of these arrays cannot be collated faithfully, and otherwise None."""
        return None

    def lower(self, arrays: Sequence[Array]) -> tuple[Backend, Sequence[Array]]:
        """Return the backend that works best on these arrays, and the arrays as that backend takes them."""
        return self, arrays

    def views_for_core(self, arrays: Sequence[Array]) -> Sequence[Array] | None:
        """Return NumPy views of samples that the core cannot read itself, or None to leave them to `lower`."""
        return None

    def host_view(self, array: Array) -> Array | None:
        """Return a NumPy view of an array, or None if it is on a device or NumPy would lose something."""
        return None

    def uploads_from(self, source: Backend) -> bool:
        """Return whether this is an accelerator, and the source's arrays lie on the host."""
        return self.accelerator and not source.accelerator

    def state(self) -> Hashable:
        """Return the library's global settings that dtypes depend on. A plan holds only while they stay the same."""
        return None

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context manager in which operations run on this device."""
        return _NO_SCOPE

    @property
    def builder(self) -> Backend:
        """The backend that builds masks and indices for this device."""
        return self if self.accelerator else self.host

    @property
    def counting_place(self) -> Backend:
        """The backend on which this library's RNNs expect the `batch_sizes` of a packed sequence."""
        return self

    # dtypes

    def dtype_name(self, dtype: Any) -> str:
        if dtype not in self._names:
            self._names[dtype] = dtypes.name_of(dtype)
        return self._names[dtype]

    def knows(self, dtype: Any) -> bool:
        """Whether arrays of this dtype can be collated."""
        with contextlib.suppress(CollateError):
            return bool(self.dtype_name(dtype))
        return False

    def default_dtype(self, kind: str) -> str:
        """Return the dtype that Python numbers of this kind (i, f or c) become."""
        defaults = self.xp.__array_namespace_info__().default_dtypes(device=self.device)
        return self.dtype_name(defaults[_KINDS[kind]])

    def resolve_dtype(self, name: str) -> str:
        """Return the dtype that data of this dtype gets on this device: itself, or a narrower one."""
        if name in self.xp.__array_namespace_info__().dtypes(device=self.device, kind=None):  # ndonnx requires `kind`
            return name
        narrow = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}
        if name in narrow:
            return narrow[name]
        raise self.lacks(name)

    def lacks(self, name: str) -> CollateError:
        """Return the error for a dtype that this library does not have."""
        fix = "Give the rule a dtype="
        if name.startswith(("datetime64", "timedelta64")):
            fix = "Convert the samples to numbers, as with astype('int64')"
        return CollateError(f"{self.name} has no dtype {name}.\n{fix}, or use Keep().")

    def astype(self, array: Array, name: str) -> Array:
        with self.scope():
            return self.xp.astype(array, getattr(self.xp, name), copy=False)

    # Transfers

    def from_host(self, array: np.ndarray[Any, Any], batch_axis: int | None = None) -> Array:
        """Convert a NumPy array to this backend. The result may share its memory, so the caller gives it up."""
        return self.xp.asarray(array, device=self.device)

    def allocate(self, shape: Shape, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        """Allocate host memory for a large array that the core writes, and that `receiver` then converts."""
        return memory.empty(shape, dtype)

    def receiver(self, dtype: str, batch_axis: int | None) -> Callable[[Any], Array] | None:
        """Return a quick `from_host` for the core's new, C-ordered arrays, or None if they need no conversion."""
        return partial(self.from_host, batch_axis=batch_axis)

    def receiver_of_all(self) -> Callable[[list[Any]], list[Array]] | None:
        """Return a function that does the work of `receiver` for several arrays, if one call for all is quicker."""
        return None

    def standalone(self, array: Array) -> Array:
        """Return a finished array, no longer marked as a view of our working copy if the library minds that."""
        return array

    def can_read(self, array: Array) -> bool:
        """Whether the array's values can be read. Those of a meta tensor or a tracer cannot."""
        return self.has_values

    def to_host(self, array: Array) -> np.ndarray[Any, Any]:
        """Return the values as a NumPy array, which must not be written to."""
        return np.from_dlpack(array, device="cpu")

    def move(self, array: Array, batch_axis: int | None = None) -> Array:
        """Move an array of this library to this device."""
        return array.to_device(self.device)

    def adopt(self, array: Array, source: Backend, dtype: str, batch_axis: int | None = None) -> Array:
        """Convert an array of `source` to this backend. `dtype` is its true dtype, which NumPy may hold wider."""
        if source is self:
            return array
        if source.name == self.name:
            return self.move(array, batch_axis)
        array = self.from_host(source.to_host(array), batch_axis)
        return array if self.dtype_name(array.dtype) == dtype else self.astype(array, dtype)

    def integers(self, array: Ints, batch_axis: int | None = None, dtype: str | None = None) -> Array:
        """Convert lengths, offsets or indices to this backend, by default in its default integer dtype."""
        dtype = dtype or self.default_dtype("i")
        if dtype != "int64" and array.size and not dtypes.holds_integer(dtype, array.item(array.argmax())):
            raise CollateError(f"the length or offset {array.max()} exceeds {dtype}.\nUse a smaller batch.")
        return self.from_host(array.astype(dtype, order="C"), batch_axis)

    def upload(self, parts: Sequence[Array], source: Backend, dtype: str) -> Array:
        """Flatten another backend's arrays into one array of this backend, with one transfer."""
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
        """Concatenate into this shape. On the other axes each part begins at its corner, with the fill around it."""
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
        """Return all elements in one axis, one sample after another."""
        ranks = {part.ndim for part in parts}
        if ranks != {1} and (0 in ranks or len({part.shape[1:] for part in parts}) > 1):
            parts = [self.reshape(part, (math.prod(part.shape),)) for part in parts]
        joined = self.concat(parts)
        return self.reshape(joined, (math.prod(joined.shape),))

    def pad(self, parts: Sequence[Array], layout: Layout) -> Array:
        """Return the block that the layout describes, with these samples in its rows."""
        return self.spread(self.flatten(parts), layout)

    def pad_on_device(self, parts: Sequence[Array], layout: Layout, flat: bool, masked: bool) -> Written | None:
        """Pad on an accelerator, or return None to leave it to the other primitives.

        If `flat`, the one part holds all samples, as `flatten` gives them. `masked` asks for the mask too.
        """
        return None

    def kernel_launch(self, dtypes: dict[str, str], axes: Shape, by_axis: bool) -> Callable[..., Any] | None:
        """Return the function by which the core launches the CUDA kernel for a field, or None without a kernel.

        `dtypes` are those of the field's outputs, by role.
        """
        return None

    def spread(self, flat: Array, layout: Layout) -> Array:
        """Pad samples that `flatten` has joined."""
        return self.gather(flat, layout)

    def gather(self, flat: Array, layout: Layout) -> Array:
        """Do `spread` for any side and mode. The standard has no scatter, so each cell of the block is gathered."""
        table = layout.table()
        offsets = offsets_of(table[:, 0])
        total = int(offsets[-1])
        table[:, 0] = np.where(table[:, 0] > 0, offsets[:-1], total)
        with self.scope():
            if self.accelerator:
                index = self.gather_index(table, layout, total)
            else:
                index = self.integers(self.host.gather_index(table, layout, total))
            fill = self.adopt(layout.fill.reshape(1, 1), self.host, layout.dtype)
            cells = self.reshape(flat, (total, layout.cell))
            cells = self.concat([cells, self.xp.broadcast_to(fill, (1, layout.cell))])
            return self.reshape(self.take(cells, index), layout.block)

    def gather_index(self, table: Ints, layout: Layout, filler: int) -> Array:
        """Return, for each cell of the block, its index in the flattened samples, or `filler` on padding."""
        xp, outer = self.xp, layout.outer
        columns = self.from_host(np.ascontiguousarray(table.T).reshape(table.shape[1], len(table), *[1] * len(outer)))
        index, inside = 0, []
        for axis, width in enumerate(outer):
            size = columns[axis + 1, ...]
            place = self._places_along(axis, outer) - start_of(size, width, layout.side_of(axis))
            if layout.mode != "constant" and axis in layout.axes:
                place = self.folded(place, size, layout.mode)
            inside.append((place >= 0) & (place < size))
            index = index * size + place
        index = index + columns[0, ...]
        if inside:
            index = xp.where(reduce(and_, inside), index, xp.full_like(columns[0, ...], filler))
        return xp.reshape(index, (len(table) * math.prod(outer),))

    def folded(self, place: Array, size: Array, mode: str) -> Array:
        """Map indices outside a sample to those inside it whose values `np.pad` repeats in this mode."""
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

    def mask(self, lengths: Ints, widths: Shape, side: PaddedSides) -> Array:
        """Return a mask of shape `(rows, *widths)` that is True on real data."""
        sizes = self.integers(lengths.T.reshape(len(widths), len(lengths), *[1] * len(widths)))
        inside = []
        with self.scope():
            for axis, width in enumerate(widths):
                place, size = self._places_along(axis, widths), sizes[axis, ...]
                start = start_of(size, width, side_at(side, axis))
                inside.append(place < size if side == "right" else (place >= start) & (place < start + size))
            return reduce(and_, inside)

    # One array rearranged

    def reshape(self, array: Array, shape: Shape) -> Array:
        with self.scope():
            return self.xp.reshape(array, shape)

    def take(self, array: Array, index: Array, axis: int = 0) -> Array:
        """Select entries of an axis. `index` is an array of this backend, within range."""
        with self.scope():
            return self.xp.take(array, index, axis=axis)

    def take_runs(self, array: Array, starts: Ints, sizes: Ints) -> Array:
        """Concatenate the slices `start : start + size` of axis 0."""
        return self.take(array, self.integers(runs(starts, sizes)))

    def where(self, condition: Array, chosen: Array, other: Array) -> Array:
        """Choose between two arrays of one dtype, as the standard's `where` does. The result keeps that dtype."""
        with self.scope():
            return self.xp.where(condition, chosen, other)

    def blend(self, array: Array, partners: Ints, share: float) -> Array:
        """Return `share * array + (1 - share) * array[partners]`, for floats."""
        if _native.core and self.tuned and (view := self.host_view(array)) is not None:
            out = memory.empty(view.shape, view.dtype)
            if _native.core.blend(view, partners, share, out, self.count_threads):
                return self.from_host(out)
        with self.scope():
            mixed = self.take(array, self.integers(partners))
            mixed *= 1 - share
            mixed += share * array
            return mixed

    def with_value_at(self, array: Array, index: Ints, value: int) -> Array:
        """Return a copy of a 1-D array, with this value at these indices."""
        chosen = np.zeros(array.shape, bool)
        chosen[index] = True
        with self.scope():
            return self.xp.where(self.from_host(chosen), value, array)

    def among(self, values: Array, known: Sequence[int]) -> Array:
        """Return whether each integer is in `known`, which is short and sorted."""
        with self.scope():
            table = self.integers(np.array(known, np.int64), None, self.dtype_name(values.dtype))
            search = self.xp.searchsorted
            return search(table, values, side="left") != search(table, values, side="right")

    def compact(self, array: Array) -> Array:
        """Return the array in C order, as `view` and kernels expect of a batch."""
        return self.reshape(self.reshape(array, (math.prod(array.shape),)), tuple(array.shape))

    def copy(self, array: Array) -> Array:
        """Return the array in memory of its own, which holds nothing else alive."""
        with self.scope():
            return self.xp.asarray(array, copy=True)

    def move_axis(self, array: Array, source: int, target: int) -> Array:
        with self.scope():
            return self.compact(self.xp.moveaxis(array, source, target))

    def cut(self, flat: Array, shapes: Sequence[Shape]) -> list[Array]:
        """Cut a flat array into samples of these shapes: the inverse of `flatten`."""
        bounds = pairwise(accumulate(map(math.prod, shapes), initial=0))
        pieces = [self.slice(flat, (slice(start, stop),)) for start, stop in bounds]
        return list(map(self.reshape, pieces, shapes))

    def slice(self, array: Array, index: tuple[Any, ...]) -> Array:
        """Index the leading axes. The standard leaves a slice that starts at the end undefined."""
        index = tuple(slice(0, 0) if type(i) is slice and i.start == i.stop is not None else i for i in index)
        return array[(*index, ...)]

    def unstack(self, array: Array, rows: Sequence[int]) -> list[Array]:
        """Return `array[row]` for each of these rows."""
        return [self.slice(array, (row,)) for row in rows]

    def unpad(self, array: Array, rows: Sequence[int], lengths: list[int], left: bool) -> list[Array]:
        """Return these rows, each cut to its length on axis 1. `lengths` has one for every row of the array."""
        width = array.shape[1]
        if left:
            return [self.slice(array, (row, slice(width - lengths[row], width))) for row in rows]
        return [self.slice(array, (row, slice(0, lengths[row]))) for row in rows]
