"""What the collator, the text recipes and Pack have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._backends import BackendName, normalize_destination
from .._backends.compiler import uncompiled
from .._base.errors import CollateError
from .._base.options import flag, integer, is_iterable, is_key
from .._base.value import Value
from .._batches.compiling import CompiledViews
from .._batches.parts import choose_groups, listed, order_of, place
from .._batches.rows import choose_rows
from .._batches.view import BatchView
from .._columns.destination import require_affordable
from .._tables.reading import TableRows
from .._tree import is_array, kind_of
from .._views.record import join_member
from .._workers.handover import hand_over


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Batcher(Value):
    backend: BackendName | None = None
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

        Examples:
            >>> ck.Collator({"ids": ck.Pad(0)}).from_columns({"ids": [[5, 6], [7]]})["ids"].tolist()
            [[5, 6], [7, 0]]
        """
        return self(TableRows(columns))

    @uncompiled
    def unbatch(self, batch: Any, *, like: Mapping[Any, Any] | None = None) -> list[Any]:
        """The samples of a batch, without their padding and without the keys that rules add.

        Args:
            batch: What this collator made. Keys that it does not know are cut by row.
            like: For model outputs in the batch, the field that each is laid out like, to be trimmed with it:
                `{"logits": "input_ids"}`. Generated text, which is wider, loses only the left padding. An output
                with other axes or lengths has a [`Like`][collatekit.Like].

        Examples:
            >>> collator = ck.Collator({"ids": ck.Pad(mask=True)})
            >>> collator.unbatch(collator([{"ids": [5, 6]}, {"ids": [7]}]))
            [{'ids': array([5, 6])}, {'ids': array([7])}]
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

        Examples:
            >>> collator = ck.Collator({"ids": ck.Pad(mask=True)})
            >>> parts = collator.split(collator([{"ids": [5, 6]}, {"ids": [7]}]), 2, trim=True)
            >>> [part["ids"].tolist() for part in parts]
            [[[5, 6]], [[7]]]
        """
        view, trim = self._open(batch, _checked(like)), flag("trim", trim)
        groups, devices = listed("groups", groups), listed("devices", devices)
        cut = [
            view.take(rows, trim)
            for rows in choose_groups(view.require_rows(), parts, size, groups, flag("even", even), devices)
        ]
        return cut if devices is None else list(map(place, cut, devices))

    @uncompiled
    def take(self, batch: Any, rows: Any, *, trim: bool = False, like: Mapping[Any, Any] | None = None) -> Any:
        """A batch of some rows of another. It counts what `split` does: samples, pairs, documents or packed rows.

        Args:
            batch: What this collator made.
            rows: Indices in any order and with repeats, a slice, or a bool mask.
            trim: Narrow the result to the width that its rule would give those samples.
            like: As for `unbatch`.

        Examples:
            >>> collator = ck.Collator({"ids": ck.Pad(mask=True)})
            >>> collator.take(collator([{"ids": [5, 6]}, {"ids": [7]}]), [1, 1])["ids"].tolist()
            [[7, 0], [7, 0]]
        """
        trim = flag("trim", trim)
        taken = None if trim else self._views.take(batch, rows, _checked(like))
        if taken is None:
            view = self._open(batch, _checked(like))
            chosen = choose_rows(rows, view.require_rows())
            taken = view.take(chosen if isinstance(chosen, range) else chosen.tolist(), trim)
            if not trim:
                self._views.offer(view, batch, like)
        return taken

    @uncompiled
    def join(
        self,
        batches: Iterable[Any],
        *,
        groups: Iterable[Iterable[int]] | None = None,
        like: Mapping[Any, Any] | None = None,
    ) -> Any:
        """One batch of all rows of several: the inverse of `split`. Fields are padded again as their rules would.

        Args:
            batches: What this collator made, or parts of that. They must agree in their fields and dtypes.
            groups: The groups that `split` was given. Then each row returns to its place.
            like: As for `unbatch`. Outputs whose widths differ need it.

        Examples:
            >>> collator = ck.Collator({"ids": ck.Pad(mask=True)})
            >>> collator.join([collator([{"ids": [5, 6]}]), collator([{"ids": [7]}])])["ids"].tolist()
            [[5, 6], [7, 0]]
        """
        batches, like = _listed_batches(batches), _checked(like)
        joined, counts = self._views.join(batches, like) or self._join_by_views(batches, like, groups is not None)
        joined = self._after_join(joined)
        if groups is None:
            return joined
        return self.take(joined, order_of(listed("groups", groups) or [], counts), like=like)

    def _join_by_views(
        self, batches: list[Any], like: Mapping[Any, Any] | None, counted: bool
    ) -> tuple[Any, list[int]]:
        views = [self._open(batch, like) for batch in batches]
        joined = join_member([view.root for view in views])[0]
        self._views.offer(views[0], batches[0], like)
        return joined, [view.require_rows() for view in views] if counted else []

    def _after_join(self, batch: Any) -> Any:
        """What a recipe derives from padded fields may have to be derived again."""
        return batch


def _listed_batches(batches: Any) -> list[Any]:
    if type(batches) is not list:
        if not is_iterable(batches) or is_array(batches) or kind_of(type(batches)) not in ("tuple", "list", "object"):
            raise CollateError(f"expected a list of batches, but found {type(batches).__name__}.")
        batches = list(batches)
    if not batches:
        raise CollateError("there is no batch to join; expected at least one.")
    return batches


def view_of(batch: Any, batcher: Batcher) -> BatchView:
    """A batch read back by what made it."""
    return batcher._open(batch, None)  # noqa: SLF001  The class is public, and so every plain name on it would be.


def _checked(like: Any) -> Mapping[Any, Any] | None:
    if like is not None and not (isinstance(like, Mapping) and all(map(is_key, like.values()))):
        raise CollateError(f"like must map each output to a field, as in {{'logits': 'input_ids'}}, but is {like!r}.")
    return like
