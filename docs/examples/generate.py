"""Batched generation with DistilGPT-2. Each prompt gets its new text, without padding."""

from transformers import AutoModelForCausalLM, AutoTokenizer

import collatekit as ck

NAME = "distilbert/distilgpt2"
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME).eval()
end = tokenizer.eos_token_id
collator = ck.Collator(
    {"input_ids": ck.Pad(end, side="left", mask="attention_mask", mask_dtype="int64")},
    edit=lambda prompt, rng: {"input_ids": tokenizer.encode(prompt)},
    backend="torch",
)
stops = [end, *tokenizer.encode(".")]


def generate(batch):
    return model.generate(**batch, max_new_tokens=12, do_sample=False, eos_token_id=stops, pad_token_id=end)


prompts = ["The capital of France is", "Once upon a time, in a small village, there was", "I like"]
texts = collator.map(generate, prompts, like=ck.Generated("input_ids", eos_id=stops), max_padding=None)
for prompt, tokens in zip(prompts, texts, strict=True):
    alone = tokenizer(prompt, return_tensors="pt")
    assert tokens.equal(generate(alone)[0, alone["input_ids"].shape[1] :])
    print(f"{prompt} |{tokenizer.decode(tokens)!r}")
