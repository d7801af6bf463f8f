"""What the collator, the text recipes and Pack have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .._backends import normalize_destination
from .._base.errors import CollateError, Path
from .._base.options import integer
from .._base.value import Value
from .._batches.parts import choose_groups, place
from .._columns.field import Destination, Field
from .._workers.handover import hand_over
from .tables import read_columns, rows_of


class Cuttable(Protocol):
    """A batch, opened. `count` is the number of units that a split deals out."""

    count: int

    def samples(self) -> list[Any]: ...

    def part(self, rows: Sequence[int], trim: bool) -> Any: ...

    def real(self) -> dict[Path, Any]:
        """For each field whose padding is known, a bool array on the host, rows first, that is False on it."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Batcher(Value):
    backend: Any = None
    device: Any = None
    rows: int | None = None

    def __post_init__(self) -> None:
        backend, device = normalize_destination(self.backend, self.device)
        self._set(backend=backend, device=device, rows=None if self.rows is None else integer("rows", self.rows, 1))
        Field([], Destination()).spend(8 * (self.rows or 0), None)  # the plan alone takes this

    def _collate(self, samples: Any) -> Any:
        raise NotImplementedError

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> Cuttable:
        raise NotImplementedError

    def __call__(self, samples: Iterable[Any]) -> Any:
        """The batch of these samples."""
        return hand_over(self._collate, samples)

    def from_columns(self, columns: Any) -> Any:
        """The batch of a mapping of columns, or of a DataFrame."""
        return self(rows_of(read_columns(columns)))

    def unbatch(self, batch: Any, *, like: Mapping[Any, Any] | None = None) -> list[Any]:
        """The samples of a batch, without their padding and without the keys that rules add.

        Args:
            batch: What this collator made. Keys that it does not know are cut by row.
            like: For model outputs in the batch, the field that each is laid out like, to be trimmed with it:
                `{"logits": "input_ids"}`. An output that is wider loses only the left padding.
        """
        return self._open(batch, _checked(like)).samples()

    def split(
        self,
        batch: Any,
        parts: int | None = None,
        *,
        size: int | None = None,
        groups: Iterable[Iterable[int]] | None = None,
        even: bool = False,
        trim: bool = False,
        like: Mapping[Any, Any] | None = None,
        devices: Sequence[Any] | None = None,
    ) -> list[Any]:
        """Cut a batch into smaller ones, which hold each row once.

        Args:
            batch: What this collator made.
            parts: The number of parts. They are balanced, contiguous and never empty, so there are at most B.
            size: The rows of each part; the last may have fewer.
            groups: The rows of each part, listed.
            even: Refuse parts of unequal size.
            trim: Narrow each part to the width that its rule would give those samples.
            like: As for `unbatch`.
            devices: One device for each part, which is placed on it.
        """
        opened = self._open(batch, _checked(like))
        cut = [opened.part(rows, trim) for rows in choose_groups(opened.count, parts, size, groups, even, devices)]
        return cut if devices is None else list(map(place, cut, devices))


def _checked(like: Any) -> Mapping[Any, Any] | None:
    if not isinstance(like, Mapping | None):
        raise CollateError(f"like must map each output to a field, as in {{'logits': 'input_ids'}}, but is {like!r}.")
    return like
