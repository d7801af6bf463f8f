"""Real tokens a second while a small Llama trains, for each way to batch the same corpus."""

import time
from itertools import chain

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import collatekit as ck

from .harness import Result
from .workloads import RNG, document_lengths

LENGTH, ROWS, VOCABULARY, STEPS = 2048, 8, 2048, 24


def ways(lengths):
    """Each way's recipe, and the documents of each of its batches in one epoch."""
    by_count = RNG.permutation(len(lengths)).reshape(-1, ROWS).tolist()
    rows = list(ck.plan_packs(lengths, LENGTH))
    groups = RNG.permutation(len(rows))[: len(rows) // ROWS * ROWS].reshape(-1, ROWS)
    packed = [list(chain.from_iterable(rows[at] for at in group)) for group in groups]
    return {
        "fixed padding": (ck.CausalLM(0, length=LENGTH, backend="torch"), by_count),
        "padding by batch": (ck.CausalLM(0, backend="torch"), by_count),
        "token batches": (ck.CausalLM(0, backend="torch"), list(ck.TokenBatchSampler(lengths, ROWS * LENGTH))),
        "packing": (ck.CausalLM(0, pack=LENGTH, backend="torch"), packed),
    }


def typical(batches, lengths):
    """One more than `STEPS`, spread evenly over the batches as ranked by their longest document."""
    ranked = sorted(batches, key=lambda batch: lengths[batch].max())
    return [batches[0], *(ranked[int((step + 0.5) / STEPS * len(ranked))] for step in range(STEPS))]


def train():
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, use_cache=False, **sizes))
    optimizer, lengths = torch.optim.AdamW(model.parameters()), document_lengths(50_000)
    plans = {name: (recipe, typical(batches, lengths)) for name, (recipe, batches) in ways(lengths).items()}
    tokens, seconds, collating = dict.fromkeys(plans, 0), dict.fromkeys(plans, 0.0), dict.fromkeys(plans, 0.0)
    for step in range(1 + STEPS):
        for name, (recipe, batches) in plans.items():
            documents = [RNG.integers(1, VOCABULARY, length) for length in lengths[batches[step]]]
            start = time.perf_counter()
            batch = recipe(documents)
            collated = time.perf_counter()
            inputs = {key: batch[key] for key in batch if key not in ("segment_ids", "sample_index")}
            model(**inputs).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if step:  # the first warms up
                tokens[name] += sum(map(len, documents))
                seconds[name] += time.perf_counter() - start
                collating[name] += collated - start
    rates = {name: round(tokens[name] / seconds[name]) for name in plans}
    share = max(100 * collating[name] / seconds[name] for name in plans)
    gain = max(rates.values()) / rates["fixed padding"]
    return Result("real tokens a second, best/fixed", gain, 1, gain > 1, rates | {"most % spent collating": share})


def cases():
    yield train
