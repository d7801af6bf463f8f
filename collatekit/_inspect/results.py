"""What `check` compares: a model's outputs for each sample, in a batch and alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import is_array
from .._base.errors import MAX_DEPTH, CollateError, Path
from .._base.warn import warn
from .._layouts.batch_array import BatchArray
from .._tree import children, kind_of

Results = dict[Path, np.ndarray[Any, Any]]  # one sample's arrays, on the host
ONLY = "the only output"  # the name of a model's one array
TOO_FEW = "check needs at least two samples, best of different lengths."


class Runs(NamedTuple):
    """A model's results on the batch of all samples and on each alone, and what would explain a difference."""

    together: list[Results]
    alone: list[Results]
    owners: Sequence[int]  # the sample of each. A flattened one may come back as several documents.
    again: Callable[[], list[Results]]  # repeats `together`
    blind_spot: Callable[[], str | None]
    causes: Callable[[Path], list[str]]  # for the output at this path
    causes_of_noise: list[str]  # if a repeat differs
    exact: Collection[Any] = ()  # the outputs that are token ids, for which no tolerance holds


def shown(path: Path) -> Path:
    """Return the path of an output as an error names it."""
    return () if path[0] is ONLY else path


def named_outputs(found: Any) -> dict[Any, Any]:
    """Return those of a model's outputs that hold an array with an axis, by their keys or positions."""
    if is_array(found):
        found = {ONLY: found}
    elif isinstance(found, tuple) or (isinstance(found, list) and all(map(is_array, found))):
        found = children(found)
    elif not isinstance(found, Mapping):
        raise CollateError(f"the model gave {type(found).__name__}, but expected a dict of arrays, or one array.")
    outputs = {name: value for name, value in found.items() if any(arrays_in(value, ()))}
    if lists := [name for name, value in found.items() if name not in outputs and isinstance(value, list) and value]:
        warn(f"check compares only arrays, and so skips the lists {lists}. Return them as arrays, or leave them out.")
    return outputs


def require_some(outputs: Mapping[Any, Any]) -> None:
    if not outputs:
        raise CollateError("the model gave no array with an entry for each sample.\nReturn more than its loss.")


def arrays_in(value: Any, path: Path, least_axes: int = 1) -> Iterator[tuple[Path, Any]]:
    if is_array(value):
        if value.ndim >= least_axes:
            yield path, value
    elif kind_of(type(value)) in ("mapping", "tuple", "named tuple", "list") and len(path) < MAX_DEPTH:
        for key, item in children(value).items():
            yield from arrays_in(item, (*path, key), least_axes)


def on_host(outputs: Any, least_axes: int) -> Results:
    """Return copies of all arrays among these outputs, with floats in double precision."""
    found = {path: BatchArray(array).host() for path, array in arrays_in(outputs, (), least_axes)}
    wide = {"c": np.complex128, "i": np.int64, "u": np.uint64}
    return {path: it.astype(wide.get(it.dtype.kind, np.float64)) for path, it in found.items()}
