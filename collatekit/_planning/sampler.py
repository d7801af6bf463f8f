"""Batches of indices under a token budget."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.width import normalize_width
from .._base.errors import CollateError
from .._base.offsets import Ints, offsets_of
from .._base.options import flag, integer
from . import state as states
from .bins import longest_first, read_lengths

_KIND = "TokenBatchSampler"
_STEPS_PER_DOUBLING = 32  # samples within about 2% of each other's length trade places


class TokenBatchSampler:
    """Lists of indices of similar lengths, with rows times longest at most `max_tokens`.

    It serves as a `DataLoader`'s `batch_sampler`. In an epoch every index comes once across the ranks, and all
    ranks get the same number of batches, which is the same in every epoch.

    Args:
        lengths: Each sample's length.
        max_tokens: The budget of a batch, padding included.
        shuffle: Draw the batches anew for each epoch that `set_epoch` names. If False, the longest come first.
        seed: The same on all ranks.
        rank: This process, from 0.
        world_size: The number of processes.
        multiple_of: Count the budget at the width that a rule with this option gives.
        buckets: The same, for a rule with buckets.
        max_rows: The most samples in a batch.
    """

    def __init__(
        self,
        lengths: Any,
        max_tokens: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        multiple_of: int | None = None,
        buckets: Iterable[int] | None = None,
        max_rows: int | None = None,
    ) -> None:
        width = normalize_width(None, None, multiple_of, buckets)
        max_tokens, world_size = integer("max_tokens", max_tokens, 1), integer("world_size", world_size, 1)
        self._rank = integer("rank", rank, 0)
        if self._rank >= world_size:
            raise CollateError(f"rank must be below world_size={world_size}, but is {rank}.")
        allowed = [size for size in width.buckets or () if size <= max_tokens]
        limit = max(allowed, default=0) if width.buckets else max_tokens - max_tokens % (width.multiple_of or 1)
        name = "max_tokens" if limit == max_tokens else "the greatest width within max_tokens"
        self._lengths = read_lengths(lengths, limit, name)
        if not len(self._lengths):
            raise CollateError("lengths is empty; expected at least one sample.")
        options: dict[str, Any] = {
            "max_tokens": max_tokens,
            "shuffle": flag("shuffle", shuffle),
            "seed": integer("seed", seed, 0),
            "world_size": world_size,
            "multiple_of": width.multiple_of,
            "buckets": width.buckets and list(width.buckets),
            "max_rows": None if max_rows is None else integer("max_rows", max_rows, 1),
        }
        import hashlib  # here, since it loads OpenSSL

        options["lengths"] = hashlib.sha256(self._lengths.astype("<i8").tobytes()).hexdigest()
        order = longest_first(self._lengths)
        ordered = self._lengths[order]
        sizes, room, start = [], [], 0
        while start < len(ordered):
            room.append(min(max_tokens // width.fit(ordered.item(start)), max_rows or max_tokens))
            sizes.append(min(room[-1], len(ordered) - start))
            start += sizes[-1]
        # Samples may trade places among batches that have room for equally many, which keeps every size.
        fraction, exponent = np.frexp(ordered)
        band = exponent * _STEPS_PER_DOUBLING + (fraction * 2 * _STEPS_PER_DOUBLING).astype(np.int64)
        classes = np.cumsum((np.diff(band, prepend=0) != 0) | (np.diff(np.repeat(room, sizes), prepend=0) != 0))
        self._schedule = _Schedule(options, self._rank, order, classes, _split_evenly(sizes, world_size))

    def __len__(self) -> int:
        return int((len(self._schedule.offsets) - 1) // self._schedule.settings["world_size"])

    def __iter__(self) -> Iterator[list[int]]:
        self._schedule.current = _Pass(self._schedule)
        return self._schedule.current

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that iterating gives. Call it on every rank, before each epoch."""
        epoch = integer("epoch", epoch, 0)
        if epoch != self._schedule.epoch:
            self._schedule.go_to(epoch, 0)

    def state_dict(self) -> dict[str, Any]:
        """The epoch and the batches given in it, as plain data. Ranks move in step, so it serves them all."""
        return (self._schedule.current or _Pass(self._schedule)).state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next iteration go on from a saved place."""
        self._schedule.load(state)

    def __getstate__(self) -> dict[str, Any]:
        return {"lengths": self._lengths.tolist(), "rank": self._rank, "state": self.state_dict()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        options = {name: value for name, value in saved["state"]["settings"].items() if name != "lengths"}
        TokenBatchSampler.__init__(self, saved["lengths"], rank=saved["rank"], **options)
        self.load_state_dict(saved["state"])


@dataclass
class _Schedule:
    """A sampler's batches, and the place at which its next pass starts."""

    settings: dict[str, Any]
    rank: int
    order: Ints  # the samples, longest first
    classes: Ints  # samples of one class may trade places
    offsets: Ints  # of the batches in that order
    epoch: int = 0
    resume_at: int = 0
    current: _Pass | None = None

    def go_to(self, epoch: int, done: int) -> None:
        self.epoch, self.resume_at, self.current = epoch, done, None

    def load(self, state: Mapping[str, Any]) -> None:
        states.check(state, _KIND, self.settings)
        self.go_to(states.count_in(state, "epoch"), states.count_in(state, "done"))

    def draw(self, epoch: int) -> tuple[Ints, Ints]:
        """The indices in order, and which of the batches are this rank's."""
        order, batches = self.order, np.arange(len(self.offsets) - 1)
        if self.settings["shuffle"]:
            # A bit generator's stream is fixed across NumPy versions, so saved states keep their meaning.
            bits = np.random.PCG64([self.settings["seed"], epoch])
            order = order[np.lexsort((bits.random_raw(len(order)), self.classes))]
            batches = np.argsort(bits.random_raw(len(batches)), kind="stable")
        return order, batches[self.rank :: self.settings["world_size"]]


