"""A batch as DETR takes it: images at the top left, a pixel mask, and targets that stay a list."""

import numpy as np

import collatekit as ck

rng = np.random.default_rng(0)
samples = [
    {
        "pixel_values": rng.random((3, height, width), np.float32),
        "labels": {"class_labels": rng.integers(0, 5, boxes), "boxes": rng.random((boxes, 4), np.float32)},
    }
    for height, width, boxes in [(48, 64, 2), (60, 40, 0), (32, 32, 5)]
]
collator = ck.Collator(
    {
        "pixel_values": ck.Pad(0.0, axis=(1, 2), multiple_of=32, mask="pixel_mask", mask_dtype="int64"),
        "labels": ck.Keep(convert=True),
    },
    backend="torch",
)
batch = collator(samples)
assert batch["pixel_mask"].shape == (3, 64, 64) and batch["labels"][2]["boxes"].shape == (5, 4)
print(ck.describe(batch, collator))
