"""Graphs of a fixed size, against jraph's `pad_with_graphs` and its masks."""

import jraph
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import collatekit as ck
from tests.calls import snapshot

SIZES = st.lists(st.tuples(st.integers(1, 5), st.integers(0, 6)), min_size=1, max_size=5)


def graph(nodes, edges, rng):
    senders, receivers = rng.integers(nodes, size=(2, edges), dtype=np.int32)
    return jraph.GraphsTuple(
        nodes=rng.random((nodes, 3), np.float32),
        edges=rng.random((edges, 2), np.float32),
        senders=senders,
        receivers=receivers,
        globals=rng.random((1, 4), np.float32),
        n_node=np.array([nodes], np.int32),
        n_edge=np.array([edges], np.int32),
    )


@st.composite
def graphs_and_room(draw):
    """Graphs, and numbers of nodes, edges and graphs that jraph accepts for them: only the edges may fit exactly."""
    sizes, rng = draw(SIZES), np.random.default_rng(draw(st.integers(0, 99)))
    nodes, edges = map(sum, zip(*sizes, strict=True))
    room = [used + draw(st.integers(least, 3)) for used, least in ((nodes, 1), (edges, 0), (len(sizes), 1))]
    return [graph(*size, rng) for size in sizes], room


def opened(graph, rng):
    fields = {name: getattr(graph, name) for name in ("nodes", "edges", "senders", "receivers")}
    return fields | {"globals": graph.globals[0]}


def rebuilt(batch):
    return jraph.GraphsTuple(**{name: batch[name] for name in jraph.GraphsTuple._fields})


def collator(nodes, edges, graphs, **options):
    counted = {"count_filler": True, "index_dtype": "int32", "mask": True}
    ends = ck.Concat(like="edges", index_into="nodes", dtype="int64")  # jraph widens them as it adds its offsets
    rules = {
        "nodes": ck.Concat(length=nodes, lengths="n_node", **counted),
        "edges": ck.Concat(length=edges, lengths="n_edge", **counted),
        "senders": ends,
        "receivers": ends,
    }
    return ck.Collator(rules, rows=graphs, edit=opened, **options)


@given(graphs_and_room())
def test_the_batch_equals_jraphs(drawn):
    graphs, room = drawn
    ours = collator(*room, row_mask=None).then(rebuilt)
    expected = snapshot(jraph.pad_with_graphs(jraph.batch_np(graphs), *room))
    for _ in range(3):  # later calls use the plan of the first
        assert snapshot(ours(graphs)) == expected


@given(graphs_and_room())
def test_the_masks_equal_jraphs(drawn):
    graphs, room = drawn
    batch, padded = collator(*room)(graphs), jraph.pad_with_graphs(jraph.batch_np(graphs), *room)
    np.testing.assert_array_equal(batch["nodes_mask"], jraph.get_node_padding_mask(padded), strict=True)
    np.testing.assert_array_equal(batch["edges_mask"], jraph.get_edge_padding_mask(padded), strict=True)
    np.testing.assert_array_equal(batch["row_mask"], jraph.get_graph_padding_mask(padded), strict=True)


@pytest.mark.parametrize("room", [(5, 8, 3), (8, 5, 3), (8, 8, 2)], ids=["nodes", "edges", "graphs"])
def test_what_jraph_has_no_room_for_is_refused(room):
    graphs = [graph(*size, np.random.default_rng(0)) for size in ((3, 4), (2, 2))]
    with pytest.raises(RuntimeError, match="too large"):
        jraph.pad_with_graphs(jraph.batch_np(graphs), *room)
    with pytest.raises(ck.CollateError):
        collator(*room, row_mask=None)(graphs)
