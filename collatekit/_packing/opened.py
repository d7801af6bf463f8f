"""Packed and flattened batches, read back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays.held import Held, host_integers
from .._backends.layout import Ints
from .._collator.batch import Opened
from .._collator.settings import Settings
from .._errors import CollateError, Path
from .._tree import is_array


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
        self.tokens = {key: Held(batch[key]) for key in batch if key in tokens or key in outputs}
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
                pieces = [held.work.slice(held.array, window) for window in its]
                sample[key] = held.deliver(pieces[0] if len(pieces) == 1 else held.work.concat(pieces))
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
        super().__init__(batch, tokens, markers, like)
        self._markers = {key: Held(batch[key]) for key in markers}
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
        if not np.array_equal(self._owners, rows):
            self._refuse_outputs(rules, next(iter(tokens)))
        self.open_rest(rules, self._samples)

    def _refuse_outputs(self, rules: Mapping[Any, Any], leader: Any) -> None:
        """Cut by sample, a model's output would give each sample the tokens of others."""
        for key, value in self.rest.items():
            if key not in rules and is_array(value) and tuple(value.shape[:2]) == self.shape:
                raise CollateError(
                    f"it has the shape of the packed rows.\nIf it is per token, pass like={{{key!r}: {leader!r}}}. "
                    "If it is per sample, give it the rule Stack().",
                    path=(key,),
                )

    def samples(self) -> list[Any]:
        rows, starts, stops = self._windows
        windows: list[list[tuple[int, slice]]] = [[] for _ in range(self._samples)]
        # A split sample's pieces fill whole rows in their order, and then comes the shorter last one.
        for at in np.lexsort((rows, starts - stops)).tolist():
            windows[self._owners[at]].append((int(rows[at]), slice(int(starts[at]), int(stops[at]))))
        return self.cut(windows)

    def part(self, rows: Sequence[int], trim: bool) -> Any:
        index, real = self._index[list(rows)], self._real[list(rows)]
        held: Ints = np.unique(index[real])
        part = self.others.root.part(held.tolist(), trim)[0]
        part.update({key: each.deliver(each.select(rows)) for key, each in (self.tokens | self._markers).items()})
        marker = self._markers[self._index_key]
        renumbered = np.where(real, np.searchsorted(held, index), len(held))
        part[self._index_key] = marker.home.integers(renumbered, None, marker.dtype)
        return self.in_order(part)
