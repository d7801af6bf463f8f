"""A plan fitted to the libraries, dtypes and ranks of its fields, so that the core can open the samples.

The core checks the samples against a pattern, in place of the walk. It then writes each field that it can. Any other
field runs the plan's own step, and so costs only its own time.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import groupby
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._backends import HOST, Backend
from .._base.errors import CollateError, Path, locate
from .._base.row_counts import RowCounts, fit_rows
from .._columns.destination import Destination
from .._columns.field import Field
from .._layouts.rule import CompiledStep, Rule
from .._native import Table
from .._native.patterns import BY_KEY, LeafPattern, Pattern, RecordPattern
from .._samples.plan import Call, Step
from .._samples.walk import NO_MASK, Leaf, Structure, Walk
from .._tables.reading import TableRows
from .._tree import kind_of
from .._tree.registry import REGISTRY
from .tables import match_table

_Check = Callable[[Call], bool]
# The core's way to do a step, the step's field, its extent's slot among the results, and the step itself.
_CoreStep = tuple[CompiledStep, int, int, Step]


class CompiledPlan(NamedTuple):
    """The steps for samples that fit a pattern. They give what the plan's own steps would."""

    pattern: Pattern
    paths: Sequence[Path]  # of each leaf's field
    checks: Sequence[_Check]  # of what the pattern cannot hold: those of the fields that the core does not read
    steps: Sequence[Callable[[Any], None]]
    in_table: bool  # whether the samples are a table's rows
    destination: Destination
    library_state: Callable[[], Hashable]  # of the library whose dtypes it chose
    planned_state: tuple[Hashable, int]  # that state, and the version of the registered classes
    call_type: type[Call]
    rows: RowCounts

    def start(self, samples: Any, sample_indices: Sequence[int] | None) -> Call | None:
        """Return the call that collates these samples, or None unless they fit this plan."""
        if (type(samples) is TableRows) != self.in_table or not (_native.core and HOST.tuned):
            return None
        if (self.library_state(), REGISTRY.version) != self.planned_state:
            return None
        if self.in_table:
            inputs, count = match_table(self.pattern, len(self.paths), samples, self.destination.copy_limit)
        else:
            inputs = _native.core.match(self.pattern, len(self.paths), samples, self.destination.copy_limit)
            count = len(samples)
        row_count = fit_rows(self.rows, count) if self.rows else count
        if inputs is None or row_count is None:
            return None
        call = self.call_type(samples, count, row_count, sample_indices, self.destination.for_another_call())
        call.inputs, call.paths, call.steps = inputs, self.paths, self.steps
        try:
            for check in self.checks:
                if not check(call):
                    return None
        except CollateError:  # the walk raises it, in its turn
            return None
        return call


def kind_of_call(structure: Structure, walk: Walk, call: Call) -> Hashable:
    """Return all that a compiled plan depends on, as a key."""
    output = call.destination.output()
    kinds = [
        (table.kind, not table.absent) if (table := it.kernel_table()) else it.foreign_place() for it in walk.arrays
    ]
    types = [field.only_type() if field.whole is None else field.whole.cls for field in walk.fields]
    return structure, type(call.samples) is TableRows, output, output.state(), REGISTRY.version, *kinds, *types


def compile_plan(
    structure: Structure, steps: Sequence[Any], walk: Walk, call: Call, rows: RowCounts
) -> CompiledPlan | None:
    """Fit a plan to the samples that it has just collated. None if the core cannot open their containers."""
    compiler = _Compiler(walk, type(call.samples) is TableRows)
    output = call.destination.output()  # where Python numbers go, and all that changes its library
    send = call.destination.named and output.receiver_of_all()  # with a library named, all arrays go there
    call.destination.sends_at_end = bool(send)
    compiled: list[Callable[[Any], None]] = []
    for is_field_step, grouped in groupby(steps, lambda step: isinstance(step, Step)):
        group = list(grouped)
        if not is_field_step:
            compiled += group
            continue
        compiled.append(partial(_write_fields, list(map(compiler.core_step, group))))
        if send:
            are_ours = [step.rule.makes_arrays or step.is_mask for step in group for _ in step.rule.roles]
            compiled.append(partial(_send_arrays, send, [slot for slot, ours in enumerate(are_ours, 1) if ours]))
    try:
        pattern = compiler.pattern(structure)
    except _Unfit:
        return None
    return CompiledPlan(
        pattern=pattern,
        paths=[field.path or () for field in walk.fields],
        checks=compiler.checks,
        steps=compiled,
        in_table=compiler.in_table,
        destination=call.destination.for_another_call(),
        library_state=output.state,
        planned_state=(output.state(), REGISTRY.version),
        call_type=type(call),
        rows=rows,
    )


