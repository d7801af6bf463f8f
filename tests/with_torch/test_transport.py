"""Whatever works with torch's own batch from a worker works with ours."""

import collections
import gc
import os
import random
import resource
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

import collatekit as ck
import collatekit.torch
from collatekit._workers import mapping

pytestmark = pytest.mark.linux
MIB = 1 << 20
Pair = collections.namedtuple("Pair", "a b")


def descriptors():
    return len(os.listdir("/proc/self/fd"))


def mapped():
    """The sizes of the files of ours that this process has mapped."""
    lines = [
        line.split()[0].split("-")
        for line in Path("/proc/self/maps").read_text().splitlines()
        if "memfd:collatekit" in line
    ]
    return [int(stop, 16) - int(start, 16) for start, stop in lines]


def load(samples, collate, size=1, **options):
    return DataLoader(samples, size, collate_fn=collate, num_workers=1, timeout=60, **options)


@pytest.fixture(params=["file_descriptor", "file_system"])
def strategy(request):
    before = torch.multiprocessing.get_sharing_strategy()
    torch.multiprocessing.set_sharing_strategy(request.param)
    yield
    torch.multiprocessing.set_sharing_strategy(before)


class Drawn:
    """A dataset whose fields have drawn sizes, on both sides of each threshold, and a collator that edits."""

    def __init__(self, seed):
        rng = random.Random(seed)
        self.sizes = rng.choices([0, 1, 50, 20_000, 100_000, 300_000, 600_000], k=rng.choice([1, 3, 12]))
        self.edits = rng.choices(["none", "none", "in place", "view", "new", "twice"], k=len(self.sizes))
        self.collator = ck.Collator(default=ck.Pad(mask=True), backend=rng.choice(["torch", "numpy"]))

    def __len__(self):
        return 12

    def __getitem__(self, at):
        return {
            f"f{key}": np.arange(size - size * (at % 5) // 9, dtype=np.float32) + at
            for key, size in enumerate(self.sizes)
        }

    def __call__(self, samples):
        batch = self.collator(samples)
        for key, edit in enumerate(self.edits):
            array = batch[f"f{key}"]
            if edit == "in place":
                array += 1
            elif edit != "none":
                batch[f"more{key}"] = {"view": array.T[::3], "new": array * 2, "twice": array}[edit]
        return batch


@pytest.mark.parametrize("seed", range(8))
def test_drawn_batches_equal_those_without_a_worker(seed, strategy):
    rng, dataset = random.Random(seed), Drawn(seed)
    options = {"num_workers": rng.choice([1, 2]), "persistent_workers": seed % 2 == 0}
    loader = DataLoader(
        dataset, 2, collate_fn=dataset, multiprocessing_context="spawn" if seed < 2 else "fork", **options
    )
    kept = []
    for _ in range(1 if seed == 1 else 2):
        for batch, expected in zip(loader, DataLoader(dataset, 2, collate_fn=dataset), strict=True):
            assert type(batch) is dict and list(batch) == list(expected)
            torch.testing.assert_close(batch, expected, rtol=0, atol=0)
            own = [key for key in batch if not key.startswith("more")]
            kept += [(batch[key], expected[key]) for key in rng.sample(own, rng.randint(0, 2))]
            for pair in rng.sample(kept, min(len(kept), 1)):
                for array in pair:
                    array[..., ::1000] = 0
            kept = [pair for pair in kept if rng.random() < 0.8]
    del loader
    for array, expected in kept:
        torch.testing.assert_close(array, expected, rtol=0, atol=0)


def test_a_kept_field_holds_about_its_own_size():
    sample = {"label": 1, "image": torch.ones(3, 224, 224), "depth": torch.ones(2, 224, 224)}
    for key, most in ("label", 0), ("depth", 1.25):
        kept = [batch[key] for batch in load([sample] * 64, ck.Collator(), 16)]
        assert sum(mapped()) <= most * sum(array.nbytes for array in kept)
        assert all(array.untyped_storage().nbytes() == array.nbytes for array in kept)
        del kept


@pytest.mark.parametrize("backend", ["torch", "numpy"])
@pytest.mark.parametrize("size", [560_000, 2 * MIB])
def test_kept_batches_hold_no_descriptor_and_nothing_in_dev_shm(backend, size, strategy):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors() + 64, limits[1]))
    try:
        batches = iter(load([{"x": np.ones(size, np.uint8)}] * 150, ck.Collator(backend=backend)))
        kept = list(batches)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    files = list(Path("/dev/shm").glob(f"torch_{batches._workers[0].pid}_*"))  # other tests have files there too
    assert len(kept) == 150 and all(batch["x"].all() for batch in kept) and len(files) < 50


class Cached(IterableDataset):
    """Collates once, and yields that batch in each epoch, after adding `step` to it."""

    def __init__(self, size, backend, step):
        self.size, self.backend, self.step, self.batch = size, backend, step, None

    def __iter__(self):
        if self.batch is None:
            self.batch = ck.collate([{"x": np.full(self.size, 8, np.float32)}], backend=self.backend)
        self.batch["x"] += self.step
        yield self.batch


def unchanged(batch):
    return batch


@pytest.mark.parametrize("backend", ["torch", "numpy"])
@pytest.mark.parametrize("size", [3, 200_000, 800_000])
def test_neither_side_sees_what_the_other_writes(backend, size):
    loader, seen = load(Cached(size, backend, 0), unchanged, None, persistent_workers=True), []
    for _ in range(3):
        for batch in loader:
            seen.append(batch["x"].mean().item())
            batch["x"] /= 2
    assert seen == [8, 8, 8]
    loader = load(Cached(size, backend, 1), unchanged, None, persistent_workers=True)
    assert [batch["x"].mean().item() for batch in [batch for _ in range(3) for batch in loader]] == [9, 10, 11]


