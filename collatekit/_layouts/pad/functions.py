"""The functions `pad`, `unpad` and `length_mask`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict, Unpack, overload

from ..._backends import HOST, Array, is_array, library_of
from ..._backends.layout import start_of
from ..._backends.torch_compile import uncompiled
from ..._base.errors import CollateError
from ..._base.memo import Memo, plain_key
from ..._base.options import choice, integer
from ..._columns.destination import MAX_BYTES, require_affordable
from ..._columns.reading import read, read_for_kernel
from ..._columns.sources import field_of
from ..batch_array import BatchArray, host_integers, windows
from ..bundles import A, Padded, Ragged
from ..fill import kind_of_fill, normalize_fill
from ..routes import routes_for
from ..stack.rule import stack
from ..width import End, Mode, PadSpec, PerAxis, Side, Sides, normalize_axes, normalize_side, normalize_spec
from .ragged import pad_ragged
from .view import PaddedView
from .write import Padding

_paddings: Memo[Padding] = Memo()


def _padding(**options: Any) -> Padding:
    """Return the arrangement for `pad`'s options. Plain ones are checked only once."""
    key = plain_key(tuple(options.values()))
    if padding := _paddings.get(key):
        return padding
    fill = options.pop("fill")
    spec = normalize_spec(options)
    if not is_array(fill) or library_of(fill) is HOST:  # another library's array may carry a gradient
        fill = normalize_fill(fill)
    spec = spec._replace(routes=spec.routes & routes_for({"fill": fill}))
    return _paddings.keep(key, Padding(spec, fill, Padded._fields, bool(options["batch_first"])))


class PadOptions(TypedDict, total=False):
    """The keywords of `pad`, for its overloads."""

    axis: int | Sequence[int]
    side: Sides
    length: PerAxis
    max_length: PerAxis
    multiple_of: PerAxis
    buckets: Iterable[int] | None
    truncate: End | None
    batch_first: bool
    max_bytes: int
    mode: Mode


@overload
def pad(arrays: Iterable[A], fill: Any = 0, **options: Unpack[PadOptions]) -> Padded[A]: ...
@overload
def pad(arrays: Iterable[Any], fill: Any = 0, **options: Unpack[PadOptions]) -> Padded[Any]: ...
@uncompiled
def pad(
    arrays: Iterable[Any],
    fill: Any = 0,
    *,
    axis: int | Sequence[int] = 0,
    side: Sides = "right",
    length: PerAxis = None,
    max_length: PerAxis = None,
    multiple_of: PerAxis = None,
    buckets: Iterable[int] | None = None,
    truncate: End | None = None,
    batch_first: bool = True,
    max_bytes: int = MAX_BYTES,
    mode: Mode = "constant",
) -> Padded:
    """Pad samples to one width and stack them. The width is the longest sample's, unless an option sets it.

    Args:
        arrays: Arrays of one library, (nested) lists of numbers, an Arrow or polars column of lists, or a
            `Ragged` that is joined on `axis`.
        fill: A number, or an array that broadcasts over the padded batch. The dtype must hold it.
        axis: The sample's axis to pad, or a tuple of them in ascending order.
        side: Where the padding goes, on all axes or as a tuple for each. With `"center"` an odd cell goes at the end.
        length: The exact width. Like the next two, one value or one for each axis.
        max_length: The greatest width.
        multiple_of: Rounds the width up.
        buckets: The widths to choose from; the smallest that fits is taken.
        truncate: The end to cut from a sample over the limit. Without it, such a sample is an error.
        batch_first: If False, the values are `(L, B, ...)`. Mask and lengths stay batch-first.
        max_bytes: A larger batch is refused before it is allocated.
        mode: `"edge"`, `"wrap"` and `"reflect"` pad with the sample's own values, as `np.pad` does.

    Examples:
        >>> ck.pad([[5, 6, 7], [8]], fill=-1, side="left").values.tolist()
        [[5, 6, 7], [-1, -1, 8]]
    """
    padding = _padding(
        fill=fill,
        axis=axis,
        side=side,
        length=length,
        max_length=max_length,
        multiple_of=multiple_of,
        buckets=buckets,
        truncate=truncate,
        batch_first=batch_first,
        mode=mode,
    )
    max_bytes = integer("max_bytes", max_bytes, 0)
    if isinstance(arrays, Ragged):
        return Padded._make(pad_ragged(*arrays, padding, max_bytes))
    field = field_of(arrays, max_bytes)
    column = read_for_kernel(field) or read(field, None, None, kind_of_fill(padding.fill))
    return Padded._make(padding.write(column))


@overload
def unpad(
    values: A, lengths: Any, *, axis: int | Sequence[int] = 0, side: Sides = "right", batch_first: bool = True
) -> list[A]: ...
@overload
def unpad(
    values: Any, lengths: Any, *, axis: int | Sequence[int] = 0, side: Sides = "right", batch_first: bool = True
) -> list[Any]: ...
@uncompiled
def unpad(
    values: Array,
    lengths: Any,
    *,
    axis: int | Sequence[int] = 0,
    side: Sides = "right",
    batch_first: bool = True,
) -> list[Array]:
    """Return the samples of a padded batch, possibly as views. The options are those that `pad` was given.

    Examples:
        >>> ck.unpad(np.array([[5, 6], [7, 0]]), [2, 1])
        [array([5, 6]), array([7])]
    """
    spec = PadSpec(normalize_axes(axis, batch_first), side=normalize_side(side, axis))
    if not is_array(values):
        values = stack(values)
    view = PaddedView(values, {}, spec, 0, bool(batch_first))
    sizes, rows = host_integers(lengths, "lengths"), view.lead[0]
    expected = (rows, len(view.axes)) if isinstance(axis, tuple | list) else (rows,)
    if sizes.shape != expected:
        raise CollateError(f"lengths has shape {sizes.shape}, but values of shape {view.values.shape} need {expected}.")
    view.known_lengths = sizes.reshape(rows, len(view.axes))
    return view.samples(range(rows))


@uncompiled
def length_mask(lengths: Any, length: int, *, side: Side = "right") -> Array:
    """Return a bool mask of shape `(*lengths.shape, length)`, True on real data.

    A length outside 0 to `length` is an error, except under `jax.jit` and on `meta`, which hide it.

    Examples:
        >>> ck.length_mask([2, 1], 3).tolist()
        [[True, True, False], [True, False, False]]
    """
    choice("side", side, "right", "left", "center")
    length = integer("length", length, 0)
    source = BatchArray(lengths if is_array(lengths) else host_integers(lengths, "lengths"))
    compute = source.compute
    require_affordable(math.prod(source.shape) * length)
    if not source.dtype.startswith(("int", "uint")):
        raise CollateError(f"lengths must be integers, but found {source.dtype}.")
    if compute.can_read(source.array):
        sizes = host_integers(source.array, "lengths").reshape(-1, 1)
        if sizes.size and sizes.max() > length:
            windows(sizes, (0,), (length,), "right")
        builder = source.output.builder
        mask = builder.reshape(builder.mask(sizes, (length,), side), (*source.shape, length))
        return source.output.adopt(mask, builder, "bool")
    positions, sizes = compute.arange(length), compute.astype(source.array, compute.default_dtype("i"))[..., None]
    start = start_of(sizes, length, side)
    return (positions >= start) & (positions < start + sizes)
