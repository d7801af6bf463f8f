"""Model outputs and cut samples on the way back: each reading is exact, or it warns."""

import dataclasses
import random

import numpy as np
import pytest

import collatekit as ck
from tests.calls import until_compiled

ALL_BUT_LAST = {"lp": ck.Like("input_ids", lengths=lambda n: n - 1)}
GENERATING = ck.Collator({"ids": ck.Pad(50, side="left", mask=True)})


def ids_in(lib, samples):
    return [sample["input_ids"] for sample in lib.plain(samples)]


@pytest.mark.parametrize(
    ("rows", "samples"),
    [
        ([0, 2], [[1, 2], [5, 6]]),
        ([2, 0, 1], [[5, 6], [1, 2, 3, 4]]),
        ([1, 2, 3], [[3, 4, 5, 6, 7]]),
        ([0, 1, 0, 1], [[1, 2, 3, 4]] * 2),
        ([1, 3], [[3, 4], [7]]),
    ],
)
@pytest.mark.parametrize("options", [{"strategy": "wrap"}, {"overflow": "split"}])
def test_a_piece_that_does_not_follow_its_predecessor_is_a_sample(lib, options, rows, samples):
    pack = ck.Pack(2, **options)
    batch = pack([lib(range(1, 8))])
    taken = pack.take(batch, rows)
    assert lib.plain(taken["input_ids"]) == lib.host(batch["input_ids"])[rows].tolist()
    assert ids_in(lib, pack.unbatch(taken)) == samples


def test_a_carried_mask_does_not_hide_the_end_of_a_joined_field(lib):
    first, second = {"x": lib([1, 2, 3]), "x_mask": lib([True, True, False])}, {"x": lib([4])}
    collator = ck.Collator({"x": ck.Concat(mask=True, multiple_of=4)})
    with pytest.raises(ck.CollateError, match="Add lengths=True"):
        collator.join([collator([first]), collator([second])])
    holed = collator([{"x": lib([1, 2, 0]), "x_mask": lib([False, True, False])}])
    with pytest.warns(ck.CollateWarning, match="Add lengths=True"):
        collator.join([holed, holed])
    told = ck.Collator({"x": ck.Concat(mask=True, multiple_of=4, lengths=True)})
    assert lib.plain(told.join([told([first]), told([second])])["x"]) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("short", "like", "expected"),
    [
        ([4, 9], "ids", [50, 4, 9, 50]),
        ([4, 9], ck.Like("ids"), [50, 4, 9, 50]),
        ([4, 9], ck.Like("ids", fill=0), [0, 4, 9, 0]),
        ([4, 9], ck.Like("ids", fill=-1), [-1, 4, 9, -1]),
    ],
)
def test_generated_text_is_joined_with_its_fields_fill(lib, short, like, expected):
    batches = [
        GENERATING([{"ids": lib([4])}]) | {"text": lib([short])},
        GENERATING([{"ids": lib([1, 2])}]) | {"text": lib([[1, 2, 7, 8]])},
    ]
    assert lib.plain(GENERATING.join(batches, like={"text": like})["text"]) == [expected, [1, 2, 7, 8]]


def test_other_integers_are_joined_with_zero(lib):
    batches = [GENERATING([{"ids": lib(row)}]) | {"tags": lib([[3] * len(row)])} for row in ([4], [1, 2])]
    for _ in until_compiled():
        assert lib.plain(GENERATING.join(batches, like={"tags": "ids"})["tags"]) == [[0, 3], [3, 3]]


def test_a_wider_output_that_is_no_generated_text_warns_where_it_is_cut(lib):
    batch = GENERATING([{"ids": lib([1, 2, 3])}, {"ids": lib([4])}]) | {"out": lib(np.ones((2, 8)))}
    like = {"out": "ids"}
    with pytest.warns(ck.CollateWarning, match=r"does not begin with.*Like\(field, lengths=\)") as caught:
        GENERATING.unbatch(batch, like=like)
    assert {each.filename for each in caught} == {__file__}
    with pytest.warns(ck.CollateWarning, match="does not begin with"):
        parts = GENERATING.split(batch, 2, trim=True, like=like)
    with pytest.warns(ck.CollateWarning, match="does not begin with"):
        GENERATING.join(parts, like=like)
    assert GENERATING.take(batch, [1], like=like)["out"].shape == (1, 8)
    told = GENERATING.unbatch(batch, like={"out": ck.Like("ids", lengths=lambda n: n + 5)})
    assert [sample["out"].shape for sample in told] == [(8,), (6,)]


def test_a_field_without_mask_or_lengths_trims_nothing_and_says_so(lib):
    collator = ck.Collator({"ids": ck.Pad()})
    batch = collator([{"ids": lib([1, 2])}, {"ids": lib([3])}]) | {"out": lib(np.ones((2, 2)))}
    with pytest.warns(ck.CollateWarning, match="mask=True or lengths=True"):
        collator.unbatch(batch, like={"out": "ids"})
    with pytest.warns(ck.CollateWarning, match="mask=True or lengths=True"):
        collator.take(batch, [1], trim=True, like={"out": "ids"})
    assert collator.join([batch, batch], like={"out": "ids"})["out"].shape == (4, 2)


