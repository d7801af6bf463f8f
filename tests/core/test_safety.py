"""The core on hostile memory. `nox -s sanitizers` runs these, and all other tests, under ASan and UBSan."""

import collections
import contextlib
import gc
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import collatekit as ck
from collatekit import _native
from tests.calls import outcome, until_compiled
from tests.examples import python


def test_the_core_keeps_the_gil_off():
    free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    script = "import sys, collatekit._native as native; print(not getattr(sys, '_is_gil_enabled', lambda: True)())"
    assert python("-W", "error", "-c", script) == f"{free_threaded}\n"


def test_sizes_past_two_to_the_31st():
    row = np.broadcast_to(np.uint8(1), 2**31 + 5)
    assert _native.core.read([row], 1 << 40, True, False) is not None
    values = ck.collate([row], ck.Pad(7, side="left", length=2**31 + 8), max_bytes=1 << 40)
    assert values[0, :4].tolist() == [7, 7, 7, 1] and values[0, -1] == 1
    tail = ck.collate([values[0], values[0, :2]], ck.Pad(length=2, truncate="left"), max_bytes=1 << 40)
    assert tail.tolist() == [[1, 1], [7, 7]]
    del values
    joined, offsets = ck.collate([row, np.uint8([3])], ck.Concat(offsets=True), max_bytes=1 << 40)
    assert joined[-2:].tolist() == [1, 3] and offsets.tolist() == [0, 2**31 + 5, 2**31 + 6]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float64"])
