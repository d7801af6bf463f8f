"""`groups`, `group` and `max_padding`. The contract that they share with all streams is in test_streams.py."""

import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import collatekit as ck
from tests.examples import ROOT
from tests.test_streams import Kind, documents, resumed

LENGTHS = np.random.default_rng(0).integers(1, 100, 500)
LABELS = [f"task {at % 3}" for at in range(500)]


def padding(sizes):
    return 1 - np.sum(sizes) / (len(sizes) * np.max(sizes))


def by_sampler(lengths, budget, rank=0, world_size=1, **options):
    return list(ck.TokenBatchSampler(lengths, budget, rank=rank, world_size=world_size, **options))


def by_stream(lengths, budget, groups=None, **options):
    group = None if groups is None else groups.__getitem__
    return list(ck.batch_by_budget(range(len(lengths)), lengths.__getitem__, budget, group=group, **options))


ways = pytest.mark.parametrize("way", [by_sampler, by_stream])


@ways
def test_the_cap_is_on_the_share_of_the_whole_batch(way):
    assert sorted(map(len, way([500] + [5] * 31, 16384, max_padding=0.1))) == [1, 31]
    assert len(way([10] * 9 + [5], 16384, max_padding=0.1)) == 1
    assert sorted(map(sorted, way([1000, 1001, 1000], 16384, max_padding=0))) == [[0, 2], [1]]


@ways
def test_batches_that_are_cut_for_the_ranks_stay_within_the_cap(way):
    @given(
        st.lists(st.sampled_from([1000, 990, 980, 900, 500, 300]), min_size=1, max_size=40),
        st.sampled_from([0, 0.01, 0.1, 0.3]),
        st.integers(1, 6),
    )
    def contract(lengths, cap, world):
        try:
            runs = [way(lengths, 20_000, max_padding=cap, rank=rank, world_size=world) for rank in range(world)]
        except ck.CollateError as error:
            assert "too few" in str(error)
            assume(False)
        batches = list(itertools.chain(*runs))
        assert len(set(map(len, runs))) == 1
        assert sorted(itertools.chain(*batches)) == list(range(len(lengths)))
        assert max(padding([lengths[at] for at in batch]) for batch in batches) <= cap + 1e-9

    contract()


@ways
def test_a_loose_cap_and_large_groups_cost_few_batches(way):
    lengths = np.random.default_rng(0).lognormal(4, 0.7, 5000).astype(int).clip(1, 500).tolist()
    plain = len(way(lengths, 2000))
    assert len(way(lengths, 2000, max_padding=0.1)) < 1.1 * plain
    assert len(way(lengths, 2000, groups=[at % 2 for at in range(5000)])) < 1.1 * plain


def test_epochs_differ_under_a_cap_and_an_epoch_ends_on_other_ranks():
    lengths = np.arange(10_000, 12_000)
    sampler = ck.TokenBatchSampler(lengths, 10**6, max_padding=0.005)
    first = list(sampler)
    sampler.set_epoch(1)
    assert len(set(map(frozenset, first)) & set(map(frozenset, sampler))) < len(first) / 2
    seen = list(itertools.islice(sampler, 3))
    for rank in range(7):
        other = ck.TokenBatchSampler(lengths, 10**6, max_padding=0.005, rank=rank, world_size=7)
        other.load_state_dict(sampler.state_dict())
        seen += other
    assert sorted(itertools.chain(*seen)) == list(range(2000))
    assert max(padding(lengths[batch]) for batch in first + seen) <= 0.005


def test_unshuffled_groups_come_longest_first():
    batches = by_sampler(LENGTHS, 400, groups=LABELS, shuffle=False)
    longest = [LENGTHS[batch].max() for batch in batches]
    assert longest == sorted(longest, reverse=True)


def test_each_part_of_a_size_is_capped_and_no_buffer_keeps_the_order():
    pairs = np.random.default_rng(0).integers(10, 50, (3000, 2))
    batches = list(ck.batch_by_budget(pairs, tuple, (400, 400), collate=np.array, max_padding=0.1))
    assert max(padding(part) for batch in batches for part in batch.T) <= 0.1 + 1e-9
    assert sum(map(len, batches)) == 3000 and len(batches) < 400
    ranks = [by_stream(LENGTHS, 400, LABELS[::-1], buffer=0, max_padding=0.3, rank=at, world_size=2) for at in (0, 1)]
    assert list(itertools.chain(*itertools.chain(*zip(*ranks, strict=True)))) == list(range(500))


