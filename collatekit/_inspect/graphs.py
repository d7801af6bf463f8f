"""The rules that batch graphs as their libraries do. PyG's classes say how, through `__cat_dim__` and `__inc__`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backends import is_array
from .._base.errors import Path
from .._layouts.called import Custom
from .._layouts.concat.rule import Concat
from .._layouts.plain import Drop, Keep
from .._tree import RECORDS, children, kind_of
from .advice import Advice

_BATCH = "__import__('torch_geometric').data.Batch"


class _NoRule(Exception):
    """Only PyG's own code batches these graphs."""


def is_graphs_tuple(cls: type) -> bool:
    return getattr(cls, "_fields", None) == ("nodes", "edges", "receivers", "senders", "globals", "n_node", "n_edge")


def advise_graphs_tuples(graphs: Sequence[Any], path: Path) -> Any:
    """Return rules that batch as jraph does: join on axis 0, and shift senders and receivers by the earlier nodes."""
    joined: list[Path] = []

    def advise(value: Any, below: Path) -> Any:
        if value is None:
            return Advice(Drop(optional=True), "it stays None")
        if kind_of(type(value)) in RECORDS:
            return {key: advise(item, (*below, key)) for key, item in children(value).items()}
        joined.append(below)
        return Advice(Concat(), "joined")

    advice = advise(graphs[0], path)
    nodes = next((below for below in joined if below[len(path)] == "nodes"), None)
    if nodes is None:
        note = "no rule follows jraph for nodes that have no field"
        code = "Custom(__import__('jraph').batch_np, __import__('jraph').unbatch_np)"
        if jraph := sys.modules.get("jraph"):
            return Advice(Custom(jraph.batch_np, jraph.unbatch_np), note, code)
        return Advice(Keep(), note)
    for key in {"receivers", "senders"}.intersection(below[len(path)] for below in joined):
        advice[key] = Advice(Concat(index_into="nodes" if nodes == (*path, "nodes") else nodes), "indices")
    return advice


def is_graph(cls: type) -> bool:
    return all(hasattr(cls, name) for name in ("__cat_dim__", "__inc__", "stores", "to_dict"))


def advise_graphs(graphs: Sequence[Any]) -> Any:
    """Return rules that batch as PyG does, or a `Custom` that calls PyG where no rules can."""
    try:
        return _Graphs(graphs).advice()
    except _NoRule as error:
        batch = sys.modules["torch_geometric"].data.Batch
        code = f"Custom({_BATCH}.from_data_list, {_BATCH}.to_data_list)"
        return Advice(Custom(batch.from_data_list, batch.to_data_list), f"no rule follows PyG for {error}", code)


class _Graphs:
    """PyG graphs, by store: the part for one type of node or edge. A plain `Data` has one, whose name is None here."""

    def __init__(self, graphs: Sequence[Any]) -> None:
        self.graphs = graphs
        self.stores = [self._stores_of(graph) for graph in graphs]
        names = [{name: dict.fromkeys(store.keys()) for name, store in each.items()} for each in self.stores]
        if any(each != names[0] for each in names):
            raise _NoRule("graphs whose fields differ")
        self.keys = [(name, key) for name, keys in names[0].items() for key in keys]
        self.axes = {field: axis for field in self.keys if (axis := self._axis(*field)) is not None}
        self.lengths = {field: [it.shape[axis] for it in self._values(*field)] for field, axis in self.axes.items()}

    @staticmethod
    def _stores_of(graph: Any) -> dict[Any, Any]:
        if not hasattr(graph, "node_items"):
            return {None: graph.stores[0]}
        return {"_global_store": graph.stores[0], **dict(graph.node_items()), **dict(graph.edge_items())}

    def _values(self, name: Any, key: Any) -> list[Any]:
        return [stores[name][key] for stores in self.stores]

    def _axis(self, name: Any, key: Any) -> int | None:
        """Return the axis on which PyG joins this field, or None if it does not join it."""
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
        """Return the key of the field that has a row for each of a store's nodes, or None."""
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
        """Return what PyG adds to the next graph's values: a column for each graph, and one row or one for each row."""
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
            holds_arrays = isinstance(first, list | tuple) and any(map(is_array, first))
            if isinstance(first, dict) or holds_arrays or (is_number and np.any(self._increments(name, key))):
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
        """Return the field whose lengths equal these increments. An edge's type names the stores of its two ends."""
        store = name
        if isinstance(name, tuple):
            store = name[-1] if at else name[0]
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
