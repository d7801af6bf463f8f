"""What `CausalLM` scores and keeps apart: chats, rows that were packed or padded before, `wrap` and `align`."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import collatekit as ck
from tests.calls import until_compiled
from tests.examples import ROOT

X = -100
CHAT = {"input_ids": [1, 2, 3, 4], "assistant_masks": [0, 0, 1, 1]}


@pytest.mark.parametrize("form", [{}, {"flatten": True}, {"pack": 4}, {"side": "left"}])
@pytest.mark.parametrize(
    ("more", "labels"),
    [
        ({}, [X, X, 3, 4]),
        ({"completion_mask": [0, 1, 1, 0]}, [X, X, 3, X]),
        ({"prompt_length": 3}, [X, X, X, 4]),
        ({"labels": [9, 9, 9, X], "attention_mask": [1] * 4}, [X, X, 9, X]),
    ],
)
def test_a_token_is_scored_where_all_agree(lib, form, more, labels):
    recipe = ck.CausalLM(0, **form, **lib.options)
    for _ in until_compiled():
        batch = recipe([CHAT | more])
        assert lib.plain(batch["labels"]) == [labels] and "assistant_masks" not in batch


def test_assistant_masks_with_a_rule_or_a_fault():
    for rule in (ck.Pad(like="input_ids"), ck.Keep()):
        recipe = ck.CausalLM(0, rules={"assistant_masks": rule})
        for _ in until_compiled():
            batch = recipe([CHAT])
            assert (batch["labels"].tolist(), list(batch["assistant_masks"][0])) == ([[X, X, 3, 4]], [0, 0, 1, 1])
    assert ck.CausalLM(0, rules={"assistant_masks": ck.Drop()})([CHAT])["labels"].tolist() == [[1, 2, 3, 4]]
    recipe = ck.CausalLM(0)
    for wrong, message in ({"input_ids": [1]}, "missing"), (CHAT | {"assistant_masks": [1]}, "length 1, but"):
        recipe([CHAT]), recipe([CHAT])
        with pytest.raises(ck.CollateError, match=rf"sample 1, field \['assistant_masks'\]: .*{message}"):
            recipe([CHAT, wrong])


LONG = {"input_ids": [1, 2, 3, 4, 5], "completion_mask": [0, 0, 0, 0, 1]}
SHORT = {"input_ids": [1, 2], "completion_mask": [0, 1]}
CUT = {"max_length": 4, "truncate": "right"}


@pytest.mark.parametrize(
    ("recipe", "good", "bad"),
    [
        *[(ck.CausalLM(0, **CUT, **form), SHORT, LONG) for form in ({}, {"flatten": True}, {"pack": 4}, {"rows": 3})],
        (ck.CausalLM(0, pack=4, overflow="truncate"), SHORT, LONG),
        *[(ck.CausalLM(0, **form), CHAT, CHAT | {"assistant_masks": [0] * 4}) for form in ({}, {"flatten": True})],
        (
            ck.Seq2Seq(0, max_label_length=1, truncate="right"),
            {"input_ids": [1], "labels": [1]},
            {"input_ids": [1], "labels": [X, 1]},
        ),
        (ck.Preference(0, **CUT), *[{"prompt_ids": [1] * n, "chosen_ids": [2], "rejected_ids": [3]} for n in (1, 4)]),
    ],
)
def test_a_sample_left_with_nothing_to_score_warns(recipe, good, bad):
    for _ in until_compiled():
        recipe([good, good])
    with pytest.warns(UserWarning, match="no label to score in some of its samples") as caught:
        recipe([good, bad])
    assert len(caught) == 1 and caught[0].filename == __file__


def stored(documents, how, rng):
    """Several documents as one sample, in one of the ways that say so."""
    tokens, lengths = list(itertools.chain(*documents)), list(map(len, documents))
    sample = {"input_ids": tokens, "w": tokens}
    if how == "seq_lengths":
        sample["seq_lengths"] = lengths
    elif how == "position_ids":
        sample["position_ids"] = [at for length in lengths for at in range(length)]
    else:
        pack = ck.Pack(24, {"input_ids": ck.Pad(), "w": ck.Pad()}, strategy="sequential", align=rng.choice([1, 2]))
        return {key: rows[0].tolist() for key, rows in pack([{"input_ids": it, "w": it} for it in documents]).items()}
    before, after = rng.choice([(0, 0), (2, 0), (1, 2)])
    padded = {key: it if key == "seq_lengths" else [0] * before + it + [0] * after for key, it in sample.items()}
    return padded | {"attention_mask": [0] * before + [1] * len(tokens) + [0] * after} if before else sample


def seen_by_flash_attention(lib, batch):
    """Each document's real tokens, labels, weights and positions."""
    fields = [lib.host(batch[key]).ravel() for key in ("input_ids", "labels", "w", "position_ids")]
    ends = lib.plain(batch["cu_seq_lens_q"])
    assert (ends[0], ends[-1], batch["max_length_q"]) == (0, len(fields[0]), np.diff(ends).max())
    assert lib.dtype_of(batch["cu_seq_lens_k"]) == "int32" and (fields[1][fields[0] == 0] == X).all()
    found = [
        [each[start:stop][fields[0][start:stop] > 0].tolist() for each in fields]
        for start, stop in itertools.pairwise(ends)
    ]
    return [each for each in found if each[0]], ends


