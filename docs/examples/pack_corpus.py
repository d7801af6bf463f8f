"""A corpus is packed ahead of training with `datasets.map`, and written to Parquet."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from datasets import Dataset

import collatekit as ck

lengths = np.random.default_rng(0).integers(1, 700, 3000)
tokens = np.arange(1, lengths.sum() + 1, dtype="int32")  # all different, so that each can be found again
corpus = Dataset.from_dict({"input_ids": np.split(tokens, lengths.cumsum()[:-1])})

pack = ck.Pack(512, {"input_ids": ck.Pad(0, dtype="int32")}, overflow="split")
packed = corpus.with_format("arrow").map(
    pack.from_columns, batched=True, batch_size=1000, remove_columns=corpus.column_names
)

with tempfile.TemporaryDirectory() as folder:
    packed.to_parquet(Path(folder, "packed.parquet"))
    rows = ck.Collator().from_columns(pq.read_table(Path(folder, "packed.parquet")))

real = rows["segment_ids"] > 0
assert np.array_equal(np.sort(rows["input_ids"][real]), tokens)
print(f"{len(real)} rows, {real.mean():.2%} filled")
