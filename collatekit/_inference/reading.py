"""Reading the samples that `map` is given, a buffer at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain, islice
from operator import length_hint
from typing import Any

from .._base.errors import CollateError, renumber
from .._columns.sources import iterate
from .._tables.reading import TableRows, count_rows, is_table, read_column, slice_rows, table_kind


def open_source(samples: Any, buffer: int) -> Iterator[Any]:
    """Return an iterator over the samples of an iterable, a dataset or a table."""
    if _is_columnar(samples):
        count = count_rows(samples)
        windows = (range(start, min(start + buffer, count)) for start in range(0, count, buffer))
        return chain.from_iterable(_read_rows(samples, rows) for rows in windows)
    return iterate(samples)


def count_samples(samples: Any) -> int | None:
    """Return the number of samples in what `open_source` takes, or None if it is not known."""
    return count_rows(samples) if _is_columnar(samples) else length_hint(samples) or None


def _is_columnar(samples: Any) -> bool:
    if hasattr(samples, "with_format") and hasattr(samples, "num_rows") and not is_table(samples):
        return samples.format["type"] in ("arrow", "pandas", "polars")  # a `datasets.Dataset` of one-row tables
    return is_table(samples) or table_kind(type(samples))[1] == "column"


def _read_rows(table: Any, rows: range) -> list[Any]:
    part = slice_rows(table, slice(rows.start, rows.stop))
    try:
        return list(read_column(part, ()) if table_kind(type(part))[1] == "column" else TableRows(part))
    except CollateError as error:
        renumber(error, rows)
        raise


class Buffer:
    """Samples that follow each other in the source, from the one numbered `start`.

    If one of them is bad, the buffer ends before it and holds its `error`, so that all earlier results come first.
    """

    def __init__(self, source: Iterator[Any], start: int, count: int, edit: Callable[[Any, int], Any] | None) -> None:
        """Read up to `count` samples. Each is edited as it is read, so that an edit can copy what the source reuses."""
        self.start = start
        self.samples: list[Any] = []
        self.error: Exception | None = None
        try:
            if edit is None:
                self.samples.extend(islice(source, count))  # it keeps what came before an error
                return
            for number, sample in enumerate(islice(source, count), start):
                self.samples.append(edit(sample, number))
        except Exception as error:
            error.add_note(f"Raised while reading sample {start + len(self.samples)}.")
            self.error = error

    def end_at(self, row: int, error: Exception) -> None:
        del self.samples[row:]
        self.error = error

    def apply(self, function: Callable[[Any, int], Any]) -> list[Any]:
        """Return `function(sample, number)` for each sample. The buffer ends at the first for which it raises."""
        found = []
        try:
            for number, sample in enumerate(self.samples, self.start):
                found.append(function(sample, number))
        except Exception as error:
            self.end_at(len(found), error)
        return found
