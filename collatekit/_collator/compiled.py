"""A plan fitted to the libraries, dtypes and ranks of its fields, so that the core can do all work on the samples."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import NoneType
from typing import Any, NamedTuple

from .. import _native
from .._backends import HOST, kernel
from .._base.errors import CollateError, Path, locate
from .._base.memo import Memo
from .._columns.destination import Destination
from .._columns.field import Field
from .._native.patterns import BY_KEY, LeafPattern, Pattern, RecordPattern
from .._rules import Rule
from .._rules.protocol import CompiledStep
from .._tables.reading import TableRows
from .._tree import kind_of
from .._tree.registry import REGISTRY
from .plan import Plan
from .tables import match_table
from .walk import NO_MASK, Leaf, Structure, Walk

DECLINED: Any = object()
_MOST_RECENT = 4

Finish = Callable[[Any, Any], Any]  # gives the final batch, from the plan's and the samples


class CompiledPlan(NamedTuple):
    """Immutable. It gives what `Plan.run` would for samples that fit its pattern, and declines all others."""

    pattern: Pattern
    leaves: int
    steps: Sequence[
        tuple[CompiledStep, int, int, Path]
    ]  # with its field's number, and its extent's slot among the results
    state: Callable[[], Hashable]  # of the library whose dtypes it chose
    planned_state: Hashable
    build: Callable[[list[Any]], Any]
    finish: Finish | None
    rows: int | None
    max_bytes: int
    copy_limit: int


class CompiledPlans:
    """The few that were made or needed last. Threads need no lock, since each change is one assignment."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._known: Memo[CompiledPlan | None] = Memo()
        self._recent: Sequence[CompiledPlan] = ()
        self._recent_for_tables: Sequence[CompiledPlan] = ()
        self._version = REGISTRY.version

    def collate(self, samples: Any) -> Any:
        """The batch, or `DECLINED`."""
        if self._version != REGISTRY.version:
            self._forget()
        core, plans, in_table = _native.core, self._recent, type(samples) is TableRows
        if in_table:
            plans = self._recent_for_tables
        for pattern, leaves, steps, state, planned_state, build, finish, rows, bytes_left, copy_limit in plans:
            if not (core and HOST.tuned):
                break
            if in_table:
                fields, samples_found = match_table(pattern, leaves, samples, copy_limit)
            else:
                fields, samples_found = core.match(pattern, leaves, samples, copy_limit), samples
            if fields is None or (rows and len(samples_found) > rows) or state() != planned_state:
                continue
            rows = rows or len(samples_found)
            results = [None]
            for write, number, extent, path in steps:
                try:
                    bytes_left = write(fields[number], rows, results[extent], bytes_left, results)
                except CollateError as error:
                    locate(error, path)
                    raise
                if bytes_left < 0:
                    break
            else:
                return build(results) if finish is None else finish(build(results), samples_found)
        return DECLINED

    def offer(
        self,
        structure: object,
        samples: Any,
        fields: Sequence[Field],
        arrays: Sequence[Field],
        make: Callable[[], CompiledPlan | None],
    ) -> None:
        """Try first, from now on, what `make` gives for fields like these. It is asked once for each kind of them."""
        tables = [field.kernel_table() for field in arrays]
        if not (_native.core and HOST.tuned and arrays) or None in tables:
            return
        output = arrays[0].destination.output()
        if output.accelerator and not kernel.ENABLED:
            return
        kinds = [table.kind for table in tables if table]
        in_table = type(samples) is TableRows
        types = [field.only_type() if field.whole is None else field.whole.cls for field in fields]
        key = (structure, in_table, output, output.state(), *kinds, *types)
        plan = self._known.get(key, DECLINED)
        if plan is DECLINED:
            plan = self._known.keep(key, make())
        if plan is not None and in_table:
            self._recent_for_tables = _led_by(plan, self._recent_for_tables)
        elif plan is not None:
            self._recent = _led_by(plan, self._recent)


def _led_by(plan: CompiledPlan, plans: Sequence[CompiledPlan]) -> Sequence[CompiledPlan]:
    return [plan, *[each for each in plans if each is not plan]][:_MOST_RECENT]


class _Unfit(Exception):
    """The core cannot check that other samples are like these."""


def compile_plan(
    plan: Plan, walk: Walk, destination: Destination, rows: int | None, finish: Finish | None
) -> CompiledPlan | None:
    """For samples like those of a walk, which the plan has just collated."""
    steps, leaves = [], {}
    for step, extents in zip(plan.steps, plan.extents, strict=True):
        write = step.rule.compile(walk.fields[step.number]) if len(extents) == 1 else None
        if write is None:
            return None
        steps.append((write, step.number, extents[0], step.path))
        leaves[step.number] = step.rule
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
        return _leaf_pattern(node, walk, rules[node.number], checks)
    if node.cls is None or (access := node.container.access(node.cls)) is None:
        raise _Unfit
    if access[0] != BY_KEY and node.seen < len(node.keys):
        raise _Unfit
    patterns = tuple(_pattern(child, walk, rules, checks) for child in node.children)
    return RecordPattern(access[0], node.cls, access[1], node.keys, node.seen, patterns)


def _leaf_pattern(leaf: Leaf, walk: Walk, rule: Rule, checks: list[Any]) -> LeafPattern:
    """A rule that was inferred from the values must be what they would give again."""
    field = walk.fields[leaf.number]
    cls = field.only_type() if leaf.inferred else None
    if leaf.rule is NO_MASK:
        return LeafPattern(leaf.number, NoneType, None, True, False)
    if rule.makes_arrays or leaf.rule is None:
        table = field.kernel_table()
        if table is None or (leaf.inferred and cls is None and walk.goes_by_type):
            raise _Unfit
        return LeafPattern(leaf.number, cls, table.kind, rule.optional, not leaf.inferred)
    if leaf.inferred and (cls is None or kind_of(cls) != "object"):
        checks.append((partial(_check_rule, walk.inference(), field.path or (), leaf.rule), leaf.number, 0, field.path))
    return LeafPattern(leaf.number, cls, None, rule.optional, False)


def _check_rule(
    infer: Callable[[Field], Any],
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
