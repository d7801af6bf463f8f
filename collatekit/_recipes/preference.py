"""Preference: pairs of a chosen and a rejected completion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._arrays.padding import Padding
from .._base.errors import CollateError, Path
from .._base.offsets import offsets_of, runs
from .._batches.opening import Opened
from .._collator.batcher import Cuttable
from .._collator.collator import OpenedRows
from .._rules.settings import Settings
from .text import IDS, MASK, ROW_MASK, TextRecipe, attention_mask, warn_if_unscored

COMPLETION = "completion_mask"


@dataclass(frozen=True, repr=False, eq=False)
class Preference(TextRecipe):
    """Batches for preference tuning, from mappings with `prompt_ids`, `chosen_ids` and `rejected_ids`.

    `input_ids`, `attention_mask` and `completion_mask` are `(2B, L)`, all chosen rows first; other fields have
    one entry for each pair. `unbatch` gives each field of 2B rows as a tuple `(chosen, rejected)`. It takes `side`
    and the width options of `pad`, a `Collator`'s `backend`, `device` and `rows`, and `rules` for the other fields.

    Args:
        pad_id: The fill of `input_ids`.
    """

    _reads = ("prompt_ids", "chosen_ids", "rejected_ids")
    _per_token = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in self._followers:
            raise CollateError("a pair has two rows of tokens, so no field can be like them.", path=(key,))

    def _collate(self, samples: Any) -> Any:
        sheet = self._sheet(samples, bare=None)
        prompt, chosen, rejected = (sheet.tokens(key, self.pad_id) for key in self._reads)
        pairs, rows = sheet.count, self.rows or sheet.count
        starts = offsets_of(np.concatenate([prompt.lengths, chosen.lengths, rejected.lengths]))[:-1].reshape(3, -1)
        # Each row is two runs of the joined fields: its prompt's, then its completion's.
        sizes = np.stack([np.tile(prompt.lengths, 2), np.concatenate([chosen.lengths, rejected.lengths])], axis=1)
        index = runs(np.stack([np.tile(starts[0], 2), starts[1:].ravel()], axis=1).ravel(), sizes.ravel())
        joined = prompt.compute.concat([prompt.cells, chosen.beside(prompt), rejected.beside(prompt)])
        ids = prompt.but(joined).pick(index, sizes.sum(axis=1))
        completion = ids.but(ids.compute.integers(index >= prompt.lengths.sum(), None, ids.dtype), fill=0)
        slots = [*range(pairs), *range(rows, rows + pairs)]
        full = np.zeros((2 * rows, 1), np.int64)
        full[slots, 0] = ids.lengths
        for half, track in zip((full[:rows], full[rows:]), (chosen, rejected), strict=True):
            Padding(track.field, half, self._spec)  # an overlong row's error names its field
        field = prompt.field.with_values(prompt.field.values, [row % rows for row in range(2 * rows)])
        ids, padding = replace(ids, field=field), Padding(field, full, self._spec)
        batch = {IDS: ids.padded(padding, slots), MASK: attention_mask(ids, None, padding)}
        batch[COMPLETION] = completion.padded(padding, slots)
        warn_if_unscored(ids, batch[COMPLETION], 0)
        return self._finish({key: ids.deliver(array) for key, array in batch.items()}, sheet)

    def _open(self, batch: Any, like: Mapping[Any, Any] | None) -> Cuttable:
        if not isinstance(batch, Mapping) or IDS not in batch or len(batch[IDS].shape) != 2 or batch[IDS].shape[0] % 2:
            raise CollateError("expected a batch whose input_ids have two rows for each pair.")
        return _OpenedPairs(batch, self._reading_rules([COMPLETION]), like, None if self.rows is None else ROW_MASK)


class _OpenedPairs:
    def __init__(
        self,
        batch: Mapping[Any, Any],
        rules: dict[Any, Any],
        like: Mapping[Any, Any] | None,
        row_mask: str | None,
    ) -> None:
        self._keys, self.count = list(batch), batch[IDS].shape[0] // 2
        outputs = [key for key in batch if key not in rules and _is_output(key, batch, rules, 2 * self.count)]
        both = {key: batch[key] for key in batch if key in (IDS, MASK, COMPLETION, *outputs)}
        settings = Settings(rules)
        self._both = Opened(both, settings, like, 2 * self.count)
        rest = {key: value for key, value in batch.items() if key not in both}
        self._pairs = OpenedRows(rest, settings, None, row_mask, self.count)

    def samples(self) -> list[Any]:
        rows = self._pairs.real_rows()
        chosen, rejected = (
            self._both.root.samples(rows),
            self._both.root.samples([self.count + row for row in rows]),
        )
        return [
            {key: (one[key], other[key]) for key in one if key in other} | rest
            for one, other, rest in zip(chosen, rejected, self._pairs.samples(), strict=True)
        ]

    def real(self) -> dict[Path, Any]:
        return self._both.real() | self._pairs.real()

    def part(self, rows: Sequence[int], trim: bool) -> Any:
        part = self._both.root.part([*rows, *(self.count + row for row in rows)], trim)[0] | self._pairs.part(
            rows, trim
        )
        return {key: part[key] for key in self._keys}


def _is_output(key: Any, batch: Mapping[Any, Any], rules: dict[Any, Any], rows: int) -> bool:
    """Whether a key that no rule made has a row for each completion."""
    if any(key in rule._keys(name).values() for name, rule in rules.items() if not isinstance(rule, dict)):
        return False
    value = batch[key]
    return len(value) == rows if isinstance(value, list) else tuple(getattr(value, "shape", ()))[:1] == (rows,)
