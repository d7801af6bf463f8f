"""Views that are made of other views: a container's fields, and fields whose rows are not the batch's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path, locate, located
from .._tree import DICT, LIST, Container, kind_of, willing_container
from .field import FieldView, Taken
from .like import Like


class Member(NamedTuple):
    """A field of a container."""

    path: Path
    view: FieldView
    added: Mapping[str, Any] = MappingProxyType({})  # the keys that its rule added beside it, by role
    bundle: Any = None  # or the named tuple that holds those arrays
    is_hidden: bool = False  # whether samples go without it
    joiner: Callable[[list[Any]], Any] | None = None  # what joins its `value`, where the user's code made that
    value: Any = None


class RecordView(FieldView):
    def __init__(self, container: Container, keys: Iterable[Any], members: dict[Any, Member]) -> None:
        """`keys` are all of the container's, those that rules added included."""
        self.container, self.keys, self.members = container, list(keys), members

    def samples(self, rows: Sequence[int]) -> list[Any]:
        samples: list[dict[Any, Any]] = [{} for _ in rows]
        for key, member in self.members.items():
            try:
                for sample, value in (
                    zip(samples, member.view.samples(rows), strict=True) if not member.is_hidden else ()
                ):
                    sample[key] = value
                for at, mask in member.view.holes(rows).items() if "mask" in member.added else ():
                    samples[at][member.added["mask"]] = mask
            except CollateError as error:
                locate(error, member.path)
                raise
        return samples if self.container is DICT else [self.container.build(sample, True) for sample in samples]

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        fields = {}
        for key, member in self.members.items():
            fields[key], extras = take_member(member, rows, trim)
            fields.update(extras)
        return self.container.build({key: fields[key] for key in self.keys}), {}

    def join(self, views: Sequence[RecordView]) -> Taken:
        for at, view in enumerate(views):
            if view.container.cls is not self.container.cls:
                raise CollateError(
                    f"batch {at} has {view.container.cls.__name__}, but batch 0 has {self.container.cls.__name__}."
                )
        require_same_keys([view.keys for view in views])
        fields = join_fields([view.members for view in views])
        return self.container.build({key: fields[key] for key in self.keys}), {}


def require_same_keys(keys: Sequence[Sequence[Any]]) -> None:
    for at, own in enumerate(keys):
        for key in set(own).symmetric_difference(keys[0]):
            has, lacks = (at, 0) if key in own else (0, at)
            raise CollateError(
                f"batch {has} has the field {key!r}, but batch {lacks} lacks it.\nGive all the same fields."
            )


def records_of(container: Container, keys: Sequence[Any], columns: Sequence[Any], count: int) -> list[Any]:
    """A container for each sample, from each key's values in all of them."""
    if container is not DICT:
        return list(map(container.builder(keys, True), zip(*columns, strict=True) if columns else [()] * count))
    samples: list[dict[Any, Any]] = [{} for _ in range(count)]
    for at, key in enumerate(keys):
        for sample, value in zip(samples, columns[at]):  # noqa: B905  The keyword would cost as much as the rest.
            sample[key] = value
    return samples


def take_member(member: Member, rows: Sequence[int], trim: bool) -> tuple[Any, dict[Any, Any]]:
    """The member's value in a batch of these rows, and what its rule added, by key."""
    with located(member.path):
        return _placed(member, member.view.take(rows, trim))


def join_member(members: Sequence[Member]) -> tuple[Any, dict[Any, Any]]:
    """The same for one field of several batches, in a batch of all their rows."""
    first = members[0]
    with located(first.path):
        if first.joiner is not None:
            return first.joiner([member.value for member in members]), {}
        for at, member in enumerate(members):
            if (type(member.view), member.added, member.bundle) != (type(first.view), first.added, first.bundle):
                raise CollateError(
                    f"batch {at} holds another kind of value than batch 0.\nJoin only batches of one collator."
                )
        return _placed(first, first.view.join([member.view for member in members]))


def join_fields(members: Sequence[Mapping[Any, Member]]) -> dict[Any, Any]:
    require_same_keys([list(each) for each in members])
    fields = {}
    for key in members[0]:
        fields[key], extras = join_member([each[key] for each in members])
        fields.update(extras)
    return fields


def _placed(member: Member, taken: Taken) -> tuple[Any, dict[Any, Any]]:
    value, extras = taken
    if member.bundle:
        return member.bundle(value, **extras), {}
    return value, {member.added[role]: array for role, array in extras.items()}


