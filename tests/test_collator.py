"""Containers, fields without rules, and the collator's options."""

import collections
import dataclasses
import pickle
import random
import types

import numpy as np
import pytest

import collatekit as ck
from tests.calls import odd_layout

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: object
    y: object

    def __post_init__(self):
        assert isinstance(self.y, str), "runs for samples only"


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (dict, dict),
        (collections.OrderedDict, collections.OrderedDict),
        (lambda **fields: collections.defaultdict(list, fields), collections.defaultdict),
        (lambda **fields: collections.UserDict(fields), dict),
        (lambda **fields: types.MappingProxyType(fields), dict),
        (Point, Point),
        (Frozen, Frozen),
        (lambda x, y: (x, y), tuple),
        (lambda x, y: [x, y], list),
    ],
)
def test_containers_come_back(lib, make, kind):
    batch = ck.collate([make(x=lib([1]), y="a"), make(x=lib([2]), y="b")])

    def fields(record):
        assert type(record) is kind
        found = (record.x, record.y) if kind is Frozen else record.values() if isinstance(record, dict) else record
        return lib.plain(list(found))

    assert fields(batch) == [[[1], [2]], ["a", "b"]]
    assert list(map(fields, ck.unbatch(batch))) == [[[1], "a"], [[2], "b"]]
    assert list(map(fields, ck.split(batch, 2))) == [[[[1]], ["a"]], [[[2]], ["b"]]]


@pytest.mark.parametrize(
    "value",
    [
        "a",
        b"a",
        ["a", "b"],
        None,
        np.array(["a"]),
        np.array([{}], object),
        np.str_("a"),
        {1},
        [],
        [{"a": 1}],
        [np.ones(2)],
        [1, "a"],
        [(1, 2)],
    ],
)
def test_what_stays_a_list(value):
    batch = ck.collate([{"x": value}] * 2)
    assert type(batch["x"]) is list and all(entry is value for entry in batch["x"])
    assert [sample["x"] is value for sample in ck.unbatch(batch)] == [True, True]


def test_whole_samples_of_text():
    for samples in (["a", "b"], [["a", "b", "c"], ["d"]]):
        assert ck.unbatch(ck.collate(samples)) == samples


@pytest.mark.parametrize(
    "values",
    [
        [1, "a"],
        [1, None],
        ["a", None],
        [[1], ["a"]],
        [[1], [1, None]],
        [{"a": 1}, 1],
        [(1,), [1]],
        [Point(1, 2), (1, 2)],
        [np.ones(1), np.array(["a"])],
        [(1,), (1, 2)],
        [[1], 1],
        [[1], []],
    ],
)
def test_samples_that_disagree_are_refused_in_any_order(values):
    for ordered in (values, values[::-1]):
        with pytest.raises(ck.CollateError) as caught:
            ck.collate([{"x": value} for value in ordered])
        assert caught.value.path[0] == "x" and caught.value.sample is not None


def test_keys_in_any_order_and_none_dropped():
    assert list(ck.collate([{"b": 1, "a": 2}, {"a": 3, "b": 4}])["b"]) == [1, 4]
    lacking = collections.defaultdict(int, a=1)
    for samples in ([{"a": 1, "b": 2}, lacking], [lacking, {"a": 1, "b": 2}], [{"a": 1, "b": 1}, {"a": 1, "c": 1}]):
        with pytest.raises(ck.CollateError, match=r"field \['b'\]: the field is missing"):
            ck.collate(samples)
    assert list(lacking) == ["a"]


def test_default_pads_all_but_numbers_and_carried_masks(lib):
    collator = ck.Collator(default=ck.Pad(mask=True), **lib.options)
    samples = [
        {"x_mask": [0, 1], "x": [1, 2], "y": 5, "z": np.ones(1, "int8")},
        {"x_mask": [1], "x": [3], "y": 6, "z": []},
    ]
    batch = collator(samples)
    assert lib.plain(batch) == {
        "x": [[1, 2], [3, 0]],
        "x_mask": [[0, 1], [1, 0]],
        "y": [5, 6],
        "z": [[1], [0]],
        "z_mask": [[True], [False]],
    }
    assert lib.plain(collator.unbatch(batch)) == [
        {"x": [1, 2], "x_mask": [0, 1], "y": 5, "z": [1]},
        {"x": [3], "y": 6, "z": []},
    ]
    assert lib.plain(collator.unbatch(collator([([1, 2], 0), ([3], 1)]))) == [([1, 2], 0), ([3], 1)]


