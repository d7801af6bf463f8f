"""Packing and token batches: speed, and how much of a batch is real."""

from functools import cache, partial

import datasets
import grain
import numpy as np
from trl import pack_dataset

import collatekit as ck

from .harness import Case, Result
from .workloads import RNG, document_lengths

LENGTH = 2048
PACK = ck.Pack(LENGTH)


@cache
def documents():
    return [{"input_ids": RNG.integers(1, 50_000, length, np.int32)} for length in document_lengths(20_000)]


@cache
def table():
    """TRL's input, built before the timing starts."""
    datasets.disable_progress_bars()
    return datasets.Dataset.from_list(documents())


def trl(_):
    return pack_dataset(table(), LENGTH)


def first_fit(samples):
    source = grain.MapDataset.source(samples).to_iter_dataset(grain.ReadOptions(0, 0))
    packer = grain.experimental.FirstFitPackIterDataset
    return list(packer(source, length_struct={"input_ids": LENGTH}, num_packing_bins=128))


def rows_of(packed):
    return [np.asarray(row["input_ids"]) for row in packed]


def same_tokens_at_no_worse_fill(ours, theirs):
    tokens = np.sort(np.concatenate(rows_of(documents())))
    for found in (ours["input_ids"].ravel(), np.concatenate(rows_of(theirs))):
        np.testing.assert_array_equal(np.sort(found[found > 0]), tokens)
    assert len(ours["input_ids"]) <= len(theirs)


def filled(lengths, rows):
    return 100 * int(np.sum(lengths)) / (len(rows) * LENGTH)


def pack_fill():
    lengths = list(map(len, rows_of(documents())))
    ours, theirs = filled(lengths, PACK(documents())["input_ids"]), filled(lengths, trl(None))
    return Result("Pack, % filled", ours, theirs, ours >= theirs, {"Grain": filled(lengths, first_fit(documents()))})


def holds_all(plan, order):
    np.testing.assert_array_equal(np.sort(np.concatenate(list(plan))), np.sort(order))


def plan_fill():
    lengths = document_lengths(1_000_000)
    fill = filled(lengths, ck.plan_packs(lengths, LENGTH))
    return Result("plan_packs, % filled", fill, 99.9, fill >= 99.9)


def token_batches():
    lengths = document_lengths(50_000)
    sampler = ck.TokenBatchSampler(lengths, 16_384)
    first = list(sampler)
    sampler.set_epoch(1)
    repeated = 100 * len(set(map(frozenset, first)) & set(map(frozenset, sampler))) / len(first)
    real = 100 * lengths.sum() / sum(len(batch) * lengths[batch].max() for batch in first)
    others = {
        "% of batches again next epoch": repeated,
        "fixed padding": 100 * lengths.mean() / LENGTH,
        "padding by batch of 8": 100 * lengths.mean() / lengths.reshape(-1, 8).max(axis=1).mean(),
        "packing": filled(lengths, ck.plan_packs(lengths, LENGTH)),
    }
    return Result("TokenBatchSampler, % real", real, 97, real > 97 and repeated < 10, others)


def cases():
    case = partial(Case, inputs=lambda: [documents()], ours=PACK, check=same_tokens_at_no_worse_fill)
    yield case("Pack, against TRL", 3, peers={"pack_dataset": trl}, peak=True)
    yield case("Pack, against Grain", 5, peers={"first fit, 128 bins": first_fit})
    yield pack_fill
    plan, sort = partial(ck.plan_packs, capacity=LENGTH), {"one stable argsort": partial(np.argsort, kind="stable")}
    yield Case("plan_packs, a million", 0.1, lambda: [document_lengths(1_000_000)], plan, sort, holds_all)
    yield plan_fill
    yield token_batches
