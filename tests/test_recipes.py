"""The text recipes."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import collatekit as ck
from tests.calls import until_compiled

P, X = 50256, -100
BOOK = [[0, 1, 2, 3, 4], [5, 6], [7, 8, 9]]
BOOK_IDS = [[0, 1, 2, 3, 4], [5, 6, P, P, P], [7, 8, 9, P, P]]


@pytest.mark.parametrize(
    ("samples", "prompts", "options", "ids", "labels"),
    [
        (BOOK, None, {}, BOOK_IDS, [[1, 2, 3, 4, P], [6, P, X, X, X], [8, 9, P, X, X]]),
        (
            BOOK,
            None,
            {"max_length": 3, "truncate": "right"},
            [[0, 1, 2], [5, 6, P], [7, 8, 9]],
            [[1, 2, 3], [6, P, X], [8, 9, P]],
        ),
        (BOOK, [3, 1, 2], {}, BOOK_IDS, [[X, X, 3, 4, P], [6, P, X, X, X], [X, 9, P, X, X]]),
        ([[1, 2, P], [4, 5, 6, 7]], None, {}, [[1, 2, P, P], [4, 5, 6, 7]], [[2, P, X, X], [5, 6, 7, P]]),
        ([[1, P, 2, 3], [4, 5]], None, {}, [[1, P, 2, 3], [4, 5, P, P]], [[P, 2, 3, P], [5, P, X, X]]),
    ],
)
def test_instruction_fine_tuning(lib, samples, prompts, options, ids, labels):
    samples = lib.each(*samples, dtype="uint16")
    if prompts:
        samples = [{"input_ids": each, "prompt_length": n} for each, n in zip(samples, prompts, strict=True)]
    batch = ck.CausalLM(P, eos_id=P, shift=True, **options)(samples)
    assert list(batch) == ["input_ids", "attention_mask", "labels"]
    assert lib.plain([batch["input_ids"], batch["labels"]]) == [ids, labels]
    assert set(map(lib.dtype_of, batch.values())) == {lib.int}


def test_a_real_end_token_stays_in_the_loss(lib):
    assert lib.plain(ck.CausalLM(2)(lib.each([5, 6, 2], [7, 2]))["labels"]) == [[5, 6, 2], [7, 2, X]]


def test_left_padding(lib):
    recipe = ck.CausalLM(0, side="left", position_ids=True, first_position=2, **lib.options)
    batch = recipe([{"input_ids": [5, 6, 7], "id": "a", "label": 1}, {"input_ids": [8, 9], "id": "b", "label": 0}])
    assert lib.plain(batch) == {
        "input_ids": [[5, 6, 7], [0, 8, 9]],
        "attention_mask": [[1, 1, 1], [0, 1, 1]],
        "labels": [[5, 6, 7], [X, X, 9]],
        "position_ids": [[2, 3, 4], [0, 2, 3]],
        "id": ["a", "b"],
        "label": [1, 0],
    }


@pytest.mark.parametrize(("shift", "labels"), [(False, [[X, X, 6, X, 8]]), (True, [[X, 6, X, 8]])])
def test_a_tokenizers_mask(lib, shift, labels):
    batch = ck.CausalLM(0, shift=shift, position_ids=True)(
        [{"input_ids": lib([0, 5, 6, 7, 8]), "attention_mask": [0, 1, 1, 0, 1]}]
    )
    assert lib.plain(batch["labels"]) == labels and lib.plain(batch["position_ids"])[0][:4] == [0, 0, 1, 0]


def test_flattened(lib):
    recipe = ck.CausalLM(0, flatten=True, seq_idx=True)
    batch = recipe(lib.each([5, 6], [7, 8, 9]))
    assert lib.plain(batch) == {
        "input_ids": [[5, 6, 7, 8, 9]],
        "labels": [[X, 6, X, 8, 9]],
        "position_ids": [[0, 1, 0, 1, 2]],
        "cu_seq_lens_q": [0, 2, 5],
        "cu_seq_lens_k": [0, 2, 5],
        "max_length_q": 3,
        "max_length_k": 3,
        "seq_idx": [[0, 0, 1, 1, 1]],
    }
    assert [lib.dtype_of(batch[key]) for key in ("position_ids", "cu_seq_lens_k", "seq_idx")] == [
        lib.int,
        "int32",
        "int32",
    ]
    assert type(batch["max_length_q"]) is int
    assert lib.plain(recipe.split(batch, 2)[1]) == lib.plain(recipe(lib.each([7, 8, 9])))


def test_packed(lib):
    assert lib.plain(ck.CausalLM(1, pack=6, rows=2)(lib.each([5, 6], [7, 8, 9]))) == {
        "input_ids": [[7, 8, 9, 5, 6, 1], [1] * 6],
        "labels": [[X, 8, 9, X, 6, X], [X] * 6],
        "position_ids": [[0, 1, 2, 0, 1, 0], [0] * 6],
        "segment_ids": [[1, 1, 1, 2, 2, 0], [0] * 6],
        "sample_index": [[1, 1, 1, 0, 0, 2], [2] * 6],
    }


@pytest.mark.filterwarnings("ignore:this batch has no label")
@given(st.randoms(use_true_random=True))
def test_every_form_shows_the_model_the_same_documents(lib, rng):
    eos, shift, end = rng.choice([None, 2]), rng.random() < 0.5, rng.choice(["left", "right"])
    source = rng.choice([None, "labels", "completion_mask", "prompt_length"])
    form = rng.choice([{}, {"rows": 5}, {"side": "left", "length": 5}, {"flatten": True}, {"pack": 6}])
    samples, expected = [], []
    for number in range(rng.randint(1, 4)):
        ids = [rng.randint(1, 3) for _ in range(rng.randint(2, 7))]
        scored, prompt, weights = (
            [rng.randint(0, 1) for _ in ids],
            rng.randint(0, len(ids)),
            list(range(1, len(ids) + 1)),
        )
        given, labels = {
            None: (None, ids),
            "labels": ([9 if on else X for on in scored],) * 2,
            "completion_mask": (scored, [it if on else X for it, on in zip(ids, scored, strict=True)]),
            "prompt_length": (prompt, [X] * prompt + ids[prompt:]),
        }[source]
        samples.append(
            {"input_ids": lib(ids), "w": weights, "token_type_ids": weights, "n": number}
            | ({source: given} if source else {})
        )
        if eos and ids[-1] != eos:
            ids, labels, weights = [*ids, eos], [*labels, eos], [*weights, 0]
        fields = {"input_ids": ids[:-1], "labels": labels[1:], "w": weights[1:], "token_type_ids": weights[:-1]}
        if not shift:
            fields = {"input_ids": ids, "labels": labels, "w": weights, "token_type_ids": weights}
        fields = {key: each[:5] if end == "right" else each[-5:] for key, each in fields.items()}
        size = len(fields["labels"])
        if not shift and ("flatten" in form or "pack" in form or ("side" in form and size < 5)):
            fields["labels"][0] = X
        expected.append(fields | {"position_ids": list(range(size)), "n": number})
    options = {"eos_id": eos, "shift": shift, "max_length": 5, "truncate": end, "position_ids": True}
    recipe = ck.CausalLM(2, rules={"w": ck.Pad(like="labels")}, **options, **form, **lib.options)
    batch = recipe(samples)
    assert lib.plain(recipe.unbatch(batch)) == expected
    found = [sample for part in recipe.split(batch, 2, trim=True) for sample in lib.plain(recipe.unbatch(part))]
    assert sorted(found, key=lambda sample: sample["n"]) == expected


@pytest.mark.parametrize(
    ("options", "bad", "message"),
    [
        ({}, {"labels": [1]}, r"sample 1, field \['labels'\]: length 1, but 'input_ids' has length 2"),
        ({}, {"prompt_length": 3}, "sample 1.*the prompt has 3 tokens"),
        ({}, {"prompt_length": -1}, "sample 1.*negative"),
        ({}, {"labels": [1, 2], "prompt_length": 1}, "both say what to score"),
        ({}, {"input_ids": [1.5, 2]}, "sample 1.*expected integers"),
        ({}, {"input_ids": [[1, 2]]}, r"sample 1.*take \[0\]"),
        ({}, {"input_ids": None}, "sample 1.*missing or None"),
        ({}, {"weights": [1]}, r"rules=\{'weights': Pad\(like='input_ids'\)\}"),
        ({"eos_id": 2}, {"attention_mask": [1, 0]}, "sample 1.*padded already"),
        ({"max_length": 2}, {"input_ids": [1, 2, 3]}, "sample 1.*truncate="),
        ({"max_length": 2, "flatten": True}, {"input_ids": [1, 2, 3]}, "sample 1.*truncate="),
        ({"pack": 2}, {"input_ids": [1, 2, 3]}, "sample 1.*truncate="),
        ({"pack": 2}, {"input_ids": []}, "sample 1.*empty"),
        ({"pack": 2, "rows": 1}, {}, "need 2 packed rows"),
        ({"flatten": True, "rows": 2}, {}, "neither"),
        ({"flatten": True, "side": "left"}, {}, "no side"),
        ({"rules": {"labels": ck.Pad()}}, {}, "builds this field"),
    ],
)
def test_bad_input(lib, options, bad, message):
    good = {key: 0 if key == "prompt_length" else [1, 1] for key in ("input_ids", *bad)}
    with pytest.raises(ck.CollateError, match=f"(?s){message}"):
        ck.CausalLM(0, **options, **lib.options)([good, good | bad])


def test_nothing_to_score_warns():
    with pytest.warns(UserWarning, match="no label to score") as caught:
        ck.CausalLM(0, max_length=2, truncate="right")([{"input_ids": [1, 2, 3], "prompt_length": 2}])
    assert caught[0].filename == __file__


def test_seq2seq(lib):
    recipe = ck.Seq2Seq(0, decoder_start_id=9, side="left", max_label_length=3, truncate="right", rows=3)
    batch = recipe(
        [{"input_ids": lib([1, 2]), "labels": lib([3])}, {"input_ids": lib([4]), "labels": lib([5, X, 0, 7])}]
    )
    assert lib.plain(batch) == {
        "input_ids": [[1, 2], [0, 4], [0, 0]],
        "attention_mask": [[1, 1], [0, 1], [0, 0]],
        "labels": [[3, X, X], [5, X, 0], [X, X, X]],
        "decoder_input_ids": [[9, 3, 0], [9, 5, 0], [9, 0, 0]],
        "row_mask": [True, True, False],
    }
    first = {"input_ids": [1, 2], "labels": [3], "decoder_input_ids": [9]}
    assert lib.plain(recipe.unbatch(batch))[0] == first
    assert lib.plain(recipe.split(batch, 3, trim=True)[0]) == {key: [it] for key, it in first.items()} | {
        "attention_mask": [[1, 1]],
        "row_mask": [True],
    }
    assert list(recipe([lib([1])])) == ["input_ids", "attention_mask", "row_mask"]


def test_preference(lib):
    recipe = ck.Preference(0, rows=3)
    pairs = [([1], [2, 3], [4]), ([5, 6], [7], [8])]
    samples = [
        dict(zip(("prompt_ids", "chosen_ids", "rejected_ids"), lib.each(*pair), strict=True), id=at)
        for at, pair in enumerate(pairs)
    ]
    batch = recipe(samples)
    assert lib.plain(batch["input_ids"]) == [[1, 2, 3], [5, 6, 7], [0] * 3, [1, 4, 0], [5, 6, 8], [0] * 3]
    assert lib.plain(batch["completion_mask"]) == [[0, 1, 1], [0, 0, 1], [0] * 3, [0, 1, 0], [0, 0, 1], [0] * 3]
    assert lib.plain(batch["attention_mask"])[3] == [1, 1, 0] and lib.plain(batch["row_mask"]) == [True, True, False]
    back = lib.plain(recipe.unbatch(batch | {"reward": lib(np.arange(6))}))
    assert back[0] == {
        "input_ids": ([1, 2, 3], [1, 4]),
        "completion_mask": ([0, 1, 1], [0, 1]),
        "reward": (0, 3),
        "id": 0,
    }
    assert len(back) == 2 and lib.plain(recipe.split(batch, 3)[1]["input_ids"]) == [[5, 6, 7], [5, 6, 8]]
    with pytest.raises(ck.CollateError, match=r"sample 0, field \['chosen_ids'\]: length 3"):
        ck.Preference(0, max_length=2)(samples)


def test_masked_lm_shares(lib):
    rng = np.random.default_rng(0)
    rows = [np.array([1, *rng.integers(10, 1000, size), 2]) for size in rng.integers(500, 1000, 60)]
    recipe = ck.MaskedLM(0, 3, 1000, special_ids=[0, 1, 2], seed=0)
    batch = {key: lib.host(array) for key, array in recipe(lib.each(*rows, dtype="uint16")).items()}
    original, scored = ck.pad(rows).values, batch["labels"] != X
    assert (original[scored] >= 10).all() and (batch["labels"][scored] == original[scored]).all()
    assert (batch["input_ids"][~scored] == original[~scored]).all() and batch["input_ids"][scored].min() == 3
    assert scored.sum() / (original >= 10).sum() == pytest.approx(0.15, abs=0.01)
    assert (batch["input_ids"][scored] == 3).mean() == pytest.approx(0.8, abs=0.02)
    assert (batch["input_ids"] == original)[scored].mean() == pytest.approx(0.1, abs=0.02)
    np.testing.assert_array_equal(
        batch["input_ids"], ck.MaskedLM(0, 3, 1000, special_ids=[0, 1, 2], seed=0)(rows)["input_ids"]
    )


def test_masked_lm_honours_the_samples_masks(lib):
    recipe = ck.MaskedLM(0, 3, 10, special_ids=[], probability=1, **lib.options)
    sample = {"input_ids": [5, 6, 7], "special_tokens_mask": [1, 0, 0], "attention_mask": [1, 1, 0]}
    assert lib.plain(recipe([sample])["labels"]) == [[X, 6, X]]
    with pytest.raises(ck.CollateError, match="its own labels"):
        recipe([sample | {"labels": [1, 2, 3]}])
    with pytest.raises(TypeError, match="special_ids"):
        ck.MaskedLM(0, 3, 10)


def test_a_seed_repeats_a_run_but_no_batch():
    def make(**options):
        return ck.MaskedLM(0, 3, 100, special_ids=[], **options)

    def draw(recipe, **options):
        return recipe([[9] * 300], **options)["input_ids"].tobytes()

    recipe = make(seed=1)
    run = [draw(recipe), draw(recipe)]
    resumed, again = pickle.loads(pickle.dumps(recipe)), make(seed=1)
    assert draw(again, seed=5) == draw(make(), seed=5) != draw(again, seed=6)
    assert [draw(again), draw(again), draw(again)] == [*run, draw(resumed)]
    assert len({*run, draw(make(seed=1, rank=1)), draw(make(seed=2)), draw(make()), draw(make())}) == 6


def test_time_major(lib):
    sequences = [[1], [2, 3, 4], [5, 6]]
    packed = ck.pack_time_major(lib.each(*sequences))
    assert (packed.batch_sizes.tolist() if lib.name == "torch" else lib.plain(packed.batch_sizes)) == [3, 2, 1]
    assert lib.plain([packed.data, *packed[2:]]) == [[2, 5, 1, 3, 6, 4], [1, 2, 0], [2, 0, 1]]
    assert lib.plain(ck.unpack_time_major(packed)) == sequences
    with pytest.raises(ck.CollateError, match="sample 1: it is empty"):
        ck.pack_time_major([lib([1]), []])


def test_ids_that_are_all_ignore_index_are_warned_of():
    recipe = ck.CausalLM(0, ignore_index=7)
    for _ in until_compiled():
        with pytest.warns(ck.CollateWarning, match="no label to score"):
            recipe([[7, 7, 7], [7, 7]])
