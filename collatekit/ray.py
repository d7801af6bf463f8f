"""The adapter for Ray Data's `iter_torch_batches`. `map_batches` takes a collator's `from_columns` as it is."""

from __future__ import annotations

from typing import Any

from ray.data.collate_fn import NumpyBatchCollateFn, is_tensor_batch_type

from ._batches.moving import move

__all__ = ["CollateFn"]


class CollateFn(NumpyBatchCollateFn):  # type: ignore[misc]
    """Gives Ray's columns to a collator or a recipe.

    Ray moves a batch to the device only if it holds nothing but tensors. This moves the others, such as those with
    text or with `max_length_q`.

    Args:
        collator: It should have `backend="torch"`.
        device: The `device` that `iter_torch_batches` is given. As there, `"auto"` is the device of a Ray Train worker.

    Examples:
        >>> from collatekit.ray import CollateFn
        >>> collate_fn = CollateFn(ck.Collator(backend="torch"))  # for iter_torch_batches(collate_fn=collate_fn)
        >>> collate_fn({"x": np.array([1, 2])})
        {'x': tensor([1, 2])}
    """

    device: Any = "auto"

    def __init__(self, collator: Any, device: Any = "auto") -> None:
        self.collator = collator
        self.device = device

    def __call__(self, batch: dict[str, Any]) -> Any:
        collated = self.collator.from_columns(batch)
        if is_tensor_batch_type(collated) or (device := self._target()) is None:
            return collated
        return move(collated, backend="torch", device=device)

    def _target(self) -> Any:
        """Return the device to move a batch to, or None to leave it where it is."""
        if self.device != "auto":
            return self.device
        if getattr(self.collator, "device", None) is not None:
            return None
        from ray.train.torch import get_device

        try:
            device = get_device()
        except RuntimeError:  # this is no Ray Train worker
            return None
        return None if device.type == "cpu" else device
