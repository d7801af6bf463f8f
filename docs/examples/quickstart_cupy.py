"""The quickstart on a GPU, with CuPy: ragged lines of text into a batch and back."""

import argparse
import inspect

import cupy

import collatekit as ck

lines = [line.strip() for line in inspect.getdoc(argparse).splitlines() if line.strip()][:8]
rows = [cupy.array(list(line.encode()), cupy.uint8) for line in lines]

collator = ck.Collator({"bytes": ck.Pad(0, mask=True, multiple_of=8)})
batch = collator([{"bytes": row, "number": number} for number, row in enumerate(rows)])
print(ck.describe(batch, collator))
assert all(isinstance(array, cupy.ndarray) for array in batch.values())

parts = collator.split(batch, 3, trim=True)
returned = [bytes(sample["bytes"].tolist()).decode() for part in parts for sample in collator.unbatch(part)]
assert returned == lines
print(f"\nAll {len(lines)} lines came back from {batch['bytes'].device}.")
