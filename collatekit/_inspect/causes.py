"""Why a model may give a sample something else in a batch than alone, as far as the batch's form tells."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._batches.view import BatchView
from .._layouts.concat.view import JoinedView
from .._layouts.flattened.view import FlattenedView
from .._layouts.pad.flatten_view import SequenceRowsView
from .._layouts.pad.view import PaddedView

DROPOUT = "The model gives two results for one batch: dropout or other noise is on. Call eval(), or turn training off."
NAN_ALONE = "The sample has NaN alone too, so the cause is in its data or the model, and not in batching."
DRAWS = "The collate function draws at random, so a sample differs from call to call. Turn its augmentation off."
AS_WIDE_ALONE = "a sample is as wide alone as in the batch. Vary the lengths, and leave out options that fix the width"
_TOGETHER = (
    "Documents that share a row attend to each other. An all-ones attention_mask joins them, as does use_cache=True "
    "in transformers. Pass position_ids and no 2-D mask, or the mask that segment_mask makes."
)
_NO_ATTENTION = (
    "State-space, convolution and linear attention layers, and ALiBi, read no documents from positions, and nor do "
    "recurrent layers. With those, only a row's first document is right. Pad for them."
)
_NO_LIKE = "The output has an entry for each token, but like= does not name its field."
_FLASH = "Flash attention reads packed rows only by cu_seq_lens_q and cu_seq_lens_k: pass cu_seq_lens=True."
_CUT = "A sample that is cut across rows loses its context at the cut. Check with a strategy that cuts none."
_ORDER = "A joined field keeps the samples' order, which packed tokens do not. Give images and audio the rule Media()."
_POSITIONS = (
    "Left padding without positions: a sample's first token is not at position 0. Pass position_ids that count real "
    "tokens only, which CausalLM(position_ids=True) adds."
)
_MEAN = "A mean, sum or maximum runs over padding. Multiply by the mask, and divide by the mask's sum."
_MASK = "The mask is ignored: the model is not given it, or some layer does not use it."
_NO_MASK = "The batch has padding, but no mask for the model: give the rule mask=True."
_OTHER_SIDE = "The function pads on the other side. Then pass side={!r} to check."
_LAST = "The model reads the last column, as logits[:, -1] and generate do, which is padding. Pad on the left."
_SORTS = "The function reorders the samples, such as by length. Give check the samples in that order."
_ACROSS = "Something works across samples, such as batch normalization in training, or indices that were not shifted."
_ROUNDING = "If the difference is small, it may be rounding in half precision. Then raise the tolerance."


def likely_causes(view: BatchView, batch: Any, is_by_token: bool) -> list[str]:
    """Return the explanations that fit this batch's layout, the most specific first."""
    views = [leaf.view for leaf in view.leaves]
    applies: dict[str, bool] = {}
    padded = _padded_views(view)
    if view.segments is not None or any(isinstance(each, FlattenedView) for each in views):
        applies = {_NO_LIKE: not is_by_token, _TOGETHER: True, _NO_ATTENTION: True}
        if view.segments is not None:
            owners, rows = view.segments.pieces[:2]
            applies |= {
                _FLASH: isinstance(batch, Mapping) and "cu_seq_lens_q" not in batch,
                _CUT: len(np.unique([owners, rows], axis=1)[0]) > view.segments.sample_count,
                _ORDER: any(isinstance(each, JoinedView) for each in views),
            }
    elif padded:
        applies = {
            _POSITIONS: any(each.spec.side != "right" for each in padded),
            _MEAN: not is_by_token,
            _LAST: not is_by_token and any(each.spec.side == "right" for each in padded),
            _MASK: any(each.extras for each in padded),
            _NO_MASK: not any(each.extras for each in padded),
        }
    return [cause for cause in applies if applies[cause]] + [_ACROSS, _ROUNDING]


def causes_in_function(side: str) -> list[str]:
    """Return the explanations for a collate function that is said to pad on this side."""
    if side == "left":
        return [_POSITIONS, _MASK, _MEAN, _OTHER_SIDE.format("right"), _SORTS, _ACROSS, _ROUNDING]
    return [_MASK, _MEAN, _LAST, _OTHER_SIDE.format("left"), _SORTS, _ACROSS, _ROUNDING]


def blind_spot(view: BatchView, alone: Sequence[BatchView]) -> str | None:
    """Return why this batch cannot show a fault that batching causes, or None if it can."""
    if view.segments is not None:
        rows = np.unique(view.segments.pieces[:2], axis=1)[1]
        return "no two samples share a packed row. Use shorter ones" if len(set(rows.tolist())) == len(rows) else None
    if _widths(view) and all(_widths(each) == _widths(view) for each in alone):
        return AS_WIDE_ALONE
    return None


def _widths(view: BatchView) -> list[int]:
    return [math.prod(each.values.shape) // max(each.lead[0], 1) for each in _padded_views(view)]


def _padded_views(view: BatchView) -> list[PaddedView]:
    views = [leaf.view for leaf in view.leaves]
    views += [each.inner for each in views if isinstance(each, SequenceRowsView)]
    return [each for each in views if isinstance(each, PaddedView)]
