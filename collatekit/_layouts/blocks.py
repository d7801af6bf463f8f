"""One field of several batches, as one array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._backends import HOST, Array
from .._base.dtypes import info
from .._base.errors import CollateError
from .._base.offsets import Shape
from .._columns.destination import spend_on_result
from .batch_array import BatchArray
from .fill import fill_array


class Blocks:
    """Arrays of one dtype, library and device. `arrays` are on `compute`, as a `BatchArray`'s is."""

    def __init__(self, sources: Sequence[BatchArray]) -> None:
        first = self.first = sources[0]
        for at, source in enumerate(sources):
            if source.dtype != first.dtype:
                raise CollateError(
                    f"batch {at} has {source.dtype}, but batch 0 has {first.dtype}.\n"
                    "Give the rule a dtype=, or convert them alike."
                )
            is_near = source.output is first.output or (
                source.output.name == first.output.name and first.output.locate([first.original, source.original])
            )
            if not is_near:
                raise CollateError(
                    f"batch {at} has an array of {source.output}, but batch 0 has one of {first.output}.\n"
                    "Bring the batches together with move."
                )
        originals = [source.original for source in sources]
        if reason := first.output.refusal(originals):
            raise CollateError(f"found {reason}.")
        self.compute, self.arrays = HOST, [source.array for source in sources]
        if first.output is not HOST:
            self.compute, self.arrays = first.output.lower(originals)  # type: ignore[assignment]

    def deliver(self, array: Array) -> Array:
        return self.first.output.adopt(array, self.compute, self.first.dtype)

    def require_shapes(self, free: Sequence[int], fix: str) -> None:
        """Raise unless the arrays differ in shape on the `free` axes alone. `fix` is the error's advice."""
        shapes = [tuple(array.shape) for array in self.arrays]
        fixed = [[size for axis, size in enumerate(shape) if axis not in free] for shape in shapes]
        for at, shape in enumerate(shapes):
            if fixed[at] != fixed[0] or len(shape) != len(shapes[0]):
                raise CollateError(f"batch {at} has shape {shape}, but batch 0 has {shapes[0]}.\n{fix}")

    def concat(self, axis: int = 0, fix: str = "Join only batches of one collator.") -> Array:
        self.require_shapes([axis], fix)
        self.first.spend(sum([array.shape[axis] for array in self.arrays]), axis)
        return self.deliver(self.compute.concat(self.arrays, axis))

    def concat_padded(self, axis: int, widths: dict[int, int], starts: Sequence[dict[int, int]], fill: Any) -> Array:
        """Concatenate along `axis`, padding the axes in `widths` to those. Each array begins at its `starts`, or 0."""
        self.require_shapes([axis, *widths], "Only the padded axes may differ. For an output, Like(axis=) names them.")
        sizes = widths | {axis: sum([array.shape[axis] for array in self.arrays])}
        shape: Shape = tuple(sizes.get(at, size) for at, size in enumerate(self.arrays[0].shape))
        spend_on_result(math.prod(shape) * info(self.first.dtype).itemsize)
        corners = [tuple(start.get(at, 0) for at in range(len(shape))) for start in starts]
        filler = fill_array(fill, self.first.dtype, self.compute, shape)
        return self.deliver(self.compute.concat_padded(self.arrays, axis, shape, corners, filler))
