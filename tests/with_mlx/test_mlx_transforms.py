"""Collating under MLX's transforms, and training on its batches."""

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest
from mlx.optimizers import SGD

import collatekit as ck
from collatekit._backends.mlx_transforms import is_traced
from tests.calls import until_compiled

PADDING = ck.Collator({"x": ck.Pad(mask=True)})


def padded(x):
    return PADDING([{"x": x}, {"x": x[:1]}])


# Each call, and how often each of three elements occurs in its result.
CALLS = {
    "stack": (lambda x: ck.stack([mx.zeros(3), x, x]), [2, 2, 2]),
    "concat": (lambda x: ck.concat([x, x[1:]]).values, [1, 2, 2]),
    "pad": (lambda x: padded(x)["x"], [2, 1, 1]),
    "pad left": (lambda x: ck.pad([x, x[:1]], side="left").values, [2, 1, 1]),
    "pad two axes": (lambda x: ck.pad([x[None], x[:2, None]], axis=(0, 1)).values, [2, 2, 1]),
    "edge mode": (lambda x: ck.collate([x, x[:1]], ck.Pad(mode="edge")), [4, 1, 1]),
    "truncate": (lambda x: ck.collate([x], ck.Pad(max_length=2, truncate="left")), [0, 1, 1]),
    "beside NumPy": (lambda x: ck.collate([np.zeros(3, "float32"), x], backend="mlx"), [1, 1, 1]),
    "beside a list": (lambda x: ck.pad([[0.0], x]).values, [1, 1, 1]),
    "lists of arrays": (lambda x: ck.pad([[x[0], x[1]], [x[1]]]).values, [1, 2, 0]),
    "unpad": (lambda x: ck.unpad(x[None], [2])[0], [1, 1, 0]),
    "take": (lambda x: ck.Collator().take({"x": x}, [2, 2, 0])["x"], [1, 0, 2]),
    "split": (lambda x: ck.split({"x": x}, 3)[1]["x"], [0, 1, 0]),
    "join": (lambda x: ck.Collator().join([{"x": mx.zeros(2)}, {"x": x}])["x"], [1, 1, 1]),
    "move": (lambda x: ck.move(x, float_dtype="bfloat16", device="cpu"), [1, 1, 1]),
}
READ_VALUES = {
    "unbatch": (lambda x: PADDING.unbatch({"x": x[None], "x_mask": x[None] < 3})[0]["x"], [1, 1, 0]),
    "narrowing": (lambda x: ck.collate([x], ck.Stack(dtype="float16")), [1, 1, 1]),
    "map": (lambda x: next(iter(PADDING.map(lambda it: it["x"], [{"x": x}], like="x"))), [1, 1, 1]),
}


@pytest.mark.parametrize("name", CALLS | READ_VALUES)
@pytest.mark.parametrize("evaluated", [False, True])
def test_gradients_reach_the_samples(name, evaluated):
    call, counts = (CALLS | READ_VALUES)[name]

    def total(x):
        if evaluated:
            mx.eval(x)
        return call(x).sum()

    x = mx.array([1.0, 2, 3])
    for _ in until_compiled():
        call(x)  # a plan from outside the transform must not serve inside it
        assert mx.grad(total)(x).tolist() == counts


@pytest.mark.parametrize("name", CALLS)
def test_compile_and_vmap_bake_in_no_values(name):
    call = CALLS[name][0]
    rows = mx.array([[1.0, 2, 3], [4, 5, 6]])
    expected, compiled = [call(row).tolist() for row in rows], mx.compile(call)
    assert [compiled(row).tolist() for row in rows] == expected
    assert mx.vmap(call)(rows).tolist() == expected


@pytest.mark.parametrize("name", ["unbatch", "narrowing"])
@pytest.mark.parametrize("transform", [mx.compile, mx.vmap])
def test_hidden_values_are_an_error(name, transform):
    with pytest.raises(ck.CollateError, match=r"needs the values, which mx\.compile and mx\.vmap hide"):
        transform(lambda x: READ_VALUES[name][0](x.flatten()))(mx.array([[1.0, 2, 3]]))


def test_hidden_lengths_are_not_taken_for_another_layout():
    collator = ck.Collator(default=ck.Pad(mask="mask"), backend="mlx")
    with pytest.raises(ck.CollateError, match="needs the values"):
        mx.compile(collator.unbatch)(collator([{"x": [1, 2]}, {"x": [3]}]))


def test_length_mask_under_compile():
    assert mx.compile(lambda lengths: ck.length_mask(lengths, 2))(mx.array([1])).tolist() == [[True, False]]


def test_forward_mode_and_checkpoints():
    x = mx.array([1.0, 2])
    assert mx.jvp(lambda x: padded(x)["x"], [x], [x * 3])[1][0].tolist() == [[3, 6], [3, 0]]
    assert mx.grad(mx.checkpoint(lambda x: (padded(x)["x"] ** 2).sum()))(x).tolist() == [4, 4]


def test_gradients_with_compilation_disabled():
    mx.disable_compile()
    try:
        assert mx.grad(lambda x: padded(x)["x"].sum())(mx.ones(2)).tolist() == [2, 1]
    finally:
        mx.enable_compile()


def test_only_arrays_that_a_transform_follows_count_as_traced():
    constant, found = mx.ones(2), []

    def total(x):
        found.extend([is_traced([constant]), is_traced([constant, x])])
        return x.sum()

    mx.grad(total)(mx.ones(2))
    assert found == [False, True]
    assert not is_traced([constant])


def test_a_training_step_on_a_padded_batch_is_that_on_its_samples():
    documents = [[3, 4, 5, 6], [7, 8], [1, 2, 9]]
    batch = ck.CausalLM(0, multiple_of=8, backend="mlx")(documents)
    mx.random.seed(0)
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10))

    def loss_on_batch():
        targets = batch["labels"][:, 1:]
        scored = targets != -100
        return (nn.losses.cross_entropy(model(batch["input_ids"][:, :-1]), targets * scored) * scored).sum()

    def loss_one_by_one():
        return sum(nn.losses.cross_entropy(model(ids[:-1]), ids[1:]).sum() for ids in map(mx.array, documents))

    loss, gradients = nn.value_and_grad(model, loss_on_batch)()
    expected_loss, expected = nn.value_and_grad(model, loss_one_by_one)()
    assert loss.item() == pytest.approx(expected_loss.item())
    for ours, theirs in zip(gradients["layers"], expected["layers"], strict=True):
        np.testing.assert_allclose(ours["weight"], theirs["weight"], atol=1e-6)
    SGD(0.1).update(model, gradients)
    assert loss_on_batch().item() < loss.item()
