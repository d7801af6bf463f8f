"""MaskedLM: batches for BERT-style pretraining."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from .._backends.torch_compile import uncompiled
from .._base.errors import CollateError
from .._base.offsets import Ints
from .._base.options import integer, is_iterable
from .._collator.base import takes_own_code
from .._collator.draws import Random
from .._columns.sources import as_samples
from .._layouts.pad.rule import Pad, PadRule
from .fields import RecipeCall
from .keys import IDS, LABELS, MASK
from .scoring import warn_if_unscored
from .text import TextRecipe, carried_attention
from .tokens import read_tokens, write_all, write_rule

_SPECIAL = "special_tokens_mask"


@takes_own_code
@dataclass(frozen=True, repr=False, eq=False)
class MaskedLM(Random, TextRecipe):
    """Batches for masked language modelling. Of the scored tokens 80% are masked, 10% random and 10% kept.

    A sample is a token sequence, or a mapping with `input_ids`. It takes `side` and the width options of `pad`,
    a `Collator`'s `backend`, `device` and `rows`, and `rules` for the other fields.

    Args:
        pad_id: The fill of `input_ids`.
        mask_id: The id that hides a token.
        vocab_size: Random tokens are drawn below it.
        special_ids: Ids that are never scored or drawn. A sample's `special_tokens_mask` marks more positions,
            and a `Media`'s `token_id` is special too.
        probability: The share of the other tokens that is scored. To choose them yourself, such as whole words,
            give 1, and mark all others in `special_tokens_mask` by `edit=`.
        ignore_index: The label that is not scored.
        seed: Repeats a run. Draws still differ between batches, epochs, workers and ranks.
        rank: Tells the processes of one run apart.

    Examples:
        >>> recipe = ck.MaskedLM(pad_id=0, mask_id=3, vocab_size=100, special_ids=[0, 1, 2], probability=1)
        >>> recipe([[1, 40, 41, 2]])["labels"].tolist()
        [[-100, 40, 41, -100]]
    """

    mask_id: int
    vocab_size: int
    _: KW_ONLY
    special_ids: Iterable[int]
    probability: float = 0.15
    ignore_index: int = -100

    _reads = (IDS, MASK, LABELS, _SPECIAL)
    _rules: ClassVar[dict[Any, PadRule]]  # of the per-token fields other than the ids
    _labels_rule: ClassVar[PadRule]
    _skips: ClassVar[Ints]  # for each id that is never drawn, how many ordinary ones lie below it
    _placeholders: ClassVar[list[int]]  # of the `Media` fields
    _never_scored: ClassVar[tuple[int, ...]]

    @uncompiled
    def __post_init__(self) -> None:
        super().__post_init__()
        self._start_draws()
        self._normalize_integers(mask_id=0, vocab_size=1, ignore_index=None)
        if not is_iterable(self.special_ids):
            raise CollateError(
                f"special_ids must be a list, such as tokenizer.all_special_ids, but is {self.special_ids!r}."
            )
        self._set(
            special_ids=tuple(sorted({integer("a special id", each, -(2**63), 2**63 - 1) for each in self.special_ids}))
        )
        if not isinstance(self.probability, Real) or not 0 <= self.probability <= 1:
            raise CollateError(f"probability must be from 0 to 1, but is {self.probability!r}.")
        if self.mask_id >= self.vocab_size:
            raise CollateError(f"mask_id {self.mask_id} is not below vocab_size {self.vocab_size}.")
        integer("vocab_size", self.vocab_size, 1, 2**63 - 1)
        excluded = sorted({each for each in (*self.special_ids, self.mask_id) if 0 <= each < self.vocab_size})
        placeholders = sorted({token for token in self._media.values() if token is not None})
        if len({*excluded, *(each for each in placeholders if 0 <= each < self.vocab_size)}) == self.vocab_size:
            raise CollateError("every id below vocab_size is special, so no random token can be drawn.")
        self._set(
            probability=float(self.probability),
            _skips=np.array(excluded) - np.arange(len(excluded)),
            _placeholders=placeholders,
            _never_scored=tuple(sorted({*self.special_ids, *placeholders})),
            _rules={key: self._like_ids(options) for key, options in self._per_token_options().items()},
            _labels_rule=self._like_ids(Pad(self.ignore_index, like=IDS)),
        )

    def _random_tokens(self, count: int, rng: np.random.Generator) -> Ints:
        """A placeholder is drawn again, and not skipped as a special id is, so that it changes no other draw."""
        tokens, again = np.zeros(count, np.int64), np.ones(count, bool)
        while count:
            drawn = rng.integers(self.vocab_size - len(self._skips), size=count)
            tokens[again] = drawn + np.searchsorted(self._skips, drawn, side="right")
            if not self._placeholders:
                break
            again = np.isin(tokens, self._placeholders)
            count = int(again.sum())
        return tokens

    def _collate(self, samples: Any) -> Any:
        return self._collate_seeded(samples, None)

    def _collate_seeded(self, samples: Any, seed: int | None) -> Any:
        rng = self._generator(seed)
        return self._planner.run(as_samples(samples), None, rng).batch

    def _write_tokens(self, call: RecipeCall) -> None:
        rng: np.random.Generator = call.given
        if LABELS in call.own:
            raise CollateError(
                "MaskedLM draws its own labels, so these would be lost.\nRename them, or Drop() them in rules=.",
                sample=call.first_with(LABELS),
                path=(LABELS,),
            )
        ids = call.ids = self._read_ids(call)
        self._read_media(call)
        compute, xp, attention = ids.compute, ids.compute.xp, carried_attention(call, ids)
        draws = rng.random(ids.cells.shape[0])
        replacements = np.where(draws < 0.8 * self.probability, self.mask_id, -1)  # -1 keeps the token
        random = (draws < 0.9 * self.probability) & (replacements < 0)
        replacements[random] = self._random_tokens(int(random.sum()), rng)
        with compute.scope():
            scored = compute.from_host(draws < self.probability) & ~compute.among(ids.cells, self._never_scored)
            if attention is not None:
                scored = scored & (attention.converted_like(ids).cells != 0)
            if _SPECIAL in call.own:
                scored = scored & (read_tokens(call, _SPECIAL, ids, kinds="biu").converted_like(ids).cells == 0)
            new = compute.integers(replacements, None, ids.dtype)
            inputs = ids.with_cells(xp.where(scored & (new >= 0), new, ids.cells))
            labels = ids.with_cells(xp.where(scored, ids.cells, self.ignore_index))
        values, mask, extent = self._pad_ids(inputs, attention)
        (padded,) = write_rule(self._labels_rule, labels.on_compute(), extent)
        warn_if_unscored(compute, padded, self.ignore_index)
        others, _ = write_all(self._rules, self._read_followers(call, self._rules, ids), extent)
        call.made, call.ids = {IDS: values, MASK: mask, LABELS: ids.deliver(padded)} | others, inputs
