"""What all streams share: steps for several ranks, bad samples, and a place that an interrupt cannot tear.

Every rank plans the same steps from the same samples, and collates its own share. A stream changes its `_place` by one
assignment. All else is working state, which `_rewind` makes anew from that place and the samples that are held.
"""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self
from zlib import crc32

from .._base.errors import CollateError, problem_of
from .._base.options import flag, integer, rank_among
from .._base.warn import warn
from . import state as states
from .source import START, Mark, Source

NOTHING = object()  # a step in which this rank has no batch
Numbered = tuple[int, Any]
_SAME_SOURCE = "Give it the same source, in the same order, from its start."


class _Place(NamedTuple):
    taken: int
    checksum: int  # of the sizes of all that was taken
    plan: Any  # the kind of stream's own
    gone: Collection[int]  # samples that may still be held, but are no longer needed
    dropped: frozenset[int]  # samples that stay in the plan, as the other ranks do not know that they are bad


class Stream(Iterator[Any]):
    kind: ClassVar[str]
    advice = ""  # for a batch that fails as a whole

    def __init__(self, samples: Iterable[Any], rank: int, world_size: int, source_state: bool) -> None:
        self._ranks = integer("world_size", world_size, 1)
        self._rank = rank_among(rank, self._ranks)
        self._source = Source(samples, flag("source_state", source_state))
        self._place = _Place(0, 0, None, (), frozenset())
        self._taken = self._checksum = 0
        self._first: Numbered | None = None  # the sample that all others must fit
        self._is_torn = True  # whether the working state may differ from the place

    @abstractmethod
    def _settings(self) -> dict[str, Any]: ...

    @abstractmethod
    def _digest(self, sample: Any) -> int:
        """A number for the checksum, from the sample's size."""

    @abstractmethod
    def _admit(self, numbers: Iterable[int], digests: list[int]) -> None:
        """Let these held samples wait, and add each one's digest. It raises at the first bad one."""

    @abstractmethod
    def _plan(self) -> Any:
        """A copy of the working state, as far as the held samples do not tell it."""

    @abstractmethod
    def _rewind(self, plan: Any) -> None: ...

    @abstractmethod
    def _step(self) -> Any:
        """This rank's batch of the next step. It ends with a commit."""

    @abstractmethod
    def _try(self, samples: Sequence[Numbered]) -> Any:
        """Collate these samples alone."""

    @abstractmethod
    def _save(self, plan: Any, waiting: list[int]) -> dict[str, Any]: ...

    @abstractmethod
    def _load(self, state: Mapping[str, Any]) -> tuple[Any, set[int]]:
        """The plan, and the samples that it needs."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not self._taken:
            self._source.warn_of_workers(self._rank, self._ranks)
        while True:
            if self._is_torn:
                self._taken, self._checksum, plan, gone, _ = self._place
                self._source.release(gone, self._taken)
                self._rewind(plan)
            self._is_torn = True
            batch = self._step()
            if batch is not NOTHING:
                return batch

    def _commit(self, gone: Collection[int] = (), dropped: Collection[int] = ()) -> None:
        all_dropped = self._place.dropped
        if all_dropped or dropped:
            all_dropped = all_dropped.union(dropped).difference(gone)
        self._place = _Place(self._taken, self._checksum, self._plan(), gone, all_dropped)
        self._source.release(gone, self._taken)
        self._is_torn = False

    def _take(self, count: int) -> bool:
        """Let so many more samples wait. False if the source ends first. After a bad one's error it goes on."""
        source, number, checksum, stop = self._source, self._taken, self._checksum, self._taken + count
        while number < stop and (found := source.read(number, checksum, stop - number)):
            digests: list[int] = []
            first = source.held[number]
            try:
                self._admit(range(number, number + found), digests)
            except Exception as error:
                bad = number + len(digests)
                _blame(error, bad)
                self._taken = bad + 1
                self._checksum = _summed(checksum, *digests, self._digest_or_zero(source.held[bad]))
                self._commit([bad])
                raise
            finally:
                if self._first is None and digests:
                    self._first = number, first
            number, checksum = number + found, _summed(checksum, *digests)
        self._taken, self._checksum = number, checksum
        return number >= stop

    def _digest_or_zero(self, sample: Any) -> int:
        with contextlib.suppress(Exception):  # a bad sample has its error when it is admitted
            return self._digest(sample)
        return 0

    def _drop_bad_sample(self, numbers: Iterable[int], failure: Exception) -> None:
        """For a batch that failed. If one of its samples is the cause, raise that one's error, and go on without it."""
        if self._first is not None and self._error_of([self._first]):
            self._first = None
        for number in sorted(numbers):
            own = number, self._source.held[number]
            error = self._error_of([own])
            if error is None and self._first is None:
                self._first = own
            elif error is None and self._first is not None and (error := self._error_of([self._first, own])):
                error = _as_misfit(error, number)
            if error is not None:
                _blame(error, number)
                self._commit(dropped=[number])
                raise error from error.__cause__
        failure.add_note(f"No one sample is the cause, so the stream will try this batch again. {self.advice}".strip())

    def _error_of(self, samples: Sequence[Numbered]) -> Exception | None:
        try:
            self._try(samples)
        except MemoryError:
            raise
        except Exception as error:
            return error
        return None

    def _all_settings(self) -> dict[str, Any]:
        return self._settings() | {"world_size": self._ranks, "source_state": self._source.uses_own_state}

    def state_dict(self) -> dict[str, Any]:
        """The stream's place. It holds no sample, and is plain data but for a source's own state."""
        taken, checksum, plan, gone, dropped = self._place
        self._source.release(gone, taken)
        waiting = [number for number in self._source.held if number < taken]
        return states.save(
            self.kind,
            self._all_settings(),
            taken=taken,
            checksum=checksum,
            mark=list(self._source.mark_before(min(waiting, default=taken))),
            first=self._first[0] if self._first is not None and self._first[0] < taken else None,
            dropped=sorted(dropped),
            **self._save(plan, waiting),
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved place. The stream must be new, and its source at its start."""
        states.check(state, self.kind, self._settings())
        if state["format"] == 1:
            settings = {**state["settings"], "world_size": 1, "source_state": False}
            state = {**state, "settings": settings, "mark": START, "first": None, "dropped": []}
        states.check(state, self.kind, self._all_settings())
        if self._taken:
            raise CollateError("this stream has begun.\nLoad the state into a new one, with the source at its start.")
        taken, checksum = states.count_in(state, "taken"), states.count_in(state, "checksum")
        first = None if state.get("first") is None else states.count_in(state, "first")
        with states.reading("mark"):
            number, before, own = state["mark"]
            mark = Mark(integer("", number, 0, taken), integer("", before, 0), own)
        with states.reading("dropped"):
            dropped = frozenset(states.counts(state["dropped"]))
        plan, wanted = self._load(state)
        origin = self._replay(mark, taken, wanted, first)
        if self._checksum != checksum:
            problem = f"the source's first {taken} samples are not those that the stream had taken"
            if not self._source.uses_own_state:
                raise CollateError(f"the state was saved for other lengths: {problem}.\n{_SAME_SOURCE}")
            warn(f"the source's own state is not exact: {problem}. So some may come twice, or not at all.")
            self._place = _Place(origin.number, origin.checksum, None, (), frozenset())
            return
        if not wanted <= self._source.held.keys():
            raise states.damaged("waiting")
        self._source.release(self._source.held.keys() - wanted, taken)
        self._rewind(plan)
        self._commit(dropped=dropped)

    def _replay(self, mark: Mark, taken: int, wanted: Collection[int], first: int | None) -> Mark:
        """Read the source up to `taken`, from the mark that this gives."""
        source = self._source
        origin, passed = source.go_to(mark, first)
        self._first = (first, passed[0]) if first is not None and passed else None
        self._taken, self._checksum, _ = origin
        for number in range(self._taken, taken):
            if not source.read(number, self._checksum):
                raise CollateError(
                    f"the state was saved for other lengths: the source ends before sample {number}, but the stream "
                    f"had taken {taken}.\n{_SAME_SOURCE}"
                )
            sample = source.held[number]
            self._taken, self._checksum = number + 1, _summed(self._checksum, self._digest_or_zero(sample))
            if number == first:
                self._first = number, sample
            if number not in wanted and not source.uses_own_state:  # else they are needed if that is not exact
                source.release([number], number)
        return origin


def _summed(checksum: int, *digests: int) -> int:
    return crc32(b"%d," * len(digests) % digests, checksum)


def _blame(error: Exception, number: int) -> None:
    """Name the sample in an error that does not."""
    if not isinstance(error, CollateError):
        error.add_note(f"The stream goes on without sample {number}.")
    elif error.sample is None:
        CollateError.__init__(error, problem_of(error), path=error.path, sample=number)


def _as_misfit(error: Exception, number: int) -> Exception:
    """The error of a sample beside the stream's first, which may have named the first."""
    if not isinstance(error, CollateError):
        error.add_note(f"Sample {number} does not fit the stream's first sample.")
    elif error.sample != number:
        first = "the stream's first sample" + ("" if error.sample is None else f" (sample {error.sample})")
        return CollateError(f"it does not fit {first}. There: {problem_of(error)}", path=error.path, sample=number)
    return error