@given(st.randoms(use_true_random=True))
def test_documents_stay_apart_in_every_joined_form(lib, rng):
    how, shift, eos = rng.choice(["seq_lengths", "position_ids", "pack"]), rng.random() < 0.5, rng.choice([None, 99])
    align, first, tokens = rng.choice([None, None, 2, 4]), rng.choice([0, 2]), itertools.count(1)
    eos = None if how == "pack" else eos  # stored rows refuse it
    form = rng.choice([{"flatten": True}, {"flatten": True, "multiple_of": 8}, {"pack": 24, "cu_seq_lens": True}])
    groups = [
        [list(itertools.islice(tokens, rng.randint(2, 5))) for _ in range(rng.randint(1, 3))]
        for _ in range(rng.randint(1, 3))
    ]
    options = {
        "shift": shift,
        "eos_id": eos,
        "align": align,
        "first_position": first,
        "max_length": 8,
        "truncate": "left",
    }
    recipe = ck.CausalLM(0, rules={"w": ck.Pad(like="input_ids")}, **form, **options, **lib.options)
    batch = recipe([stored(documents, how, rng) | {"n": at} for at, documents in enumerate(groups)])
    assert not {"attention_mask", "positions"} & set(batch)

    expected = []
    for document in itertools.chain(*groups):
        ids, weights = (document + [eos] * bool(eos), document + [0] * bool(eos))
        inputs, labels = (ids[:-1], ids[1:]) if shift else (ids, [X, *ids[1:]])
        expected.append([inputs, labels, weights[: len(inputs)], list(range(first, first + len(inputs)))])
    found, ends = seen_by_flash_attention(lib, batch)
    assert sorted(found) == expected and not any(end % (align or 1) for end in ends)
    assert not ends[-1] % form.get("multiple_of", 1)

    back = lib.plain(recipe.unbatch(batch))
    assert [token for each in back for token in each["input_ids"]] == [token for each in expected for token in each[0]]
    owners = [at for at, documents in enumerate(groups) for _ in documents]
    assert [each["n"] for each in back] == (sorted(set(owners)) if "pack" in form else owners)
    parts = recipe.split(batch, 2)
    assert sorted(each for part in parts for each in seen_by_flash_attention(lib, part)[0]) == expected
    joined = recipe.join(parts)
    assert seen_by_flash_attention(lib, joined) == (found, ends) and list(joined) == list(batch)
    assert "pack" in form or lib.plain(joined) == lib.plain(batch)


