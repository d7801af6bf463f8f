"""A collator followed by a function of its batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._base.errors import CollateError
from .._base.options import Value
from .._tables.reading import TableRows
from .._workers.handover import hand_over
from .pickling import require_spawnable


@dataclass(frozen=True, repr=False, eq=False)
class Then(Value):
    """What `then` returns: a callable that gives `function(collator(samples))`. It has no way back."""

    collator: Any
    function: Callable[[Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise CollateError(f"then takes a function of the batch, but found {self.function!r}.")

    def __repr__(self) -> str:
        return f"{self.collator!r}.then({self.function!r})"

    def __reduce__(self) -> Any:
        from .base import BaseCollator  # whose method is the only public way to this class

        require_spawnable(self.function, "the function given to then")
        return BaseCollator.then, (self.collator, self.function)

    def __call__(self, samples: Iterable[Any], *, seed: int | None = None) -> Any:
        """Return the function's result for the batch of these samples. `seed` goes to the collator."""
        # Inside a handover the collator gives plain containers, and only the result is wrapped for the way out.
        return hand_over(partial(self._collate, seed), samples)

    def _collate(self, seed: int | None, samples: Iterable[Any]) -> Any:
        if seed is None:  # a subclass's own __call__ may take none
            return self.function(self.collator(samples))
        return self.function(self.collator(samples, seed=seed))

    def from_columns(self, columns: Any) -> Any:
        """Return the function's result for the batch of a table."""
        return self(TableRows(columns))

    def then(self, function: Callable[[Any], Any]) -> Then:
        """Return a callable that passes this one's result to another function."""
        return Then(self, function)

    @property
    def stream(self) -> Callable[..., Iterator[Any]]:
        """The collator's `stream`, where it has one, with the function applied to each batch."""
        start = self.collator.stream
        return lambda *arguments, **options: start(*arguments, **options)._then(self.function)  # noqa: SLF001
