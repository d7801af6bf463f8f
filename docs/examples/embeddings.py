"""Sentence embeddings with all-MiniLM-L6-v2: texts in, and each one's vector back in order."""

import torch
from transformers import AutoModel, AutoTokenizer

import collatekit as ck

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME).eval()
collator = ck.Collator(
    {"input_ids": ck.Pad(tokenizer.pad_token_id, mask="attention_mask"), "token_type_ids": ck.Drop()},
    edit=lambda text, rng: tokenizer(text, truncation=True),
    backend="torch",
)


@torch.inference_mode()
def embed(batch):
    mask = batch["attention_mask"][..., None]
    return torch.nn.functional.normalize((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))


texts = ["How do I bake bread?", "The train leaves at nine.", "Knead the dough, let it rise, and put it in a hot oven."]
question, *others = collator.map(embed, texts)

alone = embed(tokenizer(texts[0], return_tensors="pt"))[0]
assert torch.allclose(question, alone, atol=1e-5) and question @ others[1] > question @ others[0]
print(*(f"{question @ vector:.2f}  {text}" for text, vector in zip(texts[1:], others, strict=True)), sep="\n")
