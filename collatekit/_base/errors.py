"""The one error type, the one warning type, and how they spell a field."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

Path = tuple[Any, ...]

MAX_DEPTH = 64
TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels, or it contains itself.\nFlatten it, or give it the rule Keep()."


class Attribute(str):
    """A step of a path that is an attribute's name rather than a key."""

    __slots__ = ()


class CollateError(ValueError):
    """Samples, a batch or options that cannot be handled faithfully.

    Attributes:
        path: The keys that lead to the field, such as `("inputs", "audio")`, or None.
        sample: The index of the sample at fault, or None.

    Examples:
        >>> try:
        ...     ck.collate([{"x": [1, 2]}, {"x": [3]}])
        ... except ck.CollateError as error:
        ...     print(error.path, error.sample)
        ('x',) 1
    """

    _is_overfull = False
    _is_library_limit = False

    def __init__(self, message: str, *, path: Path | None = None, sample: int | None = None) -> None:
        self._problem = message
        self._point_at(path, sample)

    def _point_at(self, path: Path | None, sample: int | None) -> None:
        """Set the field and the sample, and put them before the message."""
        self._field = spell_path(path or ())
        self.path = path and tuple(str(step) if isinstance(step, Attribute) else step for step in path)
        self._name(sample)

    def _name(self, sample: int | None) -> None:
        self.sample, where = None, []
        if sample is not None:
            self.sample = int(sample)
            where.append(f"sample {self.sample}")
        if self._field:
            where.append(f"field {self._field}")
        self.args = (f"{', '.join(where)}: {self._problem}" if where else self._problem,)


class CollateWarning(UserWarning):
    """A result that may not be the one you meant. Its text says how to state what you meant.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     batch = ck.CausalLM(0)([{"input_ids": [1, 2], "prompt_length": 2}])  # nothing to score
        >>> caught[0].category is ck.CollateWarning
        True
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)


def problem_of(error: CollateError) -> str:
    """The message without the sample and the field."""
    return error._problem  # noqa: SLF001  The class is public, and so every plain name on it would be.


def overfull(error: CollateError) -> CollateError:
    """Mark an error that names a batch's longest sample, though a batch of fewer samples might not raise it."""
    error._is_overfull = True  # noqa: SLF001
    return error


def blames_a_sample(error: CollateError) -> bool:
    """Return whether one sample is the cause, and not the batch as a whole."""
    return error.sample is not None and not error._is_overfull  # noqa: SLF001


def library_limit(error: CollateError) -> CollateError:
    """Mark an error that says what an array library cannot do, and so says nothing of how the batch is laid out."""
    error._is_library_limit = True  # noqa: SLF001
    return error


def is_library_limit(error: CollateError) -> bool:
    return error._is_library_limit  # noqa: SLF001


def locate(error: CollateError, path: Path | None) -> None:
    """Name the field in an error from a layer that does not know it."""
    if error.path is None:
        error._point_at(path, error.sample)  # noqa: SLF001


@contextlib.contextmanager
def located(path: Path | None) -> Iterator[None]:
    """`locate` for all errors of a block. Code that runs for every field catches them itself, which is cheaper."""
    try:
        yield
    except CollateError as error:
        locate(error, path)
        raise


def require_axes(count: int) -> None:
    if count > MAX_DEPTH:
        raise CollateError(f"with the batch's own axis it is {TOO_DEEP}")


def spell_path(path: Path) -> str:
    """The path as it is written behind a sample in Python."""
    return "".join(f".{step}" if isinstance(step, Attribute) else f"[{step!r}]" for step in path)


def spell_rule(path: Path, rule: str) -> str:
    """Code for a collator that gives the field at `path` this rule."""
    for step in reversed(path):
        rule = f"{{{step!r}: {rule}}}"
    return f"Collator({rule})"


def name_sample(error: CollateError, number: int) -> None:
    """Name the sample in an error from a layer that does not know it."""
    if error.sample is None:
        error._name(number)  # noqa: SLF001


def renumber(error: CollateError, numbers: Sequence[int]) -> None:
    """Make an error from collating a batch call its samples by these numbers, such as those in their source."""
    names = {f"sample {at}": f"sample {number}" for at, number in enumerate(numbers)}
    problem = re.sub(r"\bsample \d+", lambda found: names.get(found[0], found[0]), problem_of(error))
    error._problem = problem  # noqa: SLF001
    sample = error.sample
    if sample is not None and sample < len(numbers):
        sample = numbers[sample]
    error._name(sample)  # noqa: SLF001
