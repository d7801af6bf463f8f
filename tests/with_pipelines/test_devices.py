"""Other libraries' ways to move a batch. The meta device stands in for a GPU."""

import numpy as np
import pytest
import ray.train.torch
import torch
from accelerate.utils import send_to_device
from lightning.fabric.utilities import move_data_to_device
from ray.data._internal.utils.torch_utils import DefaultFinalizeFn
from torch.nn.utils.rnn import PackedSequence

import collatekit as ck
from collatekit.ray import CollateFn

META = torch.device("meta")
COLUMNS = {"input_ids": np.array([[1, 2], [3, 4]])}


@pytest.mark.parametrize("send", [send_to_device, move_data_to_device])
def test_a_time_major_batch_keeps_its_batch_sizes_on_the_cpu(send):
    packed = send({"x": ck.pack_time_major([torch.ones(2), torch.ones(3)])}, META)["x"]
    assert [array.device.type for array in PackedSequence(*packed)] == ["meta", "cpu", "meta", "meta"]
    assert send(ck.pack_time_major([[1], [2, 3]]), META).data.tolist() == [2, 1, 3]


@pytest.mark.parametrize("flatten", [False, True])
@pytest.mark.parametrize("extra", [{}, {"name": np.array(["a", "b"], object)}])
def test_a_batch_reaches_rays_device_whatever_it_holds(flatten, extra, monkeypatch):
    recipe = ck.CausalLM(0, flatten=flatten, backend="torch")
    assert CollateFn(recipe)(COLUMNS | extra)["labels"].is_cpu
    named = CollateFn(recipe, device="meta")(COLUMNS | extra)
    monkeypatch.setattr(ray.train.torch, "get_device", lambda: META)
    for batch in named, CollateFn(recipe)(COLUMNS | extra):
        batch = DefaultFinalizeFn(META)(batch).data
        assert {value.device for value in batch.values() if isinstance(value, torch.Tensor)} == {META}
        assert batch.get("name") == (["a", "b"] if extra else None)
        assert batch.get("max_length_q") == (2 if flatten else None)
