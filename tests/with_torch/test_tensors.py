"""What only torch has: meta, sparse and nested tensors, and RNNs."""

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence

import collatekit as ck
from collatekit._backends import Backend, backend_named
from collatekit._backends.torch import TORCH


def test_collating_reads_no_values():
    def meta(*shape, dtype=torch.int64):
        return torch.empty(shape, dtype=dtype, device="meta")

    rules = {
        "x": ck.Pad(mask=True, lengths=True, dtype="int8"),
        "n": ck.Concat(sample_index=True),
        "e": ck.Concat(index_into="n", offsets=True),
    }
    collator = ck.Collator(rules, rows=3)
    batch = collator([{"y": 1, "x": meta(n), "x_mask": meta(n), "n": meta(n, 2), "e": meta(1)} for n in (2, 5)])
    assert all(array.is_meta for array in batch.values()) and batch["x"].shape == (3, 5)
    for recipe in (
        ck.CausalLM(0, side="left", position_ids=True),
        ck.CausalLM(0, pack=8),
        ck.Pack(8),
        ck.Seq2Seq(0),
        ck.MaskedLM(0, 1, 9, special_ids=[2]),
    ):
        assert all(array.is_meta for array in recipe([meta(2), meta(5)]).values())
    assert ck.length_mask(meta(2), 4).is_meta and ck.collate([np.ones(2)], backend="torch", device="meta").is_meta
    for call in (
        lambda: collator.unbatch(batch),
        lambda: ck.CausalLM(0, eos_id=1)([meta(2)]),
        lambda: ck.collate([meta(1)], backend="numpy"),
    ):
        with pytest.raises(ck.CollateError, match="meta tensors have none"):
            call()
    for call in (ck.pad, ck.stack):
        with pytest.raises(ck.CollateError, match=r"sample 1: an array of torch on meta"):
            call([torch.ones(1), meta(1, dtype=torch.float32)])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_unfaithful_tensors_are_refused_by_name():
    dense = torch.ones(2, 2)
    nested = [torch.nested.as_nested_tensor([dense], layout=layout) for layout in (torch.strided, torch.jagged)]
    for odd, name in (
        (dense.to_sparse(), "sparse"),
        (dense.to_sparse_csr(), "sparse"),
        *((it, "nested") for it in nested),
    ):
        for call in (ck.collate, ck.pad):
            with pytest.raises(ck.CollateError, match=f"sample 1: found a {name} tensor"):
                call([dense, odd])


def test_an_lstm_takes_time_major_packing():
    torch.manual_seed(0)
    lstm, sequences = torch.nn.LSTM(3, 4, bidirectional=True), [torch.rand(n % 7 + 1, 3) for n in range(40)]
    ours, (our_state, _) = lstm(PackedSequence(*ck.pack_time_major(sequences)))
    theirs, (their_state, _) = lstm(pack_sequence(sequences, enforce_sorted=False))
    torch.testing.assert_close(our_state, their_state)
    torch.testing.assert_close(ck.unpack_time_major(ours), torch.nn.utils.rnn.unpack_sequence(theirs))


def test_range_checks_read_a_summary_from_an_accelerator(monkeypatch):
    read, to_host = [], TORCH.to_host
    monkeypatch.setattr(TORCH, "accelerator", True)
    monkeypatch.setattr(Backend, "tuned", False)  # the core would see that they lie on the host
    monkeypatch.setattr(TORCH, "to_host", lambda array: read.append(array.numel()) or to_host(array))
    rules = {"nodes": ck.Concat(dtype="int16"), "edges": ck.Concat(index_into="nodes")}
    batch = ck.collate([{"nodes": torch.arange(100), "edges": torch.arange(50)}] * 2, rules)
    assert batch["edges"][-1] == 149 and read == [2, 1]