def follow(leader: FieldView, output: Any, like: Any, path: Path, leaves: list[Member]) -> Member:
    """A model's output that is laid out like a field. It may be a tuple of such arrays, which all join `leaves`."""
    if len(path) > MAX_DEPTH:
        raise CollateError(TOO_DEEP, path=path)
    container = LIST if kind_of(type(output)) == "list" else willing_container(output)
    if container is None:
        with located(path):
            leaves.append(Member(path, leader.follower(output, like if isinstance(like, Like) else None)))
        return leaves[-1]
    members = {}
    for key, item in container.open(output).items():
        inner = (*path, container.step(key))
        is_shared = item is None or key in container.static
        members[key] = Member(inner, FieldView(item)) if is_shared else follow(leader, item, like, inner, leaves)
    return Member(path, RecordView(container, members, members))


Renumber = Callable[[Sequence[int]], Sequence[int]]


class RenumberedView(FieldView):
    """Fields that count in other units than their batch: in a packed one, samples and rows are not the same."""

    def __init__(self, view: Any, for_samples: Renumber | None = None, for_take: Renumber | None = None) -> None:
        self.view, self.for_samples, self.for_take = view, for_samples, for_take

    @property
    def members(self) -> dict[Any, Member]:
        return self.view.members

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return self.view.samples(self.for_samples(rows) if self.for_samples else rows)

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        return self.view.take(self.for_take(rows) if self.for_take else rows, trim)

    def join(self, views: Sequence[RenumberedView]) -> Taken:
        return self.view.join([view.view for view in views])


class MergedView(FieldView):
    """One dict whose fields lie in several views of dicts. Parts and samples have its `keys` in order."""

    def __init__(self, keys: Iterable[Any], views: Sequence[Any]) -> None:
        self.keys, self.views = list(keys), views

    @property
    def members(self) -> dict[Any, Member]:
        return {key: member for view in self.views for key, member in view.members.items()}

    def _merged(self, dicts: Iterable[dict[Any, Any]]) -> dict[Any, Any]:
        fields = {key: value for each in dicts for key, value in each.items()}
        return {key: fields[key] for key in self.keys if key in fields}

    def samples(self, rows: Sequence[int]) -> list[Any]:
        return list(map(self._merged, zip(*[view.samples(rows) for view in self.views], strict=True)))

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        return self._merged([view.take(rows, trim)[0] for view in self.views]), {}

    def join(self, views: Sequence[MergedView]) -> Taken:
        """Field by field, since a key that no rule made may lie in another view in each batch."""
        require_same_keys([view.keys for view in views])
        return self._merged([join_fields([view.members for view in views])]), {}


class PairedView(MergedView):
    """A dict in which some fields have two rows for each sample: all first rows, then all second ones.

    A sample has tuples for those. `reopen` gives the view of such fields, as `twice` is one.
    """

    def __init__(
        self, keys: Iterable[Any], twice: FieldView, once: FieldView, pairs: int, reopen: Callable[[Any], FieldView]
    ) -> None:
        super().__init__(keys, [twice, once])
        self.twice, self.once, self.pairs, self.reopen = twice, once, pairs, reopen

    def samples(self, rows: Sequence[int]) -> list[Any]:
        firsts, seconds = self.twice.samples(rows), self.twice.samples([self.pairs + row for row in rows])
        return [
            {key: (first[key], second[key]) for key in first if key in second} | rest
            for first, second, rest in zip(firsts, seconds, self.once.samples(rows), strict=True)
        ]

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        both = [*rows, *(self.pairs + row for row in rows)]
        return self._merged([self.twice.take(both, trim)[0], self.once.take(rows, trim)[0]]), {}

    def join(self, views: Sequence[PairedView]) -> Taken:  # type: ignore[override]
        require_same_keys([view.keys for view in views])
        views = [view for view in views if view.pairs] or views[:1]  # with no rows, one row and two look alike
        firsts: list[int] = []
        seconds: list[int] = []
        for view in views:
            start = 2 * len(firsts)
            firsts += range(start, start + view.pairs)
            seconds += range(start + view.pairs, start + 2 * view.pairs)
        twice = self.reopen(views[0].twice.join([view.twice for view in views])[0])
        return self._merged(
            [twice.take(firsts + seconds, False)[0], views[0].once.join([view.once for view in views])[0]]
        ), {}
