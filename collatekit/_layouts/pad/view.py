"""The view of a padded field, which `unbatch`, `take`, `split` and `join` work through."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..._backends import HOST, Array
from ..._backends.layout import PaddedSides, side_at
from ..._base.errors import CollateError
from ..._base.offsets import Ints, Shape
from ..._base.warn import warn
from ..batch_array import ALL, BatchArray, sample_axes, windows
from ..blocks import Blocks
from ..fill import fill_fits, is_scalar
from ..index_dtype import host_indices
from ..like import Like, axes_of, fill_of, own_lengths
from ..routes import VIEW, routes_for
from ..rule import MASK_ROLES
from ..view import FieldView, RowCut, Taken, row_extras
from ..width import PadSpec
from .write import pad_again

ADDED_FILLS = {"mask": 0, "padding_mask": 1, "lengths": 0}  # what pads the arrays that the rule adds
Narrowed = tuple[Shape, Ints]  # the number of sequences, if they are nested, and the widths


class PaddedView(FieldView):
    """A padded field of a batch, with any masks and lengths that its rule added.

    Its `leader` is the field that it follows by `like=`, whose side and lengths it shares. `lead` is the shape of the
    axes before a sequence's own: `(B,)`, or `(B, C)` if it is nested.
    """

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
        """Take `given_lengths` for a field whose batch does not hold its lengths, in a form that `Like` accepts."""
        self.given_lengths = given_lengths
        self._last_narrowed: tuple[Any, Any] = (None, None)  # every follower asks for the same rows
        self.known_lengths: Ints | None = None
        self._plain: Ints | None = None  # the lengths, if they are all that the mask says
        self.values = BatchArray(value)
        self.spec: PadSpec = spec if leader is None else leader.spec
        self.own_spec, self.fill = spec, fill
        self.is_output = False  # whether like= named it
        self.may_take_leaders_fill = False  # in a join, if it begins with the leader's values
        self.batch_first, self.nested, self.leader = batch_first, nested, leader
        shape = self.values.shape
        self.axes = sample_axes(spec.axes, shape, 1 + nested)
        if not batch_first:
            shape = (shape[1], shape[0], *shape[2:])
        self.lead = shape[: 1 + nested]
        self.count = shape[0]
        self.widths = tuple([shape[1 + nested + axis] for axis in self.axes])
        self.inner = [size for axis, size in enumerate(shape[1 + nested :]) if axis not in self.axes]
        self.extras = row_extras(extras, self.count)
        self.masks = [role for role in MASK_ROLES if role in extras]  # the first tells the lengths
        for role in self.masks:
            if self.extras[role].shape != (*self.lead, *self.widths):
                raise CollateError(f"it has shape {self.values.shape}, but its {role} has {self.extras[role].shape}.")
        if len(self.spec.sides) not in (1, len(self.axes)):
            raise CollateError(
                f"it follows {len(self.spec.sides)} padded axes with {len(self.axes)}.\nSet Like's axis=."
            )
        self.follower_lengths: list[Ints] = []  # their own lengths, which a trimmed part must hold too
        self.led_widths = self.widths  # the leader's, for each of this field's axes
        if leader is not None and given_lengths is None:
            self.led_widths = tuple(self._for_each_axis(np.array(leader.widths)).tolist())
        # Generated text is wider than its prompt. All that is known of it is the padding before it.
        self.overhang = self.widths != self.led_widths
        if self.overhang and any(np.less(self.widths, self.led_widths)):
            raise self._unlike("less than")
        if self.overhang and "center" in self.spec.sides:
            raise self._unlike("not")

    def _unlike(self, relation: str) -> CollateError:
        return CollateError(
            f"its width {self.widths} is {relation} the {self.led_widths} of the field it is like.\n"
            "Say which of its axes follow that field, or what its own lengths are: Like(field, axis=, lengths=)."
            + self._time_major_advice()
        )

    def _time_major_advice(self) -> str:
        if self.batch_first:
            return ""
        return " That field is time-major, so the output must be (L, B, ...) too: swap its axes if it is not."

    @cached_property
    def begins_with_leader(self) -> bool:
        """Whether it begins with the values of the field that it follows, as generated text does with its prompt."""
        assert self.leader is not None
        own, prompt = self.values, self.leader.values
        if (self.axes, self.inner) != (self.leader.axes, self.leader.inner):
            return False
        if not (own.compute.can_read(own.array) and prompt.compute.can_read(prompt.array)):
            return False
        if any(np.less(own.shape, prompt.shape)):
            return False
        start = own.compute.slice(own.array, tuple(slice(0, size) for size in prompt.shape))
        return np.array_equal(own.compute.to_host(start), prompt.host())

    def _warn_unless_generated(self) -> None:
        """Warn if a wider output, about to be cut or moved by its leader's padding, does not begin with that field."""
        if not self.begins_with_leader:
            warn(
                "an output in like= is wider than its field, and is taken for generated text, but does not begin with "
                "that field. If it has no entry for each token, leave it out of like=. Otherwise give its lengths: "
                "Like(field, lengths=)."
            )

    def _warn_if_untrimmed(self) -> None:
        if self.is_output and self.lengths is None:
            warn(
                "like= names a padded field that has no mask or lengths, so the output keeps its padding. "
                "Collate with mask=True or lengths=True."
            )

    def _for_each_axis(self, sizes: Ints) -> Ints:
        """Return the leader's sizes with one for each of this field's padded axes. Pair features repeat its one."""
        if sizes.shape[-1] not in (1, len(self.axes)):
            raise CollateError(f"it follows {sizes.shape[-1]} padded axes with {len(self.axes)}.\nSet Like's axis=.")
        return sizes if sizes.shape[-1] == len(self.axes) else sizes.repeat(len(self.axes), axis=-1)

    def _mask(self) -> np.ndarray[Any, Any]:
        """Return where the data is real, by the mask or else by the padding mask."""
        mask = self.extras[self.masks[0]].host().astype(bool, copy=False)
        return mask if self.masks[0] == "mask" else ~mask

    @property
    def _is_left(self) -> Array:
        """Whether the padding is on the left, for each padded axis or as one entry for all."""
        return np.array([side == "left" for side in self.spec.sides])

    @property
    def lengths(self) -> Ints | None:
        """The samples' lengths, of shape `(*lead, axes)`, read on first use. None if the batch does not tell them."""
        if self.known_lengths is None:
            self.known_lengths = self._read_lengths()
        return self.known_lengths

    def required_lengths(self, purpose: str = "Like's lengths= needs those of its field") -> Ints:
        if self.lengths is None:
            raise CollateError(f"{purpose}, but the batch does not tell them.\nCollate with mask=True or lengths=True.")
        return self.lengths

    def require_lengths(self) -> None:
        self.required_lengths("like= needs the lengths of its field")

    def require_no_guess(self) -> None:
        if self.overhang:
            raise CollateError(
                f"its width {self.widths} is more than the {self.led_widths} of the field it is like.\n"
                "For generated text, write Generated(field). If it has no entry for each token, leave it out of like=. "
                "Otherwise give its axes or lengths: Like(field, axis=, lengths=)." + self._time_major_advice()
            )

    def _read_lengths(self) -> Ints | None:
        shape, leader = (*self.lead, len(self.axes)), self.leader
        if self.given_lengths is not None:
            return own_lengths(self.given_lengths, (leader or self).required_lengths, shape)
        if "lengths" in self.extras:
            lengths = host_indices(self.extras["lengths"], "lengths", self.own_spec.index_dtype)
            if lengths.size != math.prod(shape):
                raise CollateError(f"it has shape {self.values.shape}, but its lengths have {lengths.shape}.")
            return lengths.reshape(shape)
        led = None if leader is None or leader.lengths is None else self._for_each_axis(leader.lengths)
        if not self.masks:
            return led
        mask = self._mask()
        own = self._plain = plain_lengths(mask, self.spec.side)
        if own is None:
            own = mask_extents(mask, len(self.lead), self.spec.side)
        return own if led is None else np.maximum(own, led)

    def resolve(self, count: int | None) -> None:
        if self.leader is not None and self.leader.lead != self.lead:
            raise CollateError(f"its leading axes are {self.lead}, but the field it is like has {self.leader.lead}.")
        first = self
        while first.leader is not None:
            first = first.leader
        if first is not self and self.extras and self.lengths is not None:
            if len(first.axes) > 1:
                first.follower_lengths.append(self.lengths)
            else:
                first.follower_lengths.append(self.lengths.max(axis=-1, keepdims=True))

    def _windows(self, lengths: Ints, axes: Shape) -> list[list[slice]]:
        lengths = lengths.reshape(-1, len(axes))
        if self.overhang:
            grown = np.subtract(self.widths, self.led_widths)
            lengths = np.where((grown == 0) | self._is_left, lengths + grown, self.widths)
            if (lengths < self.widths).any():
                self._warn_unless_generated()
        return windows(lengths, axes, self.widths, self.spec.side)

    def _cut(self, source: BatchArray, axes: Shape, rows: Sequence[int], batch_first: bool) -> list[Any]:
        """Return these rows of the values or the mask, each without its padding."""
        lengths = self.lengths
        if lengths is None:
            lengths = np.broadcast_to(self.led_widths, (*self.lead, len(axes)))
        if axes == (0,) and batch_first and not (self.nested or self.overhang or self.spec.side == "center"):
            sizes = lengths.ravel().tolist()
            if max(sizes, default=0) <= self.widths[0]:
                return source.deliver_each(source.compute.unpad(source.array, rows, sizes, self.spec.left))
        found = self._windows(lengths, axes)
        if not batch_first:
            return source.pieces((*found[row], row) for row in rows)
        if not self.nested:
            return source.pieces((row, *found[row]) for row in rows)
        counts, most = last_true(lengths.any(axis=-1)).tolist(), self.lead[1]
        return [source.pieces((row, at, *found[row * most + at]) for at in range(counts[row])) for row in rows]

    def samples(self, rows: Sequence[int]) -> list[Any]:
        self._warn_if_untrimmed()
        return self._cut(self.values, self.axes, rows, self.batch_first)

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        return self._holes_in("mask", rows)

    def padding_holes(self, rows: Sequence[int]) -> dict[int, Array]:
        return self._holes_in("padding_mask", rows)

    def _holes_in(self, role: str, rows: Sequence[int]) -> dict[int, Array]:
        has_hole = self.holed_rows(role)
        if has_hole is None:
            return {}
        holed = {at: row for at, row in enumerate(rows) if has_hole[row]}
        return dict(zip(holed, self.cut_mask(role, list(holed.values())), strict=True))

    def holed_rows(self, role: str) -> Array:
        """Return for each row whether this mask says more than the lengths do, or None if it is known not to."""
        if role not in self.extras or self.lengths is None:
            return None
        mask = self.extras[role]
        if mask.dtype == "bool" and self.lengths is self._plain and role == self.masks[0]:
            return None
        real = mask.host() == 1 - ADDED_FILLS[role]  # a carried mask may also hold weights
        expected = self.lengths.prod(axis=-1).sum(axis=tuple(range(1, len(self.lead))))
        return real.sum(axis=tuple(range(1, real.ndim))) != expected

    def cut_mask(self, role: str, rows: Sequence[int]) -> list[Any]:
        """Return these rows of the mask or the padding mask, each without its padding."""
        return self._cut(self.extras[role], tuple(range(len(self.axes))), rows, True)

    def row_cut(self) -> RowCut | None:
        if VIEW not in self.own_spec.routes or self.axes != (0,) or self.given_lengths is not None:
            return None
        if self.leader is not None and (self.extras or self.overhang):
            return None
        return RowCut(self.spec.left, self.leader, self.fill, not self.may_take_leaders_fill)

    @property
    def has_rows_first(self) -> bool:
        return self.batch_first

    def valid_mask(self) -> Array:
        if self.masks:
            return self._mask()
        if self.lengths is None or self.overhang:
            return None
        self._windows(self.lengths, self.axes)
        mask = HOST.mask(self.lengths.reshape(-1, len(self.axes)), self.widths, self.spec.side)
        return mask.reshape(*self.lead, *self.widths)

    def narrowed(self, rows: Sequence[int]) -> Narrowed | None:
        """Return the sizes that collating only these rows would give, or None if their lengths are unknown."""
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
        """Return the values and the added arrays by role, each with its padded axes, counted in one sample."""
        axes = {"values": self.axes, "lengths": ()} | dict.fromkeys(MASK_ROLES, tuple(range(len(self.axes))))
        return {role: (source, axes[role]) for role, source in ({"values": self.values} | self.extras).items()}

    def _padded_again(self, role: str, array: Array, lengths: Ints, widths: Shape) -> Array:
        """Return rows of one of its arrays padded to other widths, as centring and non-constant modes need."""
        source, axes = self._arrays()[role]
        spec = self.spec._replace(mode="constant", routes=self.spec.routes & self.own_spec.routes)
        if role != "values":
            return pad_again(source, array, lengths, axes, widths, ADDED_FILLS[role], spec)
        spec, move_axis = spec._replace(mode=self.own_spec.mode), source.compute.move_axis
        if self.batch_first:
            return pad_again(source, array, lengths, axes, widths, self.fill, spec)
        return move_axis(pad_again(source, move_axis(array, 1, 0), lengths, axes, widths, self.fill, spec), 0, 1)

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        narrowed, taken = None, {}
        if trim:
            self._warn_if_untrimmed()
            narrowed = self.narrowed(rows)
        for role, (source, axes) in self._arrays().items():
            batch_axis = int(role == "values" and not self.batch_first)
            array = source.select(rows, batch_axis)
            if narrowed is not None:
                count, widths = narrowed
                index = [ALL, *map(slice, count)]
                if axes and "center" in self.spec.sides:
                    array = self._padded_again(role, array, self.required_lengths()[list(rows)], tuple(widths.tolist()))
                elif axes:
                    index += self._windows(widths, axes)[0]
                # Time-major values begin with the padded axis, so their index has no entry for the rows.
                array = source.compute.compact(source.compute.slice(array, tuple(index[batch_axis:])))
            taken[role] = source.deliver(array)
        return taken.pop("values"), taken

    def join(self, views: Sequence[PaddedView]) -> Taken:
        led = np.max([view.led_widths for view in views], axis=0)
        starts = [(led - view.led_widths) * self._is_left for view in views]
        widths = tuple(
            np.max([start + view.widths for start, view in zip(starts, views, strict=True)], axis=0).tolist()
        )
        for start, view in zip(starts, views, strict=True):
            if view.overhang and start.any():
                view._warn_unless_generated()  # noqa: SLF001
        fill = self.fill
        if self.leader and self.may_take_leaders_fill and all(view.begins_with_leader for view in views):
            fill = self.leader.fill
        joined = {}
        for role, (_, axes) in self._arrays().items():
            blocks, corners = Blocks([view._arrays()[role][0] for view in views]), starts  # noqa: SLF001
            batch_axis = int(role == "values" and not self.batch_first)
            padded_axes = [axis + len(self.lead) - batch_axis for axis in axes]
            if axes and ("center" in self.spec.sides or (role == "values" and self.own_spec.mode != "constant")):
                purpose = "padding it again needs its samples' lengths"
                blocks.arrays = [
                    view._padded_again(role, array, view.required_lengths(purpose), widths)  # noqa: SLF001
                    for view, array in zip(views, blocks.arrays, strict=True)
                ]
                corners = [start * 0 for start in starts]
            sizes = dict(zip(padded_axes, widths, strict=False))
            if self.nested:
                sizes[1] = max(view.lead[1] for view in views)
            firsts = [dict(zip(padded_axes, corner.tolist(), strict=False)) for corner in corners]
            joined[role] = blocks.concat_padded(batch_axis, sizes, firsts, ADDED_FILLS.get(role, fill))
        return joined.pop("values"), joined

    def carried_mask(self, value: Any) -> FieldView:
        spec = PadSpec(tuple(range(len(self.axes))), routes=self.own_spec.routes)
        return PaddedView(value, {}, spec, 0, True, self.nested, self)

    def _per_sequence(self, value: Any, like: Like | None) -> FieldView:
        """Return the view of an output with one entry for each of a nested field's sequences, such as its score."""
        if like is not None and like.lengths is not None:
            raise CollateError("an output with one entry for each sequence has no lengths of its own.")
        counts = np.full(self.lead[0], self.lead[1]) if self.lengths is None else last_true(self.lengths.any(axis=-1))
        view = PaddedView(value, {}, PadSpec(), fill_of(like) or 0, given_lengths=counts)
        if view.values.shape[:2] != self.lead:
            raise CollateError(f"its shape is {view.values.shape}, but the field it is like begins with {self.lead}.")
        return view

    def follower(self, value: Any, like: Like | None) -> FieldView:
        if self.nested and (getattr(value, "ndim", None) == 2 or (like is not None and like.axis == ())):
            return self._per_sequence(value, like)
        spec, fill = PadSpec(axes_of(like, self.axes)), fill_of(like)
        try:
            sample_axes(spec.axes, BatchArray(value).shape, 1 + self.nested)
        except CollateError as error:
            raise CollateError(
                f"{error}\nLike(field, axis=) names the axes of an output that follow its field."
            ) from None
        batch_first, lengths = self.batch_first or spec.axes != (0,), like and like.lengths
        spec = spec._replace(routes=routes_for({"fill": fill or 0, "batch_first": batch_first}))
        view = PaddedView(value, {}, spec, 0 if fill is None else fill, batch_first, self.nested, self, lengths)
        if view.overhang and like is None and view.inner != self.inner:  # then it is no generated text
            raise view._unlike("not")
        view.is_output = True
        if fill is None and view.values.dtype.startswith(("int", "uint")) and is_scalar(self.fill):
            view.may_take_leaders_fill = self.fill != 0 and fill_fits(self.fill, view.values.dtype)
        return view


