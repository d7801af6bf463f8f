"""`check` on a small model with each of the classic mistakes. `tests/with_models` has real ones."""

import numpy as np
import pytest

import collatekit as ck

ROWS = [[1, 2, 3, 4], [5], [6, 7]]
LIKE = {"states": "input_ids"}
EMBEDDINGS = np.random.default_rng(0).normal(size=(10, 4)).astype("float32")


def encoder(lib, heeds_mask=True, heeds_positions=True, masked_mean=True, noise=None):
    """One layer of attention, in the library of the batch."""
    xp = getattr(lib.module, "numpy", lib.module) if lib.name == "jax" else lib.module

    @lib.on_device()
    def model(batch):
        ids = lib.host(batch.pop("input_ids"))
        real = lib.host(batch["attention_mask"]) if "attention_mask" in batch else ids > 0
        groups = lib.host(batch["segment_ids"]) if "segment_ids" in batch else real
        groups = groups if heeds_mask else np.ones_like(ids)
        positions = lib.host(batch["position_ids"]) if heeds_positions else np.arange(ids.shape[1])
        inputs = lib(EMBEDDINGS[ids] + np.sin(positions, dtype="float32")[..., None])
        weights = lib(groups[:, :, None] == groups[:, None, :], "float32")
        states = xp.matmul(weights, inputs) * (1 if noise is None else noise.random())
        kept = lib(real[..., None] if masked_mean else np.ones((*ids.shape, 1)), "float32")
        outputs = {"states": states, "loss": xp.sum(states), "cache": object()}
        return (
            outputs
            if "segment_ids" in batch
            else outputs | {"pooled": xp.sum(states * kept, axis=1) / xp.sum(kept, axis=1)}
        )

    return model


@pytest.mark.parametrize("form", [{}, {"side": "left"}, {"pack": 8}])
def test_a_right_model_passes(lib, form):
    found = ck.check(
        ck.CausalLM(0, position_ids=True, **form, **lib.options), encoder(lib), [[1, 2, 3], [4, 5]], like=LIKE
    )
    assert type(found) is float and found < 1e-6


@pytest.mark.filterwarnings("ignore:this batch has no label")
@pytest.mark.parametrize(
    ("form", "mistake", "output", "hint"),
    [
        ({}, {"heeds_mask": False}, None, "The mask is ignored"),
        ({"side": "left"}, {"heeds_positions": False}, None, "Left padding without positions"),
        ({"pack": 8}, {"heeds_mask": False}, "states", "An all-ones attention_mask joins them"),
        ({}, {"masked_mean": False}, "pooled", "A mean, sum or maximum runs over padding"),
        ({}, {"noise": np.random.default_rng(0)}, None, "dropout"),
    ],
)
def test_each_classic_mistake_is_named(lib, form, mistake, output, hint):
    recipe = ck.CausalLM(0, position_ids=True, **form, **lib.options)
    with pytest.raises(ck.CollateError, match=hint) as caught:
        ck.check(recipe, encoder(lib, **mistake), ROWS, like=LIKE)
    assert output is None or caught.value.path == (output,)
    assert ("dropout" in str(caught.value)) == (hint == "dropout")
    assert caught.value.sample in ((0, 1, 2) if hint == "dropout" or "pack" in form else (1, 2))  # 0 has no padding
    assert ck.check(recipe, encoder(lib, **mistake), ROWS, like=LIKE, tolerance=10) > 1e-2


def test_any_batch_and_any_tree_of_outputs():
    graphs = ck.Collator({"x": ck.Concat(offsets=True), "other": ck.Concat()}, rows=4, skip_none=True)
    samples = [None, *[{"x": row, "other": row} for row in ROWS]]
    assert ck.check(graphs, lambda batch: {"x": (batch["x"] * 2, None)}, samples, like={"x": "x"}) == 0
    with pytest.raises(ck.CollateError, match=r"sample 3, field \['x'\]\[0\]"):
        ck.check(graphs, lambda batch: {"x": (batch["x"].cumsum(),)}, samples, like={"x": "x"})
    pairs = ck.Collator((ck.Pad(mask=True), None))
    assert ck.check(pairs, lambda batch: {"out": batch[0].values}, [(row, 1) for row in ROWS], like={"out": 0}) == 0
    assert ck.check(ck.Collator(ck.Pad(mask=True)), lambda it: {"out": it.values}, ROWS, like={"out": ()}) == 0
    masked = ck.MaskedLM(0, 1, 9, special_ids=[], probability=1)
    assert ck.check(masked, lambda it: {"input_ids": it["input_ids"]}, ROWS, like={"input_ids": "input_ids"}) == 0


