"""A corpus is packed ahead of training with `datasets.map` and written to Parquet. A model trains on its rows."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from datasets import Dataset
from transformers import LlamaConfig, LlamaForCausalLM

import collatekit as ck

lengths = np.random.default_rng(0).integers(1, 700, 3000)
tokens = np.arange(lengths.sum(), dtype="int32") % 97 + 1
corpus = Dataset.from_dict({"input_ids": np.split(tokens, lengths.cumsum()[:-1])})

pack = ck.Pack(512, {"input_ids": ck.Pad(0, dtype="int32")}, overflow="split")
packed = corpus.with_format("arrow").map(
    pack.from_columns, batched=True, batch_size=1000, remove_columns=corpus.column_names
)
with tempfile.TemporaryDirectory() as folder:
    packed.to_parquet(Path(folder, "packed.parquet"))
    table = pq.read_table(Path(folder, "packed.parquet"))

rows = ck.Collator().from_columns(table)
real = rows["segment_ids"] > 0
assert np.array_equal(np.sort(rows["input_ids"][real]), np.sort(tokens))
print(f"{len(real)} rows, {real.mean():.2%} filled")

# The recipe reads the stored segment_ids: it drops the padding, and keeps the documents apart.
recipe = ck.CausalLM(0, flatten=True, backend="torch")
torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=98, use_cache=False, **sizes))
optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-2), []
for start in range(len(table) - 20, len(table), 2):
    batch = recipe.from_columns(table.slice(start, 2))
    assert len(batch["cu_seq_lens_q"]) - 1 == rows["segment_ids"][start : start + 2].max(1).sum()
    loss = model(**batch).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
assert losses[-1] < losses[0] - 1
