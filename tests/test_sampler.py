"""TokenBatchSampler."""

import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import collatekit as ck

LENGTHS = np.random.default_rng(0).integers(1, 100, 500)


@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=80),
    st.integers(1, 5),
    st.sampled_from([{}, {"multiple_of": 8}, {"buckets": [4, 20, 32]}]),
    st.sampled_from([{}, {"shuffle": False}, {"max_rows": 3}]),
    st.integers(0, 3),
)
def test_an_epoch_across_the_ranks(lengths, world, width, options, epoch):
    try:
        ranks = [
            ck.TokenBatchSampler(lengths, 64, rank=rank, world_size=world, **width, **options) for rank in range(world)
        ]
    except ck.CollateError as error:
        fewest = len(ck.TokenBatchSampler(lengths, 64, **width, **options))
        assert "too few" in str(error) and -(-fewest // world) * world > len(lengths)
        return
    for sampler in ranks:
        sampler.set_epoch(epoch)
    batches = [batch for sampler in ranks for batch in sampler]
    assert {len(list(sampler)) for sampler in ranks} == {len(ranks[0])}
    assert sorted(at for batch in batches for at in batch) == list(range(len(lengths)))
    for batch in batches:
        assert ck.pad([[1] * lengths[at] for at in batch], **width).values.size <= 64
        assert len(batch) <= options.get("max_rows", 64)


def test_epochs_differ_even_where_no_lengths_are_equal():
    sampler = ck.TokenBatchSampler(np.arange(10_000, 12_000), 100_000)
    first = list(sampler)
    assert list(sampler) == first
    sampler.set_epoch(1)
    assert len(set(map(frozenset, first)) & set(map(frozenset, sampler))) < len(first) / 10


@pytest.mark.parametrize("stop", [0, 3, 1000])
def test_it_resumes(stop):
    sampler = ck.TokenBatchSampler(LENGTHS, 400, seed=3)
    sampler.set_epoch(2)
    epoch = list(sampler)
    taken = list(itertools.islice(sampler, stop))
    resumed = ck.TokenBatchSampler(LENGTHS.tolist(), 400, seed=3)
    resumed.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
    resumed.set_epoch(2)
    iter(resumed)  # a loader makes iterators that it never reads
    assert taken + list(resumed) == epoch == list(resumed)
    assert taken + list(pickle.loads(pickle.dumps(sampler))) == epoch


@pytest.mark.parametrize(
    ("lengths", "options", "change", "message"),
    [
        (LENGTHS[::-1], {}, {}, "other lengths"),
        (LENGTHS, {"seed": 1}, {}, "seed=0"),
        (LENGTHS, {"world_size": 2}, {}, "world_size=1"),
        (LENGTHS, {}, {"format": 99}, "Upgrade"),
        (LENGTHS, {}, {"kind": "x"}, "not the state"),
    ],
)
def test_another_state_is_refused(lengths, options, change, message):
    with pytest.raises(ck.CollateError, match=message):
        ck.TokenBatchSampler(lengths, 400, **options).load_state_dict(
            ck.TokenBatchSampler(LENGTHS, 400).state_dict() | change
        )


def test_the_budget_counts_the_padded_width(lib):
    with pytest.raises(ck.CollateError, match="sample 1: length 9, but the greatest width within max_tokens is 8"):
        ck.TokenBatchSampler(lib([1, 9]), 10, multiple_of=8)