@pytest.mark.parametrize(
    ("model", "like", "message"),
    [
        (lambda batch: "text", None, "expected a dict"),
        (lambda batch: batch["x"], None, "like='input_ids'"),
        (lambda batch: batch["x"], {"out": "x"}, "gave one array"),
        (lambda batch: {"loss": np.float32(1)}, None, "more than its loss"),
        (lambda batch: {"out": batch["x"]}, None, r"sample 1.*like=\{'out'"),
        (lambda batch: {"out": batch["x"]}, {"typo": "x"}, "like= names"),
        (lambda batch: {"out": batch["x"]}, {"out": "typo"}, "no array field"),
        (lambda batch: {"out": batch["x"] * np.nan}, {"out": "x"}, "has NaN"),
    ],
)
def test_what_cannot_be_compared(model, like, message):
    with pytest.raises(ck.CollateError, match=f"(?s){message}"):
        ck.check(ck.Collator({"x": ck.Pad(mask=True)}), model, [{"x": row} for row in ROWS], like=like)


@pytest.mark.parametrize(
    ("form", "reason"),
    [({"length": 6}, "as wide alone"), ({"multiple_of": 8}, "as wide alone"), ({"pack": 3}, "share")],
)
def test_a_check_that_can_see_nothing_says_so(form, reason):
    def leaky(batch):
        return {"states": batch["input_ids"].cumsum(1)}

    with pytest.warns(UserWarning, match=reason):
        assert ck.check(ck.CausalLM(0, **form), leaky, [[1, 2, 3], [4, 5]], like=LIKE) == 0


def test_the_documents_of_a_flattened_sample_are_each_run_alone():
    samples = [{"input_ids": [1, 2, 3, 4], "seq_lengths": [2, 2]}, {"input_ids": [0, 0], "seq_lengths": [2]}][::-1]
    with pytest.raises(ck.CollateError, match=r"(?s)sample 1.*attend to each other"):
        ck.check(ck.CausalLM(9, flatten=True), lambda it: {"states": it["input_ids"].cumsum(1)}, samples, like=LIKE)


def test_a_model_may_give_one_array_or_a_tuple():
    for collator in ck.Seq2Seq(0), ck.Collator({"input_ids": ck.Pad(mask=True)}):
        samples = [{"input_ids": row} for row in ROWS]
        assert ck.check(collator, lambda it: it["input_ids"], samples, like="input_ids") == 0
        assert (
            ck.check(collator, lambda it: (it["input_ids"], it["input_ids"][:, 0]), samples, like=("input_ids", None))
            == 0
        )
        with pytest.raises(ck.CollateError, match="sample 1: in a batch, this output differs"):
            ck.check(collator, lambda it: it["input_ids"].mean(1), samples)


def by_hand(lib, side, has_positions=True):
    """A collate function as people write them: it pops the samples' keys, and pads their lists in place."""

    def collate(samples):
        rows = [sample.pop("ids") for sample in samples]
        width = max(map(len, rows))
        for row in rows:
            at = 0 if side == "left" else len(row)
            row[at:at] = [0] * (width - len(row))
        real = np.array(rows) > 0
        positions = real.cumsum(1) - 1 if has_positions else np.indices(real.shape)[1]
        return {"input_ids": lib(rows), "attention_mask": lib(real), "position_ids": lib(positions)}

    return collate


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_collate_function_is_audited(lib, side):
    samples = [{"ids": list(row)} for row in ROWS]
    assert ck.check(by_hand(lib, side), encoder(lib), samples, side=side) < 1e-6
    assert samples == [{"ids": row} for row in ROWS]
    with pytest.raises(ck.CollateError, match="The mask is ignored"):
        ck.check(by_hand(lib, side), encoder(lib, heeds_mask=False), samples, side=side)
    with pytest.raises(ck.CollateError, match=f"pass side='{side}'"):
        ck.check(by_hand(lib, side), encoder(lib), samples, side="left" if side == "right" else "right")


def test_left_padding_without_positions_is_found_in_a_collate_function(lib):
    with pytest.raises(ck.CollateError, match="Likely causes:\n- Left padding without positions") as caught:
        ck.check(by_hand(lib, "left", False), encoder(lib), [{"ids": row} for row in ROWS], side="left")
    assert caught.value.sample in (1, 2)


