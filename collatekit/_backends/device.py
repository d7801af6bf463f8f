"""Padding on an accelerator, for torch and CuPy. Indices are per row, so temporaries stay near the batch's size."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.offsets import Shape, offsets_of
from . import kernel
from .layout import Layout, start_of
from .standard import Array, Backend, Written


class DeviceBackend(Backend):
    """A library with strided views and in-place writes, which the array API standard lacks."""

    @abstractmethod
    def can_write_in_place(self, parts: Sequence[Array]) -> bool:
        """Whether the primitives below may copy these arrays. They would lose a gradient, for one."""

    @abstractmethod
    def empty_like(self, array: Array, shape: Shape) -> Array:
        """Return an uninitialized array of this shape, with the array's dtype and device."""

    @abstractmethod
    def sliding_windows(self, array: Array, axis: int, width: int) -> Array:
        """Return a view whose entry `i` is the array's `i : i + width` on this axis."""

    @abstractmethod
    def split(self, array: Array, sizes: list[int], axis: int) -> Sequence[Array]:
        """Return views of consecutive stretches of an axis, with these sizes."""

    @abstractmethod
    def write_fill(self, array: Array, layout: Layout, where: Array = None) -> None:
        """Write the layout's fill into the whole array, or where a mask that broadcasts is True."""

    @abstractmethod
    def pad_by_kernel(self, parts: Sequence[Array], layout: Layout, flat: bool, masked: bool) -> Written | None:
        """Do `pad_on_device` in one launch, or return None if the kernel does not support these arrays."""

    def pad_on_device(self, parts: Sequence[Array], layout: Layout, flat: bool, masked: bool) -> Written | None:
        if not self.accelerator:
            return None
        in_place = self.can_write_in_place(parts)
        if (
            kernel.ENABLED
            and in_place
            and layout.is_plain
            and (written := self.pad_by_kernel(parts, layout, flat, masked))
        ):
            return written
        has_one_axis, has_fill = len(layout.axes) == 1, layout.mode == "constant"
        if not (layout.axes and layout.rows) or 0 in layout.block or (has_one_axis and not has_fill):
            return None
        by_windows = in_place and has_one_axis and len(layout.lengths) > 1
        with self.scope():
            if flat and by_windows and layout.axes == (0,):  # the samples are joined on that axis already
                parts = [self.reshape(parts[0], layout.shape_with(0, int(layout.lengths.sum())))]
            elif flat:
                parts = self.cut(parts[0], layout.sample_shapes())
            if by_windows:
                return self._pad_by_windows(parts, layout, masked)
            if not has_fill:
                return Written(self._pad_by_takes(parts, layout))
            if in_place:
                return Written(self._pad_by_copies(parts, layout))
            return Written(self._pad_by_joining(parts, layout))

    def _pad_by_windows(self, parts: Sequence[Array], layout: Layout, masked: bool) -> Written:
        """Copy each row as a window onto the joined samples, then overwrite what it shows of its neighbours."""
        (axis,), sizes = layout.axes, layout.lengths[:, 0]
        width, offsets = layout.shape[axis], offsets_of(sizes)
        leads = start_of(sizes, width, layout.side_of(axis))
        starts, total = offsets[:-1] - leads, int(offsets[-1])
        # The first and last windows may reach past the samples.
        before, after = max(-int(starts.min()), 0), int(starts.max()) + width - total
        if before:
            parts = [self.empty_like(parts[0], layout.shape_with(axis, before)), *parts]
        if after > 0:
            parts = [*parts, self.empty_like(parts[0], layout.shape_with(axis, after))]
        joined = parts[0] if len(parts) == 1 else self.concat(parts, axis)

        table = np.stack(np.broadcast_arrays(sizes, starts + before, leads, leads + sizes))
        lengths, index, firsts, stops = self.from_host(table)
        values = self.take(self.sliding_windows(joined, axis, width), index)
        places = self.arange(width)
        padding = places < firsts[:, None] if layout.left else places >= stops[:, None]
        if layout.side == "center":
            padding |= places < firsts[:, None]
        across = (*[1] * axis, width, *[1] * len(layout.shape[axis + 1 :]))
        self.write_fill(values, layout, self.reshape(padding, (len(sizes), *across)))
        return Written(values, ~padding if masked else None, lengths)

    def _pad_by_copies(self, samples: Sequence[Array], layout: Layout) -> Array:
        """Write the fill everywhere, then copy each sample into its row."""
        block = self.empty_like(samples[0], layout.block)
        self.write_fill(block, layout)
        return layout.write_samples(block, samples)

    def _pad_by_joining(self, samples: Sequence[Array], layout: Layout) -> Array:
        """Join the samples with slices of filler. It is differentiable, and its backward pass only slices."""
        fill = self.adopt(layout.fill, self.host, layout.dtype)
        if len(layout.axes) > 1:
            filler = self.compact(self.xp.broadcast_to(fill, layout.shape))
            by_row = dict(zip(layout.rows, samples, strict=True))
            rows: list[Array] = [by_row.get(row, filler) for row in range(len(layout.lengths))]
            corners = [(0, *layout.corner_of(row.shape)) for row in rows]
            return self.concat_padded([row[None] for row in rows], 0, layout.block, corners, fill)
        (axis,), gaps = layout.axes, layout.gaps()
        filler = self.compact(self.xp.broadcast_to(fill, layout.shape_with(axis, sum(gaps))))
        pieces: list[Array] = [None] * (len(gaps) + len(samples))
        pieces[::2], pieces[1::2] = self.split(filler, gaps, axis), samples
        shape = (*layout.shape[:axis], len(layout.lengths), *layout.shape[axis:])
        return self.move_axis(self.reshape(self.concat(pieces, axis), shape), axis, 0)

    def _pad_by_takes(self, samples: Sequence[Array], layout: Layout) -> Array:
        """Pad with the samples' own values on several axes, by growing each sample along one axis after another."""
        sizes = self.integers(layout.lengths)
        sources: dict[int, Any] = {}
        for at, axis in enumerate(layout.axes):
            size, width = sizes[:, at : at + 1], layout.shape[axis]
            places = self.arange(width) - start_of(size, width, layout.side_of(axis))
            sources[axis] = self.folded(places, size, layout.mode)
        fill = self.adopt(layout.fill, self.host, layout.dtype)
        rows = [self.xp.broadcast_to(fill, layout.shape)] * len(layout.lengths)
        for row, sample in zip(layout.rows, samples, strict=True):
            for axis, source in sources.items():
                sample = self.take(sample, source[row], axis)
            rows[row] = sample
        return self.stack(rows)
