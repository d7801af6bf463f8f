"""Ten times the work should cost about ten times the time and memory, and a long run no memory at all."""

import statistics
import time
import tracemalloc
from functools import partial

import numpy as np

import collatekit as ck

from .harness import Result
from .workloads import RNG, document_lengths

ABOUT_TEN = 15  # the larger size also leaves the processor's caches


def cost(call, argument):
    times = []
    for _ in range(7):
        start = time.perf_counter()
        call(argument)
        times.append(time.perf_counter() - start)
    ck.release_memory()
    tracemalloc.start()
    call(argument)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([statistics.median(times), peak])


def tenfold(name, call, make):
    slower, larger = cost(call, make(10)) / cost(call, make(1))
    return Result(f"10x {name}, time", slower, ABOUT_TEN, max(slower, larger) <= ABOUT_TEN, {"memory": larger})


def samples(count, fields, length):
    return [
        {f"f{at}": RNG.integers(0, 9, RNG.integers(length // 2, length)) for at in range(fields)} for _ in range(count)
    ]


COLLATOR = ck.Collator(default=ck.Pad(mask=True))


def there_and_back(samples):
    return COLLATOR.unbatch(COLLATOR(samples))


def long_run():
    pool = samples(512, 1, 300)
    tracemalloc.start()
    for count in range(100_000):
        if count == 10_000:
            settled = tracemalloc.get_traced_memory()[0]
        COLLATOR([pool[at] for at in RNG.integers(0, len(pool), 4).tolist()])
    grown = (tracemalloc.get_traced_memory()[0] - settled) / 1024
    return Result("KiB grown over 100,000 batches", grown, 64, grown < 64)


def cases():
    yield partial(tenfold, "samples", there_and_back, lambda times: samples(5000 * times, 2, 200))
    yield partial(tenfold, "fields", there_and_back, lambda times: samples(32, 200 * times, 64))
    yield partial(tenfold, "length", there_and_back, lambda times: samples(64, 1, 100_000 * times))
    plan = partial(ck.plan_packs, capacity=2048)
    yield partial(tenfold, "documents", plan, lambda times: document_lengths(times * 10**6))
    yield long_run
