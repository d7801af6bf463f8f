"""Where the rows of a mixed input hold real data, so that padding is never mixed into it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends import Array, is_array
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape
from .._batches.view import RecordView
from .._collator.collator import Collator
from .._collator.inside import own_code_of, view_of
from .._layouts.bundles import Padded
from .._layouts.pad.view import PaddedView
from .._layouts.view import StackedView
from .._tree import children


class Extents:
    """The real data of a batch's input. `live` are the rows that hold a sample, and `axes` a sample's padded axes."""

    def __init__(self, collator: Any, batch: Any, key: Any, label: Any, shape: Shape, masks: Sequence[Any]) -> None:
        self._shape = shape
        self.row_count = int(shape[0])  # under torch.jit.trace a size is a tensor
        self.live = np.arange(self.row_count)
        self.axes: Shape = ()
        self._real: Any = None  # on the host, with 1 on the axes that are not padded
        if collator is None and is_array(children(batch)[key]):  # stacked, by the default collator
            return
        if not isinstance(collator, Collator):
            if isinstance(children(batch)[key], Padded) or f"{key}_mask" in children(batch):
                raise CollateError("it is padded, but only a Collator tells how.\nPass one as collator=.")
            return
        batch_view = view_of(batch, collator)
        assert isinstance(batch_view.root.view, RecordView)
        names = own_code_of(collator).new_names
        views = {names.get(name, name): member.view for name, member in batch_view.root.view.members.items()}
        view = views[key]
        self.live = np.array(batch_view.sample_rows)
        if isinstance(view, PaddedView) and view.batch_first and not view.nested:
            self._read_padding(view)
            for name in masks:
                if isinstance(mask := views.get(name), PaddedView) and mask.spec.side != view.spec.side:
                    raise CollateError(f"it is padded on another side than {key!r}.\nGive both one side.", path=(name,))
        elif not isinstance(view, StackedView) or view.axis:
            raise CollateError("mixing needs an input with one row for each sample, on axis 0.")
        for each in (view, views.get(label)):  # a fill is no input and no class
            if isinstance(each, StackedView) and each.valid_mask() is not None:
                self.live = np.intersect1d(self.live, np.flatnonzero(each.valid_mask()))

    def _read_padding(self, view: PaddedView) -> None:
        real, self.axes = view.valid_mask(), view.axes
        if real is None:
            raise CollateError("it is padded, but nothing tells where.\nGive its rule mask=True or lengths=True.")
        self._real = np.expand_dims(real, [axis + 1 for axis in range(len(self._shape) - 1) if axis not in self.axes])

    def overlap(self, order: Ints, box: dict[int, tuple[int, int]]) -> tuple[Array, Any]:
        """Return a host mask of the cells that each row takes from its partner, and their share of its real data.

        `box` gives a start and a stop for some axes. The mask is None if all cells are taken.
        """
        if not box and self._real is None:
            return None, np.ones(len(order))
        taken = np.ones([1] * len(self._shape), bool)
        for axis, (start, stop) in box.items():
            indices = np.arange(self._shape[axis + 1]).reshape(-1, *[1] * (len(self._shape) - axis - 2))
            taken = taken & (indices >= start) & (indices < stop)
        if self._real is None:
            return taken, np.full(len(order), taken.sum() / max(taken.size, 1))
        taken = taken & self._real & self._real[order]
        sample = tuple(range(1, taken.ndim))
        area = np.broadcast_to(self._real, taken.shape).sum(axis=sample)
        return taken, taken.sum(axis=sample) / np.maximum(area, 1)
