"""A graph network trains on molecules, with no graph library. The rules join the graphs and shift their edges."""

import torch
from torch.utils.data import DataLoader

import collatekit as ck

torch.manual_seed(0)


def molecule(size):
    """A chain of atoms. The target is the share of its bonds that join two atoms of kind 0."""
    atoms, first = torch.randint(2, (size,)), torch.arange(size - 1)
    bonds = torch.stack([torch.cat([first, first + 1]), torch.cat([first + 1, first])])
    return {"atoms": atoms, "bonds": bonds, "target": (atoms[bonds].sum(0) == 0).float().mean()}


rules = {"atoms": ck.Concat(sample_index="graph", lengths=True), "bonds": ck.Concat(axis=1, index_into="atoms")}
loader = DataLoader([molecule(5 + at % 20) for at in range(256)], 32, shuffle=True, collate_fn=ck.Collator(rules))
embed, read = torch.nn.Embedding(2, 16), torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(16, 1))
optimizer = torch.optim.Adam([*embed.parameters(), *read.parameters()], 0.01)

for _ in range(30):
    for batch in loader:
        states, (senders, receivers) = embed(batch["atoms"]), batch["bonds"]
        states = states.index_add(0, receivers, states[senders])
        sums = torch.zeros(len(batch["target"])).index_add(0, batch["graph"], read(states)[:, 0])
        loss = torch.nn.functional.mse_loss(sums / batch["atoms_lengths"], batch["target"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

assert loss < 0.1 * batch["target"].var()
print(f"loss {loss.item():.5f}")
