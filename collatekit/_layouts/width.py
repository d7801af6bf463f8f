"""The options that decide how wide a batch is, and which end of a sample is padded or cut."""

# Annotations are not postponed here, since a subclass's __init__ would look up the fields' types in its own module.

import dataclasses
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

from .._base.errors import CollateError
from .._base.offsets import Shape
from .._base.options import Value, choice, flag, integer, is_iterable, optional_integer
from .routes import ALL_ROUTES, routes_for

Side = Literal["right", "left", "center"]
Sides = Side | Sequence[Side]
Mode = Literal["constant", "edge", "wrap", "reflect"]
End = Literal["left", "right"]
PerAxis = int | Sequence[int | None] | None
_PER_AXIS = ("length", "max_length", "multiple_of")


class Width(NamedTuple):
    """The width options for one axis."""

    length: int | None = None
    max_length: int | None = None
    multiple_of: int | None = None
    buckets: tuple[int, ...] | None = None

    @property
    def limit(self) -> int | None:
        """The greatest length that a sample may have, or None if there is no limit."""
        if self.length is not None:
            return self.length
        return self.buckets[-1] if self.buckets else self.max_length

    @property
    def limit_name(self) -> str:
        """What errors call the option that sets `limit`."""
        if self.length is not None:
            return "length"
        return "the largest bucket" if self.buckets else "max_length"

    @property
    def rounds(self) -> bool:
        """Whether the width can be more than the longest sample."""
        return self.length is not None or bool(self.buckets or self.multiple_of)

    def fit(self, longest: int) -> int:
        """Return the batch's width, given its longest sample, which must be within the limit."""
        if self.length is not None:
            return self.length
        if self.buckets:
            return self.buckets[bisect_left(self.buckets, longest)]
        return longest + -longest % (self.multiple_of or 1)


FREE = Width()


def normalize_width(length: Any = None, max_length: Any = None, multiple_of: Any = None, buckets: Any = None) -> Width:
    """Check the width options for one axis, and return them as a `Width`."""
    if length is max_length is multiple_of is buckets is None:
        return FREE
    length = optional_integer("length", length, 0)
    max_length = optional_integer("max_length", max_length, 0)
    multiple_of = optional_integer("multiple_of", multiple_of, 1)
    if buckets is not None:
        if not is_iterable(buckets) or not (sizes := {integer("a bucket", size, 0) for size in buckets}):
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


def normalize_axes(axis: Any, batch_first: bool = True) -> tuple[int, ...]:
    """Check an `axis` option, and return it as a tuple."""
    axes = tuple(integer("axis", each) for each in axis) if isinstance(axis, tuple | list) else (integer("axis", axis),)
    if not axes or len(set(axes)) < len(axes):
        raise CollateError(f"axis must name at least one axis, and each once, but is {axis!r}.")
    if not flag("batch_first", batch_first) and axes != (0,):
        raise CollateError(f"batch_first=False needs axis=0, but axis is {axis!r}.")
    return axes


def normalize_side(side: Any, axis: Any) -> Side | tuple[Side, ...]:
    """Check a `side` option against a checked `axis`. Return one side, or a tuple if those of the axes differ."""
    if not isinstance(side, tuple | list):
        choice("side", side, *get_args(Side))
        return side
    if not isinstance(axis, tuple | list) or len(side) != len(axis):
        raise CollateError(f"side must be one value or one for each axis in axis={axis!r}, but is {side!r}.")
    for each in side:
        choice("side", each, *get_args(Side))
    return tuple(side) if len(set(side)) > 1 else side[0]


def as_given(values: tuple[Any, ...], option: Any) -> Any:
    """Return an option's checked values in the form that the user wrote: a tuple for a sequence, else one value."""
    return values if isinstance(option, tuple | list) else values[0]


def with_sizes(shape: Sequence[int], axes: Iterable[int], sizes: Iterable[int]) -> Shape:
    """Return the shape with other sizes on these axes."""
    changed = dict(zip(axes, sizes, strict=True))
    return tuple([changed.get(axis, size) for axis, size in enumerate(shape)])


class PadSpec(NamedTuple):
    """The checked options of `pad`, other than the fill."""

    axes: tuple[int, ...] = (0,)
    widths: tuple[Width, ...] = (FREE,)
    side: Side | tuple[Side, ...] = "right"  # a tuple only if the axes' sides differ
    truncate: End | None = None
    several: bool = False  # `axis` was a tuple, so the lengths keep a second axis
    mode: Mode = "constant"
    routes: frozenset[str] = ALL_ROUTES  # the fast routes that support these options
    index_dtype: str | None = None  # of the lengths
    shards_rows: bool = True  # False if the rows are sequences, whose number need not divide over a JAX sharding

    @property
    def sides(self) -> tuple[Side, ...]:
        """The side of each padded axis, or only one if they all have the same."""
        return (self.side,) if isinstance(self.side, str) else self.side

    @property
    def left(self) -> bool:
        return self.side == "left"


def normalize_spec(options: Mapping[str, Any]) -> PadSpec:
    """Check the options of `pad` or a `Pad`, by name. Those at their defaults may be left out."""
    axis, side, mode = options.get("axis", 0), options.get("side", "right"), options.get("mode", "constant")
    axes, several = normalize_axes(axis, options.get("batch_first", True)), isinstance(axis, tuple | list)
    side = normalize_side(side, axis)
    choice("mode", mode, *get_args(Mode))
    choice("truncate", options.get("truncate"), "right", "left", None)
    by_axis = []
    for name in _PER_AXIS:
        value = options.get(name)
        each = value if several and isinstance(value, tuple | list) else [value] * len(axes)
        if len(each) != len(axes):
            raise CollateError(f"{name} must be one value or one for each of {len(axes)} axes, but is {value!r}.")
        by_axis.append(each)
    widths = tuple(map(partial(normalize_width, buckets=options.get("buckets")), *by_axis))
    routes = routes_for({**options, "side": side})
    return PadSpec(axes, widths, side, options.get("truncate"), several, mode, routes, options.get("index_dtype"))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class WidthOptions(Value):
    """The options of `pad` that the Pad rule and the text recipes share."""

    side: Sides = "right"
    length: PerAxis = None
    max_length: PerAxis = None
    multiple_of: PerAxis = None
    buckets: Iterable[int] | None = None
    truncate: End | None = None

    def _normalize_width(self, axis: Any = 0, batch_first: bool = True) -> PadSpec:
        """Check these options, and store them as plain ints and tuples."""
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(WidthOptions)}
        spec = normalize_spec(options | {"axis": axis, "batch_first": batch_first})
        for name in _PER_AXIS:
            if options[name] is not None:
                self._set(**{name: as_given(tuple(getattr(width, name) for width in spec.widths), options[name])})
        if isinstance(self.side, list):
            self._set(side=tuple(self.side))
        self._set(buckets=spec.widths[0].buckets)
        return spec