def test_worked_examples(lib):
    batch = ck.CausalLM(0, flatten=True, align=4)(lib.each([1, 2, 3], [4]))
    assert lib.plain(batch) == {
        "input_ids": [[1, 2, 3, 0, 4, 0, 0, 0]],
        "labels": [[X, 2, 3, X, X, X, X, X]],
        "position_ids": [[0, 1, 2, 3, 0, 1, 2, 3]],
        "cu_seq_lens_q": [0, 4, 8],
        "cu_seq_lens_k": [0, 4, 8],
        "max_length_q": 4,
        "max_length_k": 4,
        "seq_lengths": [3, 1],
    }
    assert lib.dtype_of(batch["seq_lengths"]) == "int32"
    packed = ck.CausalLM(0, pack=4, rows=3, cu_seq_lens=True)(lib.each([1, 2, 3], [4, 5], [6, 7]))
    assert lib.plain(packed["cu_seq_lens_q"]) == [0, 3, 4, 6, 8, 12]
    wrapped = ck.CausalLM(0, pack=4, strategy="wrap", shift=True)(lib.each([1, 2, 3, 4], [5, 6, 7, 8]))
    assert lib.plain(wrapped["labels"]) == [[2, 3, 4, 6], [7, 8, X, X]]
    assert lib.plain(wrapped["position_ids"]) == [[0, 1, 2, 0], [0, 1, 0, 0]]
    split = ck.CausalLM(0, pack=4, overflow="split")(lib.each([1, 2, 3, 4, 5, 6], [7, 8]))
    assert lib.plain(split["labels"]) == [[X, 2, 3, 4], [X, 6, X, 8]]


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [1, 2]),
        ({"strategy": "wrap"}, [1, 2]),
        ({"max_length": 3}, [1, 2]),
        ({"max_length": 3, "overflow": "split"}, [1, 2, 3]),
    ],
)
def test_truncation_comes_before_overflow(options, kept):
    recipe = ck.CausalLM(0, pack=2, truncate="right", **options)
    assert recipe.unbatch(recipe([[1, 2, 3, 4, 5]]))[0]["input_ids"].tolist() == kept


ROW = {"input_ids": [1, 2, 3, 4]}
PACKED_ROW = ROW | {"segment_ids": [1, 1, 1, 0], "sample_index": [0, 0, 0, 1]}


@pytest.mark.parametrize(
    ("options", "sample", "message"),
    [
        ({}, ROW | {"position_ids": [0, 1, 0, 1]}, "position_ids.*several documents.*flatten=True"),
        ({}, ROW | {"seq_lengths": [2, 2]}, "seq_lengths.*several documents"),
        ({}, PACKED_ROW, "segment_ids.*padding would be scored"),
        ({"flatten": True}, ROW | {"seq_lengths": [2, 1]}, r"the lengths \[2, 1\], but the sample has 4"),
        ({"pack": 4}, ROW | {"seq_lengths": [5, -1]}, "the lengths"),
        ({"flatten": True}, ROW | {"position_ids": [0, 1, 5, 6]}, "do not count each document from 0"),
        ({"pack": 4}, ROW | {"attention_mask": [1, 0, 1, 1]}, "0 between real tokens"),
    ],
)
def test_bad_documents(lib, options, sample, message):
    plain = {"position_ids": [0, 1, 2, 3], "seq_lengths": [4], "sample_index": [0] * 4} | ROW
    recipe, good = ck.CausalLM(0, **options, **lib.options), {key: plain.get(key, [1] * 4) for key in sample}
    for _ in until_compiled():
        recipe([good, good])
    with pytest.raises(ck.CollateError, match=f"(?s)sample 1.*{message}"):
        recipe([good, sample])


