"""`BatchView`: a batch's containers with a view of each field, on which `unbatch`, `take`, `split` and `join` work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import MAX_DEPTH, TOO_DEEP, Attribute, CollateError, Path, locate, located
from .._layouts.batch_array import BatchArray
from .._layouts.generated import Generated, GeneratedView
from .._layouts.like import Like, field_named
from .._layouts.packed.view import Segments
from .._layouts.view import FieldView, StackedView, Taken
from .._tree import DICT, Container, openable_container


class Member(NamedTuple):
    """A field of a container."""

    path: Path
    view: FieldView
    added: Mapping[str, Any] = MappingProxyType({})  # the keys that its rule added, such as its mask's, by role
    bundle: Any = None  # or the named tuple that holds those arrays
    is_hidden: bool = False  # whether samples go without it
    joiner: Callable[[list[Any]], Any] | None = None  # what joins its `value`, where the user's code made that
    value: Any = None


class RecordView(FieldView):
    """The view of a container in a batch, such as a dict, made of the views of its fields."""

    def __init__(self, container: Container, keys: Iterable[Any], members: dict[Any, Member]) -> None:
        """`keys` are all of the container's, those that rules added included."""
        self.container, self.keys, self.members = container, list(keys), members

    def samples(self, rows: Sequence[int]) -> list[Any]:
        samples: list[dict[Any, Any]] = [{} for _ in rows]
        for key, member in self.members.items():
            if member.is_hidden:
                continue
            try:
                for sample, value in zip(samples, member.view.samples(rows), strict=True):
                    sample[key] = value
                if "mask" in member.added:
                    for at, mask in member.view.holes(rows).items():
                        samples[at][member.added["mask"]] = mask
                if "padding_mask" in member.added:
                    for at, mask in member.view.padding_holes(rows).items():
                        samples[at][member.added["padding_mask"]] = mask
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
    """Return a container for each sample, given a column of values for each key."""
    if container is not DICT:
        return list(map(container.builder(keys, True), zip(*columns, strict=True) if columns else [()] * count))
    samples: list[dict[Any, Any]] = [{} for _ in range(count)]
    for at, key in enumerate(keys):
        for sample, value in zip(samples, columns[at]):  # noqa: B905  The keyword would cost as much as the rest.
            sample[key] = value
    return samples


def take_member(member: Member, rows: Sequence[int], trim: bool) -> tuple[Any, dict[Any, Any]]:
    """Return the field's value in a batch of these rows, and the arrays that its rule added, by key."""
    with located(member.path):
        return _as_in_batch(member, member.view.take(rows, trim))


def join_member(members: Sequence[Member]) -> tuple[Any, dict[Any, Any]]:
    """Return one field of several batches joined, and the arrays that its rule added, by key."""
    first = members[0]
    with located(first.path):
        if first.joiner is not None:
            return first.joiner([member.value for member in members]), {}
        for at, member in enumerate(members):
            if (type(member.view), member.added, member.bundle) != (type(first.view), first.added, first.bundle):
                raise CollateError(
                    f"batch {at} holds another kind of value than batch 0.\nJoin only batches of one collator."
                )
        return _as_in_batch(first, first.view.join([member.view for member in members]))


def join_fields(members: Sequence[Mapping[Any, Member]]) -> dict[Any, Any]:
    require_same_keys([list(each) for each in members])
    fields = {}
    for key in members[0]:
        fields[key], extras = join_member([each[key] for each in members])
        fields.update(extras)
    return fields


def _as_in_batch(member: Member, taken: Taken) -> tuple[Any, dict[Any, Any]]:
    """Return a view's result as the batch holds it: in the rule's named tuple, or with the added arrays by key."""
    value, extras = taken
    if member.bundle:
        return member.bundle(value, **extras), {}
    return value, {member.added[role]: array for role, array in extras.items()}


def find_leader(like: Any, find: Callable[[Any], FieldView]) -> FieldView | None:
    """Return the view of the field that a value of `like=` names. Only a `Generated` may name none."""
    return None if isinstance(like, Generated) and like.field is None else find(field_named(like))


