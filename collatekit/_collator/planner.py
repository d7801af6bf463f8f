"""One call of a collator, and what is remembered from call to call."""

from __future__ import annotations

from collections.abc import Sequence, Sized
from functools import partial
from typing import Any

import numpy as np

from .._backends import Backend
from .._base.errors import CollateError
from .._base.memo import Memo
from .._columns.destination import MAX_BYTES, Destination
from .._columns.tables import open_field
from .._rules.settings import Settings
from .._tree.registry import REGISTRY
from .compiled import DECLINED, CompiledPlans, Finish, compile_plan
from .plan import Plan
from .walk import Record, Structure, Walk


class Planner:
    """Collates by plans that it makes once for each structure of samples.

    What it remembers is bounded, and holds no sample and no length.
    """

    def __init__(
        self,
        settings: Settings,
        backend: Any = None,
        device: Any = None,
        max_bytes: int = MAX_BYTES,
        rows: int | None = None,
        row_mask: str = "",
    ) -> None:
        self.settings = settings
        self._destination = (backend, device, max_bytes)
        self._rows = rows
        self._row_mask = row_mask
        self._plans: Memo[Plan] = Memo()
        self._last: Plan | None = None
        self._version = REGISTRY.version
        self._compiled = CompiledPlans()

    def collate(self, samples: Sequence[Any], sample_indices: Sequence[int] | None = None) -> Any:
        batch = self._compiled.collate(samples)
        if batch is not DECLINED:
            return batch
        destination = Destination(*self._destination)
        # Even a field with no data has a length for each row.
        if self._rows and not destination.may_copy(8 * self._rows):
            raise CollateError(destination.excess(8 * self._rows))
        walk = self.start_walk()
        root = open_field(samples, destination, (), sample_indices, count_rows(len(samples), self._rows))
        plan, known = self._last if self._version == REGISTRY.version else None, True
        if plan is None or not walk.retrace(plan.structure, root):
            structure = walk.node(root, self.settings.rules)
            known = structure in self._plans
            plan = self.plan_for(structure, walk)
            self._last, self._version = plan if walk.memorable else None, REGISTRY.version
        walk.choose_default_output()
        finish = self.finisher(plan.structure, destination)
        batch = plan.run(walk.fields)
        if known and walk.memorable:  # a structure that came twice will come again
            make = partial(compile_plan, plan, walk, destination, self._rows, finish)
            self._compiled.offer(plan, samples, walk.fields, walk.arrays, make)
        return batch if finish is None else finish(batch, samples)

    def start_walk(self) -> Walk:
        return Walk(self.settings)

    def plan_for(self, structure: Structure, walk: Walk) -> Plan:
        if not walk.memorable:
            return Plan(structure)
        return self._plans.get(structure) or self._plans.keep(structure, Plan(structure))

    def finisher(self, structure: Structure, destination: Destination) -> Finish | None:
        """What is left to do after the plan has built the batch."""
        if self._rows is None:
            return None
        if not isinstance(structure, Record) or not structure.container.is_mapping:
            raise CollateError("rows= adds a row mask, which needs a mapping.\nMake the samples dicts.")
        add = partial(add_row_mask, self._row_mask, self._rows, destination.output())
        container = structure.container
        if container.form is None:
            return add
        return lambda batch, samples: container.build(add(dict(container.open(batch)), samples))


def count_rows(samples: int, rows: int | None) -> int:
    if rows is not None and samples > rows:
        raise CollateError(f"{samples} samples, but rows is {rows}.\nMatch the loader's batch size to rows.")
    return rows or samples


def add_row_mask(key: str, rows: int, output: Backend, batch: Any, samples: Sized) -> Any:
    if key in batch:
        raise CollateError("the row mask would take this field's key.\nRename one of them.", path=(key,))
    mask = np.zeros(rows, bool)
    mask[: len(samples)] = True
    batch[key] = output.from_host(mask, 0)
    return batch
