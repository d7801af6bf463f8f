"""Documents that need no edit are only padded or joined, so the core can take them from the samples to the batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays.arrangement import Extent
from .._arrays.joining import Joining
from .._arrays.padding import Padding
from .._arrays.sequences import on_compute
from .._backends import HOST, Array, Backend
from .._base.errors import Path
from .._base.offsets import Ints, offsets_of
from .._collator.compiled import CompiledPlan
from .._collator.planner import add_row_mask
from .._columns.column import Column
from .._native.patterns import BY_KEY, LeafPattern, Pattern, RecordPattern
from .._rules.packed import FlattenedRule
from .._rules.protocol import CompiledStep
from .._tree import children, kind_of
from .boundaries import POSITIONS
from .documents import ASSISTANT
from .fields import OwnFields
from .scoring import has_scored_label
from .text import IDS, LABELS, MASK, ROW_MASK, is_all_ones

if TYPE_CHECKING:
    from .._native._core import Table

_JOINING = Joining(0, ("values",))
_JOINED_IDS = 1
_LABELS = 4
_EXTENT = 3  # the slot of the ids' extent among the results: after None, the ids and their mask


def compile_unedited(
    fields: OwnFields,
    writes: Mapping[Any, tuple[Any, Column]],
    flags: Mapping[str, Column],
    ignore_index: int,
    rows: int | None,
) -> CompiledPlan | None:
    """For samples like these. `writes` has each key's rule and column, the ids first and the labels second.

    `flags` are the masks that say what to score.
    """
    numbers = {field: at for at, field in enumerate(fields.own[key] for key in fields.keys)}
    steps: list[tuple[CompiledStep, int, int, Path]] = []
    for key, (rule, column) in writes.items():
        write: CompiledStep | None = rule.arrangement.compile(on_compute(column) if key == LABELS else column)
        if write is None:
            return None
        steps.append((write, numbers[column.field], 0 if key == IDS else _EXTENT, column.field.path or ()))
    labels_rule, labels = writes[LABELS]
    for key, column in flags.items():
        write = Padding(labels_rule.arrangement.spec, False, ["values"]).compile(
            on_compute(column).replace(dtype="bool")
        )
        if write is None:
            return None
        steps.append((partial(_hide_labels, write, ignore_index), numbers[column.field], _EXTENT, (key,)))
    receive = labels.output.receiver(labels.dtype, 0)
    steps.append((partial(_finish_labels, ignore_index, ASSISTANT in flags, receive), 0, _EXTENT, (LABELS,)))
    build = partial(_build, [IDS, MASK, *list(writes)[1:]])
    return _plan(fields, steps, _EXTENT, build, rows)


def compile_flattened(
    fields: OwnFields, ids: Column, labels: Column, rule: FlattenedRule, ignore_index: int, limit: int | None
) -> CompiledPlan | None:
    """For samples like these, which have ids and at most their labels and a tokenizer's mask."""
    steps: list[tuple[CompiledStep, int, int, Path]] = []
    for key, column in {IDS: ids, LABELS: labels}.items():
        if key in fields:
            write = _JOINING.compile(on_compute(column))
            if write is None:
                return None
            steps.append((partial(_join, write, column.dtype), fields.keys.index(key), 0, (key,)))
    finish = partial(_finish_flattened, rule, ignore_index, limit, ids.output, ids.dtype)
    steps.append((finish, 0, _JOINED_IDS, ()))
    return _plan(fields, steps, _JOINED_IDS, list.pop, None)


