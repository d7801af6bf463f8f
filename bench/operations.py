"""Operations on a batch against unchecked code by hand, a registered class against a dict, and graphs against PyG."""

import statistics
import timeit
from functools import partial

import numpy as np
import torch
from torch_geometric.data import Batch, Data

import collatekit as ck

from . import workloads
from .harness import Case, Result, same
from .workloads import RNG, batches

RULES = {"input_ids": ck.Pad(0, mask="attention_mask"), "labels": ck.Pad(-100, like="input_ids")}
FILLS = {"input_ids": 0, "attention_mask": False, "labels": -100}
COLLATOR = ck.Collator(RULES)


def take_by_hand(batch_and_rows):
    batch, rows = batch_and_rows
    return {key: value[rows] for key, value in batch.items()}


def join_by_hand(parts):
    concat = np.concatenate if isinstance(parts[0]["task"], np.ndarray) else torch.cat
    return {key: concat([part[key] for part in parts]) for key in parts[0]}


def pad_and_join_by_hand(parts):
    def widened(array, fill):
        if isinstance(array, np.ndarray):
            return np.pad(array, ((0, 0), (0, width - array.shape[1])), constant_values=fill)
        return torch.nn.functional.pad(array, (0, width - array.shape[1]), value=fill)

    width = max(part["input_ids"].shape[1] for part in parts)
    return join_by_hand([part | {key: widened(part[key], fill) for key, fill in FILLS.items()} for part in parts])


def move_by_hand(batch):
    return {key: torch.as_tensor(value) for key, value in batch.items()}


def operations(rows, name, convert):
    def batch():
        return COLLATOR(workloads.examples(rows, convert))

    def case(what, make, ours, peer):
        return Case(f"{what}, {rows} {name}", 0.5, batches(make, 16), ours, {"by hand": peer}, seconds=1)

    def with_rows():
        return batch(), convert(RNG.permutation(rows)[: rows // 2])

    yield case("take", with_rows, lambda each: COLLATOR.take(*each), take_by_hand)
    yield case("join", lambda: COLLATOR.split(batch(), 4), COLLATOR.join, join_by_hand)
    yield case("join and pad", lambda: COLLATOR.split(batch(), 4, trim=True), COLLATOR.join, pad_and_join_by_hand)
    if convert is np.asarray:
        yield case("move to torch", batch, partial(ck.move, backend="torch"), move_by_hand)


class Example:
    def __init__(self, input_ids, labels, task):
        self.input_ids, self.labels, self.task = input_ids, labels, task


ck.register(Example, vars, lambda fields: Example(**fields))


def registered():
    def make():
        dicts = workloads.examples(32, torch.tensor)
        return [Example(**each) for each in dicts], dicts

    rules = {"input_ids": ck.Pad(0), "labels": ck.Pad(-100)}
    ours, peer = ck.Collator(rules), ck.Collator(rules)
    return Case(
        "a registered class",
        1 / 1.5,
        batches(make, 16),
        lambda both: ours(both[0]),
        {"dicts": lambda both: peer(both[1])},
        lambda found, expected: same(vars(found), expected),
    )


def molecules():
    def molecule(nodes):
        edges = torch.randint(nodes, (2, 2 * nodes))
        return Data(x=torch.rand(nodes, 16), edge_index=edges, edge_attr=torch.rand(2 * nodes, 4), y=torch.rand(1))

    def make():
        return list(map(molecule, RNG.integers(10, 41, 128).tolist()))

    def same_graph(found, expected):
        same(found.to_dict(), expected.to_dict())

    collator = eval(ck.suggest(make()))
    return Case(
        "128 molecules", 6, batches(make, 16), collator, {"Batch.from_data_list": Batch.from_data_list}, same_graph
    )


def planning(name, **options):
    lengths = workloads.document_lengths(100_000)
    seconds = statistics.median(timeit.repeat(partial(ck.plan_splits, lengths, **options), number=1, repeat=3))
    return Result(f"plan_splits {name}, s", seconds, 1, seconds < 1)


def cases():
    for rows in (32, 256):
        yield from operations(rows, "tensors", torch.tensor)
        yield from operations(rows, "NumPy", np.asarray)
    yield registered()
    yield molecules()
    yield partial(planning, "in 8", parts=8)
    yield partial(planning, "by budget", max_tokens=4096)
    yield partial(planning, "evenly", max_tokens=4096, even=True)
