"""The kernel without a GPU. The `kernel` route also takes the rest of the suite through it."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import collatekit as ck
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
