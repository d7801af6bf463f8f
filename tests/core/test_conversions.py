"""The core's conversions to and from 16-bit floats, and from floats to integers, against the standard route's."""

import numpy as np
import pytest

import collatekit as ck
from collatekit._columns.field import Field
from tests.calls import outcome, until_compiled
from tests.core.test_same_outcomes import both_ways

HALVES = ["float16", "bfloat16"]
INTEGERS = ["bool", *[f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["numpy", "torch"])
def library(request, backends):
    """The module whose `asarray` makes the samples."""
    if request.param not in backends:
        pytest.skip(f"needs --with {request.param}")
    return pytest.importorskip(request.param)


def require_dtype(library, name):
    if not hasattr(library, name):
        pytest.skip(f"{library.__name__} has no {name}")


def bits(batch):
    """The dtype and the bytes of the values as float64, which holds them exactly. All NaNs count as one."""
    values = batch.double().numpy() if hasattr(batch, "double") else batch.astype(np.float64)
    return str(batch.dtype), values.shape, np.where(np.isnan(values), np.nan, values).tobytes()


def by_the_core(monkeypatch, collator, samples):
    """The batch of a warm collator, which fails if Python reads the samples."""
    for _ in range(2):
        collator(samples)
    with monkeypatch.context() as patch:
        patch.setattr(Field, "__init__", None)
        return collator(samples)


def assert_same_bits_in_the_core(monkeypatch, rule, samples):
    found = bits(by_the_core(monkeypatch, ck.Collator(rule), samples))
    cold, expected = both_ways(monkeypatch, lambda: bits(ck.Collator(rule)(samples)))
    is_same = found == cold == expected  # pytest would take minutes to show a difference
    assert is_same


def assert_same_outcomes(monkeypatch, collator, samples):
    found, expected = both_ways(monkeypatch, lambda: [outcome(collator, samples) for _ in range(3)])
    assert found == expected, samples


def finite_halves(half):
    """All that are not negative, ascending, as float64."""
    if half == "float16":
        return np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    return (np.arange(0x7F80, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)


def boundaries(half, dtype):
    """Each half and each midpoint between two, with their neighbours in `dtype`, and the values that are not finite."""
    exact = finite_halves(half)
    points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2]).astype(dtype)
    values = np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])
    return np.concatenate([values, -values, np.array([np.inf, -np.inf, np.nan], dtype)])


