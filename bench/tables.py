"""Tables, through `from_columns`."""

import timeit
import tracemalloc
from functools import cache, partial

import datasets
import numpy as np
import pyarrow as pa
import torch
from torch.nn.utils.rnn import pad_sequence

import collatekit as ck

from . import packing, workloads
from .harness import MOST_PEAK, Case, Result, nbytes
from .workloads import RNG, batches, document_lengths

RULES = {"input_ids": ck.Pad(0, mask="attention_mask")}


def token_table():
    return pa.table({"input_ids": workloads.tokens()})


def scatter(table):
    column = table["input_ids"].chunk(0)
    lengths = np.diff(column.offsets.to_numpy())
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = column.flatten().to_numpy()
    return {"input_ids": ids, "attention_mask": mask}


def float_columns():
    return {f"sensor{at}": RNG.random(4096) for at in range(20)}


def copies(columns):
    return {name: column.copy() for name, column in columns.items()}


@cache
def formatted(name):
    return packing.table().with_format(name)


def fetch_as_tensors(rows):
    found = formatted("torch")[rows]["input_ids"]
    ids = pad_sequence(found, batch_first=True)
    mask = torch.arange(ids.shape[1]) < torch.tensor([row.shape[0] for row in found])[:, None]
    return {"input_ids": ids, "attention_mask": mask}


def slice_of(count):
    """32 of `count` rows of 2,048 int32 tokens. Only those are written, so the others take no memory."""
    offsets, first = np.arange(count + 1) * 2048, count // 2
    tokens = np.zeros(offsets[-1], np.int32)
    tokens[offsets[first] : offsets[first + 32]] = 1
    return pa.table({"input_ids": pa.LargeListArray.from_arrays(offsets, tokens)}).slice(first, 32)


def slice_time():
    collate = ck.Collator(RULES).from_columns
    small, large = slice_of(64), slice_of(500_000)
    rounds = [[timeit.timeit(partial(collate, table), number=100) for table in (small, large)] for _ in range(20)]
    times = np.median(rounds, axis=0) * 10
    details = {"from_0.5_MB_ms": times[0], "from_4_GB_ms": times[1]}
    return Result("32 rows of 4 GB, time over small", times[1] / times[0], 1.2, times[1] / times[0] <= 1.2, details)


def peak(name, collator, make):
    """Arrow's own allocations count too, as if none were ever freed."""
    table, pool = make(), pa.default_memory_pool()
    before = pool.total_bytes_allocated()
    tracemalloc.start()
    size = nbytes(collator.from_columns(table))
    ratio = (tracemalloc.get_traced_memory()[1] + pool.total_bytes_allocated() - before) / size
    return Result(name, ratio, MOST_PEAK, ratio <= MOST_PEAK)


def fill_by_block():
    lengths, fills = document_lengths(100_000), {}
    for size in (100, 1000, 10_000, 100_000):
        rows = [row for block in lengths.reshape(-1, size) for row in ck.plan_packs(block, packing.LENGTH)]
        fills[f"of {size}"] = packing.filled(lengths, rows)
    return Result("blocks of 1,000, % filled", fills["of 1000"], 99.5, fills["of 1000"] >= 99.5, fills)


def cases():
    datasets.disable_progress_bars()
    collate = ck.Collator(RULES).from_columns
    yield Case("tokens, an Arrow column", 1.5, batches(token_table, 16), collate, {"a NumPy scatter": scatter})
    yield Case("20 NumPy columns", 0.5, batches(float_columns, 16), ck.Collator().from_columns, {"copies": copies})

    to_torch = ck.Collator(RULES, backend="torch")
    yield Case(
        "32 documents from datasets",
        5,
        batches(lambda: RNG.choice(20_000, 32, replace=False).tolist(), 64),
        lambda rows: to_torch.from_columns(formatted("arrow")[rows]),
        {"torch format and pad_sequence": fetch_as_tensors},
    )
    yield Case(
        "Pack, an Arrow table",
        3,
        lambda: [formatted("arrow")[:]],
        packing.PACK.from_columns,
        {"TRL": packing.trl},
        packing.same_tokens_at_no_worse_fill,
    )
    yield slice_time
    yield partial(peak, "32 rows of 4 GB, peak memory", ck.Collator(RULES), partial(slice_of, 500_000))
    yield partial(peak, "Pack of a table, peak memory", packing.PACK, lambda: formatted("arrow")[:])
    yield fill_by_block
