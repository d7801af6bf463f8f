"""Reading a stream's source: numbering its samples, holding those still needed, and seeking to a saved position."""

from __future__ import annotations

import copy
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import CollateError
from .._base.warn import warn
from .._columns.sources import by_index, iterate
from .._workers.handover import worker_info

_STRIDE = 64  # samples from one mark to the next
_SPARE_MARKS = 16


class Mark(NamedTuple):
    """A position from which the source can be read again."""

    number: int
    checksum: int  # of the sizes of the samples before it
    source: Any  # its own state there, if that is used


START = Mark(0, 0, None)


class _Unedited(tuple[Any]):
    """Holds a sample until it is edited, so that an interrupt cannot have it edited twice."""


SampleEdit = Callable[[Any, int], Any]  # takes a sample and its number


class Source:
    """An iterable's samples by number. `held` has those that were read and are still needed."""

    def __init__(self, samples: Any, uses_own_state: bool, edit: SampleEdit | None = None) -> None:
        self.held: dict[int, Any] = {}  # oldest first
        self._samples, self._iterator, self._process = samples, iterate(samples), os.getpid()
        self._edit = edit
        self._numbered = self._number_from(0)
        self._marks, self._most_marks = {0: START}, _SPARE_MARKS
        self._has_failed = False  # whether the last read raised
        self.uses_own_state = uses_own_state
        if uses_own_state:
            self._state_methods()

    def _number_from(self, start: int) -> Iterator[tuple[int, Any]]:
        """Return the rest of the samples with their numbers. It runs no Python code for an interrupt to end."""
        if self._edit is None:
            return enumerate(self._iterator, start)
        return enumerate(map(_Unedited, zip(self._iterator)), start)

    def edited(self, number: int) -> Any:
        """Return a held sample. The first call edits it, and raises what the edit does."""
        sample = self.held[number]
        if self._edit is not None and type(sample) is _Unedited:
            sample = self.held[number] = self._edit(sample[0], number)
        return sample

    def _state_methods(self) -> tuple[Any, Any, Any]:
        """Return the object that has the source's own state, and its methods that save and load it."""
        for holder in self._samples, self._iterator:
            for save, load in ("state_dict", "load_state_dict"), ("get_state", "set_state"):
                if hasattr(holder, save) and hasattr(holder, load):
                    return holder, getattr(holder, save), getattr(holder, load)
        raise CollateError(
            f"source_state=True needs state_dict or get_state, but a {type(self._samples).__name__} has neither.\n"
            "Leave it out, and resuming reads the source again."
        )

    def read(self, number: int, checksum: int, count: int = 1) -> int:
        """Read and hold up to `count` samples from `number` on, but none past the next mark. Return how many."""
        held, within = self.held, number % _STRIDE
        if not within and number not in self._marks:
            state = copy.deepcopy(self._state_methods()[1]()) if self.uses_own_state else None
            self._marks[number] = Mark(number, checksum, state)
        if number in held:
            return 1
        before = len(held)
        has_failed, self._has_failed = self._has_failed, True
        # One call reads and holds, so that no interrupt comes between the two.
        held.update(islice(self._numbered, count if count + within < _STRIDE else _STRIDE - within))
        self._has_failed = False
        if has_failed and len(held) == before and isinstance(self._iterator, Generator):
            warn(
                "the source is a generator, and ended when it raised, so the rest of its samples are lost. Catch the "
                "error inside it, or resume a new stream from this one's state_dict()."
            )
        return len(held) - before

    @property
    def epoch(self) -> int | None:
        """The epoch of a source that has `set_epoch`, as a streaming dataset of `datasets` does. Otherwise None."""
        has_epoch = hasattr(self._samples, "set_epoch") and type(getattr(self._samples, "epoch", None)) is int
        return self._samples.epoch if has_epoch else None

    def mark_before(self, number: int) -> Mark:
        """Return a mark far enough before this sample that the checksum from there on detects another source."""
        return self._marks[max(number - number % _STRIDE - _STRIDE, min(self._marks))]

    def release(self, gone: Iterable[int], taken: int) -> None:
        """Forget these samples, and the marks that no held sample needs."""
        held, marks = self.held, self._marks
        for number in gone:
            held.pop(number, None)
        if len(marks) >= self._most_marks:  # only now and then, since finding a dict's oldest key passes all its gaps
            needed = min(next(iter(held), taken), taken) - 2 * _STRIDE
            self._marks = {number: mark for number, mark in marks.items() if number > needed}
            self._most_marks = len(self._marks) + _SPARE_MARKS

    def go_to(self, mark: Mark, first: int | None) -> tuple[Mark, tuple[int, Any] | None]:
        """Seek to the mark if the source allows it, and return the mark that was reached.

        If the seek skips the sample numbered `first`, also return that number and sample.
        """
        samples, passed = self._samples, None
        if not mark.number or not (self.uses_own_state or _is_sequence(samples)):
            return START, None
        if first is not None and first < mark.number:
            passed = next(islice(enumerate(self._iterator), first, None), None)
        if passed is not None and self._edit is not None:
            passed = passed[0], self._edit(passed[1], passed[0])
        if self.uses_own_state:
            holder, _, load = self._state_methods()
            load(copy.deepcopy(mark.source))
            if holder is samples:
                self._iterator = iter(samples)
        else:
            self._iterator = by_index(samples, mark.number)
        self._numbered, self._marks = self._number_from(mark.number), {mark.number: mark}
        return mark, passed

    def warn_of_workers(self, rank: int, world_size: int) -> None:
        """Warn if a DataLoader's workers evidently each give the whole stream, or shard it twice."""
        info = worker_info()
        if info is None or info.num_workers == 1:
            return
        # torchrun, accelerate and Lightning set that variable.
        is_for_processes = os.environ.get("WORLD_SIZE") == str(world_size)
        divides, is_this_workers = not world_size % info.num_workers, rank % info.num_workers == info.id
        if hasattr(self._samples, "num_shards"):  # a streaming dataset of `datasets`
            if divides and is_this_workers and not is_for_processes:
                warn(
                    f"this source shares itself out among the {info.num_workers} workers. If rank and world_size count "
                    "the workers too, most samples are lost: give them as for processes alone."
                )
            return
        is_shared = any(self._samples is value for value in getattr(info.dataset, "__dict__", {}).values())
        counts_workers = divides and (is_this_workers or not is_for_processes)
        if not counts_workers and (self._process != os.getpid() or (is_shared and _is_sequence(self._samples))):
            warn(
                f"each of the {info.num_workers} workers gives all of this stream, so samples come that many times. "
                "Make it in the dataset's __iter__, with rank=rank * num_workers + worker id, and "
                "world_size=world_size * num_workers."
            )


def _is_sequence(samples: Any) -> bool:
    """Return whether this is a list, an array, or a dataset that is read by index."""
    if isinstance(samples, Sequence | np.ndarray):
        return not isinstance(samples, deque)
    return isinstance(samples, Sized) and (hasattr(samples, "__getitems__") or not isinstance(samples, Iterable))
