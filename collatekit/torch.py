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
from ._collator.classify import mismatch
from ._collator.compiled import Finish
from ._collator.planner import Planner
from ._collator.records import ValuesByKey, open_records, require_optional
from ._collator.walk import Leaf, Structure, Walk
from ._columns.column import Column
from ._columns.destination import Destination
from ._columns.field import Field, as_samples
from ._columns.reading import read
from ._rules import Rule, Stack, rule_for
from ._rules.settings import Settings
from ._rules.stack import StackRule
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
        error.__class__ = _TorchCollateError
        raise


class _TorchCollateError(CollateError, TypeError, RuntimeError, KeyError, IndexError):
    """Also all that torch raises for bad samples, so that handlers written for its function catch it."""

    __str__ = ValueError.__str__  # a KeyError would show its message in quotes


def _collate(batch: Sequence[Any]) -> Any:
    cls = tuple if isinstance(batch, tuple) else list  # torch hands a batch of strings back as it is
    planner = _planners.get(cls)
    if planner is None or planner.registered != _theirs.default_collate_fn_map:
        planner = _planners[cls] = _Planner()
    return planner.collate(as_samples(tuple(batch) if cls is tuple else batch))


class _Planner(Planner):
    def __init__(self) -> None:
        super().__init__(Settings(), "torch")
        self.registered = dict(_theirs.default_collate_fn_map)
        self._rules: dict[tuple[int, type], Rule] = {}  # of the registered functions

    def start_walk(self) -> Walk:
        return _Walk(self.settings, partial(_infer, self._rules))

    def finisher(self, structure: Structure, destination: Destination) -> Finish | None:
        return None if _is_plain(structure) else lambda batch, samples: _in_own_containers(structure, batch, samples[0])


_planners: dict[type, _Planner] = {}


class _Walk(Walk):
    """Finds the fields as torch does: by the first sample, and with every list a record."""

    def __init__(self, settings: Settings, infer: Callable[[Field], Rule | None]) -> None:
        super().__init__(settings)
        self.infer = infer
        self.goes_by_type = True

    def inference(self) -> Callable[[Field], Rule | None]:
        return self.infer

    def retrace(self, known: Structure, root: Field) -> bool:
        return False  # what a field of text becomes depends on how `node` opens its container

    def choose_default_output(self) -> None:
        """Numbers stay on the CPU, wherever the tensors lie."""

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
    first, table = field.values[0], _theirs.default_collate_fn_map
    custom = table.get(type(first)) or next((table[cls] for cls in table if isinstance(first, cls)), None)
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
    def collate(self, field: Field, extent: None) -> list[Any]:
        if float in field.types:  # which torch gives another dtype than we do
            return self.write(self.read(field))
        return super().collate(field, extent)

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
    """The dtype that torch would choose. Unlike torch, `read` then refuses the values that it cannot hold."""
    if isinstance(field.values[0], float) and not isinstance(field.values[0], np.generic):
        return "float64"
    if len(field.types) == 1 and kind_of(type(field.values[0])) == "number":
        return None
    python = {bool: torch.bool, int: torch.int64, float: torch.get_default_dtype()}
    found = {value.dtype if hasattr(value, "dtype") else type(value) for value in field.values}
    if len(found) == 1:
        return None
    try:
        own = [
            next(python[cls] for cls in python if issubclass(each, cls))
            if isinstance(each, type)
            else getattr(torch, name_of(each))
            for each in found
        ]
        return name_of(reduce(torch.promote_types, own))
    except (RuntimeError, AttributeError):  # torch has no answer, and the standard may
        return None


def _open_mappings(field: Field) -> ValuesByKey:
    _require(field, Mapping)
    values, lacking = open_records(field)
    for key, row in lacking.items():
        require_optional(field.child(key, values[key]), row, None)
    return {key: list(each) for key, each in values.items()}


def _open_sequences(field: Field, first: Sequence[Any]) -> ValuesByKey:
    _require(field, (Sequence, np.ndarray, torch.Tensor))
    for row, value in enumerate(field.values if len(field.types) > 1 else ()):
        if not is_iterable(value):  # an array with no axis
            raise mismatch(field, row)
    names = getattr(first, "_fields", None)
    alike = len(field.types) == 1 and len(set(map(len, field.values))) == 1
    for row, value in enumerate(() if alike else field.values):
        if len(value) != len(first):
            fix = field.fix("Pad()", "")
            raise field.error(row, f"{len(value)} items, but sample 0 has {len(first)}.\nTo pad them: {fix}.")
        if names and getattr(value, "_fields", names) != names:
            raise mismatch(field, row)
    return dict(enumerate(zip(*field.values, strict=True)))


def _is_plain(node: Structure) -> bool:
    """Whether torch too gives only dicts and lists."""
    return isinstance(node, Leaf) or (node.cls in (dict, list, tuple) and all(map(_is_plain, node.children)))


def _in_own_containers(node: Structure, batch: Any, first: Any) -> Any:
    """A batch of dicts and lists, in the containers that torch would make of the first sample's."""
    if isinstance(node, Leaf):
        return batch
    for key, child in zip(node.keys, node.children, strict=True):
        if not _is_plain(child):
            batch[key] = _in_own_containers(child, batch[key], first[key])
    if isinstance(first, tuple):
        return type(first)(*batch) if hasattr(first, "_fields") else batch
    if type(first) in (dict, list):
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
    """A shallow copy of a wrapper shares its storage, so filling it would overwrite the first sample."""
    values = container.values() if isinstance(container, Mapping) else container
    return copy.deepcopy(container, {id(value): value for value in values})
