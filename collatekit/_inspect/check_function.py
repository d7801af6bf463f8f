"""The runs of `check` for any collate function. A sample's part of an output is as large as its output alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import MAX_DEPTH, CollateError
from .._collator.own_code import own_copy
from .._tree import children, kind_of
from .causes import AS_WIDE_ALONE, DRAWS, DROPOUT, causes_in_function
from .results import TOO_FEW, Results, Runs, arrays_in, named_outputs, on_host, require_some, shown


def run_function(
    collate: Callable[[list[Any]], Any], model: Callable[[Any], Any], samples: Sequence[Any], side: str
) -> Runs:
    if len(samples) < 2:
        raise CollateError(TOO_FEW)
    widths = set()  # for each batch, its arrays' shapes without their rows

    def results(some: Sequence[Any]) -> Results:
        batch = collate(list(map(_with_own_lists, some)))
        widths.add(tuple([tuple(array.shape[1:]) for _, array in arrays_in(batch, ())]))
        require_some(outputs := named_outputs(model(batch)))
        return on_host(outputs, 1)

    singles = [results([sample]) for sample in samples]
    alone = [_row(single, 0, 1, single, side, at) for at, single in enumerate(singles)]

    def together() -> list[Results]:
        found = results(samples)
        return [_row(found, at, len(samples), single, side, at) for at, single in enumerate(singles)]

    def blind_spot() -> str | None:
        shapes = {tuple([array.shape for _, array in arrays_in(sample, ())]) for sample in samples}
        are_alike = len(shapes) == 1 and shapes != {()}  # such as images of one size, which need no padding
        return AS_WIDE_ALONE if len(widths) == 1 and widths != {()} and not are_alike else None

    causes = causes_in_function(side)
    return Runs(together(), alone, range(len(samples)), together, blind_spot, lambda _: causes, [DROPOUT, DRAWS])


def _with_own_lists(sample: Any, depth: int = 0) -> Any:
    """Return a copy of a sample's mappings and lists, since many collate functions pop keys and pad lists in place."""
    if depth < MAX_DEPTH and type(sample) in (list, tuple):
        return type(sample)([_with_own_lists(item, depth + 1) for item in sample])
    if depth < MAX_DEPTH and kind_of(type(sample)) == "mapping":
        sample = own_copy(sample)
        for key, item in list(children(sample).items()):
            sample[key] = _with_own_lists(item, depth + 1)
    return sample


def _row(outputs: Results, row: int, rows: int, alone: Results, side: str, number: int) -> Results:
    """Return one row of a batch's outputs, cut to the sizes that the sample with this number has `alone`."""
    if outputs.keys() != alone.keys():
        raise CollateError("the model gives other outputs for it in a batch than alone.", sample=number)
    found = {}
    for path, array in outputs.items():
        sizes, widths = alone[path].shape[1:], array.shape[1:]
        if len(array) != rows or len(sizes) != len(widths) or any(map(int.__gt__, sizes, widths)):
            raise CollateError(
                f"this output has shape {array.shape} in a batch of {rows}, but expected {rows} on axis 0, and then "
                f"at least {sizes}.\nTo check a collate function, return outputs that have a row for each sample, "
                "also for a single one. For time-major, paired, packed or joined samples, check one of our collators.",
                path=shown(path),
                sample=number,
            )
        starts = [width - size if side == "left" else 0 for size, width in zip(sizes, widths, strict=True)]
        window: Any = row, *[slice(at, at + size) for at, size in zip(starts, sizes, strict=True)], ...
        found[path] = array[window]
    return found
