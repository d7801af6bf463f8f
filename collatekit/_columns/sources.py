"""From what the user passes, such as a dataset or a table's column, to a sequence of samples."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from .._base.errors import CollateError
from .._base.warn import warn
from .._tables.arrays import Arrays
from .._tables.reading import EMPTY_BATCH, is_table, read_column, refuse_bundle, table_kind
from .._tables.whole import Whole
from .destination import MAX_BYTES, Destination
from .field import Field, open_field

FOR_TABLES = "For a table or a mapping of columns, a collator has from_columns."


def is_map_style(samples: Any) -> bool:
    """Return whether it has `__len__` and `__getitem__` but no `__iter__`, so Python reads it until IndexError."""
    cls = type(samples)
    return hasattr(cls, "__getitem__") and hasattr(cls, "__len__") and not hasattr(cls, "__iter__")


class _Bounded:
    """A map-style dataset's samples from `start` on, which end at its length even if it has more."""

    def __init__(self, samples: Any, start: int) -> None:
        self._samples, self._start = samples, start

    def __getitem__(self, at: int) -> Any:
        at += self._start
        if at >= len(self._samples):
            raise IndexError(at)
        try:
            return self._samples[at]
        except (IndexError, StopIteration) as error:
            warn(
                f"the dataset's length is {len(self._samples)}, but it raised {error!r} at sample {at}, which ends it. "
                "Mend its __len__ or its __getitem__."
            )
            raise


def by_index(samples: Any, start: int = 0) -> Iterator[Any]:
    """Return an iterator over a map-style dataset. After an error or an interrupt, it retries the same sample."""
    return iter(_Bounded(samples, start))


def iterate(samples: Any) -> Iterator[Any]:
    """Return an iterator over samples. Raise for text, sets and mappings, which iterate over something else."""
    refuse_bundle(samples, None)
    if not isinstance(samples, str | bytes | set) and not is_table(samples):
        if is_map_style(samples):
            return by_index(samples)
        with contextlib.suppress(TypeError):
            return iter(samples)
    problem = f"expected a list of samples, but found {type(samples).__name__}."
    if is_table(samples):
        problem += f"\n{FOR_TABLES}"
    raise CollateError(problem)


def as_samples(samples: Any) -> Sequence[Any]:
    if type(samples) is not list and type(samples) is not tuple:
        if isinstance(samples, Whole):
            return cast("Sequence[Any]", samples)
        samples = list(iterate(samples))
    if not samples:
        raise CollateError(EMPTY_BATCH)
    return samples


def field_of(arrays: Iterable[Any], max_bytes: int = MAX_BYTES) -> Field:
    """Return the argument of `pad`, `stack` or `concat` as a field in which no sample is absent."""
    samples = arrays if type(arrays) is list and arrays else _samples_of(arrays)
    field = open_field(samples, Destination(None, None, max_bytes))
    field.require_all()
    return field


def _samples_of(arrays: Any) -> Any:
    library, kind = table_kind(type(arrays))
    if kind == "column" and library != "pandas" and len(arrays):
        column = read_column(arrays, ())
        if not isinstance(column, Arrays) or column.levels:  # single numbers come one by one, as Python's
            return column
    return as_samples(arrays)
