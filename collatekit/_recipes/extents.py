"""Where the rows of a mixed input hold real data, so that padding is never mixed into it."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays.functions import Padded
from .._backends import Array, Backend
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape
from .._batches.opening import Branch, Leaf
from .._collator.collator import Collator, OpenedRows
from .._tree import children
from .._views.field import Stacked
from .._views.padded import PaddedRows


class Extents:
    """`live` are the rows that hold a sample, and `axes` a sample's padded axes."""

    def __init__(self, collator: Any, batch: Any, key: Any, label: Any, shape: Shape) -> None:
        self._shape = shape
        self.live = np.arange(shape[0])
        self.axes: Shape = ()
        self._real: Any = None  # on the host, with 1 on the axes that are not padded
        if not isinstance(collator, Collator):
            if isinstance(children(batch)[key], Padded) or f"{key}_mask" in children(batch):
                raise CollateError("it is padded, but only a Collator tells how.\nPass one as collator=.")
            return
        opened = collator._open(batch, None)
        assert isinstance(opened, OpenedRows) and isinstance(opened.root, Branch)
        leaf = opened.root.nodes[key]
        rows = leaf.rows if isinstance(leaf, Leaf) else None
        self.live = np.array(opened.real_rows())
        if isinstance(rows, PaddedRows) and rows.batch_first and not rows.nested:
            self._read_padding(rows)
        elif not isinstance(rows, Stacked) or rows.axis:
            raise CollateError("mixing needs an input with one row for each sample, on axis 0.")
        for node in (leaf, opened.root.nodes.get(label)):  # a fill is no input and no class
            if isinstance(node, Leaf) and isinstance(node.rows, Stacked) and node.rows.real() is not None:
                self.live = np.intersect1d(self.live, np.flatnonzero(node.rows.real()))

    def _read_padding(self, rows: PaddedRows) -> None:
        real, self.axes = rows.real(), rows.axes
        if real is None:
            raise CollateError("it is padded, but nothing tells where.\nGive its rule mask=True or lengths=True.")
        self._real = np.expand_dims(real, [axis + 1 for axis in range(len(self._shape) - 1) if axis not in self.axes])

    def overlap(self, order: Ints, box: dict[int, tuple[int, int]], compute: Backend) -> tuple[Array, Any]:
        """Where a row takes from its partner (None for everywhere), and what share of its real data that is."""
        taken = np.ones([1] * len(self._shape), bool)
        for axis, (start, stop) in box.items():
            places = np.arange(self._shape[axis + 1]).reshape(-1, *[1] * (len(self._shape) - axis - 2))
            taken = taken & (places >= start) & (places < stop)
        if self._real is None:
            share = np.full(len(order), taken.mean() if taken.size else 0.0)
            return compute.from_host(taken) if box else None, share
        taken = taken & self._real & self._real[order]
        sample = tuple(range(1, taken.ndim))
        area = np.broadcast_to(self._real, taken.shape).sum(axis=sample)
        return compute.from_host(taken), taken.sum(axis=sample) / np.maximum(area, 1)
