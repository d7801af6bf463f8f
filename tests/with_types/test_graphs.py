"""PyG's and jraph's graphs, against their own batching."""

import jraph
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torch_geometric.data import Batch, Data, HeteroData

import collatekit as ck
from tests.calls import snapshot, until_compiled

SIZES = [(3, 4, 5), (1, 2, 0), (4, 1, 2)]


def edges(first, second, count):
    return torch.stack([torch.randint(first, (count,)), torch.randint(second, (count,))])


def molecule(nodes, _, count):
    fields = {"x": torch.rand(nodes, 2), "pos": torch.rand(nodes, 3), "edge_index": edges(nodes, nodes, count)}
    return Data(**fields, edge_attr=torch.rand(count, 4), y=torch.rand(1), size=nodes, name="m", mass=torch.rand(()))


class Bipartite(Data):
    def __inc__(self, key, value, *arguments):
        return torch.tensor([[len(self.x_s)], [len(self.x_t)]]) if key == "edge_index" else 0

    def __cat_dim__(self, key, value, *arguments):
        return None if key == "summary" else super().__cat_dim__(key, value, *arguments)


def bipartite(users, items, count):
    fields = {"x_s": torch.rand(users, 2), "x_t": torch.rand(items, 3), "summary": torch.rand(5)}
    return Bipartite(**fields, edge_index=edges(users, items, count))


def heterogeneous(users, items, count):
    graph = HeteroData()
    graph["user"].x, graph["item"].x, graph.y = torch.rand(users, 2), torch.rand(items, 3), torch.rand(1)
    graph["user", "buys", "item"].edge_index = edges(users, items, count)
    graph["user", "buys", "item"].edge_attr = torch.rand(count)
    graph["item", "like", "item"].edge_index = edges(items, items, 2)
    return graph


def featureless(nodes, _, count):
    return Data(edge_index=edges(nodes, nodes, count), num_nodes=nodes)


def flat(fields, path=()):
    for key, value in fields.items():
        yield from flat(value, (*path, key)) if isinstance(value, dict) else [((*path, key), snapshot(value))]


def assert_holds(found, expected):
    assert isinstance(expected, type(found)) or isinstance(found, Batch)
    found, expected = (dict(flat(each.to_dict())) for each in (found, expected))
    if ("x_s",) in expected:  # PyG guesses these from the edges
        expected.pop(("batch",), None), expected.pop(("ptr",), None)
    assert {key: found[key] for key in expected} == expected


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
@pytest.mark.parametrize("make", [molecule, bipartite, heterogeneous, featureless])
def test_the_suggested_collator_equals_pygs(make):
    torch.manual_seed(0)
    graphs = [make(*sizes) for sizes in SIZES]
    code = ck.suggest(graphs)
    assert ("Custom" in code) == (make is featureless)
    collator = eval(code)
    for _ in until_compiled():
        batch = collator(graphs)
        assert_holds(batch, Batch.from_data_list(graphs))
    assert_holds(collator.take(batch, [2, 0, 2]), Batch.from_data_list([graphs[2], graphs[0], graphs[2]]))
    assert_holds(collator.join([collator(graphs[:1]), collator(graphs[1:])]), batch)
    assert_holds(collator(collator.unbatch(batch)), batch)
    assert "edge_index" in repr(ck.describe(batch, collator))
    held = [{"graph": graph, "label": 1} for graph in graphs]
    assert_holds(eval(ck.suggest(held))(held)["graph"], batch)


def test_pygs_own_batch_is_cut_only_with_custom():
    graphs = [molecule(*sizes) for sizes in SIZES]
    plain = ck.Collator({"g": Batch.from_data_list})
    with pytest.raises(ck.CollateError, match="Custom"):
        plain.split(plain([{"g": graph, "n": 1} for graph in graphs]), 2)
    collator = ck.Collator(types={Data: ck.Custom(Batch.from_data_list, Batch.to_data_list)})
    batch = ck.move(collator([{"g": graph} for graph in graphs]), float_dtype="float64")
    assert [(part["g"].num_graphs, part["g"].x.dtype) for part in collator.split(batch, 2)] == [
        (2, torch.float64),
        (1, torch.float64),
    ]


def test_graphs_in_a_loader():
    graphs = [molecule(*sizes) for sizes in SIZES]
    (batch,) = DataLoader(graphs, batch_size=3, collate_fn=eval(ck.suggest(graphs)), num_workers=1, timeout=60)
    assert_holds(batch, Batch.from_data_list(graphs))


def test_a_field_that_is_only_named_like_indices_is_joined_as_it_is():
    graphs = [Data(x=torch.rand(count, 2), residue_index=torch.arange(10, 10 + count)) for count in (3, 2)]
    assert eval(ck.suggest(graphs))(graphs).residue_index.tolist() == [10, 11, 12, 10, 11]


@pytest.mark.parametrize(
    "nodes", [np.ones, lambda count: {"a": np.ones(count), "b": np.ones((count, 2))}, lambda _: None]
)
def test_the_suggested_collator_equals_jraphs(nodes):
    graphs = [
        jraph.GraphsTuple(
            nodes(count), None, np.arange(count), np.arange(count)[::-1], np.ones((1, 3)), *[np.array([count])] * 2
        )
        for count in (3, 1, 2)
    ]
    assert snapshot(eval(ck.suggest(graphs))(graphs)) == snapshot(jraph.batch_np(graphs))
