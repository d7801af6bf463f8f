"""Taking apart what a function gave for a batch, into a copy of each sample's outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backends import Array, is_array
from .._base.errors import MAX_DEPTH, TOO_DEEP, CollateError, Path, locate
from .._base.options import is_key
from .._batches.view import output_view, records_of
from .._layouts.batch_array import BatchArray
from .._layouts.view import FieldView, StackedView
from .._tree import RECORDS, Container, kind_of, map_arrays, openable_container

BY_CHANCE = "a field has as many entries as the batch has samples, so nothing tells which an output counts."
_BY_ROW = (
    "\nIf it has an entry for each token, element or sequence, make it an array and name that field in like=. "
    "Otherwise give it one row for each of the batch's, filler included: reshape beams' scores to (rows, beams)."
)
Leaders = dict[Any, FieldView | CollateError | None]  # by the parts of `like=`
CopyEach = Callable[[list[Array]], list[Array]]


@dataclass(slots=True)
class Outputs:
    """What is known of a batch for cutting its outputs."""

    count: int  # of the samples
    rows: int  # that an output has if it follows no field, filler rows included
    leaders: Leaders
    has_pairs: bool = False
    could_mislead: bool = False  # whether some field has `rows` entries that are not the samples'
    has_cut_by_row: bool = False

    def split(self, outputs: Any, like: Any) -> list[Any]:
        """Return each sample's outputs, in the form that the function gave them for all."""
        if outputs is None:
            raise CollateError("the function returned None.\nReturn an array, or a tuple or a dict of them.")
        return self._split(outputs, like, ())

    def _split(self, value: Any, like: Any, path: Path) -> list[Any]:
        if len(path) > MAX_DEPTH:
            raise CollateError(TOO_DEEP, path=path)
        try:
            if value is None:
                return [None] * self.count
            kind = kind_of(type(value))
            if kind not in RECORDS and not (kind == "list" and like is not None and _is_list_of_arrays(value)):
                return self._split_array(value, like) if is_array(value) else self._split_list(value, like)
            container = openable_container(value)
            assert container is not None
            fields = container.open(value)
            likes = _likes_by_key(like, fields, container, path)
        except CollateError as error:
            locate(error, path)
            raise
        columns = []
        for key, item in fields.items():
            if key in container.static:
                columns.append([item] * self.count)
            else:
                columns.append(self._split(item, likes[key], (*path, container.step(key))))
        return records_of(container, list(fields), columns, self.count)

    def _split_list(self, value: Any, like: Any) -> list[Any]:
        """Return the items of a list with one for each row, such as decoded texts."""
        if like is not None:
            raise CollateError(
                f"like= names it, but it is {type(value).__name__} and no array of numbers.\n"
                "Return the numbers, such as token ids, and decode them in each sample's result."
            )
        if not isinstance(value, list | np.ndarray) or not getattr(value, "ndim", 1):
            raise _for_whole_batch(type(value).__name__)
        if _is_list_of_arrays(value):
            raise CollateError(
                "found a list of arrays, which could be several outputs or hold one for each sample.\n"
                "Return several outputs as a tuple, and a sample's own array in a dict: [{'x': x} for x in arrays]."
            )
        items = [value[row] for row in self._rows_by_count(len(value))]
        return self._by_sample([map_arrays(_copy, it) if type(it) in (dict, list, tuple) else it for it in items])

    def _split_array(self, value: Any, like: Any) -> list[Any]:
        if not is_key(like):
            raise CollateError(f"it is one array, but like= is {like!r}.\nName just its field.")
        if not value.ndim:
            raise _for_whole_batch("a single number")
        if getattr(value, "is_nested", False):  # torch's, whose rows have no padding
            entries = value.unbind()
            return self._by_sample([entries[row].clone() for row in self._rows_by_count(len(entries))])
        array, copy_each = _to_cut(BatchArray(value))
        if like is None:
            view: FieldView = StackedView(array)
            rows = self._rows_by_count(value.shape[0])
        else:
            view = self._follow(array, like)
            rows = self._rows_to_cut(view.count, "")
        return self._by_sample(_copies(view.samples(rows), copy_each))

    def _follow(self, array: Array, like: Any) -> FieldView:
        if isinstance(leader := self.leaders[like], CollateError):
            raise leader
        view = output_view(leader, array, like)
        view.require_no_guess()
        view.resolve(self.rows)
        return view

    def _rows_by_count(self, found: int) -> list[int] | range:
        """Return the real rows of an output that follows no field, given how many it has."""
        if self.could_mislead:
            raise CollateError(f"{BY_CHANCE}\nReturn the same outputs for every batch.")
        self.has_cut_by_row = True
        return self._rows_to_cut(found, _BY_ROW)

    def _rows_to_cut(self, found: int | None, fix: str) -> list[int] | range:
        """Return an output's real rows, given how many it has. Those of pairs are all first ones, then all second."""
        if found in (None, self.rows):
            return range(self.count)
        if found == 2 * self.rows and self.has_pairs:
            return [*range(self.count), *range(self.rows, self.rows + self.count)]
        filler = "" if self.rows == self.count else f", and {self.rows - self.count} filler rows"
        raise CollateError(f"the output has {found} rows, but the batch has {self.count} samples{filler}.{fix}")

    def _by_sample(self, items: list[Any]) -> list[Any]:
        if len(items) == self.count:
            return items
        return list(zip(items[: self.count], items[self.count :], strict=True))


