"""One training step on mixed images with soft labels."""

import torch
from torch.utils.data import DataLoader

import collatekit as ck

dataset = [(torch.rand(3, 16, 16), number % 10) for number in range(32)]
loader = DataLoader(dataset, batch_size=16, collate_fn=ck.MixUp(0.4, num_classes=10, seed=0))
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 10))

images, soft = next(iter(loader))
loss = torch.nn.functional.cross_entropy(model(images), soft)
loss.backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()

assert torch.allclose(soft.sum(dim=1), torch.ones(16))
print(f"loss {loss.item():.2f}; the first label is {soft[0].numpy().round(2)}")
