"""What every route of JAX must keep: no compiling, tracers, and commitment."""

import contextlib
import dataclasses
import random

import jax
import numpy as np
import pytest

import collatekit as ck
from tests.cases import Case, check


@contextlib.contextmanager
def compilations():
    events = []

    def listen(name, duration, **details):
        events.extend([name] * name.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.clear_event_listeners()


def test_new_lengths_compile_nothing(lib):
    jax.clear_caches()
    rows = [lib(range(1, length), "uint16") for length in (131, 77, 102)]
    with compilations() as events:
        for seed in range(100):
            check(Case(random.Random(seed), lib))
        ck.unpad(*ck.pad(rows)[::2]), ck.unpack_time_major(ck.pack_time_major(rows))
        ck.length_mask(rows[0], 555), ck.MixUp(1, num_classes=2)([(lib(np.ones(91)), 1)])
        for recipe in (
            ck.CausalLM(0, eos_id=1),
            ck.CausalLM(0, flatten=True),
            ck.Pack(333),
            ck.MaskedLM(0, 1, 200, special_ids=[]),
        ):
            recipe.unbatch(recipe.split(recipe(rows), 2, trim=True)[0])
        assert not events
        rows[0][:17]
        assert events


def test_inside_jit(lib):
    def everything(a, b):
        padded = ck.pad([a, b, [7]], -1, side="left", max_length=2, truncate="right")
        batch = ck.collate([{"x": a, "n": 1}, {"x": b, "n": 2}], {"x": ck.Concat(offsets=True, multiple_of=3)})
        found = [padded, ck.stack([a, a], axis=1), ck.concat([a, b]), ck.unpad(padded.values, [2, 1, 1], side="left")]
        return [*found, batch, ck.length_mask(b, 5), ck.segment_mask(a[None]), ck.CausalLM(0, shift=True)([a, b])]

    arrays = lib.each([1, 2, 3], [4])
    traced, eager = jax.jit(everything)(*arrays), everything(*arrays)
    jax.tree.map(lambda *pair: np.testing.assert_array_equal(*map(lib.host, pair)), traced, eager)
    assert jax.grad(lambda x: ck.pad([x, x[:1]]).values.sum())(lib([1.0, 1.0])).tolist() == [2, 1]
    for call in (
        lambda x: ck.unpad(x[None], x[:1]),
        lambda x: ck.collate([x], ck.Stack(dtype="int8")),
        lambda x: ck.CausalLM(0, eos_id=1)([x]),
    ):
        with pytest.raises(ck.CollateError, match="outside the jitted function"):
            jax.jit(call)(arrays[0])


def test_commitment_is_kept(lib):
    with jax.default_device(lib.device):
        loose = jax.device_put(np.ones(2))
    for sample, committed in (loose, False), (jax.device_put(loose, lib.device), True):
        for array in (*ck.pad([sample, sample]), *ck.concat([sample]), ck.stack([sample])):
            assert (array.committed, array.devices()) == (committed, {lib.device})


def test_a_transfer_guard_lets_it_pass(lib):
    rows = lib.each([1, 2, 3], [4])
    with jax.transfer_guard("disallow"):
        recipe = ck.CausalLM(0, eos_id=9)
        samples = recipe.unbatch(recipe(rows))
    assert lib.plain(samples[1]["input_ids"]) == [4, 9]
    assert lib.device.platform == "cpu" or all(row._npy_value is None for row in rows)


def test_pytrees_are_known(lib):
    @dataclasses.dataclass
    class Clip:
        wave: object
        rate: int

    ck.register(jax.tree_util.register_dataclass(Clip, ["wave"], ["rate"]))
    batch = ck.collate([Clip(lib([1, 2]), 16000)] * 2)
    assert (lib.plain(batch.wave), batch.rate) == ([[1, 2], [1, 2]], 16000)
