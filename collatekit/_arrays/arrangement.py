"""What stacking, padding, joining and packing share: each is planned once, and written by the core if it can be."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .. import _native
from .._backends import HOST, Array, Backend, backend_named, kernel, memory
from .._base.dtypes import SMALL_FLOATS
from .._base.errors import CollateError
from .._base.memo import Memo
from .._base.offsets import Ints, Shape
from .._columns.casts import CORE_CONVERTS, core_bounds
from .._columns.column import Column
from .._columns.reading import with_arrays
from .fill import scalar_fill
from .width import Width

if TYPE_CHECKING:
    from .._native._core import Table, Writer

# What a field that follows another needs of it: its lengths before truncation, `(rows, axes)`, and its widths.
Extent = tuple[Ints, Shape]

_CORE_DTYPES = {*CORE_CONVERTS, "float16", "complex64", "complex128"}


class Output(NamedTuple):
    """One array that the core is asked for."""

    role: str
    dtype: str
    constant: Any = None  # the fill of the values, or a mask's True
    batch_axis: int | None = 0


class Request(NamedTuple):
    """What the core is asked for. `_core.pyi` describes the forms and the options."""

    form: Literal["block", "joined", "packed"]
    outputs: Sequence[Output]
    ragged: Mapping[int, Width]
    options: Mapping[str, Any]


Receivers = Sequence[Callable[[Any], Array] | None]


class Arrangement:
    """One way to lay a column out, with all its options. `write` gives an array for each of `roles`."""

    def __init__(self, roles: Sequence[str]) -> None:
        self.roles = tuple(roles)
        self._writers: Memo[tuple[Writer, Receivers] | None] = Memo()
        self._compiled: Memo[Writer | None] = Memo()  # for an array function, by the kind of table

    def request(self, column: Column, ndim: int) -> Request | None:
        """The same job for the core, or None if it has no way to do it."""
        raise NotImplementedError

    def kernel_launch(self, output: Backend, request: Request) -> Callable[..., Any] | None:
        """What has the kernel do that job on a GPU, if it can."""
        return None

    def write_standard(self, column: Column, given: Any) -> list[Any]:
        """The arrays by the backends' primitives. This words every error."""
        raise NotImplementedError

    def write(self, column: Column, given: Any = None) -> list[Any]:
        return self.write_by_core(column, given) or self.write_standard(with_arrays(column), given)

    def write_by_core(
        self, column: Column, given: Any, row_count: int | None = None, lead: Shape | None = None
    ) -> list[Any] | None:
        """The arrays, or None if the core declines. `lead` unfolds the rows into several axes."""
        table = column.table or _table_of_cells(column)
        if table is None:
            return None
        key = (table.kind, column.dtype, column.compute, column.output, column.output.state())
        try:
            found = self._writers[key]
        except KeyError:
            found = self._writers.keep(key, self._make_writer(column, table, alone=False))
        if found is None:
            return None
        (writer, receivers), field = found, column.field
        arrays: list[Any] = []
        bytes_left = writer(table, row_count or field.row_count, given, field.destination.bytes_left, arrays)
        if bytes_left < 0:
            return None
        field.destination.bytes_left = bytes_left
        if lead is not None:
            arrays = [each if type(each) is tuple else each.reshape(*lead, *each.shape[1:]) for each in arrays]
        if column.output is not HOST:
            for at, receive in enumerate(receivers):
                if receive is not None:
                    arrays[at] = receive(arrays[at])
        return arrays

    def compile(self, column: Column) -> Writer | None:
        """A writer that takes any table of this column's kind all the way to the batch's arrays."""
        found = column.table and self._make_writer(column, column.table, alone=True)
        return found[0] if found else None

    def write_and_compile(self, column: Column) -> list[Any]:
        """`write`, for an array function. One that is called again prepares `write_compiled` for such samples."""
        if self._writers and column.table and column.table.kind not in self._compiled:
            self._compiled.keep(column.table.kind, self.compile(column))
        return self.write(column)

    def write_compiled(self, samples: Any, max_bytes: int) -> list[Any] | None:
        """The arrays, if the core can take these samples all the way by itself."""
        if not (self._compiled and type(samples) in (list, tuple) and _native.core and HOST.tuned):
            return None
        table = _native.core.read(samples, max_bytes, True, kernel.ENABLED)
        if table is None or table.absent or (writer := self._compiled.get(table.kind)) is None:
            return None
        arrays: list[Any] = []
        return arrays if writer(table, table.count, None, max_bytes, arrays) >= 0 else None

    def _make_writer(self, column: Column, table: Table, alone: bool) -> tuple[Writer, Receivers] | None:
        """A writer that works `alone` also makes the checks that `read` would, and delivers its arrays."""
        output = column.output
        try:
            request = self.request(column, table.ndim)
            if request is None or not all(_core_has(each.dtype, output) for each in request.outputs):
                return None
            constants = [element_bytes(each.constant, each.dtype) for each in request.outputs]
        except CollateError:  # such as a fill that does not fit: the standard route says so in its turn
            return None
        widths = request.ragged.values()
        sizes = [size for size in (*(column.declared or ()), *[width.limit for width in widths]) if size is not None]
        if max(sizes, default=0) >= sys.maxsize:
            return None
        launch = None
        if column.compute.accelerator and (launch := self.kernel_launch(output, request)) is None:
            return None
        receivers = [
            None if launch or each.role == "extent" else output.receiver(each.dtype, each.batch_axis)
            for each in request.outputs
        ]
        declared = column.declared if alone and column.declared else [None] * table.ndim
        writer = _native.core.Writer(
            request.form,
            table,
            tuple(
                (each.role, each.dtype, constant, receive if alone else None)
                for each, constant, receive in zip(request.outputs, constants, receivers, strict=True)
            ),
            tuple(
                (axis, sys.maxsize if width.limit is None else width.limit, width.fit if width.rounds else None)
                for axis, width in request.ragged.items()
            ),
            tuple(-1 if size is None else size for size in declared),
            core_bounds(table.dtype, column.dtype) if alone else None,
            memory.empty,
            memory.REUSED,
            output.count_threads,
            launch=launch,
            **request.options,
        )
        return writer, receivers


def _core_has(dtype: str, output: Backend) -> bool:
    return output.name == "torch" if dtype in SMALL_FLOATS else dtype in _CORE_DTYPES


def _table_of_cells(column: Column) -> Table | None:
    if column.lengths is None or column.compute is not HOST or column.dtype in SMALL_FLOATS:
        return None
    return _native.core.view(column.flat, column.lengths) if _native.core and HOST.tuned else None


def element_bytes(value: Any, dtype: str) -> bytes:
    """One element of a dtype, as the core wants a fill."""
    if value is None:
        return b""
    element = scalar_fill(value, dtype)
    if dtype in SMALL_FLOATS:  # only torch is sure to have them
        torch = backend_named("torch")
        return bytes(torch.adopt(element.reshape(1), HOST, dtype).view(torch.xp.uint8).tolist())
    return element.tobytes()


def axes_from_zero(axes: Shape, ndim: int) -> Shape | None:
    """None where `Column.measure` would refuse them."""
    found = tuple(axis + ndim if axis < 0 else axis for axis in axes)
    return found if list(found) == sorted(set(found) & set(range(ndim))) else None
