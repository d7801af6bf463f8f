"""Speech batches of at most 60 seconds from a stream, stopped and resumed."""

import itertools
import json

import numpy as np

import collatekit as ck

RATE = 100  # frames a second


def clips():
    rng = np.random.default_rng(0)
    for number in range(600):
        seconds = np.clip(rng.lognormal(1.8, 0.6), 0.5, 30)
        yield {"frames": rng.random((int(seconds * RATE), 8), np.float32), "number": number}


def batches():
    collator = ck.Collator({"frames": ck.Pad(lengths=True)})
    return ck.batch_by_budget(clips(), lambda clip: len(clip["frames"]) / RATE, 60, collate=collator, buffer=200)


stream = batches()
seen = list(itertools.islice(stream, 20))
checkpoint = json.dumps(stream.state_dict())

stream = batches()  # as in a new process
stream.load_state_dict(json.loads(checkpoint))
seen += stream

assert sorted(number for batch in seen for number in batch["number"]) == list(range(600))
real = sum(batch["frames_lengths"].sum() for batch in seen) / sum(batch["frames"][..., 0].size for batch in seen)
print(f"{len(seen)} batches, {real:.1%} real frames")
