"""A jitted step on four devices compiles once for each pair of a number of rows and a width."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import collatekit as ck

ROWS, WIDTHS = [4, 8, 16], [8, 16, 32]
LENGTHS = np.random.default_rng(0).integers(2, 33, 150).tolist()
DOCUMENTS = [np.arange(1, length + 1, dtype=np.int32) + at for at, length in enumerate(LENGTHS)]


@pytest.fixture
def sharding():
    return NamedSharding(Mesh(jax.devices("cpu")[:4], "data"), PartitionSpec("data"))


@pytest.fixture
def compilations():
    """The list that gains an entry whenever XLA compiles anything, eager operations included."""
    found, listening = [], [True]

    def record(event, duration, **details):
        if listening and event.endswith("backend_compile_duration"):
            found.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield found
    listening.clear()  # older releases cannot remove a listener


def least(sizes, needed):
    return min(size for size in sizes if size >= needed)


def test_a_step_compiles_once_for_each_bucket_of_rows_and_widths(sharding, compilations):
    sampler = ck.TokenBatchSampler(LENGTHS, 160, buckets=WIDTHS, max_rows=ROWS[-1])
    recipe = ck.CausalLM(0, buckets=WIDTHS, rows=ROWS, device=sharding)

    @jax.jit
    def step(batch):
        return jnp.sum(jnp.where(batch["labels"] == -100, 0, batch["labels"])), jnp.sum(batch["row_mask"])

    shapes, unbucketed = set(), set()
    for epoch in range(2):
        sampler.set_epoch(epoch)
        results = []
        for indices in sampler:
            longest = max(LENGTHS[at] for at in indices)
            rows, width = least(ROWS, len(indices)), least(WIDTHS, longest)
            shapes.add((rows, width))
            unbucketed.add((len(indices), longest))
            batch = recipe([DOCUMENTS[at] for at in indices])
            assert [shard.data.shape for shard in batch["input_ids"].addressable_shards] == [(rows // 4, width)] * 4
            results.append(jax.device_get(step(batch)))
        assert np.sum(results, axis=0).tolist() == [np.concatenate(DOCUMENTS).sum(), len(DOCUMENTS)]
    assert len({rows for rows, _ in shapes}) > 1
    assert len(compilations) == len(shapes)
    assert 3 * len(shapes) < len(unbucketed)


def test_packed_rows_and_their_mask_compile_once_for_each_number_of_rows(sharding, compilations):
    recipe = ck.CausalLM(0, pack=32, seq_idx=True, rows=ROWS, device=sharding)

    @jax.jit
    def pairs(batch):
        is_real = batch["segment_ids"][:, None, :, None] > 0
        return jnp.sum(ck.segment_mask(batch["seq_idx"], padding=None) & is_real)

    rows = set()
    for count in range(1, 17):
        batch = recipe(DOCUMENTS[:count])
        rows.add(len(batch["seq_idx"]))
        assert batch["seq_idx"].sharding == sharding
        assert int(pairs(batch)) == sum(length * (length + 1) // 2 for length in LENGTHS[:count])
    assert rows == set(ROWS)
    assert len(compilations) == len(ROWS)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_map_compiles_once_for_each_bucket_and_may_donate_its_batch(sharding, compilations, is_sharded):
    place = {"device": sharding} if is_sharded else {"backend": "jax"}
    collator, shapes = ck.Collator({"ids": ck.Pad(buckets=WIDTHS, mask=True)}, rows=16, **place), set()

    @partial(jax.jit, donate_argnums=0)
    def model(batch):
        shapes.add(batch["ids"].shape)
        return batch["ids"].cumsum(1), ~batch["ids_mask"], ~batch["row_mask"]

    found = list(collator.map(model, [{"ids": ids} for ids in DOCUMENTS], like=("ids", "ids", None)))
    assert shapes == {(16, width) for width in WIDTHS} and len(compilations) == len(WIDTHS)
    assert [np.asarray(sums).tolist() for sums, _, _ in found] == [ids.cumsum().tolist() for ids in DOCUMENTS]
    assert all(isinstance(sums, jax.Array) for sums, _, _ in found)
