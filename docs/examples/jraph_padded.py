"""Batches of one shape for jraph, as jraph.pad_with_graphs makes them, so that a jitted network compiles once."""

import jax
import jraph
import numpy as np

import collatekit as ck

NODES, EDGES, GRAPHS = 16, 16, 4  # a batch needs room for one more node and one more graph than it holds
rng = np.random.default_rng(0)


def ring(size):
    senders = np.arange(size, dtype=np.int32)
    return jraph.GraphsTuple(
        nodes=rng.random((size, 3), np.float32),
        edges=rng.random((size, 2), np.float32),
        senders=senders,
        receivers=np.roll(senders, 1),
        globals=rng.random((1, 4), np.float32),
        n_node=np.array([size], np.int32),
        n_edge=np.array([size], np.int32),
    )


def as_dict(graph, rng):
    fields = {name: getattr(graph, name) for name in ("nodes", "edges", "senders", "receivers")}
    return fields | {"globals": graph.globals[0]}


def as_graph(batch):
    return jraph.GraphsTuple(**batch)


rules = {
    "nodes": ck.Concat(length=NODES, lengths="n_node", count_filler=True),
    "edges": ck.Concat(length=EDGES, lengths="n_edge", count_filler=True),
    "senders": ck.Concat(like="edges", index_into="nodes"),
    "receivers": ck.Concat(like="edges", index_into="nodes"),
}
collate = ck.Collator(rules, rows=GRAPHS, row_mask=None, edit=as_dict, backend="jax").then(as_graph)

network = jraph.GraphNetwork(
    update_edge_fn=lambda edges, senders, receivers, _: edges.sum(1, keepdims=True) * senders,
    update_node_fn=lambda nodes, sent, received, _: nodes + received,
    update_global_fn=lambda nodes, edges, _: nodes,
)
compiled_for = []


@jax.jit
def embed(graph):
    compiled_for.append(graph.nodes.shape)
    return network(graph).globals


for sizes in (3, 2, 4), (7, 5):
    graphs = [ring(size) for size in sizes]
    batch = collate(graphs)
    jax.tree.map(
        np.testing.assert_array_equal, batch, jraph.pad_with_graphs(jraph.batch_np(graphs), NODES, EDGES, GRAPHS)
    )
    embeddings = embed(batch)[jraph.get_graph_padding_mask(batch)]
    print("nodes of each graph:", batch.n_node, "embeddings:", embeddings.shape)
assert len(compiled_for) == 1
