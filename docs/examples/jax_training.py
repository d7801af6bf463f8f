"""A jitted step, sharded over four devices, that compiles once for each bucket: the short last batch too."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import collatekit as ck

jax.config.update("jax_num_cpu_devices", 4)  # stands in for accelerators
mesh = Mesh(jax.devices(), "data")

rng = np.random.default_rng(0)
dataset = [{"tokens": rng.integers(0, 50, length), "y": 1.0} for length in np.sort(rng.integers(1, 33, 100))]
BUCKETS = (8, 16, 32)
collator = ck.Collator(
    {"tokens": ck.Pad(0, buckets=BUCKETS, mask=True)}, rows=8, device=NamedSharding(mesh, PartitionSpec("data"))
)
compiled = []


def loss_of(weights, batch):
    mask, real = batch["tokens_mask"], batch["row_mask"]
    predicted = (weights[batch["tokens"]] * mask).sum(axis=1) / jnp.maximum(mask.sum(axis=1), 1)
    return jnp.where(real, (predicted - batch["y"]) ** 2, 0).sum() / real.sum()


@jax.jit
def step(weights, batch):
    compiled.append(batch["tokens"].shape)
    loss, gradient = jax.value_and_grad(loss_of)(weights, batch)
    return weights - 4 * gradient, loss


weights = jax.device_put(np.zeros(50, np.float32), NamedSharding(mesh, PartitionSpec()))
for start in range(0, len(dataset), 8):
    batch = collator(dataset[start : start + 8])
    weights, loss = step(weights, batch)

assert compiled == [(8, width) for width in BUCKETS] and loss < 0.1
assert len(batch["tokens"].addressable_shards) == len(jax.devices())
print(f"compiled for {compiled}; the last loss is {loss:.3f}")
