"""What the drawn cases do not reach: nesting, graphs, absent fields, and reading outputs back."""

import dataclasses

import numpy as np
import pytest

import collatekit as ck

T, F = True, False


@pytest.mark.parametrize("extra", ["mask", "lengths"])
def test_nested(lib, extra):
    collator = ck.Collator({"x": ck.Pad(nested=True, **{extra: True}), "y": ck.Pad(-1, nested=True, like="x")})
    lists = [[[1, 2], [], [3]], [[4]], []]
    batch = collator([{"x": lib.each(*each, dtype="int32"), "y": each} for each in lists])
    assert lib.plain(batch["x"]) == [[[1, 2], [0, 0], [3, 0]], [[4, 0], [0, 0], [0, 0]], [[0, 0]] * 3]
    expected = (lib.host(batch["y"]) != -1).tolist() if extra == "mask" else [[2, 0, 1], [1, 0, 0], [0, 0, 0]]
    assert lib.plain(batch[f"x_{extra}"]) == expected
    assert lib.plain(collator.unbatch(batch)) == [{"x": each, "y": each} for each in lists]
    assert lib.plain(collator.split(batch, 3, trim=True)[1]["y"]) == [[[4]]]
    with pytest.raises(ck.CollateError, match=r"sample 1, field \['y'\]: length 2"):
        collator([{"x": [[1], [2]], "y": [[1], [2]]}, {"x": [[1]], "y": [[1, 2]]}])


def test_a_list_of_equal_arrays_is_one_array(lib):
    batch = ck.collate([{"x": lib.each([1, 2], [3, 4])}, {"x": lib.each([5, 6])}], {"x": ck.Pad()})
    assert lib.plain(batch["x"]) == [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]
    with pytest.raises(ck.CollateError, match="nested=True"):
        ck.collate([{"x": lib.each([1, 2], [3])}], {"x": ck.Pad()})


def graphs(lib):
    edges = [[[0, 1], [1, 0]], np.zeros((2, 0)), [[2], [0]]]
    return [
        {"edges": lib(each, "uint16"), "nodes": lib(np.arange(n))} for each, n in zip(edges, (2, 3, 3), strict=True)
    ]


def test_graphs(lib):
    collator = ck.Collator(
        {"nodes": ck.Concat(sample_index=True), "edges": ck.Concat(1, index_into="nodes", offsets=True)}
    )
    batch = collator(graphs(lib))
    assert lib.plain(batch["edges"]) == [[0, 1, 7], [1, 0, 5]] and lib.dtype_of(batch["edges"]) == "uint16"
    assert lib.plain(batch["nodes_sample_index"]) == [0, 0, 1, 1, 1, 2, 2, 2]
    assert lib.plain(collator.unbatch(batch)) == lib.plain(graphs(lib))
    part = collator.split(batch, groups=[[2, 0], [1]])[0]
    assert lib.plain(part) == lib.plain(collator([graphs(lib)[2], graphs(lib)[0]]))
    scored = collator.unbatch({**batch, "out": batch["nodes"]}, like={"out": "nodes"})
    assert lib.plain(scored[1]["out"]) == [0, 1, 2]


def test_graphs_of_static_shape_keep_a_filler_node(lib):
    edges = ck.Concat(1, index_into="nodes", lengths=True, length=4, mask=True)
    collator = ck.Collator({"nodes": ck.Concat(sample_index=True, multiple_of=2), "edges": edges}, rows=4)
    batch = collator(graphs(lib))
    assert lib.plain(batch["nodes_sample_index"]) == [0, 0, 1, 1, 1, 2, 2, 2, 4, 4]
    assert lib.plain([batch["edges"], batch["edges_mask"]]) == [[[0, 1, 7, 8], [1, 0, 5, 8]], [T, T, T, F]]
    assert lib.plain(collator.unbatch(batch)) == lib.plain(graphs(lib))
    part = collator.split(batch, size=1, trim=True)[0]
    assert lib.plain(part) == lib.plain(dataclasses.replace(collator, rows=1)(graphs(lib)[:1]))
    for nodes, message in (
        (ck.Concat(), "needs filler"),
        (ck.Concat(length=8), "one is kept"),
        (ck.Pad(), "Concat rule"),
    ):
        with pytest.raises(ck.CollateError, match=message):
            ck.collate(graphs(lib), {"nodes": nodes, "edges": edges})


