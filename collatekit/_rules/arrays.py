"""What the rules that make arrays share: they read a column, and write it by an arrangement."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._arrays.arrangement import Arrangement
from .._arrays.fill import kind_of_fill
from .._backends import HOST
from .._base.dtypes import name_of
from .._base.errors import CollateError
from .._base.offsets import Ints
from .._base.options import integer, is_key
from .._columns.column import Column
from .._columns.field import Field
from .._columns.gathering import merged, read_arrays
from .._columns.reading import read, read_for_kernel
from .._tree import is_array
from .protocol import CompiledStep, Place, Rule, RuleOptions


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ArrayOptions(RuleOptions):
    dtype: Any = None
    shape: tuple[int | None, ...] | None = None

    def _normalize(self, extras: Sequence[str], *relatives: Any) -> None:
        self._check_flags()
        if self.dtype is not None:
            self._set(dtype=name_of(self.dtype))
        if self.shape is not None:
            if not isinstance(self.shape, tuple | list):
                raise CollateError(f"shape must be a tuple, with None on ragged axes, but is {self.shape!r}.")
            self._set(shape=tuple(size if size is None else integer("shape", size, 0) for size in self.shape))
        for name in relatives:
            if not is_key(name):
                raise CollateError(f"like= and index_into= take one sibling's key, but found {name!r}.")
        for role in extras:
            key = getattr(self, role)
            if not isinstance(key, bool | str) or key == "":
                slip = f" For a fixed width, write length={key!r}." if role == "lengths" else ""
                raise CollateError(f"{role} must be True, False or the name of a key, but is {key!r}.{slip}")


class ArrayRule(Rule):
    """A subclass gives the `arrangement` for a place, and a view."""

    makes_arrays = True
    least_ndim = 2  # of a field that it made from samples with an axis
    arrangement: Arrangement

    def __init__(self, options: ArrayOptions, fill: Any, extras: Sequence[str] = ()) -> None:
        """`extras` are the options that add a key."""
        super().__init__(options)
        self.fill = fill
        self.kind = kind_of_fill(fill)
        self.asked = {role: key for role in extras if (key := getattr(options, role))}
        self.declares_type = options.dtype is not None and options.shape is not None
        self.takes_as_is = options.dtype is None and options.shape is None
        self.names_keys_after_field = True in self.asked.values()

    def added_keys(self, key: Any) -> dict[str, Any]:
        return {role: f"{key}_{role}" if name is True else name for role, name in self.asked.items()}

    def could_make(self, value: Any) -> bool:
        return is_array(value) and value.ndim >= self.least_ndim

    def arrange(self, place: Place, roles: Sequence[str]) -> Arrangement:
        raise NotImplementedError

    def placed(self, place: Place) -> Self:
        roles = list(self.asked)
        if roles and not place.in_mapping:
            roles = self._bundled_roles()
        if place.carried:
            roles.remove("mask")
        if place.carried or place.followers:
            roles.append("extent")
        rule = copy.copy(self)
        rule.roles = ("values", *roles)
        rule.arrangement = self.arrange(place, rule.roles)
        return rule

    def _bundled_roles(self) -> list[str]:
        for role in self.asked:
            if role not in self.bundle._fields:
                raise CollateError(
                    f"{role}= needs a key of its own, which only a mapping has: {self.bundle.__name__} "
                    f"holds {', '.join(self.bundle._fields)}.\nMake the samples dicts."
                )
        return list(self.bundle._fields[1:])

    def read(self, field: Field, defer: bool = False) -> Column:
        if not self.optional:
            field.require_all()
        if not field.present and not self.declares_type:
            raise CollateError(
                "no sample has this field, so nothing tells its dtype and shape.\n"
                "Give its rule dtype= and shape= (None on ragged axes)."
            )
        return read(field, self.options.dtype, self.options.shape, self.kind, defer)

    def read_to_write(self, field: Field, defer: bool = False) -> Column:
        """`read`, for a column that goes to the arrangement as it is."""
        is_whole = self.optional or field.present is field.values
        column = read_for_kernel(field, self.options.dtype, self.options.shape) if is_whole else None
        return column or self.read(field, defer)

    def write(self, column: Column, extent: Any = None) -> list[Any]:
        """An array for each of `roles`. Recipes call it with the columns that they have edited."""
        return self.arrangement.write(column, extent)

    def collate(self, field: Field, extent: Any) -> list[Any]:
        return self.arrangement.write(self.read(field), extent)

    def compile(self, field: Field) -> CompiledStep | None:
        return self.arrangement.compile(self.read_to_write(field))


def missing_leader(option: str, key: Any, expected: str, place: Place) -> CollateError:
    return CollateError(
        f"{option}={key!r} must name a sibling field with a {expected} rule, but the fields are {list(place.siblings)}."
    )


def read_carried_mask(field: Field, lengths: Ints, rows: Iterable[int], dtype: str | None = None) -> Column:
    """The mask that the samples bring for a field with these lengths. All is real in `rows` without one."""
    mask = read_arrays(field, dtype, kind="b")
    wanted = list(map(tuple, lengths.tolist()))
    for row, shape in zip(mask.rows, mask.shapes, strict=True):
        if shape != wanted[row]:
            raise field.error(
                row,
                f"the mask has shape {tuple(shape)}, but its field needs {wanted[row]}.\n"
                "Give it one entry for each position, or give the rule's mask another key.",
            )
    if lost := [row for row in mask.blanks if math.prod(wanted[row])]:
        raise field.error(lost[0], f"the mask is empty, but its field needs {wanted[lost[0]]}.")
    lacking = sorted(set(rows).difference(field.rows))
    shapes = [wanted[row] for row in lacking]
    ones = np.ones(sum(map(math.prod, shapes)), HOST.storage(mask.dtype))
    extra = Column(field, HOST, mask.output, mask.dtype, shapes, lacking, flat=ones)
    return merged(mask.replace(declared=(None,) * lengths.shape[1]), extra)
