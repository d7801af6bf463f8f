"""T5's span corruption as an `edit`: each batch hides new spans, and the real t5-small fills them in."""

import numpy as np
import torch
import transformers

import collatekit as ck

tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
SENTINELS = tokenizer.convert_tokens_to_ids([f"<extra_id_{at}>" for at in range(100)])
texts = [
    "The train left the station early in the morning, and by the time the sun came up we had crossed the river and "
    "could see the mountains in the distance.",
    "Heat the oil in a large pan over a medium heat, add the onions and the garlic, and cook for five minutes until "
    "they are soft. Season with salt and pepper, and serve with fresh bread.",
    "If you have any questions about your order, please do not hesitate to contact us by phone or by email, and we "
    "will get back to you as soon as possible.",
    "The university was founded at the end of the nineteenth century, and it is now one of the largest in the country, "
    "with more than thirty thousand students from all over the world.",
]


def cut(total, parts, rng):
    """`parts` positive lengths that sum to `total`."""
    return np.diff([0, *np.sort(rng.choice(total - 1, parts - 1, replace=False)) + 1, total])


def corrupt(text, rng):
    """Hide 15% of the tokens, in spans of 3 on average. A sentinel stands for each span, and leads it in the labels."""
    ids = tokenizer.encode(text, add_special_tokens=False)
    hidden = max(1, round(0.15 * len(ids)))
    spans = max(1, round(hidden / 3))
    inputs, labels, start = [], [], 0
    for at, (kept, gone) in enumerate(zip(cut(len(ids) - hidden, spans, rng), cut(hidden, spans, rng), strict=True)):
        inputs += [*ids[start : start + kept], SENTINELS[at]]
        labels += [SENTINELS[at], *ids[start + kept : start + kept + gone]]
        start += kept + gone
    return {"input_ids": [*inputs, tokenizer.eos_token_id], "labels": [*labels, tokenizer.eos_token_id]}


recipe = ck.Seq2Seq(tokenizer.pad_token_id, edit=corrupt, seed=0, backend="torch")
batch = recipe(texts * 4)
assert recipe(texts * 4)["labels"].tolist() != batch["labels"].tolist()  # the next batch has other spans
sample = recipe.unbatch(batch)[0]
print(tokenizer.decode(sample["input_ids"]), tokenizer.decode(sample["labels"]), sep="\n")

with torch.no_grad():
    loss = model(**batch).loss
    shuffled = model(**batch | {"labels": batch["labels"].roll(1, 0)}).loss
print(f"loss {loss:.2f}, and {shuffled:.2f} with another text's targets")
assert loss < shuffled / 2
