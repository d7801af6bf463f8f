"""A stream's samples by number: those that were read and are still needed, and the way back to a saved place."""

from __future__ import annotations

import copy
import os
import sys
from collections import deque
from collections.abc import Iterable, Sequence, Sized
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import CollateError
from .._base.warn import warn
from .._columns.field import iterate
from .._workers.handover import worker_info

_STRIDE = 64  # samples from one mark to the next
_SPARE_MARKS = 16


class Mark(NamedTuple):
    """A place from which the source can be read again."""

    number: int
    checksum: int  # of the sizes of the samples before it
    source: Any  # its own state there, if that is used


START = Mark(0, 0, None)


class Source:
    def __init__(self, samples: Iterable[Any], uses_own_state: bool) -> None:
        self.held: dict[int, Any] = {}  # oldest first
        self._samples, self._iterator, self._process = samples, iterate(samples), os.getpid()
        self._numbered = enumerate(self._iterator)
        self._marks, self._most_marks = {0: START}, _SPARE_MARKS
        self.uses_own_state = uses_own_state
        if uses_own_state:
            self._state_methods()

    def _state_methods(self) -> tuple[Any, Any, Any]:
        """What has the state, and its methods that save and load it."""
        for holder in self._samples, self._iterator:
            for save, load in ("state_dict", "load_state_dict"), ("get_state", "set_state"):
                if hasattr(holder, save) and hasattr(holder, load):
                    return holder, getattr(holder, save), getattr(holder, load)
        raise CollateError(
            f"source_state=True needs state_dict or get_state, but a {type(self._samples).__name__} has neither.\n"
            "Leave it out, and resuming reads the source again."
        )

    def read(self, number: int, checksum: int, count: int = 1) -> int:
        """Hold up to `count` samples from this one on, but none past the next mark. Gives how many there are."""
        held, within = self.held, number % _STRIDE
        if not within and number not in self._marks:
            state = copy.deepcopy(self._state_methods()[1]()) if self.uses_own_state else None
            self._marks[number] = Mark(number, checksum, state)
        if number in held:
            return 1
        before = len(held)
        # One call reads and holds, so that no interrupt comes between the two.
        held.update(islice(self._numbered, count if count + within < _STRIDE else _STRIDE - within))
        return len(held) - before

    def mark_before(self, number: int) -> Mark:
        """Far enough back that reading from it tells another source from this one."""
        return self._marks[max(number - number % _STRIDE - _STRIDE, min(self._marks))]

    def release(self, gone: Iterable[int], taken: int) -> None:
        held, marks = self.held, self._marks
        for number in gone:
            held.pop(number, None)
        if len(marks) >= self._most_marks:  # only now and then, since finding a dict's oldest key passes all its gaps
            needed = min(next(iter(held), taken), taken) - 2 * _STRIDE
            self._marks = {number: mark for number, mark in marks.items() if number > needed}
            self._most_marks = len(self._marks) + _SPARE_MARKS

    def go_to(self, mark: Mark, first: int | None) -> tuple[Mark, list[Any]]:
        """Go to the mark if the source allows it. Gives where it is now, and the sample `first` if that was passed."""
        samples: Any = self._samples
        if not mark.number or not (self.uses_own_state or _is_sequence(samples)):
            return START, []
        is_passed = first is not None and first < mark.number
        passed = list(islice(self._iterator, first, min(sys.maxsize, (first or 0) + 1))) if is_passed else []
        if self.uses_own_state:
            holder, _, load = self._state_methods()
            load(copy.deepcopy(mark.source))
            self._iterator = iter(samples) if holder is samples else self._iterator
        else:
            self._iterator = map(samples.__getitem__, range(mark.number, len(samples)))
        self._numbered, self._marks = enumerate(self._iterator, mark.number), {mark.number: mark}
        return mark, passed

    def warn_of_workers(self, rank: int, world_size: int) -> None:
        """Where it can be seen that a DataLoader's workers each give the whole stream, or that they shard it twice."""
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
    """A list, an array, or a dataset that is read by index."""
    if isinstance(samples, Sequence | np.ndarray):
        return not isinstance(samples, deque)
    return isinstance(samples, Sized) and (hasattr(samples, "__getitems__") or not isinstance(samples, Iterable))