def test_a_narrower_output_of_packed_rows_warns_and_like_says_which_it_is(lib):
    recipe = ck.CausalLM(0, pack=6)
    batch = recipe(lib.each([1, 2, 3], [4, 5]))
    batch["lp"] = batch["input_ids"][:, 1:]
    with pytest.warns(ck.CollateWarning, match=r"Like\('input_ids', lengths=lambda n: n - 1\)"):
        recipe.unbatch(batch, like={"lp": "input_ids"})
    assert [each["lp"] for each in lib.plain(recipe.unbatch(batch, like=ALL_BUT_LAST))] == [[2, 3], [5]]
    by_row = recipe.unbatch(batch, like={"lp": ck.Like("input_ids", axis=())})
    assert [each["lp"] for each in lib.plain(by_row)] == [[2, 3, 4, 5, 0]] * 2


def test_a_narrower_output_of_a_flattened_row_is_refused_with_advice(lib):
    recipe = ck.CausalLM(0, flatten=True)
    batch = recipe(lib.each([1, 2, 3], [4, 5]))
    batch["lp"] = batch["input_ids"][:, 1:]
    with pytest.raises(ck.CollateError, match="Like lengths=lambda n: n - 1"):
        recipe.unbatch(batch, like={"lp": "input_ids"})
    assert [each["lp"] for each in lib.plain(recipe.unbatch(batch, like=ALL_BUT_LAST))] == [[2, 3], [5]]


