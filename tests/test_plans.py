"""What a collator remembers shows in nothing but its speed."""

import collections
import gc
import itertools
import pickle
import random
import sys
import tracemalloc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import collatekit as ck
from collatekit._collator import planner
from collatekit._layouts.arrangement import Arrangement
from tests.calls import Call, outcome, until_compiled


def test_a_used_collator_gives_what_a_fresh_one_would(backends, request):
    """The batches differ from the last in a key, a dtype, a rank, a library or one value, and half are wrong."""
    for seed in range(request.config.getoption("cases")):
        call = Call(seed, backends)
        batches = call.batches()
        assert call.outcomes(batches) == call.outcomes(batches, fresh=True), seed


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def test_and_so_does_one_that_threads_share(backends, eager_switching):
    with ThreadPoolExecutor(8) as threads, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for seed in range(100):
            call = Call(seed, backends)
            batches, shared = call.batches(), outcome(call.make, ck)
            expected = call.outcomes(batches, fresh=True)
            if shared[0] != "CollateError":
                shared, order = call.make(ck), random.Random(seed).choices(range(len(batches)), k=48)
                futures = [threads.submit(outcome, shared, batches[at], **call.call_options) for at in order]
                assert [future.result() for future in futures] == [expected[at] for at in order], seed


def test_and_so_do_the_array_functions(lib, monkeypatch):
    arrays = [lib(np.ones(shape), dtype) for shape in (2, 3, 0, (2, 2), ()) for dtype in ("int8", "float32")]
    rows, draw = [*arrays, None, [], [1, 2], (1, 2), [0.5, 1], [True, False], [2**63, 1], 1], random.Random(0)
    calls = [ck.stack, ck.concat, ck.pad, partial(ck.pad, fill=300), partial(ck.pad, max_bytes=12)]
    calls += [partial(ck.pad, length=2), partial(ck.pad, length=2, truncate="left", side="left", batch_first=False)]
    for _ in range(300):
        call, row = draw.choice(calls), draw.choice(rows)
        batches = [[row, row]] * 3 + [(row, draw.choice(rows)), [draw.choice(rows), row], [row, None], []]
        found = [outcome(call, samples) for samples in batches]
        with monkeypatch.context() as patch:
            patch.setattr(Arrangement, "write_by_core", lambda *arguments: None)
            assert found == [outcome(call, samples) for samples in batches], (call, batches)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"max_length": 3}, {"max_length": 3, "truncate": "left", "first_position": 2}])
@pytest.mark.parametrize("keys", [[], ["labels"], ["attention_mask"], ["attention_mask", "labels"]])
def test_and_so_does_a_flattening_recipe(lib, options, keys):
    """Documents may be empty, too long, masked or unscored, and their labels may be of another length."""
    draw, make = random.Random(0), partial(ck.CausalLM, 0, flatten=True, seq_idx=True, **options, **lib.options)
    used, values = make(), {"input_ids": [0, 5, 7], "labels": [-100, 3], "attention_mask": [1] * 15 + [0]}

    def sample(form):
        length = draw.choice([0, 4, *[1, 2, 3] * 4])
        return {key: form(draw.choices(values[key], k=length + (draw.random() < 0.02))) for key in [*keys, "input_ids"]}

    for form in list, partial(lib, dtype="int32"):
        for _ in range(60):
            samples = [sample(form) for _ in range(draw.randint(1, 3))]
            assert outcome(used, samples) == outcome(make(), samples), samples


@pytest.mark.parametrize("options", [{"flatten": True}, {"flatten": True, "shift": True}, {"pack": 8}, {"eos_id": 9}])
def test_no_two_arrays_from_one_list_share_memory(options):
    recipe, ids = ck.CausalLM(0, **options), [[1, 2, 3], [4, 5]]
    keys = [["input_ids"], ["input_ids", "labels"]] * 2
    batches = [recipe([dict.fromkeys(each, row) for row in ids]) for each in keys]
    arrays = [value for batch in batches for value in batch.values() if isinstance(value, np.ndarray)]
    assert not any(np.shares_memory(one, other) for one, other in itertools.combinations(arrays, 2))


