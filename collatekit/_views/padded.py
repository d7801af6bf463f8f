"""A padded field of a batch, read back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.batch_array import ALL, BatchArray, host_integers, sample_axes, windows
from .._arrays.blocks import Blocks
from .._arrays.padding import pad_again
from .._arrays.width import PadSpec
from .._backends import HOST, Array
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape
from .field import FieldView, RowCut, Taken, row_extras
from .like import Like, axes_of, own_lengths
from .masks import last_true, mask_extents, plain_lengths

Narrowed = tuple[Shape, Ints]  # the number of sequences, if they are nested, and the widths


class PaddedView(FieldView):
    def __init__(
        self,
        value: Any,
        extras: dict[str, Any],
        spec: PadSpec,
        fill: Any = 0,
        batch_first: bool = True,
        nested: bool = False,
        leader: PaddedView | None = None,
        given_lengths: Any = None,
    ) -> None:
        """`given_lengths` are for a field whose batch does not tell them, in a form that `Like` takes."""
        self.given_lengths = given_lengths
        self._last_narrowed: tuple[Any, Any] = (None, None)  # every follower asks for the same rows
        self._lengths: Ints | None = None
        self._plain: Ints | None = None  # the lengths, if they are all that the mask says
        self.values = BatchArray(value)
        self.spec: PadSpec = spec if leader is None else leader.spec
        self.fill, self.mode = fill, spec.mode
        self.batch_first, self.nested, self.leader = batch_first, nested, leader
        shape = self.values.shape
        self.axes = sample_axes(spec.axes, shape, 1 + nested)
        if not batch_first:
            shape = (shape[1], shape[0], *shape[2:])
        self.lead = shape[: 1 + nested]
        self.count = shape[0]
        self.widths = tuple([shape[1 + nested + axis] for axis in self.axes])
        self.inner = [size for axis, size in enumerate(shape[1 + nested :]) if axis not in self.axes]
        self.extras = row_extras(extras, self.count) if extras else {}
        if "mask" in extras and self.extras["mask"].shape != (*self.lead, *self.widths):
            raise CollateError(f"it has shape {self.values.shape}, but its mask has {self.extras['mask'].shape}.")
        self.follower_lengths: list[Ints] = []  # their own lengths, which a trimmed part must hold too
        self.led_widths = self.widths  # the leader's, for each of this field's axes
        if leader is not None and given_lengths is None:
            self.led_widths = tuple(self._for_each_axis(np.array(leader.widths)).tolist())
        # Generated text is wider than its prompt. All that is known of it is the padding before it.
        self.overhang = self.widths != self.led_widths
        if self.overhang and (any(np.less(self.widths, self.led_widths)) or self.spec.side == "center"):
            raise self._unlike("less than" if any(np.less(self.widths, self.led_widths)) else "not")

    def _unlike(self, relation: str) -> CollateError:
        return CollateError(
            f"its width {self.widths} is {relation} the {self.led_widths} of the field it is like.\n"
            "Say which of its axes follow that field, or what its own lengths are: Like(field, axis=, lengths=)."
        )

    def _for_each_axis(self, sizes: Ints) -> Ints:
        """The leader's sizes for this field's axes. Pair features have several that follow one."""
        if sizes.shape[-1] not in (1, len(self.axes)):
            raise CollateError(f"it follows {sizes.shape[-1]} padded axes with {len(self.axes)}.\nSet Like's axis=.")
        return sizes if sizes.shape[-1] == len(self.axes) else sizes.repeat(len(self.axes), axis=-1)

    def _mask(self) -> np.ndarray[Any, Any]:
        mask = self.extras["mask"].host()
        return mask if mask.dtype == bool else mask != 0

    @property
    def lengths(self) -> Ints | None:
        """Of shape `(*lead, axes)`; None if nothing tells them. They are read only if they are needed."""
        if self._lengths is None:
            self._lengths = self._read_lengths()
        return self._lengths

    def required_lengths(self, purpose: str = "Like's lengths= needs those of its field") -> Ints:
        if self.lengths is None:
            raise CollateError(f"{purpose}, but the batch does not tell them.\nCollate with mask=True or lengths=True.")
        return self.lengths

    def _read_lengths(self) -> Ints | None:
        shape, leader = (*self.lead, len(self.axes)), self.leader
        if self.given_lengths is not None:
            return own_lengths(self.given_lengths, (leader or self).required_lengths, shape)
        if "lengths" in self.extras:
            lengths = host_integers(self.extras["lengths"].array, "lengths")
            if lengths.size != math.prod(shape):
                raise CollateError(f"it has shape {self.values.shape}, but its lengths have {lengths.shape}.")
            return lengths.reshape(shape)
        led = None if leader is None or leader.lengths is None else self._for_each_axis(leader.lengths)
        if "mask" not in self.extras:
            return led
        mask = self._mask()
        own = self._plain = plain_lengths(mask, self.spec.side)
        own = mask_extents(mask, len(self.lead), self.spec.side) if own is None else own
        return own if led is None else np.maximum(own, led)

    def resolve(self, count: int | None) -> None:
        if self.leader is not None and self.leader.lead != self.lead:
            raise CollateError(f"its leading axes are {self.lead}, but the field it is like has {self.leader.lead}.")
        first = self
        while first.leader is not None:
            first = first.leader
        if first is not self and self.extras and self.lengths is not None:
            lengths = self.lengths
            first.follower_lengths.append(lengths if len(first.axes) > 1 else lengths.max(axis=-1, keepdims=True))

    def _windows(self, lengths: Ints, axes: Shape) -> list[list[slice]]:
        lengths = lengths.reshape(-1, len(axes))
        if self.overhang:
            grown = np.subtract(self.widths, self.led_widths)
            lengths = np.where((grown == 0) | self.spec.left, lengths + grown, self.widths)
        return windows(lengths, axes, self.widths, self.spec.side)

    def _cut(self, source: BatchArray, axes: Shape, rows: Sequence[int], batch_first: bool) -> list[Any]:
        lengths = self.lengths
        if lengths is None:
            lengths = np.broadcast_to(self.led_widths, (*self.lead, len(axes)))
        if axes == (0,) and batch_first and not (self.nested or self.overhang or self.spec.side == "center"):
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
        if self.axes != (0,) or not self.batch_first or self.nested or self.given_lengths is not None:
            return None
        if self.spec.side == "center" or self.mode != "constant" or (self.leader and (self.extras or self.overhang)):
            return None
        return RowCut(self.spec.left, self.leader, self.fill)

    @property
    def has_rows_first(self) -> bool:
        return self.batch_first

    def valid_mask(self) -> Array:
        if "mask" in self.extras:
            return self._mask()
        if self.lengths is None or self.overhang:
            return None
        self._windows(self.lengths, self.axes)
        mask = HOST.mask(self.lengths.reshape(-1, len(self.axes)), self.widths, self.spec.side)
        return mask.reshape(*self.lead, *self.widths)

    def narrowed(self, rows: Sequence[int]) -> Narrowed | None:
        """What the rule would give these rows."""
        if self.leader is None:
            if self._last_narrowed[0] is not rows:
                self._last_narrowed = (rows, self._narrow(rows))
            return self._last_narrowed[1]
        led = self.leader.narrowed(rows)
        if self.given_lengths is None:
            return led and (led[0], self._for_each_axis(led[1]))
        needed = self.required_lengths()[list(rows)].reshape(-1, len(self.axes)).max(axis=0, initial=0)
        if callable(self.given_lengths) and led is not None:  # then it goes on lining up with its field
            needed = np.maximum(needed, own_lengths(self.given_lengths, lambda: led[1][None], (1, len(self.axes)))[0])
        return led[0] if led else self.lead[1:], np.minimum(needed, self.widths)

    def _narrow(self, rows: Sequence[int]) -> Narrowed | None:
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

    def _arrays(self) -> dict[str, tuple[BatchArray, Shape]]:
        """The values and the added arrays by role, each with its padded axes, counted in one sample."""
        axes = {"values": self.axes, "mask": tuple(range(len(self.axes))), "lengths": ()}
        return {role: (source, axes[role]) for role, source in ({"values": self.values} | self.extras).items()}

    def _padded_again(self, role: str, array: Array, lengths: Ints, widths: Shape) -> Array:
        """Rows of one of its arrays at other widths, where the samples move or their padding depends on them."""
        source, axes = self._arrays()[role]
        fill, mode = (self.fill, self.mode) if role == "values" else (0, "constant")
        is_turned = role == "values" and not self.batch_first
        array = source.compute.move_axis(array, 1, 0) if is_turned else array
        array = pad_again(source, array, lengths, axes, widths, self.spec.side, fill, mode)
        return source.compute.move_axis(array, 0, 1) if is_turned else array

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        narrowed, taken = self.narrowed(rows) if trim else None, {}
        for role, (source, axes) in self._arrays().items():
            batch_first = self.batch_first or role != "values"
            array = source.select(rows, 0 if batch_first else 1)
            if narrowed is not None:
                count, widths = narrowed
                window = self._windows(widths, axes)[0] if axes else []
                if axes and self.spec.side == "center":
                    lengths, window = self.required_lengths()[list(rows)], []
                    array = self._padded_again(role, array, lengths, tuple(widths.tolist()))
                index = (ALL, *map(slice, count), *window) if batch_first else tuple(window)
                array = source.compute.compact(source.compute.slice(array, index))
            taken[role] = source.deliver(array)
        return taken.pop("values"), taken

    def join(self, views: Sequence[PaddedView]) -> Taken:
        led = np.max([view.led_widths for view in views], axis=0)
        starts = [(led - view.led_widths) * self.spec.left for view in views]
        widths = tuple(
            np.max([start + view.widths for start, view in zip(starts, views, strict=True)], axis=0).tolist()
        )
        joined = {}
        for role, (_, axes) in self._arrays().items():
            blocks, corners = Blocks([view._arrays()[role][0] for view in views]), starts  # noqa: SLF001
            batch_axis = int(role == "values" and not self.batch_first)
            places = [axis + len(self.lead) - batch_axis for axis in axes]
            if axes and (self.spec.side == "center" or (role == "values" and self.mode != "constant")):
                purpose = "padding it again needs its samples' lengths"
                blocks.arrays = [
                    view._padded_again(role, array, view.required_lengths(purpose), widths)  # noqa: SLF001
                    for view, array in zip(views, blocks.arrays, strict=True)
                ]
                corners = [start * 0 for start in starts]
            sizes = dict(zip(places, widths, strict=False))
            if self.nested:
                sizes[1] = max(view.lead[1] for view in views)
            firsts = [dict(zip(places, corner.tolist(), strict=False)) for corner in corners]
            joined[role] = blocks.concat_padded(batch_axis, sizes, firsts, self.fill if role == "values" else 0)
        return joined.pop("values"), joined

    def carried_mask(self, value: Any) -> FieldView:
        return PaddedView(value, {}, PadSpec(tuple(range(len(self.axes)))), 0, True, self.nested, self)

    def _per_sequence(self, value: Any, like: Like | None) -> FieldView:
        """An output with one entry for each of a nested field's sequences, such as its score."""
        if like is not None and like.lengths is not None:
            raise CollateError("an output with one entry for each sequence has no lengths of its own.")
        counts = np.full(self.lead[0], self.lead[1]) if self.lengths is None else last_true(self.lengths.any(axis=-1))
        view = PaddedView(value, {}, PadSpec(), like.fill if like else 0, given_lengths=counts)
        if view.values.shape[:2] != self.lead:
            raise CollateError(f"its shape is {view.values.shape}, but the field it is like begins with {self.lead}.")
        return view

    def follower(self, value: Any, like: Like | None) -> FieldView:
        if self.nested and (getattr(value, "ndim", None) == 2 or (like is not None and like.axis == ())):
            return self._per_sequence(value, like)
        spec, fill, lengths = PadSpec(axes_of(like, self.axes)), like.fill if like else 0, like and like.lengths
        try:
            batch_first = self.batch_first or spec.axes != (0,)
            view = PaddedView(value, {}, spec, fill, batch_first, self.nested, self, lengths)
        except CollateError as error:
            if "Like" in str(error):
                raise
            raise CollateError(
                f"{error}\nLike(field, axis=) names the axes of an output that follow its field."
            ) from None
        if view.overhang and like is None and view.inner != self.inner:  # then it is no generated text
            raise view._unlike("not")
        return view
