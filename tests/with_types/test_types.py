"""attrs, pydantic, pytrees, TensorDicts and MetaTensors."""

import dataclasses
from typing import Any

import attrs
import equinox
import flax.struct
import jax
import numpy as np
import pydantic
import pytest
import torch
from monai.data import MetaTensor, decollate_batch, list_data_collate
from tensordict import TensorDict, tensorclass
from torch.utils import _pytree

import collatekit as ck
from tests.calls import until_compiled


def attrs_class():
    return attrs.make_class("Sample", {"x": attrs.field(), "y": attrs.field(converter=int)}, slots=True, frozen=True)


def pydantic_class():
    class Sample(pydantic.BaseModel, extra="allow"):
        x: Any

    return Sample


def plain_class():
    class Sample:
        def __init__(self, x, y, unit="m"):
            self.x, self.y, self.unit = x, y, unit

    return Sample


def jax_class():
    cls, key = plain_class(), jax.tree_util.GetAttrKey
    jax.tree_util.register_pytree_with_keys(
        cls, lambda it: ([(key("x"), it.x), (key("y"), it.y)], it.unit), lambda unit, leaves: cls(*leaves, unit)
    )
    return cls


def torch_class():
    cls, key = plain_class(), _pytree.GetAttrKey
    _pytree.register_pytree_node(
        cls,
        lambda it: ([it.x, it.y], it.unit),
        lambda leaves, unit: cls(*leaves, unit),
        flatten_with_keys_fn=lambda it: ([(key("x"), it.x), (key("y"), it.y)], it.unit),
    )
    return cls


@pytest.mark.parametrize("make", [attrs_class, pydantic_class, jax_class, torch_class])
@pytest.mark.parametrize("registered", [False, True])
def test_classes_open_by_a_dict_or_when_registered(lib, make, registered):
    cls = make()
    samples = [cls(x=lib([1] * size), y=size) for size in (2, 1)]
    assert type(ck.collate(samples)) is list
    if registered:
        ck.register(cls)
    collator = ck.Collator(default=ck.Pad(mask=True)) if registered else eval(ck.suggest(samples))
    for _ in until_compiled():
        batch = collator(samples)
        assert type(batch) is cls and (lib.plain(batch.x.values), lib.plain(batch.y)) == ([[1, 1], [1, 0]], [2, 1])
    back = collator.unbatch(collator.join([collator.take(batch, [1], trim=True), batch]))
    assert [(type(it), lib.plain(it.x)) for it in back] == [(cls, [1]), (cls, [1, 1]), (cls, [1])]
    assert ck.move(batch, backend="numpy").y.tolist() == [2, 1] and ".x.values" in repr(ck.describe(batch))


@pytest.mark.parametrize("make", [jax_class, torch_class])
def test_a_pytrees_own_data_must_agree(make):
    cls = make()
    assert ck.collate([cls(1, 2, "cm")] * 2, {}).unit == "cm"
    with pytest.raises(ck.CollateError, match=r"sample 1, .*static"):
        ck.collate([cls(1, 2), cls(1, 2, "cm")], {})


def test_private_attributes_are_static_and_tensorclasses_refused():
    class Private(pydantic.BaseModel):
        x: int
        _source: int = 5

    @tensorclass
    class Tensors:
        x: torch.Tensor

    samples = [Private(x=1), Private(x=2)]
    samples[0]._source = 1
    assert ck.unbatch(ck.collate(samples[:1], {}), {})[0]._source == 1
    with pytest.raises(ck.CollateError, match="static"):
        ck.collate(samples, {})
    with pytest.raises(ck.CollateError, match="to_tensordict"):
        ck.collate([Tensors(x=torch.ones(1))])


def equinox_class():
    class Sample(equinox.Module):
        x: Any
        size: int = equinox.field(static=True)

    return Sample


def flax_class():
    @flax.struct.dataclass
    class Sample:
        x: Any
        size: int = flax.struct.field(pytree_node=False)

    return Sample