def test_huge_batches_are_copied_whole_at_any_alignment(dtype):
    """They are written past the caches, four pages at a time."""
    rng, itemsize = np.random.default_rng(0), np.dtype(dtype).itemsize
    sizes = [0, 1, *range(16380, 16460, 8), *range(32760, 32840, 8), 49152, 9_000_001]
    rows = [np.frombuffer(rng.bytes(size + 3), dtype, size // itemsize, at % 4) for at, size in enumerate(sizes)]
    assert ck.concat(rows).values.tobytes() == b"".join(row.tobytes() for row in rows)
    width = 400_001 // itemsize
    for side in "left", "right":
        gaps = [width - len(row) for row in rows[:-1]]
        expected = [np.pad(row, (gap, 0) if side == "left" else (0, gap)) for row, gap in zip(rows, gaps, strict=False)]
        assert ck.pad(rows[:-1], length=width, side=side).values.tobytes() == np.stack(expected).tobytes()


@pytest.mark.parametrize("shape", [(0, 2**40), (2**40, 0), (1,) * 8, (1,) * 9, (0,) * 8])
def test_empty_and_deep_shapes(monkeypatch, shape):
    rows = [np.empty(shape, np.int8)] * 2
    rows[0][...] = 1

    def shapes():
        calls = (ck.stack, lambda rows: ck.concat(rows).values, ck.Collator(ck.Pad(axis=-1, dtype="uint8")))
        return [outcome(lambda call=call: call(rows).shape) for call in calls]

    found = shapes()
    monkeypatch.setattr(_native, "core", None)
    assert found == shapes()


def test_subclasses_keep_their_own_behaviour(tmp_path):
    class Reversed(list):
        def __iter__(self):
            return reversed(self)

    class Doubled(dict):
        def __getitem__(self, key):
            return 2 * super().__getitem__(key)

    stored = np.memmap(tmp_path / "tokens", np.uint16, "w+", shape=4)
    stored[:] = [1, 2, 3, 4]
    collator = ck.Collator({"x": ck.Pad()})
    for _ in until_compiled():
        assert collator([{"x": [1, 2]}])["x"].tolist() == [[1, 2]]
        assert collator([{"x": Reversed([1, 2])}])["x"].tolist() == [[2, 1]]
        assert collator([Doubled(x=[1])])["x"].tolist() == [[1, 1]]
        batch = collator([{"x": stored[1:]}, {"x": stored[:1]}])["x"]
        assert type(batch) is np.ndarray and batch.tolist() == [[2, 3, 4], [1, 0, 0]]
        with pytest.raises(ck.CollateError, match="masked array"):
            collator([{"x": np.ma.masked_all(3, np.uint16)}])


def test_a_mapping_that_empties_the_samples_while_it_is_read():
    class Hostile(collections.UserDict):
        armed = False

        def __getitem__(self, key):
            for sample in samples if self.armed else ():
                sample["x"].clear()
                sample.clear()
            if self.armed:
                samples.clear()
            return super().__getitem__(key)

    collator = ck.Collator({"x": ck.Pad()})
    for Hostile.armed in (False, False, False, True):
        samples = [{"x": [1000 + at] * 50, "inner": Hostile(y=np.full(9, at))} for at in range(20)]
        with contextlib.suppress(ck.CollateError):
            assert collator(samples)["inner"]["y"][:, 0].tolist() == list(range(20))


def test_lists_and_dicts_that_other_threads_change():
    """Whatever a batch then holds was in the samples at some time. Python may raise instead."""
    samples = [{"x": [[1000, 1000]] * 40, "y": [1000] * 200} for _ in range(8)]
    collator, done = ck.Collator({"x": ck.Pad(1000), "y": ck.Pad(1000)}), threading.Event()
    collator(samples), collator(samples)

    def change():
        while not done.is_set():
            for sample in samples:
                row = sample.pop("y")
                del row[100:], sample["x"][20:]
                row.extend(int("1000") for _ in range(100))
                sample["x"].extend([int("1000")] * 2 for _ in range(20))
                sample["y"] = row

    def read(_):
        with contextlib.suppress(ValueError, TypeError, RuntimeError, IndexError):
            assert all((array == 1000).all() for array in collator(samples).values())

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(5) as threads:
        changing = threads.submit(change)
        try:
            list(threads.map(read, range(2000)))
        finally:
            done.set()
            sys.setswitchinterval(interval)
        changing.result()


def test_no_reference_leaks_over_a_million_calls(backends, request):
    """Calls that the core serves, that it declines at each of its steps, and that fail in code that it calls."""

    class Failing(collections.UserDict):
        def __getitem__(self, key):
            if self.data[key] is None:
                raise KeyError(key)
            return self.data[key]

    core, row, items, number = _native.core, np.arange(3), [1000, 2000], np.float32(1)
    rules = {
        "x": ck.Pad(mask=True, multiple_of=2, max_length=4),
        "y": ck.Pad(like="x", dtype="int16"),
        "z": ck.Concat(offsets=True),
    }
    collator = ck.Collator(rules, backend=backends[min(1, len(backends) - 1)])
    good = {"x": row, "y": [*items, 3], "z": items, "n": number, "s": "text", "m": Failing(a=1.5)}
    changes = [
        {},
        {"y": items},
        {"y": [1, 2, 2**40]},
        {"z": [1, "a"]},
        {"x": np.arange(9)},
        {"more": 1},
        {"m": Failing(a=None)},
    ]
    batches = [[good, good | change] for change in changes]
    watched = [row, items, items[0], number, good, good["m"], row.dtype, *batches]
    last = __import__("torch").ones(2) if "torch" in backends else row
    collator(batches[0]), collator(batches[0])
    (compiled,), floats = collator._planner._recent, np.ones((3, 2))
    mask = core.read([np.array([[1, 0], [1, 1], [0, 1]])], 1 << 20, False, False)
    watched += [floats, last]

    def run_by_the_core(samples):
        if call := compiled.start(samples, None):
            for write, number, extent, _ in compiled.steps[0].args[0]:
                if write(call.inputs[number], 2, call.results[extent], 1 << 20, call.results) < 0:
                    break

    def run(rounds):
        for at in range(rounds):
            for samples in batches:
                with contextlib.suppress(KeyError):
                    run_by_the_core(samples)
            core.read(watched[-1:], 1 << 20, True, False), core.read([row, items], 99, True, False), core.view(row, row)
            core.rows(floats, [0, 2], [1, 0, 2], True), core.rows(floats, [0, 3], None, False), mask.mask_lengths(True)
            mask.sizes(1), mask.joined_shape(True), mask.join(b"", False, np.empty((3, 2), int), None)
            (
                mask.cut(None, None, True),
                mask.cut(np.array([[2], [4]]), None, False),
                mask.cut(np.array([[7]]), None, False),
            )
            core.blend(floats, row, 0.5, floats.copy(), None)
            if at % 100 == 0:
                (
                    outcome(collator, batches[at % len(batches)]),
                    outcome(ck.Pack(4), [row, items]),
                    ck.CausalLM(0, shift=True)([row]),
                )
        gc.collect()
        gc.collect()  # without the GIL, what one collection frees is handed back by the next
        return sys.getallocatedblocks(), list(map(sys.getrefcount, watched))

    blocks, references = run(2000)
    later_blocks, later_references = run(100_000)
    assert later_references == references and later_blocks - blocks < 900  # the rarest call ran 1,000 times
