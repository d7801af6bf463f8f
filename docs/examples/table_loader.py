"""A `datasets` dataset feeds a DataLoader's workers, shuffled and by token budget, with no Python rows on the way."""

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset
from torch.utils.data import DataLoader

import collatekit as ck

rng = np.random.default_rng(0)
dataset = Dataset.from_dict({"input_ids": [rng.integers(1, 1000, size, "int32") for size in rng.integers(2, 200, 500)]})

tables = dataset.with_format("arrow")  # tables[rows] is an Arrow table of those rows
lengths = pc.list_value_length(tables[:]["input_ids"]).to_numpy()
sampler = ck.TokenBatchSampler(lengths, max_tokens=2048)
recipe = ck.CausalLM(pad_id=0, backend="torch")
# As `sampler`, with no batch_size, each list of rows is fetched at once.
loader = DataLoader(tables, sampler=sampler, batch_size=None, collate_fn=recipe.from_columns, num_workers=2)

if __name__ == "__main__":
    for epoch in range(2):
        sampler.set_epoch(epoch)
        batches = list(loader)
        assert all(batch["input_ids"].numel() <= 2048 for batch in batches)
        assert sum(batch["attention_mask"].sum() for batch in batches) == lengths.sum()
        print(f"epoch {epoch}:", *(tuple(batch["input_ids"].shape) for batch in batches[:4]))
