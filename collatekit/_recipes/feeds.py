"""How `Pack` and `CausalLM` read and collate the samples of a stream."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray
from .._base.errors import CollateError
from .._columns.destination import Destination
from .._columns.field import Field
from .._columns.gathering import read_arrays, refuse_unfaithful
from .._planning.pieces import Packer, Plan
from .._tree import is_array
from .media import is_media


class PackFeed:
    """`keys` are the packed fields, and those that are `required` lead. A sample with `media` must fit a row.

    `collate` takes a recipe like this one, samples, their plan, and their numbers.
    """

    def __init__(
        self,
        recipe: Any,
        packer: Packer,
        collate: Callable[[Any, list[Any], Plan | None, list[int]], Any],
        keys: Sequence[Any],
        required: Sequence[Any],
        media: Sequence[Any],
    ) -> None:
        if recipe.rows is None:
            raise CollateError(f"a stream needs the size of its batches.\nGive {type(recipe).__name__} rows=.")
        if media and packer.wraps:
            raise CollateError(
                "strategy='wrap' would cut samples across rows.\nUse another with Media.", path=(media[0],)
            )
        self.packer, self.rows, self.settings = packer, recipe.rows, {"fields": sorted(map(str, keys))}
        self._recipe, self._collate, self._keys, self._required, self._media = recipe, collate, keys, required, media
        self._unbounded = replace(recipe, rows=None)

    def _lengths(self, sample: Any) -> dict[Any, int]:
        fields = sample if isinstance(sample, Mapping) else {self._keys[0]: sample}
        found: dict[Any, Any] = {key: fields.get(key) for key in self._keys}
        return {
            key: value.shape[0] if is_array(value) else len(value)
            for key, value in found.items()
            if (value.ndim if is_array(value) else isinstance(value, Sized))
        }

    def measure(self, sample: Any) -> tuple[int, bool]:
        if type(sample) is dict and len(self._keys) == 1:
            value = sample.get(self._keys[0])
            if (type(value) is np.ndarray and value.ndim) or type(value) is list:
                return len(value), True
        lengths = self._lengths(sample)
        return max(lengths.values(), default=0), self._agree(lengths)

    def _agree(self, lengths: Mapping[Any, int]) -> bool:
        return len(set(lengths.values())) == 1 and all(key in lengths for key in self._required)

    def length(self, sample: Any, number: int) -> int:
        lengths = self._lengths(sample)
        if not self._agree(lengths):
            self.collate([sample], None, [number])  # raises, as for any batch
        return self._checked(max(lengths.values(), default=0), sample, number)

    def _checked(self, length: int, sample: Any, number: int) -> int:
        self.packer.check_length(length, Field([sample], Destination(), (self._required[0],), [number]), 0)
        for key in self._media if length > self.packer.capacity and isinstance(sample, Mapping) else ():
            if self.packer.overflow == "split" and is_media(sample.get(key)):
                problem = "the sample is longer than a row, and has placeholders.\nUse longer rows."
                raise CollateError(problem, path=(key,), sample=number)
        return length

    def sliceable(self, sample: Any) -> Any:
        """The sample with lists for its deques, which would be walked from their start for each piece."""
        if not isinstance(sample, Mapping):
            return list(sample) if isinstance(sample, deque) else sample
        lists = {key: list(sample[key]) for key in self._keys if isinstance(sample.get(key), deque)}
        return {**sample, **lists} if lists else sample

    def window(self, sample: Any, number: int, start: int, stop: int) -> tuple[Any, int]:
        span = slice(start, stop)
        if span == slice(0, self.measure(sample)[0]) or (self._media and self.packer.overflow == "truncate"):
            return sample, 0  # the batch must see what truncation cuts from a sample with media
        if not isinstance(sample, Mapping):
            return _sliced(sample, span, self._keys[0], number), start
        cut = {key: _sliced(sample[key], span, key, number) for key in self._lengths(sample)}
        return {**sample, **cut}, start

    def collate(self, samples: list[Any], plan: Plan | None, numbers: list[int]) -> Any:
        return self._collate(self._recipe if plan else self._unbounded, samples, plan, numbers)

    def empty_batch(self, like: Any) -> Any:
        """Copies of the empty row behind a sample, so that all fields have their dtypes."""
        recipe = replace(self._recipe, rows=self.collate([like], None, [0])[self._required[0]].shape[0] + 1)
        return recipe.take(self._collate(recipe, [like], None, [0]), [-1] * self.rows)


class EditedFeed(PackFeed):
    """For a recipe that edits its samples. Only the recipe knows what becomes of one, so it gets them whole."""

    def __init__(self, edited_length: Callable[[Any, int], int], edits: dict[str, Any], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._edited_length, self.settings = edited_length, self.settings | edits

    def measure(self, sample: Any) -> tuple[int, bool]:
        return super().measure(sample)[0], False

    def length(self, sample: Any, number: int) -> int:
        return self._checked(self._edited_length(sample, number), sample, number)

    def window(self, sample: Any, number: int, start: int, stop: int) -> tuple[Any, int]:
        return sample, 0


def _sliced(value: Any, span: slice, key: Any, number: int) -> Any:
    if isinstance(value, Sequence) or type(value) is np.ndarray:
        return value[span]
    field = Field([value], Destination(), (key,), [number])
    refuse_unfaithful(field)
    return BatchArray(value if is_array(value) else read_arrays(field).as_parts()[0]).pieces([(span,)])[0]