def _write_fields(steps: Sequence[_CoreStep], call: Call) -> None:
    """Write each field by the core. Where that declines, the field's own step runs, and words any error."""
    inputs, rows, results, destination = call.inputs, call.row_count, call.results, call.destination
    for write, number, extent, step in steps:
        count = len(results)
        try:
            bytes_left = write(inputs[number], rows, results[extent], destination.bytes_left, results)
        except CollateError as error:
            locate(error, step.path)
            raise
        if bytes_left >= 0:
            destination.bytes_left = bytes_left
        else:
            del results[count:]
            step(call)


def _send_arrays(send: Callable[[list[Any]], list[Any]], slots: Sequence[int], call: Call) -> None:
    """Send the arrays that the core has written to the batch's library, in one call."""
    results = call.results
    slots = [slot for slot in slots if type(results[slot]) is np.ndarray]
    for slot, array in zip(slots, send([results[slot] for slot in slots]), strict=True):
        results[slot] = array


def _decline(*arguments: Any) -> int:
    return -1


class _Unfit(Exception):
    """The core cannot check that other samples are like these."""


class _Compiler:
    """Turns a walk's steps into the core's, and then its structure into a pattern."""

    def __init__(self, walk: Walk, in_table: bool) -> None:
        self.walk, self.in_table = walk, in_table
        self.checks: list[_Check] = []
        self.arrays = set(walk.arrays)
        self.python_steps: set[int] = set()  # the numbers of the fields that the core does not write

    def core_step(self, step: Step) -> _CoreStep:
        field, write = self.walk.fields[step.number], None
        takes_table = step.rule.makes_arrays or step.is_mask
        if len(step.extents) == 1 and (not takes_table or _full_table(field, step.rule.optional)):
            write = step.rule.compile(field)
        if write is None:
            self.python_steps.add(step.number)
        return write or _decline, step.number, step.extents[0], step

    def pattern(self, node: Structure) -> Pattern:
        if isinstance(node, Leaf):
            return self._leaf_pattern(node)
        if node.cls is None or (access := node.container.access(node.cls)) is None:
            raise _Unfit
        if access[0] != BY_KEY and node.seen < len(node.keys):
            raise _Unfit
        patterns = tuple(map(self.pattern, node.children))
        return RecordPattern(access[0], node.cls, access[1], node.keys, node.seen, patterns)

    def _leaf_pattern(self, leaf: Leaf) -> LeafPattern:
        """A rule that was inferred from the values must be what they would give again."""
        rule, number, inferred = leaf
        field, cls = self.walk.fields[number], None
        if rule is NO_MASK:
            return LeafPattern(number, NoneType, None, True, False)
        if inferred:
            cls = field.only_type()
        optional, is_array = rule is not None and rule.optional, field in self.arrays
        table = _full_table(field, optional) if is_array or rule is None else None
        if table and number not in self.python_steps:
            if inferred and cls is None and self.walk.goes_by_type:
                raise _Unfit
            return LeafPattern(number, cls, table.kind, optional, not inferred)

        if rule is None:  # a carried mask, as long as some sample has it
            self.checks.append(lambda call: bool(call.field(number).present))
        if inferred and (cls is None or kind_of(cls) != "object"):
            self.checks.append(partial(_infers, self.walk.inference(), rule, number))
        if is_array:
            self.checks.append(partial(_is_read_alike, field.foreign_place(), table is not None, optional, number))
        if self.in_table and is_array:  # to check a column's type, the core would make its rows
            cls = None
        return LeafPattern(number, cls, None, optional or rule is None, False)


def _full_table(field: Field, optional: bool) -> Table | None:
    """Return the field's table, unless the core cannot read it, or some samples lack a field that is not optional."""
    table = field.kernel_table()
    return table if table and (optional or not table.absent) else None


def _infers(infer: Callable[[Field], Any], rule: Rule | None, number: int, call: Call) -> bool:
    return infer(call.field(number)) is rule


def _is_read_alike(place: Backend | None, had_table: bool, optional: bool, number: int, call: Call) -> bool:
    """Whether a field still sends Python numbers to the same place, and is still one that the core cannot write."""
    field = call.field(number)
    return field.foreign_place() is place and (had_table or _full_table(field, optional) is None)
