"""A padded field of a batch, read back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.batch_array import ALL, BatchArray, host_integers, sample_axes, windows
from .._arrays.width import PadSpec
from .._backends import HOST, Array
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape
from .field import FieldView, RowCut, Taken, row_extras


class PaddedView(FieldView):
    def __init__(
        self,
        value: Any,
        extras: dict[str, Any],
        spec: PadSpec,
        batch_first: bool = True,
        nested: bool = False,
        leader: PaddedView | None = None,
        known_lengths: Ints | None = None,
    ) -> None:
        """`known_lengths` are for a field whose batch has neither lengths nor a mask."""
        self.known_lengths = known_lengths
        self._last_narrowed: tuple[Any, Any] = (None, None)  # every follower asks for the same rows
        self._lengths: Ints | None = None
        self._plain: Ints | None = None  # the lengths, if they are all that the mask says
        self.values = BatchArray(value)
        self.spec: PadSpec = spec if leader is None else leader.spec
        self.batch_first, self.nested, self.leader = batch_first, nested, leader
        shape = self.values.shape
        self.axes = sample_axes(spec.axes, shape, 1 + nested)
        if not batch_first:
            shape = (shape[1], shape[0], *shape[2:])
        self.lead = shape[: 1 + nested]
        self.count = shape[0]
        self.widths = tuple([shape[1 + nested + axis] for axis in self.axes])
        self.extras = row_extras(extras, self.count) if extras else {}
        if "mask" in extras and self.extras["mask"].shape != (*self.lead, *self.widths):
            raise CollateError(f"it has shape {self.values.shape}, but its mask has {self.extras['mask'].shape}.")
        self.follower_lengths: list[Ints] = []  # their own lengths, which a trimmed part must hold too
        # Generated text is wider than its prompt. All that is known of it is the padding before it.
        self.overhang = leader is not None and self.widths != leader.widths
        if leader is not None and self.overhang and any(np.less(self.widths, leader.widths)):
            raise CollateError(f"its width {self.widths} is less than the {leader.widths} of the field it is like.")

    def _mask(self) -> np.ndarray[Any, Any]:
        mask = self.extras["mask"].host()
        return mask if mask.dtype == bool else mask != 0

    def _plain_lengths(self, mask: np.ndarray[Any, Any]) -> Ints | None:
        """The lengths that the mask tells, if it is the usual one: on one axis, and with no hole."""
        if mask.ndim != 2 or not mask.size:
            return None
        # Each row has at least the True before its first False, so it has no others if the counts agree.
        mask = mask[:, ::-1] if self.spec.left else mask
        lengths = mask.argmin(axis=1, keepdims=True)
        lengths[mask[:, :1] > lengths] = mask.shape[1]  # these rows start with True, and have no False
        return lengths if np.count_nonzero(mask) == sum(lengths.ravel().tolist()) else None

    @property
    def lengths(self) -> Ints | None:
        """Of shape `(*lead, axes)`; None if nothing tells them. They are read only if they are needed."""
        if self._lengths is None:
            self._lengths = self._read_lengths()
        return self._lengths

    def _read_lengths(self) -> Ints | None:
        if self.known_lengths is not None or "lengths" in self.extras:
            lengths = self.known_lengths
            if lengths is None:
                lengths = host_integers(self.extras["lengths"].array, "lengths")
            if lengths.size != math.prod(self.lead) * len(self.axes):
                raise CollateError(f"it has shape {self.values.shape}, but its lengths have {lengths.shape}.")
            return lengths.reshape(*self.lead, len(self.axes))
        led = None if self.leader is None else self.leader.lengths
        if "mask" not in self.extras:
            return led
        mask = self._mask()
        own = self._plain = self._plain_lengths(mask)
        if own is None:
            padded = range(len(self.lead), mask.ndim)
            used: list[Array] = [mask.any(axis=tuple(other for other in padded if other != axis)) for axis in padded]
            own = np.stack([last_true(each[..., ::-1] if self.spec.left else each) for each in used], axis=-1)
        return own if led is None else np.maximum(own, led)

    def resolve(self, count: int) -> None:
        first = self
        while first.leader is not None:
            first = first.leader
        if first is not self and self.extras and self.lengths is not None:
            first.follower_lengths.append(self.lengths)

    def _windows(self, lengths: Ints, axes: Shape) -> list[list[slice]]:
        lengths = lengths.reshape(-1, len(axes))
        if self.leader is not None and self.overhang:
            grown = np.subtract(self.widths, self.leader.widths)
            lengths = np.where((grown == 0) | self.spec.left, lengths + grown, self.widths)
        return windows(lengths, axes, self.widths, self.spec.left)

    def _cut(self, source: BatchArray, axes: Shape, rows: Sequence[int], batch_first: bool) -> list[Any]:
        lengths = self.lengths
        if lengths is None:
            lengths = np.broadcast_to(self.leader.widths if self.leader else self.widths, (*self.lead, len(axes)))
        if axes == (0,) and batch_first and not (self.nested or self.overhang):
            sizes = lengths.ravel().tolist()
            if max(sizes, default=0) <= self.widths[0]:
                return source.deliver_each(source.compute.unpad(source.array, rows, sizes, self.spec.left))
        found = self._windows(lengths, axes)
        if not self.nested:
            return source.pieces((row, *found[row]) if batch_first else (*found[row], row) for row in rows)
        counts, most = last_true(lengths.any(axis=-1)).tolist(), self.lead[1]
        return [source.pieces((row, at, *found[row * most + at]) for at in range(counts[row])) for row in rows]

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return self._cut(self.values, self.axes, rows, self.batch_first)

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        if "mask" not in self.extras or self.lengths is None:
            return {}
        mask = self.extras["mask"]
        if mask.dtype == "bool" and self.lengths is self._plain:
            return {}
        ones = mask.host() == 1  # a carried mask may also hold weights
        ones_in_row = ones.sum(axis=tuple(range(1, ones.ndim)))
        expected = self.lengths.prod(axis=-1).sum(axis=tuple(range(1, len(self.lead))))
        holed = {at: row for at, row in enumerate(rows) if ones_in_row[row] != expected[row]}
        pieces = self._cut(mask, tuple(range(len(self.axes))), list(holed.values()), True)
        return dict(zip(holed, pieces, strict=True))

    def row_cut(self) -> RowCut | None:
        if self.axes != (0,) or not self.batch_first or self.nested or self.known_lengths is not None:
            return None
        return None if self.leader and (self.extras or self.overhang) else RowCut(self.spec.left, self.leader)

    def valid_mask(self) -> Array:
        if "mask" in self.extras:
            return self._mask()
        if self.lengths is None or self.overhang:
            return None
        self._windows(self.lengths, self.axes)
        mask = HOST.mask(self.lengths.reshape(-1, len(self.axes)), self.widths, self.spec.left)
        return mask.reshape(*self.lead, *self.widths)

    def narrowed(self, rows: Sequence[int]) -> tuple[Shape, Ints] | None:
        """The sequences (if nested) and the widths that the rule would give these rows."""
        if self.leader is not None:
            return self.leader.narrowed(rows)
        if self._last_narrowed[0] is not rows:
            self._last_narrowed = (rows, self._narrow(rows))
        return self._last_narrowed[1]

    def _narrow(self, rows: Sequence[int]) -> tuple[Shape, Ints] | None:
        if self.lengths is None:
            return None
        lengths = np.maximum.reduce([each[list(rows)] for each in (self.lengths, *self.follower_lengths)])
        longest = lengths.reshape(-1, len(self.axes)).max(axis=0, initial=0).tolist()
        self._windows(lengths, self.axes)
        fitted = [
            size if width.limit is not None and size > width.limit else width.fit(size)
            for width, size in zip(self.spec.widths, longest, strict=True)
        ]
        count = (int(last_true(lengths.any(axis=-1)).max(initial=0)),) if self.nested else ()
        return count, np.minimum(fitted, self.widths)

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        narrowed = self.narrowed(rows) if trim else None

        def cut(source: BatchArray, axes: Shape, batch_first: bool = True) -> Array:
            array = source.select(rows, 0 if batch_first else 1)
            if narrowed is not None:
                count, widths = narrowed
                window = self._windows(widths, axes)[0] if axes else []
                index = (ALL, *map(slice, count), *window) if batch_first else tuple(window)
                array = source.compute.compact(source.compute.slice(array, index))
            return source.deliver(array)

        axes = {"mask": tuple(range(len(self.axes))), "lengths": ()}
        extras = {role: cut(source, axes[role]) for role, source in self.extras.items()}
        return cut(self.values, self.axes, self.batch_first), extras

    def carried_mask(self, value: Any) -> FieldView:
        return PaddedView(value, {}, self.spec._replace(axes=tuple(range(len(self.axes)))), True, self.nested, self)

    def follower(self, value: Any) -> FieldView:
        return PaddedView(value, {}, self.spec._replace(axes=self.axes), self.batch_first, self.nested, self)


def last_true(used: Array) -> Ints:
    """How far along the last axis the last True lies."""
    return (used * np.arange(1, used.shape[-1] + 1)).max(axis=-1, initial=0)
