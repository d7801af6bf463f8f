"""A padded field of a batch, read back."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._arrays.batch_array import ALL, BatchArray, host_integers, sample_axes, windows
from .._arrays.width import PadSpec
from .._backends import HOST, Array
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape
from .field import Part, Rows, hold_extras


class PaddedRows(Rows):
    def __init__(
        self,
        value: Any,
        extras: dict[str, Any],
        spec: PadSpec,
        batch_first: bool = True,
        nested: bool = False,
        leader: PaddedRows | None = None,
    ) -> None:
        self.held = BatchArray(value)
        self.spec: PadSpec = spec if leader is None else leader.spec
        self.batch_first, self.nested, self.leader = batch_first, nested, leader
        shape = self.held.shape
        self.axes = sample_axes(spec.axes, shape, 1 + nested)
        if not batch_first:
            shape = (shape[1], shape[0], *shape[2:])
        self.lead = shape[: 1 + nested]
        self.count = shape[0]
        self.widths = tuple(shape[len(self.lead) + axis] for axis in self.axes)
        self.extras = hold_extras(extras, self.count)
        if "mask" in extras and self.extras["mask"].shape != (*self.lead, *self.widths):
            raise CollateError(f"it has shape {self.held.shape}, but its mask has {self.extras['mask'].shape}.")
        self._followers: list[Ints] = []  # their own lengths, which a trimmed part must hold too
        # Generated text is wider than its prompt. All that is known of it is the padding before it.
        self.overhang = leader is not None and self.widths != leader.widths
        if leader is not None and any(np.less(self.widths, leader.widths)):
            raise CollateError(f"its width {self.widths} is less than the {leader.widths} of the field it is like.")

    @cached_property
    def _mask(self) -> np.ndarray[Any, Any]:
        return self.extras["mask"].host() != 0

    @cached_property
    def lengths(self) -> Ints | None:
        """Of shape `(*lead, axes)`; None if nothing tells them."""
        if "lengths" in self.extras:
            lengths = host_integers(self.extras["lengths"].array, "lengths")
            if lengths.size != np.prod(self.lead) * len(self.axes):
                raise CollateError(f"it has shape {self.held.shape}, but its lengths have {lengths.shape}.")
            return lengths.reshape(*self.lead, len(self.axes))
        led = None if self.leader is None else self.leader.lengths
        if "mask" not in self.extras:
            return led
        padded = range(len(self.lead), self._mask.ndim)
        used: list[Array] = [self._mask.any(axis=tuple(other for other in padded if other != axis)) for axis in padded]
        own = np.stack([extent(each[..., ::-1] if self.spec.left else each) for each in used], axis=-1)
        return own if led is None else np.maximum(own, led)

    def settle(self, count: int) -> None:
        first = self
        while first.leader is not None:
            first = first.leader
        if first is not self and self.extras and self.lengths is not None:
            first._followers.append(self.lengths)

    def _windows(self, lengths: Ints, axes: Shape) -> list[list[slice]]:
        lengths = lengths.reshape(-1, len(axes))
        if self.leader is not None and self.overhang:
            grown = np.subtract(self.widths, self.leader.widths)
            lengths = np.where((grown == 0) | self.spec.left, lengths + grown, self.widths)
        return windows(lengths, axes, self.widths, self.spec.left)

    def _cut(self, held: BatchArray, axes: Shape, rows: Sequence[int], batch_first: bool) -> list[Any]:
        lengths = self.lengths
        if lengths is None:
            lengths = np.broadcast_to(self.leader.widths if self.leader else self.widths, (*self.lead, len(axes)))
        found = self._windows(lengths, axes)
        if not self.nested:
            return held.pieces((row, *found[row]) if batch_first else (*found[row], row) for row in rows)
        counts, most = extent(lengths.any(axis=-1)).tolist(), self.lead[1]
        return [held.pieces((row, at, *found[row * most + at]) for at in range(counts[row])) for row in rows]

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return self._cut(self.held, self.axes, rows, self.batch_first)

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        if "mask" not in self.extras or self.lengths is None:
            return {}
        mask = self.extras["mask"]
        ones = mask.host() == 1  # a carried mask may also hold weights
        real = ones.sum(axis=tuple(range(1, ones.ndim)))
        expected = self.lengths.prod(axis=-1).sum(axis=tuple(range(1, len(self.lead))))
        holed = {at: row for at, row in enumerate(rows) if real[row] != expected[row]}
        pieces = self._cut(mask, tuple(range(len(self.axes))), list(holed.values()), True)
        return dict(zip(holed, pieces, strict=True))

    def real(self) -> Array:
        if "mask" in self.extras:
            return self._mask
        if self.lengths is None or self.overhang:
            return None
        self._windows(self.lengths, self.axes)
        mask = HOST.mask(self.lengths.reshape(-1, len(self.axes)), self.widths, self.spec.left)
        return mask.reshape(*self.lead, *self.widths)

    def _narrowed(self, rows: Sequence[int]) -> tuple[Shape, Ints] | None:
        """The sequences (if nested) and the widths that the rule would give these rows."""
        if self.leader is not None:
            return self.leader._narrowed(rows)
        if self.lengths is None:
            return None
        lengths = np.maximum.reduce([each[list(rows)] for each in (self.lengths, *self._followers)])
        longest = lengths.reshape(-1, len(self.axes)).max(axis=0, initial=0).tolist()
        self._windows(lengths, self.axes)
        fitted = [
            size if width.limit is not None and size > width.limit else width.fit(size)
            for width, size in zip(self.spec.widths, longest, strict=True)
        ]
        count = (int(extent(lengths.any(axis=-1)).max(initial=0)),) if self.nested else ()
        return count, np.minimum(fitted, self.widths)

    def part(self, rows: Sequence[int], trim: bool) -> Part:
        narrowed = self._narrowed(rows) if trim else None

        def cut(held: BatchArray, axes: Shape, batch_first: bool = True) -> Array:
            array = held.select(rows, 0 if batch_first else 1)
            if narrowed is not None:
                count, widths = narrowed
                window = self._windows(widths, axes)[0] if axes else []
                index = (ALL, *map(slice, count), *window) if batch_first else tuple(window)
                array = held.compute.compact(held.compute.slice(array, index))
            return held.deliver(array)

        axes = {"mask": tuple(range(len(self.axes))), "lengths": ()}
        extras = {role: cut(held, axes[role]) for role, held in self.extras.items()}
        return cut(self.held, self.axes, self.batch_first), extras

    def follower(self, value: Any) -> Rows:
        return PaddedRows(value, {}, self.spec._replace(axes=self.axes), self.batch_first, self.nested, self)


def extent(used: Array) -> Ints:
    """How far along the last axis the last True lies."""
    return (used * np.arange(1, used.shape[-1] + 1)).max(axis=-1, initial=0)
