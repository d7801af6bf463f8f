"""Choosing the rows of each part of a `split`, and moving the parts to their devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .._backends import HOST, Array, library_of
from .._base.errors import CollateError
from .._base.offsets import Ints
from .._base.options import integer, is_iterable
from .._layouts.batch_array import host_integers
from .._tree import map_arrays
from .moving import move


def listed(name: str, option: Any) -> list[Any] | None:
    if option is not None and (isinstance(option, str) or not is_iterable(option)):
        raise CollateError(f"{name} must be a list with an entry for each part, but is {option!r}.")
    return None if option is None else list(option)


def choose_groups(
    count: int, parts: Any, size: Any, groups: Iterable[Any] | None, even: bool, devices: Sequence[Any] | None
) -> list[Sequence[int]]:
    """Return the rows of each part, from the options of `split`."""
    if not count:
        raise CollateError("the batch has no rows to split.")
    if parts is size is groups is None and devices is not None:
        parts = len(devices)
    if sum(option is not None for option in (parts, size, groups)) != 1:
        raise CollateError("split takes exactly one of parts, size= and groups=.")
    chosen: list[Sequence[int]]
    if groups is not None:
        chosen = _checked(groups, count)
    elif size is not None:
        size = integer("size", size, 1)
        chosen = [range(start, min(start + size, count)) for start in range(0, count, size)]
    else:
        parts = integer("parts", parts, 1)
        each, more = divmod(count, parts)
        starts = [at * each + min(at, more) for at in range(min(parts, count) + 1)]
        chosen = [range(start, stop) for start, stop in pairwise(starts)]
    if even and (len(set(map(len, chosen))) > 1 or count % (parts or size or 1)):
        raise CollateError(
            f"{count} rows do not split evenly.\nDrop even=True, or fill the batch up with the collator's rows=."
        )
    if devices is not None and len(devices) != len(chosen):
        raise CollateError(
            f"{count} rows give {len(chosen)} parts, but there are {len(devices)} devices.\nPass one for each part."
        )
    return chosen


def order_of(groups: Sequence[Any], counts: Sequence[int]) -> Ints:
    """Return each original row's index in the joined parts that these groups made."""
    chosen = _checked(groups, sum(counts))
    if list(map(len, chosen)) != list(counts):
        raise CollateError(
            f"the groups have {list(map(len, chosen))} rows, but the batches have {list(counts)}.\n"
            "Pass the parts in the order of the groups that made them."
        )
    return np.argsort([row for group in chosen for row in group])


def _checked(groups: Iterable[Any], count: int) -> list[Sequence[int]]:
    chosen = [host_integers(group, "groups") for group in groups]
    if not all(group.ndim == 1 and group.size for group in chosen):
        raise CollateError("each of groups must be a list of at least one row.")
    seen = Counter(row for group in chosen for row in group.tolist())
    for row in (*range(count), *seen):
        if seen[row] != (row < count):
            raise CollateError(f"groups name row {row} {seen[row]} times, but must name each of the {count} rows once.")
    return [group.tolist() for group in chosen]


def place(part: Any, device: Any) -> Any:
    """Return the part with its arrays on a device. NumPy arrays among another library's stay on the host."""
    libraries = set()

    def place_array(array: Array) -> Array:
        libraries.add(library := library_of(array))
        if library is HOST:
            return array
        if library.knows(array.dtype):
            return move(array, device=device)  # it narrows what the device lacks, with a check
        return library.at(device).move(array, 0 if array.ndim else None)

    placed = map_arrays(place_array, part)
    if libraries == {HOST}:
        HOST.at(device)
    return placed
