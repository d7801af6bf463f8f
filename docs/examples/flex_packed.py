"""torch's flex_attention on packed rows. With a block mask from segment_ids, each document gets what it gets alone."""

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import collatekit as ck

torch.manual_seed(0)
documents = [torch.randint(1, 100, (length,)) for length in (150, 40, 200, 7, 90)]
embedding = torch.randn(100, 3, 2, 16)  # each token's query, key and value, for 2 heads

pack = ck.Pack(256)
batch = pack(documents)
segments = batch["segment_ids"]


def causal_within_document(row, head, query, key):
    return (segments[row, query] == segments[row, key]) & (query >= key)  # padding is segment 0, and sees only padding


rows, length = segments.shape
mask = create_block_mask(causal_within_document, rows, None, length, length, device=segments.device)
query, key, value = embedding[batch["input_ids"]].permute(2, 0, 3, 1, 4)  # each (rows, heads, length, 16)
# In training, use torch.compile(flex_attention). Without that it computes all scores, and torch warns of it.
output = flex_attention(query, key, value, block_mask=mask).transpose(1, 2)

for sample in pack.unbatch(batch | {"output": output}, like={"output": "input_ids"}):
    query, key, value = embedding[sample["input_ids"]].permute(1, 2, 0, 3)
    alone = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    torch.testing.assert_close(sample["output"], alone.transpose(0, 1))
print(f"{len(documents)} documents in {rows} rows: each has the attention that it has alone.")
