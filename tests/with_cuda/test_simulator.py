"""What torch's simulated devices catch and count, each by a program that does it."""

import pytest
import torch

from tests.simulators.torch_device import count

pytestmark = pytest.mark.simulated


def test_tensors_are_plain_and_know_their_device():
    tensor = torch.arange(3, device="cuda:1")[1:] + 1
    assert (type(tensor), str(tensor.device), tensor.tolist()) == (torch.Tensor, "cuda:1", [2, 3])


@pytest.mark.parametrize("second", ["cpu", "cuda:0"])
def test_an_operation_on_two_devices_is_refused(second):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device="cuda:1") + torch.ones(2, device=second)


def test_numpy_cannot_view_a_device():
    with pytest.raises(TypeError, match="cuda"):
        torch.ones(2, device="cuda").numpy()


def test_fresh_memory_is_garbage():
    assert torch.empty(2, dtype=torch.uint8, device="cuda").tolist() == [0xA5] * 2


@pytest.mark.parametrize(("non_blocking", "arrived"), [(True, [9, 9]), (False, [1, 1])])
def test_pinned_memory_is_read_late_unless_the_upload_blocks(non_blocking, arrived):
    pinned = torch.ones(2).pin_memory()
    moved = pinned.to("cuda", non_blocking=non_blocking)
    pinned.fill_(9)
    assert moved.tolist() == arrived


def test_a_view_of_pinned_memory_is_pinned():
    assert torch.from_numpy(torch.ones(4).pin_memory().numpy()[2:]).is_pinned()
    assert not torch.ones(4).is_pinned()


def test_each_kind_of_work_is_counted():
    with count() as log:
        (torch.ones(4).to("cuda")[:2] + 1).sum().item()
    assert [event.kind for event in log if event.kind != "allocation"] == ["upload", "wait", "launch", "launch", "wait"]
    assert log.bytes("upload", "pageable") == 16
    assert log.bytes("allocation", "device") == 16 + 8 + 4
