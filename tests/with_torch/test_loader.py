"""Real DataLoaders: workers, the hand-over of batches, draws, and two ranks."""

import copy
import io
import json
import multiprocessing
import os
import pickle
import resource
import signal
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import numpy.random  # or torch's workers import it, which fails on Python 3.11 if a collection then imports too
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import collatekit as ck
from tests.examples import python

pytestmark = pytest.mark.linux
LARGE = 400_000
COLLATOR = ck.Collator({"x": ck.Pad(-1, mask=True, lengths=True)}, backend="torch")


def samples(count, size=3):
    return [{"x": np.full(size + n % 3, n), "n": n, "s": str(n)} for n in range(count)]


def descriptors():
    targets = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    return sum("memfd:" in target or "/dev/shm/" in target for target in targets)


@pytest.mark.parametrize("size", [3, 50_000, LARGE])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
)
def test_workers_change_nothing(size, options):
    dataset = samples(7, size)
    loader = DataLoader(dataset, 2, collate_fn=COLLATOR, **options)
    for _ in range(2):
        for at, batch in enumerate(loader):
            expected = COLLATOR(dataset[2 * at : 2 * at + 2])
            assert type(batch) is dict and list(batch) == list(expected) and batch.pop("s") == expected.pop("s")
            torch.testing.assert_close(batch, expected)
        assert at == 3


class Stream(IterableDataset):
    def __iter__(self):
        return ck.Pack(8, rows=2, backend="torch").stream([n + 1] * 3 for n in range(get_worker_info().id, 20, 2))


def test_an_iterable_dataset():
    batches = list(DataLoader(Stream(), batch_size=None, num_workers=2))
    assert {type(batch) for batch in batches} == {dict}
    assert torch.cat([batch["input_ids"].ravel() for batch in batches]).bincount()[1:].tolist() == [3] * 20


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_pin_memory_reaches_every_tensor(monkeypatch):
    """Without a GPU nothing is pinned, so this follows torch's walk over the batch."""
    from torch.utils.data._utils.pin_memory import pin_memory

    assert len(list(DataLoader(samples(4), 2, collate_fn=COLLATOR, num_workers=1, pin_memory=True))) == 2
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda *arguments, **options: "pinned")
    batch = pin_memory(ck.collate([([1], 2)], (ck.Pad(mask=True),), backend="torch"))
    assert list(batch) == [ck.Padded("pinned", "pinned", "pinned"), "pinned"]


@pytest.mark.parametrize("backend", ["torch", "numpy"])
@pytest.mark.parametrize("size", [3, LARGE])
def test_containers_arrive_plain_and_hold_one_descriptor_at_most(backend, size):
    row = np.arange(size)
    for rule, sample, kind in [
        (None, {"a": row, "b": row, "c": {"d": row[:5]}}, dict),
        ((ck.Pad(mask=True), None), (row, row), tuple),
        (ck.Pad(mask=True), row, ck.Padded),
        (ck.Concat(offsets=True), row, ck.Ragged),
        (None, row, torch.Tensor if backend == "torch" else np.ndarray),
    ]:
        collator = ck.Collator(rule, backend=backend)
        batches = list(DataLoader([sample] * 20, 2, collate_fn=collator, num_workers=1))
        held = descriptors()
        assert {type(batch) for batch in batches} == {kind}
        saved = io.BytesIO()
        torch.save(batches[-1], saved)
        torch.testing.assert_close(torch.load(io.BytesIO(saved.getvalue()), weights_only=False), collator([sample] * 2))
        del batches
        assert held - descriptors() <= (10 if size == LARGE else 0)


def edit(found):
    batch = COLLATOR(found)
    batch["x"][:, 0] = 7
    batch |= {"double": batch["x"] * 2, "view": batch["x"][:, 1:3], "half": torch.ones(2).bfloat16()}
    del batch["x_mask"]
    saved = io.BytesIO()
    torch.save(batch, saved)
    copies = torch.load(io.BytesIO(saved.getvalue())), pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch)
    return batch, [type(each) in (dict, OrderedDict) and each["x"].equal(batch["x"]) for each in copies]


@pytest.mark.parametrize("size", [3, LARGE])
def test_a_batch_can_be_edited_and_saved_in_the_worker(size):
    ((batch, copies),) = DataLoader(samples(2, size), 2, collate_fn=edit, num_workers=1)
    assert copies == [True] * 3 and "x_mask" not in batch and batch["half"].dtype == torch.bfloat16
    assert batch["x"][1, :2].tolist() == [7, 1] and batch["double"].equal(batch["x"] * 2)
    assert batch["view"].equal(batch["x"][:, 1:3])


