"""The kernel without a GPU. The `kernel` route also takes the rest of the suite through it."""

import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import collatekit as ck
from collatekit import _native
from collatekit._backends import Layout, kernel, torch_kernel
from collatekit._backends.torch import TORCH
from tests import host_kernel, layouts
from tests.libraries import Library


@pytest.fixture(autouse=True)
def launches():
    with Library("torch:kernel").active():
        host_kernel.launches.clear()
        yield host_kernel.launches


@pytest.mark.parametrize("architecture", ["80", "90"])
def test_nvrtc_compiles_it(architecture):
    code = bytes(torch_kernel.compile_for(architecture).code)
    assert all(b"pad%d" % word in code for word in (1, 2, 4, 8, 16))


def test_the_table():
    layout = Layout(np.array([[2], [0], [1]]), (0,), (2, 2), [0, 2], "left", "int32", np.array(-1, "int32"))
    plan = kernel.plan(layout, layout.fill.tobytes(), [1024, 2048], [], True)
    assert (plan.name, plan.blocks, plan.mask) == ("pad8", 1, (3, 2))
    head, lengths, addresses, block = [-1, -1, 3, 1, 1, 0, 6, 12], [2, 0, 1], [1024, 0, 2048], [1, 2, 1, 2, 0, 1]
    assert plan.table.tolist() == head + lengths + addresses + block + block
    assert plan.table[plan.lengths].tolist() == lengths


@settings(max_examples=500)
@given(st.randoms(use_true_random=True))
def test_drawn_views(rng):
    layouts.check_drawn_views(rng, "cpu")


def test_one_launch_for_any_size(launches):
    layouts.check_many_rows("cpu")
    layouts.check_many_elements("cpu")
    assert [launch.name for launch in launches] == ["pad2", "pad16"]


@pytest.mark.parametrize("options", [{}, {"side": "left", "max_length": 2, "truncate": "left"}, {"axis": (0, 1)}])
def test_one_launch_and_one_transfer_make_values_mask_and_lengths(launches, monkeypatch, options):
    sent, from_host = [], TORCH.from_host
    monkeypatch.setattr(TORCH, "from_host", lambda *arguments: sent.append(1) or from_host(*arguments))
    rows = [torch.rand(length, 2) for length in (3, 0, 1)]
    expected = [array.tolist() for array in ck.pad([row.numpy() for row in rows], **options)]
    for padded in ck.pad(rows, **options), ck.collate(rows, ck.Pad(mask=True, **options)):
        assert [array.tolist() for array in padded] == expected
    assert len(launches) == len(sent) == 2


def test_a_mask_over_max_bytes_is_not_allocated(launches):
    with pytest.raises(ck.CollateError, match="max_bytes"):
        ck.pad([torch.ones(10)], max_bytes=45)
    assert [launch.mask for launch in launches] == [None]


def test_gradients_take_another_route(launches):
    assert ck.pad([torch.ones(2, requires_grad=True)], axis=-1).values.requires_grad and not launches


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("truncate", ["left", "right"])
def test_a_collator_plans_once_and_launches_once_a_field(launches, monkeypatch, side, truncate):
    rules = {
        "x": ck.Pad(-1, axis=(0, 1), max_length=3, side=side, truncate=truncate, mask=True, mask_dtype="int64"),
        "ids": ck.Pad(max_length=3, side=side, truncate=truncate, lengths=True, optional=True),
        "labels": ck.Pad(-100, like="ids", optional=True),
    }
    collator, rng = ck.Collator(rules, rows=4), np.random.default_rng(0)
    for turn in range(20):
        samples = [
            {"x": rng.random(rng.integers(1, 6, 2)), "ids": ids, "labels": -ids, "n": 1, "name": "a"}
            for ids in (rng.integers(9, size=rng.integers(1, 6)) for _ in range(3))
        ]
        samples[1] |= {"ids": None, "labels": None}
        expected = ck.Collator(rules, rows=4)(samples)
        if turn == 2:
            monkeypatch.setattr(collator._planner, "_start_by_walk", None)
        launches.clear()
        batch = collator(ck.move(samples, backend="torch"))
        assert (turn < 2 or len(launches) == 3) and list(batch) == list(expected)
        for key, array in expected.items():
            np.testing.assert_array_equal(batch[key], array, strict=True)
        batch["ids_lengths"].detach_()


def test_the_core_never_follows_an_address_on_a_device():
    core, rows = _native.core, [torch.ones(2, 2, dtype=torch.bool)]
    assert core.read(rows, 1 << 20, True, False) is None
    table = core.read(rows, 1 << 20, True, True)
    assert not table.within(-9, 9) and not table.join(b"", False, np.empty((2, 2), bool), None)
    assert table.mask_lengths(False) is None and table.cut(None, None, False) is None
    with pytest.raises(ValueError, match="no writer"):
        core.Writer("block", table, (("values", "bool", b"\0", None),), (), (-1, -1), None, np.empty, 1 << 20, None)


@pytest.mark.parametrize("missing", ["driver", "package", "core"])
def test_a_kernel_that_cannot_run_warns_once(missing, monkeypatch):
    from cuda.core._utils.cuda_utils import NVRTCError

    def device(index):
        raise NVRTCError("no driver")

    monkeypatch.setattr("cuda.core.Device", device)
    if missing == "package":
        monkeypatch.setitem(sys.modules, "cuda.core", None)
    if missing == "core":
        monkeypatch.setattr(_native, "core", None)
    cause = {"driver": "NVRTCError: no driver", "package": "install cuda-core", "core": "compiled core"}[missing]
    gpu = torch.device("cuda", 10 + len(missing))
    with pytest.warns(UserWarning, match=f"cannot run on {gpu}.*{cause}"):
        assert torch_kernel._cuda_launcher(gpu) is None
    assert torch_kernel._cuda_launcher(gpu) is None


def test_without_a_launcher_the_library_pads(launches, monkeypatch):
    monkeypatch.setattr(torch_kernel, "launcher", lambda device: None)
    collator = ck.Collator(ck.Pad(-1))
    assert [collator([torch.ones(2), torch.ones(1)]).tolist() for _ in range(3)] == [[[1, 1], [1, -1]]] * 3
    assert not launches
