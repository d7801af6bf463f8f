"""Pad's padding mask, index dtype, sides by axis and rows for each sequence, beside what a user would write."""

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import collatekit as ck

from .by_hand import ROWS, case, floats, mask_of, padded_lists, sizes
from .workloads import RNG, tokens


def token_tensors():
    return [{"ids": torch.tensor(row)} for row in tokens(ROWS)]


def index_dtype():
    def by_hand(samples):
        rows = [sample["ids"] for sample in samples]
        lengths = torch.tensor([len(row) for row in rows], dtype=torch.int32)
        return {"ids": pad_sequence(rows, batch_first=True), "ids_lengths": lengths}

    return case(
        "int32 lengths", token_tensors, ck.Collator({"ids": ck.Pad(lengths=True, index_dtype="int32")}), by_hand
    )


def padding_mask():
    def by_hand(samples):
        rows = [sample["ids"] for sample in samples]
        ids, lengths = pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows])
        return {"ids": ids, "ids_padding_mask": torch.arange(ids.shape[1]) >= lengths[:, None]}

    return case("padding mask", token_tensors, ck.Collator({"ids": ck.Pad(padding_mask=True)}), by_hand)


def carried_padding_mask():
    def by_hand(samples):
        actions = pad_sequence([sample["action"] for sample in samples], batch_first=True)
        is_pad = pad_sequence([sample["is_pad"] for sample in samples], batch_first=True, padding_value=True)
        return {"action": actions, "is_pad": is_pad}

    def make():
        return [
            {"action": torch.from_numpy(floats(size, 14)), "is_pad": torch.arange(size) >= size - 3}
            for size in sizes(20, 100)
        ]

    return case("carried padding mask", make, ck.Collator({"action": ck.Pad(padding_mask="is_pad")}), by_hand)


def sides(name, most_tokens, most_keys, xp):
    def by_hand(masks):
        height, width = max(len(mask) for mask in masks), max(mask.shape[1] for mask in masks)
        batch = xp.zeros((len(masks), height, width), dtype=masks[0].dtype)
        for at, mask in enumerate(masks):
            batch[at, height - len(mask) :, : mask.shape[1]] = mask
        return batch

    def make():
        return [xp.asarray(floats(*shape)) for shape in zip(sizes(20, most_tokens), sizes(1, most_keys), strict=True)]

    return case(name, make, ck.Collator(ck.Pad(axis=(0, 1), side=("left", "right"))), by_hand)


def hard_negatives(name, convert, pad):
    def by_hand(samples):
        rows = [row for sample in samples for row in sample["docs"]]
        docs, counts = pad(rows), torch.tensor([len(sample["docs"]) for sample in samples])
        return {"docs": docs, "docs_mask": mask_of(rows, docs.shape[1]), "docs_counts": counts}

    def make():
        return [
            {"docs": [convert(RNG.integers(1, 50_000, RNG.integers(20, 128))) for _ in range(n)]} for n in sizes(1, 8)
        ]

    collator = ck.Collator({"docs": ck.Pad(nested=True, flatten=True, mask=True)}, backend="torch")
    return case(name, make, collator, by_hand)


def cases():
    return [
        index_dtype(),
        padding_mask(),
        carried_padding_mask(),
        *[sides(f"two sides, tokens by images, {xp.__name__}", 200, 8, xp) for xp in (np, torch)],
        *[sides(f"two sides, tokens by tokens, {xp.__name__}", 256, 256, xp) for xp in (np, torch)],
        hard_negatives("flattened lists", np.ndarray.tolist, lambda rows: padded_lists(rows, 0)),
        hard_negatives("flattened tensors", torch.from_numpy, lambda rows: pad_sequence(rows, batch_first=True)),
    ]
