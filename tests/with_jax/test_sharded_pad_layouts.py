"""Pad's layouts under a sharding of the batch axis."""

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import collatekit as ck
from tests.calls import until_compiled


def test_padding_masks_are_sharded_and_rows_of_sequences_replicated():
    sharding = NamedSharding(Mesh(jax.devices("cpu"), "data"), PartitionSpec("data"))
    rules = {
        "x": ck.Pad(mask=True, padding_mask=True),
        "docs": ck.Pad(nested=True, flatten=True, mask=True, padding_mask=True, lengths=True),
    }
    collator = ck.Collator(rules, device=sharding)
    samples = [{"x": [1], "x_mask": [True], "docs": [[1]] * count} for count in (1, 1, 1, 2)]
    for _ in until_compiled():
        rows = {key: len(array.addressable_shards[0].data) for key, array in collator(samples).items()}
        sequences = dict.fromkeys(["docs", "docs_mask", "docs_padding_mask", "docs_lengths"], 5)
        assert rows == {"x": 1, "x_mask": 1, "x_padding_mask": 1, **sequences, "docs_counts": 4}
