"""What is particular to MLX: its names, dtypes and devices, its memory, and its lazy arrays."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest

import collatekit as ck
from tests.calls import until_compiled
from tests.examples import ROOT, failures_in_page, python


def described(array):
    assert isinstance(array, mx.array)
    return array.tolist(), array.dtype


@pytest.mark.parametrize(
    "options",
    [{"backend": "mlx"}, {"backend": "mlx.core"}, {"backend": mx}, {"device": mx.cpu}, {"device": mx.Device(mx.cpu)}],
    ids=["name", "module name", "module", "device type", "device"],
)
def test_each_way_to_name_mlx_works_and_pickles(options):
    collator = pickle.loads(pickle.dumps(ck.Collator(ck.Pad(), **options)))
    assert described(collator([[1, 2], [3]])) == ([[1, 2], [3, 0]], mx.int32)


def test_python_numbers_follow_mlx_samples():
    collator = ck.Collator()
    for _ in until_compiled():
        batch = collator([{"x": mx.array([1], mx.int8), "count": 2, "weight": 0.5}])
        assert described(batch["x"]) == ([[1]], mx.int8)
        assert described(batch["count"]) == ([2], mx.int32)
        assert described(batch["weight"]) == ([0.5], mx.float32)


def test_naming_mlx_does_not_import_it():
    script = "import sys, collatekit as ck; ck.Collator(backend='mlx'); ck.pad([[1]]); print('mlx' in sys.modules)"
    assert python("-c", script) == "False\n"


@pytest.mark.parametrize("device", ["cuda", "cpu:1", 0])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(ck.CollateError, match="MLX has no device"):
        ck.collate([1], backend="mlx", device=device)


def test_a_missing_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(mx, "is_available", lambda device: device == mx.cpu)
    with pytest.raises(ck.CollateError, match="MLX finds no GPU"):
        ck.collate([1], device=mx.gpu)


@pytest.mark.parametrize(("value", "dtype"), [(2**40 + 5, "int64"), (2**64 - 1, "uint64"), (0.1, "float64")])
def test_wide_numpy_samples_keep_every_bit(value, dtype):
    collator, expected = ck.Collator(backend="mlx", device="cpu"), ([[value]], getattr(mx, dtype))
    for _ in until_compiled():
        assert described(collator([np.array([value], dtype)])) == expected
        assert described(ck.move(np.array([[value]], dtype), backend="mlx", device="cpu")) == expected


def test_a_python_integer_beyond_int32_needs_a_dtype():
    with pytest.raises(ck.CollateError, match=r"sample 1: int32 cannot hold the value 2147483648\.\nChoose a dtype="):
        ck.collate([1, 2**31], backend="mlx")
    assert described(ck.collate([2**31], ck.Stack(dtype=mx.int64), backend="mlx")) == ([2**31], mx.int64)


def test_an_axis_beyond_32_bits_is_refused():
    with pytest.raises(ck.CollateError, match=r"MLX cannot hold the shape \(1, 2147483648, 0\)"):
        ck.collate([np.zeros((2**31, 0))], backend="mlx")


def test_complex128_is_narrowed_only_after_a_check():
    assert described(ck.collate([np.array(1j)], backend="mlx")) == ([1j], mx.complex64)
    with pytest.raises(ck.CollateError, match="complex64 cannot hold"):
        ck.collate([np.array(1e300j)], backend="mlx")
    with pytest.raises(ck.CollateError, match="mlx has no dtype complex128"):
        ck.collate([mx.array(1j), np.array(1e300j)], backend="mlx")


def test_float64_where_the_default_device_is_a_gpu(monkeypatch):
    """Only MLX's answer about its default device is replaced. The operations still run on the CPU."""
    collator = ck.Collator(backend="mlx")
    with mx.stream(mx.cpu):
        for _ in until_compiled():
            assert described(collator([np.array(0.5)])) == ([0.5], mx.float64)
    monkeypatch.setattr(mx, "default_device", lambda: mx.Device(mx.gpu))
    wide = mx.array(np.array(0.1), mx.float64)
    for _ in until_compiled():
        assert described(collator([np.array(0.5)])) == ([0.5], mx.float32)
        assert described(collator([wide])) == ([0.1], mx.float64)
    assert described(collator.unbatch(collator([wide]))[0]) == (0.1, mx.float64)
    assert described(ck.collate([np.array(0.1)], backend="mlx", device="cpu")) == ([0.1], mx.float64)
    with pytest.raises(ck.CollateError, match="float32 cannot hold the value 1e"):
        collator([np.array(1e300)])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_without_ml_dtypes(dtype):
    script = f"""
import sys
sys.modules["ml_dtypes"] = None
import collatekit as ck, mlx.core as mx, numpy as np
half = mx.{dtype}
samples = [{{"x": mx.array([1.5, 2], half)}}, {{"x": mx.array([3], half)}}]
collator = ck.Collator({{"x": ck.Pad(-0.5, mask=True)}})
batch = collator(samples)
converted = ck.Collator(ck.Pad(-0.5, dtype=half), backend="mlx")
for found in (
    batch["x"],
    collator.join(collator.split(batch, 2, trim=True))["x"],
    collator(collator.unbatch(batch))["x"],
    collator(list(collator.map(lambda batch: {{"x": batch["x"]}}, samples, like={{"x": "x"}})))["x"],
    converted([[1.5, 2], [3]]),
    converted([np.array([1.5, 2]), mx.array([3], half)]),
    ck.move(np.array([[1.5, 2], [3, -0.5]]), backend="mlx", float_dtype=half),
):
    assert (found.tolist(), found.dtype) == ([[1.5, 2], [3, -0.5]], half), found
print(ck.move(batch["x"], backend="numpy", float_dtype="float32").tolist())
"""
    assert python("-W", "error", "-c", script) == "[[1.5, 2.0], [3.0, -0.5]]\n"


