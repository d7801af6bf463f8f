"""How a model's output follows a field of its batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._backends import is_array
from .._base.errors import CollateError
from .._base.offsets import Ints, Shape
from .._base.options import Value, is_key
from .batch_array import BatchArray, host_integers
from .fill import normalize_fill
from .width import as_given, normalize_axes


class _DefaultFill(int):
    """The type of `Like`'s default fill. Unlike an explicit 0, it lets generated text take its field's fill."""


DEFAULT_FILL = _DefaultFill(0)


@dataclass(frozen=True, repr=False, eq=False)
class Follower(Value):
    """The base of the values in `like=` that say more than their field's key."""

    field: Any

    def __post_init__(self) -> None:
        if not is_key(self.field):
            raise CollateError(f"field must be the key of a field, but is {self.field!r}.")


@dataclass(frozen=True, repr=False, eq=False)
class Like(Follower):
    """A value in `like={...}`, for an output whose axes or lengths are not those of its field.

    Args:
        field: The key of the padded or joined field that the output follows.
        axis: The output's axes that follow the field, counted in one sample. By default they are the field's.
            For a `nested` field they count in one sequence, and `()` is for one entry a sequence, such as an embedding.
            For a packed field, `()` is for one entry a packed row.
        lengths: The output's own lengths: an integer for each sample, or a function of the field's lengths, which it
            gets as a NumPy array.
        fill: What `join` pads the output with. By default that is the field's fill for integers that begin with the
            field's values, as generated text does, and else 0.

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
    fill: Any = DEFAULT_FILL

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.axis, tuple | list) and not self.axis:
            self._set(axis=())
        elif self.axis is not None:
            self._set(axis=as_given(normalize_axes(self.axis), self.axis))
        if self.lengths is not None and not callable(self.lengths):
            self._set(lengths=normalize_fill(host_integers(self.lengths, "lengths").tolist()))
        self._set(fill=normalize_fill(self.fill))


def fill_of(like: Like | None) -> Any:
    """Return the fill that the user gave an output, or None."""
    return None if like is None or like.fill is DEFAULT_FILL else like.fill


def field_named(like: Any) -> Any:
    """Return the key of the field that a value of `like={...}` names."""
    return like.field if isinstance(like, Follower) else like


def axes_of(like: Like | None, default: Shape) -> Shape:
    """Return the output's axes that follow its field: the `Like`'s, or else the default."""
    return default if like is None or like.axis is None else normalize_axes(like.axis)


def own_lengths(lengths: Any, read_leaders: Callable[[], Ints], shape: Shape) -> Ints:
    """Return a `Like`'s `lengths` as integers of this shape, whose last axis has an entry for each padded axis."""
    if callable(lengths):
        led = read_leaders()
        try:
            found = lengths(led.reshape(_public_shape(led.shape)).copy())
        except Exception as error:
            error.add_note(
                "Like's lengths= gets the field's lengths as a NumPy array. For a function of tensors, write "
                "lengths=lambda n: function(torch.from_numpy(n))."
            )
            raise
        found = BatchArray(found).host() if is_array(found) else np.asarray(found)
        if found.dtype.kind in "iu" and found.shape[: led.ndim - 1] == led.shape[:-1]:
            is_empty = ~led.all(axis=-1).reshape(*led.shape[:-1], *[1] * (found.ndim - led.ndim + 1))
            found = np.where(is_empty & (found < 0), 0, found)  # such as a filler row
        lengths = found
    sizes = host_integers(lengths, "Like's lengths")
    if sizes.shape == shape[:-1]:
        return np.repeat(sizes[..., None], shape[-1], axis=-1)
    if sizes.shape != shape:
        raise CollateError(f"Like's lengths have shape {sizes.shape}, but the batch needs {_public_shape(shape)}.")
    return sizes


def _public_shape(shape: Shape) -> Shape:
    """Return the shape of lengths as users see them: with only one padded axis, they have no last axis for it."""
    return shape[:-1] if shape[-1] == 1 else shape