def test_a_worker_may_cache_results():
    def cache(_):
        cached = [ck.collate([np.full(2 * MIB, at, np.uint8)]) for at in range(5)]
        before = descriptors()
        cached += [ck.collate([np.full(2 * MIB, at, np.uint8)]) for at in range(5, 100)]
        return descriptors() - before, [int(batch.max()) for batch in cached]

    assert list(load([0], cache)) == [(0, list(range(100)))]


def test_a_batch_brings_no_temporary_along():
    collator = ck.Collator({"x": ck.Pad(dtype="float32", max_length=16_000, truncate="right")}, backend="torch")
    (batch,) = load([{"x": np.ones(500_000)}] * 40, collator, 40)
    assert batch["x"].shape == (40, 16_000) and sum(mapped()) < 1.25 * batch["x"].nbytes


@pytest.mark.parametrize("count", [3, 2000])
def test_many_arrays_in_a_list(count):
    arrays = [np.full(4096, at) for at in range(count)]
    (found,) = load(arrays, ck.Collator(ck.Keep()), count)
    assert np.array_equal(found, arrays) and not mapped()


@pytest.mark.parametrize("side", [4, 600])
def test_strides_survive(side):
    def edit(samples):
        batch = ck.collate(samples)
        image = batch["image"]
        batch["last"] = image.contiguous(memory_format=torch.channels_last)
        batch["mask"] = image[:, :1].expand(-1, 64, -1, -1)
        batch |= {"turned": image.mT, "most": image[..., 1:], "fortran": np.asfortranarray(image.numpy())}
        return batch

    samples = [{"image": torch.rand(3, side, side)}] * 2
    (found,), expected = load(samples, edit, 2), edit(samples)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert found.pop("fortran").flags.f_contiguous and found["mask"].stride(1) == 0
    assert found.pop("mask").untyped_storage().nbytes() <= 2 * expected["image"].nbytes
    assert all(
        tensor.stride() == expected[key].stride() and tensor.detach_() is tensor for key, tensor in found.items()
    )


def test_a_received_batch_can_go_on_to_another_process():
    (batch,) = load([{"x": torch.ones(MIB)}], ck.Collator())
    (again,) = load([batch["x"]], torch.stack)
    assert again.sum() == MIB and batch["x"].share_memory_().sum() == MIB


class Stream(IterableDataset):
    def __iter__(self):
        return ck.Pack(MIB, rows=1, backend="torch").stream([[1, 2]])


def test_a_streams_batches_come_our_way():
    (batch,) = DataLoader(Stream(), batch_size=None, num_workers=1)
    assert type(batch) is dict and len(mapped()) == 4


@pytest.mark.parametrize("collate", [ck.collate, collatekit.torch.default_collate])
def test_a_batch_can_be_a_sample_in_the_worker(collate):
    def twice(samples):
        plain = [Pair(torch.ones(1), torch.ones(1)), {"a": torch.ones(1)}, (torch.ones(1),), torch.ones(1)]
        made = [
            collate([sample])
            for sample in (Pair(*torch.ones(2)), {"a": torch.ones(())}, (torch.ones(()),), torch.ones(()))
        ]
        return collate([{"all": tuple(made)}, {"all": tuple(plain)}])

    (found,), expected = load([0], twice), twice([0])
    assert repr(found) == repr(expected) and type(found["all"][0]) is Pair


def with_a_lambda(samples):
    return ck.collate([{"n": n, "f": (lambda: 0) if n == 1 else "text"} for n in samples])


def test_what_cannot_be_sent_is_an_error_and_the_loader_goes_on():
    batches = iter(load(range(3), with_a_lambda))
    assert next(batches)["n"] == 0
    with pytest.raises(ck.CollateError, match=r"cannot be sent.*lambda"):
        next(batches)
    assert next(batches)["n"] == 2
    with pytest.raises(ck.CollateError, match="cannot be sent"):
        list(load(range(3), lambda samples: ["nested", with_a_lambda(samples)]))


def without_memfd(worker):
    mapping._libc = object()


@pytest.mark.parametrize("backend", ["torch", "numpy"])
@pytest.mark.parametrize("size", [3, MIB, 4 * MIB])
def test_a_system_without_memfd_takes_torchs_way(backend, size):
    (batch,) = load([{"x": np.ones(size, np.uint8)}], ck.Collator(backend=backend), worker_init_fn=without_memfd)
    assert type(batch) is dict and batch["x"].sum() == size and not mapped()


def dies_at_the_third(samples):
    batch = ck.collate([{"x": np.ones(MIB)}], backend="torch")
    if samples == [2]:
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    return batch


@pytest.mark.parametrize("end", ["killed", "left early"])
def test_nothing_stays_behind(end):
    def run():
        if end == "killed":
            with pytest.raises((RuntimeError, OSError, EOFError)):  # as in torch, by what notices first
                list(load(range(9), dies_at_the_third))
        else:
            next(iter(load([{"x": np.ones(MIB)}] * 9, ck.Collator())))
        gc.collect()

    threads = set(threading.enumerate())
    run()
    before = descriptors()
    run()
    for thread in set(threading.enumerate()) - threads:  # the queues' threads close their pipes as they end
        thread.join(60)
    assert not mapped() and descriptors() <= before
    assert not any("collatekit" in os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
