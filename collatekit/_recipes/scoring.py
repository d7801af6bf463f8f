"""The warning for a batch that has no label to score."""

from __future__ import annotations

from .._arrays.batch_array import ALL
from .._backends import HOST, Array, Backend
from .._base.warn import warn


def has_scored_label(compute: Backend, labels: Array, ignore_index: int, skip_first: bool) -> bool:
    """`labels` has the tokens on its last axis. The first is not scored where the model shifts."""
    if compute is HOST and labels.size and labels.shape[-1] > skip_first and labels.item(+skip_first) != ignore_index:
        return True  # without a prompt, the first label settles it
    if skip_first:
        labels = compute.slice(labels, (ALL, slice(min(1, labels.shape[1]), labels.shape[1])))
    with compute.scope():
        return bool(compute.xp.count_nonzero(labels != ignore_index))


def warn_if_unscored(compute: Backend, labels: Array, ignore_index: int, skip_first: bool = False) -> None:
    if (
        compute.accelerator
        or not compute.can_read(labels)
        or has_scored_label(compute, labels, ignore_index, skip_first)
    ):
        return
    warn("this batch has no label to score, so its mean loss is NaN. Prompts may fill all that truncation left.")