def test_what_check_says_of_other_collate_functions():
    rng = np.random.default_rng(0)
    assert ck.check(np.stack, lambda it: it.sum(2), rng.random((3, 2, 2))) == 0
    assert ck.check(ck.Seq2Seq(0).then(lambda it: it["input_ids"]), lambda it: it[:, :, None] * it[:, None], ROWS) == 0
    with pytest.warns(ck.CollateWarning, match="as wide alone"):
        ck.check(lambda rows: ck.pad(rows, length=9).values, lambda it: it.mean(1), ROWS)
    with pytest.raises(ck.CollateError, match="draws at random"):
        ck.check(lambda rows: ck.pad(rows).values + rng.random(), lambda it: it, ROWS)
    with pytest.raises(ck.CollateError, match="a row for each sample"):
        ck.check(np.concatenate, lambda it: it, ROWS)


def test_check_passes_nothing_that_it_did_not_compare():
    collator, table = ck.Collator({"ids": ck.Pad(side="left", mask=True)}), {"ids": ROWS}
    with pytest.warns(ck.CollateWarning, match=r"skips the lists \['mean'\]"):
        ck.check(collator, lambda it: {"sum": it["ids"].sum(1), "mean": it["ids"].mean(1).tolist()}, table)

    def generate(batch):
        return np.column_stack([batch["ids"], 50_000 + batch["ids_mask"].all(1)])

    with pytest.raises(ck.CollateError, match="sample 1: in a batch, this output differs"):
        ck.check(collator, generate, table, like=ck.Generated("ids"))
    with pytest.raises(ck.CollateError, match="need one of our collators"):
        ck.check(collator.then(dict), generate, table, like=ck.Generated("ids"))


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_every_window_of_every_sample_is_compared(flatten, order):
    collator = ck.Collator({"x": ck.Pad(nested=True, flatten=flatten, mask=True)})
    samples = [{"x": [[1, 2, 3]]}, {"x": [[4], [7]]}][::order]
    assert ck.check(collator, lambda it: it["x"], samples, like="x") == 0
    with pytest.raises(ck.CollateError, match="this output differs"):
        ck.check(collator, lambda it: it["x"] + (it["x"] == 7) * it["x"].shape[-1], samples, like="x")


def test_nan_in_a_sample_is_not_blamed_on_batching():
    with pytest.raises(ck.CollateError, match="has NaN alone too"):
        ck.check(ck.Collator(ck.Pad(mask=True)), lambda it: it.values, [[np.nan], [2.0, 3.0]], like=())


@pytest.mark.parametrize("mask_value", [-1e4, -1e9, np.finfo("float32").min])
def test_masked_logits_do_not_hide_a_fault_in_silence(mask_value):
    def model(batch, heeds_mask, mask_value=mask_value):
        counts = batch["attention_mask"].sum(1) if heeds_mask else batch["input_ids"].shape[1]
        means = batch["input_ids"].sum(1) / counts / 10
        return {"logits": np.column_stack([means, means + mask_value])}

    recipe, rows = ck.CausalLM(0), [[1, 2, 3, 4], [6, 7]]
    assert ck.check(recipe, lambda batch: model(batch, True), rows) == 0
    with pytest.warns(ck.CollateWarning, match=r"large negative values in the output 'logits'.* sample 1 differs"):
        ck.check(recipe, lambda batch: model(batch, False), rows)
    with pytest.raises(ck.CollateError, match="differs by"):
        ck.check(recipe, lambda batch: model(batch, False, -np.inf), rows)


def test_a_small_mask_value_does_not_hide_a_fault_either():
    collator = ck.Collator(ck.Pad())
    with pytest.warns(ck.CollateWarning, match="large negative values"):
        ck.check(collator, lambda ids: np.column_stack([ids.mean(1) / 500, [-100.0] * len(ids)]), [[1, 2], [3]])


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_ids_that_differ_within_the_tolerance_warn(dtype):
    def model(ids):
        return (50257 - (ids[:, -1] == 0)).astype(dtype)

    with pytest.warns(ck.CollateWarning, match="sample 1, the output has other integers"):
        assert ck.check(ck.Collator(ck.Pad()), model, [[1, 2], [3]]) == 1 / 50257


def test_the_lowest_int64_has_a_size():
    with pytest.raises(ck.CollateError, match="differs by 1 of its largest value"):
        ck.check(ck.Collator(ck.Pad()), lambda ids: np.where(ids[:, -1] == 0, -(2**63), 0), [[1, 2], [3]])


def test_a_list_of_numbers_is_refused_with_advice():
    with pytest.raises(ck.CollateError, match="or one array"):
        ck.check(ck.Collator(ck.Pad()), lambda ids: ids.sum(1).tolist(), [[1, 2], [3]])
    assert ck.check(ck.Collator(ck.Pad()), lambda ids: ids.sum(1), [[1, 2], [3]]) == 0
