"""The rule of `Pad(nested=True, flatten=True)`: the samples' sequences become the samples of a plain `Pad`."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, Self, cast

import numpy as np

from ..._backends import place_of
from ..._backends.registry import is_array
from ..._base.errors import CollateError
from ..._base.offsets import Ints
from ..._columns.field import Field
from ..._tables.arrays import Arrays
from ..._tables.whole import deferred
from ..array_rule import NO_TYPE, missing_leader
from ..batch_array import BatchArray
from ..bundles import Padded
from ..index_dtype import checked_index_dtype
from ..positions import Positions, count_in_sequences, in_one_axis
from ..rule import Place, Rule, Sibling
from ..settings import NO_FILLER_ROWS
from ..view import FieldView
from .flatten_view import SequenceRowsView, sequence_rows
from .nested import sequence_lists


class CountedExtent(NamedTuple):
    """What a follower needs of a flattened field."""

    sequence_counts: Ints  # of each sample
    extent: Any  # of the sequences


class BySequence(Rule):
    """Runs the `inner` rule on all sequences of all samples, each as a sample of its own."""

    def __init__(self, options: Any, inner: Rule) -> None:
        super().__init__(options)
        self.inner, self.roles, self.gives = inner, inner.roles, inner.gives

    def collate(self, field: Field, given: CountedExtent | None) -> list[Any]:
        return self._write(field, given)[0]

    def _write(self, field: Field, given: CountedExtent | None) -> tuple[list[Any], Ints]:
        """Return the inner rule's arrays, and the samples' numbers of sequences."""
        wanted, extent = given or (None, None)
        sequences, counts = _sequences_of(field, wanted)
        arrays = self._inner_for(field, sequences).collate(sequences, extent)
        if "extent" in self.inner.roles:
            arrays[-1] = CountedExtent(counts, arrays[-1])
        return arrays, counts

    def _inner_for(self, field: Field, sequences: Field) -> Rule:
        return self.inner


class SequenceRowsRule(BySequence):
    """The rule of a `Pad` with `flatten`. `inner` is that of the same `Pad` without it, and not nested."""

    bundle = Padded
    makes_arrays = pads = has_row_for_each_sequence = True
    rows_first = False

    def __init__(self, options: Any, inner: Rule) -> None:
        super().__init__(options, inner)
        self.leader, self.layout = inner.leader, ("sequence rows", inner.layout)
        self.names_keys_after_field = True
        # Samples may all have empty lists, so it is here that a field which no sample has is refused.
        self.declares_type, inner.declares_type = inner.declares_type, True

    def added_keys(self, key: Any) -> dict[str, Any]:
        if self.leader is not None:
            return self.inner.added_keys(key)
        return self.inner.added_keys(key) | {"counts": f"{key}_counts"}

    def could_make(self, value: Any) -> bool:
        return self.inner.could_make(value)

    def placed(self, place: Place) -> Self:
        if not place.in_mapping:
            raise CollateError(
                "flatten=True needs a key for its counts, which only a mapping has.\nMake the samples dicts."
            )
        if isinstance(place.leader, SequenceRowsRule):
            place = place._replace(leader=place.leader.inner)
        elif place.leader is not None and place.leader.pads:
            raise unlike_flatten(self.leader)
        elif self.leader is not None:
            raise missing_leader("like", self.leader, "Pad", place)
        rule = copy.copy(self)
        rule.inner = self.inner.placed(place)
        rule.roles = rule.inner.roles
        if self.leader is None:
            rule.roles = (*rule.roles, "counts")
        return rule

    def count_positions(self, values: Sequence[Any]) -> Positions:
        spec = cast(Any, self.inner).spec
        return in_one_axis(count_in_sequences(values, spec.axes, spec.widths).real)

    def carried_mask_rule(self) -> Rule:
        return BySequence(self.options, self.inner.carried_mask_rule())

    def carried_padding_rule(self, beside_mask: bool) -> Rule:
        return BySequence(self.options, self.inner.carried_padding_rule(beside_mask))

    def collate(self, field: Field, given: CountedExtent | None) -> list[Any]:
        if field.row_count > len(field.values):
            raise CollateError(NO_FILLER_ROWS)
        if not self.optional:
            field.require_all()
        if not field.present and not self.declares_type:
            raise CollateError(NO_TYPE)
        arrays, counts = self._write(field, given)
        if self.leader is None:
            output = field.destination.output(place_of(arrays[0]))
            dtype = checked_index_dtype(field, output, counts, self.options.index_dtype, "count")
            arrays.append(output.integers(counts, None, dtype))
        return arrays

    def _inner_for(self, field: Field, sequences: Field) -> Rule:
        """Where there is no sequence, a sample that is an empty array still tells their dtype and shape."""
        if len(sequences.present):
            return self.inner
        empty = next((BatchArray(value) for value in field.present if is_array(value) and value.ndim > 1), None)
        if empty is None:
            return self.inner
        inner, options = copy.copy(self.inner), self.inner.options
        inner.options = dataclasses.replace(
            options, dtype=options.dtype or empty.dtype, shape=options.shape or empty.shape[1:]
        )
        return inner

    def view(self, value: Any, extras: dict[str, Any], sibling: Sibling) -> FieldView:
        extras, leader = dict(extras), None
        counts = extras.pop("counts", None)
        if self.leader is not None and not isinstance(leader := sibling(self.leader), SequenceRowsView):
            raise unlike_flatten(self.leader)
        inner = self.inner.view(value, extras, lambda key: cast("SequenceRowsView", leader).inner)
        assert inner is not None
        if isinstance(leader, SequenceRowsView):
            return SequenceRowsView(inner, leader.counts)
        return sequence_rows(inner, counts, self.options.index_dtype)


def unlike_flatten(leader: Any) -> CollateError:
    """Return the error for a follower and its leader of which only one is flattened."""
    return CollateError(
        f"like={leader!r} needs that field's flatten=.\nGive both nested=True, flatten=True, or neither."
    )


def _sequences_of(field: Field, wanted: Ints | None) -> tuple[Field, Ints]:
    """Return a field of all sequences, and each sample's number of them.

    A follower must have the `wanted` numbers, and gets that many absent sequences where a sample lacks it.
    """
    whole, values = field.whole, None
    if isinstance(whole, Arrays) and len(whole.levels) > 1:
        counts = whole.sizes()
        if counts.any() and (wanted is None or np.array_equal(counts, wanted)):
            values = _entries_of(whole, int(counts.sum()))
    if values is None:
        groups = sequence_lists(field)
        if wanted is not None:
            groups = _matched(field, groups, wanted.tolist())
        counts, values = np.array(list(map(len, groups)), np.int64), list(chain.from_iterable(groups))

    def owners() -> list[int]:
        return list(map(field.sample_index, np.arange(len(counts)).repeat(counts).tolist()))

    return field.with_values(values, deferred(len(values), owners), len(values)), counts


def _entries_of(column: Arrays, count: int) -> Sequence[Any]:
    """Return a table's column of lists as a column of their entries, without making its rows."""

    def as_lists() -> list[Any]:
        return [entry for row in column.rows for entry in row or ()]

    entries = Arrays(count, column.chunks, column.levels[1:], None, None if column.keeps_dtype else as_lists)
    return cast("Sequence[Any]", entries)


def _matched(field: Field, groups: list[Sequence[Any]], wanted: list[int]) -> list[Sequence[Any]]:
    for row in field.rows:
        if len(groups[row]) != wanted[row]:
            raise field.error(
                row,
                f"{len(groups[row])} sequences, but the field that it follows has {wanted[row]}.\n"
                "Give both the same number in each sample.",
            )
    return [group or [None] * count for group, count in zip(groups, wanted, strict=True)]