def test_fields_that_mean_something_else_stay():
    sample = ROW | {"position_ids": [0, 1, 0, 1], "seq_lengths": [2, 2], "segment_ids": [0, 0, 1, 1]}
    ruled = ck.CausalLM(0, rules={"position_ids": ck.Pad(like="input_ids"), "seq_lengths": ck.Stack()})([sample])
    assert all(ruled[key].tolist() == [value] for key, value in sample.items())
    flat = ck.CausalLM(0, flatten=True)([ROW | {"seq_lengths": 7, "segment_ids": [0, 0, 1, 1]}])
    assert (flat["seq_lengths"].tolist(), flat["cu_seq_lens_q"].tolist()) == ([7], [0, 4]) and "segment_ids" in flat
    left = ROW | {"position_ids": [1, 1, 0, 1], "attention_mask": [0, 0, 1, 1]}
    assert ck.CausalLM(0)([left])["position_ids"].tolist() == [[1, 1, 0, 1]]


@pytest.mark.parametrize(
    "options", [{"strategy": "wrap"}, {"align": 2}, {"cu_seq_lens": True}, {"flatten": True, "overflow": "split"}]
)
def test_options_of_another_form(options):
    with pytest.raises(ck.CollateError, match="Add "):
        ck.CausalLM(0, **options)


def test_following_each_hint_scores_only_the_answers():
    def hint(recipe, samples):
        with pytest.raises(ck.CollateError) as caught:
            recipe(samples)
        return str(caught.value).splitlines()[-1]

    def scored(batch):
        return batch["labels"][batch["labels"] != X].tolist()

    samples = [{"input_ids": [1, 2, 8], "loss_mask": [0, 0, 1]}, {"input_ids": [3, 9], "loss_mask": [0, 1]}]
    name = re.search(r"which tokens to score, name it (\w+)", hint(ck.CausalLM(0), samples))[1]
    chats = [{"input_ids": each["input_ids"], name: each["loss_mask"]} for each in samples]
    assert scored(ck.CausalLM(0)(chats)) == [8, 9]

    both = [each | {"labels": each["input_ids"]} for each in chats]
    assert "where either" in hint(ck.CausalLM(0), both)
    merged = [{"input_ids": it["input_ids"], "labels": np.where(it[name], it["labels"], X)} for it in both]
    assert scored(ck.CausalLM(0)(merged)) == [8, 9]

    row = {"input_ids": [1, 2, 8, 3, 9], "assistant_masks": [0, 0, 1, 1, 1], "position_ids": [0, 1, 2, 0, 1]}
    assert "flatten=True" in hint(ck.CausalLM(0), [row]) and scored(ck.CausalLM(0, flatten=True)([row])) == [8, 9]
    odd = row | {"position_ids": [5, 6, 7, 0, 1]}
    assert "seq_lengths and Drop()" in hint(ck.CausalLM(0, flatten=True), [odd])
    dropping = ck.CausalLM(0, flatten=True, rules={"position_ids": ck.Drop()})
    assert scored(dropping([odd | {"seq_lengths": [3, 2]}])) == [8, 9]
    assert "overflow='split'" in hint(ck.CausalLM(0, pack=2), chats)
    assert sorted(scored(ck.CausalLM(0, pack=2, overflow="split", shift=True)(chats))) == [8, 9]

    rules = {"input_ids": ck.Pad()}
    turns = [{"input_ids": each["input_ids"], "assistant_masks": each[name]} for each in chats]
    rules |= eval(re.search(r"rules=(\{.*\})", hint(ck.Pack(6), turns))[1], vars(ck).copy())
    assert scored(ck.CausalLM(0, pack=6).from_columns(ck.Pack(6, rules)(turns))) == [8, 9]


