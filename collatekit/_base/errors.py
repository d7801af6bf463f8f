"""The one error type, and how it spells a field."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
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

    def __init__(self, message: str, *, path: Path | None = None, sample: int | None = None) -> None:
        self.sample = None if sample is None else int(sample)
        where = [] if sample is None else [f"sample {self.sample}"]
        if path:
            where.append(f"field {spell_path(path)}")
        self.path = path and tuple(str(step) if isinstance(step, Attribute) else step for step in path)
        self.args = (f"{', '.join(where)}: {message}" if where else message,)
        self._problem = message


def problem_of(error: CollateError) -> str:
    """The message without the sample and the field."""
    return error._problem  # noqa: SLF001  The class is public, and so every plain name on it would be.


def locate(error: CollateError, path: Path | None) -> None:
    """Name the field in an error from a layer that does not know it."""
    if error.path is None:
        CollateError.__init__(error, problem_of(error), path=path, sample=error.sample)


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
