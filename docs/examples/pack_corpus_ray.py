"""A corpus is packed ahead of training with Ray Data, block by block, and written to Parquet. This Ray stays local."""

import os
import tempfile
from pathlib import Path

# Loopback only, and no usage report. Without a cluster config in its home, Ray would also ask the clouds'
# metadata services where it runs.
home = tempfile.TemporaryDirectory()
Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
os.environ.update(HOME=home.name, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")

import numpy as np  # noqa: E402
import pyarrow as pa  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402
import ray.data  # noqa: E402

import collatekit as ck  # noqa: E402

lengths = np.random.default_rng(0).integers(1, 700, 3000)
tokens = np.arange(1, lengths.sum() + 1, dtype="int32")  # all different, so that each can be found again
corpus, packed = Path(home.name, "corpus.parquet"), Path(home.name, "packed")
pq.write_table(pa.table({"input_ids": np.split(tokens, lengths.cumsum()[:-1])}), corpus)

pack = ck.Pack(512, {"input_ids": ck.Pad(0, dtype="int32")}, overflow="split")
with ray.init(address="local", num_cpus=2, include_dashboard=False):
    documents = ray.data.read_parquet(str(corpus))
    documents.map_batches(pack.from_columns, batch_format="pyarrow", batch_size=1000).write_parquet(str(packed))

rows = ck.Collator().from_columns(pq.read_table(packed))
real = rows["segment_ids"] > 0
assert np.array_equal(np.sort(rows["input_ids"][real]), tokens)
print(f"{len(real)} rows, {real.mean():.2%} filled")
