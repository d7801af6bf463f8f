"""Packing and token batches: speed, and how much of a batch is real."""

import datasets
import grain
import numpy as np
from trl import pack_dataset

import collatekit as ck

from .harness import Case, Result
from .workloads import RNG, document_lengths

LENGTH = 2048


def cases():
    datasets.disable_progress_bars()
    lengths = document_lengths(20_000)
    documents = [{"input_ids": RNG.integers(1, 50_000, length, np.int32)} for length in lengths]
    table = datasets.Dataset.from_list(documents)
    pack, fills = ck.Pack(LENGTH), {}
    tokens = np.sort(np.concatenate([document["input_ids"] for document in documents]))

    def check(peer, rows_of):
        def same_tokens_at_no_worse_fill(ours, theirs):
            rows = rows_of(theirs)
            for found in (ours["input_ids"].ravel(), np.concatenate(rows)):
                np.testing.assert_array_equal(np.sort(found[found > 0]), tokens)
            assert len(ours["input_ids"]) <= len(rows)
            fills.update({"Pack": len(ours["input_ids"]), peer: len(rows)})

        return same_tokens_at_no_worse_fill

    def trl(_):
        return pack_dataset(table, LENGTH)

    def first_fit(_):
        source = grain.MapDataset.source(documents).to_iter_dataset(grain.ReadOptions(0, 0))
        return list(
            grain.experimental.FirstFitPackIterDataset(
                source, length_struct={"input_ids": LENGTH}, num_packing_bins=128
            )
        )

    trl_check = check("TRL", lambda packed: list(packed.with_format("numpy")[:]["input_ids"]))
    yield Case("Pack, against TRL", 1.5, [documents], pack, {"pack_dataset": trl}, trl_check)
    grain_check = check("Grain", lambda rows: [row["input_ids"] for row in rows])
    yield Case("Pack, against Grain", 5, [documents], pack, {"first fit, 128 bins": first_fit}, grain_check)
    shares = {name: 100 * len(tokens) / (rows * LENGTH) for name, rows in fills.items()}
    yield Result("Pack, % filled", shares.pop("Pack"), max(shares.values()), True, shares)

    million = document_lengths(1_000_000)

    def holds_all(plan, _):
        assert np.array_equal(np.sort(np.concatenate(list(plan))), np.arange(len(million)))

    sort = {"one stable argsort": lambda lengths: np.argsort(lengths, kind="stable")}
    yield Case("plan_packs, a million", 0.1, [million], lambda each: ck.plan_packs(each, LENGTH), sort, holds_all)
    fill = 100 * million.sum() / (len(ck.plan_packs(million, LENGTH)) * LENGTH)
    yield Result("plan_packs, % filled", fill, 99.9, fill >= 99.9)

    lengths = document_lengths(50_000)
    sampler = ck.TokenBatchSampler(lengths, 16_384)
    first = list(sampler)
    sampler.set_epoch(1)
    repeated = len(set(map(frozenset, first)) & set(map(frozenset, sampler)))
    shuffled = lengths[RNG.permutation(len(lengths))]
    real = 100 * lengths.sum() / sum(len(batch) * lengths[batch].max() for batch in first)
    others = {
        "batches repeated next epoch": repeated,
        "fixed padding": 100 * lengths.mean() / LENGTH,
        "padding by batch of 8": 100 * lengths.mean() / shuffled.reshape(-1, 8).max(axis=1).mean(),
        "packing": 100 * lengths.sum() / (len(ck.plan_packs(lengths, LENGTH)) * LENGTH),
    }
    yield Result("TokenBatchSampler, % real", real, 97, real > 97 and repeated < len(first) / 10, others)
