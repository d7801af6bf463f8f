"""What every route of torch must keep: gradients, odd layouts and small floats."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import collatekit as ck
from tests.calls import until_compiled

CALLS = {
    "stack": lambda a, b: ck.stack([a[:2], b], axis=1),
    "concat": lambda a, b: ck.concat([a, b]).values,
    "pad": lambda a, b: ck.pad([a, b], 1.0, side="left", batch_first=False).values,
    "two axes": lambda a, b: ck.pad([a, b[:, :1]], axis=(0, 1), max_length=2, truncate="left").values,
    "learned fill": lambda a, b: ck.pad([a, a[:1]], b[0]).values,
    "unpad": lambda a, b: ck.unpad(ck.pad([a, b]).values, [3, 2])[1],
    "split": lambda a, b: ck.split(ck.concat([a, b]), groups=[[1, 0]])[0].values,
    "pack": lambda a, b: ck.Pack(6)([a, b])["input_ids"],
    "time major": lambda a, b: ck.unpack_time_major(ck.pack_time_major([a, b]))[1],
    "mixup": lambda a, b: ck.MixUp(1)([(a[:2], 0), (b, 1)], seed=3)[0],
}


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.no_simulator
def test_gradients_flow(lib, name):
    inputs = [torch.rand(rows, 2, dtype=torch.float64, device=lib.device, requires_grad=True) for rows in (3, 2)]
    assert CALLS[name](*inputs).device == inputs[0].device
    assert torch.autograd.gradcheck(CALLS[name], inputs, check_forward_ad=True)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.no_simulator
def test_large_batches_keep_gradients_and_tangents(lib):
    plain, mapped = torch.ones(600, 600, device=lib.device), torch.ones(2, 600, 600, device=lib.device)
    wanted = plain.clone().requires_grad_()
    for call in (ck.stack, lambda x: ck.pad(x).values, lambda x: ck.concat(x).values):
        assert torch.autograd.grad(call([plain, wanted]).sum(), wanted)[0].all()
        with torch.no_grad():
            assert not call([plain, wanted]).requires_grad
        with forward_ad.dual_level():
            assert forward_ad.unpack_dual(call([plain, forward_ad.make_dual(plain, plain)])).tangent.sum() == 360_000
        assert torch.vmap(lambda x, call=call: call([plain, x]))(mapped).sum() == 4 * 360_000


@pytest.mark.no_simulator
def test_gradients_through_samples_of_several_dtypes(lib):
    rows = [lib([1] * size, dtype).requires_grad_() for size in (0, 2, 3) for dtype in ("float16", "float64")]
    (ck.pad(rows).values * lib(range(6))[:, None]).sum().backward()
    assert [row.grad.tolist() for row in rows] == [[], [], [2, 2], [3, 3], [4, 4, 4], [5, 5, 5]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn])
@pytest.mark.parametrize("width", [3, 1 << 20])
def test_small_floats(lib, dtype, width):
    rows = [row.to(dtype) for row in lib.each([1.5, 2], [3.0])]
    for batch in (
        ck.pad(rows, -4, length=width).values,
        ck.collate([[1.5, 2], [3]], ck.Pad(-4, length=width, dtype=dtype), **lib.options),
    ):
        assert batch.dtype == dtype and lib.plain(batch[:, :3].float()) == [[1.5, 2, -4], [3, -4, -4]]
    assert ck.collate(rows[:1], ck.Stack(dtype="float32"), backend="numpy").tolist() == [[1.5, 2]]
    with pytest.raises(ck.CollateError, match="cannot hold"):
        ck.collate([lib([3.4e38], "float32")], ck.Stack(dtype=dtype))
    with pytest.raises(ck.CollateError, match="cannot hold the fill"):
        ck.pad(rows, 2049)


def test_views_and_subclasses(lib):
    class Image(torch.Tensor):
        pass

    base = lib(range(12), "float32").reshape(3, 4)
    complex_ = torch.complex(base, base)
    for view in (
        base.T,
        base[:, ::2],
        base[0].expand(2, 4),
        complex_.conj(),
        complex_.conj().imag,
        base.as_subclass(Image),
        torch.nn.Parameter(base, False),
    ):
        for batch in (ck.stack([view, view]), ck.pad([view, view]).values):
            assert batch.is_contiguous() and batch.device == base.device and batch.tolist() == [view.tolist()] * 2


@pytest.mark.no_simulator
def test_columns_and_a_ragged_keep_gradients(lib):
    values, collator = lib([[1.0], [2.0], [3.0]]).requires_grad_(), ck.Collator()
    for _ in until_compiled():
        collator.from_columns({"x": values.detach()})
    (collator.from_columns({"x": values})["x"].sum() + ck.pad(ck.Ragged(values, [0, 0, 2])).values.sum()).backward()
    assert values.grad.tolist() == [[2], [2], [1]]


@pytest.mark.parametrize(
    "rule", [ck.Pad(mask=True), ck.Pad(mask=True, side="center", mode="wrap"), ck.Concat(offsets=True, multiple_of=4)]
)
@pytest.mark.no_simulator
def test_take_join_and_move_keep_gradients(lib, rule):
    collator, rows = ck.Collator({"x": rule}), [lib([1.0] * size).requires_grad_() for size in (1, 3, 2)]
    plain = collator([{"x": row.detach()} for row in rows])
    collator.join([collator.take(plain, [0])] * 2)  # what is compiled for these must step aside
    joined = collator.join([collator([{"x": row}]) for row in rows], groups=[[2], [0], [1]])
    taken = ck.move(collator.take(joined, [2, 0, 0], trim=True), float_dtype="float32")
    sum(sample["x"].sum() for sample in collator.unbatch(taken)).backward()
    assert [row.grad.tolist() for row in rows] == [[1], [2, 2, 2], [0, 0]]


def test_dates_are_refused_with_advice(lib):
    dates, collator = [np.array(["1970-01-03"], "datetime64[D]")], ck.Collator(**lib.options)
    with pytest.raises(ck.CollateError, match=r"astype\('int64'\)"):
        collator(dates)
    assert collator([date.astype("int64") for date in dates]).tolist() == [[2]]
