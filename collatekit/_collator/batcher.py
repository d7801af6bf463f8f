"""What the collator, the text recipes and Pack have in common."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._backends import normalize_destination
from .._backends.compiler import uncompiled
from .._base.errors import CollateError
from .._base.options import flag, integer
from .._base.value import Value
from .._batches.compiled import CompiledViews
from .._batches.parts import choose_groups, listed, place
from .._batches.view import BatchView
from .._columns.destination import require_affordable
from .._tables.reading import TableRows
from .._workers.handover import hand_over


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Batcher(Value):
    backend: Any = None
    device: Any = None
    rows: int | None = None
    _views: ClassVar[CompiledViews]

    def __post_init__(self) -> None:
        self._check_flags()
        backend, device = normalize_destination(self.backend, self.device)
        self._set(backend=backend, device=device, rows=None if self.rows is None else integer("rows", self.rows, 1))
        self._set(_views=CompiledViews())
        require_affordable(8 * (self.rows or 0))  # even a batch with no data has a length for each row

    def _collate(self, samples: Any) -> Any:
        raise NotImplementedError

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        raise NotImplementedError

    def __call__(self, samples: Iterable[Any]) -> Any:
        """The batch of these samples."""
        return hand_over(self._collate, samples)

    def from_columns(self, columns: Any) -> Any:
        """The batch of an Arrow table or record batch, a pandas or polars frame, or a mapping of columns.

        Numbers, lists of them and tensors go from the table's buffers to the batch, with no Python object for a row.
        """
        return self(TableRows(columns))

    @uncompiled
    def unbatch(self, batch: Any, *, like: Mapping[Any, Any] | None = None) -> list[Any]:
        """The samples of a batch, without their padding and without the keys that rules add.

        Args:
            batch: What this collator made. Keys that it does not know are cut by row.
            like: For model outputs in the batch, the field that each is laid out like, to be trimmed with it:
                `{"logits": "input_ids"}`. An output that is wider loses only the left padding.
        """
        samples = self._views.unbatch(batch, _checked(like))
        if samples is None:
            view = self._open(batch, like)
            samples = view.unbatch()
            self._views.offer(view, batch, like)
        return samples

    @uncompiled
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
        view, trim = self._open(batch, _checked(like)), flag("trim", trim)
        groups, devices = listed("groups", groups), listed("devices", devices)
        cut = [
            view.take(rows, trim)
            for rows in choose_groups(view.count, parts, size, groups, flag("even", even), devices)
        ]
        return cut if devices is None else list(map(place, cut, devices))


def view_of(batch: Any, batcher: Batcher) -> BatchView:
    """A batch read back by what made it."""
    return batcher._open(batch, None)  # noqa: SLF001  The class is public, and so every plain name on it would be.


def _checked(like: Any) -> Mapping[Any, Any] | None:
    if like is not None and not (isinstance(like, Mapping) and all(isinstance(key, Hashable) for key in like.values())):
        raise CollateError(f"like must map each output to a field, as in {{'logits': 'input_ids'}}, but is {like!r}.")
    return like
