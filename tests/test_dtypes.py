"""What a batch's dtype is, and which conversions are refused."""

import numpy as np
import pytest

import collatekit as ck

KEPT = ["bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float32", "complex64"]


@pytest.mark.parametrize("dtype", KEPT)
def test_arrays_keep_their_dtype(lib, dtype):
    arrays = lib.each([1, 0], [1, 1], dtype=dtype)
    for batch in (ck.stack(arrays), ck.concat(arrays).values, ck.pad(arrays, 1, length=3).values):
        assert lib.dtype_of(batch) == lib.dtype(dtype)


@pytest.mark.parametrize(
    ("one", "two", "common"),
    [
        ("uint8", "int64", "int64"),
        ("uint8", "int8", "int16"),
        ("uint16", "int16", "int32"),
        ("float32", "float64", "float64"),
        ("float64", "complex64", "complex128"),
        ("int32", "float32", None),
        ("bool", "int8", None),
    ],
)
def test_promotion_follows_the_standard_in_any_order(lib, one, two, common):
    for dtypes in ((one, two), (two, one)):
        arrays = [lib([1], dtype) for dtype in dtypes]
        if common:
            assert lib.dtype_of(ck.pad(arrays).values) == lib.dtype(common)
        else:
            with pytest.raises(ck.CollateError, match=r"sample 1: .* no common dtype"):
                ck.stack(arrays)
            assert lib.plain(ck.collate(arrays, ck.Stack(dtype="float32"))) == [[1.0], [1.0]]


def test_python_numbers_take_the_default_dtypes(lib):
    samples = [
        {"i": 1, "f": 1, "b": True, "m": True, "l": [1, 2]},
        {"i": 2, "f": 2.5, "b": False, "m": 2, "l": [1, 0.5]},
    ]
    for ordered in (samples, samples[::-1]):
        batch = ck.collate(ordered, **lib.options)
        assert list(map(lib.dtype_of, batch.values())) == [lib.int, lib.float, "bool", lib.int, lib.float]
    assert lib.plain(batch["l"]) == [[1, 0.5], [1, 2]]


def test_numpy_scalars_keep_theirs(lib):
    batch = ck.collate([{"x": np.int16(1), "y": [np.float32(1)]}] * 2, **lib.options)
    assert list(map(lib.dtype_of, batch.values())) == ["int16", "float32"]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(300, "uint8"), (-1, "uint32"), (0.5, "int32"), (np.nan, "int32"), (np.inf, "int32"), (2.0**31, "int32"),
     (2, "bool"), (2**24 + 1, "float32"), (1j, "float32")],
)  # fmt: skip
def test_a_conversion_that_changes_a_value_is_refused(lib, value, dtype):
    for samples in (
        [[0], [0, value]],
        lib.each([value * 0 if value == value and value != np.inf else 0.0], [0, value]),
    ):
        with pytest.raises(ck.CollateError, match="cannot hold the value") as caught:
            ck.collate([{"x": x} for x in samples], {"x": ck.Pad(dtype=dtype)}, **lib.options)
        assert (caught.value.sample, caught.value.path) == (1, ("x",))
    with pytest.raises(ck.CollateError, match="cannot hold the fill"):
        ck.pad([lib([0], dtype)], value)


def test_floats_round_but_do_not_overflow(lib):
    rule = ck.Stack(dtype="float32")
    found = lib.host(ck.collate([np.array([0.1, np.inf, np.nan, 1e-60])], rule, **lib.options))
    np.testing.assert_array_equal(found, np.array([[0.1, np.inf, np.nan, 0]], np.float32))
    sources = [[1e39], np.array([np.nan, 1e39]), *([lib([-1e39])] if lib.dtype("float64") == "float64" else [])]
    for sample in sources:
        with pytest.raises(ck.CollateError, match="float32 cannot hold"):
            ck.collate([sample], rule, **lib.options)


@pytest.mark.parametrize("values", [[2**70], [2**63], [2**53 + 1, 0.5], [-1, 2**63 + 1], [10**400, 0.5]])
def test_python_numbers_that_fit_nowhere(lib, values):
    for samples in ([{"x": value} for value in values], [{"x": values}]):
        with pytest.raises(ck.CollateError):
            ck.collate(samples, **lib.options)