def test_indices_stay_in_their_sample(lib):
    collator = ck.Collator({"n": ck.Concat(), "e": ck.Concat(index_into="n")})
    for stray in (-1, 1):
        with pytest.raises(ck.CollateError, match=f"sample 1, field .'e'.: the index {stray}"):
            collator([{"n": lib([0]), "e": lib([0])}, {"n": lib([0]), "e": lib([stray])}])
    with pytest.raises(ck.CollateError, match="int8 cannot index"):
        collator([{"n": lib(np.zeros(100)), "e": lib([99], "int8")}] * 2)


def test_a_field_that_all_lack(lib):
    declared = {"dtype": "int16", "optional": True}
    rules = {
        "p": ck.Pad(5, shape=(None, 2), length=1, mask=True, **declared),
        "s": ck.Stack(fill=3, shape=(), **declared),
        "c": ck.Concat(shape=(None, 2), offsets=True, **declared),
    }
    batch = ck.collate([{}, {"p": None}], rules, **lib.options)
    assert lib.plain(batch) == {"p": [[[5, 5]]] * 2, "p_mask": [[F]] * 2, "s": [3, 3], "c": [], "c_offsets": [0, 0, 0]}
    assert lib.dtype_of(batch["c"]) == "int16" and tuple(batch["c"].shape) == (0, 2)
    with pytest.raises(ck.CollateError, match="dtype= and shape="):
        ck.collate([{}], {"p": ck.Pad(optional=True)})
    with pytest.raises(ck.CollateError, match="rule's shape="):
        ck.collate([{"p": lib([[1]])}], rules)


def test_a_carried_mask_keeps_its_dtype_and_its_end(lib):
    sample = {"x": lib([1, 2]), "m": lib([1, 0], "int8")}
    for options, dtype, back in (
        ({}, "int8", {"x": [1]}),
        ({"lengths": True, "mask_dtype": bool}, "bool", lib.plain(sample)),
    ):
        collator = ck.Collator({"x": ck.Pad(mask="m", length=3, **options)})
        assert lib.dtype_of(collator([sample])["m"]) == dtype
        assert lib.plain(collator.unbatch(collator([sample]))) == [back]
    for rule in (ck.Concat(mask="m", offsets=True, length=3), ck.Pad(mask="m", lengths=True)):
        assert lib.plain(ck.unbatch(ck.collate([sample], {"x": rule}), {"x": rule})) == [lib.plain(sample)]


def test_drop_in_a_tuple(lib):
    collator = ck.Collator((ck.Drop(), ck.Pad(lengths=True), ck.Pad(like=1)), **lib.options)
    assert lib.plain(collator.unbatch(collator([("a", [1], [2]), ("b", [], [])]))) == [([1], [2]), ([], [])]


@pytest.mark.parametrize(("side", "generated"), [("left", [[1, 2, 8], [3, 9]]), ("right", [[1, 2, 8], [3, 0, 9]])])
def test_model_outputs(lib, side, generated):
    collator = ck.Collator({"ids": ck.Pad(side=side, mask="mask")})
    batch = collator([{"ids": lib([1, 2])}, {"ids": lib([3])}])
    ids = lib.host(batch["ids"])
    batch |= {"logits": lib(ids[..., None]), "text": lib(np.hstack([ids, [[8], [9]]])), "loss": lib(0.5), "step": 3}
    like = {"logits": "ids", "text": "ids"}
    samples = lib.plain(collator.unbatch(batch, like=like))
    assert [sample.pop("text") for sample in samples] == generated
    assert samples[1] == {"ids": [3], "logits": [[3]], "loss": 0.5, "step": 3}
    assert len(lib.plain(collator.unbatch(batch))[1]["logits"]) == 2
    part = collator.split(batch, 2, trim=True, like=like)[1]
    assert lib.plain([part["logits"], part["text"]]) == [[[[3]]], generated[1:]]
    for extra, like in (
        ({"odd": lib([1, 2, 3])}, None),
        ({"odd": lib([[1], [2]])}, {"odd": "ids"}),
        ({}, {"typo": "ids"}),
    ):
        with pytest.raises(ck.CollateError):
            collator.unbatch(batch | extra, like=like)


