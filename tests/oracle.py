"""Collation in plain Python, element by element. It shares no code with collatekit and uses no array library."""

import dataclasses
import itertools


@dataclasses.dataclass
class Grid:
    """An array: its shape, its dtype, and its elements by index."""

    shape: tuple
    dtype: str
    cells: dict

    @classmethod
    def of(cls, shape, dtype, element):
        return cls(tuple(shape), dtype, {at: element(at) for at in itertools.product(*map(range, shape))})

    @property
    def flat(self):
        return [self.cells[at] for at in sorted(self.cells)]


class Refused(Exception):
    """The contract asks for an error."""


def vector(values, dtype):
    return Grid.of([len(values)], dtype, lambda at: values[at[0]])


def put(index, axis, value):
    return (*index[:axis], value, *index[axis + 1 :])


def stack(grids, axis=0):
    shape = list(grids[0].shape)
    shape.insert(axis, len(grids))
    return Grid.of(shape, grids[0].dtype, lambda at: grids[at[axis]].cells[at[:axis] + at[axis + 1 :]])


def width(longest, length=None, max_length=None, multiple_of=None, buckets=None):
    if length is not None:
        return length
    if buckets:
        return min([size for size in buckets if size >= longest] or [max(buckets)])
    while longest % (multiple_of or 1):
        longest += 1
    return longest if max_length is None else min(longest, max_length)


def cut(grid, axis, size, end):
    extra = grid.shape[axis] - size
    if extra <= 0:
        return grid
    if end is None:
        raise Refused
    start = extra if end == "left" else 0
    return Grid.of(put(grid.shape, axis, size), grid.dtype, lambda at: grid.cells[put(at, axis, at[axis] + start)])


def grow(grid, axis, size, fill, side="right"):
    start = size - grid.shape[axis] if side == "left" else 0
    shape = put(grid.shape, axis, size)
    return Grid.of(shape, grid.dtype, lambda at: grid.cells.get(put(at, axis, at[axis] - start), fill))


def pad(grids, fill, axes, side="right", truncate=None, **options):
    """The padded samples, and the samples as truncation left them."""
    widths = {axis: width(max(grid.shape[axis] for grid in grids), **options) for axis in axes}
    for axis, size in widths.items():
        grids = [cut(grid, axis, size, truncate) for grid in grids]
    padded = grids
    for axis, size in widths.items():
        padded = [grow(grid, axis, size, fill, side) for grid in padded]
    return padded, grids


def concat(grids, axis):
    places = [(grid, at) for grid in grids for at in range(grid.shape[axis])]

    def element(at):
        grid, place = places[at[axis]]
        return grid.cells[put(at, axis, place)]

    return Grid.of(put(grids[0].shape, axis, len(places)), grids[0].dtype, element)
