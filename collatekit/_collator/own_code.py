"""What a collator does around its plan: it edits each sample before, and renames the batch's keys after."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from .._base.errors import CollateError
from .._base.options import is_key
from .._layouts.like import Follower
from .._tree import children, container_of, kind_of, rebuild
from .draws import Random

Edit = Callable[[Any, "np.random.Generator"], Any]  # quoted, since NumPy imports that module on first use
_IN_A_STREAM = 4  # the first word of a generator's seed, which keeps it apart from a call's


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class OwnCode(Random):
    """A collator's arguments `edit`, `seed`, `rank` and `rename`.

    They are no fields of the collator itself, since a subclass may use those names for attributes of its own.
    """

    edit: Edit | None = None
    rename: Mapping[Any, Any] | None = None

    _first_word = 2
    new_names: ClassVar[dict[Any, Any]]
    old_names: ClassVar[dict[Any, Any]]

    def __post_init__(self) -> None:
        self._start_draws()
        if self.edit is not None and (isinstance(self.edit, type) or not callable(self.edit)):
            raise CollateError(f"edit must be a function of a sample and a generator, but is {self.edit!r}.")
        if self.rename is not None:
            if not isinstance(self.rename, Mapping) or not all(map(is_key, self.rename.values())):
                raise CollateError(
                    f"rename must map keys to new keys, as in {{'x': 'images'}}, but is {self.rename!r}."
                )
            self._set(rename=MappingProxyType(dict(self.rename)))
        self._set(new_names=dict(self.rename or {}), old_names={})
        for old, new in self.new_names.items():
            if (first := self.old_names.setdefault(new, old)) is not old:
                raise CollateError(
                    f"rename gives both {first!r} and {old!r} the name {new!r}.\nChoose another for one."
                )

    def edit_all(self, samples: Iterable[Any], seed: int | None, may_skip: bool) -> list[Any]:
        """Return a call's samples, edited. They draw from one generator, in their order."""
        rng = self._generator(seed)
        return [self._edit_one(sample, number, rng, may_skip) for number, sample in enumerate(samples)]

    def editor(self, may_skip: bool) -> Callable[[Any, int], Any] | None:
        """Return a function that edits a sample with its number, if there is an edit. It draws as one call does."""
        if self.edit is None:
            return None
        return partial(self._edit_one, rng=self._generator(None), may_skip=may_skip)

    def edit_in_stream(self, epoch: int, sample: Any, number: int) -> Any:
        """Return a stream's sample, edited with draws that every rank and every resumed stream repeats."""
        rng = np.random.default_rng([_IN_A_STREAM, *divmod(number, 2**32), *divmod(epoch, 2**32), self.seed or 0])
        return self._edit_one(sample, number, rng, False)

    def _edit_one(self, sample: Any, number: int, rng: np.random.Generator, may_skip: bool) -> Any:
        if sample is None or self.edit is None:  # the collator skips a None, or refuses it
            return sample
        try:
            edited = self.edit(own_copy(sample), rng)
        except Exception as error:
            error.add_note(f"Raised by edit(sample, rng) for sample {number}.")
            raise
        if edited is None and not may_skip:
            raise CollateError(
                "edit returned None.\nReturn the sample. To leave it out, give a Collator skip_none=True. "
                "A text recipe or Pack has no such option: filter its samples first.",
                sample=number,
            )
        return edited

    def renamed(self, batch: Any, may_lack: Collection[Any] | None = None) -> Any:
        """Return the batch under its new names. With `may_lack`, it must have all other keys that are renamed."""
        names = self.new_names
        if not names:
            return batch
        fields = _fields_of(batch)
        if may_lack is not None and not names.keys() <= fields.keys():
            for key in names:
                if key not in fields and key not in may_lack:
                    raise CollateError(f"rename names {key!r}, but the batch's keys are {list(fields)}.")
        result = {names.get(key, key): value for key, value in fields.items()}
        for new, old in self.old_names.items():
            if new in fields and new not in names:
                raise CollateError(
                    f"rename would give {old!r} this key, which the batch has already.\nRename or Drop() that field.",
                    path=(new,),
                )
        return _like(batch, result)

    def restored(self, batch: Any) -> Any:
        """Return a renamed batch under the names that its rules know."""
        names = self.old_names
        if not names:
            return batch
        fields = _fields_of(batch)
        for old, new in self.new_names.items():
            if old in fields and old not in names:
                raise CollateError(
                    f"this collator's batches have that field as {new!r}, and its samples have this key.\n"
                    "Pass the renamed batch, and give an output another key.",
                    path=(old,),
                )
        return _like(batch, {names.get(key, key): value for key, value in fields.items()})

    def restored_like(self, like: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
        """Return `like=` with the names that the rules know."""
        return like and {self.old_names.get(key, key): self.restored_field(field) for key, field in like.items()}

    def restored_field(self, field: Any) -> Any:
        """Return a value of `like=` with the name that the rules know."""
        if isinstance(field, Follower):
            return replace(field, field=self.restored_field(field.field))
        if field in self.old_names:
            return self.old_names[field]
        if field in self.new_names:
            raise CollateError(f"like= names {field!r}, but the batch has that field as {self.new_names[field]!r}.")
        if type(field) is tuple and field:  # a path
            return self.restored_field(field[0]), *field[1:]
        return field


NO_CODE = OwnCode()  # stands in for that of a collator which has none of these arguments


def own_copy(sample: Any) -> Any:
    """Return a shallow copy of a mapping, so that an edit can set keys and leave the dataset as it is."""
    if type(sample) is dict:
        return sample.copy()
    if not isinstance(sample, Mapping):
        return sample
    if isinstance(sample, dict):  # whose method would give a plain dict
        return copy.copy(sample)
    if hasattr(sample, "copy"):
        return sample.copy()
    return dict(sample)


def _fields_of(batch: Any) -> Mapping[Any, Any]:
    if type(batch) is dict:
        return batch
    if kind_of(type(batch)) not in ("mapping", "registered") or not container_of(batch).is_mapping:
        raise CollateError(
            f"rename= needs a batch that is a mapping, but found {type(batch).__name__}.\nMake the samples dicts."
        )
    return children(batch)


def _like(batch: Any, fields: dict[Any, Any]) -> Any:
    """Return these fields in a container like the batch's."""
    if type(batch) is dict:
        return fields
    return rebuild(batch, fields)
