"""A replacement for torch's `default_collate`. A plain `Collator` needs no adapter."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as _theirs  # where torch's docs tell users to register types

from ._base.dtypes import name_of
from ._base.errors import MAX_DEPTH, TOO_DEEP, CollateError
from ._base.options import is_iterable
from ._collator.planner import Planner
from ._columns.column import Column
from ._columns.field import Field
from ._columns.reading import read
from ._columns.sources import as_samples
from ._layouts.rule import Rule, rule_for
from ._layouts.settings import Settings
from ._layouts.stack.rule import Stack, StackRule
from ._samples.classify import mismatch, require_optional
from ._samples.plan import Call, plan_steps
from ._samples.walk import Leaf, Structure, ValuesByKey, Walk, open_records
from ._tree import DICT, LIST, kind_of
from ._workers.handover import hand_over

__all__ = ["default_collate"]

_NUMERIC = (torch.Tensor, np.ndarray, np.number, np.bool_, int, float)


def default_collate(batch: Sequence[Any]) -> Any:
    """torch's containers, dtypes and values, faster. Where torch would corrupt data, this is right or raises.

    Types that are registered in torch's `default_collate_fn_map` go to their functions.

    Examples:
        >>> from collatekit.torch import default_collate
        >>> default_collate([{"x": 1}, {"x": 2}])
        {'x': tensor([1, 2])}
    """
    try:
        return hand_over(_collate, batch)
    except CollateError as error:
        raise _TorchCollateError.of(error) from error.__cause__


class _TorchCollateError(CollateError, TypeError, RuntimeError, KeyError, IndexError):
    """Also all that torch raises for bad samples, so that handlers written for its function catch it."""

    __str__ = ValueError.__str__  # a KeyError would show its message in quotes

    @classmethod
    def of(cls, error: CollateError) -> _TorchCollateError:
        """Return the same error, with its traceback, as this class."""
        twin = cls(*error.args).with_traceback(error.__traceback__)
        vars(twin).update(vars(error))
        return twin


def _collate(batch: Sequence[Any]) -> Any:
    cls: type = list
    if isinstance(batch, tuple):  # torch hands a batch of strings back as it is
        cls, batch = tuple, tuple(batch)
    planner = _planners.get(cls)
    if planner is None or planner.registered != _theirs.default_collate_fn_map:
        planner = _planners[cls] = _Planner()
    return planner.run(as_samples(batch)).batch


class _Planner(Planner):
    def __init__(self) -> None:
        super().__init__(Settings(), "torch")
        self.registered = dict(_theirs.default_collate_fn_map)
        self._rules: dict[tuple[int, type], Rule] = {}  # of the registered functions

    def walk(self, call: Call) -> tuple[Walk, Structure]:
        """Python numbers stay on the CPU, wherever the tensors lie."""
        walk = _Walk(self.settings, partial(_infer, self._rules))
        return walk, walk.node(call.field_at((), call.samples), None)

    def steps_for(self, structure: Structure) -> list[Callable[[Any], None]]:
        def use_own_containers(call: Call) -> None:
            call.batch = _in_own_containers(structure, call.batch, call.samples[0])

        steps = plan_steps(structure)
        return steps if _is_plain(structure) else [*steps, use_own_containers]


_planners: dict[type, _Planner] = {}


class _Walk(Walk):
    """Finds the fields as torch does: by the first sample, and with every list a record."""

    def __init__(self, settings: Settings, infer: Callable[[Field], Rule | None]) -> None:
        super().__init__(settings)
        self.infer = infer
        self.goes_by_type = True

    def inference(self) -> Callable[[Field], Rule | None]:
        return self.infer

    def node(self, field: Field, rule: None) -> Structure:
        if found := self.infer(field):
            return self.leaf(field, found, True)
        if len(field.path or ()) >= MAX_DEPTH:
            raise field.error(0, TOO_DEEP)
        first = field.values[0]
        if isinstance(first, Mapping):
            container, values = DICT, _open_mappings(field)
        elif isinstance(first, Sequence):
            container, values = LIST, _open_sequences(field, first)
        else:
            name = type(first).__name__
            raise field.error(0, f"found {name}, which default_collate does not take.\nA Collator leaves it a list.")
        nodes = {key: self.node(field.child(key, each), None) for key, each in values.items()}
        return self.finish_record(field, container, values, nodes, len(nodes))


def _infer(rules: dict[tuple[int, type], Rule], field: Field) -> Rule | None:
    """Return the rule that does what torch would do with this field, or None if it is a container."""
    first, functions = field.values[0], _theirs.default_collate_fn_map
    custom = functions.get(type(first)) or next((functions[cls] for cls in functions if isinstance(first, cls)), None)
    if custom is not None and getattr(custom, "__module__", None) != _theirs.__name__:
        cls = type(field.values)
        return rules.setdefault((id(custom), cls), _registered_rule(custom, cls))
    if isinstance(first, str | bytes):
        return _TEXT_RULES[type(field.values)]
    field.require_all()
    if not isinstance(first, _NUMERIC):
        return None
    _require(field, _NUMERIC)
    return _NUMBERS


class _NumbersRule(StackRule):
    def read(self, field: Field, defer: bool = False) -> Column:
        return read(field, _dtype(field))


_NUMBERS = _NumbersRule(Stack())
# torch leaves a mapping's values in a list, and a sequence's in a tuple.
_TEXT_RULES = {list: rule_for(list), tuple: rule_for(tuple)}


def _registered_rule(function: Callable[..., Any], cls: type) -> Rule:
    return rule_for(lambda values: function(cls(values), collate_fn_map=_theirs.default_collate_fn_map))


def _require(field: Field, expected: Any) -> None:
    if not all(issubclass(cls, expected) and not issubclass(cls, str | bytes) for cls in field.types):
        odd = (
            at
            for at, value in enumerate(field.values)
            if not isinstance(value, expected) or isinstance(value, str | bytes)
        )
        raise mismatch(field, next(odd))


def _dtype(field: Field) -> str | None:
    """Return the dtype that torch would choose. Unlike torch, `read` then refuses the values that it cannot hold."""
    if isinstance(field.values[0], float) and not isinstance(field.values[0], np.generic):
        return "float64"
    if len(field.types) == 1 and kind_of(type(field.values[0])) == "number":
        return None
    found = {getattr(value, "dtype", type(value)) for value in field.values}
    if len(found) == 1:
        return None
    try:
        return name_of(reduce(torch.promote_types, map(_torch_dtype, found)))
    except (RuntimeError, AttributeError):  # torch has no answer, and the standard may
        return None


def _torch_dtype(dtype: Any) -> torch.dtype:
    """Return torch's dtype for any library's dtype, or for a type of Python numbers."""
    if not isinstance(dtype, type):
        return getattr(torch, name_of(dtype))
    python = {bool: torch.bool, int: torch.int64, float: torch.get_default_dtype()}
    return next(python[cls] for cls in python if issubclass(dtype, cls))


def _open_mappings(field: Field) -> ValuesByKey:
    _require(field, Mapping)
    values, lacking = open_records(field)
    for key, row in lacking.items():
        require_optional(field.child(key, values[key]), row, None)
    return {key: list(each) for key, each in values.items()}


def _open_sequences(field: Field, first: Sequence[Any]) -> ValuesByKey:
    _require(field, (Sequence, np.ndarray, torch.Tensor))
    if len(field.types) > 1 and not all(iterable := list(map(is_iterable, field.values))):  # an array with no axis
        raise mismatch(field, iterable.index(False))
    if len(field.types) > 1 or len(set(map(len, field.values))) > 1:
        names = getattr(first, "_fields", None)
        for row, value in enumerate(field.values):
            if len(value) != len(first):
                fix = field.fix("Pad()", "")
                raise field.error(row, f"{len(value)} items, but sample 0 has {len(first)}.\nTo pad them: {fix}.")
            if names and getattr(value, "_fields", names) != names:
                raise mismatch(field, row)
    return dict(enumerate(zip(*field.values, strict=True)))


def _is_plain(node: Structure) -> bool:
    """Return whether torch too would give only dicts and lists for this structure."""
    return isinstance(node, Leaf) or (node.cls in (dict, list, tuple) and all(map(_is_plain, node.children)))


def _in_own_containers(node: Structure, batch: Any, first: Any) -> Any:
    """Return a batch of dicts and lists in the containers that torch would make of the first sample's."""
    if isinstance(node, Leaf):
        return batch
    for key, child in zip(node.keys, node.children, strict=True):
        if not _is_plain(child):
            batch[key] = _in_own_containers(child, batch[key], first[key])
    if isinstance(first, tuple) and hasattr(first, "_fields"):
        return type(first)(*batch)
    if isinstance(first, tuple) or type(first) in (dict, list):
        return batch
    try:
        if not isinstance(first, MutableMapping | MutableSequence):
            return type(first)(batch)
        clone = _independent_copy(first)
        if isinstance(clone, MutableMapping):
            clone.update(batch)
        else:
            for at, item in enumerate(batch):
                clone[at] = item
    except TypeError:
        return batch
    return clone


def _independent_copy(container: Any) -> Any:
    """Return a copy that shares only its values. Filling a wrapper's shallow copy would overwrite the first sample."""
    values = container.values() if isinstance(container, Mapping) else container
    return copy.deepcopy(container, {id(value): value for value in values})
