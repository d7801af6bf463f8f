"""From a field's values to a column: by the compiled core if it can, and else by `gathering`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .._backends import HOST, Backend, backend_named, kernel, place_of
from .._base.dtypes import SMALL_FLOATS, info
from .casts import core_bounds
from .column import Column, Declared
from .field import Field
from .gathering import default_dtype_for, read_arrays

if TYPE_CHECKING:
    from .._native._core import Table


def read(
    field: Field, dtype: str | None = None, shape: Declared | None = None, kind: str = "i", defer: bool = False
) -> Column:
    """The field in one dtype, by the core if it can.

    `kind` is the kind of number to assume if every list is empty. With `defer`, the column may leave a conversion for
    later, as its `wanted`: what is then cut off is neither copied nor checked.
    """
    table = field.table()
    if table is not None:
        output = output_of(field, table)
        if not output.accelerator and (column := _tabled(field, table, output, dtype, shape)):
            return column
    return read_arrays(field, dtype, shape, kind, defer)


def read_for_kernel(field: Field, dtype: str | None = None, shape: Declared | None = None) -> Column | None:
    """The column of a batch on a GPU, if the core can check and write it: by the kernel, or for numbers by itself."""
    table = field.kernel_table() if kernel.ENABLED and field.whole is None else None
    if table is None:
        return None
    if table.library == "python" and not table.ndim:
        return _tabled(field, table, output_of(field, table), dtype, shape)
    if table.library != "torch" or dtype not in (None, table.dtype):
        return None
    place = place_of(field.present[0])
    if not place.accelerator or field.destination.output(place) is not place:
        return None
    if shape is not None and not _has_shape(table, shape):
        return None
    return Column(field, place, place, table.dtype, table=table, declared=shape)


def _tabled(field: Field, table: Table, output: Backend, dtype: str | None, shape: Declared | None) -> Column | None:
    library, found = table.library, table.dtype
    if found in SMALL_FLOATS and output.name != library:
        return None
    if dtype is None and library == "python":
        dtype = default_dtype_for(output, info(found).kind)
    dtype = output.resolve_dtype(dtype or found)
    if not core_converts(table, dtype) or (shape is not None and not _has_shape(table, shape)):
        return None
    return Column(field, HOST, output, dtype, (), (), None, None, table, None, (), shape)


def output_of(field: Field, table: Table) -> Backend:
    library = table.library
    return field.destination.output(None if library == "python" else backend_named(library))


def core_converts(table: Table, dtype: str) -> bool:
    bounds = core_bounds(table.dtype, dtype)
    return bounds is None or (bounds is not False and table.within(*bounds))


def _has_shape(table: Table, shape: Declared) -> bool:
    if table.ndim != len(shape):
        return False
    headers = table.headers()
    sizes = headers[headers[:, 0] > 0, 2:]
    return all(size is None or (sizes[:, axis] == size).all() for axis, size in enumerate(shape))


def with_arrays(column: Column) -> Column:
    """The same column as `parts` or `flat`, with `shapes`: what the standard route works on."""
    if column.flat is None and column.parts is None:
        return read_arrays(column.field, column.dtype, column.declared).replace(output=column.output)
    if column.lengths is None:
        return column
    shapes = [(length, *column.flat.shape[1:]) for length in column.lengths.tolist()]
    flat = column.compute.reshape(column.flat, (math.prod(column.flat.shape),))
    return Column(column.field, column.compute, column.output, column.dtype, shapes, range(len(shapes)), None, flat)
