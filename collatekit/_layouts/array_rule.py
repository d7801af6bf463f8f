"""The base of the rules that make arrays: they read a field into a column, and write it by an `Arrangement`."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._backends import HOST, is_array
from .._base.dtypes import name_of
from .._base.errors import CollateError
from .._base.offsets import Ints
from .._base.options import arguments_of, is_key, optional_integer
from .._columns.column import ArrayColumn, Column, FlatColumn
from .._columns.field import Field
from .._columns.gathering import merged, read_arrays
from .._columns.reading import read, read_for_kernel
from .arrangement import Arrangement
from .fill import kind_of_fill
from .routes import routes_for
from .rule import MASK_ROLES, CompiledStep, Place, Rule, RuleOptions

NO_TYPE = (
    "no sample has this field, so nothing tells its dtype and shape.\n"
    "Give its rule dtype= and shape= (None on ragged axes)."
)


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
            self._set(shape=tuple(optional_integer("shape", size, 0) for size in self.shape))
        for name in relatives:
            if not is_key(name):
                raise CollateError(f"like= and index_into= take one sibling's key, but found {name!r}.")
        for role in extras:
            key = getattr(self, role)
            if not isinstance(key, bool | str) or key == "":
                slip = f" For a fixed width, write length={key!r}." if role == "lengths" else ""
                raise CollateError(f"{role} must be True, False or the name of a key, but is {key!r}.{slip}")


class ArrayRule(Rule):
    """A rule that reads its field into a column and writes arrays. A subclass gives `arrange` and `view`."""

    makes_arrays = True
    least_ndim = 2  # of a field that it made from samples with an axis
    arrangement: Arrangement

    def __init__(self, options: ArrayOptions, fill: Any, extras: Sequence[str] = ()) -> None:
        """Take as `extras` the names of the options that add a key to the batch, such as `mask`."""
        super().__init__(options)
        self.fill = fill
        self.given = arguments_of(options)  # the options that differ from their defaults
        self.routes = routes_for(self.given)
        self.kind = kind_of_fill(fill)
        self.asked = {role: key for role in extras if (key := getattr(options, role))}
        self.declares_type = options.dtype is not None and options.shape is not None
        self.names_keys_after_field = True in self.asked.values()

    def added_keys(self, key: Any) -> dict[str, Any]:
        return {role: f"{key}_{role}" if name is True else name for role, name in self.asked.items()}

    def could_make(self, value: Any) -> bool:
        return is_array(value) and value.ndim >= self.least_ndim

    def arrange(self, place: Place, roles: Sequence[str]) -> Arrangement:
        """Return the arrangement that writes these roles for a field with this `Place` in the samples."""
        raise NotImplementedError

    def placed(self, place: Place) -> Self:
        roles = list(self.asked)
        if roles and not place.in_mapping:
            roles = self._bundled_roles()
        if place.carried:
            roles = [role for role in roles if role not in MASK_ROLES]
        if place.carried or place.followers:
            roles.append("extent")
        rule = copy.copy(self)
        rule.roles = ("values", *roles)
        rule.arrangement = rule.arrange(place, rule.roles)
        return rule

    def _bundled_roles(self) -> list[str]:
        for role in self.asked:
            if role not in self.bundle._fields:
                raise CollateError(
                    f"{role}= needs a key of its own, which only a mapping has: {self.bundle.__name__} "
                    f"holds {', '.join(self.bundle._fields)}.\nMake the samples dicts, as edit= can."
                )
        return list(self.bundle._fields[1:])

    def read(self, field: Field, defer: bool = False) -> Column:
        if not self.optional:
            field.require_all()
        if not field.present and not self.declares_type:
            raise CollateError(NO_TYPE)
        return read(field, self.options.dtype, self.options.shape, self.kind, defer)

    def read_to_write(self, field: Field, defer: bool = False) -> Column:
        """Read a column that will be written unedited, so that the CUDA kernel may take it."""
        if not self.optional:
            field.require_all()
        return read_for_kernel(field, self.options.dtype, self.options.shape) or self.read(field, defer)

    def collate(self, field: Field, extent: Any) -> list[Any]:
        return self.arrangement.write(self.read(field), extent)

    def compile(self, field: Field) -> CompiledStep | None:
        return self.arrangement.compile(self.read_to_write(field))


def missing_leader(option: str, key: Any, expected: str, place: Place) -> CollateError:
    found = "that field has another rule" if key in list(place.siblings) else f"the fields are {list(place.siblings)}"
    return CollateError(f"{option}={key!r} must name a sibling field with a {expected} rule, but {found}.")


def read_carried_mask(
    field: Field, lengths: Ints, rows: Iterable[int], dtype: str | None = None, real: bool = True
) -> ArrayColumn:
    """Read the mask that the samples bring for a field with these lengths. Any of `rows` that lacks one is all real.

    `real` is the mask's value on real data.
    """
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
    cells = np.full(sum(map(math.prod, shapes)), real, HOST.storage(mask.dtype))
    extra = FlatColumn(field, HOST, mask.output, mask.dtype, shapes, lacking, cells)
    return merged(mask.replace(declared=(None,) * lengths.shape[1]), extra)
