"""From a field's values to a column: by the compiled core if it can, and else by `gathering`."""

from __future__ import annotations

from dataclasses import dataclass
from types import NoneType

from .. import _native
from .._backends import HOST, Backend, backend_named, is_array_type, kernel, library_of, place_of
from .._base.dtypes import SMALL_FLOATS, info
from .._native import Table
from .casts import core_bounds
from .column import ArrayColumn, Column, Declared
from .field import Field, read_by_core
from .gathering import default_dtype_for, read_arrays


@dataclass(eq=False)
class TableColumn(Column):
    """Samples that the compiled core has found in memory. They are converted to `dtype` while they are written."""

    table: Table

    def core_table(self) -> Table:
        return self.table

    def with_arrays(self) -> ArrayColumn:
        return read_arrays(self.field, self.dtype, self.declared).replace(output=self.output)


def read(
    field: Field, dtype: str | None = None, shape: Declared | None = None, kind: str = "i", defer: bool = False
) -> Column:
    """Read the field into a column of one dtype, by the core if it can.

    `kind` is the kind of number to assume if every list is empty. With `defer`, the column may leave a conversion for
    later, as its `wanted`: what is then cut off is neither copied nor checked.
    """
    table = field.table()
    if table is not None and (column := _table_column(field, table, output_of(field, table), dtype, shape)):
        return column
    if table is None and (column := _viewed_column(field, dtype, shape)):
        return column
    return read_arrays(field, dtype, shape, kind, defer)


def _viewed_column(field: Field, dtype: str | None, shape: Declared | None) -> Column | None:
    """Return the column of MLX's arrays, which the core reads through NumPy views, or None if it cannot."""
    if not _native.core or field.whole is not None or not is_array_type(field.only_type() or NoneType):
        return None
    library = library_of(field.values[0])
    views = library.views_for_core(field.values)
    if views is None or (table := read_by_core(views, field.destination)) is None:
        return None
    return _table_column(field, table, field.destination.output(library.locate(field.values)), dtype, shape)


def read_for_kernel(field: Field, dtype: str | None = None, shape: Declared | None = None) -> Column | None:
    """Return the column of tensors on a GPU, or None unless the core can check them and the kernel write them."""
    if not kernel.ENABLED or field.whole is not None:
        return None
    table = field.kernel_table()
    if table is None or table.library != "torch" or dtype not in (None, table.dtype):
        return None
    backend = place_of(field.present[0])
    stays_on_gpu = backend.accelerator and field.destination.output(backend) is backend
    if not stays_on_gpu or (shape is not None and not _has_shape(table, shape)):
        return None
    return TableColumn(field, backend, backend, table.dtype, table, declared=shape)


def _table_column(
    field: Field, table: Table, output: Backend, dtype: str | None, shape: Declared | None
) -> Column | None:
    """Return the column of samples that the core has read, or None if their dtype or shape needs `gathering`."""
    library, found = table.library, table.dtype
    if found in SMALL_FLOATS and output.name != library:
        return None
    if dtype is None and library == "python":
        dtype = default_dtype_for(output, info(found).kind)
    dtype = output.resolve_dtype(dtype or found)
    if not core_converts(table, dtype) or (shape is not None and not _has_shape(table, shape)):
        return None
    return TableColumn(field, HOST, output, dtype, table, declared=shape)


def output_of(field: Field, table: Table) -> Backend:
    """Return where the batch of the table's values belongs."""
    library = table.library
    return field.destination.output(None if library == "python" else backend_named(library))


def core_converts(table: Table, dtype: str) -> bool:
    """Whether the core can convert all of the table's values to this dtype, and change none."""
    bounds = core_bounds(table.dtype, dtype)
    return bounds is None or (bounds is not False and table.within(*bounds))


def _has_shape(table: Table, shape: Declared) -> bool:
    if table.ndim != len(shape):
        return False
    headers = table.headers()
    sizes = headers[headers[:, 0] > 0, 2:]
    return all(size is None or (sizes[:, axis] == size).all() for axis, size in enumerate(shape))
