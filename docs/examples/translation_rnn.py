"""A translation batch: time-major packing for the encoder, padding for the decoder."""

import torch
from torch.nn.utils.rnn import PackedSequence

import collatekit as ck

pairs = [([1, 5, 6, 2], [1, 7, 2]), ([1, 8, 2], [1, 9, 10, 11, 12, 2])]


def time_major(sources):
    return PackedSequence(*ck.pack_time_major([torch.tensor(source) for source in sources]))


source, target = ck.collate(pairs, (time_major, ck.Pad(0, mask=True)), backend="torch")

embed, project = torch.nn.Embedding(13, 8), torch.nn.Linear(8, 13)
encoder, decoder = torch.nn.GRU(8, 8), torch.nn.GRU(8, 8, batch_first=True)
encoded, state = encoder(source._replace(data=embed(source.data)))
logits = project(decoder(embed(target.values[:, :-1]), state)[0])
scored = target.mask[:, 1:]
loss = torch.nn.functional.cross_entropy(logits[scored], target.values[:, 1:][scored])
loss.backward()

assert [len(states) for states in ck.unpack_time_major(encoded)] == [4, 3]
print(f"loss {loss.item():.2f} over {scored.sum()} tokens")
