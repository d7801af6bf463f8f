"""The host's part of a call that the CUDA kernel serves: CPU tensors stand in, and the launcher does nothing.

On a GPU, the transfer of the table and the launch come on top.
"""

import statistics
import time
from functools import partial

import torch

import collatekit as ck
from tests.host_kernel import in_place_of_a_gpu

from . import workloads
from .harness import Result, seconds


def host_time(name, call, rows, most, as_sample=lambda row: row):
    batches = workloads.batches(partial(workloads.tokens, rows), 16, torch.tensor)()
    batches = [list(map(as_sample, batch)) for batch in batches]
    rounds, calls, launches = [], 0, []
    with in_place_of_a_gpu(lambda plan, *addresses: launches.append(None)):
        end = time.perf_counter() + 5
        while time.perf_counter() < end:
            rounds.append(statistics.median(seconds(call, samples) for samples in batches * 50) * 1e6)
            calls += len(batches) * 50
    assert len(launches) == calls
    # With no peer to share the machine's slow spells, the quietest round counts.
    details = {"median round": statistics.median(rounds), "slowest": max(rounds)}
    return Result(f"kernel's host µs: {name}, {rows}", min(rounds), most, min(rounds) < most, details)


def cases():
    collator = ck.Collator({"input_ids": ck.Pad(mask=True)})
    for rows, most in (256, 100), (8, 30):
        yield partial(host_time, "pad", ck.pad, rows, most)
        yield partial(host_time, "Collator", collator, rows, most, lambda row: {"input_ids": row, "label": 1})
