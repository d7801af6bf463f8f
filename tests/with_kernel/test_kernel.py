"""The kernel without a GPU. The `kernel` route also takes the rest of the suite through it."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import collatekit as ck
from collatekit._backends import Layout, kernel, torch_kernel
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
    layout = Layout(np.array([[2], [0], [1]]), (0,), (2, 2), [0, 2], True, "int32", np.array(-1, "int32"))
    plan = kernel.plan(layout, layout.fill.tobytes(), [1024, 2048])
    assert (plan.name, plan.grid) == ("pad8", (1, 3))
    assert plan.table.tolist() == [-1, -1, 3, 2, 1, 1, 2, 1024, 2, 8, 0, 0, 0, 2048, 1, 8]


@settings(max_examples=500)
@given(st.randoms(use_true_random=True))
def test_drawn_views(rng):
    layouts.check_drawn_views(rng, "cpu")


def test_one_launch_for_any_size(launches):
    layouts.check_many_rows("cpu")
    layouts.check_many_elements("cpu")
    assert launches == ["pad2", "pad16"]


def test_gradients_take_another_route(launches):
    assert ck.pad([torch.ones(2, requires_grad=True)], axis=-1).values.requires_grad and not launches
