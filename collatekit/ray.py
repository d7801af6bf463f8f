"""The adapter for Ray Data's `iter_torch_batches`. `map_batches` takes a collator's `from_columns` as it is."""

from __future__ import annotations

from typing import Any

from ray.data.collate_fn import NumpyBatchCollateFn

__all__ = ["CollateFn"]


class CollateFn(NumpyBatchCollateFn):  # type: ignore[misc]
    """Gives Ray's columns to a collator or a recipe, which should have `backend="torch"`."""

    def __init__(self, collator: Any) -> None:
        self.collator = collator

    def __call__(self, batch: dict[str, Any]) -> Any:
        return self.collator.from_columns(batch)
