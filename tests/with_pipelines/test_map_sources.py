"""`map` on other libraries' datasets and outputs, and its progress bar."""

import datasets
import pytest
import torch
from torch.utils.data import TensorDataset

import collatekit as ck

ROWS = [[n] * (n % 3 + 1) for n in range(10)]
COLLATOR = ck.Collator({"ids": ck.Pad(mask=True)}, backend="torch")


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_bar_has_a_total_where_the_source_has_a_length(capsys, is_streamed):
    source = datasets.Dataset.from_dict({"ids": ROWS})
    source = source.to_iterable_dataset() if is_streamed else source
    found = COLLATOR.map(lambda batch: batch["ids"], source, like="ids", progress=True)
    assert [each.tolist() for each in found] == ROWS
    assert ("10sample [" if is_streamed else "10/10 [") in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tensor_that_is_kept_holds_its_own_size(dtype):
    for tokens in COLLATOR.map(lambda batch: batch["ids"].to(dtype), {"ids": ROWS}, like="ids", max_padding=None):
        assert tokens.dtype == dtype and tokens.untyped_storage().nbytes() == tokens.nbytes


def test_gradients_flow_and_nested_outputs_are_cut_by_row():
    weight = torch.ones(2, requires_grad=True)
    found = ck.Collator().map(lambda batch: batch[0] * weight, TensorDataset(torch.ones(5, 2)), max_rows=2)
    sum(found).sum().backward()
    assert weight.grad.tolist() == [5, 5]

    def jagged(batch):
        return torch.nested.nested_tensor(ck.unpad(batch["ids"], batch["ids_mask"].sum(1)), layout=torch.jagged)

    assert [each.tolist() for each in COLLATOR.map(jagged, {"ids": ROWS}, max_padding=None)] == ROWS


@pytest.mark.parametrize("form", ["arrow", "pandas", "numpy", "torch"])
def test_a_dataset_in_any_format(form):
    source = datasets.Dataset.from_dict({"ids": ROWS}).with_format(form)
    assert [each.tolist() for each in COLLATOR.map(lambda batch: batch["ids"], source, like="ids", buffer=4)] == ROWS
