"""Chat data from a real tokenizer, TRL's trainers, flash attention's dispatch, and `check` on real models."""

from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers as hf
import trl
from datasets import Dataset
from transformers import modeling_flash_attention_utils as flash

import collatekit as ck
from tests.with_models.tiny import TEXT, frozen, llama, logits_of

LIKE = {"logits": "input_ids"}
FORMS = [{}, {"side": "left", "position_ids": True}, {"flatten": True}, {"pack": 48}]
DOCUMENTS = [np.random.default_rng(length).integers(5, 50, length).tolist() for length in (9, 3, 14, 6, 2)]
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role + ':\n' }}{% if turn.role == 'assistant' %}"
    "{% generation %}{{ turn.content + eos_token }}{% endgeneration %}"
    "{% else %}{{ turn.content + '\n' }}{% endif %}{% endfor %}"
)
TALKS = [["Hi", "Hello there"], ["Name a tree", "Oak", "And a bird?", "A wren"], ["What is two and two?", "Four"]]
CHATS = [[{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(talk)] for talk in TALKS]


@pytest.fixture(scope="module")
def tokenizer():
    found = hf.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    found.chat_template, found.pad_token = TEMPLATE, found.eos_token
    return found


@pytest.fixture(scope="module")
def chats(tokenizer):
    return [tokenizer.apply_chat_template(chat, return_assistant_tokens_mask=True) for chat in CHATS]


def settings(folder):
    return {"output_dir": str(folder), "use_cpu": True, "bf16": False}


@pytest.mark.parametrize("form", FORMS)
def test_just_the_answers_are_scored(tokenizer, chats, form):
    recipe = ck.CausalLM(tokenizer.pad_token_id, backend="torch", **form)
    scored = [tokenizer.decode(each["labels"][each["labels"] != -100]) for each in recipe.unbatch(recipe(chats))]
    assert scored == ["".join(answer + tokenizer.eos_token for answer in talk[1::2]) for talk in TALKS]
    assert ck.check(recipe, logits_of(llama(vocab_size=len(tokenizer))), chats, like=LIKE) < 1e-4


def test_the_loss_is_that_of_sft_trainer(tokenizer, chats, tmp_path):
    model, data = llama(vocab_size=len(tokenizer)).requires_grad_(True), Dataset.from_dict({"messages": CHATS})
    config = trl.SFTConfig(assistant_only_loss=True, **settings(tmp_path))
    expected = trl.SFTTrainer(model, config, train_dataset=data, eval_dataset=data, processing_class=tokenizer)
    expected = expected.evaluate()["eval_loss"]
    model = llama(vocab_size=len(tokenizer))
    for form in FORMS:
        batch = ck.CausalLM(tokenizer.pad_token_id, backend="torch", **form)(chats)
        assert model(**batch).loss.item() == pytest.approx(expected, rel=1e-5)


def test_the_loss_is_that_of_dpo_trainer(tokenizer, tmp_path):
    texts = [("The sky is", " blue", " made of green cheese"), ("Two and two make", " four", " five")]
    data = Dataset.from_list([dict(zip(("prompt", "chosen", "rejected"), each, strict=True)) for each in texts])
    model, reference = llama(vocab_size=len(tokenizer)), llama(vocab_size=len(tokenizer), hidden_act="relu")
    pairs = [
        {"prompt_ids": tokenizer.encode(prompt)}
        | {"chosen_ids": tokenizer.encode(chosen + tokenizer.eos_token)}
        | {"rejected_ids": tokenizer.encode(rejected + tokenizer.eos_token)}
        for prompt, chosen, rejected in texts
    ]
    recipe = ck.Preference(tokenizer.pad_token_id, backend="torch")
    assert ck.check(recipe, logits_of(model), pairs, like=LIKE) < 1e-4
    batch = recipe(pairs)

    def log_probabilities(model):
        each = model(**batch).logits[:, :-1].log_softmax(-1).gather(-1, batch["input_ids"][:, 1:, None])[..., 0]
        return (each * batch["completion_mask"][:, 1:]).sum(1)

    chosen, rejected = (log_probabilities(model) - log_probabilities(reference)).chunk(2)
    found = -torch.nn.functional.logsigmoid(0.1 * (chosen - rejected)).mean()
    config = trl.DPOConfig(beta=0.1, **settings(tmp_path))
    trainer = trl.DPOTrainer(
        model.requires_grad_(True), reference, config, train_dataset=data, eval_dataset=data, processing_class=tokenizer
    )
    assert found.item() == pytest.approx(trainer.evaluate()["eval_loss"], rel=1e-4)


@pytest.mark.parametrize("form", [{"flatten": True}, {"pack": 40}])
def test_rows_of_pack_dataset_keep_their_documents_apart(form):
    rows = list(trl.pack_dataset(Dataset.from_dict({"input_ids": DOCUMENTS}), 20))
    assert len(rows) < len(DOCUMENTS)
    model, recipe = llama(), ck.CausalLM(0, backend="torch", **form)
    apart = ck.CausalLM(0, backend="torch")(DOCUMENTS)
    torch.testing.assert_close(model(**recipe(rows)).loss, model(**apart).loss)
    assert ck.check(recipe, logits_of(model), rows, like=LIKE) < 1e-4


@pytest.fixture
def flash_llama(monkeypatch):
    """Flash attention's dispatch, with plain attention for its two kernels."""

    def dense(query, key, value, **_):
        heads_first = [each.transpose(-2, -3) for each in (query, key, value)]
        return torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(-2, -3)

    def varlen(query, key, value, cu_seqlens_q, **_):
        assert cu_seqlens_q[-1] == len(query)
        return torch.cat([dense(query[a:b], key[a:b], value[a:b]) for a, b in pairwise(cu_seqlens_q.tolist())])

    kernels = (dense, varlen, None, flash._pad_input, flash._unpad_input)
    monkeypatch.setattr(flash, "lazy_import_flash_attention", lambda *_, **__: (kernels, (lambda *_, **__: {}, None)))
    model = llama()
    model.config._attn_implementation = "flash_attention_2"
    return model


@pytest.mark.parametrize("more", [{}, {"align": 4}, {"first_position": 2}, {"align": 4, "first_position": 2}])
@pytest.mark.parametrize("form", [{"flatten": True}, {"pack": 20, "cu_seq_lens": True}])
def test_flash_attention_sees_each_document_alone(flash_llama, form, more):
    recipe = ck.CausalLM(0, backend="torch", **form, **more)
    assert ck.check(recipe, logits_of(flash_llama), DOCUMENTS, like=LIKE) < 1e-4
    expected = llama()(**ck.CausalLM(0, backend="torch")(DOCUMENTS)).loss
    torch.testing.assert_close(flash_llama(**recipe(DOCUMENTS)).loss, expected)
    assert ck.check(recipe, logits_of(llama()), DOCUMENTS, like=LIKE) < 1e-4


def test_flash_attention_needs_cu_seq_lens_for_several_rows(flash_llama):
    assert ck.check(ck.CausalLM(0, backend="torch"), logits_of(flash_llama), DOCUMENTS, like=LIKE) < 1e-4
    with pytest.raises(ck.CollateError, match="pass cu_seq_lens=True"):
        ck.check(ck.CausalLM(0, pack=20, backend="torch"), logits_of(flash_llama), DOCUMENTS, like=LIKE)


def test_check_names_the_mistakes_of_real_models_and_its_advice_mends_them():
    config = hf.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=2)
    gpt, packed = frozen(hf.GPT2LMHeadModel, config), ck.CausalLM(0, pack=20, backend="torch")
    bert = frozen(hf.BertModel, hf.BertConfig(vocab_size=50, **TEXT))

    def with_ones(batch):
        return logits_of(llama())(batch | {"attention_mask": torch.ones_like(batch["input_ids"])})

    for recipe, model, hint in [
        (ck.CausalLM(0, side="left", backend="torch"), logits_of(gpt), r"CausalLM\(position_ids=True\)"),
        (packed, with_ones, "all-ones"),
        (packed, lambda batch: {"logits": llama()(**batch, use_cache=True).logits}, "use_cache=True"),
        (ck.CausalLM(0, backend="torch"), lambda batch: {"logits": bert(batch["input_ids"])[0]}, "mask is ignored"),
    ]:
        with pytest.raises(ck.CollateError, match=hint):
            ck.check(recipe, model, DOCUMENTS, like=LIKE)
    mended = ck.CausalLM(0, side="left", position_ids=True, backend="torch")
    with pytest.raises(ck.CollateError, match="dropout"):
        ck.check(mended, logits_of(gpt.train()), DOCUMENTS, like=LIKE)
    assert ck.check(mended, logits_of(gpt.eval()), DOCUMENTS, like=LIKE) < 1e-4
