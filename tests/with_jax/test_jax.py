"""What only JAX has: several devices, shardings, and forks."""

import copy
import multiprocessing
import pickle
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import collatekit as ck
from collatekit._backends.jax import _alias
from tests.cases import Case, check
from tests.examples import python
from tests.libraries import Library


@pytest.mark.parametrize("x64", [False, True])
def test_the_standard_route_agrees_with_the_oracle(x64, request):
    """It compiles for each shape, so it gets one case in 400, and its caches are cleared."""
    with Library("jax:portable").active() as lib, lib.wide_defaults(x64):
        for seed in range(max(request.config.getoption("cases") // 400, 6)):
            check(Case(random.Random(2 * seed + x64), lib))
            jax.clear_caches()


def test_commitment_and_devices_are_kept():
    first, second = jax.devices("cpu")[:2]
    with jax.default_device(second):
        loose = jnp.ones(2)
    for sample, committed in (loose, False), (jax.device_put(loose, second), True):
        for array in ck.pad([sample, sample]):
            assert (array.committed, array.devices()) == (committed, {second})
    with pytest.raises(ck.CollateError, match="sample 1: an array of jax on"):
        ck.stack([jax.device_put(loose, first), jax.device_put(loose, second)])
    assert ck.collate([loose], device="cpu:2").devices() == {jax.devices("cpu")[2]}
    parts = ck.split({"x": jnp.arange(4)}, devices=[first, second])
    assert [part["x"].devices() for part in parts] == [{first}, {second}]


def test_a_sharding_splits_the_batch_axis_and_replicates_the_rest():
    sharding = NamedSharding(Mesh(jax.devices("cpu"), "data"), PartitionSpec("data"))
    rules = {"x": ck.Pad(mask=True, batch_first=False), "c": ck.Concat(offsets=True, lengths=True)}
    collator, samples = ck.Collator(rules, device=sharding, rows=4), [{"x": [1, 2, 3], "c": [1], "y": 0.5}] * 3
    batch = collator(samples)
    shards = {key: array.addressable_shards[0].data.shape for key, array in batch.items()}
    assert shards == {
        "x": (3, 1),
        "x_mask": (1, 3),
        "c": (3,),
        "c_offsets": (5,),
        "c_lengths": (1,),
        "y": (1,),
        "row_mask": (1,),
    }
    assert jax.tree.map(lambda array: array.tolist(), collator.unbatch(collator.split(batch, 2)[1])) == samples[:1]
    assert ck.pad([batch["y"], batch["y"]]).values.devices() == sharding.device_set
    mixed = ck.MixUp(1, num_classes=2, collator=ck.Collator(device=sharding))([([1.0], 0)] * 4)
    assert all(array.sharding == sharding for array in mixed)
    with pytest.raises(ck.CollateError, match="rows="):
        ck.collate(samples, rules, device=sharding)


def test_a_mesh_of_one_device_is_kept():
    mesh = Mesh(jax.devices("cpu")[1:2], "data")
    sharding = NamedSharding(mesh, PartitionSpec("data"))
    collator = ck.Collator({"x": ck.Pad(mask=True)}, device=sharding)
    batch = collator([{"x": [1, 2]}, {"x": [3]}])
    assert batch["x"].sharding == batch["x_mask"].sharding == ck.move(np.ones(2), device=sharding).sharding == sharding
    for array in collator.take(batch, [1])["x"], collator.unbatch(batch)[0]["x"], ck.stack([batch["x"]]):
        assert array.sharding.mesh == mesh


def test_the_kind_of_memory_is_kept():
    devices = jax.devices("cpu")
    kinds = {memory.kind for memory in devices[1].addressable_memories()}
    kind = min(kinds - {devices[1].default_memory().kind} or kinds)  # older CPU backends have only one
    named = NamedSharding(Mesh(devices, "data"), PartitionSpec("data"), memory_kind=kind)
    for sharding in named, jax.device_put(0, devices[1]).sharding.with_memory_kind(kind):
        collator = ck.Collator({"x": ck.Pad(lengths=True)}, device=sharding)
        batch = collator([{"x": [1, 2]}, {"x": [3]}] * 2)
        rows = [sample["x"] for sample in collator.unbatch(batch)]
        arrays = [*batch.values(), *rows, *ck.pad(rows), *collator.join([batch, batch]).values()]
        assert {array.sharding.memory_kind for array in arrays} == {kind}
        assert ck.pad(rows).values.tolist() == [[1, 2], [3, 0]] * 2


def test_transfers_are_explicit_and_leave_no_copy_on_a_sample():
    """Gathering shards is the one copy to the host that CPU devices make."""
    sharding = NamedSharding(Mesh(jax.devices("cpu"), "data"), PartitionSpec("data"))
    rows = [jax.device_put(np.arange(length, dtype="int32"), sharding) for length in (4, 8)]
    with jax.transfer_guard("disallow"):
        batch = ck.CausalLM(0, eos_id=9)(rows)
        parts = ck.split(batch, devices=jax.devices("cpu")[:2])
        ck.move(rows, backend="numpy")
    assert parts[0]["input_ids"].tolist() == [[0, 1, 2, 3, 9, 0, 0, 0, 0]]
    assert all(row._npy_value is None for row in rows)


def test_an_array_on_one_accelerator_is_fetched_through_an_alias():
    row = jnp.arange(3)
    alias = _alias(row)
    assert alias is not row and alias.unsafe_buffer_pointer() == row.unsafe_buffer_pointer()
    assert jax.device_get(alias).tolist() == [0, 1, 2]


def test_bfloat16_between_libraries(other):
    rows = [jnp.array([1.5, 2], jnp.bfloat16), jnp.array([3], jnp.bfloat16)]
    if other.name == "array_api_strict":
        rule = ck.Pad(-1, dtype="float32")
    else:
        rule = ck.Pad(-1)
        assert "bfloat16" in str(ck.collate(rows, rule, **other.options).dtype)
    back = ck.collate([ck.collate(rows, rule, **other.options)], ck.Stack(dtype="bfloat16"), backend="jax")
    assert back.dtype == jnp.bfloat16 and back.tolist() == [[[1.5, 2], [3, -1]]]


@pytest.mark.posix
def test_a_forked_worker_is_told_instead_of_hanging():
    jnp.ones(1).block_until_ready()
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(ck.CollateError, match="spawn"):
        pool.apply_async(ck.Collator(backend="jax"), ([1],)).get(60)


@pytest.mark.posix
def test_a_fork_before_jax_has_started_is_fine():
    script = """
import os, jax, collatekit as ck
collator = ck.Collator(backend="jax")
if not os.fork():
    print(collator([1]).tolist(), flush=True)
    os._exit(0)
os.wait()
"""
    assert python("-c", script) == "[1]\n"


def test_random_keys_are_refused_by_name():
    with pytest.raises(ck.CollateError, match="key_data"):
        ck.collate([jax.random.key(0)])


def by_rows():
    return NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))


