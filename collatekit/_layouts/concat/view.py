"""The view of a concatenated field, which `unbatch`, `take`, `split` and `join` work through."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._backends import HOST, Array, is_array
from ..._base.dtypes import holds_integer
from ..._base.errors import CollateError
from ..._base.offsets import Ints, offsets_of
from ..._base.warn import warn
from ..batch_array import ALL, BatchArray, host_integers, sample_axes
from ..blocks import Blocks
from ..fill import fill_array
from ..like import Like, axes_of, fill_of, own_lengths
from ..pad.view import last_true
from ..view import FieldView, Taken
from ..width import FREE, Width
from .indices import filler_index, require_row_for_each, shift_indices
from .write import sample_index_of, with_filler


class JoinedView(FieldView):
    """A concatenated field of a batch, with any offsets, lengths, sample index and mask that its rule added.

    Its values may be indices into the `targets`: one other such field or, with `by_row`, one for each row of an edge
    list. Filler is the elements at the end that belong to no sample.
    """

    def __init__(
        self,
        value: Any,
        extras: dict[str, Any],
        axis: int = 0,
        width: Width = FREE,
        fill: Any = 0,
        targets: Sequence[JoinedView] = (),
        by_row: bool = False,
        leader: JoinedView | None = None,
        given_lengths: Any = None,
    ) -> None:
        self.values = BatchArray(value)
        (self.axis,) = sample_axes((axis,), self.values.shape, 0)
        self.size = self.values.shape[self.axis]
        self.extras = {role: BatchArray(array) for role, array in extras.items()}
        self.fill, self.leader, self.given_lengths = fill, leader, given_lengths
        self.targets, self.by_row = targets, by_row
        self._first: JoinedView | None = None if leader is None or given_lengths is not None else leader.first
        self.width = width
        self.is_output = False  # whether a model made it, so that its filler holds anything
        self.spare = False  # whether filler indices point at this field
        self._lengths: Ints | None = None
        if self.first.width != FREE:
            for target in targets:
                target.first.spare = True
        if self.by_row:
            require_row_for_each(self.values.shape, self.axis, len(self.targets))
        self.role = next((role for role in ("offsets", "lengths", "sample_index") if role in extras), None)
        for role, source in self.extras.items():
            if len(source.shape) != 1 or (role in ("sample_index", "mask") and source.shape[0] != self.size):
                raise CollateError(f"it has shape {self.values.shape}, but its {role} has {source.shape}.")
        if self.role in ("offsets", "lengths"):
            self.count = self.extras[self.role].shape[0] - (self.role == "offsets")
        if self.size != self.first.size:
            raise CollateError(
                f"it holds {self.size} elements on axis {self.axis}, but the field it is like has {self.first.size}.\n"
                "Say which axis follows that field, or what its own lengths are: Like(field, axis=, lengths=)."
            )

    @property
    def first(self) -> JoinedView:
        """The field that sets this one's size: itself, or the first of those that it is like."""
        return self._first or self

    def resolve(self, count: int | None) -> None:
        if self._lengths is not None or count is None:
            return
        if self.leader is not None:
            self.leader.resolve(count)
        if self.role is None:
            return
        valid: Any = True
        lengths = found = host_integers(self.extras[self.role].array, self.role)
        if self.role == "sample_index":
            valid = found.max(initial=0) <= count and (np.diff(found) >= 0).all()
            lengths = np.bincount(np.minimum(found, count), minlength=count)[:count]
        elif self.role == "offsets":
            lengths = np.diff(found)
            valid = found[0] == 0 and (lengths >= 0).all()
        total = lengths.sum()
        if not valid or total > self.size or (total < self.size and self.first.width == FREE):
            raise CollateError(f"its {self.role} do not describe the {self.size} elements that it holds.")
        self._lengths = lengths = self._real_lengths(lengths)
        if self.first.role is None:  # a follower may be the one that tells
            self.first._lengths = lengths  # noqa: SLF001

    def _real_lengths(self, lengths: Ints) -> Ints:
        """Return the samples' lengths from those that the batch states."""
        return lengths

    @property
    def has_lengths(self) -> bool:
        return (
            self._lengths is not None or self.given_lengths is not None or bool(self.leader and self.leader.has_lengths)
        )

    def require_rows(self) -> None:
        if not (self.has_lengths or self.role):
            raise CollateError("nothing tells where its samples end.\nCollate with Concat(offsets=True).")

    @property
    def lengths(self) -> Ints:
        if self._lengths is None:
            self.require_rows()
            if self.leader is None:
                raise CollateError(
                    "no field tells the batch's rows.\nA joined field needs offsets=True or lengths=True."
                )
            self._lengths = self.leader.lengths if self.given_lengths is None else self._own_lengths(self.leader)
        return self._lengths

    def _own_lengths(self, leader: JoinedView) -> Ints:
        lengths = own_lengths(self.given_lengths, lambda: leader.lengths[:, None], (len(leader.lengths), 1))[:, 0]
        if lengths.sum() > self.size or (lengths.sum() < self.size and leader.first.width == FREE):
            raise CollateError(f"Like's lengths add up to {lengths.sum()}, but it holds {self.size} elements.")
        return lengths

    @property
    def total(self) -> int:
        """The number of elements before the filler."""
        if self.has_lengths or self.role:
            return int(self.lengths.sum())
        if self.first.width == FREE:
            return self.size
        for view in (self.first, self):
            if "mask" in view.extras:
                return self._total_by(view.extras["mask"].host() != 0)
        raise CollateError("nothing tells its elements from its filler.\nCollate with Concat(offsets=True).")

    def _total_by(self, mask: Array) -> int:
        """Return the number of elements up to the mask's last True. Raise if real elements seem to follow it."""
        total, first = int(last_true(mask)), self.first
        if first.width.fit(min(total + first.spare, self.size)) < self.size or self._has_data_from(total):
            raise CollateError(
                "its mask ends in False on real elements, so it does not tell where the filler begins.\n"
                "Add lengths=True to the rule."
            )
        if total < self.size and not mask[:total].all():
            warn(
                "the samples bring a joined field's mask, and join takes all behind its last True for filler. "
                "Add lengths=True to the rule, which tells where the samples end."
            )
        return total

    def _has_data_from(self, start: int) -> bool:
        """Return whether the elements from this one on differ from the rule's filler."""
        if self.is_output or self.targets or not self.values.compute.can_read(self.values.array):
            return False
        rest = self.values.compute.to_host(self.values.select(range(start, self.size), self.axis))
        filler = fill_array(self.fill, self.values.dtype, HOST, rest.shape)
        return not np.array_equal(rest, np.broadcast_to(filler, rest.shape), equal_nan=True)

    def _cut(self, source: BatchArray, array: Array, axis: int, rows: Sequence[int]) -> list[Array]:
        ends = offsets_of(self.lengths).tolist()
        return [
            source.deliver(source.compute.slice(array, (*[ALL] * axis, slice(*ends[row : row + 2])))) for row in rows
        ]

    def _shifted(self, array: Array, shifts: Any, lengths: Any) -> Array:
        """Return the indices plus `shifts`, which has, for each target, a number for each run of these lengths."""
        if reason := self.values.compute.refusal([array]):
            raise CollateError(f"found {reason}.")
        spread = np.repeat(np.array(shifts, np.int64), lengths, axis=1)
        return shift_indices(self.values.compute, array, self.axis, spread if self.by_row else spread[0])

    def _filler(self, totals: list[int], is_filled: bool) -> Any:
        """Return the filler index for a batch in which the targets have this many elements."""
        if not holds_integer(self.values.dtype, max(max(totals, default=0) - (not is_filled), 0)):
            raise CollateError(
                f"{self.values.dtype} cannot index {max(totals)} elements.\nGive the rule a wider dtype=."
            )
        return filler_index(totals, self.axis, self.by_row)

    def samples(self, rows: Sequence[int]) -> list[Any]:
        array = self.values.array
        if self.targets:
            starts = [-offsets_of(target.lengths)[:-1] for target in self.targets]
            array = self._shifted(self.values.select(range(self.total), self.axis), starts, self.lengths)
        return self._cut(self.values, array, self.axis, rows)

    def has_other_entries(self, rows: int) -> bool:
        return self.size == rows and self.has_lengths and bool((self.lengths != 1).any())

    def holes(self, rows: Sequence[int]) -> dict[int, Array]:
        mask = self.extras.get("mask")
        if mask is None:
            return {}
        ones_in_row = np.diff(offsets_of((mask.host() == 1).astype(np.int64))[offsets_of(self.lengths)])
        holed = {at: row for at, row in enumerate(rows) if ones_in_row[row] != self.lengths[row]}
        return dict(zip(holed, self._cut(mask, mask.array, 0, list(holed.values())), strict=True))

    @property
    def has_rows_first(self) -> bool:
        return False

    def valid_mask(self) -> Array:
        self.require_rows()
        return np.arange(self.size)[None] < self.total

    def _size_for(self, total: int, trim: bool) -> int:
        """Return the size of `total` elements with their filler. Without `trim`, keep the batch's size if they fit."""
        width, needed = self.first.width, total + self.first.spare
        if width.limit is not None and needed > width.limit:
            raise CollateError(
                f"the rows need {needed} elements, but {width.limit_name} is {width.limit}.\nUse fewer rows."
            )
        return width.fit(needed) if trim or width == FREE or needed > self.size else self.size

    def _marks(self, lengths: Ints, size: int) -> dict[str, Array]:
        """Return the offsets, lengths and sample index, as far as the field has them, for samples of these lengths."""
        found = {"offsets": offsets_of, "lengths": np.asarray, "sample_index": lambda it: sample_index_of(it, size)}
        return {
            role: source.output.integers(found[role](lengths), None, source.dtype)  # type: ignore[operator]
            for role, source in self.extras.items()
            if role != "mask"
        }

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        picked, offsets = list(rows), offsets_of(self.lengths)
        lengths, fill = self.lengths[picked], self.fill
        total = int(lengths.sum())
        size = self._size_for(total, trim)

        def select(source: BatchArray, axis: int) -> Array:
            if isinstance(rows, range):
                return source.select(range(offsets[rows.start], offsets[rows.stop]), axis)
            return source.select_runs(offsets[picked], lengths, axis)

        array = select(self.values, self.axis)
        if self.targets:
            starts = [offsets_of(target.lengths[picked]) for target in self.targets]
            fill = self._filler([int(each[-1]) for each in starts], size > total)
            before = [offsets_of(target.lengths)[picked] for target in self.targets]
            array = self._shifted(array, [new[:-1] - old for new, old in zip(starts, before, strict=True)], lengths)
        extras = self._marks(lengths, size)
        if mask := self.extras.get("mask"):
            extras["mask"] = _fill_up(mask, select(mask, 0), 0, size, False)
        return _fill_up(self.values, array, self.axis, size, fill), extras

    def join(self, views: Sequence[JoinedView]) -> Taken:
        totals, fill = [view.total for view in views], self.fill
        size = self._size_for(sum(totals), True)
        array = _real_parts([view.values for view in views], totals, self.axis)
        if self.targets:
            starts = [
                offsets_of(np.array([view.targets[at].total for view in views])) for at in range(len(self.targets))
            ]
            fill = self._filler([int(each[-1]) for each in starts], size > sum(totals))
            array = self._shifted(array, [each[:-1] for each in starts], totals)
        extras = self._marks(np.concatenate([view.lengths for view in views]), size) if self.role else {}
        if mask := self.extras.get("mask"):
            extras["mask"] = _fill_up(
                mask, _real_parts([view.extras["mask"] for view in views], totals, 0), 0, size, False
            )
        return _fill_up(self.values, array, self.axis, size, fill), extras

    def carried_mask(self, value: Any) -> FieldView:
        return JoinedView(value, {}, 0, FREE, False, leader=self)

    def follower(self, value: Any, like: Like | None) -> FieldView:
        axis, *more = axes_of(like, (self.axis,))
        if more or (is_array(value) and not -value.ndim <= axis < value.ndim):
            raise CollateError(
                "an output follows a joined field on one of its axes.\nName that with Like(field, axis=)."
            )
        view = JoinedView(value, {}, axis, FREE, fill_of(like) or 0, leader=self, given_lengths=like and like.lengths)
        view.is_output = True
        return view


def _real_parts(sources: Sequence[BatchArray], totals: Sequence[int], axis: int) -> Array:
    """Return several batches' arrays concatenated, each without its filler."""
    blocks = Blocks(sources)
    blocks.require_shapes([axis], "Only the joined axis may differ.")
    sources[0].spend(sum(totals), axis)
    windows = [(*[ALL] * axis, slice(0, total)) for total in totals]
    return blocks.compute.concat(list(map(blocks.compute.slice, blocks.arrays, windows)), axis)


def _fill_up(source: BatchArray, array: Array, axis: int, size: int, fill: Any) -> Array:
    return source.deliver(with_filler(source, array, axis, size, fill))