def last_true(used: Array) -> Ints:
    """Return the position after the last True along the last axis, or 0 where there is none."""
    return (used * np.arange(1, used.shape[-1] + 1)).max(axis=-1, initial=0)


def plain_lengths(mask: Array, side: PaddedSides) -> Ints | None:
    """Return each row's length, or None unless the mask has one padded axis, padding at one end, and no hole."""
    if mask.ndim != 2 or not mask.size or side == "center":
        return None
    # Each row has at least the True before its first False, so it has no others if the counts agree.
    if side == "left":
        mask = mask[:, ::-1]
    lengths = mask.argmin(axis=1, keepdims=True)
    lengths[mask[:, :1] > lengths] = mask.shape[1]  # these rows start with True, and have no False
    return lengths if np.count_nonzero(mask) == sum(lengths.ravel().tolist()) else None


def mask_extents(mask: Array, lead: int, sides: PaddedSides) -> Ints:
    """Return the least lengths that cover all of a mask's True entries, on each axis after the first `lead`."""
    padded, lengths = range(lead, mask.ndim), []
    for axis in padded:
        used = mask.any(axis=tuple(other for other in padded if other != axis))
        side = side_at(sides, axis - lead)
        if side == "center":
            width = used.shape[-1]
            lengths.append(np.maximum(2 * last_true(used[..., ::-1]) - width - 1, 2 * last_true(used) - width).clip(0))
        elif side == "left":
            lengths.append(last_true(used[..., ::-1]))
        else:
            lengths.append(last_true(used))
    return np.stack(lengths, axis=-1)
