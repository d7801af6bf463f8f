"""Buckets of rows, rows without a mask, packed `seq_idx` and a mask's padding id, each beside a function by hand."""

from typing import Any, NamedTuple

import numpy as np

import collatekit as ck

from .by_hand import ROWS, case, floats
from .harness import same
from .workloads import RNG, document_lengths, tokens

COUNTS = (8, 16, 32)
CAPACITY = 2048


def least(needed):
    return next(count for count in COUNTS if count >= needed)


def some():
    return int(RNG.integers(5, ROWS + 1))


def filled(rows, fill):
    values = np.full((least(len(rows)), max(map(len, rows))), fill)
    for at, row in enumerate(rows):
        values[at, : len(row)] = row
    return values


def filled_mask(rows, shape):
    lengths = np.zeros(shape[0], np.int64)
    lengths[: len(rows)] = [len(row) for row in rows]
    return np.arange(shape[1]) < lengths[:, None]


def row_buckets():
    def by_hand(samples):
        rows = [sample["ids"] for sample in samples]
        ids = filled(rows, 0)
        labels = np.zeros(len(ids), np.int64)
        labels[: len(rows)] = [sample["label"] for sample in samples]
        real = np.arange(len(ids)) < len(rows)
        return {"ids": ids, "ids_mask": filled_mask(rows, ids.shape), "label": labels, "row_mask": real}

    def make():
        return [{"ids": row, "label": len(row) % 10} for row in tokens(some())]

    return case("buckets of rows", make, ck.Collator({"ids": ck.Pad(mask=True)}, rows=COUNTS), by_hand)


def causal_row_buckets():
    def by_hand(rows):
        ids = filled(rows, 0)
        mask, real = filled_mask(rows, ids.shape), np.arange(len(ids)) < len(rows)
        labels = np.where(mask, ids, -100)
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "labels": labels, "row_mask": real}

    return case("CausalLM, buckets of rows", lambda: tokens(some()), ck.CausalLM(0, rows=COUNTS), by_hand)


class Example(NamedTuple):
    features: Any
    label: Any


def no_row_mask():
    def by_hand(samples):
        features, labels = np.zeros((ROWS, 64), np.float32), np.zeros(ROWS, np.int64)
        features[: len(samples)] = [sample.features for sample in samples]
        labels[: len(samples)] = [sample.label for sample in samples]
        return Example(features, labels)

    def make():
        return [Example(floats(64), at % 10) for at in range(some())]

    return case("rows without a mask", make, ck.Collator(rows=ROWS, row_mask=None), by_hand)


def packed_by_hand(documents, adds_seq_idx):
    """Best fit, longest first. With `seq_idx` it has the rows that it needs, and otherwise a bucket of them."""
    rows, rooms = [], []
    for at in sorted(range(len(documents)), key=lambda at: -len(documents[at])):
        size = len(documents[at])
        row = min((row for row, room in enumerate(rooms) if room >= size), key=rooms.__getitem__, default=len(rows))
        if row == len(rows):
            rows.append([])
            rooms.append(CAPACITY)
        rows[row].append(at)
        rooms[row] -= size
    shape = (len(rows) if adds_seq_idx else least(len(rows)), CAPACITY)
    ids, positions, labels = np.zeros(shape, np.int64), np.zeros(shape, np.int64), np.full(shape, -100)
    segments, index = np.zeros(shape, np.int32), np.full(shape, len(documents), np.int32)
    for row, members in enumerate(rows):
        start = 0
        for segment, at in enumerate(members, 1):
            stop = start + len(documents[at])
            window = (row, slice(start, stop))
            ids[window], segments[window], index[window] = documents[at], segment, at
            positions[window], labels[row, start + 1 : stop] = np.arange(stop - start), documents[at][1:]
            start = stop
    batch = {"input_ids": ids, "labels": labels, "position_ids": positions}
    batch |= {"segment_ids": segments, "sample_index": index}
    if adds_seq_idx:
        batch["seq_idx"] = segments - 1
        for row, members in enumerate(rows):
            batch["seq_idx"][row, CAPACITY - rooms[row] :] = len(members)
    return batch


def packed(name, recipe):
    def make():
        return [RNG.integers(1, 50_000, length + 1)[:CAPACITY] for length in document_lengths(ROWS)]

    def same_rows(ours, theirs):  # rows of one document each may come in another order
        orders = [np.argsort(batch["sample_index"][:, 0], kind="stable") for batch in (ours, theirs)]
        same({key: ours[key][orders[0]] for key in theirs}, {key: theirs[key][orders[1]] for key in theirs})

    return case(name, make, recipe, lambda documents: packed_by_hand(documents, recipe.seq_idx), same_rows)


def mask(name, padding):
    def by_hand(ids):
        places = np.arange(ids.shape[1])
        allowed = (ids[:, None, :, None] == ids[:, None, None, :]) & (places[:, None] >= places)
        if padding is None:
            return allowed
        return (allowed & (ids != padding)[:, None, None, :]) | (places[:, None] == places)

    def make():
        return np.sort(RNG.integers(0, 6, (4, 512), np.int32))

    return case(name, make, lambda ids: ck.segment_mask(ids, padding=padding), by_hand)


def cases():
    return [
        row_buckets(),
        causal_row_buckets(),
        no_row_mask(),
        packed("packed, buckets of rows", ck.CausalLM(0, pack=CAPACITY, rows=COUNTS)),
        packed("packed, seq_idx", ck.CausalLM(0, pack=CAPACITY, seq_idx=True)),
        mask("segment_mask, no padding", None),
        mask("segment_mask, padding=5", 5),
    ]
