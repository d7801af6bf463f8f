"""The flattened form: one row of all documents, and where each ends."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .._arrays.batch_array import BatchArray, host_integers
from .._backends import Backend
from .._base.errors import CollateError
from .._base.offsets import Ints, offsets_of, runs
from .opened import Segmented

_MARKERS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")


def describe_documents(lengths: Ints, output: Backend, seq_idx: bool) -> dict[str, Any]:
    ends = [output.integers(offsets_of(lengths), None, "int32") for _ in "qk"]
    markers = dict(zip(_MARKERS, [*ends, *[int(lengths.max())] * 2], strict=True))
    if seq_idx:
        markers["seq_idx"] = output.from_host(np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)[None])
    return markers


class OpenedFlat(Segmented):
    def __init__(
        self, batch: Any, tokens: Collection[Any], rules: Any, like: Mapping[Any, Any] | None, seq_idx: bool
    ) -> None:
        super().__init__(batch, tokens, (*_MARKERS, "seq_idx") if seq_idx else _MARKERS, like)
        self._home, self._seq_idx = BatchArray(batch[_MARKERS[0]]).output, seq_idx
        self._offsets = host_integers(batch[_MARKERS[0]], _MARKERS[0])
        self._lengths = np.diff(self._offsets)
        if self._offsets[0] or (self._lengths < 0).any() or self.shape != (1, self._offsets[-1]):
            raise CollateError(f"it does not describe tokens of shape {self.shape}.", path=(_MARKERS[0],))
        self.count = len(self._lengths)
        self.open_rest(rules, self.count)

    def samples(self) -> list[Any]:
        return self.cut([[(0, slice(*ends))] for ends in pairwise(self._offsets.tolist())])

    def part(self, rows: Sequence[int], trim: bool) -> Any:
        lengths = self._lengths[list(rows)]
        index = runs(self._offsets[list(rows)], lengths)
        part = self.others.root.part(rows, trim)[0]
        part.update({key: held.deliver(held.select(index, 1)) for key, held in self.tokens.items()})
        return self.in_order(part | describe_documents(lengths, self._home, self._seq_idx))
