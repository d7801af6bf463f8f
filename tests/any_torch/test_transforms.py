"""Under torch's tracers and transforms, every route gives what it gives outside them, and leaves samples unmarked."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import collatekit as ck
import collatekit.torch
from tests.calls import until_compiled

pytestmark = [
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated"),
]

PADDED = ck.Collator({"x": ck.Pad(-1, mask=True, lengths=True)})
CAUSAL = ck.CausalLM(0)
PACK = ck.Pack(4)
CALLS = {
    "pad": lambda a, b: ck.pad([a, b]).values,
    "left, cut": lambda a, b: ck.pad([a, b], side="left", max_length=2, truncate="left").values,
    "stack": lambda a, b: ck.stack([a[:1], b]),
    "concat": lambda a, b: ck.concat([a, b]).values,
    "collator": lambda a, b: tuple(PADDED([{"x": a, "n": 1}, {"x": b, "n": 2}]).values()),
    "converted": lambda a, b: ck.collate([a.double(), b.double()], ck.Pad(dtype="float32")),
    "drop-in": lambda a, b: collatekit.torch.default_collate([(a, b), (a * 2, b)])[0],
    "recipe": lambda a, b: tuple(CAUSAL([a.long(), b.long()]).values()),
    "made inside": lambda a, b: ck.Collator({"x": ck.Concat(multiple_of=8)})([{"x": a}, {"x": b}])["x"],
    "end token": lambda a, b: ck.CausalLM(0, eos_id=77, flatten=True)([a.long(), b.long()])["labels"],
    "mixup": lambda a, b: ck.MixUp(1)([(a, 0), (a * b, 1)], seed=3)[0],
    "pack": lambda a, b: PACK([a, b])["input_ids"],
    "length_mask": lambda a, b: ck.length_mask(a.long(), 9),
    "unpad": lambda a, b: tuple(ck.unpad(ck.pad([a, b]).values, [3, 1])),
    "large stack": lambda a, b: ck.stack([a.repeat(200_000), a.repeat(200_000) + b]),
    "large pad": lambda a, b: ck.pad([a.repeat(200_000), b.repeat(200_000)]).values,
}


def compiled(function, example):
    torch.compiler.reset()
    return torch.compile(lambda *inputs: function(*[each + 0 for each in inputs]), backend="aot_eager")


TRANSFORMS = {
    "functionalize": lambda function, example: torch.func.functionalize(function),
    "jit.trace": lambda function, example: torch.jit.trace(function, example),
    "make_fx": lambda function, example: make_fx(function)(*example),
    "compile": compiled,
}


@pytest.mark.parametrize("name", ["pad", "stack", "collator", "recipe", "length_mask"])
def test_export(lib, name):
    class Model(torch.nn.Module):
        def forward(self, a, b):
            return CALLS[name](a, b)

    exported = torch.export.export(Model(), tuple(lib.each([1, 2, 3], [4], dtype="float32"))).module()
    inputs = lib.each([5, 6, 7], [8], dtype="float32")
    torch.testing.assert_close(exported(*inputs), CALLS[name](*inputs))


@pytest.mark.parametrize(
    "transform", [pytest.param(name, marks=[pytest.mark.no_simulator] * (name == "compile")) for name in TRANSFORMS]
)
@pytest.mark.parametrize("name", CALLS)
def test_a_transformed_call_gives_what_the_plain_one_does(lib, name, transform):
    example, first, second = (
        tuple(lib.each(*pair, dtype="float32")) for pair in ([[1, 2, 3], [4]], [[5, 6, 7], [8]], [[2, 0, 9], [1]])
    )
    call = CALLS[name]
    expected = [call(*inputs) for inputs in (example, first, second)]  # by now the plans are compiled
    transformed = TRANSFORMS[transform](call, example)
    found = [transformed(*inputs) for inputs in (example, first, second)]  # none may overwrite an earlier one
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["pad", "stack", "concat", "pack", "large pad"])
@pytest.mark.no_simulator
def test_vmap_grad_and_jvp(lib, name):
    a, b = lib.each([[1, 2, 3], [5, 6, 7]], [[4], [8]], dtype="float32")
    call = CALLS[name]
    assert torch.vmap(call)(a, b).equal(torch.stack([call(*row) for row in zip(a, b, strict=True)]))
    assert torch.func.grad(lambda x: call(x, b[0]).sum())(a[0])[0] > 0
    assert torch.func.jvp(call, (a[0], b[0]), (a[1], b[1]))[1].equal(call(a[1], b[1]))


@pytest.mark.parametrize("size", [3, 100_000, 600_000])
def test_a_batch_of_any_size_can_be_detached_in_place(lib, size):
    rows = [torch.ones(length, device=lib.device) for length in (size, size)]
    batches = [
        ck.stack(rows),
        ck.stack([row.bfloat16() for row in rows], axis=1),
        *ck.pad(rows, multiple_of=7),
        *ck.concat(rows),
        ck.collate(rows, ck.Concat(multiple_of=7, dtype="float64")),
        ck.Pack(size)(rows)["input_ids"],
    ]
    assert all(batch.detach_() is batch for batch in batches)


@pytest.mark.parametrize("size", [3, 600_000])
def test_collating_leaves_no_mark_on_a_sample(lib, size):
    a, b, fill, lengths = (
        torch.ones(length, dtype=torch.int64, device=lib.device) for length in (size, size - 1, 1, 2)
    )
    for _ in until_compiled():
        ck.stack([a, a]), ck.concat([a, b]), ck.pad([a, b], fill), ck.Pad(fill), ck.length_mask(lengths, 3)
        ck.CausalLM(0, eos_id=2)([a, b]), CAUSAL([a, b]), ck.Pack(size)([a, b]), ck.pack_time_major([lengths])
        ck.collate([a, b], ck.Pad(dtype="int8"), backend="numpy"), ck.collate([a, [1]], ck.Pad())
        ck.collate([a, lib.host(b.clone())], ck.Pad(), backend="numpy"), ck.suggest([a, b]), ck.unbatch(lengths)
    for sample in (a, b, fill, lengths):
        assert len(sample.resize_(2 * size + 9)) == 2 * size + 9
