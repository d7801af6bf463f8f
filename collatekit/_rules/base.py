"""What a rule is given, in each direction, and what all array rules share."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from .._arrays.fill import kind_of_fill
from .._backends import HOST
from .._base.dtypes import name_of
from .._base.errors import CollateError, locate
from .._base.offsets import Ints
from .._base.options import integer
from .._base.value import Value
from .._columns.column import Column
from .._columns.field import Field
from .._columns.reading import merge, read
from .._views.field import Rows, plain_rows

_PENDING = object()


class Job:
    """One field on its way into a batch of `rows` rows."""

    __slots__ = ("carried", "extras", "field", "followers", "named", "plan", "rows", "rule", "siblings", "value")

    def __init__(self, field: Field, rule: Rule, rows: int) -> None:
        self.field = field
        self.rule = rule
        self.rows = rows
        self.siblings: Mapping[Any, Any] = {}
        self.followers: tuple[Rule, ...] = ()  # the rules of the siblings that name this field
        self.named = False  # whether it lies in a mapping, which can take more keys
        self.carried: Field | None = None  # the mask that the samples bring
        self.extras: dict[str, Any] = {}  # mask, lengths and so on, by role
        self.plan: Any = None  # for the siblings that follow this one
        self.value: Any = _PENDING

    def run(self) -> Any:
        if self.value is _PENDING:
            try:
                self.value = self.rule._collate(self)
            except CollateError as error:
                locate(error, self.field.path)
                raise
        return self.value

    def leader(self, key: Any, option: str, expected: type) -> Job:
        """The sibling that an option names, with its batch built."""
        other = self.siblings.get(key)
        if not isinstance(other, Job) or not isinstance(other.rule, expected):
            raise CollateError(
                f"{option}={key!r} must name a sibling field with a {expected.__name__} rule, "
                f"but the fields are {list(self.siblings)}."
            )
        other.run()
        return other


@dataclass
class Cut:
    """One field of a batch on its way back."""

    value: Any
    extras: dict[str, Any]
    leader: Any  # gives the Rows of the sibling with a key


@dataclass(frozen=True, repr=False, eq=False)
class Rule(Value):
    optional: bool = field(default=False, kw_only=True)

    _roles: ClassVar[tuple[str, ...]] = ()  # the options that add a sibling key
    _bundle: ClassVar[Any] = None  # what holds the extras where no key can be added

    def _collate(self, job: Job) -> Any:
        """The field's batch. Extras go into `job.extras`."""
        raise NotImplementedError

    def _read(self, cut: Cut) -> Rows:
        return plain_rows(cut.value)

    @property
    def _leader(self) -> Any:
        """The key of the sibling that this field follows."""
        return None

    def _keys(self, name: Any) -> dict[str, Any]:
        """The sibling keys that this rule adds to the field `name`, by role."""
        asked = ((role, getattr(self, role)) for role in self._roles)
        return {role: f"{name}_{role}" if key is True else key for role, key in asked if key}

    def _wanted(self, job: Job) -> list[str]:
        """The extras to build."""
        roles = list(self._keys(""))
        if job.named or not roles:
            return roles
        for role in roles:
            if role not in self._bundle._fields:
                raise CollateError(
                    f"{role}= needs a key of its own, which only a mapping has: {self._bundle.__name__} "
                    f"holds {', '.join(self._bundle._fields)}.\nMake the samples dicts."
                )
        return list(self._bundle._fields[1:])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ArrayRule(Rule):
    dtype: Any = None
    shape: tuple[int | None, ...] | None = None

    def __post_init__(self) -> None:
        if self.dtype is not None:
            self._set(dtype=name_of(self.dtype))
        if self.shape is not None:
            if not isinstance(self.shape, tuple | list):
                raise CollateError(f"shape must be a tuple, with None on ragged axes, but is {self.shape!r}.")
            self._set(shape=tuple(size if size is None else integer("shape", size, 0) for size in self.shape))
        if not isinstance(self._leader, Hashable):
            raise CollateError(f"like= and index_into= take one sibling's key, but found {self._leader!r}.")
        for role in self._roles:
            key = getattr(self, role)
            if not isinstance(key, bool | str) or key == "":
                slip = f" For a fixed width, write length={key!r}." if role == "lengths" else ""
                raise CollateError(f"{role} must be True, False or the name of a key, but is {key!r}.{slip}")

    def _column(self, field: Field, fill: Any, optional: bool = False) -> Column:
        if not (self.optional or optional):
            field.require_all()
        if not field.present and not optional and (self.dtype is None or self.shape is None):
            raise CollateError(
                "no sample has this field, so nothing tells its dtype and shape.\n"
                "Give its rule dtype= and shape= (None on ragged axes)."
            )
        return read(field, self.dtype, self.shape, kind_of_fill(fill))


def carried_mask(field: Field, of: Column, lengths: Ints, dtype: str | None) -> Column:
    """The mask that the samples bring for a column with these lengths. Where one brings none, all is real."""
    mask = read(field, dtype, kind="b")
    for slot, shape in zip(mask.slots, mask.shapes, strict=True):
        if tuple(shape) != tuple(lengths[slot].tolist()):
            raise field.error(
                slot,
                f"the mask has shape {tuple(shape)}, but its field needs {tuple(lengths[slot].tolist())}.\n"
                "Give it one entry for each position, or give the rule's mask another key.",
            )
    if lost := [slot for slot in mask.blanks if lengths[slot].prod()]:
        raise field.error(lost[0], f"the mask is empty, but its field needs {tuple(lengths[lost[0]].tolist())}.")
    mask.declared = (None,) * lengths.shape[1]
    lacking = sorted(set(of.slots) - set(mask.slots) - set(mask.blanks))
    ones = np.ones(int(lengths[lacking].prod(axis=1).sum()), HOST.storage(mask.dtype))
    shapes = list(map(tuple, lengths[lacking].tolist()))
    merge(mask, Column(field, HOST, mask.output, mask.dtype, shapes, lacking, flat=ones))
    return mask
