"""Whether a model gives each sample in a batch what it gives that sample alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from operator import itemgetter
from typing import Any, Literal

import numpy as np

from .._base.errors import CollateError, Path
from .._base.options import choice
from .._base.warn import warn
from .._collator.base import BaseCollator
from .._columns.sources import as_samples
from .._inference.outputs import names_in
from .._inference.reading import open_source
from .._layouts.like import Follower
from .causes import NAN_ALONE
from .check_collator import run_collator
from .check_function import run_function
from .results import ONLY, Results, Runs, shown

_ROWS_AT_ONCE = 4096  # of a table
_MASKED_BELOW = -90  # models rule a logit out by adding -100 or less, and the logit itself may be positive


def check(
    collator: Callable[[list[Any]], Any],
    model: Callable[[Any], Any],
    samples: Iterable[Any],
    *,
    like: Any = None,
    tolerance: float = 1e-4,
    side: Literal["right", "left"] = "right",
) -> float:
    """Test that batching does not change a model's results, and return the largest difference.

    The model runs on the batch of all samples, and on each sample alone. A difference is relative to the largest
    magnitude in its output. One above `tolerance` is a `CollateError` with the sample, the output and likely causes.
    It cannot see a fault that a sample also has alone.

    Args:
        collator: A `Collator`, a text recipe, a `Pack`, or any collate function.
        model: Takes a batch, and returns an array of any library, or a dict or a tuple of them. A loss or other lone
            number is skipped.
        samples: At least two, best of different lengths.
        like: For the outputs that have an entry for each token, the field that they follow, as in `map`. A collate
            function needs none: each row's leading cells are compared with the sample's own output.
        tolerance: The default suits float32. Half precision needs about 0.02.
        side: Where a collate function pads. With `"left"`, each row's trailing cells are compared.

    Examples:
        >>> def model(batch):
        ...     return {"mean": batch["input_ids"].sum(1) / batch["attention_mask"].sum(1)}
        >>> ck.check(ck.CausalLM(0), model, [[1, 2, 3], [4, 5]])
        0.0
    """
    is_class = isinstance(collator, type) and issubclass(collator, BaseCollator)
    if is_class or not callable(collator) or not callable(model):
        raise CollateError(f"check takes a collator and then a model's function, but found {collator!r} and {model!r}.")
    if not isinstance(tolerance, Real) or not tolerance >= 0:
        raise CollateError(f"tolerance must be a number of at least 0, but is {tolerance!r}.")
    choice("side", side, "right", "left")
    names, given = names_in(like), as_samples(list(open_source(samples, _ROWS_AT_ONCE)))
    if isinstance(collator, BaseCollator):
        runs = run_collator(collator, model, given, like)
    elif any([isinstance(name, Follower) for name in names]):
        raise CollateError(
            "Like and Generated need one of our collators, whose rules tell where the padding lies.\n"
            "To check a collate function, return the model's logits, and leave like= out."
        )
    else:
        runs = run_function(collator, model, given, side)

    worst, row, path = _largest_difference(runs, runs.alone)
    if worst <= tolerance:
        if reason := runs.blind_spot():
            warn(f"check could miss a fault, since {reason}.")
        _warn_of_hidden_difference(runs, tolerance)
        return worst
    if np.isnan(runs.alone[row][path]).any():
        causes = [NAN_ALONE]
    elif not math.isinf(worst) and _largest_difference(runs, runs.again())[0] > tolerance:
        causes = runs.causes_of_noise
    else:
        causes = runs.causes(path)
    size = "has NaN or infinity" if math.isinf(worst) else f"differs by {worst:.2g} of its largest value"
    raise CollateError(
        f"in a batch, this output {size}, against the sample alone; the tolerance is {tolerance:g}.\nLikely causes:\n"
        + "\n".join(f"- {cause}" for cause in causes),
        path=shown(path),
        sample=runs.owners[row],
    )


def _warn_of_hidden_difference(runs: Runs, tolerance: float) -> None:
    """Warn of a difference that is within the tolerance only because its output holds large values."""
    together: list[Results] = [{} for _ in runs.together]
    alone: list[Results] = [{} for _ in runs.alone]
    for row, results in enumerate(runs.together):
        for path, found in results.items():
            expected = runs.alone[row][path]
            if found.dtype.kind in "iu" and (found != expected).any():
                warn(
                    f"check could miss a fault: for sample {runs.owners[row]}, {_named(path)} has other integers in a "
                    "batch than alone. If they are ids, that is a fault. If they are amounts, return them as floats."
                )
                return
            is_masked = np.minimum(found.real, expected.real) < _MASKED_BELOW
            together[row][path], alone[row][path] = np.where(is_masked, 0, found), np.where(is_masked, 0, expected)
    worst, row, path = _largest_difference(runs._replace(together=together), alone)
    if worst > tolerance:
        warn(
            f"check could miss a fault, since large negative values in {_named(path)} dwarf the others. Among those, "
            f"sample {runs.owners[row]} differs by {worst:.2g}. If the large ones mask logits, set them to -inf or 0."
        )


def _named(path: Path) -> str:
    return "the output" if path[0] is ONLY else f"the output {path[0]!r}"


def _largest_difference(runs: Runs, alone: Sequence[Results]) -> tuple[float, int, Path]:
    """Return the largest relative difference, with its row and the path of its output."""
    worst: tuple[float, int, Path] = (0.0, 0, ())
    batched, owners = runs.together, runs.owners
    scales: dict[Path, float] = {}  # samples may differ in their paths, as when each has a list of windows
    for results in (*alone, *batched):
        for path, array in results.items():
            sizes = np.abs(array[np.isfinite(array)] * 1.0)  # as an integer, the lowest int64 would stay negative
            scales[path] = max(scales.get(path, 0), sizes.max(initial=0))
    for path, scale in scales.items():
        for row, (one, other) in enumerate(zip(batched, alone, strict=True)):
            if path not in one and path not in other:
                continue
            if path not in one or path not in other:
                problem = "the model gives this output either in a batch or for the sample alone, but not in both."
                raise CollateError(problem, path=shown(path), sample=owners[row])
            found, expected = one[path], other[path]
            if path[0] in runs.exact and not np.array_equal(found, expected):
                return 1.0, row, path
            if found.shape != expected.shape:
                example = "input_ids" if path[0] is ONLY else {path[0]: "input_ids"}
                raise CollateError(
                    f"this output has shape {found.shape} in a batch, but {expected.shape} alone.\n"
                    f"If it has an entry for each token, name that field, as in like={example!r}. "
                    "A Seq2Seq's decoder follows 'labels'.",
                    path=shown(path),
                    sample=owners[row],
                )
            differs = found != expected
            gaps = np.abs(found[differs] * 1.0 - expected[differs])  # unsigned integers would wrap
            if gaps.size:
                size = float(gaps.max() / scale) if np.isfinite(gaps).all() else math.inf
                worst = max(worst, (size, row, path), key=itemgetter(0))
    return worst
