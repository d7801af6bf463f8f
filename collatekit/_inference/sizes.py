"""The sizes of a buffer's samples: the user's, or by default their positions in the collator's fields."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import CollateError
from .._base.offsets import Ints
from .._layouts.positions import Positions
from .._planning.budget import Sizes, as_size, checked_size

CountPositions = Callable[[Sequence[Any]], dict[Any, Positions]]  # by field. It raises for samples that disagree.
_LARGEST = 1e100  # of a size, so that costs stay finite


class Measured(NamedTuple):
    rows: Ints  # in the buffer, of the samples that are not skipped
    sizes: Sizes
    extents: Sequence[Ints] = ()  # as `count_padded` takes them


class OwnSize:
    """The user's `size` function, with its results checked."""

    def __init__(self, size: Callable[[Any], Any], budget: tuple[float, ...] | None) -> None:
        self._size = size
        self._parts = len(budget or ())  # without a budget, the first sample's size tells

    def __call__(self, sample: Any, number: int) -> tuple[float, ...] | None:
        if sample is None:  # it is skipped, or goes on to the collator for its error
            return None
        try:
            size = as_size(self._size(sample))
        except Exception as error:
            error.add_note(f"Raised by size(sample) for sample {number}.")
            raise
        self._parts = self._parts or np.size(size) or 1
        return tuple([min(part, _LARGEST) for part in checked_size(size, self._parts, number)])

    def measured(self, rows: Ints, sizes: Sequence[tuple[float, ...] | None]) -> Measured:
        """Return the sizes of these rows, given what a call returned for each sample of the buffer."""
        nothing = (0,) * (self._parts or 1)
        return Measured(rows, np.array([sizes[row] or nothing for row in rows.tolist()], np.float64))


def default_sizes(count_positions: CountPositions, rows: Ints, samples: Sequence[Any]) -> Measured:
    fields = list(_count_what_fits(count_positions, samples).values())
    if not fields:
        return Measured(rows, np.ones((len(rows), 1)))
    sizes = np.array([field.real for field in fields], np.float64).sum(axis=0).reshape(-1, 1)
    if len(fields) == 1 and np.array_equal(fields[0].extents, sizes):
        return Measured(rows, sizes)
    return Measured(rows, sizes, [field.extents for field in fields])


def _count_what_fits(count_positions: CountPositions, samples: Sequence[Any]) -> dict[Any, Positions]:
    """Count the positions of samples that may disagree. One that the collator will refuse gets 0."""
    try:
        return count_positions(samples)
    except CollateError:
        if len(samples) == 1:
            return {}
    found: dict[Any, Positions] = {}
    for half in slice(len(samples) // 2), slice(len(samples) // 2, None):
        for key, (real, extents) in _count_what_fits(count_positions, samples[half]).items():
            zeros = np.zeros((len(samples), extents.shape[1]), np.int64)
            whole = found.setdefault(key, Positions(zeros[:, 0].copy(), zeros))
            whole.real[half], whole.extents[half] = real, extents
    return found
