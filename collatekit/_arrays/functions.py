"""The array functions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from .. import _native
from .._backends import HOST, Array, library_of
from .._backends.compiler import uncompiled
from .._backends.layout import start_of
from .._base.errors import CollateError
from .._base.memo import Memo
from .._base.options import choice, integer
from .._base.value import plain_key
from .._columns.destination import MAX_BYTES, Destination, require_affordable
from .._columns.field import Field, as_samples
from .._columns.reading import read, read_for_kernel
from .._columns.tables import open_field
from .._tables.arrays import Arrays
from .._tables.reading import read_column, table_kind
from .._tree import is_array
from .batch_array import BatchArray, host_integers, sample_axes, windows
from .fill import kind_of_fill, normalize_fill
from .joining import Joining
from .padding import Padding
from .ragged import pad_ragged
from .stacking import Stacking
from .width import End, Mode, PerAxis, Side, normalize_axes, normalize_spec
from .without_core import pad_plain


class Padded(NamedTuple):
    """A padded batch.

    Attributes:
        values: The samples and the fill, of shape `(B, ...)`.
        mask: Bool, True on real data, of shape `(B, *padded sizes)`.
        lengths: Of shape `(B,)`, or `(B, k)` for a tuple of k axes.

    Examples:
        >>> values, mask, lengths = ck.pad([[5, 6], [7]])
        >>> values[mask].tolist(), lengths.tolist()
        ([5, 6, 7], [2, 1])
    """

    values: Array
    mask: Array
    lengths: Array


class Ragged(NamedTuple):
    """A joined batch. Sample `i` lies from `offsets[i]` to `offsets[i + 1]` on the joined axis.

    Attributes:
        values: The samples, one after another.
        offsets: Of shape `(B + 1,)`.

    Examples:
        >>> ck.pad(ck.Ragged(np.array([5, 6, 7]), np.array([0, 2, 3]))).values.tolist()
        [[5, 6], [7, 0]]
    """

    values: Array
    offsets: Array


def field_of(arrays: Iterable[Any], max_bytes: int = MAX_BYTES) -> Field:
    samples = arrays if type(arrays) is list and arrays else _samples_of(arrays)
    field = open_field(samples, Destination(None, None, max_bytes))
    field.require_all()
    return field


def _samples_of(arrays: Any) -> Any:
    library, kind = table_kind(type(arrays))
    if kind == "column" and library != "pandas" and len(arrays):
        column = read_column(arrays, ())
        if not isinstance(column, Arrays) or column.levels:  # single numbers come one by one, as Python's
            return column
    return as_samples(arrays)


@lru_cache(maxsize=32, typed=True)
def _stacking(axis: int) -> Stacking:
    return Stacking(axis)


@lru_cache(maxsize=32, typed=True)
def _joining(axis: int) -> Joining:
    return Joining(axis, ("values", "offsets"))


@uncompiled
def stack(arrays: Iterable[Any], *, axis: int = 0) -> Array:
    """Stack samples of one shape along a new axis, which is `axis` of the result.

    Examples:
        >>> ck.stack([[1, 2], [3, 4]], axis=1).tolist()
        [[1, 3], [2, 4]]
    """
    stacking = _stacking(integer("axis", axis))
    return (stacking.write_compiled(arrays, MAX_BYTES) or stacking.write_and_compile(read(field_of(arrays))))[0]


@uncompiled
def concat(arrays: Iterable[Any], *, axis: int = 0) -> Ragged:
    """Join samples along one of their axes. All other axes must agree.

    Examples:
        >>> ck.concat([[5, 6], [7]])
        Ragged(values=array([5, 6, 7]), offsets=array([0, 2, 3]))
    """
    joining = _joining(integer("axis", axis))
    return Ragged._make(joining.write_compiled(arrays, MAX_BYTES) or joining.write_and_compile(read(field_of(arrays))))


_paddings: Memo[Padding] = Memo()


def _padding(*arguments: Any) -> Padding:
    """The fill, and then the options of `normalize_spec`. Plain ones are checked only once."""
    key = plain_key(arguments)
    if padding := _paddings.get(key):
        return padding
    fill, *options = arguments
    spec = normalize_spec(*options)
    if not is_array(fill) or library_of(fill) is HOST:  # another library's array may carry a gradient
        fill = normalize_fill(fill)
    return _paddings.keep(key, Padding(spec, fill, Padded._fields, batch_first=bool(options[-2])))


@uncompiled
def pad(
    arrays: Iterable[Any],
    fill: Any = 0,
    *,
    axis: int | Sequence[int] = 0,
    side: Side = "right",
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
        side: Where the padding goes. With `"center"` an odd cell goes at the end.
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
    padding = _padding(fill, axis, side, length, max_length, multiple_of, buckets, truncate, batch_first, mode)
    max_bytes = max_bytes if max_bytes is MAX_BYTES else integer("max_bytes", max_bytes, 0)
    if padded := padding.write_compiled(arrays, max_bytes):
        return Padded._make(padded)
    if isinstance(arrays, Ragged):
        return Padded._make(pad_ragged(*arrays, padding, max_bytes))
    field = field_of(arrays, max_bytes)
    if not _native.core and (padded := pad_plain(field, padding)):
        return Padded._make(padded)
    column = read_for_kernel(field) or read(field, None, None, kind_of_fill(padding.fill))
    return Padded._make(padding.write_and_compile(column))


@uncompiled
def unpad(
    values: Array,
    lengths: Any,
    *,
    axis: int | Sequence[int] = 0,
    side: Side = "right",
    batch_first: bool = True,
) -> list[Array]:
    """The samples of a padded batch, possibly as views. The options are those that `pad` was given.

    Examples:
        >>> ck.unpad(np.array([[5, 6], [7, 0]]), [2, 1])
        [array([5, 6]), array([7])]
    """
    choice("side", side, "right", "left", "center")
    source = BatchArray(values if is_array(values) else stack(values))
    axes = sample_axes(normalize_axes(axis, batch_first), source.shape)
    rows = source.shape[0 if batch_first else 1]
    sizes = host_integers(lengths, "lengths")
    expected = (rows, len(axes)) if isinstance(axis, tuple | list) else (rows,)
    if sizes.shape != expected:
        raise CollateError(f"lengths has shape {sizes.shape}, but values of shape {source.shape} need {expected}.")
    widths = tuple(source.shape[each + 1] for each in axes) if batch_first else source.shape[:1]
    found = enumerate(windows(sizes.reshape(rows, len(axes)), axes, widths, side))
    return source.pieces((row, *window) if batch_first else (*window, row) for row, window in found)


@uncompiled
def length_mask(lengths: Any, length: int, *, side: Side = "right") -> Array:
    """A bool mask of shape `(*lengths.shape, length)`, True on real data.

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
    places, sizes = compute.arange(length), compute.astype(source.array, compute.default_dtype("i"))[..., None]
    start = start_of(sizes, length, side)
    return (places >= start) & (places < start + sizes)
