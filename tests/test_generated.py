"""`Generated`, against a decoder in plain Python."""

import contextlib
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import collatekit as ck

PAD, START, ENDS = 1, 2, (2, 3)
prompts = st.lists(st.lists(st.integers(2, 9), min_size=1, max_size=5), min_size=1, max_size=6)


def continuation(prompt, beam):
    """New tokens that depend on the prompt alone. They may hold the padding's id, and always end."""
    return [*[PAD, 7, 8][: (sum(prompt) + beam) % 4], ENDS[len(prompt) % 2]]


def generate(lib, batch, each, has_prompt=True):
    rows = []
    for padded, mask in zip(*lib.plain([batch["ids"], batch["ids_mask"]]), strict=True):
        real = [token for token, is_real in zip(padded, mask, strict=True) if is_real]
        rows += [(padded if has_prompt else [START]) + continuation(real, beam) for beam in range(each)]
    return lib([row + [PAD] * (max(map(len, rows)) - len(row)) for row in rows], "int32")


def warns_of_padding(is_padded_behind):
    return pytest.warns(ck.CollateWarning, match='side="left"') if is_padded_behind else contextlib.nullcontext()


@given(prompts, st.sampled_from(["left", "right", "center"]), st.integers(1, 3), st.booleans(), st.booleans())
def test_every_operation_keeps_each_text_with_its_sample(lib, rows, side, each, keeps_prompt, has_prompt):
    collator = ck.Collator({"ids": ck.Pad(PAD, side=side, mask=True)}, **lib.options)
    generated = ck.Generated("ids" if has_prompt else None, eos_id=ENDS, prompt=keeps_prompt, per_sample=each)
    samples, like = [{"ids": row} for row in rows], {"text": generated}
    expected = []
    for row in rows:
        texts = [(row if has_prompt else [START]) * keeps_prompt + continuation(row, beam) for beam in range(each)]
        expected.append(texts if each > 1 else texts[0])

    def run(some):
        batch = collator(some)
        return batch | {"text": generate(lib, batch, each, has_prompt)}

    def ends_in_padding(batch):
        return has_prompt and not all(mask[-1] for mask in lib.plain(batch["ids_mask"]))

    def texts_in(batch):
        with warns_of_padding(ends_in_padding(batch)):
            return lib.plain([sample["text"] for sample in collator.unbatch(batch, like=like)])

    batch = run(samples)
    assert texts_in(batch) == expected
    assert texts_in(collator.take(batch, [-1, 0, 0], like=like)) == [expected[at] for at in (-1, 0, 0)]
    parts = collator.split(batch, size=2, trim=True, like=like)
    assert [text for part in parts for text in texts_in(part)] == expected
    assert texts_in(collator.join(parts, like=like)) == expected
    joined = collator.join([run([sample]) for sample in samples], like=like)
    assert texts_in(joined) == expected and lib.dtype_of(joined["text"]) == "int32"
    assert not has_prompt or lib.plain(joined) == lib.plain(batch)
    batches = []
    list(collator.map(lambda it: batches.append(it) or it["ids"], samples, max_padding=0.5))
    found = collator.map(lambda it: generate(lib, it, each, has_prompt), samples, like=generated, max_padding=0.5)
    with warns_of_padding(any(map(ends_in_padding, batches))):
        assert lib.plain(list(found)) == expected


LEFT = ck.Collator({"ids": ck.Pad(side="left", mask=True)})
BATCH = LEFT([{"ids": [5, 6]}, {"ids": [7]}])


def texts(output, like, collator=LEFT, batch=BATCH):
    return [each["text"].tolist() for each in collator.unbatch(batch | {"text": np.array(output)}, like={"text": like})]


def test_texts_that_do_not_end_or_have_no_new_token():
    assert texts([[5, 6, 0, 0], [0, 7, 8, 0]], ck.Generated("ids")) == [[0, 0], [8, 0]]
    assert texts([[5, 6, 0, 0], [0, 7, 8, 9]], ck.Generated("ids", eos_id=0)) == [[0], [8, 9]]
    assert texts([[5, 6], [0, 7]], ck.Generated("ids", eos_id=7, prompt=True)) == [[5, 6], [7]]


def test_recipes_filler_rows_and_new_names():
    recipe = ck.CausalLM(0, side="left", rows=3, rename={"input_ids": "x"})
    output = [[5, 6, 2, 0], [0, 7, 8, 2], [0, 0, 9, 9]]
    assert texts(output, ck.Generated("x", eos_id=2), recipe, recipe([[5, 6], [7]])) == [[2], [8, 2]]
    assert pickle.loads(pickle.dumps(ck.Generated("x", eos_id=np.array([2, 3])))) == ck.Generated("x", eos_id=[2, 3])


