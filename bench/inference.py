"""`map` beside the loops that people write for inference."""

import itertools
import subprocess
import sys
from functools import cache

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import collatekit as ck

from .harness import Case, Result, host

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = "the of a model reads each long text and gives one vector for it which search can compare with others"
TOKENS = ck.Collator({"input_ids": ck.Pad(mask="attention_mask")})


def texts():
    rng = np.random.default_rng(0)
    return [[" ".join(rng.choice(WORDS.split(), int(n))) for n in rng.lognormal(3.5, 0.8, 500).clip(1, 250)]]


@cache
def models():
    from sentence_transformers import SentenceTransformer
    from transformers import AutoModel, AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL).eval(), SentenceTransformer(MODEL)


@torch.inference_mode()
def embed(batch):
    mask = batch["attention_mask"][..., None]
    return torch.nn.functional.normalize((models()[1](**batch).last_hidden_state * mask).sum(1) / mask.sum(1))


def by_map(given):
    tokenizer = models()[0]
    rules = {"input_ids": ck.Pad(tokenizer.pad_token_id, mask="attention_mask"), "token_type_ids": ck.Drop()}
    collator = ck.Collator(rules, edit=lambda text, rng: tokenizer(text, truncation=True), backend="torch")
    return list(collator.map(embed, given))


def one_by_one(given):
    return [embed(models()[0](text, truncation=True, return_tensors="pt"))[0] for text in given]


def close(ours, theirs):
    np.testing.assert_allclose([host(each) for each in ours], [host(each) for each in theirs], atol=1e-5)


def token_rows(make):
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(4.5, 0.8, 20_000).clip(1, 512).astype(int)
    return [[{"input_ids": make(rng.integers(1, 30_000, length))} for length in lengths]]


def nothing(batch):
    return batch["input_ids"]


def by_hand(samples):
    rows = [sample["input_ids"] for sample in samples]
    lengths = [row.shape[0] for row in rows]
    order, results = sorted(range(len(rows)), key=lengths.__getitem__), [None] * len(rows)
    for start in range(0, len(order), 32):
        chosen = order[start : start + 32]
        ids = pad_sequence([rows[at] for at in chosen], batch_first=True)
        mask = torch.arange(ids.shape[1]) < torch.tensor([lengths[at] for at in chosen])[:, None]
        outputs = nothing({"input_ids": ids, "attention_mask": mask})
        for row, at in enumerate(chosen):
            results[at] = outputs[row, : lengths[at]].clone()
    return results


def each_alone(samples):
    return [nothing(TOKENS([sample]))[0] for sample in samples]


def peak_after(count):
    """The peak of a new process's resident memory in MiB, after it has mapped so many samples."""
    script = f"from bench.inference import map_endless; print(map_endless({count}))"
    return float(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)


def map_endless(count):
    import resource

    source = itertools.cycle(token_rows(np.asarray)[0])
    for _ in itertools.islice(TOKENS.map(nothing, source, like="input_ids"), count):
        pass
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def flat_memory():
    small, large = peak_after(100_000), peak_after(10_000_000)
    return Result("map: memory, 10M over 0.1M", large / small, 1.02, large / small <= 1.02, {"peak_mib": large})


flat_memory.name = "map: memory"


def cases():
    def ours(samples):
        return list(TOKENS.map(nothing, samples, like="input_ids"))

    encode = {"encode": lambda given: models()[2].encode(given)}
    yield Case("map: MiniLM", 1.1, texts, by_map, encode, close, least_rounds=5)
    yield Case("map: MiniLM, one by one", 1.5, texts, by_map, {"one by one": one_by_one}, close, least_rounds=3)
    yield Case("map: no model", 1.5, lambda: token_rows(torch.from_numpy), ours, {"by hand": by_hand})
    yield Case("map: no model, one by one", 1, lambda: token_rows(np.asarray), ours, {"one by one": each_alone})
    yield flat_memory
