"""Documents that need no edit are only padded, so the core can take them from the samples to the batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from .._arrays.arrangement import Extent
from .._arrays.sequences import on_compute
from .._backends import HOST, Array
from .._base.errors import Path
from .._collator.compiled import CompiledPlan
from .._collator.planner import add_row_mask
from .._columns.column import Column
from .._native.patterns import BY_KEY, LeafPattern, Pattern, RecordPattern
from .._rules.arrays import ArrayRule
from .._rules.protocol import CompiledStep
from .._tree import children, kind_of
from .fields import OwnFields
from .scoring import has_scored_label
from .text import IDS, LABELS, MASK, ROW_MASK, is_all_ones

if TYPE_CHECKING:
    from .._native._core import Table

_EXTENT = 3  # the slot of the ids' extent among the results: after None, the ids and their mask


def compile_unedited(
    fields: OwnFields, writes: Mapping[Any, tuple[ArrayRule, Column]], ignore_index: int, rows: int | None
) -> CompiledPlan | None:
    """For samples like these. `writes` has each key's rule and column, the ids first and the labels second."""
    numbers = {field: at for at, field in enumerate(fields.own[key] for key in fields.keys)}
    steps: list[tuple[CompiledStep, int, int, Path]] = []
    for key, (rule, column) in writes.items():
        write: CompiledStep | None = rule.arrangement.compile(on_compute(column) if key == LABELS else column)
        if write is None:
            return None
        if key == LABELS:
            write = partial(_write_labels, write, ignore_index, column.output.receiver(column.dtype, 0))
        steps.append((write, numbers[column.field], 0 if key == IDS else _EXTENT, column.field.path or ()))
    if MASK in fields:
        steps.append((_check_mask, numbers[fields.own[MASK]], _EXTENT, (MASK,)))
    kinds = [table.kind for field in numbers if (table := field.table())]
    leaves = tuple(LeafPattern(at, None, kind, False, True) for at, kind in enumerate(kinds))
    pattern: Pattern = leaves[0]
    if kind_of(cls := fields.sample_type) in ("mapping", "registered"):
        pattern = RecordPattern(BY_KEY, cls, None if cls is dict else children, tuple(fields.keys), len(leaves), leaves)
    build = partial(_build, [IDS, MASK, *list(writes)[1:]])
    destination = fields.destination
    output, limits = destination.output(), (destination.max_bytes, destination.copy_limit)
    finish = None if rows is None else partial(add_row_mask, ROW_MASK, rows, output)
    return CompiledPlan(pattern, len(leaves), steps, output.state, output.state(), build, finish, rows, *limits)


def _write_labels(
    write: CompiledStep,
    ignore_index: int,
    receive: Callable[[Any], Array] | None,
    table: Table,
    rows: int,
    extent: Extent,
    bytes_left: int,
    results: list[Any],
) -> int:
    """Declines a batch with nothing to score, so that the recipe warns of it."""
    bytes_left = write(table, rows, extent, bytes_left, results)
    if bytes_left < 0 or not has_scored_label(HOST, results[-1], ignore_index, skip_first=True):
        return -1
    if receive is not None:
        results[-1] = receive(results[-1])
    return bytes_left


def _check_mask(table: Table, rows: int, extent: Extent, bytes_left: int, results: list[Any]) -> int:
    """A tokenizer's mask changes nothing if it has a 1 for each token."""
    lengths = table.lengths()
    fits = lengths is not None and lengths.tobytes() == extent[0][: len(lengths)].tobytes()
    return bytes_left if fits and is_all_ones(table) else -1


def _build(keys: Sequence[Any], results: list[Any]) -> dict[Any, Any]:
    del results[_EXTENT], results[0]
    return dict(zip(keys, results))  # noqa: B905  The keyword would cost as much as the rest.
