"""No raw exception and no hang, limits that hold before anything is allocated, and Ctrl-C."""

import collections
import dataclasses
import enum
import inspect
import io
import pickle
import sys
import tracemalloc
import typing

import numpy as np
import pytest

import collatekit as ck
from tests.calls import until_compiled
from tests.examples import ROOT, python


@pytest.mark.linux
def test_one_wrong_argument_sample_or_field_gives_a_result_or_a_collate_error(backends):
    assert python("-m", "tests.hostile", ",".join(backends), cwd=ROOT) == ""


WIDE = np.broadcast_to(np.int8(1), (10**5, 10**5))
TOKENS = {"input_ids": [1, 2], "prompt_ids": [1], "chosen_ids": [2], "rejected_ids": [3]}
TOO_LARGE = {
    "rows": lambda **where: ck.collate([{"x": [1]}], {"x": ck.Pad()}, rows=10**9, max_bytes=2**20, **where),
    "rows of text": lambda **where: ck.collate([{"x": "a"}], rows=10**9, max_bytes=2**20, **where),
    "rows, joined": lambda **where: ck.collate(
        [{"x": [1]}], {"x": ck.Concat(offsets=True)}, rows=10**9, max_bytes=2**20, **where
    ),
    "wide rows": lambda **where: ck.collate([{"x": [1] * 99}], {"x": ck.Pad()}, rows=10**9, **where),
    "nested rows": lambda **where: ck.collate([{"x": [[1]] * 99}], {"x": ck.Pad(nested=True)}, rows=10**9, **where),
    "length": lambda **where: ck.collate([[1]], ck.Pad(length=10**9), max_bytes=2**20, **where),
    "a broadcast view": lambda **where: ck.collate([WIDE], max_bytes=2**20, **where),
    "a converted view": lambda **where: ck.collate([WIDE], ck.Pad(dtype="float32"), max_bytes=2**20, **where),
    "a recipe's rows": lambda **where: ck.CausalLM(0, rows=10**9, **where)([[1] * 9]),
    "pairs": lambda **where: ck.Preference(0, rows=10**9, **where)([TOKENS]),
    "packed rows": lambda **where: ck.Pack(2**63, **where)([[1]]),
    "classes": lambda **where: ck.MixUp(1, num_classes=10**12, collator=ck.Collator(**where))([([1.0], 0)]),
    "classes, by the collator's limit": lambda **where: ck.MixUp(
        1, num_classes=10**7, collator=ck.Collator(max_bytes=99, **where)
    )([([1.0], 0)]),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_limit_is_checked_before_anything_is_allocated(lib, name):
    tracemalloc.start()
    try:
        with pytest.raises(ck.CollateError, match="max_bytes"):
            TOO_LARGE[name](**lib.options)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_truncation_comes_before_conversion(lib):
    collator = ck.Collator(ck.Pad(dtype="int8", max_length=2, truncate="left"), **lib.options)
    for _ in until_compiled():
        for rows in ([[300, 1, 2], [3]], lib.each([300, 1, 2], [3])):
            assert lib.plain(collator(rows)) == [[1, 2], [3, 0]]
        with pytest.raises(ck.CollateError, match="sample 1: int8 cannot hold the value 300"):
            collator(lib.each([1], [1, 300, 2]))
    assert lib.plain(collator([np.broadcast_to(np.float64(1), 2**40)])) == [[1, 1]]


def test_a_huge_vocabulary_or_capacity_costs_nothing():
    recipe = ck.MaskedLM(0, 1, 2**62, special_ids=[0, 2], probability=1)
    assert recipe([[5] * 200], seed=0)["input_ids"].max() > 2**40
    assert ck.plan_packs([1, 2, 3], sys.maxsize, strategy="sequential", max_segments=2) == [[0, 1], [2]]


@pytest.mark.parametrize("width", [3, 4])
def test_an_array_fill_never_runs_along_a_padded_axis(width):
    rows = [np.zeros((3, 1)), np.zeros((3, width))]
    for call in (
        lambda: ck.pad(rows, [7, 8, 9], axis=-1),
        lambda: ck.collate(rows, ck.Concat(axis=1, fill=[7, 8, 9, 0], multiple_of=4)),
    ):
        with pytest.raises(ck.CollateError, match="along the padded axis"):
            call()
    assert ck.pad(rows[:1], [7, 8, 9], axis=-1, length=3).values[0, 0].tolist() == [0, 8, 9]


@dataclasses.dataclass
class Masked:
    x: object
    mask: object


@pytest.mark.parametrize("cls", [Masked, collections.namedtuple("Masked", "x mask")])
@pytest.mark.parametrize("own_rule", [{}, {"mask": ck.Pad(False, like="x")}])
def test_a_named_mask_is_honoured_where_no_key_can_be_added(lib, cls, own_rule):
    collator = ck.Collator({"x": ck.Pad(mask="mask")} | own_rule, **lib.options)
    masks = [[True, False, True], [True, False, False]]
    for _ in until_compiled():
        batch = collator([cls([1, 2, 3], masks[0]), cls([4], [True])])
        assert type(batch.x) is ck.Padded and lib.plain([batch.x.mask, batch.mask]) == [masks, masks]
    assert [lib.plain([each.x, each.mask]) for each in collator.unbatch(batch)] == [
        [[1, 2, 3], masks[0]],
        [[4], [True]],
    ]
    assert lib.plain(collator.split(batch, 2, trim=True)[1].mask) == [[True]]


def test_a_mask_that_is_dropped_or_none_is_not_carried():
    for mask, rules, kept in ([False], {"mask": ck.Drop()}, None), (None, {}, [None]):
        batch = ck.collate([Masked([1], mask)], {"x": ck.Pad(mask="mask")} | rules)
        assert batch.x.mask.tolist() == [[True]] and batch.mask == kept


def test_a_nested_field_may_follow_one_that_is_empty_in_every_sample(lib):
    rules = {"x": ck.Pad(nested=True, mask=True), "y": ck.Pad(nested=True, like="x")}
    collator = ck.Collator(rules, **lib.options)
    batch = collator([{"x": [], "y": []}] * 2)
    assert batch["y"].shape == (2, 0, 0) and collator.unbatch(batch) == [{"x": [], "y": []}] * 2


def test_split_takes_any_iterable_of_devices():
    assert [part.tolist() for part in ck.split(np.arange(2), devices=iter(["cpu", "cpu"]))] == [[0], [1]]


def test_mixing_takes_integer_one_hot_labels(lib):
    recipe = ck.MixUp(1, num_classes=3, collator=ck.Collator(**lib.options))
    by_class = recipe([([0.0], 0), ([1.0], 2)], seed=3)
    assert lib.plain(recipe([([0.0], [1, 0, 0]), ([1.0], [0, 0, 1])], seed=3)) == lib.plain(by_class)


def test_a_rules_key_may_only_equal_the_samples():
    name = enum.Enum("Name", {"X": "x"}, type=str).X
    for ruled, given in (name, "x"), ("x", name):
        collator = ck.Collator({ruled: ck.Pad(mask=True)})
        assert collator.unbatch(collator([{given: [1, 2]}, {given: [3]}]))[1][given].tolist() == [3]


@pytest.mark.parametrize("name", ck.__all__)
def test_tools_find_the_source_and_the_types(name):
    public = getattr(ck, name)
    assert f"{'class' if isinstance(public, type) else 'def'} {name}" in inspect.getsource(public)
    assert isinstance(typing.get_type_hints(public), dict)
    for protocol in (2, pickle.HIGHEST_PROTOCOL):
        stored = pickle.dumps(public, protocol)
        assert b"collatekit._" not in stored and pickle.load(io.BytesIO(stored)) is public


INTERRUPTED = """
import signal, numpy as np, collatekit as ck
collator, rows = ck.Collator(ck.Pad(mask=True)), [np.ones(70_000), np.ones(9)]
arrived = 0
signal.signal(signal.SIGALRM, signal.default_int_handler)
for at in range(1000):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0003 + at * 1e-6)
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            collator(rows)
        collator(rows), signal.getsignal(signal.SIGALRM)
    except KeyboardInterrupt:
        arrived += 1
print(arrived, collator(rows).values.sum())
"""


@pytest.mark.posix
def test_every_interrupt_arrives_in_a_loop_of_large_batches():
    assert python("-c", INTERRUPTED) == "1000 70009.0\n"
