"""Drawn calls, half of them wrong, give on a GPU what they give on the host: results, dtypes and errors."""

import random
import warnings

import numpy as np
import pytest

import collatekit as ck
from tests.calls import Call, outcome, until_compiled
from tests.cases import arrays_in, fields_of

SHARDS = 4


def converted(tree, convert):
    if isinstance(tree, np.ndarray) and tree.dtype.kind in "biufc":
        return convert(np.array(tree.tolist(), tree.dtype.name).reshape(tree.shape))
    if type(tree) is dict:
        return {key: converted(value, convert) for key, value in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(converted(value, convert) for value in tree)
    if fields_of(tree) and not isinstance(tree, dict):
        return type(tree)(*(converted(value, convert) for value in fields_of(tree).values()))
    return tree


def there_and_back(call, samples, check_place):
    """The batch, and what each operation makes of it."""
    collator = call.make(ck)
    for _ in until_compiled():
        batch = collator(samples, **call.call_options)
    check_place(batch)
    if not hasattr(collator, "unbatch"):
        return batch
    operations = [
        lambda: collator.unbatch(batch),
        lambda: collator.take(batch, [-1, 0, 0], trim=True),
        lambda: collator.join(collator.split(batch, 2, trim=True)),
    ]
    return batch, [outcome(operation) for operation in operations]


@pytest.mark.parametrize("samples_lie", ["on the host", "on the device"])
@pytest.mark.parametrize("shard", range(SHARDS))
def test_drawn_calls(gpu, samples_lie, shard, request):
    def on_host(array):
        return gpu.module.from_numpy(array) if gpu.name == "torch" else array

    def check_place(batch):
        for array in arrays_in(batch):
            if not isinstance(array, np.ndarray | np.generic):
                gpu.host(array)

    host_options = {"backend": "torch" if gpu.name == "torch" else "numpy"}
    warnings.simplefilter("ignore", UserWarning)
    for seed in range(shard, request.config.getoption("cases") // 2, SHARDS):
        reference, call = Call(seed, ["numpy"], host_options), Call(seed, ["numpy"], gpu.options)
        if reference.container is None and samples_lie == "on the host":  # an array function takes no device
            continue
        if reference.by_type is np.ndarray and samples_lie == "on the device":
            continue
        for samples in random.Random(seed).sample(reference.batches(), 3):
            given = expected = samples
            if samples_lie == "on the device":
                given, expected = converted(samples, gpu), converted(samples, on_host)
            found = outcome(there_and_back, call, given, check_place)
            assert found == outcome(there_and_back, reference, expected, lambda batch: None), f"seed {seed}"
