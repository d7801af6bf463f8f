"""Ragged columns in Ray Data, for training and for inference, on a Ray that stays local."""

import os
import tempfile
from pathlib import Path

# Loopback only, and no usage report. Without a cluster config in its home, Ray would also ask the clouds'
# metadata services where it runs.
home = tempfile.TemporaryDirectory()
Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(HOME=home.name, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")

import numpy as np  # noqa: E402
import ray  # noqa: E402

import collatekit as ck  # noqa: E402
from collatekit.ray import CollateFn  # noqa: E402


class Scorer:
    """Ray makes one for each actor, so a model is loaded once. `map` sorts each block that it is given."""

    def __init__(self):
        self.collator = ck.Collator({"ids": ck.Pad(0, mask=True)})
        self.model = lambda batch: (batch["ids"] * batch["ids_mask"]).sum(1)

    def __call__(self, block):
        return block | {"score": np.stack(list(self.collator.map(self.model, block)))}


with ray.init(address="local", num_cpus=2, include_dashboard=False):
    lengths = [3, 1, 2, 2, 2, 2, 4, 0]  # Ray makes a dense column of a batch whose lengths agree
    dataset = ray.data.from_items([{"ids": np.arange(length), "length": length} for length in lengths])

    fixed = ck.Collator({"ids": ck.Pad(-1, length=4, mask=True)})
    for row in dataset.map_batches(fixed.from_columns, batch_size=2).take_all():
        assert row["ids"][row["ids_mask"]].tolist() == list(range(row["length"]))

    scored = dataset.map_batches(Scorer, batch_size=4, compute=ray.data.ActorPoolStrategy(size=1))
    for row in scored.take_all():
        assert row["score"] == sum(range(row["length"]))

    collator = ck.Collator({"ids": ck.Pad(-1, lengths=True)}, backend="torch")
    batches = list(dataset.iter_torch_batches(batch_size=2, collate_fn=CollateFn(collator)))
    assert all(batch["ids_lengths"].equal(batch["length"]) for batch in batches)
    assert sorted(length for batch in batches for length in batch["length"].tolist()) == sorted(lengths)
    print(*(tuple(batch["ids"].shape) for batch in batches))