def test_a_jagged_output_is_cut_and_described():
    rows = [torch.ones(length, 2) for length in (3, 1, 2)]
    batch = {"out": torch.nested.as_nested_tensor(rows, layout=torch.jagged)}
    torch.testing.assert_close([sample["out"] for sample in ck.unbatch(batch)], rows)
    torch.testing.assert_close([row for part in ck.split(batch, 2) for row in part["out"].unbind()], rows)
    assert "(3, ragged)" in repr(ck.describe(batch))


def test_a_meta_batch_with_filler_rows_splits():
    collator = ck.Collator(rows=3)
    assert len(collator.split(collator([{"x": torch.ones(2, device="meta")}]), 2)) == 2


def test_a_stored_batch_loads_with_its_class_allowed(tmp_path):
    torch.save(ck.pad([torch.ones(1)]), tmp_path / "batch")
    with torch.serialization.safe_globals([ck.Padded]):
        assert torch.load(tmp_path / "batch").lengths.tolist() == [1]


def test_a_jagged_or_sparse_column():
    jagged = torch.nested.nested_tensor([torch.tensor([1]), torch.tensor([2, 3])], layout=torch.jagged)
    recipe = ck.CausalLM(0, rules={"sparse": ck.Drop()})
    batch = recipe.from_columns({"input_ids": jagged, "sparse": torch.eye(2).to_sparse()})
    assert batch["input_ids"].tolist() == [[1, 0], [2, 3]]


def test_move_leaves_batch_sizes_on_the_cpu():
    packed = ck.pack_time_major([torch.ones(2), torch.ones(1)])
    for each in (packed, torch.nn.utils.rnn.PackedSequence(*packed)):
        moved = ck.move({"words": each, "n": np.ones(2)}, device="meta")
        assert moved["words"].data.is_meta and moved["n"].is_meta and moved["words"].batch_sizes.tolist() == [2, 1]


@pytest.mark.parametrize("device", ["mps", "xpu", "xpu:3", "hpu", "xla", "vulkan"])
def test_a_kind_of_device_that_is_missing(device):
    for call in (ck.Collator(backend="torch", device=device), lambda rows: ck.move(rows, device=device)):
        with pytest.raises(ck.CollateError, match=f"cannot use the device '{device}'"):
            call([torch.ones(1)])


def test_a_device_has_the_name_that_its_tensors_give():
    collator = ck.Collator(ck.Pad(mask=True), device="cpu:0")
    assert collator.join([collator([torch.ones(2)])] * 2).values.tolist() == [[1, 1], [1, 1]]
    assert backend_named("torch").at("cpu:0") is backend_named("torch")


def test_a_device_without_float64_gets_checked_float32(monkeypatch):
    """Meta stands in for MPS."""
    monkeypatch.setattr(backend_named("torch").at("meta"), "_has_float64", False)
    collator = ck.Collator(ck.Pad(), backend="torch", device="meta")
    wide = torch.ones(1, dtype=torch.float64)
    for rows in [np.ones(1)], [wide], [wide, np.ones(2)]:
        assert collator(rows).dtype == ck.move(rows, backend="torch", device="meta")[0].dtype == torch.float32
        with pytest.raises(ck.CollateError, match="float32 cannot hold the value 1e"):
            collator([row * 1e300 for row in rows])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
def test_a_nested_tensor_serves_as_a_column(layout):
    columns = {"x": torch.nested.nested_tensor([torch.ones(2), torch.ones(1), torch.ones(3)], layout=layout)}
    collator = ck.Collator({"x": ck.Pad()})
    assert collator.from_columns(columns)["x"].tolist() == [[1, 1, 0], [1, 0, 0], [1, 1, 1]]
    assert [int(each) for each in collator.map(lambda batch: batch["x"].sum(1), columns, buffer=2)] == [2, 1, 3]


def test_c_types_of_one_size_move_alike():
    for code in "LQILQ":  # NumPy calls two of them equal, and torch knows one
        array = np.arange(3, dtype=code)
        moved = ck.move(array, backend="torch")
        assert moved.tolist() == [0, 1, 2] and str(moved.dtype) == f"torch.{array.dtype.name}"
