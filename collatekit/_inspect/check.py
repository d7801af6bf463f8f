"""Whether a model gives each sample in a batch what it gives that sample alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np

from .._backends import is_array
from .._base.errors import MAX_DEPTH, CollateError, Path, located
from .._base.options import is_key
from .._base.warn import warn
from .._batches.view import BatchView, Member, follow
from .._collator.base import BaseCollator
from .._collator.collator import Collator
from .._collator.draws import Random
from .._collator.inside import edited, own_code_of, renamed, view_of, without_own_code
from .._columns.sources import as_samples
from .._layouts.batch_array import BatchArray
from .._layouts.like import field_named
from .._layouts.view import FieldView, plain_view
from .._tree import children, kind_of, map_arrays
from .causes import DROPOUT, blind_spot, likely_causes

Results = dict[Path, np.ndarray[Any, Any]]  # one sample's arrays, on the host


def check(
    collator: Any,
    model: Callable[[Any], Mapping[str, Any]],
    samples: Iterable[Any],
    *,
    like: Mapping[Any, Any] | None = None,
    tolerance: float = 1e-4,
) -> float:
    """Test that batching does not change a model's results, and return the largest difference.

    The model runs on the batch of all samples, and on each sample alone. A difference is relative to the largest
    magnitude in its output. One above `tolerance` is a `CollateError` with the sample, the output and likely causes.

    Args:
        collator: A `Collator`, a text recipe or a `Pack`.
        model: Takes a batch, and returns a dict of arrays of any library. A loss or other lone number is skipped.
        samples: At least two, best of different lengths.
        like: For each output that has an entry for each token, the field that it follows, as in `unbatch`. In a batch
            that is one array, that is `()`.
        tolerance: The default suits float32. Half precision needs about 0.02.

    Examples:
        >>> def model(batch):
        ...     return {"mean": batch["input_ids"].sum(1) / batch["attention_mask"].sum(1)}
        >>> ck.check(ck.CausalLM(0), model, [[1, 2, 3], [4, 5]])
        0.0
    """
    if not isinstance(collator, BaseCollator) or not callable(model):
        raise CollateError(
            f"check takes a Collator, a text recipe or a Pack, and then a function, but found {collator!r}."
        )
    if not isinstance(tolerance, Real) or not tolerance >= 0:
        raise CollateError(f"tolerance must be a number of at least 0, but is {tolerance!r}.")
    if not isinstance(like, Mapping | None) or not all(map(is_key, (like or {}).values())):
        raise CollateError(f"like must map each output to a field, as in {{'logits': 'input_ids'}}, but is {like!r}.")
    # Each sample is edited once, so that both runs see the same draws.
    given, model = edited(collator, as_samples(samples)), _after_renaming(collator, model)
    like = {name: own_code_of(collator).restored_field(field) for name, field in (like or {}).items()}
    collator = without_own_code(collator)
    batch = collator(given)
    numbers = [at for at, sample in enumerate(given) if sample is not None]
    if len(numbers) < 2:
        raise CollateError("check needs at least two samples, best of different lengths.")

    together = _results(collator, model, batch, like, len(numbers))
    alone: list[Results] = []
    owners: list[int] = []  # a flattened sample may come back as several documents
    batches = []
    for row, at in enumerate(numbers):
        own = collator.take(batch, [row], trim=True) if isinstance(collator, Random) else collator([given[at]])
        found = _results(collator, model, own, like, 1)
        if len(found) > 1:
            found = [_results(collator, model, part, like, 1)[0] for part in collator.split(own, size=1)]
        batches.append(own)
        alone += found
        owners += [at] * len(found)

    worst, row, path = _largest_difference(together, alone, owners)
    if worst <= tolerance:
        if reason := blind_spot(view_of(batch, collator), [view_of(each, collator) for each in batches]):
            warn(f"check could miss a fault, since {reason}.")
        return worst
    again = _results(collator, model, batch, like, len(numbers))
    if not math.isinf(worst) and _largest_difference(together, again, owners)[0] > tolerance:
        causes = [DROPOUT]
    else:
        causes = likely_causes(view_of(batch, collator), batch, path[0] in like)
    size = "has NaN or infinity" if math.isinf(worst) else f"differs by {worst:.2g} of its largest value"
    raise CollateError(
        f"in a batch, this output {size}, against the sample alone; the tolerance is {tolerance:g}.\nLikely causes:\n"
        + "\n".join(f"- {cause}" for cause in causes),
        path=path,
        sample=owners[row],
    )


def _after_renaming(collator: BaseCollator, model: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return the model as a function of a batch that is not yet renamed."""
    return lambda batch: model(renamed(collator, batch))


