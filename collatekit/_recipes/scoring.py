"""Warnings for a batch or a sample with no scored label: none that counts in the loss."""

from __future__ import annotations

import numpy as np

from .._backends import HOST, Array, Backend
from .._base.offsets import Ints
from .._base.warn import warn
from .._layouts.batch_array import ALL
from .._layouts.sequences import Sequences
from .kept import Stretches, whole_samples

_NO_ANSWER = "Their assistant_masks is all 0. The chat template needs a {% generation %} block around each answer."


def has_scored_label(compute: Backend, labels: Array, ignore_index: int, skip_first: bool) -> bool:
    """Return whether any label counts in the loss. `skip_first` omits each row's first, as models that shift do."""
    is_quick = compute is HOST and labels.size and labels.shape[-1] > skip_first
    if is_quick and (labels.item(+skip_first) != ignore_index or labels.item(-1) != ignore_index):
        return True  # the first label settles it where there is no prompt, and the last where there is no padding
    if skip_first:
        labels = compute.slice(labels, (ALL, slice(min(1, labels.shape[1]), labels.shape[1])))
    with compute.scope():
        return bool(compute.xp.count_nonzero(labels != ignore_index))


def warn_if_unscored(
    compute: Backend,
    labels: Array,
    ignore_index: int,
    skip_first: bool = False,
    must_score: Ints | None = None,
    stretches: Stretches | None = None,
    answers: Sequences | None = None,
) -> None:
    """Warn if the batch, or one of the samples in `must_score`, has no label that counts in the loss.

    Samples are rows, unless `stretches` says where they lie. `answers` are a chat's `assistant_masks`. No warning names
    a sample, so that Python shows it only once.
    """
    if compute.accelerator or not compute.can_read(labels):
        return
    if must_score is not None and len(must_score):
        scored = compute.to_host(labels) != ignore_index
        if skip_first:
            scored[:, :1] = False
        has_label = scored.any(axis=1) if stretches is None else stretches.tally(scored, int(must_score.max()) + 1)
        if has_label[must_score].all():
            return
    if not has_scored_label(compute, labels, ignore_index, skip_first):
        problem = "this batch has no label to score, so its mean loss is NaN."
    elif must_score is not None and len(must_score):
        problem = "this batch has no label to score in some of its samples, which teach nothing."
    else:
        return
    if answers is not None and _has_unanswered(answers):
        warn(f"{problem} {_NO_ANSWER}")
    else:
        warn(f"{problem} Prompts may fill all that truncation left.")


def _has_unanswered(masks: Sequences) -> bool:
    if masks.compute.accelerator or not masks.compute.can_read(masks.cells):
        return False
    samples = whole_samples(masks.lengths)
    return not samples.tally(masks.compute.to_host(masks.cells) != 0, len(samples.sample)).all()


def warn_if_unanswered(masks: Sequences) -> None:
    """Warn if a sample's `assistant_masks` is all 0, which an added end token, being scored, would hide."""
    if _has_unanswered(masks):
        warn(f"some samples of this batch have no label to score but their end token. {_NO_ANSWER}")


def longer_than(lengths: Ints, limit: int) -> Ints | None:
    """Return the indices of the lengths above the limit, or None if there are none."""
    return np.flatnonzero(lengths > limit) if len(lengths) and lengths.item(lengths.argmax()) > limit else None
