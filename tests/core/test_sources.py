"""Samples that are no plain block of memory: lists of arrays, transposed arrays, and tensors under a default device."""

import itertools
import random
import sys

import numpy as np
import pytest

import collatekit as ck
from collatekit import _native
from tests.calls import odd_layout, outcome, until_compiled
from tests.core.test_conversions import assert_same_bits_in_the_core, assert_same_outcomes, by_the_core, library
from tests.core.test_same_outcomes import both_ways

__all__ = ["library"]  # a fixture

RULES = [
    None,
    ck.Stack(),
    ck.Stack(dtype="float16", optional=True, fill=0),
    ck.Stack(shape=(2, None)),
    ck.Pad(-1, mask=True, lengths=True, optional=True),
    ck.Pad(side="left", max_length=2, truncate="left", dtype="int8"),
    ck.Pad(side="center", length=2, truncate="right", dtype="int8"),
    ck.Pad(axis=(0, 1), max_length=2, truncate="left", mask=True),
    ck.Pad(axis=-1),
    ck.Pad(batch_first=False),
    ck.Pad(mode="reflect", multiple_of=4, lengths=True),
    ck.Pad(nested=True, mask=True),
    ck.Pad([7, 8]),
    ck.Concat(offsets=True, multiple_of=8, optional=True),
    ck.Concat(axis=1, dtype="float32"),
]


def draw_lists(rng, library, inner, dtype):
    """A batch of lists of arrays. About half of the batches have something odd in them."""
    count, oddity = rng.choice([None, 2]), rng.choice([0, 0, 0.05, 0.2])

    def item(shape):
        if rng.random() < oddity:
            return rng.choice([None, 1, 0.5, [1], np.ones(shape, "uint8"), np.ones((*shape, 1)), np.full(shape, 300)])
        values = np.array([rng.randrange(100) for _ in range(int(np.prod(shape)))], dtype).reshape(shape)
        if rng.random() < 0.05:
            values[...] = 300
        if library is np and not shape and count:
            return values[()]
        if library is np and rng.random() < 0.2:
            return odd_layout(rng, values)
        return library.asarray(values.T.copy()).swapaxes(0, -1) if len(shape) == 2 else library.asarray(values)

    def sample():
        if rng.random() < oddity:
            return rng.choice([None, [], (), library.asarray(np.ones((2, *inner), dtype))])
        shape = tuple(rng.randrange(4) if rng.random() < oddity else size for size in inner)
        return rng.choice([list, list, tuple])(item(shape) for _ in range(count or rng.randrange(5)))

    return [{"x": sample()} for _ in range(rng.randint(1, 4))]


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_drawn_lists_of_arrays(library, backends, monkeypatch, rule):
    for seed in range(40):
        rng = random.Random(seed)
        inner, dtype = rng.choice([(), (2,), (3,), (3, 2), (0,)]), rng.choice(["int32", "float64"])
        collator = ck.Collator({"x": rule}, backend=rng.choice([None, *backends]), rows=rng.choice([None, 4]))
        for _ in range(5):
            assert_same_outcomes(monkeypatch, collator, draw_lists(rng, library, inner, dtype))


@pytest.mark.parametrize(
    "call",
    [ck.pad, ck.stack, ck.concat, ck.Pack(4), ck.Pack(8), ck.CausalLM(0), ck.CausalLM(0, pack=3)],
    ids=lambda call: getattr(call, "__name__", repr(call)),
)
@pytest.mark.filterwarnings("ignore::collatekit.CollateWarning")
def test_drawn_lists_in_functions_and_recipes(library, monkeypatch, call):
    for seed in range(100):
        rng = random.Random(seed)
        samples = [sample["x"] for sample in draw_lists(rng, library, rng.choice([(), (), (2,)]), "int64")]
        assert_same_outcomes(monkeypatch, call, samples)


@pytest.mark.parametrize("inner", [(), (3,), (2, 300, 300)])
@pytest.mark.parametrize(
    "rule", [ck.Stack(), ck.Concat(dtype="float16"), ck.Pad(length=2, truncate="left"), ck.Pad(length=5)], ids=repr
)
def test_lists_of_arrays_stay_in_the_core(library, monkeypatch, rule, inner):
    values = np.random.default_rng(0).random((4, 3, *inner), np.float32)
    samples = [cls(library.asarray(sample)) for cls, sample in zip([list, tuple] * 2, values, strict=True)]
    assert_same_bits_in_the_core(monkeypatch, rule, samples)


