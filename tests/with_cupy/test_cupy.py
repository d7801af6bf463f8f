"""What only CuPy has."""

import cupy
import cupyx
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import collatekit as ck
from tests.examples import python

DTYPES = [bool, np.uint8, np.float16, ml_dtypes.bfloat16, np.float32, np.int64, np.complex128]
SPIN = 'extern "C" __global__ void spin() { for (long long t = clock64(); clock64() - t < 2000000000LL;); }'


@settings(max_examples=300)
@given(st.randoms(use_true_random=True))
def test_drawn_views(rng):
    """Reversed, strided, transposed and unaligned views, against the same views in NumPy."""
    dtype, ndim = rng.choice(DTYPES), rng.randint(1, 3)
    options = {"axis": tuple(range(ndim)), "side": rng.choice(["left", "right"]), "multiple_of": rng.choice([1, 4])}
    on_host, on_gpu = [], []
    for _ in range(rng.randint(1, 12)):
        base = (np.arange(9**ndim) % 50).astype(dtype).reshape([9] * ndim)
        window = tuple(slice(rng.randint(0, 8), None, rng.choice([1, 1, 1, 2, -1])) for _ in range(ndim))
        order = rng.sample(range(ndim), ndim)
        on_host.append(base[window].transpose(order))
        on_gpu.append(cupy.asarray(base)[window].transpose(order))
    for found, expected in zip(ck.pad(on_gpu, 1, **options), ck.pad(on_host, 1, **options), strict=True):
        assert found.dtype == expected.dtype and found.get().tolist() == expected.tolist()


def test_conversions_to_bfloat16():
    rule = ck.Pad(-1, dtype="bfloat16")
    for rows in ([[1.5, 2], [3]], [np.array([1.5, 2]), np.array([3.0])], [cupy.array([1.5, 2]), cupy.array([3.0])]):
        batch = ck.collate(rows, rule, backend="cupy")
        assert batch.dtype == ml_dtypes.bfloat16 and batch.get().tolist() == [[1.5, 2], [3, -1]]
    with pytest.raises(ck.CollateError, match="cannot hold"):
        ck.collate([cupy.array([3.4e38])], rule)


def test_a_device_that_is_not_there():
    with pytest.raises(ck.CollateError, match="no device 'cuda:99'"):
        ck.collate([1], backend="cupy", device="cuda:99")


def test_it_follows_a_producer_on_the_current_stream_and_does_not_wait():
    collator = ck.Collator({"x": ck.Pad(-1, mask=True, lengths=True), "host": ck.Pad()}, backend="cupy")

    def collate(value):
        return collator([{"x": cupy.full(length, value), "host": np.full(2, value)} for length in (5, 2)])

    with cupy.cuda.Stream(non_blocking=True) as stream:
        warm = [collate(9) for _ in range(3)]  # compiles, and fills the pools with wrong values
        stream.synchronize()
        del warm
        cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
        first, second = collate(3), collate(4)  # the second takes the memory of the first's samples
        assert not stream.done
    stream.synchronize()
    assert first["x"].tolist() == [[3] * 5, [3, 3, -1, -1, -1]] and first["host"].tolist() == [[3, 3]] * 2
    assert second["x_lengths"].tolist() == [5, 2] and second["host"].tolist() == [[4, 4]] * 2


def test_strided_parts_go_to_every_gpu_after_their_producer():
    collator, count = ck.Collator(ck.Pad(mask=True)), cupy.cuda.runtime.getDeviceCount()
    batch = collator([cupy.zeros(1 + at) for at in range(count + 1)])
    cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
    batch.values[...] = 7
    devices = [f"cuda:{at % count}" for at in range(count + 1)]
    for at, part in enumerate(collator.split(batch, devices=devices, trim=True)):
        assert part.values.device.id == at % count and part.values.get().tolist() == [[7] * (1 + at)]


def test_a_move_to_another_gpu_follows_the_producer():
    """Nothing here reads the source, which would wait for its producer."""
    last = cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1)
    source = cupy.zeros(4)
    cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
    source[...] = 7
    moved = ck.move(source[::2], device=last)
    with last:
        assert moved.get().tolist() == [7, 7]


def test_an_array_may_be_rewritten_once_it_is_on_its_way_to_another_gpu():
    last = cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1)
    source = cupy.full(4, 7)
    with last:
        cupy.RawKernel(SPIN, "spin")((1,), (1,), ())
    moved = ck.move(source, device=last)
    moved = moved.copy() if last.id == 0 else moved  # with one GPU nothing moves
    source[...] = 9
    assert source.get().tolist() == [9] * 4
    with last:
        assert moved.get().tolist() == [7] * 4


def test_a_pinned_array_may_be_rewritten_once_it_is_moved():
    pinned = cupyx.zeros_pinned(2)
    moved = ck.move(pinned, backend="cupy")
    pinned[:] = 9
    assert moved.tolist() == [0, 0]


@pytest.mark.posix
def test_a_forked_child_of_a_program_that_has_not_collated_yet_is_told_to_spawn():
    program = """if True:
        import os, cupy, collatekit as ck
        cupy.zeros(1).get()
        if not os.fork():
            try:
                ck.collate([1], backend="cupy")
            except ck.CollateError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "multiprocessing_context='spawn'" in python("-c", program)


def test_float64_rounds_to_a_neighbouring_bfloat16():
    """The manual allows a device to round through float32."""
    batch = ck.collate([cupy.array(1 + 2**-8 + 2**-40)], ck.Stack(dtype="bfloat16"))
    assert batch.get().item() in (1, 1 + 2**-7)
