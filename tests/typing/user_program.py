"""A user's program, which `nox -s types` checks with mypy against the installed package. It also runs."""

from collections.abc import Iterator
from typing import Any, assert_type

import jax
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import collatekit as ck

tensors = [torch.ones(2), torch.ones(2)]
padded = ck.pad(tensors, -1, side="left", multiple_of=8)
assert_type(padded, ck.Padded[Tensor])
values, mask, lengths = padded
assert_type(mask, Tensor)
assert_type(ck.pad(each for each in tensors).values, Tensor)
assert_type(ck.stack(tensors), Tensor)
assert_type(ck.concat(tensors), ck.Ragged[Tensor])
assert_type(ck.pad(ck.concat(tensors)).values, Tensor)
assert_type(ck.unpad(values, lengths, side="left"), list[Tensor])

jax_arrays = [jax.numpy.ones(2)]
assert_type(ck.pad(jax_arrays).lengths, jax.Array)
assert_type(ck.concat(jax_arrays).offsets, jax.Array)


def from_numpy(rows: list[NDArray[np.float32]]) -> NDArray[np.float32]:
    return ck.pad(rows).values


# Lists and scalars become arrays of a type that they do not tell.
assert_type(ck.pad([[1, 2], [3]]).values, Any)
assert_type(ck.stack([np.float32(1)]), Any)
assert_type(ck.unpad([[1, 0]], [1]), list[Any])


def without_a_parameter(batch: ck.Padded) -> int:
    return int(batch.lengths.sum())


without_a_parameter(padded)

recipe = ck.CausalLM(0, eos_id=2, edit=lambda sample, rng: sample, rename={"labels": "targets"})
assert_type(recipe([[5, 6]]), dict[str, Any])
assert_type(ck.Seq2Seq(0).from_columns({"input_ids": [[5]]}), dict[str, Any])
assert_type(ck.Pack(4)([[5]]), dict[str, Any])
assert_type(recipe.map(lambda batch: batch["input_ids"], [[5]], like=ck.Generated("input_ids")), Iterator[Any])

collators: list[ck.BaseCollator] = [recipe, ck.Collator({"x": ck.Pad(mask=True)}, backend="torch"), ck.Pack(4)]
loader = DataLoader(TensorDataset(values), batch_sampler=ck.TokenBatchSampler([8, 8], 16), collate_fn=collators[1])


def mistakes() -> None:
    """Each of these is an error, or mypy would report the comment as unused."""
    ck.pad(tensors, side="top")  # type: ignore[arg-type]
    ck.pad(tensors, lenght=8)  # type: ignore[call-overload]
    ck.pad(tensors).values.astype("int32")  # type: ignore[attr-defined]
    ck.CausalLM(0, eos="</s>")  # type: ignore[call-arg]
