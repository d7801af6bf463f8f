"""Train a small language model with MLX. Buckets keep the compiled step to a few shapes."""

from functools import partial

import mlx.core as mx
import mlx.nn as nn
from mlx.optimizers import Adam

import collatekit as ck

documents = [{"input_ids": list(range(start, start + 3 + start % 9))} for start in range(1, 17)]
collate = ck.CausalLM(0, buckets=(8, 16), backend="mlx")

mx.random.seed(0)
model = nn.Sequential(nn.Embedding(32, 16), nn.Linear(16, 32))
optimizer = Adam(0.05)
state = [model.state, optimizer.state]


def loss_of(batch):
    targets = batch["labels"][:, 1:]
    scored = targets != -100  # MLX's cross_entropy has no ignore_index
    losses = nn.losses.cross_entropy(model(batch["input_ids"][:, :-1]), targets * scored)
    return (losses * scored).sum() / scored.sum()


@partial(mx.compile, inputs=state, outputs=state)
def step(batch):
    loss, gradients = nn.value_and_grad(model, loss_of)(batch)
    optimizer.update(model, gradients)
    return loss


for epoch in range(5):
    for start in range(0, len(documents), 4):
        loss = step(collate(documents[start : start + 4]))
        mx.eval(state)
    print(f"epoch {epoch}: loss {loss.item():.2f}")
