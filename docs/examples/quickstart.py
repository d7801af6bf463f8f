"""Ragged lines of text into a batch and back. Needs NumPy alone."""

import argparse
import inspect

import numpy as np

import collatekit as ck

lines = [line.strip() for line in inspect.getdoc(argparse).splitlines() if line.strip()][:8]
samples = [{"bytes": np.frombuffer(line.encode(), np.uint8), "number": number} for number, line in enumerate(lines)]

collator = ck.Collator({"bytes": ck.Pad(0, mask=True, multiple_of=8)})
batch = collator(samples)
print(ck.describe(batch, collator))

parts = collator.split(batch, 3, trim=True)
print("\nSplit in three:", *(part["bytes"].shape for part in parts))

returned = [sample["bytes"].tobytes().decode() for part in parts for sample in collator.unbatch(part)]
assert returned == lines
print(f"All {len(lines)} lines came back. The first is {returned[0]!r}.")
