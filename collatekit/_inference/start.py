"""Checking the arguments of `map`, and starting its run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._base.errors import CollateError
from .._base.options import flag, integer, optional_integer
from .._planning.budget import limits_of, padding_cap
from .batching import Limits
from .outputs import names_in
from .reading import count_samples, open_source
from .run import Collating, Run
from .sizes import OwnSize

_MOST_BUFFERED = 2**40


class MapOptions(NamedTuple):
    """The keywords of `map`, as the user gave them."""

    max_rows: Any
    budget: Any
    size: Any
    max_padding: Any
    like: Any
    buffer: Any
    progress: Any


def start_map(collating: Collating, function: Any, samples: Any, options: MapOptions) -> Iterator[Any]:
    """Return the iterator of results. All that can be checked without a sample is checked now."""
    if not callable(function):
        raise CollateError(f"map takes a function of the batch and then the samples, but found {function!r:.100}.")
    if options.size is not None and not callable(options.size):
        raise CollateError(f"size must be a function of a sample, but is {options.size!r:.100}.")
    names = names_in(options.like)
    buffer = min(integer("buffer", options.buffer, 1), _MOST_BUFFERED)
    budget = None if options.budget is None else limits_of(options.budget)
    if budget is not None and len(budget) > 1 and options.size is None:
        raise CollateError(f"the budget has {len(budget)} parts, but a size has one.\nGive a size= with as many.")
    max_rows = min(optional_integer("max_rows", options.max_rows, 1) or buffer, buffer, *collating.row_counts[-1:])
    limits = Limits(max_rows, budget, padding_cap(options.max_padding))
    size = None if options.size is None else OwnSize(options.size, budget)
    run = Run(collating, function, size, limits, options.like, names, buffer)
    source = open_source(samples, buffer)
    if not flag("progress", options.progress):
        return run.results(source)
    from tqdm.auto import tqdm

    return _with_bar(run, source, lambda: tqdm(total=count_samples(samples), unit="sample"))


def _with_bar(run: Run, source: Iterator[Any], make_bar: Callable[[], Any]) -> Iterator[Any]:
    """Yield the run's results. The bar counts samples as their batch finishes, since most then wait for their turn."""
    with make_bar() as bar:
        run.advance = bar.update
        yield from run.results(source)
