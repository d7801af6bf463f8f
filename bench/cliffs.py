"""One more field or option beside the plain call. It may cost what that field or option costs, and no more."""

import contextlib
from functools import partial

import numpy as np
import torch

import collatekit as ck

from . import everyday, operations, workloads
from .harness import Cliff, same
from .workloads import RNG, batches


def pairs(make, change=lambda plain: plain):
    """Inputs of the plain call, each beside its changed copy."""
    return lambda: [(plain, change(plain)) for plain in batches(make, 16)()]


def same_tokens(plain, changed, appended=()):
    """Both batches hold the same tokens, wherever their padding lies."""
    rows = [
        [ids[mask == 1].tolist() for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)]
        for batch in (plain, changed)
    ]
    assert [[*row, *appended] for row in rows[0]] == rows[1]


def causal():
    def rows():
        return list(map(torch.tensor, workloads.tokens(8)))

    def with_task(plain):
        return [{"input_ids": row, "task": at} for at, row in enumerate(plain)]

    yield Cliff("CausalLM, an int field", 1.6, pairs(rows, with_task), ck.CausalLM(0), ck.CausalLM(0))
    for name, recipe, check in (
        ('side="left"', ck.CausalLM(0, side="left"), same_tokens),
        ("position_ids", ck.CausalLM(0, position_ids=True), same_tokens),
        ("eos_id", ck.CausalLM(0, eos_id=50_000), partial(same_tokens, appended=[50_000])),
    ):
        yield Cliff(f"CausalLM, {name}", 2.5, pairs(rows), ck.CausalLM(0), recipe, check)


@contextlib.contextmanager
def default_device():
    torch.set_default_device("cpu")
    try:
        yield
    finally:
        torch.set_default_device(None)


def collators():
    def with_spans(samples):
        return [sample | {"spans": torch.tensor(RNG.integers(100, size=(RNG.integers(1, 5), 2)))} for sample in samples]

    examples, rules = partial(workloads.examples, 32, torch.tensor), everyday.RULES
    by_function = ck.Collator(rules | {"spans": torch.cat})
    yield Cliff("Collator, a function's field", 2.5, pairs(examples, with_spans), ck.Collator(rules), by_function)
    array_fill = ck.Collator(rules | {"spans": ck.Pad(fill=[0, 1])})
    yield Cliff("Collator, an array fill", 2.5, pairs(examples, with_spans), ck.Collator(rules), array_fill)
    yield Cliff(
        "Collator, a default device", 2, pairs(examples), ck.Collator(rules), ck.Collator(rules), setting=default_device
    )


def on_batches(name, convert):
    collator, rows = ck.Collator(operations.RULES), convert(RNG.permutation(32)[:16])

    def batch():
        return collator(workloads.examples(32, convert))

    def with_scalar(plain):
        return plain | {"step": 7}

    def four_takes(whole):
        return [collator.take(whole, slice(start, start + 8)) for start in range(0, 32, 8)]

    take, parts = partial(collator.take, rows=rows), lambda: collator.split(batch(), 4)
    yield Cliff(f"take, a scalar, {name}", 2, pairs(batch, with_scalar), take, take)
    with_scalars = pairs(parts, lambda plain: list(map(with_scalar, plain)))
    yield Cliff(f"join, a scalar, {name}", 2, with_scalars, collator.join, collator.join)
    yield Cliff(f"split, four takes, {name}", 1, pairs(batch), four_takes, partial(collator.split, parts=4), same)


def cases():
    yield from causal()
    yield from collators()
    yield from on_batches("tensors", torch.tensor)
    yield from on_batches("NumPy", np.asarray)
