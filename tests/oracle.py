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


def source(place, length, mode):
    """The place in a sample whose value a place outside it repeats."""
    while mode != "constant" and not 0 <= place < length:
        if mode == "edge" or length == 1:
            place = 0 if place < 0 else length - 1
        elif mode == "wrap":
            place += length if place < 0 else -length
        else:
            place = -place if place < 0 else 2 * (length - 1) - place
    return place


def grow(grid, axis, size, fill, side="right", mode="constant"):
    length = grid.shape[axis]
    start = {"right": 0, "left": size - length, "center": (size - length) // 2}[side]
    shape, mode = put(grid.shape, axis, size), mode if length else "constant"
    return Grid.of(
        shape, grid.dtype, lambda at: grid.cells.get(put(at, axis, source(at[axis] - start, length, mode)), fill)
    )


def pad(grids, fill, axes, side="right", truncate=None, mode="constant", **options):
    """The padded samples, and the samples as truncation left them."""
    widths = {axis: width(max(grid.shape[axis] for grid in grids), **options) for axis in axes}
    for axis, size in widths.items():
        grids = [cut(grid, axis, size, truncate) for grid in grids]
    padded = grids
    sides = itertools.cycle([side] if isinstance(side, str) else side)  # pair features repeat their leader's one
    for (axis, size), own_side in zip(widths.items(), sides, strict=False):
        padded = [grow(grid, axis, size, fill, own_side, mode) for grid in padded]
    return padded, grids


def complement(mask):
    return Grid.of(mask.shape, "bool", lambda at: not mask.cells[at])


def grouped(sequences, counts):
    """Each sample's list of sequences, given all of them in order."""
    rest = iter(sequences)
    return [[next(rest) for _ in range(count)] for count in counts]


def concat(grids, axis):
    places = [(grid, at) for grid in grids for at in range(grid.shape[axis])]

    def element(at):
        grid, place = places[at[axis]]
        return grid.cells[put(at, axis, place)]

    return Grid.of(put(grids[0].shape, axis, len(places)), grids[0].dtype, element)


def with_index_column(grid, owners):
    rows, columns = grid.shape
    return Grid.of((rows, columns + 1), grid.dtype, lambda at: grid.cells[at[0], at[1] - 1] if at[1] else owners[at[0]])
