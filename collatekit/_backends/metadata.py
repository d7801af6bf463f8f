"""MONAI's MetaTensors. An operation on several gives its result the first one's metadata, such as its affine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.errors import CollateError
from .._base.warn import warn
from .equality import are_same
from .standard import Array

_KEEP_IT = "To keep each sample's, give the field the rule Custom(list_data_collate, decollate_batch), from monai.data."


def _metadata(tensor: Array) -> Any:
    return (tensor.meta, tensor.applied_operations) if hasattr(tensor, "applied_operations") else None


def without_differing_metadata(tensors: Sequence[Array]) -> Sequence[Array]:
    """Return the tensors as they are if their metadata agrees. Otherwise warn, and return them without it."""
    if not any(hasattr(cls, "applied_operations") for cls in set(map(type, tensors))):
        return tensors
    found = list(map(_metadata, tensors))
    if all(are_same(found[0], each) for each in found):
        return tensors
    warn(f"the MetaTensors differ in their metadata, so the batch has none. {_KEEP_IT}")
    return [tensor if each is None else tensor.as_tensor() for tensor, each in zip(tensors, found, strict=True)]


def refuse_batched_metadata(tensor: Array) -> None:
    if _metadata(tensor) is not None and tensor.is_batch:
        raise CollateError(f"these rows of a MetaTensor would get other rows' metadata.\n{_KEEP_IT}")
