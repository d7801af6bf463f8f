"""Streams over other libraries' sources, and inside their loaders."""

import itertools
import json

import datasets
import grain
import numpy as np
import pytest

import collatekit as ck
from tests.examples import python

SAMPLES = [{"input_ids": [at + 1] * length} for at, length in enumerate(np.random.default_rng(0).integers(1, 9, 900))]
STREAMS = [
    ck.Pack(16, rows=2).stream,
    lambda source, **place: ck.batch_by_budget(
        source, lambda it: len(it["input_ids"]), 32, collate=ck.Collator(default=ck.Pad()), buffer=30, **place
    ),
]


def from_datasets():
    return datasets.Dataset.from_list(SAMPLES).to_iterable_dataset(num_shards=3)


def from_grain():
    return grain.MapDataset.source(SAMPLES).shuffle(seed=0).to_iter_dataset(grain.ReadOptions(0, 0))


def shuffled():
    return from_datasets().shuffle(seed=0, buffer_size=50)


def ids(batches):
    return [batch["input_ids"].tolist() for batch in batches]


@pytest.mark.parametrize("make", STREAMS)
@pytest.mark.parametrize(
    ("source", "own"),
    [
        (from_datasets, True),
        (from_grain, True),
        (lambda: iter(from_grain()), True),
        (shuffled, False),
        (lambda: datasets.Dataset.from_list(SAMPLES), False),
    ],
)
def test_a_source_resumes_twice(make, source, own):
    seen, state = [], None
    for steps in (50, 20, None):
        stream = make(source(), source_state=own)
        if state:
            stream.load_state_dict(json.loads(json.dumps(state)))
        seen += ids(itertools.islice(stream, steps))
        state = stream.state_dict()
    assert seen == ids(make(source()))


@pytest.mark.parametrize("make", STREAMS)
def test_a_shuffled_streams_own_state_warns(make):
    stream, resumed = (make(shuffled(), source_state=True) for _ in range(2))
    list(itertools.islice(stream, 50))
    with pytest.warns(UserWarning, match="not exact"):
        resumed.load_state_dict(stream.state_dict())
    assert len(list(resumed)) > 50


LOADER = """
import itertools, warnings, torch, collatekit as ck
from torchdata.stateful_dataloader import StatefulDataLoader
class Batches(torch.utils.data.IterableDataset):
    def __init__(self, shards):
        self.samples, self.shards = [[number] * (1 + number % 7) for number in range(1, 200)], shards
    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        place = {"rank": info.id, "world_size": info.num_workers} if self.shards else {}
        return ck.Pack(16, rows=2, backend="torch").stream(self.samples, **place)
def loader(shards=True):
    return StatefulDataLoader(Batches(shards), batch_size=None, num_workers=2)
def tokens(batches):
    return [token for batch in batches for token in batch["input_ids"].flatten().tolist() if token]
warnings.filterwarnings("error", "each of the 2 workers")
first, second = loader(), loader()
seen = tokens(itertools.islice(first, 7))
second.load_state_dict(first.state_dict())
seen += tokens(second)
assert seen == tokens(loader()) and sorted(seen) == sum(Batches(True).samples, [])
try:
    tokens(loader(shards=False))
except UserWarning:
    print("warned")
"""


def test_workers_share_a_stream_and_resume():
    assert python("-c", LOADER) == "warned\n"


MISTAKES = """
import os, warnings, datasets, torch, collatekit as ck
rows = {"input_ids": [[number] * 4 for number in range(16)]}
class Batches(torch.utils.data.IterableDataset):
    def __init__(self, samples, place):
        self.samples, self.place = samples, place
    def __iter__(self):
        return ck.Pack(4, rows=1).stream(self.samples, **self.place(torch.utils.data.get_worker_info().id))
def run(samples, place):
    try:
        print(len(list(torch.utils.data.DataLoader(Batches(samples, place), batch_size=None, num_workers=2))))
    except UserWarning as warning:
        print("lost" if "are lost" in str(warning) else "twice")
warnings.filterwarnings("error", "each of the 2 workers|this source shares")
streamed = datasets.Dataset.from_dict(rows).to_iterable_dataset(num_shards=4)
run(streamed, lambda worker: {})
run(streamed, lambda worker: {"rank": worker, "world_size": 2})
os.environ["WORLD_SIZE"] = "2"
for samples in streamed, rows["input_ids"]:
    run(samples, lambda worker: {"rank": 1, "world_size": 2})
    run(samples, lambda worker: {"rank": 2 + worker, "world_size": 4})
"""


def test_workers_that_repeat_a_stream_or_shard_it_twice_warn():
    assert python("-c", MISTAKES).split() == ["16", "lost", "8", "lost", "twice", "8"]


@pytest.mark.parametrize("make", STREAMS)
@pytest.mark.parametrize("steps", [2, 40])
def test_a_datasets_stream_in_another_epoch_warns(make, steps):
    def stream(epoch):
        rows = {"input_ids": [[number] * 4 for number in range(1, 900)]}
        source = datasets.Dataset.from_dict(rows).to_iterable_dataset(num_shards=3)
        source.set_epoch(epoch)
        return make(source, source_state=True)

    first, same = stream(1), stream(1)
    list(itertools.islice(first, steps))
    with pytest.warns(ck.CollateWarning, match=r"set_epoch\(1\)"):
        stream(0).load_state_dict(first.state_dict())
    same.load_state_dict(first.state_dict())
    assert ids(same) == ids(first)


DRAWS = """
import itertools, torch, collatekit as ck
from torchdata.stateful_dataloader import StatefulDataLoader
class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        recipe = ck.MaskedLM(0, 1, 99, special_ids=[], probability=0.9, seed=1, backend="torch")
        return ck.batch_by_budget([[5] * 9] * 60, len, 30, collate=recipe, rank=info.id, world_size=info.num_workers)
def loader():
    return StatefulDataLoader(Batches(), batch_size=None, num_workers=2, generator=torch.Generator().manual_seed(7))
def ids(batches):
    return [batch["input_ids"].tolist() for batch in batches]
first, second = loader(), loader()
seen = ids(itertools.islice(first, 7))
second.load_state_dict(first.state_dict())
print(seen + ids(second) == ids(loader()))
"""


def test_workers_resume_their_draws_if_the_loader_has_the_same_seed():
    assert python("-c", DRAWS) == "True\n"
