"""Pad's padding masks, index dtypes, sides by axis, and rows for each sequence."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest

import collatekit as ck
from tests.calls import until_compiled

T, F = True, False
FLAT = {"nested": True, "flatten": True}
DOCS = [{"docs": [[1, 2], [3]]}, {"docs": [[4]]}]


def collator_of(lib, **rules):
    return ck.Collator(rules, **lib.options)


# index_dtype


@pytest.mark.parametrize("dtype", ["int32", "uint8", "uint16", "float32"])
def test_lengths_keep_their_index_dtype_through_all_operations(lib, dtype):
    collator = collator_of(lib, x=ck.Pad(lengths=True, index_dtype=dtype))
    for _ in until_compiled():
        batch = collator([{"x": row} for row in lib.each([5, 6], [7])])
        joined = collator.join(collator.split(batch, 2, trim=True))
        assert [lib.dtype_of(each["x_lengths"]) for each in (batch, joined)] == [dtype, dtype]
        assert lib.plain(joined) == {"x": [[5, 6], [7, 0]], "x_lengths": [2, 1]}
        assert lib.plain(collator.unbatch(batch)) == [{"x": [5, 6]}, {"x": [7]}]


def test_a_length_that_its_dtype_cannot_hold_is_refused(lib):
    collator = ck.Collator({"x": ck.Pad(lengths=True, index_dtype="int8")}, skip_none=True, **lib.options)
    for _ in until_compiled():
        assert lib.plain(collator([{"x": [1] * 127}])["x_lengths"]) == [127]
    with pytest.raises(ck.CollateError, match=r"sample 2, field \['x'\]: int8 cannot hold the length 128"):
        collator([None, {"x": [1]}, {"x": [1] * 128}])


def test_a_float_must_hold_each_length_and_not_only_the_largest():
    rule = ck.Pad(lengths=True, index_dtype="float16")
    with pytest.raises(ck.CollateError, match=r"sample 1.*float16 cannot hold the length 2049"):
        ck.collate([{"x": np.ones(size)} for size in (4096, 2049)], {"x": rule})


def test_only_the_length_that_truncation_leaves_must_fit():
    rule = ck.Pad(lengths=True, index_dtype="int8", max_length=100, truncate="right")
    assert ck.collate([{"x": np.ones(300)}], {"x": rule})["x_lengths"].tolist() == [100]


def test_a_count_that_its_dtype_cannot_hold_is_refused(lib):
    with pytest.raises(ck.CollateError, match=r"sample 1, field \['x'\]: int8 cannot hold the count 128"):
        collator_of(lib, x=ck.Pad(**FLAT, index_dtype="int8"))([{"x": [[1]]}, {"x": [[1]] * 128}])


def test_a_follower_has_its_own_index_dtype():
    rules = {"x": ck.Pad(lengths=True, index_dtype="uint8"), "y": ck.Pad(like="x", lengths=True)}
    assert ck.collate([{"x": [1], "y": [2]}], rules)["y_lengths"].dtype == "int64"


def test_float_lengths_must_be_whole_on_the_way_back():
    batch = {"x": np.ones((1, 2)), "x_lengths": np.array([1.5], "float32")}
    with pytest.raises(ck.CollateError, match="lengths must be integers"):
        ck.unbatch(batch, {"x": ck.Pad(lengths=True, index_dtype="float32")})


# padding_mask


@pytest.mark.parametrize(("option", "key"), [(True, "x_padding_mask"), ("is_pad", "is_pad")])
def test_a_padding_mask_is_true_on_padding_and_serves_the_way_back(lib, option, key):
    collator = collator_of(lib, x=ck.Pad(padding_mask=option))
    for _ in until_compiled():
        batch = collator([{"x": row} for row in lib.each([5, 6], [7], dtype=lib.int)])
        assert lib.plain(batch) == {"x": [[5, 6], [7, 0]], key: [[F, F], [F, T]]}
        assert lib.plain(collator.unbatch(batch)) == [{"x": [5, 6]}, {"x": [7]}]
        assert lib.plain(collator.join([collator([{"x": [7]}]), batch])[key]) == [[F, T], [F, F], [F, T]]


def test_a_padding_mask_is_bool_whatever_the_masks_dtype(lib):
    batch = collator_of(lib, x=ck.Pad(mask=True, mask_dtype="int32", padding_mask=True))([{"x": [5]}])
    assert [lib.dtype_of(batch[key]) for key in ("x_mask", "x_padding_mask")] == ["int32", "bool"]


@pytest.mark.parametrize(
    "carried", [{"x_padding_mask": [T, F]}, {"x_mask": [F, T]}, {"x_mask": [0, 1], "x_padding_mask": [1, 0]}]
)
def test_a_hole_in_either_mask_is_in_both(lib, carried):
    collator = collator_of(lib, x=ck.Pad(mask=True, padding_mask=True))
    for _ in until_compiled():
        batch = collator([{"x": [5, 6], **carried}, {"x": [7]}])
        assert lib.plain(batch["x_mask"]) == [[F, T], [T, F]]
        assert lib.plain(batch["x_padding_mask"]) == [[T, F], [F, T]]
        holed = {"x": [5, 6], "x_mask": [F, T], "x_padding_mask": [T, F]}
        assert lib.plain(collator.unbatch(batch)) == [holed, {"x": [7]}]


def test_carried_masks_that_disagree_are_refused(lib):
    collator = collator_of(lib, x=ck.Pad(mask=True, padding_mask=True))
    good = {"x": [5], "x_mask": [T], "x_padding_mask": [F]}
    for _ in until_compiled():
        collator([good, good])
    with pytest.raises(ck.CollateError, match=r"sample 1, field \['x_padding_mask'\]: .*not the complement"):
        collator([good, good | {"x_padding_mask": [T]}])


@pytest.mark.parametrize(
    ("mask", "message"), [([F], r"the mask has shape \(1,\)"), ([0.0, -np.inf], "bool cannot hold")]
)
def test_a_carried_padding_mask_is_checked(mask, message):
    with pytest.raises(ck.CollateError, match=message):
        ck.collate([{"x": [5, 6], "x_padding_mask": mask}], {"x": ck.Pad(padding_mask=True)})


def test_nested_sequences_have_a_padding_mask(lib):
    collator = collator_of(lib, docs=ck.Pad(nested=True, padding_mask=True))
    batch = collator(DOCS)
    assert lib.plain(batch["docs_padding_mask"]) == [[[F, F], [F, T]], [[F, T], [T, T]]]
    assert lib.plain(collator.unbatch(batch)) == DOCS


# A side for each axis


def test_each_axis_has_its_side(lib):
    arrays, options = lib.each([[1], [2]], [[3, 4]]), {"axis": (0, 1), "side": ("left", "right")}
    for _ in until_compiled():
        padded = ck.pad(arrays, **options)
        assert lib.plain(padded.values) == [[[1, 0], [2, 0]], [[0, 0], [3, 4]]]
        assert lib.plain(padded.mask) == [[[T, F], [T, F]], [[F, F], [T, T]]]
        assert lib.plain(ck.unpad(padded.values, padded.lengths, **options)) == [[[1], [2]], [[3, 4]]]


def test_each_axis_has_its_side_in_a_large_batch(lib):
    arrays = [np.arange(1, size * (150 - size) + 1, dtype="int32").reshape(size, -1) for size in range(10, 150, 10)]
    expected = [np.pad(array, [(140 - array.shape[0], 0), (0, 140 - array.shape[1])]) for array in arrays]
    values = ck.pad(lib.each(*arrays), axis=(0, 1), side=("left", "right")).values
    assert np.array_equal(lib.host(values), expected)


def test_sides_by_axis_take_an_array_fill(lib):
    arrays = lib.each([[[1, 1]], [[2, 2]]], [[[3, 3], [4, 4]]])
    values = ck.pad(arrays, [8, 9], axis=(0, 1), side=["left", "right"]).values
    assert lib.plain(values) == [[[[1, 1], [8, 9]], [[2, 2], [8, 9]]], [[[8, 9], [8, 9]], [[3, 3], [4, 4]]]]


def test_an_output_follows_each_side(lib):
    collator = collator_of(lib, x=ck.Pad(axis=(0, 1), side=("left", "right"), mask=True))
    batch = collator([{"x": [[1], [2]]}, {"x": [[3, 4]]}])
    back = collator.unbatch(batch | {"y": batch["x"]}, like={"y": "x"})
    assert [lib.plain(sample["y"]) for sample in back] == [[[1], [2]], [[3, 4]]]


def test_a_follower_that_spells_out_its_default_side_takes_its_leaders():
    rules = {"x": ck.Pad(axis=(0, 1), side="center"), "y": ck.Pad(axis=(0, 1), side=("right", "right"), like="x")}
    batch = ck.collate([dict.fromkeys("xy", np.ones((size, size))) for size in (1, 3)], rules)
    assert batch["y"][0].tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 0]]


# A row for each sequence


def test_each_sequence_gets_a_row(lib):
    collator = collator_of(lib, docs=ck.Pad(**FLAT))
    for _ in until_compiled():
        assert lib.plain(collator(DOCS)) == {"docs": [[1, 2], [3, 0], [4, 0]], "docs_counts": [2, 1]}


def test_followers_share_the_counts(lib):
    collator = collator_of(lib, docs=ck.Pad(**FLAT, mask=True), tags=ck.Pad(-1, **FLAT, like="docs", optional=True))
    batch = collator([DOCS[0], DOCS[1] | {"tags": [[9]]}])
    assert sorted(batch) == ["docs", "docs_counts", "docs_mask", "tags"]
    assert lib.plain(batch["tags"]) == [[-1, -1], [-1, -1], [9, -1]]


def test_the_operations_count_samples(lib):
    collator = collator_of(lib, docs=ck.Pad(**FLAT, lengths=True))
    samples = [{"docs": [[1, 2], []], "y": 0}, {"docs": [], "y": 1}, {"docs": [[4]], "y": 2}]
    batch = collator(samples)
    assert lib.plain(collator.unbatch(batch)) == samples
    taken = {"docs": [[4], [4]], "docs_lengths": [1, 1], "docs_counts": [1, 0, 1], "y": [2, 1, 2]}
    assert lib.plain(collator.take(batch, [2, 1, 2], trim=True)) == taken
    parts = collator.split(batch, 3, trim=True)
    assert [lib.plain(part["docs"]) for part in parts] == [[[1, 2], [0, 0]], [], [[4]]]
    assert lib.plain(collator.join(parts)) == lib.plain(batch)


def test_a_batch_may_have_no_sequence(lib):
    collator = collator_of(lib, docs=ck.Pad(**FLAT, mask=True))
    batch = collator([{"docs": []}, {"docs": []}])
    assert lib.plain(batch) == {"docs": [], "docs_mask": [], "docs_counts": [0, 0]}
    assert collator.unbatch(batch) == [{"docs": []}, {"docs": []}]


def test_a_samples_sequences_may_be_one_array(lib):
    batch = collator_of(lib, docs=ck.Pad(**FLAT))([{"docs": it} for it in lib.each([[1], [2]], [[3, 4]])])
    assert lib.plain(batch) == {"docs": [[1, 0], [2, 0], [3, 4]], "docs_counts": [2, 1]}


def test_empty_arrays_keep_their_dtype_and_shape(lib):
    crops = collator_of(lib, crops=ck.Pad(**FLAT))([{"crops": lib(np.zeros((0, 5, 3), "uint8"))}])["crops"]
    assert (tuple(crops.shape), lib.dtype_of(crops)) == ((0, 0, 3), "uint8")


def test_outputs_follow_the_sequences(lib):
    collator = collator_of(lib, docs=ck.Pad(**FLAT, mask=True))
    batch = collator(DOCS)
    batch |= {"tokens": batch["docs"], "vectors": lib([[1, 1], [2, 2], [3, 3]]), "scores": lib([7, 8, 9])}
    like = {"tokens": "docs", "vectors": ck.Like("docs", axis=()), "scores": "docs"}
    expected = [
        {"docs": [[1, 2], [3]], "tokens": [[1, 2], [3]], "vectors": [[1, 1], [2, 2]], "scores": [7, 8]},
        {"docs": [[4]], "tokens": [[4]], "vectors": [[3, 3]], "scores": [9]},
    ]
    for _ in until_compiled():
        assert lib.plain(collator.unbatch(batch, like=like)) == expected
        parts = collator.split(batch, groups=[[1], [0]], trim=True, like=like)
        assert lib.plain(collator.join(parts, groups=[[1], [0]], like=like)) == lib.plain(batch)


def test_a_default_rule_is_found_by_its_counts():
    collator = ck.Collator(default=ck.Pad(**FLAT, mask=True))
    back = collator.unbatch(collator([{"docs": np.ones((count, 1), int)} for count in (2, 1)]))
    assert [np.array(sample["docs"]).tolist() for sample in back] == [[[1], [1]], [[1]]]


def test_check_sees_a_mean_over_padding():
    collator, like = ck.Collator({"docs": ck.Pad(**FLAT, mask=True)}), {"y": "docs"}
    assert ck.check(collator, lambda batch: {"y": batch["docs"].sum(1)}, DOCS, like=like) == 0
    with pytest.raises(ck.CollateError, match=r"(?s)sample 1.*The mask is ignored"):
        ck.check(collator, lambda batch: {"y": batch["docs"].mean(1)}, DOCS, like=like)


@pytest.mark.parametrize(
    ("rules", "sample", "message"),
    [
        ({"x": ck.Pad(**FLAT, max_length=2)}, {"x": [[1], [1, 2, 3]]}, r"sample 1, field \['x'\]: length 3"),
        ({"x": ck.Pad(**FLAT)}, {"x": 3}, "sample 1.*takes a list of sequences"),
        ({"x": ck.Pad(**FLAT)}, {"x": [[1], None]}, "sample 1.*takes a list of sequences"),
        ({"x": ck.Pad(**FLAT)}, {"x": None}, "sample 1.*found None"),
        ({"x": ck.Pad(**FLAT), "y": ck.Pad(**FLAT, like="x")}, {"y": [[1]]}, "sample 1.*1 sequences, but the field"),
        ({"x": ck.Pad(**FLAT), "y": ck.Pad(**FLAT, like="x")}, {"y": [[1], []]}, "sample 1.*length 0, but 'x' has"),
        ({"x": ck.Pad(**FLAT), "y": ck.Pad(nested=True, like="x")}, {}, "needs that field's flatten="),
        ({"x": ck.Pad(nested=True), "y": ck.Pad(**FLAT, like="x")}, {}, "needs that field's flatten="),
        ({"y": ck.Pad(**FLAT, like="z")}, {}, "must name a sibling field"),
    ],
)
def test_bad_sequences_are_refused(rules, sample, message):
    good = {"x": [[1], [2]], "y": [[1], [2]]}
    with pytest.raises(ck.CollateError, match=message):
        ck.collate([good, good | sample], rules)


@pytest.mark.parametrize(
    ("change", "like", "message"),
    [
        ({"docs_counts": np.array([2, 2])}, None, "3 rows, but the counts add up to 4"),
        ({"docs_counts": np.array([4, -1])}, None, "must not be negative"),
        ({"docs_counts": np.array([[2, 1]])}, None, "its counts have shape"),
        ({"y": np.ones((3, 4))}, None, "name an output's sibling in like="),
        ({"y": np.ones((2, 4))}, {"y": ck.Like("docs", axis=())}, "2 rows, but the counts add up to 3"),
    ],
)
def test_rows_that_the_counts_do_not_describe_are_refused(change, like, message):
    collator = ck.Collator({"docs": ck.Pad(**FLAT, mask=True)})
    with pytest.raises(ck.CollateError, match=message):
        collator.unbatch(collator(DOCS) | change, like=like)


def test_the_way_back_needs_the_counts():
    with pytest.raises(ck.CollateError, match="lacks its counts"):
        ck.unbatch({"docs": np.ones((3, 2))}, {"docs": ck.Pad(**FLAT)})


def test_flatten_takes_no_rows():
    with pytest.raises(ck.CollateError, match=r"field \['docs'\]: rows= fixes the number of rows"):
        ck.Collator({"docs": ck.Pad(**FLAT)}, rows=4)


# All of them


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"index_dtype": "int32"}, "Add lengths=True"),
        ({"index_dtype": "bool", "lengths": True}, "index_dtype must be an integer dtype"),
        ({"index_dtype": "int7", "lengths": True}, "cannot be collated"),
        ({"padding_mask": 1}, "padding_mask must be True, False or the name of a key"),
        ({"side": ("left", "right")}, "one for each axis"),
        ({"axis": (0, 1), "side": ("left",)}, "one for each axis"),
        ({"axis": (0, 1), "side": ("left", "up")}, "side must be one of"),
        ({"flatten": True}, "Add nested=True"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ck.CollateError, match=message):
        ck.Pad(**options)


@pytest.mark.parametrize(
    ("rules", "key"),
    [
        ({"x": ck.Pad(mask="m", padding_mask="m")}, "m"),
        ({"x": ck.Pad(padding_mask="m"), "x_counts": ck.Pad(padding_mask="m")}, "m"),
        ({"x": ck.Pad(padding_mask="x_counts"), "x_counts": ck.Pad()}, "x_counts"),
        ({"x": ck.Pad(**FLAT)}, "x_counts"),
        ({"x": ck.Pad(**FLAT, lengths="x_counts"), "x_counts": ck.Drop()}, "x_counts"),
    ],
)
def test_keys_that_collide_are_refused(rules, key):
    with pytest.raises(ck.CollateError, match=f"would take the key '{key}'"):
        ck.collate([{"x": [[1]], "x_counts": [1]}], rules)


class Pair(NamedTuple):
    x: list
    y: int


@pytest.mark.parametrize("rule", [ck.Pad(padding_mask=True), ck.Pad(**FLAT)], ids=repr)
@pytest.mark.parametrize("form", ["lone", "tuple", "named tuple"])
def test_added_keys_need_a_mapping(rule, form):
    sample, rules = {
        "lone": ([[1]], rule),
        "tuple": (([[1]], 0), (rule,)),
        "named tuple": (Pair([[1]], 0), {"x": rule}),
    }[form]
    with pytest.raises(ck.CollateError, match="Make the samples dicts"):
        ck.collate([sample], rules)


def test_the_options_pickle():
    rule = ck.Pad(**FLAT, axis=[0, 1], side=["left", "right"], padding_mask="p", index_dtype=np.int32)
    assert pickle.loads(pickle.dumps(rule)) == rule


@pytest.mark.parametrize(
    ("rule", "rows", "share"),
    [
        (ck.Pad(padding_mask=True), [[5, 6], [7]], "25.0%"),
        (ck.Pad(**FLAT, mask=True), [[[1, 2], [3]], [[4]]], "33.3%"),
        (
            ck.Pad(axis=(0, 1), side=("left", "right"), lengths=True, index_dtype="float32"),
            [[[1], [2]], [[3, 4]]],
            "50.0%",
        ),
    ],
)
def test_describe_shows_the_padding(lib, rule, rows, share):
    collator = collator_of(lib, x=rule)
    assert repr(ck.describe(collator([{"x": row} for row in rows]), collator)).splitlines()[1].endswith(share)


@pytest.mark.parametrize("key", ["x_padding_mask", "x_is_pad", "padding_mask"])
def test_suggest_drafts_a_carried_padding_mask(key):
    samples = [{"x": [5, 6], key: [F, T]}, {"x": [7], key: [F]}]
    code = ck.suggest(samples)
    assert f"the samples carry {key!r}" in code
    batch = eval(code, {"ck": ck})(samples)
    assert {name: it.tolist() for name, it in batch.items()} == {
        "x": [[5, 6], [7, 0]],
        key: [[F, T], [F, T]],
        "x_lengths": [2, 1],
    }


@pytest.mark.parametrize("masks", [[[F], [F, F]], [[1, 1], [1]]], ids=["other lengths", "no bools"])
def test_suggest_leaves_what_only_has_the_name_of_one(masks):
    samples = [{"x": row, "padding_mask": mask} for row, mask in zip([[5, 6], [7]], masks, strict=True)]
    assert "padding_mask=" not in ck.suggest(samples)


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([{"x": [5, 6], "x_padding_mask": [F, F]}, {"x": [7]}], [[F, F], [F, T]]),
        ([{"x": [[5, 6], [7]], "x_padding_mask": [[F, F], [F]]}], [[[F, F], [F, T]]]),
    ],
    ids=["absent", "nested"],
)
def test_a_drafted_padding_mask_is_true_on_padding(samples, expected):
    assert eval(ck.suggest(samples), {"ck": ck})(samples)["x_padding_mask"].tolist() == expected
