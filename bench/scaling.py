"""Ten times the work should cost about ten times the time and memory, and a long run no memory at all."""

import statistics
import tracemalloc
from collections import deque
from functools import partial

import numpy as np
from torch.utils.data import DataLoader

import collatekit as ck

from .harness import Result, seconds
from .workloads import RNG, document_lengths

ABOUT_TEN = 15  # the larger size also leaves the processor's caches


def peak(call, argument):
    ck.release_memory()
    tracemalloc.start()
    call(argument)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def tenfold(name, call, make):
    """The two sizes take turns, so that a slow spell of the machine falls on both."""
    large, small = make(10), make(1)
    slower = statistics.median(seconds(call, large) / seconds(call, small) for _ in range(9))
    larger = peak(call, large) / peak(call, small)
    return Result(f"10x {name}, time", slower, ABOUT_TEN, max(slower, larger) <= ABOUT_TEN, {"memory": larger})


def samples(count, fields, length):
    return [
        {f"f{at}": RNG.integers(0, 9, RNG.integers(length // 2, length)) for at in range(fields)} for _ in range(count)
    ]


COLLATOR = ck.Collator(default=ck.Pad(mask=True))


def there_and_back(samples):
    return COLLATOR.unbatch(COLLATOR(samples))


def trimmed_parts(samples):
    rules = {key: ck.Pad(mask=True, like=None if key == "f0" else "f0") for key in samples[0]}
    collator = ck.Collator(rules)
    return collator.split(collator(samples), 4, trim=True)


def followers(count):
    return [{f"f{at}": np.ones(length) for at in range(count)} for length in range(1, 17)]


def shuffled_keys(count):
    return [{f"f{at}": 1 for at in RNG.permutation(count)} for _ in range(16)]


def in_parts(batcher):
    return lambda rows: [batcher.unbatch(part) for part in batcher.split(batcher(rows), size=1)]


def documents(count):
    return [{"input_ids": np.ones(length, int), "n": 1} for length in RNG.integers(2, 30, count)]


def streamed(source):
    return sum(1 for _ in ck.Pack(256, rows=4, overflow="split").stream(source))


def through_a_worker(arrays):
    return list(DataLoader(arrays, len(arrays), collate_fn=ck.Collator(ck.Keep()), num_workers=1))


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
    yield partial(tenfold, "masked followers", trimmed_parts, lambda times: followers(100 * times))
    yield partial(tenfold, "shuffled keys", ck.Collator(), lambda times: shuffled_keys(300 * times))
    yield partial(tenfold, "fields, suggest", ck.suggest, lambda times: samples(8, 50 * times, 64))
    yield partial(
        tenfold,
        "fields, describe",
        lambda batch: repr(ck.describe(batch, COLLATOR)),
        lambda times: COLLATOR(samples(8, 100 * times, 64)),
    )
    forms = {
        "padded": ck.CausalLM(0),
        "joined": ck.Collator({"input_ids": ck.Concat(offsets=True)}),
        "flattened": ck.CausalLM(0, flatten=True),
        "packed": ck.Pack(64),
    }
    for name, batcher in forms.items():
        yield partial(tenfold, f"parts, {name}", in_parts(batcher), lambda times: documents(500 * times))
    yield partial(tenfold, "stream", streamed, lambda times: documents(3000 * times))
    yield partial(tenfold, "stream of a deque", streamed, lambda times: [deque(range(100_000 * times))])
    yield partial(
        tenfold, "arrays from a worker", through_a_worker, lambda times: [np.ones(4096) for _ in range(500 * times)]
    )
    yield long_run