def test_rules_by_type():
    class Tokens(list):
        pass

    collator = ck.Collator(types={Tokens: ck.Pad(lengths=True), set: lambda sets: set().union(*sets)})
    batch = collator([{"x": Tokens([1]), "s": {1}}, {"x": Tokens([2, 3]), "s": {2}}])
    assert batch["s"] == {1, 2} and [sample["x"].tolist() for sample in collator.unbatch(batch)] == [[1], [2, 3]]
    with pytest.raises(ck.CollateError, match="sample 1"):
        collator([{"x": Tokens([1])}, {"x": [1]}])


def test_transposed_lists_come_back(lib):
    collator = ck.Collator(lists="transpose", **lib.options)
    samples = [{"x": [1, ["a", 2]]}, {"x": [3, ["b", 4]]}]
    assert lib.plain(collator(samples)) == {"x": [[1, 3], [["a", "b"], [2, 4]]]}
    assert lib.plain(collator.unbatch(collator(samples))) == samples


def test_numbers_follow_the_first_field_that_is_not_numpy(lib):
    batch = ck.collate([{"n": 1, "host": np.ones(1), "x": lib([1])}])
    assert lib.plain(batch["n"]) == [1] and type(batch["host"]) is np.ndarray


def test_skip_none_keeps_the_users_indices():
    with pytest.raises(ck.CollateError, match=r"sample 3.*but sample 1 has"):
        ck.collate([None, {"x": [1]}, None, {"x": [1, 2]}], skip_none=True)
    with pytest.raises(ck.CollateError, match="skip_none"):
        ck.collate([{"x": 1}, None])
    with pytest.raises(ck.CollateError, match="empty"):
        ck.collate([None], skip_none=True)


def test_rows(lib):
    collator = ck.Collator({"x": ck.Pad(7, lengths=True), "f": lambda found: lib(found)}, rows=3, row_mask="real")
    batch = collator([{"x": lib([1]), "s": "a", "f": 2}])
    assert lib.plain(batch) == {
        "x": [[1], [7], [7]],
        "x_lengths": [1, 0, 0],
        "s": ["a", None, None],
        "f": [2, 0, 0],
        "real": [True, False, False],
    }
    assert lib.plain(collator.unbatch(batch)) == [{"x": [1], "s": "a", "f": 2}]
    for samples, message in ([{"x": 1}] * 3, "3 samples"), ([(1,)], "mapping"), ([{"row_mask": 1}], "row mask"):
        with pytest.raises(ck.CollateError, match=message):
            ck.collate(samples, rows=2)


def test_from_columns(lib):
    collator = ck.Collator({"x": ck.Pad(lengths=True)})
    ragged = np.array([np.array([1]), np.array([2, 3])], object)
    for x in ([[1], [2, 3]], ragged):
        batch = collator.from_columns({"x": x, "y": lib([[1], [2]]), "s": np.array(["a", "b"]), "n": {"m": [1, 2]}})
        assert (lib.plain(batch["y"]), batch["s"], lib.plain(batch["n"])) == ([[1], [2]], ["a", "b"], {"m": [1, 2]})
    for columns in ({"x": [[1]], "y": [1, 2]}, {"x": "ab"}, {"x": []}, [1]):
        with pytest.raises(ck.CollateError):
            collator.from_columns(columns)


def test_a_mapping_of_arrays_is_copied_whole(lib, no_rows):
    grid = np.arange(24, dtype="int16").reshape(4, 3, 2)
    rules = {"padded": ck.Pad(-1, length=4), "joined": ck.Concat(offsets=True), "turned": ck.Stack(1, dtype="float32")}
    collator = ck.Collator(rules | {"nested": ck.Pad(nested=True, multiple_of=4)}, rows=5)
    for count in (4, 4, 4, 2):
        columns = {key: lib(grid[:count]) for key in (*rules, "nested", "plain")} | {"n": lib(grid[:count, 1, 1])}
        expected = collator([{key: lib(lib.host(it)[at]) for key, it in columns.items()} for at in range(count)])
        assert lib.plain(collator.from_columns(columns)) == lib.plain(expected)