class _Pass(Iterator[list[int]]):
    """One epoch. It takes its place at its first batch, since loaders make iterators that they never use."""

    def __init__(self, schedule: _Schedule) -> None:
        self._schedule, self._epoch, self._done = schedule, schedule.epoch, schedule.resume_at
        self._drawn: tuple[Ints, Ints] | None = None

    def __next__(self) -> list[int]:
        schedule = self._schedule
        if self._drawn is None:
            self._drawn, schedule.resume_at = schedule.draw(self._epoch), 0
        order, batches = self._drawn
        if self._done >= len(batches):
            raise StopIteration
        batch = batches[self._done]
        self._done += 1
        return order[schedule.offsets[batch] : schedule.offsets[batch + 1]].tolist()

    def state_dict(self) -> dict[str, Any]:
        return states.save(_KIND, dict(self._schedule.settings), epoch=self._epoch, done=self._done)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._schedule.load(state)
        _Pass.__init__(self, self._schedule)
        self._schedule.current = self


def _split_evenly(sizes: list[int], ranks: int) -> Ints:
    """The batches' offsets, with the largest halved until their number divides among the ranks."""
    offsets, more = offsets_of(np.array(sizes)).tolist(), -len(sizes) % ranks
    if len(sizes) + more > offsets[-1]:
        raise CollateError(
            f"{offsets[-1]} samples are too few: they need {len(sizes)} batches, and {ranks} ranks need "
            f"{len(sizes) + more} to get equally many.\nUse fewer ranks, more samples or a larger max_tokens."
        )
    heap = sorted((-size, start) for size, start in zip(sizes, offsets, strict=False))
    for _ in range(more):
        size, start = heapq.heappop(heap)
        half = -size // 2
        heapq.heappush(heap, (-half, start))
        heapq.heappush(heap, (size + half, start + half))
        offsets.append(start + half)
    return np.sort(offsets)
