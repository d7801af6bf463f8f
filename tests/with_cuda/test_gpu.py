"""What only CUDA tensors have."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import collatekit as ck
from collatekit._backends import kernel, torch_kernel
from tests import layouts


@settings(max_examples=300)
@given(st.randoms(use_true_random=True))
def test_drawn_views(rng):
    layouts.check_drawn_views(rng, "cuda")


def test_large_sizes():
    layouts.check_many_rows("cuda")
    layouts.check_many_elements("cuda")


def test_a_kernel_that_was_asked_for_is_there():
    assert not kernel.ENABLED or torch_kernel.launcher(torch.device("cuda", 0)), "install cuda-core"


@pytest.mark.no_simulator
def test_it_follows_a_producer_on_the_current_stream_and_does_not_wait():
    collator = ck.Collator({"x": ck.Pad(-1, mask=True, lengths=True), "host": ck.Pad()}, device="cuda")

    def collate():
        rows = [torch.full((length,), 3, device="cuda") for length in (5, 2)]
        return collator([{"x": row, "host": np.ones(2), "half": torch.ones(2).bfloat16(), "n": 1} for row in rows])

    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        collate()["x"].add_(9)  # compiles, allocates, and leaves wrong values in freed memory
        torch.cuda.synchronize()
        torch.cuda._sleep(2_000_000_000)
        batch = collate()
        assert not stream.query()
        torch.full((5,), 8, device="cuda")  # takes the memory of a sample that was freed
    stream.synchronize()
    assert batch["x"].tolist() == [[3] * 5, [3, 3, -1, -1, -1]]


@pytest.mark.no_simulator
def test_staging_is_not_reused_before_its_transfer():
    collator = ck.Collator(ck.Pad(), backend="torch", device="cuda")
    torch.cuda._sleep(1_000_000_000)
    batches = [collator([np.full(100_000, value), np.full(7, value)]) for value in range(20)]
    assert all((batch[0] == value).all() for value, batch in enumerate(batches))


def test_a_pinned_batch_may_be_rewritten_once_it_is_split(request):
    batch = torch.ones(2, 100_000).pin_memory()
    if not request.config.getoption("simulated"):  # the simulated device is always behind
        torch.cuda._sleep(1_000_000_000)
    (part,) = ck.split(batch, 1, devices=["cuda"])
    batch.zero_()
    assert part.is_cuda and part.all()


@pytest.mark.simulated
def test_a_pinned_batch_moves_by_one_transfer_and_no_copy(gpu):
    batch = {"x": torch.ones(4, 100).pin_memory()}
    with gpu.count() as log:
        ck.move(batch, device=gpu.device)
    assert (log.number("upload", "pinned"), log.number("allocation", "pinned")) == (1, 0)


def test_functionalize():
    def collate(row):
        return ck.CausalLM(0, eos_id=2)([row, row[:1]])["input_ids"]

    assert torch.func.functionalize(collate)(torch.tensor([5, 2], device="cuda")).tolist() == [[5, 2], [5, 2]]


@pytest.mark.no_simulator
def test_gradients_flow_back_to_the_host():
    row = torch.ones(3, requires_grad=True)
    ck.collate([row, row[:1]], ck.Pad(), device="cuda").sum().backward()
    assert row.grad.tolist() == [2, 1, 1]


def test_a_device_that_is_not_there():
    with pytest.raises(ck.CollateError, match="no device 'cuda:99'"):
        ck.collate([1], backend="torch", device="cuda:99")


@pytest.mark.no_simulator
def test_launches_do_not_grow_with_the_batch():
    def launches(count):
        rows = [torch.ones(1 + at % 9, device="cuda") for at in range(count)]
        ck.pad(rows)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
            ck.pad(rows)
            torch.cuda.synchronize()
        return sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())

    assert 0 < launches(60) <= launches(10) + 1
    assert not kernel.ENABLED or launches(1000) == 2  # the table's transfer, and the kernel


def test_two_devices_in_one_field():
    with pytest.raises(ck.CollateError, match="sample 1: an array of torch on cpu"):
        ck.pad([torch.ones(1, device="cuda"), torch.ones(1)])


@pytest.mark.no_simulator
@pytest.mark.posix
def test_loader_workers():
    torch.ones(1, device="cuda")
    options = {"batch_size": 2, "num_workers": 1, "multiprocessing_context": "fork"}
    (batch,) = torch.utils.data.DataLoader(
        [[1], [2, 3]], collate_fn=ck.Collator(ck.Pad(mask=True), backend="torch"), pin_memory=True, **options
    )
    assert all(tensor.is_pinned() for tensor in batch)
    with pytest.raises(ck.CollateError, match="spawn"):
        list(torch.utils.data.DataLoader([1, 2], collate_fn=ck.Collator(backend="torch", device="cuda"), **options))


if kernel.ENABLED and shutil.which("compute-sanitizer"):

    @pytest.mark.no_simulator
    def test_compute_sanitizer_finds_nothing(monkeypatch):
        monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
        script = "import random, tests.layouts as l; [l.check_drawn_views(random.Random(n), 'cuda') for n in range(99)]"
        subprocess.run(["compute-sanitizer", "--error-exitcode", "1", sys.executable, "-c", script], check=True)
