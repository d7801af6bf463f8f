"""A plan fitted to the libraries, dtypes and ranks of its fields, so that the core can do all work on the samples."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import NoneType
from typing import Any, NamedTuple

from .. import _native
from .._base.errors import CollateError, Path, locate
from .._columns.destination import Destination
from .._columns.field import Field
from .._native.patterns import BY_ATTRIBUTE, BY_KEY, BY_POSITION, LeafPattern, Pattern, RecordPattern
from .._rules import Rule
from .._rules.protocol import CompiledStep
from .._tree import children, kind_of
from .plan import Plan
from .walk import NO_MASK, Leaf, Structure, Walk

DECLINED: Any = object()

Finish = Callable[[Any, Sequence[Any]], Any]  # gives the final batch, from the plan's and the samples


class CompiledPlan(NamedTuple):
    """Immutable. It gives what `Plan.run` would for samples that fit its pattern, and declines all others."""

    pattern: Pattern
    leaves: int
    steps: Sequence[tuple[CompiledStep, int, int, Path]]  # with its field's place, and the place of its extent
    state: Callable[[], Hashable]  # of the library whose dtypes it chose
    planned_state: Hashable
    build: Callable[[list[Any]], Any]
    finish: Finish | None
    rows: int | None
    max_bytes: int
    copy_limit: int

    def collate(self, samples: Sequence[Any]) -> Any:
        pattern, leaves, steps, state, planned_state, build, finish, rows, bytes_left, copy_limit = self
        fields = _native.core.match(pattern, leaves, samples, copy_limit)
        if fields is None or (rows and len(samples) > rows) or state() != planned_state:
            return DECLINED
        rows = rows or len(samples)
        results = [None]
        for write, place, extent, path in steps:
            try:
                bytes_left = write(fields[place], rows, results[extent], bytes_left, results)
            except CollateError as error:
                locate(error, path)
                raise
            if bytes_left < 0:
                return DECLINED
        return build(results) if finish is None else finish(build(results), samples)


class _Unfit(Exception):
    """The core cannot check that other samples are like these."""


def compile_plan(
    plan: Plan, walk: Walk, destination: Destination, rows: int | None, finish: Finish | None
) -> CompiledPlan | None:
    """For samples like those of a walk, which the plan has just collated."""
    steps, leaves = [], {}
    for step, extent in zip(plan.steps, plan.extents, strict=True):
        write = step.rule.compile(walk.fields[step.place])
        if write is None:
            return None
        steps.append((write, step.place, extent, step.path))
        leaves[step.place] = step.rule
    checks: list[tuple[CompiledStep, int, int, Path]] = []
    try:
        pattern = _pattern(plan.structure, walk, leaves, checks)
    except _Unfit:
        return None
    output = destination.output()  # where Python numbers go, and all that changes its library
    limits = (destination.max_bytes, destination.copy_limit)
    return CompiledPlan(
        pattern, len(walk.fields), [*checks, *steps], output.state, output.state(), plan.build, finish, rows, *limits
    )


def _pattern(node: Structure, walk: Walk, rules: dict[int, Rule], checks: list[Any]) -> Pattern:
    if isinstance(node, Leaf):
        return _leaf_pattern(node, walk, rules[node.place], checks)
    kind = node.cls and kind_of(node.cls)
    if node.cls is None or (kind != "mapping" and node.seen < len(node.keys)):
        raise _Unfit
    if kind == "mapping":
        access = BY_KEY
    elif kind == "dataclass":
        access = BY_ATTRIBUTE
    elif kind == "named tuple" or node.cls in (tuple, list):
        access = BY_POSITION
    else:
        raise _Unfit
    to_dict = children if kind == "mapping" and node.cls is not dict else None
    patterns = tuple(_pattern(child, walk, rules, checks) for child in node.children)
    return RecordPattern(access, node.cls, to_dict, node.keys, node.seen, patterns)


def _leaf_pattern(leaf: Leaf, walk: Walk, rule: Rule, checks: list[Any]) -> LeafPattern:
    """A rule that was inferred from the values must be what they would give again."""
    field = walk.fields[leaf.place]
    cls = field.only_type() if leaf.inferred else None
    if leaf.rule is NO_MASK:
        return LeafPattern(leaf.place, NoneType, None, True, False)
    if rule.makes_arrays or leaf.rule is None:
        table = field.table()
        if table is None or (leaf.inferred and cls is None and walk.goes_by_type):
            raise _Unfit
        return LeafPattern(leaf.place, cls, table.kind, rule.optional, not leaf.inferred)
    if leaf.inferred and (cls is None or kind_of(cls) != "object"):
        checks.append((partial(_check_rule, walk.inference(), field.path or (), leaf.rule), leaf.place, 0, field.path))
    return LeafPattern(leaf.place, cls, None, rule.optional, False)


def _check_rule(
    infer: Callable[[Field], Rule | None],
    path: Path,
    rule: Rule,
    values: Any,
    rows: int,
    extent: None,
    bytes_left: int,
    results: Any,
) -> int:
    try:
        return bytes_left if infer(Field(values, Destination(), path)) is rule else -1
    except CollateError:
        return -1
