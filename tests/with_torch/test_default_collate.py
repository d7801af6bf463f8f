"""The replacement for torch's default_collate, against torch's."""

import collections
import dataclasses
import pickle
import types

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data._utils import collate as theirs

import collatekit as ck
from collatekit.torch import default_collate

Pair = collections.namedtuple("Pair", "a b")
LEAVES = [
    lambda n: n, lambda n: n / 3, lambda n: n > 0, str, lambda n: b"x" * n, np.float32, np.float64, np.uint8, np.bool_,
    lambda n: np.full((2, 1), n, "int16"), lambda n: np.ones(0), torch.tensor, lambda n: torch.full((2,), n).bfloat16(),
    lambda n: n if n % 2 else n / 2, lambda n: n if n % 2 else True,
    lambda n: torch.ones(1, dtype=(torch.int8, torch.float16)[n % 2]),
    lambda n: (np.int8, np.float32)[n % 2](n), lambda n: range(n, n + 2),
]  # fmt: skip
KINDS = [
    list, tuple, collections.deque, collections.UserList, lambda x: Pair(*(x * 2)[:2]), lambda x: dict(enumerate(x)),
    lambda x: collections.OrderedDict(enumerate(x)), lambda x: collections.defaultdict(list, enumerate(x)),
    lambda x: collections.UserDict(enumerate(x)), lambda x: types.MappingProxyType(dict(enumerate(x))),
]  # fmt: skip
makers = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(
        lambda kind, parts: lambda n: kind([part(n) for part in parts]),
        st.sampled_from(KINDS),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=6,
)


def assert_same(ours, expected):
    assert type(ours) is type(expected)
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(ours, expected, rtol=0, atol=0)
    elif isinstance(expected, str | bytes):
        assert ours == expected
    else:
        for one, other in zip(*((it.items() if hasattr(it, "items") else it) for it in (ours, expected)), strict=True):
            assert one == other if isinstance(one, int) else assert_same(one, other) is None


@settings(max_examples=600)
@given(makers, st.lists(st.integers(0, 5), min_size=1, max_size=4))
def test_it_gives_exactly_what_torch_gives(make, numbers):
    samples = list(map(make, numbers))
    before = repr(samples)
    assert_same(default_collate(samples), theirs.default_collate(list(map(make, numbers))))
    assert repr(samples) == before


class Wrapper(collections.abc.MutableMapping):
    def __init__(self, **fields):
        self.fields = fields

    def __getitem__(self, key):
        return self.fields[key]

    def __setitem__(self, key, value):
        self.fields[key] = value

    def __delitem__(self, key):
        del self.fields[key]

    def __iter__(self):
        return iter(self.fields)

    def __len__(self):
        return len(self.fields)


def test_it_does_not_write_to_a_sample():
    samples = [Wrapper(x=1), Wrapper(x=2)]
    batch = default_collate(samples)
    assert type(batch) is Wrapper and batch["x"].tolist() == [1, 2] and samples[0]["x"] == 1
    theirs.default_collate(samples)
    assert isinstance(samples[0]["x"], torch.Tensor)


@pytest.mark.parametrize(
    "samples",
    [
        [{"a": 1}, {"a": 1, "b": 2}],
        [2**24 + 1, 0.5],
        [0.5, 2**53 + 1],
        [torch.tensor(2**24 + 1), torch.tensor(0.5)],
        [np.ma.masked_all(1)] * 2,
    ],
)
def test_it_raises_where_torch_loses_data(samples):
    theirs.default_collate(samples)
    with pytest.raises(ck.CollateError):
        default_collate(samples)


def test_a_worker_does_not_cast_to_the_first_dtype():
    samples = [torch.tensor([1], dtype=torch.uint8), torch.tensor([300])]
    for collate, expected in (default_collate, [[1], [300]]), (theirs.default_collate, [[1], [44]]):
        (batch,) = torch.utils.data.DataLoader(samples, 2, num_workers=1, collate_fn=collate)
        assert type(batch) is torch.Tensor and batch.tolist() == expected


def test_registered_types(monkeypatch):
    monkeypatch.setitem(theirs.default_collate_fn_map, set, lambda batch, collate_fn_map: set().union(*batch))
    assert default_collate([{"s": {1}}, {"s": {2}}]) == {"s": {1, 2}}


def test_a_registered_function_need_not_be_hashable(monkeypatch):
    @dataclasses.dataclass
    class Count:
        def __call__(self, batch, collate_fn_map):
            return len(batch)

    monkeypatch.setitem(theirs.default_collate_fn_map, set, Count())
    assert [default_collate([set()] * size) for size in (1, 2, 3)] == [1, 2, 3]


def test_numbers_stay_on_the_cpu():
    batch = default_collate([(torch.ones(2, device="meta"), 1, np.ones(1))] * 2)
    assert [each.device.type for each in batch] == ["meta", "cpu", "cpu"]


@pytest.mark.parametrize(
    "samples",
    [
        [],
        [None],
        [object()],
        [1, "a"],
        [2**70],
        [[1], [1, 2]],
        [{"a": 1}, {}],
        [{"a": 1}, [1]],
        [torch.ones(1), torch.ones(2)],
        [np.array(["a"])],
    ],
)
def test_handlers_written_for_torch_catch_its_errors(samples):
    with pytest.raises(Exception) as expected:
        theirs.default_collate(samples)
    with pytest.raises(expected.type) as found:
        default_collate(samples)
    again = pickle.loads(pickle.dumps(found.value))
    assert isinstance(again, ck.CollateError) and str(again) == found.value.args[0]