def test_what_the_default_dtypes_cannot_hold(lib):
    for samples, dtype in (
        ([2**40 + 5], lib.int),
        ([np.array(2**40 + 5)], lib.dtype("int64")),
        ([1e300], lib.float),
        ([2**24 + 1, 0.5], lib.float),
    ):
        records = [{"x": x} for x in samples]
        if dtype.endswith("64"):
            assert lib.plain(ck.collate(records, **lib.options)["x"]) == samples
        else:
            with pytest.raises(ck.CollateError, match="cannot hold"):
                ck.collate(records, **lib.options)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("size", [1, 300_000])
def test_the_greatest_fill_arrives_exactly(lib, dtype, size):
    top = int(np.iinfo(lib.dtype(dtype)).max)
    assert lib.host(ck.pad([lib([1], dtype)], top, length=size + 1).values)[0, -1] == top


def test_dtype_takes_any_librarys_dtype(lib, other):
    rule = ck.Stack(dtype=other([1], "int16").dtype)
    assert rule == ck.Stack(dtype="int16") == ck.Stack(dtype=np.int16)
    assert lib.dtype_of(ck.collate([lib([1])], rule)) == "int16"


def test_between_libraries(lib, other):
    samples = [
        {"x": lib([1, 2], "uint16"), "y": lib([0.5], "float32")},
        {"x": lib([3], "uint16"), "y": np.ones(1, "float32")},
    ]
    batch = ck.collate(samples, {"x": ck.Pad(lengths=True)}, **other.options)
    assert other.plain(batch) == {"x": [[1, 2], [3, 0]], "x_lengths": [2, 1], "y": [[0.5], [1]]}
    assert other.dtype_of(batch["x"]) == "uint16"
    if other.name == "numpy":
        assert batch["x"].flags.writeable
    if lib.name != other.name:
        with pytest.raises(ck.CollateError, match=r"sample 1: an array of .*\n.* backend="):
            ck.stack([lib([1]), other([1])])


def test_half_precision():
    assert ck.pad([np.ones(1, "float16")], -65504).values.dtype == np.float16
    with pytest.raises(ck.CollateError, match="float16 cannot hold the fill"):
        ck.pad([np.ones(1, "float16")], -1e9)


def test_dates_collate_on_numpy_alone(lib):
    days = np.array(["2020-01-01", "2020-01-02"], "datetime64[D]")
    assert np.isnat(ck.pad([days, days[:1]]).values).tolist() == [[False, False], [False, True]]
    assert ck.collate([days[0], days[1]]).tolist() == days.tolist()
    assert ck.pad([np.diff(days), []], np.timedelta64(1, "W")).values.astype(int).tolist() == [[1], [7]]
    with pytest.raises(ck.CollateError, match="no common dtype"):
        ck.stack([days, days.astype("datetime64[s]")])
    with pytest.raises(ck.CollateError, match="no common dtype"):
        ck.stack([np.timedelta64(1, "D"), np.timedelta64(1, "s")])
    if lib.name != "numpy":
        with pytest.raises(ck.CollateError, match="no dtype datetime64"):
            ck.collate([days], **lib.options)


def test_a_date_beside_another_librarys_array(lib):
    with pytest.raises(ck.CollateError, match="datetime64"):
        ck.collate([lib([1]), np.array(["2020"], "M8[D]")], ck.Pad(), **lib.options)


@pytest.mark.parametrize(
    "source, value, dtype",
    [
        ("uint64", 2**64 - 1, "int8"),
        ("uint32", 2**32 - 1, "int32"),
        ("int32", -1, "uint64"),
        ("int32", 2**24 + 1, "float32"),
    ],
)
def test_a_range_check_sees_the_ends_of_every_integer_dtype(lib, source, value, dtype):
    value = min(value, np.iinfo(lib.dtype(source)).max)
    rule = ck.Pad(dtype=dtype)
    assert lib.plain(ck.collate(lib.each([1, 100], [0], dtype=source), rule)) == [[1, 100], [0, 0]]
    with pytest.raises(ck.CollateError, match=f"sample 1.*cannot hold the value {value}"):
        ck.collate(lib.each([1, 100], [0, value], dtype=source), rule)
