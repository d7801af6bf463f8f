"""The warnings for a batch or a sample that has no label to score."""

from __future__ import annotations

import numpy as np

from .._arrays.batch_array import ALL
from .._arrays.sequences import lengths_of, with_cells
from .._backends import HOST, Array, Backend
from .._base.offsets import Ints
from .._base.warn import warn
from .._columns.column import Column
from .kept import Stretches, padded_rows, whole_samples


def has_scored_label(compute: Backend, labels: Array, ignore_index: int, skip_first: bool) -> bool:
    """`labels` has the tokens on its last axis. The first is not scored where the model shifts."""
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
    suspects: Ints | None = None,
    stretches: Stretches | None = None,
) -> None:
    """`suspects` are the samples that must have a label each. They are rows, unless `stretches` says where they lie."""
    if compute.accelerator or not compute.can_read(labels):
        return
    if not has_scored_label(compute, labels, ignore_index, skip_first):
        warn("this batch has no label to score, so its mean loss is NaN. Prompts may fill all that truncation left.")
    elif suspects is not None and len(suspects):
        scored = compute.to_host(labels) != ignore_index
        if skip_first:
            scored[:, 0] = False
        counts = (stretches or padded_rows(scored)).tally(scored, int(suspects.max()) + 1)
        if not counts[suspects].all():
            # The text names no sample, so that Python shows it once and not for each batch.
            warn(
                "this batch has no label to score in some of its samples, which teach nothing. Truncation may have "
                "left only their prompts, or their assistant_masks may be all 0."
            )


def warn_if_unanswered(masks: Column) -> None:
    """An added end token is scored, and would hide that `assistant_masks` marks nothing."""
    masks = with_cells(masks)
    if not masks.compute.accelerator and masks.compute.can_read(masks.flat):
        samples = whole_samples(lengths_of(masks))
        if not samples.tally(masks.compute.to_host(masks.flat) != 0, len(samples.sample)).all():
            warn("some samples of this batch have no label to score but their end token: assistant_masks is all 0.")


def longer_than(lengths: Ints, limit: int) -> Ints | None:
    return np.flatnonzero(lengths > limit) if len(lengths) and lengths.item(lengths.argmax()) > limit else None
