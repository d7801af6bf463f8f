"""Preference: pairs of a chosen and a rejected completion."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._backends import is_array
from .._backends.torch_compile import uncompiled
from .._base.errors import CollateError
from .._base.offsets import Ints, interleaved, offsets_of, runs
from .._batches.token_batches import open_pairs
from .._batches.view import BatchView
from .._collator.base import takes_own_code
from .._columns.destination import require_affordable
from .._layouts.packed.rule import padded_options
from .._layouts.pad.rule import PadRule
from .._layouts.pad.write import require_truncate
from .._layouts.positions import Positions
from .._layouts.sequences import Sequences
from .advice import lengths_in
from .fields import RecipeCall
from .keys import COMPLETION, IDS, LABELS, MASK
from .scoring import longer_than, warn_if_unscored
from .text import TextRecipe, row_owners
from .tokens import read_tokens, write_all, write_rule

_PROMPT = "prompt_ids"
_BYTES_PER_ROW = 128  # what the lists and arrays that plan the rows take


@takes_own_code
@dataclass(frozen=True, repr=False, eq=False)
class Preference(TextRecipe):
    """Batches for preference tuning, from mappings with `chosen_ids`, `rejected_ids` and, if it is apart, `prompt_ids`.

    `input_ids`, `attention_mask` and `completion_mask` are `(2B, L)`, all chosen rows first; other fields have
    one entry for each pair. `unbatch` gives each field of 2B rows as a tuple `(chosen, rejected)`. It takes `side`
    and the width options of `pad`, a `Collator`'s `backend`, `device` and `rows`, and `rules` for the other fields.

    Truncation leaves both rows of a pair the same prompt, and a `Media` field comes once for each row. A field
    with `Pad(like="prompt_ids")` is laid out with both rows, and has its fill on the completions.

    Args:
        pad_id: The fill of `input_ids`.

    Examples:
        >>> batch = ck.Preference(0)([{"prompt_ids": [1], "chosen_ids": [2, 3], "rejected_ids": [4]}])
        >>> batch["input_ids"].tolist(), batch["completion_mask"].tolist()
        ([[1, 2, 3], [1, 4, 0]], [[0, 1, 1], [0, 1, 0]])
    """

    _reads = ("prompt_ids", "chosen_ids", "rejected_ids")
    _per_token = ("token_type_ids", "mm_token_type_ids")
    _leaders = (_PROMPT,)
    _bare = None
    _rows_per_sample = 2
    _rules: ClassVar[dict[Any, PadRule]]  # of the fields that follow the prompt

    @uncompiled
    def __post_init__(self) -> None:
        super().__post_init__()
        for key, options in padded_options(self._own_keys.rules).items():
            if options.like in (IDS, LABELS):
                raise CollateError(
                    f"a pair has two rows of tokens, so no field can be like them.\nIt may be like {_PROMPT!r}.",
                    path=(key,),
                )
        self._own_keys.conditions = {
            key: _may_follow_prompt for key in self._per_token if key not in self._own_keys.rules
        }
        self._set(_rules={key: self._like_ids(options) for key, options in self._per_token_options().items()})

    def _count_tokens(self, lengths_of: Callable[[str], Ints]) -> dict[str, Positions]:
        prompts, chosen, rejected = map(lengths_of, self._reads)
        rows = self._within_width(prompts + np.stack([chosen, rejected]))
        return {IDS: Positions(rows.sum(axis=0), 2 * rows.max(axis=0)[:, None])}

    def _write_tokens(self, call: RecipeCall) -> None:
        chosen, rejected = (read_tokens(call, key) for key in self._reads[1:])
        has_prompts = _PROMPT in call.own or bool(self._followers)
        prompt = read_tokens(call, _PROMPT) if has_prompts else _nothing_like(chosen)
        compute, pairs, rows = prompt.compute, call.count, prompt.field.row_count
        require_affordable(2 * rows * _BYTES_PER_ROW)
        # The lengths of the prompts and both completions, each with the filler rows behind them.
        lengths = np.zeros((3, rows), np.int64)
        lengths[:, :pairs] = [column.lengths for column in (prompt, chosen, rejected)]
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
        joined = compute.concat(
            [prompt.cells, chosen.converted_like(prompt).cells, rejected.converted_like(prompt).cells]
        )
        cells = compute.take_runs(joined, interleaved(prompt_starts, starts[rows:-1]), sizes)
        field = prompt.field.with_values([0] * (2 * rows), [*range(rows)] * 2)  # a row's error names its pair
        ids = Sequences(field, compute, prompt.output, prompt.dtype, prompts + completions, joined=cells)
        completion = ids.with_cells(compute.from_host(np.array([0, 1] * (2 * rows), ids.dtype).repeat(sizes)))
        others = {}
        for key, column in self._read_followers(call, self._rules, prompt).items():
            # The completion has no entries, and so points at the fill behind the prompts' own.
            index = np.minimum(runs(interleaved(prompt_starts, starts[rows]), sizes), starts[rows])
            column = column.pick(index, ids.lengths, self._rules[key].fill)
            others[key] = column.replace(field=column.field.with_values(field.values, field.sample_indices))
        call.ids = ids
        if self._media:
            self._read_media(call, row_owners(call, 2))
        cut = None  # the rows that truncation shortens
        if self.truncate and width.limit is not None:
            cut = longer_than(ids.lengths, width.limit)
        if cut is not None and width.limit is not None and self.truncate == "left":
            shared = lengths[0] if has_prompts else _common_starts(ids)
            excess = (ids.lengths - width.limit).reshape(2, rows).max(axis=0)
            lost = np.tile(excess.clip(0, shared), 2)
            edit = (offsets_of(ids.lengths)[:-1] + lost, ids.lengths - lost, ids.lengths - lost)
            ids, completion = ids.splice(*edit), completion.splice(*edit)
            others = {key: column.splice(*edit) for key, column in others.items()}

        values, mask, extent = self._pad_ids(ids, None)
        (scored,) = write_rule(self._mask_rule, completion.on_compute(), extent)
        warn_if_unscored(compute, scored, 0, False, cut)
        batch = {IDS: values, MASK: mask, COMPLETION: ids.deliver(scored)} | write_all(self._rules, others, extent)[0]
        call.made, call.ids = batch, ids

    @property
    def _made(self) -> Collection[str]:
        return [COMPLETION]

    def _open_tokens(self, batch: Any, like: Mapping[Any, Any] | None) -> BatchView:
        has_ids = isinstance(batch, Mapping) and IDS in batch
        if not has_ids or not is_array(ids := batch[IDS]) or ids.ndim != 2 or ids.shape[0] % 2:
            raise CollateError("expected a batch whose input_ids have two rows for each pair.")
        # Without a prompt to follow, a tokenizer's field has one entry for each pair.
        by_pair = [
            key for key in self._own_keys.conditions if tuple(getattr(batch.get(key), "shape", ()))[:2] != ids.shape
        ]
        rules = {key: rule for key, rule in self._reading_rules.items() if key not in by_pair}
        return open_pairs(
            batch, [IDS, MASK, COMPLETION, *(self._rules.keys() - by_pair)], rules, like, self._row_mask_key
        )


def _may_follow_prompt(key: Any, values: Mapping[Any, Any]) -> bool:
    return _PROMPT in values and any(length is not None for length in lengths_in(values[key]))


def _nothing_like(column: Sequences) -> Sequences:
    return column.with_cells(column.compute.slice(column.cells, (slice(0, 0),)), column.lengths * 0)


def _common_starts(ids: Sequences) -> Ints:
    """Return the length of the prefix that both rows of each pair share, which stands in for a missing prompt."""
    lengths, cells = ids.lengths.reshape(2, -1), ids.compute.to_host(ids.cells)
    starts, shorter = offsets_of(lengths.ravel())[:-1].reshape(2, -1), lengths.min(axis=0)
    differs = cells[runs(starts[0], shorter)] != cells[runs(starts[1], shorter)]
    np.minimum.at(shared := shorter.copy(), np.arange(len(shorter)).repeat(shorter)[differs], runs(0, shorter)[differs])
    return shared
