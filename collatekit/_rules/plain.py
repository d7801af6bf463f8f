"""The rules that make no array: Keep, Drop and callables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray
from .._arrays.functions import Ragged
from .._arrays.stacking import stack_column
from .._backends import Array
from .._base.errors import CollateError
from .._columns.field import Field
from .._columns.reading import read
from .._tree import RECORDS, children, is_array, kind_of, map_arrays, rebuild
from .base import Job, Rule


@dataclass(frozen=True, repr=False, eq=False)
class Keep(Rule):
    """Leave the field a list of the samples' values, as they are.

    Args:
        convert: Move the arrays in those values to the batch's backend and device.
        optional: A sample may lack the field, and gets None.
    """

    convert: bool = False

    def _collate(self, job: Job) -> list[Any]:
        values = list(job.field.values)
        if self.convert:
            for slot in job.field.slots:
                values[slot] = _converted(job.field, slot)
        return values + [None] * (job.rows - len(values))


def _converted(field: Field, slot: int) -> Any:
    def convert(array: Array) -> Array:
        column = read(field.with_values([array], [field.number(slot)]))
        whole = column.compute.reshape(column.flatten(), column.shapes[0])
        return column.deliver(whole, None)

    return map_arrays(convert, field.values[slot])


@dataclass(frozen=True, repr=False, eq=False)
class Drop(Rule):
    """Leave the field out. In a named tuple or a dataclass, which cannot lose a field, it becomes None.

    Args:
        optional: A sample may lack the field.
    """

    def _collate(self, job: Job) -> None:
        if not job.field.path:
            raise CollateError("Drop() as the rule of the whole sample leaves no batch.")


@dataclass(frozen=True, repr=False, eq=False)
class Call(Rule):
    """A user's callable as a rule."""

    function: Callable[[list[Any]], Any]

    def _collate(self, job: Job) -> Any:
        result = self.function(list(job.field.values))
        return _filled(result, job) if job.rows > len(job.field.values) else result


def _filled(result: Any, job: Job) -> Any:
    """A callable's result, with filler rows in all that has an entry for each sample."""
    count = len(job.field.values)
    if isinstance(result, Ragged):
        offsets = BatchArray(result.offsets)
        return result._replace(offsets=offsets.deliver(offsets.select(np.minimum(np.arange(job.rows + 1), count))))
    if kind_of(type(result)) in RECORDS:
        return rebuild(result, {key: _filled(value, job) for key, value in children(result).items()})
    if isinstance(result, list):
        return result + [None] * (job.rows - count) if len(result) == count else result
    if kind_of(type(result)) != "array" or tuple(result.shape[:1]) != (count,):
        return result
    if not is_array(result):
        return [*result.tolist(), *[None] * (job.rows - count)]
    return stack_column(
        read(job.field.with_values(BatchArray(result).pieces((row,) for row in range(count)))), job.rows
    )