def output_view(leader: FieldView | None, output: Any, like: Any) -> FieldView:
    """Return the view of one array that a model gave, which this value of `like=` describes."""
    if isinstance(like, Generated):
        return GeneratedView(output, leader, like)
    assert leader is not None
    return leader.follower(output, like if isinstance(like, Like) else None)


def follow(leader: FieldView | None, output: Any, like: Any, path: Path, leaves: list[Member]) -> Member:
    """Return the `Member` for a model's output that is laid out like the field `leader`.

    The output may be a container of such arrays. Each is appended to `leaves`.
    """
    if len(path) > MAX_DEPTH:
        raise CollateError(TOO_DEEP, path=path)
    container = openable_container(output)
    if container is None:
        with located(path):
            leaves.append(Member(path, output_view(leader, output, like)))
        return leaves[-1]
    members = {}
    for key, item in container.open(output).items():
        inner = (*path, container.step(key))
        if item is None or key in container.static:  # one value for the whole batch
            members[key] = Member(inner, FieldView(item))
        else:
            members[key] = follow(leader, item, like, inner, leaves)
    return Member(path, RecordView(container, members, members))


@dataclass(slots=True)
class BatchView:
    """A batch with a view of each field, read with the rules that made it."""

    root: Member
    leaves: Sequence[Member]  # the fields that are no containers
    count: int | None  # the units that a split distributes: rows, pairs or documents. None if no field tells them.
    sample_count: int | None  # what `root` calls samples, filler rows included
    row_mask: str | None = None  # the key of the mask that is False on filler rows
    row_mask_value: Any = None
    # Opens another batch alike. None unless keys, types and numbers of axes were all that decided how this was opened.
    reopen: Callable[..., BatchView] | None = None
    segments: Segments | None = None  # if it is packed
    has_pairs: bool = False

    def require_rows(self) -> int:
        """Return `count`, or raise if the batch cannot be cut into rows."""
        for leaf in self.leaves:
            try:
                leaf.view.require_rows()
            except CollateError as error:
                locate(error, leaf.path)
                raise
        if self.count is None:
            raise CollateError("no field tells the batch's rows.\nA joined field needs offsets=True or lengths=True.")
        return self.count

    @property
    def sample_rows(self) -> Sequence[int]:
        self.require_rows()
        if self.row_mask is None:
            return range(self.sample_count or 0)
        with located((self.row_mask,)):
            mask = BatchArray(self.row_mask_value)
            if mask.shape != (self.count,):
                raise CollateError(f"shape {mask.shape}, but the batch has {self.count} rows.")
        return np.flatnonzero(mask.host()).tolist()

    def field_view(self, field: Any) -> FieldView:
        """Return the view of the field with this key or path, for an output to follow."""
        views = {leaf.path: leaf.view for leaf in self.leaves}
        if (view := views.get((field,)) or views.get(field)) is None:
            raise CollateError(f"like= names {field!r}, which is no array field of the batch that outputs can follow.")
        return view

    def unbatch(self) -> list[Any]:
        return self.root.view.samples(self.sample_rows)

    def take(self, rows: Sequence[int], trim: bool) -> Any:
        """Return a batch of these rows, pairs or documents."""
        return take_member(self.root, rows, trim)[0]

    def valid_masks(self) -> dict[Path, Any]:
        """Return a NumPy mask, rows first and False on padding, for each field whose padding is known."""
        masks = {}
        for path, view, _, bundle, *_ in self.leaves:
            mask = view.valid_mask()
            filled = self.row_mask is not None and path != (self.row_mask,) and view.count == self.count
            if mask is None and filled and isinstance(view, StackedView):
                mask = np.isin(np.arange(self.require_rows()), self.sample_rows)
            if mask is not None and bundle:
                masks[(*path, Attribute("values"))] = mask
            elif mask is not None:
                masks[path] = mask
        return masks
