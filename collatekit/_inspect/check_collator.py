"""The runs of `check` for one of our collators, whose views tell each sample's part of an output."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._base.errors import CollateError, located
from .._base.options import is_key
from .._batches.view import BatchView, Member, find_leader, follow
from .._collator.base import BaseCollator
from .._collator.collator import Collator
from .._collator.draws import Random
from .._collator.inside import edited, own_code_of, renamed, view_of, without_own_code
from .._layouts.generated import Generated
from .._layouts.view import FieldView, plain_view
from .._tree import children, map_arrays
from .causes import DROPOUT, blind_spot, likely_causes
from .results import ONLY, TOO_FEW, Results, Runs, named_outputs, on_host, require_some


def run_collator(given: BaseCollator, model: Callable[[Any], Any], samples: Sequence[Any], like: Any) -> Runs:
    samples = edited(given, samples)  # once, so that both runs see the same draws
    collator, restore = without_own_code(given), own_code_of(given).restored_field
    batch = collator(samples)
    numbers = [at for at, sample in enumerate(samples) if sample is not None]
    if len(numbers) < 2:
        raise CollateError(TOO_FEW)
    followers: dict[Any, Any] = {}  # `like=` by the outputs' names

    def results(batch: Any, count: int) -> list[Results]:
        found = model(renamed(given, map_arrays(lambda array: array, batch)))  # in containers that it may change
        outputs = named_outputs(found)
        followers.update({name: restore(field) for name, field in _like_by_name(like, found, outputs).items()})
        return _by_sample(collator, batch, outputs, followers, count)

    together = results(batch, len(numbers))
    alone: list[Results] = []
    owners: list[int] = []
    batches = []
    for row, at in enumerate(numbers):
        own = collator.take(batch, [row], trim=True) if isinstance(collator, Random) else collator([samples[at]])
        found = results(own, 1)
        if len(found) > 1:
            found = [results(part, 1)[0] for part in collator.split(own, size=1)]
        batches.append(own)
        alone += found
        owners += [at] * len(found)
    return Runs(
        together,
        alone,
        owners,
        again=lambda: results(batch, len(numbers)),
        blind_spot=lambda: blind_spot(view_of(batch, collator), [view_of(each, collator) for each in batches]),
        causes=lambda path: likely_causes(view_of(batch, collator), batch, _is_by_token(followers.get(path[0]))),
        causes_of_noise=[DROPOUT],
        exact=[name for name, field in followers.items() if isinstance(field, Generated)],
    )


def _is_by_token(like: Any) -> bool:
    return like is not None and not isinstance(like, Generated)


def _like_by_name(like: Any, found: Any, outputs: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Return `like=` as a dict by the names in `outputs`. It has the form of what the model gave, `found`."""
    if like is None:
        like = {}
    elif isinstance(like, tuple) and isinstance(found, tuple | list) and len(like) == len(found):
        like = {name: field for name, field in zip(children(found), like, strict=True) if field is not None}
    elif ONLY in outputs and not isinstance(like, Mapping):
        like = {ONLY: like}
    if not isinstance(like, Mapping) or not all(map(is_key, like.values())):
        raise CollateError(f"like must map each output to a field, as in {{'logits': 'input_ids'}}, but is {like!r}.")
    if like and ONLY in outputs and ONLY not in like:
        raise CollateError(f"the model gave one array, but like= is {like!r}.\nName just its field.")
    if unknown := [name for name in like if name not in outputs]:
        raise CollateError(f"like= names {unknown}, but the model's arrays are {list(outputs)}.")
    return like


class _Output(str):
    """An output's name as a key of the batch, where a field may have the same name."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Output) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self)) + 1


def _by_sample(
    collator: BaseCollator, batch: Any, outputs: dict[Any, Any], like: dict[Any, Any], count: int
) -> list[Results]:
    """Return each sample's part of the outputs for a batch of `count` samples."""
    require_some(outputs)
    if isinstance(collator, Collator):
        samples = _split_outputs(view_of(batch, collator), outputs, like, count)
    else:
        keys = {name: _Output(name) for name in outputs}
        whole = batch | {keys[name]: value for name, value in outputs.items()}
        back = collator.unbatch(whole, like={keys[name]: field for name, field in like.items()})
        samples = [{name: sample[key] for name, key in keys.items()} for sample in back]
    return [on_host(sample, 0) for sample in samples]


def _split_outputs(view: BatchView, outputs: dict[Any, Any], like: dict[Any, Any], count: int) -> list[dict[Any, Any]]:
    """Split the outputs by sample without `unbatch`: the batch may take no more keys, or not be splittable."""
    columns = {}
    for name, value in outputs.items():
        with located((name,)):
            leader = find_leader(like[name], view.field_view) if name in like else _ByRow(None)
            leaves: list[Member] = []
            output = follow(leader, value, like.get(name), (name,), leaves)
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
