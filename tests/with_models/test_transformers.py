"""Against transformers' own collators, and small real models built from a config."""

import numpy as np
import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models

import collatekit as ck
from tests.with_models.tiny import llama

RNG = np.random.default_rng(0)
DOCUMENTS = [RNG.integers(5, 50, length).tolist() for length in (9, 3, 14, 6, 2)]
VOCABULARY = {token: at for at, token in enumerate(["<pad>", "<unk>", "<mask>", *map(str, range(3, 50))])}


def tokenizer(side="right"):
    words = Tokenizer(models.WordLevel(VOCABULARY, unk_token="<unk>"))
    return hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", mask_token="<mask>", padding_side=side)


def samples(**more):
    return [{"input_ids": ids} | {key: make(ids) for key, make in more.items()} for ids in DOCUMENTS]


def t5():
    torch.manual_seed(0)
    config = hf.T5Config(
        vocab_size=50, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=3
    )
    return hf.T5ForConditionalGeneration(config).eval().requires_grad_(False)


def mean_loss(model, inputs, targets, unscored=0):
    counts = torch.tensor([len(each) - unscored for each in targets])
    losses = [model(torch.tensor([x]), labels=torch.tensor([y])).loss for x, y in zip(inputs, targets, strict=True)]
    return (torch.stack(losses) * counts).sum() / counts.sum()


def test_the_same_batches_as_transformers():
    labelled = samples(labels=lambda ids: [-100, *ids[1:]], attention_mask=lambda ids: [1] * len(ids))
    translated = samples(labels=lambda ids: ids[::2])
    for ours, theirs, given in [
        (ck.CausalLM(0, backend="torch"), hf.DataCollatorForLanguageModeling(tokenizer(), mlm=False), samples()),
        (
            ck.CausalLM(0, side="left", multiple_of=8, backend="torch"),
            hf.DataCollatorForSeq2Seq(tokenizer("left"), pad_to_multiple_of=8),
            labelled,
        ),
        (
            ck.CausalLM(0, flatten=True, seq_idx=True, backend="torch"),
            hf.DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True),
            samples(),
        ),
        (
            ck.Seq2Seq(0, decoder_start_id=3, multiple_of=4, backend="torch"),
            hf.DataCollatorForSeq2Seq(tokenizer(), t5(), pad_to_multiple_of=4),
            translated,
        ),
        (
            ck.Collator({"input_ids": ck.Pad(mask="attention_mask", mask_dtype="int64")}, backend="torch"),
            hf.DataCollatorWithPadding(tokenizer()),
            samples(),
        ),
    ]:
        torch.testing.assert_close(ours(list(map(hf.BatchEncoding, given))), dict(theirs(given)))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize(
    "form", [{}, {"side": "left", "position_ids": True}, {"flatten": True}, {"pack": 20, "rows": 3}]
)
def test_a_llama_sees_each_document_alone(form, attention):
    model, recipe = llama(attention), ck.CausalLM(0, backend="torch", **form)
    batch = recipe(DOCUMENTS)
    output = model(**batch)
    torch.testing.assert_close(output.loss, mean_loss(model, DOCUMENTS, DOCUMENTS, 1))
    found = recipe.unbatch(batch | {"logits": output.logits}, like={"logits": "input_ids"})
    alone = [model(torch.tensor([ids])).logits[0] for ids in DOCUMENTS]
    torch.testing.assert_close([sample["logits"] for sample in found], alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("attention", "dtype"), [("sdpa", None), ("eager", torch.float32)])
def test_segment_mask_keeps_documents_apart(attention, dtype):
    model, recipe = llama(attention), ck.CausalLM(0, pack=20, backend="torch")
    batch = recipe(DOCUMENTS)
    inputs = {key: batch[key] for key in ("input_ids", "labels")}  # no positions, so the mask alone must do it
    output = model(**inputs, attention_mask=ck.segment_mask(batch["segment_ids"], dtype=dtype))
    torch.testing.assert_close(output.loss, mean_loss(model, DOCUMENTS, DOCUMENTS, 1))
    found = recipe.unbatch(batch | {"logits": output.logits}, like={"logits": "input_ids"})
    alone = [model(torch.tensor([ids])).logits[0] for ids in DOCUMENTS]
    torch.testing.assert_close([sample["logits"] for sample in found], alone, atol=1e-4, rtol=1e-4)
    assert not torch.isclose(model(**inputs).loss, output.loss)


def test_batched_generation_equals_one_by_one():
    model, recipe = llama(), ck.CausalLM(0, side="left", backend="torch")
    options = {"max_new_tokens": 5, "min_new_tokens": 5, "do_sample": False, "pad_token_id": 0}
    batch = recipe(DOCUMENTS)
    batch["text"] = model.generate(batch["input_ids"], attention_mask=batch["attention_mask"], **options)
    found = [sample["text"].tolist() for sample in recipe.unbatch(batch, like={"text": "input_ids"})]
    assert found == [model.generate(torch.tensor([ids]), **options)[0].tolist() for ids in DOCUMENTS]


@pytest.mark.parametrize("options", [{}, {"decoder_start_id": 3, "side": "left"}])
def test_a_t5_takes_its_batch(options):
    batch = ck.Seq2Seq(0, backend="torch", **options)(samples(labels=lambda ids: ids[::2]))
    torch.testing.assert_close(t5()(**batch).loss, mean_loss(t5(), DOCUMENTS, [ids[::2] for ids in DOCUMENTS]))


def test_a_bert_takes_its_batch():
    config = hf.BertConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    model = hf.BertForMaskedLM(config).eval()
    recipe = ck.MaskedLM(0, 2, 50, special_ids=[0, 1, 2], probability=0.5, seed=0, backend="torch")
    batch = recipe(samples(token_type_ids=lambda ids: [at % 2 for at in range(len(ids))]))
    output = model(**batch)
    assert output.loss.isfinite()
    for sample in recipe.unbatch(batch | {"logits": output.logits}, like={"logits": "input_ids"}):
        alone = model(sample["input_ids"][None], token_type_ids=sample["token_type_ids"][None]).logits[0]
        torch.testing.assert_close(sample["logits"], alone)
