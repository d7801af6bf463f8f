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
from .harness import Result


def host_time(name, call, rows, most, as_sample=lambda row: row):
    batches = workloads.batches(partial(workloads.tokens, rows), 16, torch.tensor)()
    batches = [list(map(as_sample, batch)) for batch in batches]
    times, launches = [], []
    with in_place_of_a_gpu(lambda plan, *addresses: launches.append(None)):
        for samples in batches * 300:
            start = time.perf_counter()
            call(samples)
            times.append(time.perf_counter() - start)
    assert len(launches) == len(times)
    figure = statistics.median(times) * 1e6
    return Result(f"kernel's host µs: {name}, {rows}", figure, most, figure < most)


def cases():
    collator = ck.Collator({"input_ids": ck.Pad(mask=True)})
    for rows, most in (256, 100), (8, 30):
        yield partial(host_time, "pad", ck.pad, rows, most)
        yield partial(host_time, "Collator", collator, rows, most, lambda row: {"input_ids": row, "label": 1})