def in_rows(library, values, width):
    """Rows that lie apart, so that each is converted by itself. Short ones take the plain C loops."""
    rows = np.zeros((-(-len(values) // width), width + 1), values.dtype)
    rows[:, :width] = np.resize(values, (len(rows), width))
    return [library.asarray(rows)[:, :width]]


@pytest.mark.parametrize("width", [7, 5000])
@pytest.mark.parametrize("half", HALVES)
def test_float32_is_rounded_alike_at_every_boundary(library, monkeypatch, half, width):
    require_dtype(library, half)
    samples = in_rows(library, boundaries(half, np.float32), width)
    assert_same_bits_in_the_core(monkeypatch, ck.Stack(dtype=half), samples)


@pytest.mark.parametrize("width", [7, 5000])
@pytest.mark.parametrize("half", HALVES)
def test_float64_is_rounded_alike_at_every_boundary(library, monkeypatch, half, width):
    require_dtype(library, half)
    rule, close = ck.Stack(dtype=half), in_rows(library, boundaries(half, np.float64), width)
    if library is np:
        assert_same_bits_in_the_core(monkeypatch, rule, close)
    else:  # it matters whether these are rounded once or twice, so the core declines
        collator = ck.Collator(rule)
        found, expected = both_ways(monkeypatch, lambda: [hash(bits(collator(close))) for _ in range(3)])
        assert found == expected
    apart = boundaries(half, np.float32).astype(np.float64)
    assert_same_bits_in_the_core(monkeypatch, rule, in_rows(library, apart, width))


@pytest.mark.parametrize("half", HALVES)
def test_numpy_and_python_floats_are_rounded_alike_for_torch(backends, monkeypatch, half):
    if "torch" not in backends:
        pytest.skip("needs --with torch")
    for value in boundaries(half, np.float64)[::1999]:
        for row in ([value.item()], np.array([value]), [value], [np.array([value])]):
            assert_same_outcomes(monkeypatch, ck.Collator(ck.Pad(dtype=half), backend="torch"), [row])


@pytest.mark.parametrize("width", [7, 5000])
@pytest.mark.parametrize("target", [*HALVES, "float32", "float64"])
@pytest.mark.parametrize("half", HALVES)
def test_every_half_is_converted_alike(library, monkeypatch, half, target, width):
    require_dtype(library, half)
    require_dtype(library, target)
    patterns = np.arange(1 << 16, dtype=np.uint16)
    if (half, target) == ("bfloat16", "float16"):
        values = (patterns.astype(np.uint32) << 16).view(np.float32)
        patterns = patterns[(np.abs(values) < 65520) | ~np.isfinite(values)]
    (rows,) = in_rows(library, patterns.view(np.int16), width)
    assert_same_bits_in_the_core(monkeypatch, ck.Stack(dtype=target), [rows.view(getattr(library, half))])


@pytest.mark.parametrize("half", HALVES)
def test_the_edges_of_halves(library, monkeypatch, half):
    require_dtype(library, half)
    below, largest = finite_halves(half)[-2:].tolist()
    overflow = largest + (largest - below) / 2
    collator = ck.Collator(ck.Pad(dtype=half), backend=library.__name__)
    for dtype in (np.float32, np.float64):
        for value in (largest, np.nextafter(dtype(overflow), dtype(0)), overflow, -overflow, 1e300):
            for place in (0, 17, 1500):
                row = np.ones(1501, dtype)
                row[place] = value
                assert_same_outcomes(monkeypatch, collator, [library.asarray(row)])
    for value in (255, 256, 257, 258, 2047, 2048, 2049, -2049, 2050, 65504, 65536, 2**24 + 1, 2**53, 2**53 + 1):
        for row in ([1, value], [0.5, value], [value, 0.5], library.asarray([1, value])):
            assert_same_outcomes(monkeypatch, collator, [row])


@pytest.mark.parametrize("source", INTEGERS)
@pytest.mark.parametrize("half", HALVES)
def test_small_integers_become_halves_in_the_core(library, monkeypatch, half, source):
    require_dtype(library, half)
    values = np.arange(-127 if source.startswith("int") else 0, 128).astype(source)
    assert_same_bits_in_the_core(monkeypatch, ck.Pad(dtype=half), [library.asarray(values)])


@pytest.mark.parametrize("options", [{}, {"max_length": 1, "truncate": "right"}])
def test_an_integer_among_floats_may_not_round(options):
    collator = ck.Collator(ck.Pad(dtype="float16", **options))
    for _ in until_compiled():
        collator([[0.5, 2048]])
    with pytest.raises(ck.CollateError, match="float16 cannot hold the value 2049"):
        collator([[0.5, 2049]])


@pytest.mark.parametrize("target", INTEGERS)
@pytest.mark.parametrize("source", [*HALVES, "float32", "float64"])
def test_floats_become_integers_only_if_whole_and_in_range(library, monkeypatch, source, target):
    require_dtype(library, source)
    ends = np.array([sign * 2.0**power for power in (0, 7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)])
    values = [*ends, *(ends - 1), *(ends + 1), *np.nextafter(ends, 0), *np.nextafter(ends.astype(np.float32), 0)]
    collator, dtype = ck.Collator(ck.Pad(dtype=target)), getattr(library, source)
    plain = [library.asarray([1.0, -0.0, 0.0], dtype=dtype)]
    assert_same_bits_in_the_core(monkeypatch, ck.Pad(dtype=target), plain)
    by_the_core(monkeypatch, collator, plain)
    for value in [*values, 0.5, -0.5, 1e-40, np.inf, -np.inf, np.nan]:
        assert_same_outcomes(monkeypatch, collator, [library.asarray([1.0, float(value)], dtype=dtype)])


@pytest.mark.parametrize(
    "rule",
    [
        ck.Stack(dtype="float16"),
        ck.Concat(dtype="int32"),
        ck.Pad(dtype="float16", batch_first=False),
        ck.Pad(dtype="int32", max_length=599_999, truncate="left"),
        ck.Pad(dtype="float16", max_length=599_999, truncate="right"),
    ],
    ids=repr,
)
def test_one_misfit_in_a_threaded_copy_is_found(library, monkeypatch, rule):
    collator, rows = ck.Collator(rule), np.ones((5, 600_000), np.float32)
    samples = list(library.asarray(rows))
    by_the_core(monkeypatch, collator, samples)

    def digest():
        return str(hash(np.asarray(collator(samples)).tobytes()))

    for place in [(0, 0), (2, 300_000), (4, -1)]:
        rows[place] = 1e30
        found, expected = both_ways(monkeypatch, lambda: outcome(digest))
        assert found == expected
        rows[place] = 1


@pytest.mark.parametrize("flatten", [False, True])
def test_a_float_mask_is_not_taken_for_all_ones(monkeypatch, flatten):
    recipe = ck.CausalLM(0, flatten=flatten)
    for mask in ([1.0, 1.0, 1.0], [1.0, 1.0, 0.0], [1.0, 1.0, 0.5]):
        assert_same_outcomes(monkeypatch, recipe, [{"input_ids": [5, 6, 7], "attention_mask": mask}])