@pytest.mark.parametrize("field", ["ids", None])
@pytest.mark.parametrize("eos_id", [None, 2])
def test_join_invents_no_token(field, eos_id):
    short, long = (BATCH | {"text": np.array([[5, 6, 2, *more], [0, 7, 8, *more]])} for more in ([], [9]))
    like = {"text": ck.Generated(field, eos_id=eos_id)}
    with pytest.raises(ck.CollateError, match=r"row \d of batch 1 has not ended"):
        LEFT.join([long, short], like=like)
    assert LEFT.join([short, short], like=like)["text"].tolist() == short["text"].tolist() * 2


@pytest.mark.parametrize(
    ("output", "like", "message"),
    [
        ([[5, 6, 1], [7, 1, 1]], ck.Generated("ids"), "sample 1, field .*does not begin with its padded prompt"),
        ([[5], [0]], ck.Generated("ids"), "does not begin with"),
        ([[5, 6], [0, 7], [5, 6], [0, 7]], ck.Generated("ids", per_sample=2), "sample 0, field .*does not begin"),
        ([[5, 6], [5, 6], [0, 7], [0, 7]], ck.Generated("ids"), "Set per_sample"),
        ([[0, 1]] * 3, ck.Generated(per_sample=2), "Set per_sample"),
        ([[0, 1]] * 4, ck.Generated(), "4 rows, but"),
        ([[5.0, 6], [0, 7]], ck.Generated("ids"), "rows of token ids, but found float64"),
        ([[5, 6], [0, 7]], ck.Generated("typo"), "no array field"),
    ],
)
def test_outputs_that_are_no_generated_text(output, like, message):
    with pytest.raises(ck.CollateError, match=message):
        texts(output, like)


def test_prompts_that_cannot_be_generated_from():
    pack, unmasked = ck.Pack(4), ck.Collator({"ids": ck.Pad()})
    with pytest.raises(ck.CollateError, match="padded rows of tokens"):
        texts([[5, 6, 7, 0, 1]], ck.Generated("input_ids"), pack, pack([[5, 6], [7]]))
    with pytest.raises(ck.CollateError, match="prompt=True needs the prompts' lengths"):
        texts([[5, 1]], ck.Generated("ids", prompt=True), unmasked, unmasked([{"ids": [5]}]))


def test_map_names_the_sample_whose_prompt_was_changed():
    with pytest.raises(ck.CollateError, match=r"sample 3: it does not begin"):
        list(LEFT.map(lambda it: it["ids"] % 9, {"ids": [[1], [2, 2], [3], [9, 9]]}, like=ck.Generated("ids")))


def count_on(batch):
    """A decoder whose next token depends on the last one of its row."""
    return np.column_stack([batch["input_ids"], batch["input_ids"][:, -1] + 1])


def continued(collator, samples):
    return [text.tolist() for text in collator.map(count_on, samples, like=ck.Generated("input_ids"), max_padding=None)]


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: ck.CausalLM(0, **options),
        lambda **options: ck.CausalLM(0, multiple_of=4, rows=3, **options),
        lambda **options: ck.Collator({"input_ids": ck.Pad(lengths=True, **options)}),
    ],
)
def test_prompts_that_end_in_padding_warn(make):
    samples = [{"input_ids": [5, 6]}, {"input_ids": [7]}]
    with warns_of_padding(True) as caught:
        assert continued(make(), samples) != [[7], [8]]
    assert caught[0].filename == __file__
    assert continued(make(side="left"), samples) == [[7], [8]]


def test_only_a_real_prompt_that_ends_in_padding_warns():
    assert continued(ck.CausalLM(0, rows=3), [[5, 6], [7, 0]]) == [[7], [1]]
    padded_before = [{"input_ids": [7, 0], "attention_mask": [1, 0]}, {"input_ids": [5, 6], "attention_mask": [1, 1]}]
    with pytest.warns(ck.CollateWarning, match="samples no padding of their own"):
        continued(ck.CausalLM(0, side="left"), padded_before)
    unmasked = ck.Collator({"ids": ck.Pad()})
    assert texts([[5, 6, 1], [0, 7, 1]], ck.Generated("ids"), unmasked, {"ids": BATCH["ids"]}) == [[1], [1]]
    with warns_of_padding(True):
        texts([[5, 6, 1], [7, 0, 1]], ck.Generated("ids"), unmasked, unmasked([{"ids": [5, 6]}, {"ids": [7]}]))
