"""Generated text as a model's output: its options, and the view that cuts it by its prompt and its end token."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._backends import Array
from .._base.dtypes import info
from .._base.errors import CollateError
from .._base.offsets import Ints, runs
from .._base.options import integer, is_iterable
from .._base.warn import warn
from .batch_array import ALL, BatchArray, windows
from .blocks import Blocks
from .like import Follower
from .pad.view import PaddedView
from .view import FieldView, Taken


@dataclass(frozen=True, repr=False, eq=False)
class Generated(Follower):
    """A value in `like=`, for the token ids that a model's `generate` returns.

    A sample gets its new tokens, up to and including the first `eos_id`. `take` and `split` keep the output with its
    samples. `join` pads only rows that have ended, and raises otherwise.

    Args:
        field: The key of the padded prompts. Each row must begin with its prompt, padding included. A prompt that ends
            in padding gives a warning: pad on the left. Leave the field out for an encoder-decoder, whose first token
            is the start token, and counts as the prompt.
        eos_id: The id that ends a text, or several. Without it a sample gets all that follows its prompt.
        prompt: Put a sample's real prompt before its new tokens.
        per_sample: The rows for each sample, as in `num_return_sequences`. Above 1, a sample gets a list.

    Examples:
        >>> collator = ck.Collator({"ids": ck.Pad(side="left", mask=True)})
        >>> batch = collator([{"ids": [5, 6]}, {"ids": [7]}]) | {"text": np.array([[5, 6, 2, 0], [0, 7, 8, 9]])}
        >>> samples = collator.unbatch(batch, like={"text": ck.Generated("ids", eos_id=2)})
        >>> [sample["text"].tolist() for sample in samples]
        [[2], [8, 9]]
    """

    field: Any = None
    _: KW_ONLY
    eos_id: int | Iterable[int] | None = None
    prompt: bool = False
    per_sample: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_flags()
        self._set(per_sample=integer("per_sample", self.per_sample, 1))
        ids: Any = self.eos_id
        if is_iterable(ids) and not isinstance(ids, str | bytes):
            self._set(eos_id=tuple([integer("each of eos_id", each, 0, 2**63 - 1) for each in ids]))
        elif ids is not None:
            self._set(eos_id=integer("eos_id", ids, 0, 2**63 - 1))


class GeneratedView(FieldView):
    """Rows that hold a padded prompt and then new tokens, `per_sample` of them for each sample."""

    def __init__(self, value: Any, leader: FieldView | None, options: Generated) -> None:
        """`leader` is the view of the prompts' field, if the options name one."""
        self.values, self.options = BatchArray(value), options
        shape, each = self.values.shape, options.per_sample
        if len(shape) != 2 or info(self.values.dtype).kind not in "iu":
            raise CollateError(f"Generated is for rows of token ids, but found {self.values.dtype} of shape {shape}.")
        if not isinstance(leader, PaddedView | None) or (leader and not _is_token_rows(leader)):
            raise CollateError(f"Generated needs prompts that are padded rows of tokens, but {options.field!r} is not.")
        self.leader = leader
        self._end_ids = np.array(() if options.eos_id is None else options.eos_id, np.int64).ravel()
        self.count = shape[0] // each if leader is None else leader.count
        if shape[0] != (self.count or 0) * each:
            wanted = "" if leader is None else f" of {leader.count}"
            raise CollateError(
                f"{shape[0]} rows, but per_sample={each} needs so many for each sample{wanted}.\n"
                "Set per_sample to generate's num_return_sequences."
            )
        self.prompt_width = min(shape[1], 1) if leader is None else leader.widths[0]
        if leader is not None:
            self._require_prompts(leader)

    @cached_property
    def _tokens(self) -> Ints:
        return self.values.host()

    def _require_prompts(self, leader: PaddedView) -> None:
        prompts, each = leader.values.host(), self.options.per_sample
        sample = None
        if self.values.shape[1] >= self.prompt_width:
            differs = (self._tokens[:, : self.prompt_width] != prompts.repeat(each, axis=0)).any(axis=1)
            if not differs.any():
                return
            sample = int(differs.argmax()) // each
        raise CollateError(
            f"it does not begin with its padded prompt in {self.options.field!r}.\n"
            "Pass all that generate returned. For an encoder-decoder, give Generated no field.",
            sample=sample,
        )

    @cached_property
    def _is_end(self) -> Array:
        """For each of the tokens after the prompt, whether it is an end token."""
        return np.isin(self._tokens[:, self.prompt_width :], self._end_ids)

    def _rows_of(self, samples: Sequence[int]) -> Sequence[int]:
        each = self.options.per_sample
        if isinstance(samples, range):
            return range(samples.start * each, samples.stop * each)
        return runs(np.array(samples, np.int64) * each, np.full(len(samples), each)).tolist()

    def _prompt_spans(self) -> list[slice]:
        """Return where each sample's real prompt lies in its rows."""
        leader = self.leader
        if leader is None:
            return [slice(0, self.prompt_width)] * (self.count or 0)
        lengths = leader.required_lengths("prompt=True needs the prompts' lengths")
        return [span for (span,) in windows(lengths, (0,), leader.widths, leader.spec.side)]

    @cached_property
    def _ends_in_padding(self) -> Array:
        """For each sample, whether padding lies between its prompt and its new tokens."""
        leader = self.leader
        assert leader is not None
        is_real = leader.valid_mask()
        if is_real is None:  # only the fill tells, and on the left it is no sign of padding at the end
            is_real = (leader.values.host() != leader.fill) | (leader.spec.side == "left")
        return is_real.any(axis=1) & ~is_real[:, -1:].all(axis=1)

    def samples(self, rows: Sequence[int]) -> list[Any]:
        if self.leader is not None and self._ends_in_padding[list(rows)].any():
            warn(
                "a prompt ends in padding, so a decoder goes on from the padding, and its text is wrong. "
                'Collate prompts with side="left", and give the samples no padding of their own.'
            )
        compute, array, each, start = self.values.compute, self.values.array, self.options.per_sample, self.prompt_width
        is_past_end = self._is_end.cumsum(axis=1) > self._is_end
        stops, own_rows = (self.values.shape[1] - is_past_end.sum(axis=1)).tolist(), self._rows_of(rows)
        texts = [compute.slice(array, (row, slice(start, stops[row]))) for row in own_rows]
        if self.options.prompt:
            spans = self._prompt_spans()
            prompts = [compute.slice(array, (row, spans[row // each])) for row in own_rows]
            texts = list(map(compute.concat, zip(prompts, texts, strict=True)))
        texts = self.values.deliver_each(texts)
        return texts if each == 1 else [texts[at : at + each] for at in range(0, len(texts), each)]

    def take(self, rows: Sequence[int], trim: bool) -> Taken:
        taken = self.values.select(self._rows_of(rows))
        if trim and self.leader is not None:
            taken = self._behind(self.leader.take(rows, True)[0], self._new_tokens(taken))
        return self.values.deliver(taken), {}

    def join(self, views: Sequence[GeneratedView]) -> Taken:
        widths = [view.values.shape[1] - view.prompt_width for view in views]
        for at, view in enumerate(views):
            if widths[at] < max(widths) and not (has_ended := view._is_end.any(axis=1)).all():  # noqa: SLF001
                raise CollateError(
                    f"row {has_ended.argmin()} of batch {at} has not ended, so padding would look like more of its "
                    "text.\nGive Generated its eos_id, and generate all batches with the same max_new_tokens. Or "
                    "unbatch each."
                )
        blocks, leader = Blocks([view.values for view in views]), self.leader
        starts: list[dict[int, int]] = [{}] * len(views)
        if leader is None:  # there is no field's fill to take, and more end tokens say nothing new
            fill = next(iter(self._end_ids.tolist()), 0)
            return blocks.concat_padded(0, {1: max([view.values.shape[1] for view in views])}, starts, fill), {}
        blocks.arrays = [view._new_tokens(array) for view, array in zip(views, blocks.arrays, strict=True)]  # noqa: SLF001
        new = BatchArray(blocks.concat_padded(0, {1: max(widths)}, starts, leader.fill))
        prompts = leader.join([view.leader for view in views if view.leader])[0]
        return new.deliver(self._behind(prompts, new.array)), {}

    def _new_tokens(self, rows: Array) -> Array:
        return self.values.compute.slice(rows, (ALL, slice(self.prompt_width, rows.shape[1])))

    def _behind(self, prompts: Array, new_tokens: Array) -> Array:
        """Return the new tokens behind their prompts, which are padded as their field now has them."""
        source, compute = BatchArray(prompts), self.values.compute
        repeated = source.select(np.arange(source.shape[0]).repeat(self.options.per_sample))
        repeated = compute.astype(compute.adopt(repeated, source.compute, source.dtype), self.values.dtype)
        return compute.concat([repeated, new_tokens], 1)


def _is_token_rows(view: PaddedView) -> bool:
    return len(view.values.shape) == 2 and view.batch_first