@pytest.mark.parametrize(
    ("sample", "ids", "completion"),
    [
        (
            {"prompt_ids": [1, 2, 3], "chosen_ids": [4], "rejected_ids": [5, 6, 7]},
            [[3, 4, 0, 0], [3, 5, 6, 7]],
            [[0, 1, 0, 0], [0, 1, 1, 1]],
        ),
        (
            {"prompt_ids": [1], "chosen_ids": [4], "rejected_ids": [5, 6, 7, 8, 9]},
            [[4, 0, 0, 0], [6, 7, 8, 9]],
            [[1, 0, 0, 0], [1] * 4],
        ),
        (
            {"chosen_ids": [1, 2, 3, 4], "rejected_ids": [1, 2, 3, 5, 6, 7]},
            [[3, 4, 0, 0], [3, 5, 6, 7]],
            [[1, 1, 0, 0], [1] * 4],
        ),
    ],
)
def test_truncation_leaves_a_pair_one_prompt(lib, sample, ids, completion):
    batch = ck.Preference(0, max_length=4, truncate="left", **lib.options)([sample])
    assert lib.plain([batch["input_ids"], batch["completion_mask"]]) == [ids, completion]


def test_a_source_that_is_no_tokens(lib):
    rules = {"features": ck.Pad(axis=-1, mask="attention_mask"), "w": ck.Pad(like="labels")}
    recipe = ck.Seq2Seq(0, decoder_start_id=9, source="features", rules=rules)
    samples = [
        {"features": lib(np.ones((2, size), "float32")), "labels": labels, "w": labels}
        for size, labels in ((3, [9, 1, 2]), (1, [3]))
    ]
    batch = recipe(samples)
    assert lib.plain([batch[key] for key in ("labels", "decoder_input_ids", "w")]) == [
        [[1, 2], [3, X]],
        [[9, 1], [9, 3]],
        [[1, 2], [3, 0]],
    ]
    assert lib.plain(recipe.unbatch(batch)[1]["features"]) == [[1], [1]]
    assert lib.plain(recipe.join([recipe([each]) for each in samples])) == lib.plain(batch)
    with pytest.raises(ck.CollateError, match="no sample has this field"):
        ck.Seq2Seq(0, source="features")([{"labels": [1]}])
    with pytest.raises(ck.CollateError, match="length would be for input_ids"):
        ck.Seq2Seq(0, source="features", length=3)


@pytest.mark.parametrize("form", [{}, {"flatten": True}])
def test_an_end_token_does_not_hide_that_nothing_is_marked(form):
    with pytest.warns(UserWarning, match="but their end token"):
        ck.CausalLM(0, eos_id=7, **form)([ROW | {"assistant_masks": [0] * 4}, ROW | {"assistant_masks": [0, 0, 1, 1]}])


def test_stored_rows_take_no_end_token_and_need_their_sample_index():
    row = {key: rows[0] for key, rows in ck.Pack(4, strategy="wrap")([[1, 2, 3], [4, 5, 6]]).items()}
    with pytest.raises(ck.CollateError, match="before packing"):
        ck.CausalLM(0, flatten=True, eos_id=7)([row])
    del row["sample_index"]
    with pytest.warns(UserWarning, match="lack sample_index"):
        ck.CausalLM(0, flatten=True)([row])


def test_the_hints_for_several_documents_keep_them_apart():
    sample = ROW | {"position_ids": [0, 1, 0, 1]}
    with pytest.raises(ck.CollateError, match="no rule"):
        ck.CausalLM(0, flatten=True, rules={"position_ids": ck.Pad(like="input_ids")})([sample])
    with pytest.raises(ck.CollateError, match="Raise pack, or use flatten=True"):
        ck.CausalLM(0, pack=3, truncate="right")([sample])
    assert ck.CausalLM(0, flatten=True)([sample])["cu_seq_lens_q"].tolist() == [0, 2, 4]


def test_a_chat_that_ends_in_its_end_token_and_a_newline_needs_no_eos_id():
    end, newline = 2, 7
    chats = [{"input_ids": [5, 6, end, newline], "assistant_masks": [0, 1, 1, 0]}]
    assert ck.CausalLM(0)(chats)["labels"].tolist() == [[-100, 6, end, -100]]
    assert ck.CausalLM(0, eos_id=end)(chats)["input_ids"].tolist() == [[5, 6, end, newline, end]]
    assert "Leave `eos_id` out" in (ROOT / "docs" / "chat.md").read_text()
