"""The user's code in a collator, and Concat's other layouts, each beside the function that one would write."""

from functools import partial
from itertools import accumulate

import numpy as np
import torch

import collatekit as ck

from . import by_hand, everyday, loader, workloads
from .by_hand import floats, sizes
from .harness import Case, Cliff, same
from .workloads import RNG, batches


def next_task(sample, rng):
    sample["task"] += 1
    return sample


def with_count(batch):
    return {**batch, "count": len(batch["task"])}


def all_three():
    def peer(samples):
        batch = everyday.with_pad_sequence([next_task(dict(sample), RNG) for sample in samples])
        batch["ids"] = batch.pop("input_ids")
        return with_count(batch)

    ours = ck.Collator(everyday.RULES, edit=next_task, rename={"input_ids": "ids"}).then(with_count)
    return Case(
        "edit, rename and then", 2, batches(partial(workloads.examples, 32, torch.tensor), 16), ours, {"by hand": peer}
    )


def then_in_a_worker():
    collator = ck.Collator(backend="torch")
    plain, changed = (loader.epoch(collate, 300) for collate in (collator, collator.then(dict)))
    return Cliff("a worker's epoch with then", 1.1, lambda: [(loader.records(),) * 2], plain, changed, same, seconds=10)


def int32_offsets():
    def peer(samples):
        rows = [sample["ids"] for sample in samples]
        return {"ids": torch.cat(rows), "cu_seqlens": torch.tensor([0, *accumulate(map(len, rows))], dtype=torch.int32)}

    ours = ck.Collator({"ids": ck.Concat(offsets="cu_seqlens", index_dtype="int32")})
    return by_hand.case(
        "int32 offsets", lambda: [{"ids": torch.tensor(row)} for row in workloads.tokens(32)], ours, peer
    )


def index_column():
    def peer(samples):
        owners = torch.arange(len(samples), dtype=torch.float32).repeat_interleave(
            torch.tensor(list(map(len, samples)))
        )
        return torch.cat([owners[:, None], torch.cat(samples)], 1)

    def make():
        return [torch.tensor(floats(count, 4)) for count in sizes(1, 40)]

    return by_hand.case("an index column", make, ck.Collator(ck.Concat(index_column=True)), peer)


def counted_filler(nodes=1536, edges=4096, rows=40):
    def padded(parts, size, fill=0):
        joined = np.concatenate(parts)
        counts = np.zeros(rows, np.int64)
        counts[: len(parts) + 1] = [*map(len, parts), size - len(joined)]
        return np.concatenate([joined, np.full((size - len(joined), *joined.shape[1:]), fill, joined.dtype)]), counts

    def peer(graphs):
        starts = [0, *accumulate(len(graph["nodes"]) for graph in graphs)]
        shifted = [graph["senders"] + start for graph, start in zip(graphs, starts, strict=False)]
        values, n_node = padded([graph["nodes"] for graph in graphs], nodes)
        senders, n_edge = padded(shifted, edges, starts[-1])
        return {"nodes": values, "n_node": n_node, "senders": senders, "n_edge": n_edge}

    def make():
        return [{"nodes": floats(count, 16), "senders": RNG.integers(count, size=3 * count)} for count in sizes(5, 40)]

    rules = {
        "nodes": ck.Concat(length=nodes, lengths="n_node", count_filler=True),
        "senders": ck.Concat(length=edges, lengths="n_edge", count_filler=True, index_into="nodes"),
    }
    return by_hand.case("counted filler", make, ck.Collator(rules, rows=rows), peer)


def cases():
    return [all_three(), then_in_a_worker(), int32_offsets(), index_column(), counted_filler()]
