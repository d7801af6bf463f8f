"""The compiled core changes no result and no error, and it does serve the everyday calls."""

import collections
import contextlib
import dataclasses
import functools
import importlib
import random

import numpy as np
import pytest

import collatekit as ck
from collatekit import _native
from collatekit._columns import gathering
from collatekit._columns.field import Field
from collatekit._layouts.packed.write import Packing
from collatekit._layouts.pad.write import Padding
from collatekit._samples.walk import Walk
from tests.calls import DTYPES, Call, odd_layout, outcome, until_compiled, warm


def both_ways(monkeypatch, call):
    found = call()  # first, since a backend meets the core when it is imported
    with monkeypatch.context() as patch:
        patch.setattr(_native, "core", None)
        return found, call()


@pytest.mark.parametrize("shard", range(4))
def test_drawn_calls(backends, monkeypatch, request, shard):
    for seed in range(shard, 3 * request.config.getoption("cases"), 4):
        call = Call(seed, backends)
        batches = call.batches()
        found, expected = both_ways(monkeypatch, lambda call=call, batches=batches: call.outcomes(batches))
        assert found == expected, seed


EDGES = [
    sign * 2**bits + step
    for bits in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64)
    for sign in (1, -1)
    for step in (-1, 0, 1)
]
EDGES += [0.5, 3.4028235e38, 3.4028236e38, -3.5e38, float("inf"), float("nan")]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("target", [*DTYPES, "int16", "uint32"])
def test_every_conversion_at_its_edges(monkeypatch, target):
    collator = ck.Collator(ck.Pad(dtype=target))
    for value in EDGES:
        rows = [[1, value], [0.5, value]]
        for source in [*DTYPES, "int16", "uint32"]:
            if outcome(np.array, value, source)[0] == "ndarray":
                rows += [np.array([1, value], source), np.array([1, 0, value], source)[::2]]
        for row in rows:
            found, expected = both_ways(monkeypatch, lambda row=row: [outcome(collator, [row]) for _ in range(3)])
            assert found == expected, row