@pytest.mark.parametrize("rule", [None, ck.Pad(), ck.Keep()])
def test_numpy_columns_in_any_layout(rule, tmp_path):
    grid = np.arange(24).reshape(4, 3, 2)
    np.save(tmp_path / "grid.npy", grid)
    layouts = [odd_layout(random.Random(seed), grid) for seed in range(30)]
    collator = ck.Collator({"x": rule})
    for column in [grid] * 3 + [np.load(tmp_path / "grid.npy", mmap_mode="r"), *layouts]:
        batch = collator.from_columns({"x": column, "y": column[:, 1, 1]})
        assert np.array_equal(batch["x"], grid) and batch["y"].tolist() == [3, 9, 15, 21]
        assert not any(np.shares_memory(each, column) for each in (batch["x"][0], batch["y"]))
    with pytest.raises(ck.CollateError, match=r"field \['y'\]: 3 rows, but column 'x' has 4"):
        collator.from_columns({"x": grid, "y": grid[:3, 1, 1]})
    with pytest.raises(ck.CollateError, match=r"field \['x'\]: found a masked array"):
        collator.from_columns({"x": np.ma.masked_less(grid, 2), "y": grid[:, 1, 1]})


def test_it_is_an_immutable_value(lib):
    rules = {"x": ck.Pad(float("nan"), mask="m", buckets=[8, 4]), "y": (ck.Keep(), None)}
    collator = ck.Collator(rules, rows=2, **lib.options | ({"device": None} if lib.name == "jax" else {}))
    rules.clear()
    copy = pickle.loads(pickle.dumps(collator))
    assert copy == collator and hash(copy) == hash(collator) and copy != ck.Collator()
    assert lib.plain(copy([{"x": [1.0], "y": (1, 2)}])["m"])[0] == [True, False, False, False]
    assert repr(collator).startswith("Collator({'x': Pad(nan, buckets=(4, 8), mask='m'), 'y': (Keep(), None)}, ")
    with pytest.raises(AttributeError):
        collator.rows = 3
    with pytest.raises(TypeError):
        collator.rules["z"] = ck.Pad()


def back(samples, *rules, **options):
    collator = ck.Collator(*rules, **options)
    return collator.unbatch(collator(samples))


@pytest.mark.parametrize("default", [ck.Pad(mask="attention_mask"), ck.Pad(lengths="n"), ck.Concat(offsets="n")])
def test_a_default_that_names_its_key_comes_back(lib, default):
    samples = [{"ids": [1, 2, 4], "label": 3}, {"ids": [3], "label": 0}]
    assert lib.plain(back(samples, default=default, rows=3, **lib.options)) == samples


def test_unbatch_does_not_guess_between_implicit_rules():
    samples = [{"x": np.array([1, 2]), "y": [1, 2]}, {"x": np.array([3, 4]), "y": [3, 4]}]
    for options in (
        {"types": {np.ndarray: ck.Pad(lengths=True, side="left")}, "default": ck.Pad(lengths=True)},
        {"types": {np.ndarray: ck.Stack()}, "default": ck.Pad(batch_first=False)},
        {"types": {np.ndarray: ck.Keep()}, "lists": "transpose"},
        {"types": {np.ndarray: ck.Pad(lengths="n")}},
    ):
        with pytest.raises(ck.CollateError, match="rules by key"):
            back(samples, **options)
    with pytest.raises(ck.CollateError, match="rules by key"):
        back([("a", [1, 2]), ("b", [3, 4])], (None, ck.Stack(axis=1)), types={str: ck.Drop()})


def test_the_default_decides_what_is_ragged_or_empty(lib):
    samples = [{"x": [[1], [2, 3]]}, {"x": [[1]]}]
    assert lib.plain(back(samples, default=ck.Pad(nested=True, mask=True), **lib.options)) == samples
    batch = ck.collate([{"x": []}], default=ck.Pad(mask=True, dtype="float32", shape=(None, 4)), **lib.options)
    assert [tuple(array.shape) for array in batch.values()] == [(1, 0, 4), (1, 0)]


def test_callables_results_are_filled_and_cut(lib):
    samples = [{"x": lib([1, 2]), "y": lib([4]), "s": "a"}, {"x": lib([3]), "y": lib([5]), "s": "b"}]
    rules = {"x": ck.concat, "y": lambda found: {"z": ck.stack(found)}, "s": np.array}
    expected = [{"x": [1, 2], "y": {"z": [4]}, "s": "a"}, {"x": [3], "y": {"z": [5]}, "s": "b"}]
    assert lib.plain(back(samples, rules, rows=3)) == expected


def test_strings_in_a_tuple_are_rows(lib):
    assert lib.plain(ck.split([lib([1, 2]), ("a", "b")], 2)) == [[[1], ("a",)], [[2], ("b",)]]
