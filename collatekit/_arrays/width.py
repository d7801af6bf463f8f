"""The options that decide how wide a batch is, and which end of a sample is padded or cut."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

from .._base.errors import CollateError
from .._base.options import choice, flag, integer, is_iterable

End = Literal["left", "right"]
Side = Literal["right", "left", "center"]
Mode = Literal["constant", "edge", "wrap", "reflect"]
PerAxis = int | Sequence[int | None] | None


class Width(NamedTuple):
    """The width options for one axis."""

    length: int | None = None
    max_length: int | None = None
    multiple_of: int | None = None
    buckets: tuple[int, ...] | None = None

    @property
    def limit(self) -> int | None:
        """The longest sample that fits."""
        if self.length is not None:
            return self.length
        return self.buckets[-1] if self.buckets else self.max_length

    @property
    def limit_name(self) -> str:
        return "length" if self.length is not None else "the largest bucket" if self.buckets else "max_length"

    @property
    def rounds(self) -> bool:
        """Whether the width can be more than the longest sample."""
        return self.length is not None or bool(self.buckets or self.multiple_of)

    def fit(self, longest: int) -> int:
        """The width for a longest sample that is within the limit."""
        if self.length is not None:
            return self.length
        if self.buckets:
            return self.buckets[bisect_left(self.buckets, longest)]
        return longest + -longest % (self.multiple_of or 1)


FREE = Width()


def normalize_width(length: Any = None, max_length: Any = None, multiple_of: Any = None, buckets: Any = None) -> Width:
    if length is max_length is multiple_of is buckets is None:
        return FREE
    length = None if length is None else integer("length", length, 0)
    max_length = None if max_length is None else integer("max_length", max_length, 0)
    multiple_of = None if multiple_of is None else integer("multiple_of", multiple_of, 1)
    if buckets is not None:
        sizes = {integer("a bucket", size, 0) for size in buckets} if is_iterable(buckets) else ()
        if not sizes:
            raise CollateError(f"buckets must be a list of widths, but is {buckets!r}.")
        if length is not None:
            raise CollateError("length and buckets contradict each other.\nGive one of them.")
        buckets = tuple(sorted(sizes))
    for name, size in [
        ("length", length),
        ("max_length", max_length),
        *[("bucket", b) for b in buckets or ()],
    ]:
        if size is not None and multiple_of and size % multiple_of:
            raise CollateError(f"{name} {size} is no multiple of multiple_of={multiple_of}.\nChange one of them.")
        if size is not None and max_length is not None and size > max_length:
            raise CollateError(f"{name} {size} exceeds max_length={max_length}.\nChange one of them.")
    return Width(length, max_length, multiple_of, buckets)


class PadSpec(NamedTuple):
    """All that `pad` needs to know besides the fill."""

    axes: tuple[int, ...] = (0,)
    widths: tuple[Width, ...] = (FREE,)
    side: Side = "right"
    truncate: End | None = None
    several: bool = False  # `axis` was a tuple, so the lengths keep a second axis
    mode: Mode = "constant"

    @property
    def left(self) -> bool:
        return self.side == "left"


def normalize_axes(axis: Any, batch_first: bool = True) -> tuple[int, ...]:
    several = isinstance(axis, tuple | list)
    axes = tuple(integer("axis", each) for each in axis) if several else (integer("axis", axis),)
    if not axes or len(set(axes)) < len(axes):
        raise CollateError(f"axis must name at least one axis, and each once, but is {axis!r}.")
    if not flag("batch_first", batch_first) and axes != (0,):
        raise CollateError(f"batch_first=False needs axis=0, but axis is {axis!r}.")
    return axes


def normalize_spec(
    axis: Any = 0,
    side: Any = "right",
    length: Any = None,
    max_length: Any = None,
    multiple_of: Any = None,
    buckets: Any = None,
    truncate: Any = None,
    batch_first: bool = True,
    mode: Any = "constant",
) -> PadSpec:
    axes, several = normalize_axes(axis, batch_first), isinstance(axis, tuple | list)
    choice("side", side, *get_args(Side))
    choice("mode", mode, *get_args(Mode))
    choice("truncate", truncate, "right", "left", None)
    if not several:
        return PadSpec(axes, (normalize_width(length, max_length, multiple_of, buckets),), side, truncate, False, mode)
    options = []
    for name, value in (("length", length), ("max_length", max_length), ("multiple_of", multiple_of)):
        each = value if isinstance(value, tuple | list) else [value] * len(axes)
        if len(each) != len(axes):
            raise CollateError(f"{name} must be one value or one for each of {len(axes)} axes, but is {value!r}.")
        options.append(each)
    widths = tuple(normalize_width(*each, buckets) for each in zip(*options, strict=True))  # type: ignore[call-arg]
    return PadSpec(axes, widths, side, truncate, True, mode)
