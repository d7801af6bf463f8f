"""What one call works with: where its batch goes, and one field's values."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from types import NoneType
from typing import Any

from .._backends import HOST, Backend, backend_named, library_of
from .._base.errors import MAX_DEPTH, CollateError, Path, spell_rule
from .._tree import kind_of

MAX_BYTES = 16 << 30
EMPTY_BATCH = "the batch is empty; expected at least one sample."
_LEAST_FOR_READING = 64 << 20


class Destination:
    """The library and device of one batch, and the memory that it may still take."""

    __slots__ = ("_device", "_left", "_max_bytes", "_named", "default", "spell")

    def __init__(self, backend: Any = None, device: Any = None, max_bytes: int = MAX_BYTES) -> None:
        self._named = None if backend is None else backend_named(backend)
        self._device = device
        self._max_bytes = self._left = max_bytes
        self.default = self._named or HOST  # where Python numbers go
        self.spell = spell_rule  # how errors write a rule that they suggest

    def follow(self, fields: Iterable[Field]) -> None:
        """Send Python numbers after the first of these fields that is not NumPy."""
        for field in fields:
            array = field.foreign_array()
            if array is not None:
                library = library_of(array)
                if self._named is None or self._named.name == library.name:
                    self.default = library.locate([array]) or library
                    return

    def output(self, source: Backend | None = None) -> Backend:
        """Where the batch of arrays from `source`, or of Python numbers, belongs."""
        named, device = self._named, self._device
        if source is None or (source is HOST and device is not None) or (named and named.name != source.name):
            source = self.default
        return source if device is None else source.at(device)

    def take(self, nbytes: int) -> bool:
        """Count memory against `max_bytes`, if that much is left."""
        if nbytes > self._left:
            return False
        self._left -= nbytes
        return True

    @property
    def names_library(self) -> bool:
        return self._named is not None


class Field:
    """One value for each sample, None where it is absent."""

    __slots__ = ("destination", "numbers", "path", "present", "scanned", "slots", "types", "values")

    def __init__(
        self,
        values: Sequence[Any],
        destination: Destination,
        path: Path | None = None,
        numbers: Sequence[int] | None = None,
    ) -> None:
        self.values = self.present = values
        self.destination = destination
        self.path = path  # None in the array functions
        self.numbers = numbers  # each value's index among the user's samples, where some were left out
        self.scanned: Any = None  # its Python numbers, once they have been read
        self.slots: Sequence[int] = range(len(values))
        self.types = set(map(type, values))
        if NoneType in self.types:
            self.types.remove(NoneType)
            self.slots = [slot for slot, value in enumerate(values) if value is not None]
            self.present = [values[slot] for slot in self.slots]

    def with_values(self, values: Sequence[Any], numbers: Sequence[int] | None = None) -> Field:
        return Field(values, self.destination, self.path, numbers or self.numbers)

    def number(self, slot: int) -> int:
        return int(slot) if self.numbers is None else self.numbers[slot]

    def error(self, slot: int | None, message: str) -> CollateError:
        return CollateError(message, path=self.path, sample=None if slot is None else self.number(slot))

    def fix(self, rule: str, function: str) -> str:
        """The code to suggest: a collator with this rule, or the array function."""
        return function if self.path is None else self.destination.spell(self.path, rule)

    def require_all(self) -> None:
        if len(self.present) < len(self.values):
            slot = next(slot for slot, value in enumerate(self.values) if value is None)
            fix = "Give the field a rule with optional=True, or use Keep()."
            if not self.path:
                fix = "Leave it out" + ("." if self.path is None else ", as skip_none=True does.")
            raise self.error(slot, f"found None, but expected data.\n{fix}")

    def foreign_array(self) -> Any:
        """The first array of another library than NumPy, looking into lists of arrays too."""
        if self.types <= {int, float, bool, str, HOST.xp.ndarray}:
            return None
        for value in self.present:
            for _ in range(MAX_DEPTH):
                if type(value) not in (list, tuple) or not value:
                    break
                value = value[0]
            if kind_of(type(value)) == "array" and library_of(value) is not HOST:
                return value
        return None

    def fits(self, nbytes: int) -> bool:
        return nbytes <= self.destination._left

    def spend(self, nbytes: int, largest: int | None) -> None:
        """Count an array of the batch against `max_bytes`, before it is allocated."""
        if not self.destination.take(nbytes):
            raise self.too_large(nbytes, largest)

    def may_read(self, nbytes: int) -> bool:
        """Whether a working copy is affordable. It may exceed a small batch, since it precedes truncation."""
        return nbytes <= _LEAST_FOR_READING or nbytes <= self.destination._max_bytes

    def too_large(self, nbytes: int, largest: int | None) -> CollateError:
        total = self.destination._max_bytes - self.destination._left + nbytes
        blame = "" if largest is None else "this is the longest sample, and "
        return self.error(
            largest,
            f"{blame}the batch would take {total:,} bytes, but max_bytes is {self.destination._max_bytes:,}.\n"
            "Cut long samples with max_length= and truncate=, use fewer samples, or raise max_bytes if it is offered.",
        )


def iterate(samples: Any) -> Iterator[Any]:
    """Text, sets and mappings iterate too, but not over samples in an order."""
    if not isinstance(samples, str | bytes | set) and not hasattr(samples, "keys"):
        with contextlib.suppress(TypeError):
            return iter(samples)
    columns = "\nFor a mapping of columns, a collator has from_columns." if hasattr(samples, "keys") else ""
    raise CollateError(f"expected a list of samples, but found {type(samples).__name__}.{columns}")


def as_samples(samples: Any) -> Sequence[Any]:
    samples = samples if type(samples) is list else list(iterate(samples))
    if not samples:
        raise CollateError(EMPTY_BATCH)
    return samples