def test_a_rare_label_or_size_does_not_wait_for_ever():
    source = itertools.chain([7], itertools.repeat(2))
    assert [7] in itertools.islice(ck.batch_by_budget(source, int, 40, buffer=100, seed=0, max_padding=0), 50)
    source = itertools.chain(["b"], itertools.repeat("a"))
    assert ["b"] in itertools.islice(ck.batch_by_budget(source, len, 9, buffer=100, seed=0, group=str), 50)


@ways
def test_labels_compare_by_value_in_any_library(lib, way):
    expected = way([1] * 6, 9, groups=[0, 1, 0, 1, 1, 2])
    assert sorted(map(sorted, expected)) == [[0, 2], [1, 3, 4], [5]]
    assert way([1] * 6, 9, groups=lib([0, 1, 0, 1, 1, 2])) == expected
    assert way([1] * 6, 9, groups=lib.each([3, 4], [4, 3], [3, 4], [4, 3], [4, 3], [3, 3])) == expected
    assert way([1] * 6, 9, groups=np.array(list("ababbc"))) == expected
    assert way([1] * 6, 9, groups=[None, (1, "x"), None, [1, "x"], (1, "x"), 0.5]) == expected


@ways
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [0, float("nan")]}, "sample 1: its group is nan"),
        ({"groups": [0, {}]}, "sample 1: its group is {}"),
        *[({"max_padding": cap}, "a share from 0 to 1") for cap in (10, -0.1, True, "0.1", float("nan"))],
    ],
)
def test_bad_labels_and_caps(way, options, message):
    with pytest.raises(ck.CollateError, match=message):
        way([1, 1], 9, **options)


def test_options_that_do_not_fit():
    with pytest.raises(ck.CollateError, match="3 labels, but there are 2 lengths"):
        by_sampler([1, 1], 9, groups=[0, 1, 2])
    with pytest.raises(ck.CollateError, match="a label for each sample"):
        by_sampler([1, 1], 9, groups=len)
    with pytest.raises(ck.CollateError, match="group must be a function"):
        ck.batch_by_budget([1, 1], int, 9, group=[0, 1])
    with pytest.raises(ck.CollateError, match="no padding to cap"):
        by_stream([1, 1], 9, padded=False, max_padding=0.1)


def test_a_state_fits_only_the_same_groups_and_cap():
    sampler = ck.TokenBatchSampler(LENGTHS, 400, groups=LABELS, max_padding=0.1)
    taken = list(itertools.islice(sampler, 5))
    assert taken + list(pickle.loads(pickle.dumps(sampler))) == by_sampler(LENGTHS, 400, groups=LABELS, max_padding=0.1)
    for options, message in [
        ({"max_padding": 0.1}, "other groups"),
        ({"max_padding": 0.1, "groups": sorted(LABELS)}, "other groups"),
        ({"groups": LABELS}, "max_padding=0.1, but now it is None"),
    ]:
        with pytest.raises(ck.CollateError, match=message):
            ck.TokenBatchSampler(LENGTHS, 400, **options).load_state_dict(sampler.state_dict())
    stream = ck.batch_by_budget(range(500), bool, 9, group=LABELS.__getitem__, buffer=9)
    next(stream)
    for group, message in [(None, "group=True"), (sorted(LABELS).__getitem__, "not those that the stream had taken")]:
        with pytest.raises(ck.CollateError, match=message):
            ck.batch_by_budget(range(500), bool, 9, group=group, buffer=9).load_state_dict(stream.state_dict())


def test_without_them_a_state_is_that_of_the_last_release():
    saved = json.loads((ROOT / "tests" / "fixtures" / "format2_streams.json").read_text())
    for name, options, state, _ in saved["streams"]:
        stream = Kind(name, **options).make(documents(saved["lengths"]), rank=1, world_size=2)
        stream.load_state_dict(state)
        assert stream.state_dict()["settings"] == state["settings"] and stream.state_dict()["format"] == 2
    state = json.loads((ROOT / "tests" / "fixtures" / "format2.json").read_text())["state"]
    assert ck.TokenBatchSampler([1], 1).state_dict()["settings"].keys() == state["settings"].keys()


def test_states_of_format_3_with_groups_resume():
    saved = json.loads((ROOT / "tests" / "fixtures" / "format3_groups.json").read_text())
    samples = documents(saved["lengths"])
    for name, options, state, rest in saved["runs"]:
        kind = Kind(name, **options)
        stream = kind.make(samples, rank=1, world_size=2)
        stream.load_state_dict(state)
        stream = resumed(kind, samples, stream, rank=1, world_size=2)
        assert state["format"] == 3 and [kind.tokens(batch, samples) for batch in stream] == rest
