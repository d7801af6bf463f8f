"""Whole epochs of a DataLoader with one worker, which starts anew each epoch. The consumer reads every page."""

import resource
import statistics
import threading
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader, default_collate

import collatekit as ck

from . import peers, workloads
from .cpu import same_records
from .harness import Case, Result, same


def epoch(collate, batches):
    def run(samples):
        size = len(samples) // batches
        loader = DataLoader(samples, size, num_workers=1, collate_fn=collate, multiprocessing_context="fork")
        for batch in loader:
            for array in batch.values() if isinstance(batch, dict) else batch:
                if isinstance(array, torch.Tensor) and array.nbytes > 1 << 16:
                    array.view(-1)[:: 4096 // array.itemsize].sum()
        return batch

    return run


def case(name, target, samples, batches, ours, peer, check=same):
    return Case(
        f"loader, {name}",
        target,
        lambda: [samples()],
        epoch(ours, batches),
        {peer.__name__: epoch(peer, batches)},
        check,
        least_rounds=5,
    )


def memory_in_use():
    """The whole machine's, since a block may be mapped by several processes or by none. It must be quiet."""
    lines = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return 1024 * sum(int(lines[name].split()[0]) for name in ("AnonPages", "Shmem"))


def peak_growth(run, samples):
    before, seen, done = memory_in_use(), [], threading.Event()

    def watch():
        while not done.wait(0.002):
            seen.append(memory_in_use())

    watcher = threading.Thread(target=watch)
    watcher.start()
    run(samples)
    done.set()
    watcher.join()
    return max(seen) - before


def peak_memory(race):
    """The main process and its worker together, over what they take with the peer."""
    (samples,), (peer,) = race.inputs(), race.peers.values()
    peer(samples)
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    theirs, ours = (statistics.median(peak_growth(run, samples) for _ in range(3)) for run in (peer, race.ours))
    ratio = (resident + ours) / (resident + theirs)
    details = {"resident_MiB": resident >> 20, "peer_adds_MiB": theirs >> 20, "ours_adds_MiB": ours >> 20}
    return Result(f"{race.name}, peak memory", ratio, 1.25, ratio <= 1.25, details)


def records():
    return workloads.records(256 * 20) * 15


def audio():
    return [torch.tensor(clip) for _ in range(10) for clip in workloads.audio()] * 10


def images():
    return [(torch.tensor(image), at) for at, image in enumerate(workloads.images() + workloads.images())] * 15


def races():
    yield case("records", 4.5, records, 300, ck.Collator(backend="torch"), default_collate, same_records)
    yield case("audio", 2.5, audio, 100, ck.Collator(ck.Pad(mask=True)), peers.pad_sequence)
    yield case("images", 2, images, 30, ck.Collator(), default_collate, lambda ours, theirs: same(ours, tuple(theirs)))


def cases():
    for race in races():
        yield race
        yield partial(peak_memory, race)