def test_lists_of_arrays_are_packed_by_the_core(library, monkeypatch):
    samples = [list(library.asarray(np.arange(2 * length).reshape(length, 2))) for length in (3, 1, 2)]
    found, expected = both_ways(monkeypatch, lambda: outcome(ck.Pack(4), samples))
    monkeypatch.setattr("collatekit._columns.gathering._mixture", None)
    assert outcome(ck.Pack(4), samples) == found == expected and "Error" not in found[0]


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_list_of_arrays_without_a_rule_stays_a_list(library, shape):
    collator, samples = ck.Collator(), [{"x": [library.asarray(np.ones(shape))] * 2, "y": 1}] * 3
    for _ in until_compiled():
        assert type(collator(samples)["x"]) is list


def test_a_table_of_lists_has_no_addresses_to_offer():
    lists = [[np.ones(2, np.int64)] * 3]
    assert _native.core.read(lists, 1 << 20, False, False) is None
    table = _native.core.read(lists, 1 << 20, True, False)
    assert (table.ndim, table.sizes(1), table.lengths().tolist()) == (2, [2], [3])
    assert table.within(0, 2) and not table.within(1, 2)
    assert table.cut(None, None, False) is table.cut(np.array([[6]]), None, False) is None
    assert table.give_integers() is table.mask_lengths(False) is table.joined_shape(True) is None
    assert not table.join(b"", False, np.empty((3, 2), np.int64), None)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("shape", [(33, 35, 3), (9, 70, 4), (130, 1, 67), (70, 3, 129)])
def test_transposed_samples(library, monkeypatch, shape, dtype):
    rng = np.random.default_rng(0)
    whole = [rng.integers(0, 99, shape).astype(dtype) for _ in range(2)]
    rules = [
        ck.Pad(7, axis=(0, 1, 2), side="center", multiple_of=50),
        ck.Pad(7, axis=(0, 2), side="left", length=66, truncate="left", dtype="float64"),
        ck.Pad(7, axis=(0, 1, 2)),
    ]
    for order in itertools.permutations(range(3)):
        arrays = [each.transpose(order) for each in whole]
        if library is np:
            arrays[1] = arrays[1][::-1, :, ::-1]
        samples = list(map(library.asarray, arrays))
        for rule in (ck.Stack(), ck.Concat(axis=1), ck.Pad(batch_first=False)):
            assert_same_bits_in_the_core(monkeypatch, rule, samples)
        for rule in rules:
            assert_same_bits_in_the_core(monkeypatch, rule, [samples[0], samples[1][1:, :, 1:]])


def test_a_default_device_is_not_asked_about_each_tensor(backends, monkeypatch):
    if "torch" not in backends:
        pytest.skip("needs --with torch")
    torch = pytest.importorskip("torch")
    if _native.core.read([torch.ones(1)], 1 << 20, False, False) is None:
        pytest.skip("the core does not read this torch's tensors")
    collator, rows, asked = ck.Collator(ck.Pad()), [torch.ones(2), torch.ones(1)], []
    mode = pytest.importorskip("torch.utils._device").DeviceContext
    answer = mode.__torch_function__
    with torch.device("cpu"):
        by_the_core(monkeypatch, collator, rows)
        monkeypatch.setattr(mode, "__torch_function__", lambda *given: asked.append(given[1]) or answer(*given))
        collator(rows)
        assert not asked
        rows[0].is_neg()
        assert asked  # the mode is on again
        monkeypatch.undo()
        assert collator([torch.ones(2, requires_grad=True)]).requires_grad
        assert collator([torch.tensor([1j]).conj().imag]).tolist() == [[-1.0]]


def test_reading_lists_keeps_no_reference():
    array = np.ones(2)
    before = sys.getrefcount(array)
    for lists in ([[array, array], None, []], [[array, None]], [[array, np.ones(3)]], [[array], 1], [[array, 1]]):
        _native.core.read(lists, 1 << 20, True, False)
        _native.core.read(lists, 1, True, False)
    del lists
    assert sys.getrefcount(array) == before