def block_of(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, stop = (int(end, 16) for end in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < stop:
            assert "memfd:collatekit" in line
            return line.split()[4]


def test_blocks_are_reused_but_never_while_anyone_holds_them():
    held, blocks, (ours, theirs) = {}, set(), multiprocessing.Pipe()
    for n, batch in enumerate(DataLoader(samples(60, LARGE), 1, collate_fn=COLLATOR, num_workers=1)):
        assert (batch["x"] == n).all()
        blocks.add(block_of(batch["x"]))
        if n in (3, 20):
            held[n] = batch["x"][0, 5:].numpy()
        if n == 10 and not (child := os.fork()):  # a forked child holds it when we no longer do
            theirs.recv()
            os._exit(int(not (batch["x"].numpy() == 10).all()))
    ours.send(None)
    assert os.waitpid(child, 0)[1] == 0 and all((view == n).all() for n, view in held.items())
    assert len(blocks) < 20


def test_a_workers_error_keeps_its_type_and_field():
    with pytest.raises(ck.CollateError, match=r"sample 1, field \['x'\]: shape"):
        list(DataLoader(samples(2), 2, collate_fn=ck.Collator(), num_workers=1))


def no_room(worker):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))  # shared blocks are files


def test_full_shared_memory():
    options = {"collate_fn": COLLATOR, "num_workers": 1, "worker_init_fn": no_room}
    with pytest.raises(ck.CollateError, match="shared memory has no room"):
        list(DataLoader(samples(2, LARGE), 2, **options))
    assert len(list(DataLoader(samples(2, 50_000), 2, **options))) == 1  # this size can still go by value


# It prints the KiB of the worker's block that remain: a file's memory stays while it has a name, or a process holds it.
# The machine's total of shared memory would also count the tests that run beside this one.
KILLED = """
import multiprocessing, os, signal, numpy as np, torch, collatekit as ck
from pathlib import Path
from collatekit._workers.blocks import pool
ours, theirs = multiprocessing.Pipe()
def die(samples):
    batch = ck.collate(samples, backend="torch")
    assert "memfd:collatekit" in open("/proc/self/maps").read()
    theirs.send(os.fstat(pool.blocks[0].file.fileno()))
    os.kill(os.getpid(), signal.SIGKILL)
try:
    list(torch.utils.data.DataLoader([np.ones(1 << 24)] * 4, 4, collate_fn=die, num_workers=1))
except RuntimeError:
    block = ours.recv()
    held = [Path("/proc/self/maps").read_text(), *map(os.path.realpath, Path("/proc/self/fd").iterdir())]
    remains = block.st_nlink or multiprocessing.active_children() or "memfd:collatekit" in str(held)
    print(block.st_size // 1024 if remains else 0)
"""


def test_a_killed_worker_leaves_nothing():
    assert int(python("-c", KILLED)) < 256 * 1024  # KiB; its block had 512 MiB


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("name", ["MaskedLM", "MixUp", "CutMix"])
def test_draws_repeat_with_the_seed_and_differ_otherwise(name, persistent):
    def run(rank):
        torch.manual_seed(0)
        if name == "MaskedLM":
            recipe, dataset = ck.MaskedLM(0, 1, 99, special_ids=[], seed=5, rank=rank), [[9] * 50] * 32
        else:
            recipe, dataset = (
                getattr(ck, name)(4, seed=5, rank=rank),
                [(np.full((30, 30), n % 8.0), 0) for n in range(32)],
            )
        loader = DataLoader(dataset, 8, collate_fn=recipe, num_workers=2, persistent_workers=persistent)
        return [batch["input_ids" if name == "MaskedLM" else 0].tobytes() for _ in range(2) for batch in loader]

    first = run(0)
    assert run(0) == first and len({*first, *run(1)}) == 16


RANK = """
import json, sys, numpy as np, torch, torch.distributed as dist, collatekit as ck
rank = int(sys.argv[1])
dist.init_process_group("gloo", "file://" + sys.argv[2], rank=rank, world_size=2)
lengths = np.random.default_rng(0).integers(1, 60, 101)
dataset = [{"x": np.ones(length), "n": n} for n, length in enumerate(lengths)]
sampler = ck.TokenBatchSampler(lengths, 200, rank=rank, world_size=2)
seen = torch.zeros(101)
collator = ck.Collator({"x": ck.Pad()}, backend="torch")
for batch in torch.utils.data.DataLoader(dataset, batch_sampler=sampler, collate_fn=collator):
    step = batch["n"].bincount(minlength=101)
    dist.all_reduce(step)  # a rank with more batches would wait here for ever
    seen += step
dist.destroy_process_group()
print(json.dumps(seen.tolist()))
"""


def test_two_ranks_finish_an_epoch_in_step(tmp_path):
    def rank(number):
        return json.loads(python("-c", RANK, number, tmp_path / "store", env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}))

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(rank, range(2))) == [[1] * 101] * 2
