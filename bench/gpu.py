"""Collating on a GPU, timed until the device is idle."""

import os
from functools import partial

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import torch

import collatekit as ck

from . import peers, workloads
from .cpu import jax_case
from .harness import Case
from .workloads import batches


def _idle(result):
    cupy.cuda.Device().synchronize()


def cases():
    case, cuda = partial(Case, wait=_idle), partial(torch.tensor, device="cuda")
    padders = {"torch.nested": peers.nested, "pad_sequence": peers.pad_sequence}
    yield case("tokens, torch", 4, batches(workloads.tokens, 16, cuda), ck.pad, padders)
    yield case("8 token rows, torch", 1.5, batches(partial(workloads.tokens, 8), 16, cuda), ck.pad, padders)
    yield case("audio, torch", 2.2, batches(workloads.audio, 8, cuda), ck.pad, padders)
    yield case("embeddings, torch", 1.7, batches(workloads.embeddings, 4, cuda), ck.pad, padders)
    loop = {"zeros and a loop": peers.scenes_loop}
    yield case("scenes, torch", 3.5, batches(workloads.scenes, 6, cuda), partial(ck.pad, axis=(1, 2)), loop)
    loop = {"zeros and a loop": partial(peers.zeros_and_loop, xp=cupy)}
    yield case("tokens, CuPy", 10, batches(workloads.tokens, 16, cupy.asarray), ck.pad, loop)
    yield case("images, CuPy", 2, batches(workloads.images, 4, cupy.asarray), ck.stack, {"cupy.stack": cupy.stack})

    def send(tensor):
        return tensor.pin_memory().to("cuda", non_blocking=True)

    yield case(
        "audio, host to CUDA",
        1.8,
        batches(workloads.audio, 8, torch.tensor),
        ck.Collator(ck.Pad(mask=True), device="cuda"),
        {"pad, pin, copy": lambda rows: tuple(map(send, peers.pad_sequence(rows)))},
    )
    yield case(
        "images, host to CUDA",
        2.2,
        batches(workloads.images, 4, torch.tensor),
        ck.Collator(device="cuda"),
        {"stack, pin, copy": lambda rows: send(torch.stack(rows))},
    )
    yield jax_case(2000, jax.devices("gpu")[0])
