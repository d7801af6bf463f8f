"""Whole-word masking for BERT: an `edit` chooses the words, and `MaskedLM` scores all their pieces and no others."""

import torch
import transformers

import collatekit as ck

tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased")
model = transformers.AutoModelForMaskedLM.from_pretrained("distilbert/distilbert-base-uncased")
texts = [
    "The paleontologist unearthed a fossilized jawbone in the riverbed.",
    "Snowboarders and skateboarders wear kneepads, because falls are unavoidable.",
    "She microwaved the leftover lasagna and unloaded the dishwasher.",
    "Photosynthesis takes place in the chloroplasts of green plants.",
] * 16


def choose_words(text, rng):
    encoded = tokenizer(text)
    words = encoded.word_ids()  # None at [CLS] and [SEP]
    count = words[-2] + 1
    chosen = set(rng.choice(count, max(1, round(0.15 * count)), replace=False))
    return {"input_ids": encoded["input_ids"], "special_tokens_mask": [word not in chosen for word in words]}


ids = (tokenizer.pad_token_id, tokenizer.mask_token_id, len(tokenizer))
options = {"special_ids": tokenizer.all_special_ids, "seed": 0, "backend": "torch"}
batch = ck.MaskedLM(*ids, edit=choose_words, probability=1, **options)(texts)
print(tokenizer.decode(batch["input_ids"][0][batch["attention_mask"][0].bool()]))

for text, labels in zip(texts, batch["labels"], strict=True):
    words = tokenizer(text).word_ids()
    scored = (labels != -100).nonzero().flatten().tolist()
    chosen = {words[at] for at in scored}
    assert scored and scored == [at for at, word in enumerate(words) if word in chosen]

# A piece is easy to guess from the rest of its word, so whole words are the harder task.
pieces = ck.MaskedLM(*ids, **options)([tokenizer.encode(text) for text in texts])
with torch.no_grad():
    word_loss, piece_loss = model(**batch).loss, model(**pieces).loss
print(f"loss {word_loss:.2f} on whole words, and {piece_loss:.2f} on pieces")
assert word_loss > piece_loss
