"""What a collator was asked before shows in no result, error or warning of its operations."""

import collections
import dataclasses
import random
import warnings

import numpy as np
import pytest

import collatekit as ck
from tests.calls import Pair, Point, outcome

COLLATORS = [
    ck.Collator(),
    ck.Collator(ck.Keep()),
    ck.Collator({"a": ck.Pad(9, mask=True)}),
    ck.Collator({"a": ck.Pad(9, mask=True, lengths=True, side="left")}),
    ck.Collator({"a": ck.Pad(9)}),
    ck.Collator({"a": ck.Pad(9, mask=True)}, rows=3),
    ck.Collator((ck.Pad(9, mask=True), None)),
    ck.Collator(default=ck.Pad(mask=True)),
    ck.Collator(lists="transpose"),
]
LIKES = [None, None, None, {}, {"b": "a"}, {"b": "a"}, {"b": ck.Like("a", fill=0)}, {"b": ck.Like("a", axis=0)}]


def drawn_leaf(rng, rows, ids):
    kind = rng.choice(["same", "longer", "other", "floats", "vector", "scalar", "words", "arrays", "lists", "tuple"])
    return {
        "same": lambda: ids.copy(),
        "longer": lambda: np.concatenate([ids, ids[:, :1]], 1),
        "other": lambda: ids + 1,
        "floats": lambda: np.ones((rows, rng.randint(2, 4))),
        "vector": lambda: np.arange(rng.choice([rows, rows, 2])),
        "scalar": lambda: rng.choice([1, np.array(1), None, "word"]),
        "words": lambda: list("abc"[:rows]),
        "arrays": lambda: [np.ones((2, at + 1)) for at in range(rows)],
        "lists": lambda: [[at, at] for at in range(rows)],
        "tuple": lambda: rng.choice([tuple("abc"[:rows]), (ids, ids)]),
    }[kind]()


def drawn_batch(rng, form, side):
    """`form` chooses the containers and the kinds of leaves, and `rng` the sizes."""
    rows = rng.randint(1, 3)
    ids, mask, lengths = ck.pad([[5] * rng.randint(1, 3) for _ in range(rows)], 9, side=side)
    other = drawn_leaf(form, rows, ids)
    extras = {"a_mask": mask, "a_lengths": lengths, "row_mask": np.arange(rows) < 2}
    extras = {key: value for key, value in extras.items() if form.random() < 0.7}
    first = form.choice([ids, ck.Padded(ids, mask, lengths), other])
    return form.choice(
        [
            *[{"a": ids, **extras, "b": other}] * 5,
            collections.OrderedDict(a=ids, **extras, b=other),
            {"a": ids, **extras, "b": {"inner": other}},
            other,
            other,
            (first, other),
            [first, other],
            Pair(first, other),
            Point(first, other),
        ]
    )


def observed(operation, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return outcome(operation, *arguments, **options), {str(each.message) for each in caught}


@pytest.mark.parametrize("collator", COLLATORS, ids=repr)
def test_a_used_collator_gives_what_a_fresh_one_gives(collator, request):
    side = "left" if "left" in repr(collator) else "right"
    for seed in range(request.config.getoption("cases") // 10):
        rng, used = random.Random(seed), dataclasses.replace(collator)
        forms = [rng.random() for _ in range(3)]
        for _ in range(8):
            form, like = rng.choice(forms), rng.choice(LIKES)
            batch, other = (drawn_batch(rng, random.Random(form), side) for _ in range(2))
            calls = {"unbatch": [batch], "take": [batch, [0, -1]], "split": [batch, 2], "join": [[batch, other]]}
            for name, arguments in calls.items():
                fresh = observed(getattr(dataclasses.replace(collator), name), *arguments, like=like)
                assert observed(getattr(used, name), *arguments, like=like) == fresh, (seed, name)


def test_so_do_the_functions():
    rng = random.Random(0)
    for _ in range(500):
        batch = drawn_batch(rng, rng, "right")
        assert observed(ck.unbatch, batch) == observed(ck.Collator().unbatch, batch)
        assert observed(ck.split, batch, 2) == observed(ck.Collator().split, batch, 2)


def test_a_list_of_fields_after_a_list_of_samples():
    collator, fields = ck.Collator(), [np.ones((3, 2)), np.arange(3)]
    assert collator.unbatch(["a", "b"]) == ["a", "b"]
    assert [sample[1] for sample in collator.unbatch(fields)] == [0, 1, 2]
    assert collator.take(fields, [2])[1].tolist() == [2]
    assert collator.join([fields, fields])[0].shape == (6, 2)
