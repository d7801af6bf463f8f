"""The rules that batch PyG's graphs as PyG does. Its classes say how, through `__cat_dim__` and `__inc__`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._rules import Concat, Custom, Drop, Keep
from .._tree import is_array
from .advice import Advice

_BATCH = "__import__('torch_geometric').data.Batch"


class _NoRule(Exception):
    """Only PyG's own code batches these graphs."""


def is_graph(cls: type) -> bool:
    return all(hasattr(cls, name) for name in ("__cat_dim__", "__inc__", "stores", "to_dict"))


def advise_graphs(graphs: Sequence[Any]) -> Any:
    try:
        return _Graphs(graphs).advice()
    except _NoRule as error:
        batch = sys.modules["torch_geometric"].data.Batch
        code = f"Custom({_BATCH}.from_data_list, {_BATCH}.to_data_list)"
        return Advice(Custom(batch.from_data_list, batch.to_data_list), f"no rule follows PyG for {error}", code)


class _Graphs:
    """A store is the part of a graph for one type of node or edge. A plain `Data` has one, whose key is None here."""

    def __init__(self, graphs: Sequence[Any]) -> None:
        self.graphs = graphs
        self.stores = [self._stores_of(graph) for graph in graphs]
        names = [{name: list(store.keys()) for name, store in each.items()} for each in self.stores]
        if any(
            {key: set(it) for key, it in each.items()} != {key: set(it) for key, it in names[0].items()}
            for each in names
        ):
            raise _NoRule("graphs whose fields differ")
        self.keys = [(name, key) for name, keys in names[0].items() for key in keys]
        self.axes = {place: axis for place in self.keys if (axis := self._axis(*place)) is not None}
        self.lengths = {place: [it.shape[axis] for it in self._values(*place)] for place, axis in self.axes.items()}

    @staticmethod
    def _stores_of(graph: Any) -> dict[Any, Any]:
        if not hasattr(graph, "node_items"):
            return {None: graph.stores[0]}
        return {"_global_store": graph.stores[0], **dict(graph.node_items()), **dict(graph.edge_items())}

    def _values(self, name: Any, key: Any) -> list[Any]:
        return [stores[name][key] for stores in self.stores]

    def _axis(self, name: Any, key: Any) -> int | None:
        first = self.stores[0][name][key]
        if not hasattr(first, "layout") or not first.ndim:
            return None
        if type(first) is not sys.modules["torch"].Tensor or first.layout is not sys.modules["torch"].strided:
            raise _NoRule(repr(key))
        axis = self.graphs[0].__cat_dim__(key, first, self.stores[0][name])
        if axis is not None and any(value.ndim != first.ndim for value in self._values(name, key)):
            raise _NoRule(repr(key))
        return None if axis is None else axis % first.ndim

    def advice(self) -> dict[Any, Any]:
        nodes = {name: self._nodes(name) for name in self.stores[0]}
        found: dict[Any, dict[Any, Advice]] = {}
        for name, key in self.keys:
            if (advice := self._advise(name, key, nodes)) is not None:
                found.setdefault(name, {})[key] = advice
        return found.get(None, found)

    def _nodes(self, name: Any) -> Any:
        """The key of the field that has a row for each of a store's nodes, if it has nodes."""
        first = self.stores[0][name]
        if not getattr(first, "can_infer_num_nodes", False):
            return None
        with warnings.catch_warnings(action="ignore"):  # PyG warns where it guesses, as for a bipartite graph
            counts = [stores[name].num_nodes for stores in self.stores]
        keys = [key for (store, key), sizes in self.lengths.items() if store == name and sizes == counts]
        keys = [key for key in keys if not np.any(self._increments(name, key))]
        if not keys and "num_nodes" in first:
            raise _NoRule("nodes that have no field")
        return min(keys, key=lambda key: key not in ("x", "pos"), default=None)

    def _increments(self, name: Any, key: Any) -> Any:
        """What PyG adds to the next graph's values, with a line for each row of them, or one for all."""
        found = [
            graph.__inc__(key, it[name][key], it[name]) for graph, it in zip(self.graphs, self.stores, strict=True)
        ]
        try:
            return np.array([np.ravel(each) for each in found], np.int64).T
        except (TypeError, ValueError):
            raise _NoRule(repr(key)) from None

    def _advise(self, name: Any, key: Any, nodes: dict[Any, Any]) -> Advice | None:
        first = self.stores[0][name][key]
        if key == "num_nodes":
            return Advice(Drop(), "the nodes' field tells it")
        if (name, key) not in self.axes:
            is_number = isinstance(first, int | float) or hasattr(first, "layout")
            if isinstance(first, dict) or (is_number and np.any(self._increments(name, key))):
                raise _NoRule(repr(key))
            if isinstance(first, list | tuple) and any(map(is_array, first)):
                raise _NoRule(repr(key))
            return None if is_number or isinstance(first, str) else Advice(Keep(), "PyG leaves it a list")
        axis, lengths = self.axes[name, key], self.lengths[name, key]
        if key == nodes[name]:
            return Advice(Concat(axis, offsets="ptr", sample_index="batch"), "the nodes")
        increments = self._increments(name, key)
        if increments.any():
            targets = [self._target(name, key, at, line.tolist(), nodes) for at, line in enumerate(increments)]
            into = targets if len(set(targets)) > 1 else targets[0]
            return Advice(Concat(axis, offsets=True, index_into=into), "indices")
        for leader, what in (nodes[name], "node"), ("edge_index", "edge"):
            named_so = str(key).startswith(what) or key == "pos"
            if key != leader and self.lengths.get((name, leader)) == lengths and (len(set(lengths)) > 1 or named_so):
                return Advice(Concat(axis, like=leader), f"one entry for each {what}")
        return Advice(Concat(axis, offsets=True), "joined")

    def _target(self, name: Any, key: Any, at: int, counts: list[int], nodes: dict[Any, Any]) -> Any:
        """The field whose lengths are these increments. An edge's type names the stores of its two ends."""
        store = name[-1 if at else 0] if isinstance(name, tuple) else name
        fitting = [
            own for (other, own), sizes in self.lengths.items() if (other, sizes) == (store, counts) and own != key
        ]
        if nodes.get(store) in fitting and self._increments(name, key).shape[0] == 1:
            fitting = [nodes[store]]
        fitting = [own for own in fitting if not np.any(self._increments(store, own))]
        if isinstance(name, tuple) and nodes.get(store) in fitting:
            return (store, nodes[store])
        if len(fitting) != 1 or isinstance(name, tuple):
            raise _NoRule(f"{key!r}, as far as these graphs show")
        return fitting[0]
