"""One call of a collator, and the plans that are remembered from call to call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _native
from .._backends import HOST
from .._base.errors import CollateError
from .._base.memo import Memo
from .._base.offsets import Ints
from .._base.row_counts import RowCounts, fit_rows, spell_limit
from .._columns.destination import MAX_BYTES, Destination
from .._columns.field import follow_first_foreign
from .._fast.plans import CompiledPlan, compile_plan, kind_of_call
from .._layouts.positions import Positions, count_positions
from .._layouts.settings import Settings
from .._samples.plan import Call, plan_steps
from .._samples.walk import Record, Structure, Walk, leaves_of
from .._tree import Container

_MOST_RECENT = 4


class Planner:
    """Collates by plans that it makes once for each structure of samples, and compiles when that comes again.

    What it remembers is bounded, and holds no sample and no length. Threads need no lock, since each change is one
    assignment.
    """

    call_type = Call

    def __init__(
        self,
        settings: Settings,
        backend: Any = None,
        device: Any = None,
        max_bytes: int = MAX_BYTES,
        rows: RowCounts = (),
        row_mask: str | None = None,
    ) -> None:
        self.settings = settings
        self._destination = (backend, device, max_bytes)
        self._rows = rows
        self._row_mask = row_mask
        self._plans: Memo[Sequence[Callable[[Any], None]]] = Memo()
        self._compiled: Memo[CompiledPlan | None] = Memo()
        self._recent: Sequence[CompiledPlan] = ()

    def run(self, samples: Sequence[Any], sample_indices: Sequence[int] | None = None, given: Any = None) -> Any:
        """Run the plan for these samples, and return the finished call, which has the `batch`."""
        for plan in self._recent:
            if call := plan.start(samples, sample_indices):
                break
        else:
            call = self._start_by_walk(samples, sample_indices)
        call.given = given
        for step in call.steps:
            step(call)
        return call

    def _start_by_walk(self, samples: Sequence[Any], sample_indices: Sequence[int] | None) -> Call:
        destination, count = Destination(*self._destination), len(samples)
        row_count = self._row_count(count, destination) if self._rows else count
        call = self.call_type(samples, count, row_count, sample_indices, destination)
        walk, structure = self.walk(call)
        call.fields = dict(enumerate(walk.fields))
        if not walk.memorable:
            call.steps = self.steps_for(structure)
        elif (steps := self._plans.get(structure)) is None:
            call.steps = self._plans.keep(structure, self.steps_for(structure))
        else:  # a structure that came twice will come again
            call.steps = [*steps, partial(self._compile, structure, steps, walk)]
        return call

    def _row_count(self, count: int, destination: Destination) -> int:
        """Return the rows, filler included, that `rows=` gives a batch of this many samples."""
        most = self._rows[-1]
        if not destination.may_copy(8 * most):  # even a field with no data has a length for each row
            raise CollateError(destination.excess(8 * most))
        if (row_count := fit_rows(self._rows, count)) is None:
            raise CollateError(
                f"{count} samples, but {spell_limit(self._rows)}.\n"
                f"Match the loader's batch size to rows, or give its sampler max_rows={most}."
            )
        return row_count

    def _compile(self, structure: Structure, steps: Sequence[Any], walk: Walk, call: Call) -> None:
        """The last step of a call that needed the walk. Samples like its own try a compiled plan from now on."""
        if not (_native.core and HOST.tuned and walk.can_compile):
            return
        key = kind_of_call(structure, walk, call)
        try:
            plan = self._compiled[key]
        except KeyError:
            plan = self._compiled.keep(key, compile_plan(structure, steps, walk, call, self._rows))
        if plan is not None:
            self._recent = [plan, *[each for each in self._recent if each is not plan]][:_MOST_RECENT]

    def walk(self, call: Any) -> tuple[Walk, Structure]:
        """Find the samples' fields and their structure, and choose where Python numbers go."""
        walk = Walk(self.settings)
        structure = walk.node(call.field_at((), call.samples), self.settings.rules)
        follow_first_foreign(walk.arrays)
        return walk, structure

    def count_positions(self, samples: Sequence[Any]) -> tuple[dict[Any, Positions], Callable[[Any], Ints]]:
        """Return the samples' sizes in the padded and joined fields that follow no other, by path and rule.

        Also return a function from any other key to the samples' lengths there, for a recipe to count its tokens.
        """
        count = len(samples)
        walk, structure = self.walk(self.call_type(samples, count, count, None, Destination("numpy")))
        found, others = {}, {}
        for rule, number, _ in leaves_of(structure):
            field = walk.fields[number]
            if rule and rule.leader is None and (positions := rule.count_positions(field.values)) is not None:
                found[field.path, rule] = positions
            else:
                others[field.path] = field.values
        return found, lambda key: count_positions(others.get((key,), [None] * count)).real

    def steps_for(self, structure: Structure) -> list[Callable[[Any], None]]:
        """Return the plan for samples with this structure."""
        steps = plan_steps(structure)
        if not self._rows or self._row_mask is None:
            return steps
        if not isinstance(structure, Record) or not structure.container.is_mapping:
            raise CollateError(
                "rows= adds a row mask, which needs a mapping.\n"
                "Make the samples dicts, or pass row_mask=None to do without the mask."
            )
        return [*steps, partial(add_row_mask, self._row_mask, structure.container)]


def add_row_mask(key: str, container: Container, call: Call) -> None:
    """The step that adds the mask of the real rows to a batch in this container."""
    fields = call.batch if container.form is None else dict(container.open(call.batch))
    if key in fields:
        raise CollateError("the row mask would take this field's key.\nRename one of them.", path=(key,))
    fields[key] = call.destination.output().from_host(np.arange(call.row_count) < call.count, 0)
    if container.form is not None:
        call.batch = container.with_added_keys(container.build, [key])(fields)
