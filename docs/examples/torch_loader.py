"""A DataLoader with workers, batches by token budget, and a fresh order in each epoch."""

import numpy as np
from torch.utils.data import DataLoader

import collatekit as ck

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    lengths = rng.integers(5, 200, 500)
    dataset = [{"tokens": rng.integers(1, 1000, length), "label": int(length > 100)} for length in lengths]

    sampler = ck.TokenBatchSampler(lengths, max_tokens=2048, multiple_of=8)
    collator = ck.Collator({"tokens": ck.Pad(0, mask=True, multiple_of=8)}, backend="torch")
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=collator, num_workers=2)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        shapes = [tuple(batch["tokens"].shape) for batch in loader]
        assert sum(rows for rows, _ in shapes) == len(dataset)
        print(f"epoch {epoch}:", *shapes[:4], "...")
