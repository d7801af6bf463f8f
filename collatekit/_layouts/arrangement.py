"""The base of stacking, padding, joining and packing. Each is planned once, and written by the core if it can be."""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from .. import _native
from .._backends import HOST, Array, Backend, backend_named, memory
from .._base.dtypes import SMALL_FLOATS
from .._base.errors import CollateError
from .._base.memo import Memo
from .._base.offsets import Ints, Shape
from .._columns.casts import CORE_CONVERTS, core_bounds
from .._columns.column import Column
from .._columns.reading import TableColumn
from .._native import Table, Writer
from .fill import scalar_fill
from .routes import ALL_ROUTES, CORE, KERNEL
from .rule import CompiledStep
from .width import Width

# What a field that follows another needs of it: its lengths before truncation, `(rows, axes)`, and its widths.
Extent = tuple[Ints, Shape]

_CORE_DTYPES = {*CORE_CONVERTS, "complex64", "complex128"}


class Output(NamedTuple):
    """One array that the core is asked for."""

    role: str
    dtype: str
    constant: Any = None  # the fill of the values, or a mask's True
    batch_axis: int | None = 0


Receivers = Mapping[int, Callable[[Any], Array]]  # by an output's position: what brings it to the batch's library

# Finishes the NumPy arrays that the core wrote, in their list. It returns False to decline them.
Amendment = Callable[[list[Any]], bool]


class Arrangement:
    """One way to lay a column out, with all its options. `write` returns an array for each of `roles`.

    A subclass gives `write_standard`, which is always right. For the core it gives `form`, `outputs`, `ragged_axes`
    and `core_options`, which `_core.pyi` describes.
    """

    form: ClassVar[Literal["block", "joined", "packed"]]

    def __init__(self, roles: Sequence[str], routes: frozenset[str] = ALL_ROUTES) -> None:
        self.roles = self.core_roles = tuple(roles)  # the core may write more, for `amendment` to use and remove
        self.routes = routes
        self._writers: Memo[tuple[CompiledStep, Receivers] | None] = Memo()

    @abstractmethod
    def write_standard(self, column: Any, given: Any) -> list[Any]:
        """Write the arrays of an `ArrayColumn` by the backends' primitives. This route words every error."""

    @abstractmethod
    def outputs(self, column: Column, ndim: int) -> Mapping[str, Output]:
        """Return what the core is to write for each role."""

    @abstractmethod
    def ragged_axes(self, ndim: int) -> Mapping[int, Width] | None:
        """Return the width options by axis, counted from 0. None if the samples lack such an axis."""

    @abstractmethod
    def core_options(self, column: Column, ndim: int) -> Mapping[str, Any]:
        """Return the keywords for the core's `Writer`."""

    def kernel_launch(self, output: Backend, outputs: Sequence[Output], axes: Shape) -> Callable[..., Any] | None:
        """Return a function that launches the CUDA kernel for this field, or None if the kernel does not support it."""
        return None

    def amendment(self, column: Column, ndim: int) -> Amendment | None:
        """Return the function that does what the core cannot to its arrays, or None if they are finished.

        A `CollateError` leaves such columns to the standard route.
        """
        return None

    def write(self, column: Column, given: Any = None) -> list[Any]:
        """Write the arrays, by the core if it can. `given` is what the layout needs of other fields."""
        return self.write_by_core(column, given) or self.write_standard(column.with_arrays(), given)

    def write_by_core(
        self, column: Column, given: Any, row_count: int | None = None, lead: Shape | None = None
    ) -> list[Any] | None:
        """Return the arrays, or None if the core declines. `lead` unfolds the rows into several axes."""
        if CORE not in self.routes or (table := column.core_table()) is None:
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
        for at, receive in receivers.items():
            arrays[at] = receive(arrays[at])
        return arrays

    def compile(self, column: Column) -> CompiledStep | None:
        """Return a writer that takes any table of this column's kind all the way to the batch's arrays."""
        if (
            CORE not in self.routes
            or not isinstance(column, TableColumn)
            or (found := self._make_writer(column, column.table, alone=True)) is None
        ):
            return None
        return found[0]

    def _make_writer(self, column: Column, table: Table, alone: bool) -> tuple[CompiledStep, Receivers] | None:
        """Return the core's writer and the functions that convert its outputs, or None if it cannot write this.

        A writer that works `alone` also makes the checks that `read` would, and converts its outputs itself.
        """
        output, ragged = column.output, self.ragged_axes(table.ndim)
        try:
            by_role = self.outputs(column, table.ndim)
            outputs = [by_role[role] for role in self.core_roles]
            if ragged is None or not all(_core_has(each.dtype, output) for each in outputs):
                return None
            constants = [element_bytes(each.constant, each.dtype) for each in outputs]
            amend = self.amendment(column, table.ndim)
        except CollateError:  # such as a fill that does not fit: the standard route says so in its turn
            return None
        sizes = [*(column.declared or ()), *[width.limit for width in ragged.values()]]
        if max(filter(None, sizes), default=0) >= sys.maxsize:
            return None

        launch, receivers = None, {}
        if column.compute.accelerator:
            if KERNEL not in self.routes or (launch := self.kernel_launch(output, outputs, tuple(ragged))) is None:
                return None
        elif not (alone and column.field.destination.sends_at_end):
            receivers = _receivers(output, outputs[: len(self.roles)])
        declared, bounds, delivers = (-1,) * table.ndim, None, {}
        if alone:
            declared = tuple(-1 if size is None else size for size in column.declared or declared)
            bounds, delivers = core_bounds(table.dtype, column.dtype), receivers
        by_core = delivers if amend is None else {}
        writer = _native.core.Writer(
            self.form,
            table,
            tuple((each.role, each.dtype, constants[at], by_core.get(at)) for at, each in enumerate(outputs)),
            tuple(_for_core(axis, width) for axis, width in ragged.items()),
            declared,
            bounds,
            output.allocate,
            memory.REUSED,
            output.count_threads,
            launch=launch,
            **self.core_options(column, table.ndim),
        )
        if amend is None:
            return writer, receivers
        return _amended(writer, amend, delivers), receivers


