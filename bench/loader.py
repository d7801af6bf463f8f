"""Whole epochs of a DataLoader with one worker, which starts anew each epoch. The consumer reads every page."""

import torch
from torch.utils.data import DataLoader, default_collate

import collatekit as ck

from . import peers, workloads
from .cpu import same_records
from .harness import Case, same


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


def records():
    return workloads.records(256 * 20) * 15


def audio():
    return [torch.tensor(clip) for _ in range(10) for clip in workloads.audio()] * 10


def images():
    return [(torch.tensor(image), at) for at, image in enumerate(workloads.images() + workloads.images())] * 15


def cases():
    yield case("records", 4.5, records, 300, ck.Collator(backend="torch"), default_collate, same_records)
    yield case("audio", 2.5, audio, 100, ck.Collator(ck.Pad(mask=True)), peers.pad_sequence)
    yield case("images", 2, images, 30, ck.Collator(), default_collate, lambda ours, theirs: same(ours, tuple(theirs)))
