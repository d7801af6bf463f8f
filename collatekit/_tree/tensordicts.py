"""TensorDicts, which know their batch size."""

from __future__ import annotations

import sys
from typing import Any

from .._backends import is_array_type
from .._base.errors import CollateError
from .forms import Fields, Form


def is_tensordict(cls: type) -> bool:
    return bool(sys.modules.get("tensordict")) and issubclass(cls, sys.modules["tensordict"].TensorDictBase)


def _open(record: Any) -> Fields:
    is_plain = sys.modules["tensordict"].is_non_tensor
    return {key: value.tolist() if is_plain(value) else value for key, value in record.items()}


def build_with(fields: Fields, batch_size: Any) -> Any:
    """Return a TensorDict, or the plain dict if it holds another library's arrays, which would become tensors."""
    tensordict, tensor = sys.modules["tensordict"], sys.modules["torch"].Tensor
    if not fields or any(is_array_type(type(value)) and not isinstance(value, tensor) for value in fields.values()):
        return fields
    entries = {}
    for key, value in fields.items():
        if isinstance(value, tensor | dict | tensordict.TensorDictBase):
            entries[key] = value
        elif batch_size and isinstance(value, list) and value:
            entries[key] = tensordict.NonTensorStack(*map(tensordict.NonTensorData, value))
        else:
            entries[key] = tensordict.NonTensorData(value, batch_size=batch_size)
    try:
        return tensordict.TensorDict(entries, batch_size)
    except RuntimeError as error:
        raise CollateError(f"every field of a TensorDict needs a row for each sample: {error}") from None


def _build_batch(cls: type, fields: Fields) -> Any:
    """Take the batch size from the first field that has rows."""
    for value in fields.values():
        if isinstance(value, list):
            return build_with(fields, [len(value)])
        if len(getattr(value, "shape", ())):
            return build_with(fields, value.shape[:1])
    return build_with(fields, [])


TENSORDICT = Form(_open, _build_batch, takes_keys=True, build_sample=lambda cls, fields: build_with(fields, []))
