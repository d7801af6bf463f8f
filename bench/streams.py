"""Streams: speed at their fill, memory over a long run, and the time to resume."""

import itertools
import operator
import resource
import warnings
from functools import cache

import numpy as np
from lhotse import CutSet, MonoCut
from lhotse.dataset import DynamicBucketingSampler

import collatekit as ck

from .harness import Case, Result, seconds
from .packing import LENGTH, documents, first_fit, rows_of
from .workloads import RNG

warnings.filterwarnings("ignore", "You are using DynamicBucketingSampler with an eagerly")  # which is its fastest

PACK = ck.Pack(LENGTH, rows=8)
SECONDS = 200


@cache
def cuts():
    durations = np.clip(RNG.lognormal(1.8, 0.6, 20_000), 0.5, 30).tolist()
    return CutSet.from_cuts(MonoCut(str(at), 0, duration, 0) for at, duration in enumerate(durations))


def packed(samples):
    return list(PACK.stream(samples))


def by_budget(samples):
    return list(ck.batch_by_budget(samples, operator.attrgetter("duration"), SECONDS))


def by_lhotse(samples):
    return list(DynamicBucketingSampler(samples, max_duration=SECONDS, num_buckets=30, buffer_size=4096))


def same_tokens(ours, theirs):
    found, expected = (np.concatenate(rows_of(each), axis=None) for each in (ours, theirs))
    np.testing.assert_array_equal(np.sort(found[found > 0]), np.sort(expected[expected > 0]))


def same_cuts(ours, theirs):
    assert sorted(cut.id for batch in ours for cut in batch) == sorted(cut.id for batch in theirs for cut in batch)


def pack_fill():
    fill = 100 * np.mean([batch["segment_ids"] > 0 for batch in packed(documents())])
    return Result("Pack.stream, % filled", fill, 99, fill >= 99)


def budget_fill():
    def shares(batches):
        cost = sum(len(batch) * max(cut.duration for cut in batch) for batch in batches)
        return 100 * sum(cut.duration for cut in cuts()) / cost, 100 * cost / (SECONDS * len(batches))

    real, used = shares(by_budget(cuts()))
    details = {"% of the budget": used, "lhotse": shares(by_lhotse(cuts()))[0]}
    return Result("batch_by_budget, % real", real, 98, real >= 98 and used >= 90, details)


def flat_memory():
    """The process's peak memory after ten million samples, less that after a million."""
    stream = ck.batch_by_budget(itertools.cycle([cut.duration for cut in cuts()]), float, SECONDS)
    found, taken = [], 0
    for count in (10**6, 10**7):
        while taken < count:
            taken += len(next(stream))
        found.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    growth = found[1] - found[0]
    return Result("batch_by_budget, MiB more after ten million", growth, 1, growth <= 1)


def resuming():
    samples, times = documents() * 51, []
    stream, taken = PACK.stream(samples), 0

    def resume(state):
        PACK.stream(samples).load_state_dict(state)

    for count in (10**3, 10**6):
        while taken < count:
            taken += int(next(stream)["sample_index"].max())
        state = stream.state_dict()
        times.append(np.median([seconds(resume, state) for _ in range(21)]))
    ratio = times[1] / times[0]
    return Result("resuming, a million over a thousand", ratio, 1.5, ratio <= 1.5, {"ms": times[1] * 1e3})


def cases():
    yield Case("Pack.stream", 3, lambda: [documents()], packed, {"Grain's first fit": first_fit}, same_tokens)
    yield pack_fill
    yield Case("batch_by_budget", 3, lambda: [cuts()], by_budget, {"DynamicBucketingSampler": by_lhotse}, same_cuts)
    yield budget_fill
    yield flat_memory
    yield resuming
