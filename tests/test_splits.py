"""`plan_splits`."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import collatekit as ck

lengths = st.lists(st.integers(0, 30), min_size=1, max_size=24)


def heaviest_by_greedy(sizes, parts):
    sums = [0] * parts
    for size in sorted(sizes, reverse=True):
        sums[sums.index(min(sums))] += size
    return max(sums)


def sums_of(groups, sizes):
    assert all(groups) and sorted(row for group in groups for row in group) == list(range(len(sizes)))
    return [sum(sizes[row] for row in group) for group in groups]


@given(lengths, st.integers(1, 8), st.booleans())
def test_parts_are_balanced(sizes, parts, even):
    assume(parts <= len(sizes) and not (even and len(sizes) % parts))
    groups = ck.plan_splits(sizes, parts, even=even)
    assert len(groups) == parts and groups == ck.plan_splits(tuple(sizes), parts, even=even)
    heaviest = max(sums_of(groups, sizes))
    assert len(set(map(len, groups))) == 1 if even else heaviest <= heaviest_by_greedy(sizes, parts)


@given(lengths, st.integers(30, 70), st.integers(1, 3), st.booleans())
def test_the_fewest_parts_within_a_budget(sizes, budget, step, even):
    counts = [count for count in range(step, len(sizes) + 1, step) if heaviest_by_greedy(sizes, count) <= budget]
    assume(len(sizes) % step == 0 if even else counts)
    groups = ck.plan_splits(sizes, max_tokens=budget, multiple_of=step, even=even)
    heaviest = max(sums_of(groups, sizes))
    assert heaviest <= budget and len(groups) % step == 0
    if even:
        assert len(set(map(len, groups))) == 1
    else:
        assert len(groups) <= counts[0] and heaviest <= heaviest_by_greedy(sizes, len(groups))


def test_it_fits_what_greedy_does_not():
    assert ck.plan_splits([3, 3, 2, 2, 2], max_tokens=6) == [[0, 1], [2, 3, 4]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"parts": 2, "max_tokens": 9}, "exactly one"),
        ({"parts": 4}, "3 rows cannot fill 4 parts"),
        ({"parts": 2, "even": True}, "do not split evenly"),
        ({"parts": 3, "multiple_of": 2}, "no multiple"),
        ({"max_tokens": 4}, "sample 1: length 5, but max_tokens is 4"),
        ({"max_tokens": 5, "multiple_of": 2}, "cannot fill a multiple of 2"),
    ],
)
def test_what_cannot_be_planned(arguments, message):
    with pytest.raises(ck.CollateError, match=message):
        ck.plan_splits([3, 5, 4], **arguments)