@pytest.mark.parametrize("options", [{}, {"backend": "jax"}, {"float_dtype": "float16"}])
def test_a_moved_batch_keeps_its_sharding(options):
    batch = ck.collate([{"x": [0.5, 1.5], "n": 1}] * 4, device=by_rows())
    for array in ck.move(batch, **options).values():
        assert array.sharding.is_equivalent_to(by_rows(), array.ndim)


@pytest.mark.parametrize("place", [by_rows, lambda: jax.devices()[1]])
def test_a_collator_with_a_device_is_copied_and_not_pickled(place):
    collator = ck.CausalLM(0, device=place())
    assert copy.copy(collator) == copy.deepcopy(collator) == collator
    with pytest.raises(ck.CollateError, match=r"ck\.move\(batch, device="):
        pickle.dumps(collator)
    moved = ck.move(pickle.loads(pickle.dumps(ck.CausalLM(0)))([[1, 2]] * 4), device=place())
    for key, array in collator([[1, 2]] * 4).items():
        assert (moved[key].sharding, moved[key].tolist()) == (array.sharding, array.tolist())


def test_under_jit_an_inner_batch_is_cut_by_row_only_if_it_has_rows():
    samples = [{"a": {"x": row, "y": row}} for row in ([1, 2], [])]  # as many elements as samples
    joined = ck.Collator({"a": ck.Collator(default=ck.Concat(lengths=True))}, backend="jax")
    with pytest.raises(ck.CollateError, match=r"which jax\.jit hides"):
        jax.jit(joined.unbatch)(joined(samples))
    rules = {"x": ck.Pad(mask=True), "y": ck.Pad(like="x", mask=True)}
    padded = ck.Collator({"a": ck.Collator(rules)}, backend="jax")
    assert [each["a"]["y"].tolist() for each in jax.jit(padded.unbatch)(padded(samples))] == [[1, 2], [0, 0]]