def _amended(writer: Writer, amend: Amendment, delivers: Receivers) -> CompiledStep:
    """Return a step that writes by the core, amends the arrays, and only then converts them."""

    def write(table: Table, rows: int, given: Any, bytes_left: int, results: list[Any]) -> int:
        arrays: list[Any] = []
        bytes_left = writer(table, rows, given, bytes_left, arrays)
        if bytes_left < 0 or not amend(arrays):
            return -1
        for at, deliver in delivers.items():
            arrays[at] = deliver(arrays[at])
        results += arrays
        return bytes_left

    return write


def _receivers(backend: Backend, outputs: Sequence[Output]) -> dict[int, Callable[[Any], Array]]:
    found = {at: backend.receiver(each.dtype, each.batch_axis) for at, each in enumerate(outputs)}
    return {at: receive for at, receive in found.items() if receive and outputs[at].role != "extent"}


def _for_core(axis: int, width: Width) -> tuple[int, int, Callable[[int], int] | None]:
    """Return a padded axis as the core's `Writer` takes it: the axis, its limit, and what rounds its width."""
    limit = sys.maxsize if width.limit is None else width.limit
    return axis, limit, width.fit if width.rounds else None


def _core_has(dtype: str, output: Backend) -> bool:
    return output.name == "torch" if dtype in SMALL_FLOATS else dtype in _CORE_DTYPES


def element_bytes(value: Any, dtype: str) -> bytes:
    """Return one element of a dtype as bytes, which is how the core takes a fill."""
    if value is None:
        return b""
    if isinstance(value, tuple):
        raise CollateError("the core fills with one number, and this layout has no amendment for an array.")
    element = scalar_fill(value, dtype)
    if dtype in SMALL_FLOATS:  # only torch is sure to have them
        torch = backend_named("torch")
        return bytes(torch.adopt(element.reshape(1), HOST, dtype).view(torch.xp.uint8).tolist())
    return element.tobytes()