def test_a_plan_is_made_once_for_a_structure(monkeypatch):
    made, make = [], planner.plan_steps
    monkeypatch.setattr(planner, "plan_steps", lambda structure: made.append(1) or make(structure))
    collator = ck.Collator({"x": ck.Pad(mask=True)})
    for length in range(1, 50):
        collator([{"x": np.ones(length, ["int8", "float32"][length % 2]), "y": (1, "a")}] * length)
        collator([{"x": [1] * length}])
    assert len(made) == 2


def test_equal_keys_of_other_types_are_not_mixed_up():
    collator = ck.Collator(default=ck.Pad(mask=True))
    for key in [1, 1, 1, True, True, True, 1.0, 1.0, (1,), (1,), (True,), 1]:
        assert list(map(repr, collator([{key: [1]}]))) == [repr(key), repr(f"{key}_mask")]


def test_equal_options_of_other_types_are_not_mixed_up():
    for fill in [0.0, -0.0, 0, False, 0.0] * 2:
        for padded in ck.pad([[], []], fill, length=1).values, ck.collate([[], []], ck.Pad(fill, length=1)):
            assert repr(padded.item(0)) == repr(fill)
    ck.pad([np.ones((1, 1))], axis=(0, 1)), ck.collate([{"x": 1}], rows=1)
    for call in (lambda: ck.pad([np.ones((1, 1))], axis=(0, True)), lambda: ck.collate([{"x": 1}], rows=True)):
        with pytest.raises(ck.CollateError, match="must be an integer"):
            call()


def test_a_librarys_default_dtypes_may_change(lib):
    collator, samples = ck.Collator({"x": ck.Pad(lengths=True)}, **lib.options), [{"x": [0.5]}]
    for wide in (False, True, False):
        with lib.wide_defaults(wide):
            for _ in until_compiled():
                assert list(map(lib.dtype_of, collator(samples).values())) == [lib.float, lib.int]


@pytest.mark.parametrize(
    "collator", [ck.Collator({"input_ids": ck.Pad(mask=True)}), ck.CausalLM(0), ck.Pack(4)], ids=repr
)
def test_nothing_remembered_shows_or_holds_a_sample(collator):
    before, fresh = pickle.dumps(collator), pickle.loads(pickle.dumps(collator))
    gc.disable()
    try:
        for _ in range(4):
            row = np.arange(3)
            collator([{"input_ids": row}])
            reference = weakref.ref(row)
            del row
            assert reference() is None
    finally:
        gc.enable()
    assert (pickle.dumps(collator), repr(collator), hash(collator)) == (before, repr(fresh), hash(fresh))
    assert collator == fresh


def test_what_is_remembered_is_bounded():
    collator = ck.Collator()

    def memory_after(keys):
        for key in keys:
            for _ in range(2):
                collator([{f"k{key}": 1}]), ck.pad([[1]], key), ck.collate([{"x": 1}], max_bytes=8 + key)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        settled = memory_after(range(64))
        assert memory_after(range(64, 640)) < 1.5 * settled
    finally:
        tracemalloc.stop()


def test_a_callable_runs_once_for_each_batch():
    calls = []
    collator = ck.Collator({"name": calls.append, "x": ck.Pad(dtype="float32")})
    for value in [1, 1, 1, 2**30, 1]:  # the core leaves the large one to Python
        collator([{"name": value, "x": [value]}])
    assert calls == [[1], [1], [1], [2**30], [1]]


def test_a_defaultdict_keeps_its_own_factory():
    collator = ck.Collator()
    for factory in (None, None, None, list, int):
        assert collator([collections.defaultdict(factory, a=1)]).default_factory is factory


@pytest.mark.parametrize("make", [ck.Collator, lambda: ck.CausalLM(0)])
def test_a_mapping_that_makes_its_values_is_read_once(make):
    class Lazy(collections.UserDict):
        def __getitem__(self, key):
            reads.append(key)
            return np.ones(2, self.data[key])

    collator, reads = make(), []
    for dtype in ["int32"] * 3 + ["int64"]:
        collator([Lazy(input_ids=dtype)])
    assert len(reads) == 4