def test_without_rules_nothing_is_inferred(lib):
    batch = {"x": lib([[1, 0]]), "x_mask": lib([[T, F]]), "x_lengths": lib([1])}
    assert lib.plain(ck.unbatch(batch)) == [{"x": [1, 0], "x_mask": [T, F], "x_lengths": 1}]
    assert lib.plain(ck.unbatch(ck.concat(lib.each([1], [2, 3])))) == [[1], [2, 3]]
    with pytest.raises(ck.CollateError, match="offsets=True"):
        ck.unbatch(ck.collate(lib.each([1], [2]), ck.Concat()), ck.Concat())


@pytest.mark.parametrize(
    ("how", "sizes"),
    [
        ({"parts": 3}, [4, 3, 3]),
        ({"size": 4}, [4, 4, 2]),
        ({"parts": 12}, [1] * 10),
        ({"parts": 2, "even": True}, [5, 5]),
    ],
)
def test_split_sizes(lib, how, sizes):
    parts = lib.plain(ck.split(lib(np.arange(10)), **how))
    assert list(map(len, parts)) == sizes and [row for part in parts for row in part] == list(range(10))


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"parts": 0},
        {"parts": 2, "size": 1},
        {"groups": [[0], [1]]},
        {"groups": [[0, 1], [1, 2]]},
        {"groups": [[0, 1, 2], []]},
        {"groups": [[0, 1, 2, 3]]},
        {"parts": 2, "devices": ["cpu"]},
        {"parts": 6, "even": True},
    ],
)
def test_a_split_that_would_lose_rows_is_refused(lib, how):
    with pytest.raises(ck.CollateError):
        ck.split(lib([1, 2, 3]), **how)


def test_split_places_its_parts(lib):
    parts = ck.split({"x": lib([1, 2]), "s": ["a", "b"]}, devices=[lib.device or "cpu"] * 2)
    assert lib.plain(parts) == [{"x": [1], "s": ["a"]}, {"x": [2], "s": ["b"]}]


@pytest.mark.parametrize("extra", ["lengths", "mask"])
def test_a_trimmed_part_holds_what_a_follower_knows(lib, extra):
    collator = ck.Collator({"x": ck.Pad(mask=True), "l": ck.Pad(like="x", **{extra: True})}, **lib.options)
    batch = collator([{"x": [1, 2, 0], "x_mask": [1, 1, 0], "l": [7, 8, 9]}, {"x": [3], "l": [4]}])
    assert lib.plain(collator.unbatch(collator.split(batch, 2, trim=True)[0])) == [{"x": [1, 2], "l": [7, 8, 9]}]


def test_object_arrays_are_lists(lib):
    cell = np.array([np.array([1, 2]), np.array([3])], object)
    assert lib.plain(ck.collate([cell], ck.Pad(nested=True), **lib.options)) == [[[1, 2], [3, 0]]]
    cell[1] = np.array([3, 4])
    assert lib.plain(ck.collate([cell], ck.Pad(), **lib.options)) == [[[1, 2], [3, 4]]]


def test_an_absent_value_is_never_marked_real(lib):
    samples = [{"x": None, "x_mask": True}, {"x": lib(1), "x_mask": True}]
    assert lib.plain(ck.collate(samples, {"x": ck.Stack(mask=True, optional=True)})["x_mask"]) == [F, T]