def names_in(like: Any, depth: int = 0) -> list[Any]:
    """Check the `like=` of `map`, and return its parts that may name a field.

    Only the outputs will tell whether a tuple is a path or mirrors them, so it counts as well as its items.
    """
    names = [like] if like is not None and is_key(like) else []
    if isinstance(like, Mapping | tuple) and depth < MAX_DEPTH:
        for item in like.values() if isinstance(like, Mapping) else like:
            names += names_in(item, depth + 1)
    elif not is_key(like):
        raise CollateError(f"like must name a field, or be a tuple or a dict of such names, but has {like!r}.")
    return names


def read_leaders(names: list[Any], restore: Callable[[Any], Any], find: Callable[[Any], FieldView | None]) -> Leaders:
    """Return each name's field with its lengths read, or its error. The function may then change the batch."""
    leaders: Leaders = {}
    for name in names:
        if name not in leaders:
            try:
                leader = leaders[name] = find(restore(name))
                if leader is not None:
                    leader.require_lengths()
            except CollateError as error:
                leaders[name] = error.with_traceback(None)  # which would keep the batch alive
    return leaders


def _for_whole_batch(what: str) -> CollateError:
    return CollateError(
        f"found {what}, which has no entry for each sample that can be cut out.\n"
        "Return only arrays and lists with one for each row. A loss needs reduction='none'."
    )


def _likes_by_key(like: Any, fields: Mapping[Any, Any], container: Container, path: Path) -> dict[Any, Any]:
    """Return the part of `like=` for each output in a container. Below the top, one field may serve them all."""
    is_sequence = issubclass(container.cls, tuple | list)
    if isinstance(like, Mapping):
        if unknown := [key for key in like if key not in fields]:
            raise CollateError(f"like= names {unknown}, but the outputs are {list(fields)}.")
        return {key: like.get(key) for key in fields}
    if isinstance(like, tuple) and is_sequence:
        if len(like) != len(fields):
            raise CollateError(f"like= has {len(like)} entries for {len(fields)} outputs.\nWrite None for one by row.")
        return dict(zip(fields, like, strict=True))
    if like is not None and not path:
        mirror = {key: like if getattr(item, "ndim", 2) > 1 else None for key, item in fields.items()}
        example = tuple(mirror.values()) if is_sequence else mirror
        raise CollateError(
            f"the function returned a {container.cls.__name__}, but like= does not say which of its outputs follow "
            f"that field.\nName it for each that does, as in like={example!r}."
        )
    return dict.fromkeys(fields, like)


def _is_list_of_arrays(value: Any) -> bool:
    return len(value) > 0 and all([is_array(item) and item.ndim for item in value])


def _copy(array: Array) -> Array:
    source = BatchArray(array)
    return source.deliver(source.compute.copy(source.array))


def _to_cut(source: BatchArray) -> tuple[Array, CopyEach]:
    """Return the array to cut an output as, and the function that makes results of its pieces.

    NumPy cuts and copies small pieces in a third of torch's time, so it does that wherever nothing is lost by it.
    """
    host = source.compute.host_view(source.array)
    if host is None:
        return source.array, lambda pieces: source.deliver_each(list(map(source.compute.copy, pieces)))
    if (receive := source.output.receiver(source.dtype, None)) is None:
        return host, lambda pieces: [piece.copy() for piece in pieces]
    return host, lambda pieces: [receive(piece.copy()) for piece in pieces]


def _copies(pieces: list[Any], copy_each: CopyEach) -> list[Any]:
    """Return the pieces of an array in memory of their own. A sample with several has a list of them."""
    if pieces and type(pieces[0]) is list:
        return [_copies(each, copy_each) for each in pieces]
    return copy_each(pieces)
