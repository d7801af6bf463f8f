"""Modes, the centre, fields that follow a joined one, and indices into several."""

import itertools

import numpy as np
import pytest

import collatekit as ck
from tests.calls import until_compiled


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect"])
@pytest.mark.parametrize("side", ["right", "left", "center"])
def test_modes_have_the_values_of_np_pad(lib, mode, side):
    rng = np.random.default_rng(0)
    for axis, shapes in [((0,), [(1,), (2,), (3,), (8,)]), ((0, 2), [(1, 2, 3), (4, 2, 1), (2, 2, 9)])]:
        arrays = [rng.integers(1, 99, shape, "int32") for shape in shapes]
        found = ck.pad(lib.each(*arrays), axis=axis, length=11, side=side, mode=mode)
        for array, values, mask in zip(arrays, lib.host(found.values), lib.host(found.mask), strict=True):
            rest = [11 - size if at in axis else 0 for at, size in enumerate(array.shape)]
            margins = [(it := {"right": 0, "left": each, "center": each // 2}[side], each - it) for each in rest]
            assert values.tolist() == np.pad(array, margins, mode).tolist()
            real = np.pad(np.ones([array.shape[at] for at in axis], bool), [margins[at] for at in axis])
            assert mask.tolist() == real.tolist()
        assert lib.plain(ck.unpad(found.values, found.lengths, axis=axis, side=side)) == [it.tolist() for it in arrays]


def test_the_centre(lib):
    assert lib.plain(ck.pad([lib([1, 2])], length=5, side="center").values) == [[0, 1, 2, 0, 0]]
    assert lib.plain(ck.length_mask(lib([2]), 5, side="center")) == [[False, True, True, False, False]]
    for recipe in (ck.CausalLM, ck.Seq2Seq, ck.Preference):
        with pytest.raises(ck.CollateError, match="side must be one of 'right', 'left', but"):
            recipe(0, side="center")


def test_a_mode_refuses_an_empty_sample_and_fills_an_absent_one(lib):
    collator = ck.Collator({"x": ck.Pad([[8, 9]], mode="wrap", optional=True, length=2)}, **lib.options)
    assert lib.plain(collator([{"x": [[1, 2]]}, {}])["x"]) == [[[1, 2]] * 2, [[8, 9]] * 2]
    for empty in ([], lib([], "int32")):
        with pytest.raises(ck.CollateError, match="sample 1: it is empty, so mode='edge'"):
            ck.pad([lib([1], "int32"), empty], mode="edge")


@pytest.mark.parametrize("options", [{"mode": "edge"}, {"side": "center"}])
def test_a_carried_mask_does_not_tell_where_to_pad_again(options):
    samples = [{"x": [1, 2, 3], "x_mask": [1, 0, 0]}]
    with pytest.raises(ck.CollateError, match="Add lengths=True"):
        ck.collate(samples, {"x": ck.Pad(mask=True, **options)})
    collator = ck.Collator({"x": ck.Pad(mask=True, lengths=True, **options)})
    assert collator.join([collator(samples)])["x"].tolist() == [[1, 2, 3]]


def test_a_field_like_a_joined_one_must_have_its_lengths():
    collator = ck.Collator({"x": ck.Concat(multiple_of=4), "y": ck.Concat(like="x", fill=-1, optional=True)})
    for _ in until_compiled():
        assert collator([{"x": [1], "y": [2]}, {"x": []}])["y"].tolist() == [2, -1, -1, -1]
    for wrong, message in [({"y": [1, 2]}, "length 2, but 'x' has length 1"), ({}, "missing, but 'x' has length 1")]:
        with pytest.raises(ck.CollateError, match=rf"sample 1, field \['y'\]: .*{message}"):
            collator([{"x": [1], "y": [2]}, {"x": [1]} | wrong])
    with pytest.raises(ck.CollateError, match="takes that field's width"):
        ck.Concat(like="x", length=4)


def bipartite(lib, turned=False):
    edges = [[[0, 1], [2, 0]], [[0], [1]]]
    return [
        {"users": lib([1.0] * users), "items": lib([2.0] * items), "edges": lib(np.transpose(it) if turned else it)}
        for users, items, it in zip((2, 1), (3, 2), edges, strict=True)
    ]


@pytest.mark.parametrize(("turned", "rounded"), list(itertools.product([False, True], repeat=2)))
def test_each_row_of_an_edge_list_has_its_own_target(lib, turned, rounded):
    width = {"multiple_of": 4} if rounded else {}
    rules = dict.fromkeys(["users", "items"], ck.Concat(offsets=True, **width))
    collator = ck.Collator(
        rules | {"edges": ck.Concat(1 - turned, index_into=["users", "items"], lengths=True, **width)}
    )
    samples = bipartite(lib, turned)
    batch = collator(samples)
    expected = np.array([[0, 1, 2, 3], [2, 0, 4, 5]])[:, : 3 + rounded]
    assert lib.plain(batch["edges"]) == (expected.T if turned else expected).tolist()
    assert lib.plain(collator.unbatch(batch)) == lib.plain(samples)
    assert lib.plain(collator.take(batch, [1, 1, 0], trim=True)) == lib.plain(collator([samples[1], *samples[::-1]]))
    assert lib.plain(collator.join([collator([each]) for each in samples])) == lib.plain(batch)


def test_paths_from_the_top_and_indices_that_are_like_others(lib):
    rules = {
        "edges": {
            "receivers": ck.Concat(like="senders", index_into=("nodes", "y")),
            "senders": ck.Concat(index_into=("nodes", "x"), offsets=True, multiple_of=4),
        },
        "nodes": {"x": ck.Concat(offsets=True, multiple_of=3), "y": ck.Concat(like="x")},
    }
    collator = ck.Collator(rules, **lib.options)
    samples = [
        {"edges": {"receivers": [size - 1], "senders": [0]}, "nodes": {"x": [1] * size, "y": [2] * size}}
        for size in (1, 2)
    ]
    batch = collator(samples)
    assert lib.plain(batch["edges"]) == {
        "receivers": [0, 2, 3, 3],
        "senders": [0, 1, 3, 3],
        "senders_offsets": [0, 1, 2],
    }
    assert lib.plain(batch["nodes"]["y"]) == [2, 2, 2, 0, 0, 0]  # the filler indices have an element to point at
    assert lib.plain(collator.unbatch(batch)) == samples
    assert lib.plain(collator.join(collator.split(batch, 2, trim=True))) == lib.plain(batch)


@pytest.mark.parametrize(
    ("into", "message"),
    [
        (["items", "users"], r"sample 0, field \['edges'\]: the index 2, but 'users' has 2"),
        (["users"], r"index_into names 1 fields"),
        (["users", ("no", "such")], "must name a sibling field with a Concat rule"),
        (("edges",), "in a circle"),
    ],
)
def test_bad_targets(lib, into, message):
    rules = dict.fromkeys(["users", "items"], ck.Concat()) | {"edges": ck.Concat(1, index_into=into)}
    with pytest.raises(ck.CollateError, match=message):
        ck.collate(bipartite(lib), rules)


def scene(lib, at, height=6):
    image = np.full((2, height, 8), at, "float32")
    return {"image": lib(image), "label": at, "classes": lib(image[0], "int32"), "depth": lib(image[:1])}


@pytest.mark.parametrize("padded", [False, True])
def test_cutmix_pastes_the_same_box_into_masks(lib, padded):
    rules = {"image": ck.Pad(-1, axis=1, mask=True), "classes": ck.Pad(-1), "depth": ck.Pad(-1, axis=1)}
    options = {"keys": ("image", "label"), "num_classes": 4, "collator": ck.Collator(rules) if padded else None}
    samples, mixed = [scene(lib, at, 6 - at * padded) for at in range(4)], 0
    for seed in range(8):
        batch = ck.CutMix(1, masks=["classes", "depth"], **options)(samples, seed=seed)
        image = lib.host(batch["image"])
        assert image[:, 0].tolist() == lib.plain(batch["classes"]) == lib.host(batch["depth"])[:, 0].tolist()
        assert image.tolist() == lib.plain(ck.CutMix(1, **options)(samples, seed=seed)["image"])
        mixed += len(np.unique(image[0])) > 1
    assert mixed


def test_cutmix_on_tuples_and_masks_that_do_not_fit(lib):
    samples = [tuple(scene(lib, at).values())[:3] for at in range(4)]
    image, _, classes = ck.CutMix(1, masks=[2])(samples, seed=1)
    alone = ck.CutMix(1, masks=[1])([each[::2] for each in samples], seed=1)
    assert lib.host(image)[:, 0].tolist() == lib.plain(classes) == lib.plain(alone[1])
    for masks, message in ([1], "the input's box lies in"), ([7], "must name fields"), ([0], "must name fields"):
        with pytest.raises(ck.CollateError, match=message):
            ck.CutMix(1, keys=(0, 1), masks=masks)(samples)
    sides = ck.Collator((ck.Pad(axis=1, mask=True), None, ck.Pad(side="left")))
    with pytest.raises(ck.CollateError, match="another side"):
        ck.CutMix(1, masks=[2], collator=sides)(samples)
