"""Small batches through a collator or a recipe, where the cost is the call's and not the copy's."""

from functools import partial

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import collatekit as ck
import collatekit.torch

from . import workloads
from .harness import Case, same
from .workloads import batches

RULES = {"input_ids": ck.Pad(0, mask="attention_mask"), "labels": ck.Pad(-100)}


def with_pad_sequence(samples):
    rows = [sample["input_ids"] for sample in samples]
    ids = pad_sequence(rows, batch_first=True)
    return {
        "input_ids": ids,
        "attention_mask": torch.arange(ids.shape[1]) < torch.tensor([row.shape[0] for row in rows])[:, None],
        "labels": pad_sequence([sample["labels"] for sample in samples], batch_first=True, padding_value=-100),
        "task": torch.tensor([sample["task"] for sample in samples]),
    }


def with_a_loop(samples):
    lengths = [len(sample["input_ids"]) for sample in samples]
    shape = (len(samples), max(lengths))
    ids, mask, labels = np.zeros(shape, np.int64), np.zeros(shape, bool), np.full(shape, -100)
    for at, (sample, length) in enumerate(zip(samples, lengths, strict=True)):
        ids[at, :length] = sample["input_ids"]
        mask[at, :length] = True
        labels[at, :length] = sample["labels"]
    task = np.array([sample["task"] for sample in samples])
    return {"input_ids": ids, "attention_mask": mask, "labels": labels, "task": task}


def causal_by_hand(rows):
    ids = pad_sequence(rows, batch_first=True)
    mask = torch.arange(ids.shape[1]) < torch.tensor([row.shape[0] for row in rows])[:, None]
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.masked_fill(~mask, -100)}


def slices_by_hand(batch):
    ids, labels, task = batch["input_ids"], batch["labels"], batch["task"]
    return [
        {"input_ids": ids[at, :length], "labels": labels[at, :length], "task": task[at]}
        for at, length in enumerate(batch["attention_mask"].sum(1).tolist())
    ]


def cases():
    def examples(rows, convert):
        return batches(partial(workloads.examples, rows, convert), 16)

    collator, padded, loop = ck.Collator(RULES), {"pad_sequence": with_pad_sequence}, {"zeros and a loop": with_a_loop}
    for rows, target in (8, 3), (32, 3.5), (256, 2):
        yield Case(f"{rows} examples, tensors", target, examples(rows, torch.tensor), collator, padded)
    for rows, target in (8, 2), (32, 2.5):
        yield Case(f"{rows} examples, NumPy", target, examples(rows, np.asarray), collator, loop)
    yield Case("32 examples, lists", 4, examples(32, np.ndarray.tolist), collator, loop)

    stock = {"default_collate": default_collate}
    for name, target, make in (
        ("32 digits", 1.3, partial(workloads.digits, 32, torch.tensor)),
        ("64 dicts of 12 tensors", 1, partial(workloads.vectors, 64, torch.tensor)),
    ):
        yield Case(name, target, batches(make, 16), ck.Collator(), stock)
        yield Case(f"{name}, drop-in", target, batches(make, 16), collatekit.torch.default_collate, stock)

    rows = batches(partial(workloads.tokens, 8), 16, torch.tensor)
    yield Case("CausalLM, 8 tensors", 2, rows, ck.CausalLM(0), {"pad_sequence and masked_fill": causal_by_hand})

    labelled = ck.Collator({"input_ids": RULES["input_ids"], "labels": ck.Pad(-100, like="input_ids")})
    for name, convert in ("tensors", torch.tensor), ("NumPy", np.asarray):
        made = batches(lambda convert=convert: labelled(workloads.examples(32, convert)), 16)
        yield Case(f"unbatch of 32, {name}", 1, made, labelled.unbatch, {"slices by hand": slices_by_hand}, same)
