"""Collating on the CPU."""

from functools import partial

import jax
import numpy as np
import torch
from torch.utils.data import default_collate

import collatekit as ck

from . import peers, workloads
from .harness import Case, host, same
from .workloads import batches


def same_records(ours, theirs):
    """torch makes float64 of Python floats, and collatekit torch's default dtype."""
    floats = {key: theirs[key].float() for key in theirs if key.startswith("float")}
    same(ours, theirs | floats)


def jax_case(target, device):
    return Case(
        "32 token rows, JAX, new lengths",
        target,
        batches(partial(workloads.tokens, 32), 10, lambda row: jax.device_put(row.astype(np.int32), device)),
        ck.pad,
        {"eager jnp.pad and jnp.stack": peers.eager_jax},
        check=lambda ours, theirs: same(tuple(map(host, ours)), theirs),
        wait=jax.block_until_ready,
        fresh=True,
    )


def cases():
    tensor, padded = torch.tensor, {"pad_sequence": peers.pad_sequence}
    stock = {"default_collate": default_collate}
    yield Case("tokens, NumPy", 2, batches(workloads.tokens, 16), ck.pad, {"zeros and a loop": peers.zeros_and_loop})
    yield Case("tokens, torch", 4, batches(workloads.tokens, 16, tensor), ck.pad, padded)
    yield Case("audio, torch", 1.2, batches(workloads.audio, 8, tensor), ck.pad, padded, peak=True)
    yield Case("images, NumPy", 1.3, batches(workloads.images, 4), ck.stack, {"np.stack": np.stack}, peak=True)
    images = batches(workloads.images, 4, tensor)
    yield Case("images, torch", 1, images, ck.Collator(), stock, peak=True)
    yield Case("images, torch, against a copy", 0.8, images, ck.Collator(), {"a plain copy": peers.PlainCopy()})
    loop = {"zeros and a loop": peers.scenes_loop}
    yield Case("scenes, torch", 3, batches(workloads.scenes, 6, tensor), partial(ck.pad, axis=(1, 2)), loop, peak=True)
    yield Case("embeddings, torch", 1, batches(workloads.embeddings, 2, tensor), ck.pad, padded, peak=True)
    collator = ck.Collator(backend="torch")
    yield Case("records", 8, batches(workloads.records, 16), collator, stock, same_records)
    yield Case("8 records", 4, batches(partial(workloads.records, 8), 16), collator, stock, same_records)
    yield jax_case(500, jax.devices("cpu")[0])
