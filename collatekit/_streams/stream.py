"""The base of all streams: steps that several ranks share, skipping bad samples, and saving and resuming.

Every rank plans the same steps from the same samples, and collates its own share. A stream's `_position` is replaced in
one assignment, so that Ctrl-C leaves it consistent. All else is working state, which `_rewind` rebuilds from that
position and the samples that are held.
"""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any, ClassVar, NamedTuple
from zlib import crc32

from .._base.errors import CollateError, name_sample, problem_of
from .._base.options import flag, integer, optional_integer, rank_among
from .._base.warn import warn
from .._planning import state as states
from .source import START, Mark, SampleEdit, Source

NOTHING = object()  # a step in which this rank has no batch
_MOST_TRIED = 8
Numbered = tuple[int, Any]
_SAME_SOURCE = "Give it the same source, in the same order, from its start."


class _Position(NamedTuple):
    taken: int
    checksum: int  # of the sizes of all that was taken
    plan: Any  # what the subclass's `_plan` returned
    gone: Collection[int]  # samples that may still be held, but are no longer needed
    dropped: frozenset[int]  # samples that stay in the plan, as the other ranks do not know that they are bad


class Stream(Iterator[Any]):
    """An iterator of batches that can save its position, and goes on after a bad sample's error."""

    kind: ClassVar[str]
    advice = ""  # for a batch that fails as a whole

    def __init__(
        self, samples: Iterable[Any], rank: int, world_size: int, source_state: bool, edit: SampleEdit | None = None
    ) -> None:
        self._ranks = integer("world_size", world_size, 1)
        self._rank = rank_among(rank, self._ranks)
        self._source = Source(samples, flag("source_state", source_state), edit)
        self._position = _Position(0, 0, None, (), frozenset())
        self._taken = self._checksum = 0
        self._first: Numbered | None = None  # the sample that all others must fit
        self._needs_rewind = True  # whether the working state may differ from the position
        self._is_half_loaded = False

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """Return the options that a saved state must agree with."""

    @abstractmethod
    def _digest(self, sample: Any) -> int:
        """Return a number for the checksum, from the sample's size."""

    @abstractmethod
    def _admit(self, numbers: Iterable[int], digests: list[int]) -> None:
        """Add these held samples to the waiting ones, and their digests to `digests`. Raise at the first bad one."""

    @abstractmethod
    def _plan(self) -> Any:
        """Return a copy of the part of the working state that cannot be rebuilt from the held samples."""

    @abstractmethod
    def _rewind(self, plan: Any) -> None:
        """Rebuild the working state from a result of `_plan`, or from None at the start."""

    @abstractmethod
    def _step(self) -> Any:
        """Return this rank's batch of the next step, or `NOTHING`. Call `_commit` last."""

    @abstractmethod
    def _collate_alone(self, samples: Sequence[Numbered]) -> Any:
        """Collate only these samples, to find out whether they raise."""

    @abstractmethod
    def _save(self, plan: Any, waiting: list[int]) -> dict[str, Any]:
        """Return the plan as entries of a saved state."""

    @abstractmethod
    def _load(self, state: Mapping[str, Any]) -> tuple[Any, set[int]]:
        """Return a saved state's plan, and the numbers of the samples that it needs."""

    def __next__(self) -> Any:
        self._refuse_if_half_loaded()
        if not self._taken:
            self._source.warn_of_workers(self._rank, self._ranks)
        while True:
            if self._needs_rewind:
                self._taken, self._checksum, plan, gone, _ = self._position
                self._source.release(gone, self._taken)
                self._rewind(plan)
            self._needs_rewind = True
            batch = self._step()
            if batch is not NOTHING:
                return batch

    def _refuse_if_half_loaded(self) -> None:
        if self._is_half_loaded:
            raise CollateError("loading a state failed after it had read from the source.\nLoad it into a new stream.")

    def _commit(self, gone: Collection[int] = (), dropped: Collection[int] = ()) -> None:
        """Make the working state the new position. `gone` samples are done with, and `dropped` ones are bad."""
        all_dropped = self._position.dropped
        if all_dropped or dropped:
            all_dropped = all_dropped.union(dropped).difference(gone)
        self._position = _Position(self._taken, self._checksum, self._plan(), gone, all_dropped)
        self._source.release(gone, self._taken)
        self._needs_rewind = False

    def _take(self, count: int) -> bool:
        """Admit `count` more samples. Return False if the source ends first. A bad sample raises, and is skipped."""
        source, number, checksum, stop = self._source, self._taken, self._checksum, self._taken + count
        while number < stop and (found := source.read(number, checksum, stop - number)):
            digests: list[int] = []
            first = source.held[number]
            try:
                self._admit(range(number, number + found), digests)
            except Exception as error:
                bad = number + len(digests)
                _name_bad_sample(error, bad)
                self._taken = bad + 1
                self._checksum = _extend_checksum(checksum, *digests, self._digest_or_zero(source.held[bad]))
                self._commit([bad])
                raise
            finally:
                if self._first is None and digests:
                    self._first = number, source.held.get(number, first)
            number, checksum = number + found, _extend_checksum(checksum, *digests)
        self._taken, self._checksum = number, checksum
        return number >= stop

    def _digest_or_zero(self, sample: Any) -> int:
        with contextlib.suppress(Exception):  # a bad sample has its error when it is admitted
            return self._digest(sample)
        return 0

    def _drop_bad_sample(self, numbers: Iterable[int], failure: Exception) -> None:
        """Look for the sample that made a batch fail. If there is one, drop it and raise its error."""
        if self._first is not None and self._error_of([self._first]):
            self._first = self._typical_sample()
        for number in sorted(numbers):
            own = number, self._source.held[number]
            error = self._error_of([own])
            if error is None and self._first is None:
                self._first = own
            elif error is None and self._first is not None and (error := self._error_of([self._first, own])):
                error = _as_misfit(error, number)
            if error is not None:
                _name_bad_sample(error, number)
                self._commit(dropped=[number])
                raise error from error.__cause__
        failure.add_note(f"No one sample is the cause, so the stream will try this batch again. {self.advice}".strip())

    def _typical_sample(self) -> Numbered | None:
        """Return a waiting sample that fits the next one, to stand in for a first sample that is bad."""
        oldest = [each for each in islice(self._source.held.items(), _MOST_TRIED) if each[0] < self._taken]
        return next((pair[0] for pair in pairwise(oldest) if self._error_of(pair) is None), None)

    def _error_of(self, samples: Sequence[Numbered]) -> Exception | None:
        try:
            self._collate_alone(samples)
        except MemoryError:
            raise
        except Exception as error:
            return error
        return None

    def _all_settings(self) -> dict[str, Any]:
        return self._settings() | {"world_size": self._ranks, "source_state": self._source.uses_own_state}

    def state_dict(self) -> dict[str, Any]:
        """Return the stream's position. It holds no sample, and is plain data but for a source's own state."""
        taken, checksum, plan, gone, dropped = self._position
        self._source.release(gone, taken)
        waiting = [number for number in self._source.held if number < taken]
        epoch = self._source.epoch
        return states.save(
            self.kind,
            self._all_settings(),
            taken=taken,
            checksum=checksum,
            mark=list(self._source.mark_before(min(waiting, default=taken))),
            first=self._first[0] if self._first is not None and self._first[0] < taken else None,
            dropped=sorted(dropped),
            **self._save(plan, waiting),
            **({} if epoch is None else {"source_epoch": epoch}),
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position. The stream must be new, and its source at its start."""
        states.check(state, self.kind, self._settings())
        if state["format"] == 1:
            settings = {**state["settings"], "world_size": 1, "source_state": False}
            state = {**state, "settings": settings, "mark": START, "first": None, "dropped": []}
        states.check(state, self.kind, self._all_settings())
        self._refuse_if_half_loaded()
        if self._taken:
            raise CollateError("this stream has begun.\nLoad the state into a new one, with the source at its start.")
        taken, checksum = states.count_in(state, "taken"), states.count_in(state, "checksum")
        with states.reading("first"):
            first = optional_integer("", state.get("first"), 0)
        with states.reading("mark"):
            number, before, own = state["mark"]
            mark = Mark(integer("", number, 0, taken), integer("", before, 0), own)
        with states.reading("dropped"):
            dropped = frozenset(states.counts(state["dropped"]))
        plan, wanted = self._load(state)
        self._is_half_loaded = True
        origin = self._replay(mark, taken, wanted, first)
        self._warn_of_another_epoch(state, mark)
        if self._checksum != checksum:
            problem = f"the source's first {taken} samples are not those that the stream had taken"
            if not self._source.uses_own_state:
                raise CollateError(f"the state was saved for other lengths: {problem}.\n{_SAME_SOURCE}")
            warn(f"the source's own state is not exact: {problem}. So some may come twice, or not at all.")
            self._position = _Position(origin.number, origin.checksum, None, (), frozenset())
        elif not wanted <= self._source.held.keys():
            raise states.damaged("waiting")
        else:
            self._source.release(self._source.held.keys() - wanted, taken)
            self._rewind(plan)
            self._commit(dropped=dropped)
        self._is_half_loaded = False

    def _warn_of_another_epoch(self, state: Mapping[str, Any], mark: Mark) -> None:
        """Warn if the source's epoch is not the saved one. The checksum misses that if all lengths are equal."""
        saved = state.get("source_epoch", mark.source.get("epoch") if isinstance(mark.source, Mapping) else None)
        epoch = self._source.epoch
        if epoch is not None and type(saved) is int and saved != epoch:
            warn(
                f"the state was saved in the source's epoch {saved}, but that is in epoch {epoch}, so the stream may "
                f"go on from another sample. Call the source's set_epoch({saved}) first."
            )

    def _replay(self, mark: Mark, taken: int, wanted: Collection[int], first: int | None) -> Mark:
        """Read the source again up to `taken`, holding the `wanted` samples. Return the mark that it began at."""
        source = self._source
        origin, self._first = source.go_to(mark, first)
        self._taken, self._checksum, _ = origin
        for number in range(self._taken, taken):
            if not source.read(number, self._checksum):
                raise CollateError(
                    f"the state was saved for other lengths: the source ends before sample {number}, but the stream "
                    f"had taken {taken}.\n{_SAME_SOURCE}"
                )
            with contextlib.suppress(Exception):  # the stream had skipped that sample
                source.edited(number)
            sample = source.held[number]
            self._taken, self._checksum = number + 1, _extend_checksum(self._checksum, self._digest_or_zero(sample))
            if number == first:
                self._first = number, sample
            if number not in wanted and not source.uses_own_state:  # else they are needed if that is not exact
                source.release([number], number)
        return origin


def _extend_checksum(checksum: int, *digests: int) -> int:
    return crc32(b"%d," * len(digests) % digests, checksum)


def _name_bad_sample(error: Exception, number: int) -> None:
    """Add the sample's number to an error that lacks it."""
    if isinstance(error, CollateError):
        name_sample(error, number)
    else:
        error.add_note(f"The stream goes on without sample {number}.")


def _as_misfit(error: Exception, number: int) -> Exception:
    """Reword an error from collating a sample with the stream's first, so that it names the later sample."""
    if not isinstance(error, CollateError):
        error.add_note(f"Sample {number} does not fit the stream's first sample.")
    elif error.sample != number:
        first = "the stream's first sample" + ("" if error.sample is None else f" (sample {error.sample})")
        return CollateError(f"it does not fit {first}. There: {problem_of(error)}", path=error.path, sample=number)
    return error
