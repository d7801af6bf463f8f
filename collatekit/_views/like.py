"""How a model's output follows a field of its batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._arrays.batch_array import host_integers
from .._arrays.fill import normalize_fill
from .._arrays.width import normalize_axes
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape
from .._base.options import is_key
from .._base.value import Value


@dataclass(frozen=True, repr=False, eq=False)
class Like(Value):
    """A value in `like={...}`, for an output whose axes or lengths are not those of its field.

    Args:
        field: The key of the padded or joined field that the output follows.
        axis: The output's axes that follow the field, counted in one sample. By default they are the field's.
            For a `nested` field they count in one sequence, and `()` is for one entry a sequence, such as an embedding.
        lengths: The output's own lengths: an integer for each sample, or a function of the field's lengths, which it
            gets as a NumPy array.
        fill: What `join` pads the output with.

    Examples:
        >>> collator = ck.Collator({"audio": ck.Pad(lengths=True)})
        >>> batch = collator([{"audio": np.ones(4)}, {"audio": np.ones(2)}]) | {"frames": np.ones((2, 2))}
        >>> samples = collator.unbatch(batch, like={"frames": ck.Like("audio", lengths=lambda n: n // 2)})
        >>> [sample["frames"].shape for sample in samples]
        [(2,), (1,)]
    """

    field: Any
    _: KW_ONLY
    axis: int | Sequence[int] | None = None
    lengths: Any = None
    fill: Any = 0

    def __post_init__(self) -> None:
        if not is_key(self.field):
            raise CollateError(f"field must be the key of a field, but is {self.field!r}.")
        if self.axis is not None:
            axes = () if isinstance(self.axis, tuple | list) and not self.axis else normalize_axes(self.axis)
            self._set(axis=axes if isinstance(self.axis, tuple | list) else axes[0])
        if self.lengths is not None and not callable(self.lengths):
            self._set(lengths=normalize_fill(host_integers(self.lengths, "lengths").tolist()))
        self._set(fill=normalize_fill(self.fill))


def field_named(like: Any) -> Any:
    return like.field if isinstance(like, Like) else like


def axes_of(like: Like | None, default: Shape) -> Shape:
    return default if like is None or like.axis is None else normalize_axes(like.axis)


def own_lengths(lengths: Any, read_leaders: Callable[[], Ints], shape: Shape) -> Ints:
    """A `Like`'s lengths in this shape, whose last axis is for the output's axes."""
    if callable(lengths):
        led = read_leaders()
        found = np.asarray(lengths(led[..., 0].copy() if led.shape[-1] == 1 else led.copy()))
        if found.dtype.kind in "iu" and found.shape[: led.ndim - 1] == led.shape[:-1]:
            is_empty = ~led.all(axis=-1).reshape(*led.shape[:-1], *[1] * (found.ndim - led.ndim + 1))
            found = np.where(is_empty & (found < 0), 0, found)  # such as a filler row
        lengths = found
    sizes = host_integers(lengths, "Like's lengths")
    if sizes.shape == shape[:-1]:
        return np.repeat(sizes[..., None], shape[-1], axis=-1)
    if sizes.shape != shape:
        raise CollateError(
            f"Like's lengths have shape {sizes.shape}, but the batch needs {shape[: -1 if shape[-1] == 1 else None]}."
        )
    return sizes