class _Output(str):
    """An output's name as a key of the batch, where a field may have the same name."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Output) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self)) + 1


def _results(
    collator: BaseCollator, model: Callable[[Any], Any], batch: Any, like: dict[Any, Any], count: int
) -> list[Results]:
    """Run the model on a batch of `count` samples, and return each sample's outputs."""
    found = model(map_arrays(lambda array: array, batch))  # in containers of its own, which it may change
    if not isinstance(found, Mapping):
        raise CollateError(f"the model gave {type(found).__name__}, but expected a dict, such as {{'logits': logits}}.")
    outputs = {name: value for name, value in found.items() if any(_arrays(value, ()))}
    if unknown := [name for name in like if name not in outputs]:
        raise CollateError(f"like= names {unknown}, but the model's arrays are {list(outputs)}.")
    if not outputs:
        raise CollateError("the model gave no array with an entry for each sample.\nReturn more than its loss.")
    if isinstance(collator, Collator):
        samples = _split_outputs(view_of(batch, collator), outputs, like, count)
    else:
        keys = {name: _Output(name) for name in outputs}
        whole = batch | {keys[name]: value for name, value in outputs.items()}
        back = collator.unbatch(whole, like={keys[name]: field for name, field in like.items()})
        samples = [{name: sample[key] for name, key in keys.items()} for sample in back]
    return [{path: _on_host(array) for path, array in _arrays(sample, (), 0)} for sample in samples]


def _split_outputs(view: BatchView, outputs: dict[Any, Any], like: dict[Any, Any], count: int) -> list[dict[Any, Any]]:
    """Split the outputs by sample without `unbatch`: the batch may take no more keys, or not be splittable."""
    columns, fields = {}, {leaf.path: leaf.view for leaf in view.leaves}
    for name, value in outputs.items():
        with located((name,)):
            field = field_named(like.get(name))
            leader = fields.get((field,)) or fields.get(field)
            if name in like and leader is None:
                raise CollateError(f"like= names {field!r}, which is no array field of the batch.")
            leaves: list[Member] = []
            output = follow(leader if leader and name in like else _ByRow(None), value, like.get(name), (name,), leaves)
            for leaf in leaves:
                if leaf.view.count not in (None, view.count or count):
                    raise CollateError(
                        f"{leaf.view.count} rows, but the batch has {view.count or count}.\nName its field in like=."
                    )
                leaf.view.resolve(view.count)
            columns[name] = output.view.samples(range(count))
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


class _ByRow(FieldView):
    """The view for outputs that follow no field, and so have one row for each sample."""

    def follower(self, value: Any, like: Any) -> FieldView:
        return plain_view(value)


def _arrays(value: Any, path: Path, least_axes: int = 1) -> Iterator[tuple[Path, Any]]:
    if is_array(value):
        if value.ndim >= least_axes:
            yield path, value
    elif kind_of(type(value)) in ("mapping", "tuple", "named tuple", "list") and len(path) < MAX_DEPTH:
        for key, item in children(value).items():
            yield from _arrays(item, (*path, key), least_axes)


def _on_host(array: Any) -> np.ndarray[Any, Any]:
    found = BatchArray(array).host()
    return found.astype(np.complex128 if found.dtype.kind == "c" else np.float64)


def _largest_difference(
    batched: Sequence[Results], alone: Sequence[Results], owners: Sequence[int]
) -> tuple[float, int, Path]:
    """Return the largest relative difference, with its row and the path of its output."""
    worst: tuple[float, int, Path] = (0.0, 0, ())
    for path in batched[0]:
        scale = max(np.abs(each[path][np.isfinite(each[path])]).max(initial=0) for each in (*alone, *batched))
        for row, (one, other) in enumerate(zip(batched, alone, strict=True)):
            found, expected = one[path], other[path]
            if found.shape != expected.shape:
                raise CollateError(
                    f"this output has shape {found.shape} in a batch, but {expected.shape} alone.\n"
                    f"If it has an entry for each token, name that field, as in like={{{path[0]!r}: 'input_ids'}}. "
                    "A Seq2Seq's decoder follows 'labels'.",
                    path=path,
                    sample=owners[row],
                )
            differs = found != expected
            gaps = np.abs(found[differs] - expected[differs])
            if gaps.size:
                size = float(gaps.max() / scale) if np.isfinite(gaps).all() else math.inf
                worst = max(worst, (size, row, path), key=itemgetter(0))
    return worst
