"""TokenBatchSampler."""

import copy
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
        (LENGTHS, {}, {"earlier": [[0, 1]]}, "damaged"),
        (LENGTHS, {}, {"earlier": [3]}, "damaged"),
        (LENGTHS, {}, {"begun": -1}, "damaged"),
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


def ranks_of(world, state=None, **options):
    found = [ck.TokenBatchSampler(LENGTHS, 400, rank=rank, world_size=world, **options) for rank in range(world)]
    for sampler in found if state else ():
        sampler.load_state_dict(json.loads(json.dumps(state)))
    return found


def in_turn(samplers):
    return [batch for step in zip(*samplers, strict=True) for batch in step]


@pytest.mark.parametrize("stop", [0, 4, 6])
def test_no_rank_gives_all_ranks_batches_in_turn(stop):
    dealer = ck.TokenBatchSampler(LENGTHS, 400, rank=None, world_size=3)
    epoch = list(dealer)
    assert epoch == in_turn(ranks_of(3)) and len(dealer) == len(epoch)
    taken = list(itertools.islice(dealer, stop))
    assert taken + list(pickle.loads(pickle.dumps(dealer))) == epoch
    rest = in_turn(ranks_of(3, dealer.state_dict()))
    assert sorted(itertools.chain(*taken, *rest)) == list(range(500))


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 3)), max_size=4), st.integers(1, 5), st.booleans())
def test_an_epoch_ends_on_other_numbers_of_ranks(runs, last, shuffle):
    seen, state = [], None
    for world, steps in runs:
        samplers = ranks_of(world, state, shuffle=shuffle)
        seen += in_turn([itertools.islice(sampler, steps) for sampler in samplers])
        state = samplers[-1].state_dict()
    samplers = ranks_of(last, state, shuffle=shuffle)
    seen += in_turn(samplers)
    assert sorted(itertools.chain(*seen)) == list(range(500))
    assert all(len(batch) * LENGTHS[batch].max() <= 400 for batch in seen)
    assert in_turn(samplers) == in_turn(ranks_of(last, shuffle=shuffle))


def test_a_rest_that_is_too_small_for_the_ranks():
    sampler = ck.TokenBatchSampler([4] * 4, 4)
    next(iter(sampler))
    with pytest.raises(ck.CollateError, match="3 samples are too few"):
        ck.TokenBatchSampler([4] * 4, 4, world_size=2).load_state_dict(sampler.state_dict())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_gives_what_a_new_iteration_would(duplicate):
    sampler = ck.TokenBatchSampler(LENGTHS, 400)
    sampler.set_epoch(2)
    epoch = list(sampler)
    twin = duplicate(sampler)
    assert list(twin) == epoch
    twin.set_epoch(3)
    assert list(sampler) == epoch != list(twin)