def test_bfloat16_behind_another_dtype_is_promoted():
    assert described(ck.stack([mx.array([1.0]), mx.array([2.5], mx.bfloat16)])) == ([[1], [2.5]], mx.float32)


def test_strided_samples_are_read_by_their_strides():
    grid = mx.arange(6).reshape(2, 3)
    samples = [grid[0, ::2], grid[1, ::-1], grid.T[1], mx.broadcast_to(grid[1, 0], (2,))]
    assert ck.pad(samples, -1).values.tolist() == [[0, 2, -1], [5, 4, 3], [1, 4, -1], [3, 3, -1]]


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16])
def test_writing_to_a_sample_or_a_batch_changes_no_other(dtype):
    sample = mx.ones(2, dtype)
    batch = ck.concat([sample]).values
    on_host = ck.move(batch, backend="numpy", float_dtype="float32")
    sample[0], on_host[1] = 7, 8
    assert batch.tolist() == [1, 1]
    batch[0] = 9
    assert (sample.tolist(), on_host.tolist()) == ([7, 1], [1, 8])


def test_samples_of_a_time_first_batch_take_only_their_own_memory():
    collator = ck.Collator(ck.Stack(axis=1), backend="mlx")
    batch = collator(list(np.ones((64, 1 << 14), "float32")))
    before = mx.get_active_memory()
    samples = collator.unbatch(batch)
    assert len(samples) == 64
    assert mx.get_active_memory() - before < 2 * batch.nbytes


def test_a_large_batch_outlives_the_reuse_of_its_buffer():
    first = ck.collate([np.ones(1 << 20, "float32")], backend="mlx")
    ck.collate([np.zeros(1 << 20, "float32")], backend="mlx")
    assert first.min().item() == 1


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16])
def test_a_batch_from_another_thread_can_be_used(dtype):
    with ThreadPoolExecutor(1) as thread:
        batch = thread.submit(lambda: ck.pad([mx.ones(2, dtype), mx.ones(1, dtype)])).result()
    assert (batch.values * batch.mask).tolist() == [[1, 1], [1, 0]]


def test_collating_computes_nothing_in_mlx():
    """That is why it cannot hang in a forked worker. MLX refuses to compute on a stream of another thread."""
    with ThreadPoolExecutor(1) as thread:
        foreign = thread.submit(mx.default_stream, mx.cpu).result()
    collator = ck.Collator({"x": ck.Pad(mask=True)}, backend="mlx")
    with mx.stream(foreign):
        with pytest.raises(RuntimeError, match="no Stream"):
            mx.eval(mx.array(1) + 1)
        for sample in ([1.0], np.ones(1, "float32"), mx.array([1.0])):
            assert collator.unbatch(collator([{"x": sample}]))[0]["x"].tolist() == [1]


def test_the_manuals_page():
    assert not failures_in_page(ROOT / "docs" / "mlx.md", ["mlx"])
