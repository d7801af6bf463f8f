"""`map` and `check` on pretrained models, against one sample at a time. Two examples have MiniLM and DistilGPT-2."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers as hf
from huggingface_hub import hf_hub_download

import collatekit as ck

TEXTS = [
    "Angela Merkel met Emmanuel Macron in Paris on Monday, and both then flew to Brussels to visit the European Union.",
    "Hello.",
    "The river is wide.",
    "Microsoft opened an office in Nairobi, said Satya Nadella.",
    "It rains.",
]
MIXED = {"max_rows": 3, "max_padding": None}  # so that every batch has padding
BERT = {"input_ids": ck.Pad(0, mask="attention_mask", mask_dtype="int64"), "token_type_ids": ck.Pad(like="input_ids")}


def load(cls, name):
    return hf.AutoTokenizer.from_pretrained(name), cls.from_pretrained(name).eval().requires_grad_(False)


def assert_close(found, expected):
    torch.testing.assert_close(list(found), expected, atol=2e-4, rtol=1e-4)


def test_a_cross_encoder():
    tokenizer, model = load(hf.AutoModelForSequenceClassification, "cross-encoder/ms-marco-MiniLM-L6-v2")
    pairs = [("Who met in Paris?", text) for text in TEXTS]
    collator = ck.Collator(BERT, edit=lambda pair, rng: tokenizer(*pair), backend="torch")
    found = collator.map(lambda batch: model(**batch), pairs, **MIXED)
    assert_close(found, [{"logits": model(**tokenizer(*pair, return_tensors="pt")).logits[0]} for pair in pairs])


def test_ner_on_texts_longer_than_the_window():
    tokenizer, model = load(hf.AutoModelForTokenClassification, "dslim/bert-base-NER")

    def windows(text, rng=None):
        found = tokenizer(text, max_length=12, stride=3, truncation=True, return_overflowing_tokens=True)
        return {"input_ids": found["input_ids"]}

    collator = ck.Collator({"input_ids": ck.Pad(nested=True, flatten=True, mask=True)}, edit=windows, backend="torch")
    found = collator.map(lambda it: model(it["input_ids"], it["input_ids_mask"]).logits, TEXTS, like="input_ids")
    expected = [[model(torch.tensor([ids])).logits[0] for ids in windows(text)["input_ids"]] for text in TEXTS]
    assert len(expected[0]) > 2 and len(expected[1]) == 1
    assert_close(found, expected)


def test_wav2vec2_with_its_own_length_function():
    """The base model normalizes over time, padding included, so only clips of one length may share a batch."""
    model = hf.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval().requires_grad_(False)
    config = hf.Wav2Vec2Config(
        num_hidden_layers=1, conv_dim=[8] * 7, feat_extract_norm="layer", do_stable_layer_norm=True
    )
    masked = hf.Wav2Vec2ForCTC(config).eval().requires_grad_(False)  # as the large ones are built
    clips = [{"input_values": torch.randn(size)} for size in (8000, 3200, 8000, 6719)]
    collator = ck.Collator({"input_values": ck.Pad(0.0, mask="attention_mask", mask_dtype="int64")})
    frames = ck.Like("input_values", lengths=lambda n: model._get_feat_extract_output_lengths(torch.from_numpy(n)))
    for each, max_padding in (model, 0), (masked, None):
        found = collator.map(lambda it, each=each: each(**it).logits, clips, like=frames, max_padding=max_padding)
        expected = [each(clip["input_values"][None]).logits[0] for clip in clips]
        assert [len(logits) for logits in expected] == [(len(clip["input_values"]) - 80) // 320 for clip in clips]
        assert_close(found, expected)
    with pytest.raises(ck.CollateError, match="this output differs"):
        ck.check(collator, lambda batch: model(**batch).logits, clips[:2], like=frames)


def without_padding(row, end):
    tokens = row.tolist()
    return tokens[: tokens.index(end) + 1] if end in tokens else tokens


def test_t5_with_several_sequences_a_prompt():
    tokenizer, model = load(hf.AutoModelForSeq2SeqLM, "google-t5/t5-small")
    samples = [tokenizer(f"translate English to German: {text}") for text in TEXTS[1:]]
    options = {"num_beams": 3, "num_return_sequences": 2, "max_new_tokens": 20}
    like = ck.Generated(eos_id=tokenizer.eos_token_id, per_sample=2)
    found = ck.Seq2Seq(0, backend="torch").map(lambda it: model.generate(**it, **options), samples, like=like, **MIXED)
    alone = [model.generate(torch.tensor([sample["input_ids"]]), **options)[:, 1:] for sample in samples]
    assert [[text.tolist() for text in texts] for texts in found] == [
        [without_padding(row, tokenizer.eos_token_id) for row in rows] for rows in alone
    ]


@pytest.fixture(scope="module")
def gpt2():
    return load(hf.AutoModelForCausalLM, "distilbert/distilgpt2")


def test_distilgpt2_with_several_sequences_a_prompt(gpt2):
    (tokenizer, model), stop = gpt2, 13  # a full stop
    prompts = [tokenizer.encode(text) for text in ("The river is", "Yesterday the two old friends went to", "I")]
    options = {"num_beams": 2, "num_return_sequences": 2, "max_new_tokens": 8, "eos_token_id": stop, "pad_token_id": 0}
    collator = ck.Collator(
        {"input_ids": ck.Pad(side="left", mask="attention_mask", mask_dtype="int64")}, backend="torch"
    )
    like = ck.Generated("input_ids", eos_id=stop, prompt=True, per_sample=2)
    found = collator.map(lambda it: model.generate(**it, **options), {"input_ids": prompts}, like=like, **MIXED)
    alone = [model.generate(torch.tensor([ids]), attention_mask=torch.ones(1, len(ids)), **options) for ids in prompts]
    assert [[text.tolist() for text in texts] for texts in found] == [
        [without_padding(row, stop) for row in rows] for rows in alone
    ]


def test_check_finds_left_padding_without_positions_in_a_collate_function(gpt2):
    tokenizer, model = gpt2
    tokenizer.pad_token = tokenizer.eos_token

    def collate(texts):
        return tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")

    def mended(texts):
        batch = collate(texts)
        return {**batch, "position_ids": (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)}

    with pytest.raises(ck.CollateError, match="Likely causes:\n- Left padding without positions"):
        ck.check(collate, lambda batch: model(**batch).logits, TEXTS[1:3], side="left")
    assert ck.check(mended, lambda batch: model(**batch).logits, TEXTS[1:3], side="left") < 1e-4


def test_onnx_runtime_on_numpy():
    tokenizer = hf.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    collator = ck.Collator(BERT, edit=lambda text, rng: tokenizer(text))
    found = collator.map(lambda batch: session.run(None, batch)[0], TEXTS, like="input_ids", **MIXED)
    for text, states in zip(TEXTS, found, strict=True):
        np.testing.assert_allclose(
            states, session.run(None, dict(tokenizer(text, return_tensors="np")))[0][0], atol=1e-4
        )
