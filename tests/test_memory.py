"""Reused buffers, threads, forks and interruptions."""

import gc
import os
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import collatekit as ck
from collatekit._backends import memory

SIZE = memory.LARGE // 4


def large(value, make=np.asarray):
    return ck.stack([make(np.full(SIZE, value, np.int32))] * 2)


def test_a_free_buffer_is_reused_and_can_be_released():
    ck.release_memory()
    address = large(1).ctypes.data
    assert large(2).ctypes.data == address
    assert ck.release_memory() >= 8 * SIZE and ck.release_memory() == 0


def test_idle_memory_is_capped():
    buffers = [memory.empty((memory.IDLE_CAP // 3,), np.dtype("uint8")) for _ in range(5)]
    del buffers
    assert 0 < ck.release_memory() <= memory.IDLE_CAP


def test_whatever_is_held_is_never_written_to(lib):
    held = [lib.host(large(1, lib))[1, 5:], ck.unbatch(large(1, lib))[0], ck.split(large(1, lib), 2)[1], large(1, lib)]
    held.append(memoryview(large(1)))
    for value in range(2, 12):
        large(value, lib)
    assert all(
        (np.asarray(each if isinstance(each, np.ndarray | memoryview) else lib.host(each)) == 1).all() for each in held
    )


def test_a_batch_is_freed_without_the_cycle_collector():
    collator = ck.Collator({"x": ck.Pad(mask=True), "y": ck.Pad(like="x")})
    gc.disable()
    try:
        batch = collator([{"x": np.ones(2), "y": np.ones(2)}])
        collator.split(batch, 1), collator.unbatch(batch)
        reference = weakref.ref(batch["x"])
        del batch
        assert reference() is None
    finally:
        gc.enable()


def test_eight_threads_share_a_collator(lib):
    collator = ck.Collator({"x": ck.Pad(-1, length=SIZE), "y": ck.Pad(-1, lengths=True)}, **lib.options)

    def work(value):
        batch = collator([{"x": np.full(SIZE - 1, value, np.int32), "y": [value] * value, "n": value}] * 2)
        x = lib.host(batch["x"])
        return (x[:, :-1] == value).all() and (x[:, -1] == -1).all() and lib.plain(batch["y_lengths"]) == [value] * 2

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(1, 65)))


@pytest.mark.posix
def test_a_forked_child_and_its_parent_keep_their_batches():
    held = large(1)
    large(2)
    child = os.fork()
    if not child:
        del held
        batches = [large(3), large(4)]
        os._exit(int(not all((batch == value).all() for batch, value in zip(batches, (3, 4), strict=True))))
    mine = large(5)
    assert os.waitpid(child, 0)[1] == 0 and (held == 1).all() and (mine == 5).all()


def test_an_interrupt_at_any_call_leaves_the_collator_usable():
    collator = ck.Collator({"x": ck.Pad(mask=True), "y": ck.Concat(offsets=True)})
    samples = [{"x": np.ones(SIZE), "y": [1]}, {"x": np.ones(1), "y": [2, 3]}]
    expected = collator(samples)
    for stop in range(1, 400, 3):
        calls = iter(range(stop, -1, -1))

        def interrupt(frame, event, argument, calls=calls):
            if frame.f_code.co_name != "__del__" and "<" not in frame.f_code.co_name and not next(calls, 1):
                raise KeyboardInterrupt

        sys.settrace(interrupt)
        try:
            collator(samples)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        np.testing.assert_equal(collator(samples), expected)
    with pytest.raises(ck.CollateError):
        collator([*samples, {"x": 1, "y": [1]}])
    np.testing.assert_equal(collator(samples), expected)