@pytest.mark.parametrize("form", [{"pack": 6}, {"flatten": True}])
@pytest.mark.parametrize(("width", "lengths"), [(-2, lambda n: n - 1), (-1, lambda n: n), (2, lambda n: n // 2 + 1)])
def test_lengths_that_do_not_fit_their_documents_are_refused(lib, form, width, lengths):
    recipe = ck.CausalLM(0, **form)
    batch = recipe(lib.each([1, 2], [3, 4], [5, 6]))
    batch["lp"] = batch["input_ids"][:, :width]
    with pytest.raises(ck.CollateError, match="do not fit"):
        recipe.unbatch(batch, like={"lp": ck.Like("input_ids", lengths=lengths)})


def test_a_key_that_may_count_rows_or_samples_warns_where_that_matters(lib):
    pack = ck.Pack(4, strategy="sequential")
    batch = pack(lib.each([1] * 3, [2] * 3, [3] * 3, [4])) | {"score": lib([10, 20, 30])}
    part = pack.take(batch, [1, 0])
    assert lib.plain(part["score"]) == [20, 10]
    for operation in (lambda: pack.take(part, [0]), lambda: pack.unbatch(part), lambda: pack.split(part, 2)):
        with pytest.warns(ck.CollateWarning, match=r"like=\{'score': 'input_ids'\}"):
            operation()
    assert lib.plain(pack.take(part, [0], like={"score": "input_ids"})["score"]) == [20]
    assert lib.plain(pack.take(pack.take(batch, [0, 1]), [0])["score"]) == [10]  # both readings agree


def test_the_samples_own_decoder_ids_survive_a_join(lib):
    recipe = ck.Seq2Seq(0, decoder_start_id=9, rules={"decoder_input_ids": ck.Pad(7, like="labels")})
    rows = [([3, -100, 5, 6], [8, 3, 9, 5]), ([4], [8])]
    batch = recipe([{"input_ids": lib([1]), "labels": lib(one), "decoder_input_ids": lib(two)} for one, two in rows])
    joined = recipe.join(recipe.split(batch, 2, trim=True))
    assert lib.plain(joined["decoder_input_ids"]) == [[8, 3, 9, 5], [8, 7, 7, 7]]


def test_a_length_function_of_tensors_is_told_how_to_convert(lib):
    batch = GENERATING([{"ids": lib([1, 2])}]) | {"out": lib([[1]])}
    with pytest.raises(AttributeError, match=r"torch\.from_numpy\(n\)"):
        GENERATING.unbatch(batch, like={"out": ck.Like("ids", lengths=lambda n: n.div(2))})


HUGE = np.broadcast_to(np.int8(1), (1, 2**34))


@pytest.mark.parametrize(
    ("rule", "batch"),
    [
        (None, {"x": HUGE}),
        (ck.Pad(lengths=True), {"x": HUGE, "x_lengths": np.array([1])}),
        (ck.Concat(offsets=True), {"x": HUGE[0], "x_offsets": np.array([0, 2**34])}),
    ],
)
@pytest.mark.parametrize(("max_bytes", "limit"), [(100, 2**34), (2**42, 2**42)])
def test_take_and_join_are_limited_by_the_larger_of_max_bytes_and_its_default(rule, batch, max_bytes, limit):
    collator = ck.Collator({"x": rule}, max_bytes=max_bytes)
    small = collator([{"x": np.ones(1, "int8")}])
    for _ in range(2):
        with pytest.raises(ck.CollateError, match=f"max_bytes is {limit:,}"):
            collator.take(batch, [0] * 1000)
        with pytest.raises(ck.CollateError, match=f"max_bytes is {limit:,}"):
            collator.join([batch] * 1000)
        assert len(collator.unbatch(collator.join([collator.take(small, [0] * 200)] * 2))) == 400


FORMS = [
    {"multiple_of": 4},
    {"side": "left", "buckets": [4, 16]},
    {"flatten": True},
    {"flatten": True, "align": 2, "multiple_of": 8},
    {"pack": 12},
    {"pack": 12, "align": 2, "rows": 8},
    {"pack": 4, "overflow": "split"},
    {"pack": 4, "strategy": "wrap"},
    {"pack": 4, "strategy": "wrap", "align": 2},
]


@pytest.mark.filterwarnings("ignore:this batch has no label")
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_the_laws_hold_in_every_form_with_carried_masks_and_outputs(lib, form):
    """Every token is unique. One output is ten times the tokens, and one has each token's successor."""
    recipe = ck.CausalLM(0, rules={"n": ck.Stack()}, **form, **lib.options)
    is_cut, like = form.get("pack") == 4, {"tens": "input_ids"} | ALL_BUT_LAST

    def checked_tokens(batch):
        found = []
        for sample in lib.plain(recipe.unbatch(batch, like=like)):
            ids = sample["input_ids"]
            assert ids == list(range(ids[0], ids[0] + len(ids)))
            assert {token // 100 for token in ids} == {sample["n"]}
            assert sample["tens"] == [10 * token for token in ids]
            assert set(sample["lp"]) <= set(ids[1:]) if is_cut else sample["lp"] == ids[1:]
            found += ids
        return found

    for rng in map(random.Random, range(8)):
        rows = [list(range(100 * n + 1, 100 * n + rng.randint(2, 11))) for n in range(rng.randint(2, 5))]
        samples = [{"input_ids": row, "n": n} for n, row in enumerate(rows)]
        if "pack" in form or "flatten" in form:  # they leave the tokenizer's padding out
            samples = [
                each | {"input_ids": [0, *row], "attention_mask": [0] + [1] * len(row)}
                for each, row in zip(samples, rows, strict=True)
            ]
        batch = recipe(samples)
        ids = lib.host(batch["input_ids"])
        batch |= {"tens": lib(ids * 10), "lp": lib(ids[:, 1:])}
        assert checked_tokens(batch) == [token for row in rows for token in row]

        units = rows if "flatten" in form else ids.tolist()
        picked = rng.choices(range(len(units)), k=4)
        taken = recipe.take(batch, picked, like=like, trim=rng.random() < 0.5)
        assert sorted(checked_tokens(taken)) == sorted(token for at in picked for token in units[at] if token)

        order = rng.sample(range(len(units)), len(units))
        groups = [group for group in (order[:2], order[2:]) if group]
        joined = recipe.join(recipe.split(batch, groups=groups, like=like), groups=groups, like=like)
        assert sorted(checked_tokens(joined)) == checked_tokens(batch)
        for key in ("input_ids", "labels", "tens"):
            assert lib.plain(joined[key]) == lib.plain(batch[key])


@pytest.mark.parametrize(
    "rule", [ck.Pad(-1, multiple_of=4, side="center"), ck.Pad(-1, buckets=[2, 8]), ck.Concat(fill=-1, multiple_of=4)]
)
def test_the_laws_hold_for_rounded_fields_with_carried_masks_and_outputs(lib, rule):
    collator = ck.Collator({"x": dataclasses.replace(rule, mask=True, lengths=True)}, **lib.options)
    like = {"out": ck.Like("x", fill=-10)}
    for rng in map(random.Random, range(8)):
        rows = [rng.choices(range(9), k=rng.randint(1, 6)) for _ in range(4)]
        samples = [{"x": row, "x_mask": [rng.random() < 0.7 for _ in row[1:]] + [False]} for row in rows]
        batch = collator(samples)
        batch["out"] = lib(lib.host(batch["x"]) * 10)
        back = [each | {"out": [10 * value for value in each["x"]]} for each in samples]
        picked = rng.choices(range(4), k=3)
        taken = collator.take(batch, picked, trim=True, like=like)
        assert lib.plain(collator.unbatch(taken, like=like)) == [back[row] for row in picked]
        groups = [[3, 0], [2], [1]]
        parts = collator.split(batch, groups=groups, trim=True, like=like)
        assert lib.plain(collator.join(parts, groups=groups, like=like)) == lib.plain(batch)
