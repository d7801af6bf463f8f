"""How `Pack` and `CausalLM` read and collate the samples of a stream."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._backends import is_array
from .._base.errors import CollateError
from .._base.memo import Memo
from .._base.options import integer
from .._base.row_counts import row_counts
from .._base.warn import warn
from .._collator.base import BaseCollator
from .._collator.inside import own_code_of, renamed, without_own_code
from .._columns.destination import Destination
from .._columns.field import Field
from .._columns.gathering import read_arrays, refuse_unfaithful
from .._layouts.batch_array import BatchArray, host_integers
from .._planning.pieces import Packer, Plan
from .._streams.source import SampleEdit
from .media.write import is_media

_LONG = 4  # rows; a shorter sample costs less to edit again than to slice


class PackFeed:
    """Measures, slices and collates the samples of a packed stream.

    `keys` are the packed fields, and `required` those that every sample has. A sample with `media` must fit a row.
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
        epoch: int,
    ) -> None:
        counts = row_counts(recipe.rows)
        if not counts:
            raise CollateError(f"a stream needs the size of its batches.\nGive {type(recipe).__name__} rows=.")
        if len(counts) > 1:
            raise CollateError(
                f"a stream fills every batch to the same size, so it takes one number of rows, but rows is {counts}.\n"
                f"Give {type(recipe).__name__} one, such as rows={counts[-1]}."
            )
        if media and packer.wraps:
            raise CollateError(
                "strategy='wrap' would cut samples across rows.\nUse another with Media.", path=(media[0],)
            )
        self.packer, self.rows = packer, counts[0]
        self.settings: dict[str, Any] = {"fields": sorted(map(str, keys))}
        self._recipe, self._collate, self._keys, self._required, self._media = recipe, collate, keys, required, media
        self._sliced_keys = keys
        code, epoch = own_code_of(recipe), integer("epoch", epoch, 0)
        self.rename: Callable[[Any], Any] = partial(renamed, recipe)
        self.edit: SampleEdit | None = None
        if code.edit is not None:
            self.edit = partial(code.edit_in_stream, epoch)
            self.settings |= {"seed": code.seed or 0, "epoch": epoch}
        if type(recipe).__call__ is not BaseCollator.__call__:
            warn(
                f"a stream does not call {type(recipe).__name__}.__call__. "
                "Change the samples by edit=, and the batches by then."
            )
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
        if length > self.packer.capacity and self.packer.overflow == "split" and isinstance(sample, Mapping):
            for key in self._media:
                if is_media(sample.get(key)):
                    problem = "the sample is longer than a row, and has placeholders.\nUse longer rows."
                    raise CollateError(problem, path=(key,), sample=number)
        return length

    def sliceable(self, sample: Any) -> Any:
        """Return the sample with lists for its deques, which would be walked from their start for each piece."""
        if not isinstance(sample, Mapping):
            return list(sample) if isinstance(sample, deque) else sample
        lists = {key: list(sample[key]) for key in self._sliced_keys if isinstance(sample.get(key), deque)}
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
        """Return a batch of empty rows. They are taken from a batch of the sample `like`, to get its dtypes."""
        recipe = replace(self._recipe, rows=self.collate([like], None, [0])[self._required[0]].shape[0] + 1)
        return without_own_code(recipe).take(self._collate(recipe, [like], None, [0]), [-1] * self.rows)


class EditedFeed(PackFeed):
    """The feed for a recipe that edits its samples, and so must be given them whole.

    The exception is a long sample whose tokens keep their positions: its `per_token` keys are sliced first.
    `edited_length` returns a sample's length in a row, and whether its tokens keep their positions.
    """

    def __init__(
        self,
        edited_length: Callable[[Any, int], tuple[int, bool]],
        per_token: Sequence[Any],
        edits: dict[str, Any],
        *arguments: Any,
    ) -> None:
        super().__init__(*arguments)
        self._edited_length, self.settings = edited_length, self.settings | edits
        self._sliced_keys = per_token
        self._may_slice: Memo[bool] = Memo()  # by the numbers of the latest long samples

    def measure(self, sample: Any) -> tuple[int, bool]:
        return super().measure(sample)[0], False

    def length(self, sample: Any, number: int) -> int:
        length, keeps_positions = self._edited_length(sample, number)
        if length > _LONG * self.packer.capacity:
            self._may_slice.keep(number, keeps_positions)
        return self._checked(length, sample, number)

    def window(self, sample: Any, number: int, start: int, stop: int) -> tuple[Any, int]:
        if not self._may_slice.get(number):
            return sample, 0
        # One more token on each side: an added end token needs the one before it, and a shifted label the one after.
        span = slice(max(start - 1, 0), stop + 1)
        if not isinstance(sample, Mapping):
            return _sliced(sample, span, self._keys[0], number), span.start
        cut = {key: _sliced(sample[key], span, key, number) for key in self._sliced_keys if sample.get(key) is not None}
        if sample.get("prompt_length") is not None:
            prompt = host_integers([sample["prompt_length"]], "prompt_length").item()
            cut["prompt_length"] = max(min(prompt, span.stop) - span.start, 0)
        return {**sample, **cut}, span.start


def _sliced(value: Any, span: slice, key: Any, number: int) -> Any:
    if isinstance(value, Sequence) or type(value) is np.ndarray:
        return value[span]
    field = Field([value], Destination(), (key,), [number])
    refuse_unfaithful(field)
    return BatchArray(value if is_array(value) else read_arrays(field).as_parts()[0]).pieces([(span,)])[0]