def jax_dataclass():
    cls = dataclasses.make_dataclass("Sample", ["x", "size"])
    return jax.tree_util.register_dataclass(cls, data_fields=["x"], meta_fields=["size"])


@pytest.mark.parametrize("make", [equinox_class, flax_class, jax_dataclass])
def test_static_fields_through_two_jitted_calls(make):
    cls, collator, traces = make(), ck.Collator(backend="jax"), []
    samples = [cls(np.full(3, at, "float32"), 2) for at in range(2)]
    for _ in until_compiled():
        with pytest.warns(UserWarning, match=r"register\(Sample\)") as caught:
            assert collator(samples).size.shape == (2,)
        assert caught[0].filename == __file__

    @jax.jit
    def step(batch):
        traces.append(1)
        return batch.x[:, : batch.size].sum()

    ck.register(cls)
    assert [step(collator(samples)).item() for _ in range(3)] == [2] * 3 and len(traces) == 1
    assert [each.size for each in collator.unbatch(collator(samples))] == [2, 2]
    with pytest.raises(ck.CollateError, match=r"sample 2, field \.size: found 3"):
        collator([*samples, cls(samples[0].x, 3)])


def test_tensordicts():
    samples = [TensorDict(x=torch.ones(size), inner={"n": size}, name=str(size)) for size in (2, 1, 3)]
    collator = ck.Collator({"x": ck.Pad(mask=True)})
    for batch in [collator(samples) for _ in range(3)] + [eval(ck.suggest(samples))(samples)]:
        assert isinstance(batch, TensorDict) and batch.batch_size == batch["inner"].batch_size == (3,)
        assert (batch[1]["x_mask"].tolist(), batch[1]["name"]) == ([True, False, False], "1")
    joined = collator.join(collator.split(batch, groups=[[2], [1, 0]], trim=True), groups=[[2], [1, 0]])
    assert (joined.exclude("name") == batch.exclude("name")).all()
    for found, sample in zip(collator.unbatch(joined), samples, strict=True):
        assert found.batch_size == () and found["name"] == sample["name"] and found["x"].equal(sample["x"])
    moved = ck.move(batch, float_dtype="float16")
    assert (moved.batch_size, moved["x"].dtype, moved[2]["name"]) == ((3,), torch.float16, "3")
    assert ck.Collator({"x": ck.Pad()}, rows=4)(samples)["row_mask"].tolist() == [True, True, True, False]
    assert type(ck.collate(samples[:1], backend="numpy")["x"]) is np.ndarray
    assert ck.CausalLM(0)([TensorDict(input_ids=torch.arange(3))])["labels"].tolist() == [[0, 1, 2]]
    assert ck.collate([TensorDict({"x": torch.ones(2)}, [2])] * 3).batch_size == (3,)
    with pytest.raises(ck.CollateError, match="a row for each sample"):
        ck.collate(samples, {"x": ck.Concat()})


def scans(*scales):
    return [{"scan": MetaTensor(torch.ones(1, 2, 2), affine=torch.eye(4) * scale)} for scale in scales]


@pytest.mark.parametrize("rule", [None, ck.Pad(axis=1), ck.Concat(offsets=True)])
def test_no_metatensor_gets_anothers_affine(rule):
    collator = ck.Collator({"scan": rule})
    with pytest.warns(UserWarning, match="Custom"):
        assert type(collator(scans(1, 2))["scan"]) is torch.Tensor
    assert collator(scans(2, 2))["scan"].affine[0, 0] == 2


def test_custom_keeps_each_metatensors_affine():
    collator = ck.Collator({"scan": ck.Custom(list_data_collate, decollate_batch)})
    batch = collator(scans(1, 2, 3))
    assert [each["scan"].affine[0, 0] for each in collator.unbatch(collator.take(batch, [2, 0]))] == [3, 1]
    with pytest.raises(ck.CollateError, match="Custom"):
        ck.Collator().take(batch, [2, 0])
