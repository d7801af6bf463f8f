"""Preference: pairs of a chosen and a rejected completion."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays.padding import require_truncate
from .._arrays.sequences import cells_beside, holding, lengths_of, on_compute, splice, with_cells
from .._backends.compiler import uncompiled
from .._base.errors import CollateError
from .._base.offsets import Ints, interleaved, offsets_of, runs
from .._batches.packed import open_pairs
from .._batches.view import BatchView
from .._columns.column import Column
from .._columns.destination import require_affordable
from .._columns.field import as_samples
from .._tree import is_array
from .scoring import longer_than, warn_if_unscored
from .text import IDS, MASK, ROW_MASK, TextRecipe, row_owners
from .tokens import read_tokens, write_rule

COMPLETION, _PROMPT = "completion_mask", "prompt_ids"
_BYTES_PER_ROW = 128  # what the lists and arrays that plan the rows take


@dataclass(frozen=True, repr=False, eq=False)
class Preference(TextRecipe):
    """Batches for preference tuning, from mappings with `chosen_ids`, `rejected_ids` and, if it is apart, `prompt_ids`.

    `input_ids`, `attention_mask` and `completion_mask` are `(2B, L)`, all chosen rows first; other fields have
    one entry for each pair. `unbatch` gives each field of 2B rows as a tuple `(chosen, rejected)`. It takes `side`
    and the width options of `pad`, a `Collator`'s `backend`, `device` and `rows`, and `rules` for the other fields.

    Truncation leaves both rows of a pair the same prompt, and a `Media` field comes once for each row.

    Args:
        pad_id: The fill of `input_ids`.

    Examples:
        >>> batch = ck.Preference(0)([{"prompt_ids": [1], "chosen_ids": [2, 3], "rejected_ids": [4]}])
        >>> batch["input_ids"].tolist(), batch["completion_mask"].tolist()
        ([[1, 2, 3], [1, 4, 0]], [[0, 1, 1], [0, 1, 0]])
    """

    _reads = ("prompt_ids", "chosen_ids", "rejected_ids")
    _per_token = ()
    _bare = None

    @uncompiled
    def __post_init__(self) -> None:
        super().__post_init__()
        for key in self._followers:
            raise CollateError("a pair has two rows of tokens, so no field can be like them.", path=(key,))

    def _collate(self, samples: Any) -> Any:
        fields = self._reader.open(as_samples(samples), self.rows)
        chosen, rejected = (with_cells(read_tokens(fields, key)) for key in self._reads[1:])
        has_prompts = _PROMPT in fields
        prompt = with_cells(read_tokens(fields, _PROMPT)) if has_prompts else _nothing_like(chosen)
        compute, pairs, rows = prompt.compute, len(fields.samples), prompt.field.row_count
        require_affordable(2 * rows * _BYTES_PER_ROW)
        # The lengths of the prompts and both completions, each with the filler rows behind them.
        lengths = np.zeros((3, rows), np.int64)
        lengths[:, :pairs] = [lengths_of(column) for column in (prompt, chosen, rejected)]
        width = self._ids_rules["int64"].spec.widths[0]
        for column, own in zip((chosen, rejected), lengths[1:], strict=True):  # an overlong row's error names its field
            require_truncate(column.field, lengths[0] + own, width, self.truncate)
        # Each row is two runs of the joined fields: its prompt's, then its completion's.
        starts = offsets_of(lengths.ravel())
        prompt_starts, prompts, completions = (
            np.concatenate([starts[:rows]] * 2),
            np.concatenate([lengths[0]] * 2),
            lengths[1:].ravel(),
        )
        sizes = interleaved(prompts, completions)
        joined = compute.concat([prompt.flat, cells_beside(chosen, prompt), cells_beside(rejected, prompt)])
        field = prompt.field.with_values([0] * (2 * rows), [*range(rows)] * 2)  # a row's error names its pair
        ids = Column(field, compute, prompt.output, prompt.dtype, flat=joined, lengths=prompts + completions)
        ids = holding(ids, compute.take_runs(joined, interleaved(prompt_starts, starts[rows:-1]), sizes))
        completion = holding(ids, compute.from_host(np.array([0, 1] * (2 * rows), ids.dtype).repeat(sizes)))
        media = self._read_media(fields, ids, row_owners(fields, 2) if self._media else None)
        cut = None if width.limit is None or not self.truncate else longer_than(lengths_of(ids), width.limit)
        if cut is not None and width.limit is not None and self.truncate == "left":
            shared = lengths[0] if has_prompts else _common_starts(ids)
            excess = (lengths_of(ids) - width.limit).reshape(2, rows).max(axis=0)
            lost = np.tile(excess.clip(0, shared), 2)
            edit = (offsets_of(lengths_of(ids))[:-1] + lost, lengths_of(ids) - lost, lengths_of(ids) - lost)
            ids, completion = splice(ids, *edit), splice(completion, *edit)

        values, mask, extent = self._pad_ids(ids, None)
        (scored,) = write_rule(self._mask_rule, on_compute(completion), extent)
        warn_if_unscored(compute, scored, 0, False, cut)
        return self._finish({IDS: values, MASK: mask, COMPLETION: ids.deliver(scored)}, fields, media, 2)

    @property
    def _made(self) -> Collection[str]:
        return [COMPLETION]

    def _open_tokens(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        ids = batch.get(IDS) if isinstance(batch, Mapping) else None
        if ids is None or not is_array(ids) or ids.ndim != 2 or ids.shape[0] % 2:
            raise CollateError("expected a batch whose input_ids have two rows for each pair.")
        row_mask = None if self.rows is None else ROW_MASK
        return open_pairs(batch, [IDS, MASK, COMPLETION], self._reading_rules, like, row_mask)


def _nothing_like(column: Column) -> Column:
    return holding(column, column.compute.slice(column.flat, (slice(0, 0),)), lengths_of(column) * 0)


def _common_starts(ids: Column) -> Ints:
    """Where the prompt is not apart, it is what both rows of a pair begin with."""
    lengths, cells = lengths_of(ids).reshape(2, -1), ids.compute.to_host(ids.flat)
    starts, shorter = offsets_of(lengths.ravel())[:-1].reshape(2, -1), lengths.min(axis=0)
    differs = cells[runs(starts[0], shorter)] != cells[runs(starts[1], shorter)]
    np.minimum.at(shared := shorter.copy(), np.arange(len(shorter)).repeat(shorter)[differs], runs(0, shorter)[differs])
    return shared
