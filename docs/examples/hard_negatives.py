"""Fine-tuning a retriever: an `edit` draws hard negatives, and every passage of the batch gets a row of its own."""

import torch
import transformers

import collatekit as ck

tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
questions = [
    {
        "query": "What is the capital of Australia?",
        "answer": "Parliament sits in Canberra.",
        "negatives": ["Sydney is Australia's largest city.", "Vienna is the capital of Austria.", "Australia is dry."],
    },
    {
        "query": "Who wrote Frankenstein?",
        "answer": "Mary Shelley published the novel in 1818.",
        "negatives": ["Boris Karloff starred in Frankenstein."],
    },
    {
        "query": "When does water boil?",
        "answer": "At sea level it turns to steam at 100 degrees.",
        "negatives": ["Water freezes at 0 degrees.", "Boil the pasta in salted water.", "Kettles boil water."],
    },
    {
        "query": "Which planet is the largest?",
        "answer": "Jupiter is eleven times as wide as the Earth.",
        "negatives": ["Mercury is the smallest planet.", "Ganymede is the largest moon."],
    },
]


def draw(question, rng):
    """The answer first, and then up to two of the negatives."""
    passages = [question["answer"], *rng.permutation(question["negatives"])[:2].tolist()]
    return {"query": tokenizer.encode(question["query"]), "passages": tokenizer(passages)["input_ids"]}


pad = tokenizer.pad_token_id
rules = {"query": ck.Pad(pad, mask=True), "passages": ck.Pad(pad, mask=True, nested=True, flatten=True)}
collator = ck.Collator(rules, edit=draw, seed=0, backend="torch")


def embed(ids, mask):
    states = model(ids, attention_mask=mask).last_hidden_state
    return torch.nn.functional.normalize((states * mask[..., None]).sum(1))


def loss_of(batch):
    """Each query against all passages of the batch. The counts say where its own begin, and that is its answer."""
    scores = embed(batch["query"], batch["query_mask"]) @ embed(batch["passages"], batch["passages_mask"]).T
    counts = batch["passages_counts"]
    return torch.nn.functional.cross_entropy(20 * scores, counts.cumsum(0) - counts)


fixed = collator(questions, seed=1)  # one draw, to measure before and after
assert fixed["passages_counts"].tolist() == [3, 2, 3, 3] and len(fixed["passages"]) == 11
before = loss_of(fixed).item()
optimizer = torch.optim.AdamW(model.parameters(), 2e-5)
for _ in range(3):
    optimizer.zero_grad()
    loss_of(collator(questions)).backward()
    optimizer.step()
after = loss_of(fixed).item()
print(f"loss {before:.2f} before, and {after:.2f} after")
assert after < before / 2
