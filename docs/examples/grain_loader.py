"""A collator as Grain's `batch_fn`, under threads and in worker processes."""

import grain
import numpy as np
from absl import app

import collatekit as ck


def main(_):
    samples = [{"tokens": np.arange(1 + number % 7), "number": number} for number in range(30)]
    collator = ck.Collator({"tokens": ck.Pad(-1, buckets=(4, 8), mask=True)}, rows=4)
    batches = grain.MapDataset.source(samples).shuffle(seed=0).batch(4, batch_fn=collator)

    threaded = batches.to_iter_dataset(grain.ReadOptions(num_threads=8))
    for loader in (threaded, threaded.mp_prefetch(grain.MultiprocessingOptions(num_workers=2))):
        found = sorted((sample for batch in loader for sample in collator.unbatch(batch)), key=lambda s: s["number"])
        np.testing.assert_equal(found, samples)
    print("Every sample came once, under threads and from workers.")


if __name__ == "__main__":
    app.run(main)  # Grain's workers read absl's flags
