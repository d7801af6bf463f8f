"""Views that are made of other views: a container's fields, and fields whose rows are not the batch's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from .._base.errors import CollateError, Path, locate, located
from .._tree import DICT, Container, children, container_of
from .field import FieldView, Taken


class Member(NamedTuple):
    """A field of a container."""

    path: Path
    view: FieldView
    added: Mapping[str, Any] = MappingProxyType({})  # the keys that its rule added beside it, by role
    bundle: Any = None  # or the named tuple that holds those arrays


class RecordView(FieldView):
    def __init__(self, record: Any, members: dict[Any, Member]) -> None:
        self.container, self.keys, self.members = container_of(record), list(children(record)), members

    def samples(self, rows: Sequence[int]) -> list[Any]:
        samples: list[dict[Any, Any]] = [{} for _ in rows]
        for key, (path, view, added, _) in self.members.items():
            try:
                for sample, value in zip(samples, view.samples(rows), strict=True):
                    sample[key] = value
                for at, mask in view.holes(rows).items() if "mask" in added else ():
                    samples[at][added["mask"]] = mask
            except CollateError as error:
                locate(error, path)
                raise
        return samples if self.container is DICT else list(map(self.container.build, samples))

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        fields = {}
        for key, member in self.members.items():
            fields[key], extras = take_member(member, rows, trim)
            fields.update(extras)
        return self.container.build({key: fields[key] for key in self.keys}), {}


def records_of(container: Container, keys: Sequence[Any], columns: Sequence[Any], count: int) -> list[Any]:
    """A container for each sample, from each key's values in all of them."""
    if container is not DICT:
        return list(map(container.builder(keys), zip(*columns, strict=True) if columns else [()] * count))
    samples: list[dict[Any, Any]] = [{} for _ in range(count)]
    for at, key in enumerate(keys):
        for sample, value in zip(samples, columns[at]):  # noqa: B905  The keyword would cost as much as the rest.
            sample[key] = value
    return samples


def take_member(member: Member, rows: Sequence[int], trim: bool) -> tuple[Any, dict[Any, Any]]:
    """The member's value in a batch of these rows, and what its rule added, by key."""
    with located(member.path):
        value, extras = member.view.take(rows, trim)
    if member.bundle:
        return member.bundle(value, **extras), {}
    return value, {member.added[role]: array for role, array in extras.items()}


Renumber = Callable[[Sequence[int]], Sequence[int]]


class RenumberedView(FieldView):
    """Fields that count in other units than their batch: in a packed one, samples and rows are not the same."""

    def __init__(self, view: FieldView, for_samples: Renumber | None = None, for_take: Renumber | None = None) -> None:
        self.view, self.for_samples, self.for_take = view, for_samples, for_take

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return self.view.samples(self.for_samples(rows) if self.for_samples else rows)

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        return self.view.take(self.for_take(rows) if self.for_take else rows, trim)


class PairedView(FieldView):
    """A dict of fields with two rows for each sample: all first rows, then all second ones. A sample gets tuples."""

    def __init__(self, view: FieldView, pairs: int) -> None:
        self.view, self.pairs = view, pairs

    def samples(self, rows: Sequence[int]) -> list[Any]:
        firsts, seconds = self.view.samples(rows), self.view.samples([self.pairs + row for row in rows])
        return [
            {key: (first[key], second[key]) for key in first if key in second}
            for first, second in zip(firsts, seconds, strict=True)
        ]

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        return self.view.take([*rows, *(self.pairs + row for row in rows)], trim)


class MergedView(FieldView):
    """One dict whose fields lie in several views. Parts have its `keys` in order, and so do samples if `ordered`."""

    def __init__(self, keys: Iterable[Any], views: Sequence[FieldView], ordered: bool = True) -> None:
        self.keys, self.views, self.ordered = list(keys), views, ordered

    def _merged(self, dicts: Iterable[dict[Any, Any]], ordered: bool) -> dict[Any, Any]:
        fields = {key: value for each in dicts for key, value in each.items()}
        return {key: fields[key] for key in self.keys if key in fields} if ordered else fields

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return [
            self._merged(dicts, self.ordered)
            for dicts in zip(*[view.samples(rows) for view in self.views], strict=True)
        ]

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        return self._merged([view.take(rows, trim)[0] for view in self.views], True), {}
