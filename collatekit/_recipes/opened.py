"""Packed and flattened batches, read back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray, host_integers
from .._base.errors import CollateError, Path
from .._base.offsets import Ints
from .._batches.opening import Opened
from .._rules import Rule
from .._rules.settings import Settings


class Segmented:
    """A batch whose per-token fields are `(rows, length, ...)`, and whose others have an entry for each sample."""

    def __init__(
        self, batch: Any, tokens: Collection[Any], markers: Collection[str], like: Mapping[Any, Any] | None
    ) -> None:
        """`markers` are the keys that describe the layout, and so belong to no sample."""
        like = dict(like or {})
        for key in (*markers, next(iter(tokens)), *like):
            if not isinstance(batch, Mapping) or key not in batch:
                raise CollateError("the batch lacks this field.\nPass the batch as it was made.", path=(key,))
        outputs = [key for key, leader in like.items() if leader in tokens]
        self.batch = batch
        self.tokens = {key: BatchArray(batch[key]) for key in batch if key in tokens or key in outputs}
        self.shape = self.tokens[next(iter(tokens))].shape[:2]
        for key, held in self.tokens.items():
            if held.shape[:2] != self.shape:
                raise CollateError(f"shape {held.shape}, but the rows of tokens are {self.shape}.", path=(key,))
        self.rest = {key: value for key, value in batch.items() if key not in self.tokens and key not in markers}
        self._real = np.ones(self.shape, bool)
        self._like = {key: leader for key, leader in like.items() if key not in outputs}

    def open_rest(self, rules: Any, samples: int) -> None:
        self.others = Opened(self.rest, Settings(rules), self._like, samples)

    def cut(self, windows: Sequence[Sequence[tuple[int, slice]]]) -> list[dict[Any, Any]]:
        """The samples, each from the windows that hold its pieces."""
        samples = self.others.root.samples(range(len(windows)))
        for key, held in self.tokens.items():
            for sample, its in zip(samples, windows, strict=True):
                pieces = [held.compute.slice(held.array, window) for window in its]
                sample[key] = held.deliver(pieces[0] if len(pieces) == 1 else held.compute.concat(pieces))
        return list(map(self.in_order, samples))

    def real(self) -> dict[Path, Any]:
        return {(key,): self._real for key in self.tokens} | self.others.real()

    def in_order(self, fields: dict[Any, Any]) -> dict[Any, Any]:
        return {key: fields[key] for key in self.batch if key in fields}


class OpenedPack(Segmented):
    def __init__(
        self,
        batch: Any,
        tokens: Collection[Any],
        markers: Sequence[str],
        rules: Mapping[Any, Any],
        like: Mapping[Any, Any] | None,
    ) -> None:
        """`markers` starts with the keys of the segment ids and of the sample index."""
        by_row = _by_row(batch, tokens, like or {})
        super().__init__(batch, tokens, [*markers, *by_row], {k: v for k, v in (like or {}).items() if k not in by_row})
        self._markers = {key: BatchArray(batch[key]) for key in markers}
        self._index_key = markers[1]
        segments, self._index = (host_integers(batch[key], key) for key in markers[:2])
        if not segments.shape == self._index.shape == self.shape:
            raise CollateError(f"{markers[0]} and {markers[1]} must have the shape of the packed rows, {self.shape}.")
        self._real, self.count = segments > 0, self.shape[0]
        rows, starts = np.nonzero(self._real & (np.diff(segments, axis=1, prepend=0) != 0))
        stops = np.nonzero(self._real & (np.diff(segments, axis=1, append=0) != 0))[1] + 1
        self._owners = self._index[rows, starts]
        self._windows = (rows, starts, stops)
        self._samples = int(self._owners.max(initial=-1)) + 1
        if len(np.unique(self._owners)) != self._samples:
            raise CollateError(f"{markers[1]} skips samples.\nCut a packed batch with split, which renumbers them.")
        made = {name for key, rule in rules.items() if isinstance(rule, Rule) for name in rule._keys(key).values()}
        for key in [key for key in self.rest if key not in rules and key not in made and key not in self._like]:
            if _size(batch[key]) == self.count != self._samples:
                by_row[key] = self.rest.pop(key)
            elif not np.array_equal(self._owners, rows) or len(rows) != self.count:
                self._refuse_output(key, next(iter(tokens)))
        self._by_row = Opened(by_row, Settings(), None, self.count).root
        self.open_rest(rules, self._samples)

    def _refuse_output(self, key: Any, leader: Any) -> None:
        """There are as many samples as rows. Cut by sample, a model's output would go with other tokens."""
        shape, (rows, length) = tuple(getattr(self.rest[key], "shape", ())), self.shape
        if shape[:2] == (rows, length) or shape == (rows, 1, length, length):
            raise CollateError(
                f"it has the shape of the packed rows.\nIf it belongs to them, pass like={{{key!r}: {leader!r}}}. "
                "If it has an entry for each sample, give it the rule Stack().",
                path=(key,),
            )

    def samples(self) -> list[Any]:
        rows, starts, stops = self._windows
        windows: list[list[tuple[int, slice]]] = [[] for _ in range(self._samples)]
        # A split sample's pieces fill whole rows in their order, and then comes the shorter last one.
        for at in np.lexsort((rows, starts - stops)).tolist():
            windows[self._owners[at]].append((int(rows[at]), slice(int(starts[at]), int(stops[at]))))
        of_rows = self._by_row.samples([its[0][0] for its in windows])
        return [self.in_order(sample | more) for sample, more in zip(self.cut(windows), of_rows, strict=True)]

    def part(self, rows: Sequence[int], trim: bool) -> Any:
        rows = self._pieces_in_order(rows)
        index, real = self._index[list(rows)], self._real[list(rows)]
        held: Ints = np.unique(index[real])
        part = self.others.root.part(held.tolist(), trim)[0]
        part.update({key: each.deliver(each.select(rows)) for key, each in (self.tokens | self._markers).items()})
        part.update(self._by_row.part(rows, trim)[0])
        marker = self._markers[self._index_key]
        renumbered = np.where(real, np.searchsorted(held, index), len(held))
        part[self._index_key] = marker.output.integers(renumbered, None, marker.dtype)
        return self.in_order(part)

    def _pieces_in_order(self, rows: Sequence[int]) -> Sequence[int]:
        """Only their order tells the whole-row pieces of a split sample apart, so they keep it."""
        if isinstance(rows, range):
            return rows
        found = np.array(rows)
        whole = self._real[found, -1] & (self._index[found, 0] == self._index[found, -1])
        places, owners = np.flatnonzero(whole), self._index[found[whole], 0]
        found[places[np.argsort(owners, kind="stable")]] = found[places[np.lexsort((found[whole], owners))]]
        return found.tolist()


def _size(value: Any) -> int | None:
    return len(value) if isinstance(value, list) else next(iter(getattr(value, "shape", ())), None)


def _by_row(batch: Any, tokens: Collection[Any], like: Mapping[Any, Any]) -> dict[Any, Any]:
    """The outputs that are like the tokens in their rows alone, such as an attention mask."""
    named = [key for key, leader in like.items() if leader in tokens and key in batch and leader in batch]
    return {
        key: batch[key] for key in named if tuple(getattr(batch[key], "shape", ()))[:2] != batch[like[key]].shape[:2]
    }