def _plan(
    fields: OwnFields, steps: list[Any], extent: int, build: Callable[[list[Any]], Any], rows: int | None
) -> CompiledPlan:
    """`extent` is the slot of a result that begins with the ids' lengths."""
    if MASK in fields:
        steps.append((_check_mask, fields.keys.index(MASK), extent, (MASK,)))
    kinds = [table.kind for key in fields.keys if (table := fields.own[key].table())]
    leaves = tuple(LeafPattern(at, None, kind, False, True) for at, kind in enumerate(kinds))
    pattern: Pattern = leaves[0]
    if kind_of(cls := fields.sample_type) in ("mapping", "registered"):
        pattern = RecordPattern(BY_KEY, cls, None if cls is dict else children, tuple(fields.keys), len(leaves), leaves)
    destination = fields.destination
    output, limits = destination.output(), (destination.max_bytes, destination.copy_limit)
    finish = None if rows is None else partial(add_row_mask, ROW_MASK, rows, output)
    return CompiledPlan(pattern, len(leaves), steps, output.state, output.state(), build, finish, rows, *limits)


def _join(
    write: CompiledStep, dtype: str, table: Table, rows: int, given: None, bytes_left: int, results: list[Any]
) -> int:
    """Its result is the lengths and the cells."""
    found = [cells] if dtype == "int64" and (cells := table.give_integers()) is not None else []
    if not found and write(table, rows, None, bytes_left, found) < 0:
        return -1
    results.append((table.lengths(), found[0]))
    return bytes_left


def _finish_flattened(
    rule: FlattenedRule,
    ignore_index: int,
    limit: int | None,
    output: Backend,
    dtype: str,
    table: Table,
    rows: int,
    joined: tuple[Ints, Array],
    bytes_left: int,
    results: list[Any],
) -> int:
    """Its result is the batch. It declines empty or overlong documents, and all that the recipe would warn of."""
    (lengths, ids), (label_lengths, labels) = joined, results[-1]
    if not lengths.item(lengths.argmin()) or label_lengths.tobytes() != lengths.tobytes():
        return -1
    if limit is not None and lengths.item(lengths.argmax()) > limit:
        return -1
    if labels is ids:
        labels = HOST.with_value_at(ids, offsets_of(lengths)[:-1], ignore_index)
    else:
        labels[offsets_of(lengths)[:-1]] = ignore_index
    if not has_scored_label(HOST, labels, ignore_index, skip_first=False):
        return -1
    batch = {IDS: output.from_host(ids[None]), LABELS: output.from_host(labels[None])}
    batch[POSITIONS] = rule.write_positions(lengths, output, dtype)
    results.append(batch | rule.flattening.marks(lengths, output))
    return bytes_left


def _hide_labels(
    write: CompiledStep, ignore_index: int, table: Table, rows: int, extent: Extent, bytes_left: int, results: list[Any]
) -> int:
    flags: list[Any] = []
    if write(table, rows, extent, bytes_left, flags) < 0:
        return -1
    np.putmask(results[_LABELS], ~flags[0], ignore_index)
    return bytes_left


def _finish_labels(
    ignore_index: int,
    each_needs_one: bool,
    receive: Callable[[Any], Array] | None,
    table: Table,
    rows: int,
    extent: Extent,
    bytes_left: int,
    results: list[Any],
) -> int:
    """Declines a batch that may lack labels to score, so that the recipe warns of it."""
    labels, (lengths, (width,)) = results[_LABELS], extent
    if each_needs_one or lengths.item(lengths.argmax()) > width:
        if not (labels[: table.count, 1:] != ignore_index).any(axis=1).all():
            return -1
    elif not has_scored_label(HOST, labels, ignore_index, skip_first=True):
        return -1
    if receive is not None:
        results[_LABELS] = receive(labels)
    return bytes_left


def _check_mask(table: Table, rows: int, extent: Extent, bytes_left: int, results: list[Any]) -> int:
    """A tokenizer's mask changes nothing if it has a 1 for each token."""
    lengths = table.lengths()
    fits = lengths is not None and lengths.tobytes() == extent[0][: len(lengths)].tobytes()
    return bytes_left if fits and is_all_ones(table) else -1


def _build(keys: Sequence[Any], results: list[Any]) -> dict[Any, Any]:
    del results[_EXTENT], results[0]
    return dict(zip(keys, results))  # noqa: B905  The keyword would cost as much as the rest.
