"""Batches of indices under a token budget."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

from .._base.errors import CollateError
from .._base.offsets import Ints
from .._base.options import flag, integer, optional_integer, rank_among
from .._layouts.width import normalize_width
from .bins import read_lengths
from .budget import padding_cap
from .by_length import plan_batches
from .labels import number_labels
from .schedule import Bookmark, Pass, Schedule, require_enough


class TokenBatchSampler:
    """Lists of indices of similar lengths, with rows times longest at most `max_tokens`.

    It serves as a `DataLoader`'s `batch_sampler`. In an epoch every index comes once across the ranks, and all
    ranks get the same number of batches, which is the same in every epoch.

    Args:
        lengths: Each sample's length.
        max_tokens: The budget of a batch, padding included.
        shuffle: Draw the batches anew for each epoch that `set_epoch` names. If False, the longest come first.
        seed: The same on all ranks.
        rank: This process, from 0. None gives all ranks' batches in turn, for a framework that distributes them.
        world_size: The number of processes.
        multiple_of: Count the budget at the width that a rule with this option gives.
        buckets: The same, for a rule with buckets.
        max_rows: The most samples in a batch.
        groups: A label for each sample, such as its language or its aspect ratio. A batch holds one label.
        max_padding: The greatest share of a batch that may be padding, before its width is rounded.

    Examples:
        >>> list(ck.TokenBatchSampler([8, 2, 3, 7, 2], max_tokens=16, shuffle=False))
        [[0, 3], [2, 1, 4]]
        >>> list(ck.TokenBatchSampler([8, 2, 3, 7, 2], max_tokens=16, shuffle=False, groups=list("aabba")))
        [[0, 1], [3, 2], [4]]
    """

    def __init__(
        self,
        lengths: Any,
        max_tokens: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = 0,
        world_size: int = 1,
        multiple_of: int | None = None,
        buckets: Iterable[int] | None = None,
        max_rows: int | None = None,
        groups: Any = None,
        max_padding: float | None = None,
    ) -> None:
        width = normalize_width(None, None, multiple_of, buckets)
        max_tokens, world_size = integer("max_tokens", max_tokens, 1), integer("world_size", world_size, 1)
        rank = None if rank is None else rank_among(rank, world_size)
        allowed = [size for size in width.buckets or () if size <= max_tokens]
        limit = max(allowed, default=0) if width.buckets else max_tokens - max_tokens % (width.multiple_of or 1)
        name = "max_tokens" if limit == max_tokens else "the greatest width within max_tokens"
        self._lengths = read_lengths(lengths, limit, name)
        if not len(self._lengths):
            raise CollateError("lengths is empty; expected at least one sample.")
        self._labels = None
        if groups is not None:
            self._labels = number_labels(groups, len(self._lengths))
        options: dict[str, Any] = {
            "max_tokens": max_tokens,
            "shuffle": flag("shuffle", shuffle),
            "seed": integer("seed", seed, 0),
            "world_size": world_size,
            "multiple_of": width.multiple_of,
            "buckets": width.buckets and list(width.buckets),
            "max_rows": optional_integer("max_rows", max_rows, 1),
            "lengths": _digest(self._lengths),
            "groups": _digest(self._labels),
            "max_padding": padding_cap(max_padding),
        }

        def room_at(length: int) -> int:
            return min(max_tokens // width.fit(length), options["max_rows"] or max_tokens)

        batches = plan_batches(self._lengths, self._labels, room_at, options["max_padding"])
        if not options["shuffle"]:
            batches = batches.longest_first(self._lengths)
        self._batches = require_enough(len(batches.sizes), len(self._lengths), world_size)
        self._schedule = Schedule(options, rank, batches, Bookmark())

    def __len__(self) -> int:
        return self._batches // self._schedule.stride

    def __iter__(self) -> Iterator[list[int]]:
        self._schedule.current = Pass(self._schedule)
        return self._schedule.current

    @property
    def sampler(self) -> Self:
        """Itself: accelerate and Lightning look for `set_epoch` on a batch sampler's `sampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that iterating gives. Call it on every rank, before each epoch.

        The newest iterator follows too, if it has given no batch yet.

        Examples:
            >>> sampler = ck.TokenBatchSampler([1] * 20, max_tokens=4)
            >>> first = list(sampler)
            >>> sampler.set_epoch(1)
            >>> list(sampler) == first
            False
        """
        schedule = self._schedule
        schedule.asked = integer("epoch", epoch, 0)
        if schedule.asked != schedule.start.epoch:
            schedule.start = Bookmark(schedule.asked)
            if schedule.current is None or schedule.current.has_begun:
                schedule.current = None
            else:  # Lightning makes the iterator first
                schedule.current.restart()

    def state_dict(self) -> dict[str, Any]:
        """The epoch and the batches given in it, as plain data. Ranks move in step, so it serves them all.

        Examples:
            >>> import json
            >>> sampler = ck.TokenBatchSampler([1] * 20, max_tokens=4)
            >>> batch = next(iter(sampler))
            >>> json.loads(json.dumps(sampler.state_dict())) == sampler.state_dict()
            True
        """
        return (self._schedule.current or Pass(self._schedule)).state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next iteration go on from a saved position, on any number of ranks.

        Examples:
            >>> sampler, resumed = ck.TokenBatchSampler([1] * 20, 4), ck.TokenBatchSampler([1] * 20, 4)
            >>> batches = iter(sampler)
            >>> first = next(batches)
            >>> resumed.load_state_dict(sampler.state_dict())
            >>> list(resumed) == list(batches)
            True
        """
        self._schedule.load(state)

    def __copy__(self) -> Self:
        """Return a sampler that gives what a new iteration would. A pickle resumes from the position instead."""
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), _schedule=replace(self._schedule, current=None))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = type(self).__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self.__copy__()), memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        saved = {"lengths": self._lengths.tolist(), "rank": self._schedule.rank, "state": self.state_dict()}
        if self._labels is not None:
            saved["groups"] = self._labels.tolist()
        return saved

    def __setstate__(self, saved: dict[str, Any]) -> None:
        options = saved["state"]["settings"] | {"lengths": saved["lengths"], "groups": saved.get("groups")}
        TokenBatchSampler.__init__(self, rank=saved["rank"], **options)
        self.load_state_dict(saved["state"])


def _digest(numbers: Ints | None) -> str | None:
    import hashlib  # here, since it loads OpenSSL

    return None if numbers is None else hashlib.sha256(numbers.astype("<i8").tobytes()).hexdigest()