@pytest.mark.parametrize("size", [300, 40_000, 600_000])
def test_long_copies(lib, monkeypatch, size):
    """From these sizes on a copy goes in chunks, without the GIL, and on several threads."""
    rng = np.random.default_rng(size)
    rows = [rng.integers(0, 99, (length, 3), "int16") for length in (size, 0, size // 3, size - 1, 5)]
    samples = (
        [lib(row) for row in rows]
        if lib.name != "numpy"
        else [odd_layout(random.Random(size + at), row) for at, row in enumerate(rows)]
    )
    collators = [
        ck.Collator(ck.Pad(-1, mask=True, side="left", max_length=size - 2, truncate="left")),
        ck.Collator(ck.Pad(7, batch_first=False, dtype="float64")),
        ck.Collator(ck.Concat(offsets=True, multiple_of=1000, dtype="int32")),
    ]

    def digests():
        batches = [
            collators[0](samples),
            [collators[1](samples)],
            collators[2](samples),
            ck.Pack(size)(samples[2:]).values(),
        ]
        return [[hash(lib.host(array).tobytes()) for array in batch] for batch in batches]

    found, expected = both_ways(monkeypatch, digests)
    assert found == expected


@pytest.mark.parametrize("fill", [[7], [8, 9], [[8], [9]], [[[8]], [[9]]], [[[[7]]]], [0.5, 1], [300, 1], []], ids=str)
def test_array_fills(backends, monkeypatch, fill):
    rng = random.Random(str(fill))
    choices = {
        "axis": [1, (0, 1), -1],
        "side": ["left", "center"],
        "mode": ["edge", "wrap"],
        "length": [2],
        "truncate": ["left", "right"],
        "dtype": ["uint8", "float32", "bfloat16"],
        "batch_first": [False],
        "padding_mask": [True],
        "nested": [True],
    }

    def outcomes(options, settings, batches):
        collator = ck.Collator({"x": ck.Pad(fill, optional=True, lengths=True, **options)}, **settings)
        return [outcome(collator, samples) for samples in batches for _ in until_compiled()]

    for _ in range(40):
        options = {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.2}
        if "nested" in options or "axis" in options:
            options.pop("batch_first", None)
        if "length" not in options:
            options.pop("truncate", None)
        settings = {"backend": rng.choice(backends), "rows": rng.choice([None, 3]), "max_bytes": rng.choice([80, 999])}
        form, inner = rng.choice([*forms(backends)]), rng.choice([(), (2,), (2,), (3,), (2, 2)])
        batches = [
            [{} if size is None else {"x": form(np.ones((size, *inner), np.int64))} for size in sizes]
            for sizes in ([2, 1], [3, None], [0, 0], [1, 0, 2])
        ]
        found, expected = both_ways(monkeypatch, functools.partial(outcomes, options, settings, batches))
        assert found == expected, (options, settings, inner)


@dataclasses.dataclass
class Sample:
    x: object


@pytest.mark.parametrize("wrap", [dict, collections.OrderedDict, collections.UserDict, Sample, lambda x: (x, "a")])
@pytest.mark.parametrize(
    "rule",
    [
        ck.Pad(mask=True, lengths=True),
        ck.Pad(-1, side="left", max_length=2, truncate="left", dtype="float32"),
        ck.Pad(axis=(0, 1), multiple_of=4),
        ck.Pad([8, 9]),
        ck.Pad(batch_first=False, buckets=[4, 8]),
        ck.Concat(offsets=True, multiple_of=8),
    ],
    ids=repr,
)
def test_everyday_calls_stay_in_the_core(backends, monkeypatch, wrap, rule):
    """Once a plan is compiled, Python reads no sample and walks no structure."""
    for form in forms(backends):
        for backend in backends:
            collator = ck.Collator((rule, None) if isinstance(wrap(x=1), tuple) else {"x": rule}, backend=backend)
            samples = [wrap(x=form(np.ones((length, 2), np.int64))) for length in (3, 1)]
            expected = warm(collator, samples)
            with monkeypatch.context() as patch:
                patch.setattr(Field, "__init__", None)
                assert outcome(collator, samples) == expected and "Error" not in expected[0]


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("keys", [["input_ids"], ["labels", "attention_mask", "input_ids"]])
def test_unedited_documents_stay_in_the_core(backends, monkeypatch, flatten, keys):
    for form in forms(backends):
        recipe = ck.CausalLM(0, flatten=flatten, max_length=8)
        samples = [dict.fromkeys(keys, form(np.ones(length, np.int64))) for length in (3, 2)]
        expected = warm(recipe, samples)
        with monkeypatch.context() as patch:
            patch.setattr(Walk, "__init__", None)
            patch.setattr(gathering, "_values", None)
            assert outcome(recipe, samples) == expected and "Error" not in expected[0]


def forms(backends):
    yield from (np.asarray, np.ndarray.tolist)
    if "torch" in backends:
        yield importlib.import_module("torch").tensor


@pytest.mark.parametrize(
    "recipe",
    [
        ck.CausalLM(0, eos_id=9, shift=True, side="left"),
        ck.CausalLM(0, flatten=True),
        ck.CausalLM(0, pack=4),
        ck.Seq2Seq(0, decoder_start_id=1),
        ck.MaskedLM(0, 1, 9, special_ids=[], probability=1),
        ck.Preference(0),
        ck.Pack(4),
    ],
    ids=repr,
)
def test_recipes_read_and_write_by_the_core(backends, monkeypatch, recipe):
    monkeypatch.setattr(gathering, "_arrays", None)
    monkeypatch.setattr(gathering, "scan", None)
    for arrangement in (Padding, Packing):
        monkeypatch.setattr(arrangement, "write_standard", None)
    keys = ["prompt_ids", "chosen_ids", "rejected_ids"] if isinstance(recipe, ck.Preference) else ["input_ids"]
    for form in forms(backends):
        batch = recipe([dict.fromkeys(keys, form(np.arange(2, length, dtype=np.int32))) for length in (5, 4)])
        assert 0 not in batch["input_ids"].shape


def spoiled(rng, batch):
    """The batch with one thing changed, as a user's code might leave it."""
    if type(batch) is not dict or not batch:
        return batch
    key = rng.choice(list(batch))
    value, change = batch[key], rng.choice(["none", "rows", "width", "flip", "more", "float", "key", "strided"])
    if change == "key":
        return {name: each for name, each in batch.items() if name != key}
    if not hasattr(value, "ndim") or not value.ndim or not hasattr(value, "__setitem__") or "jax" in str(type(value)):
        return batch
    if change == "flip" and 0 not in value.shape:
        value, place = value[list(range(len(value)))], tuple(map(rng.randrange, value.shape))
        value[place] = rng.choice([0, 1, 2, 9])
    changed = {"rows": lambda: value[1:], "width": lambda: value[..., 1:], "more": lambda: value[..., None]}
    changed |= {
        "float": lambda: value * 1.0,
        "strided": lambda: value[..., None].swapaxes(0, -1).swapaxes(0, -1)[..., 0],
    }
    return batch | {key: changed[change]() if change in changed else value}


def operations(collator, batches):
    return [
        [
            outcome(collator.unbatch, batch),
            outcome(collator.take, batch, [-1, 0, 0]),
            outcome(collator.take, batch, slice(1, 3)),
            outcome(collator.join, [batches[0], batch]),
        ]
        for batch in batches
    ]


@pytest.mark.filterwarnings("ignore")
def test_drawn_calls_are_cut_and_joined_alike(backends, monkeypatch, request):
    """A collator that has read a batch like this one gives what Python alone does, also for a damaged batch."""
    for seed in range(2 * request.config.getoption("cases")):
        call, rng, batches = Call(seed, backends), random.Random(seed), []
        with contextlib.suppress(Exception):
            collator = call.make(ck)
            for _ in until_compiled():
                batch = collator(call.batch(None), **call.call_options)
                batches += [batch, spoiled(rng, batch), spoiled(rng, batch)]
        if batches and hasattr(collator, "unbatch"):
            found, expected = both_ways(monkeypatch, functools.partial(operations, collator, batches))
            assert found == expected, seed


def test_everyday_batches_are_opened_once(backends, monkeypatch):
    rules = {"x": ck.Pad(mask=True, side="left"), "y": ck.Pad(like="x"), "in": (ck.Pad(lengths=True), None)}
    for backend in set(backends) - {"jax"}:
        collator = ck.Collator(rules, backend=backend, rows=3)
        batch = collator([{"x": row, "y": row, "in": (row, 1), "name": "a"} for row in ([1, 2], [3])])
        batch["out"] = batch["x"] + 1
        expected = warm(collator.unbatch, batch, like={"out": "x"})
        with monkeypatch.context() as patch:
            patch.setattr(ck.Collator, "_open", None)
            assert outcome(collator.unbatch, batch, like={"out": "x"}) == expected and expected[0] == "list"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("size", [7, 300_000])
def test_a_blend_is_rounded_alike(lib, monkeypatch, dtype, size):
    if dtype == "float16" and lib.name == "array_api_strict":
        dtype = "float32"
    samples = [(lib(np.random.default_rng(at).random(size), dtype), at) for at in range(5)]
    found, expected = both_ways(monkeypatch, lambda: lib.host(ck.MixUp(1)(samples, seed=1)[0]).tobytes())
    assert found == expected
