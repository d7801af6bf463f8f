"""Other everyday calls, each beside the function that its user would write. None may lose."""

import dataclasses
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import collatekit as ck

from .harness import Case, same
from .workloads import RNG, batches, document_lengths, tokens

ROWS = 32


def floats(*shape):
    return RNG.random(shape, np.float32)


def sizes(low, high):
    return RNG.integers(low, high, ROWS).tolist()


def mask_of(rows, width):
    return torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None]


def padded_lists(rows, fill):
    """Through NumPy, which reads lists several times as fast as `torch.tensor`."""
    values = np.full((len(rows), max(map(len, rows))), fill)
    for at, row in enumerate(rows):
        values[at, : len(row)] = row
    return torch.from_numpy(values)


def case(name, make, ours, peer, check=same):
    return Case(name, 1, batches(make, 16), ours, {"by hand": peer}, check, seconds=1.5)


def left_padding():
    def by_hand(samples):
        rows = [sample["ids"] for sample in samples]
        ids = pad_sequence(rows, batch_first=True, padding_side="left")
        return {"ids": ids, "ids_mask": mask_of(rows, ids.shape[1]).flip(1)}

    def make():
        return [{"ids": torch.tensor(row)} for row in tokens(ROWS)]

    return case("left padding", make, ck.Collator({"ids": ck.Pad(side="left", mask=True)}), by_hand)


def reflected():
    def by_hand(clips):
        longest = max(map(len, clips))
        return np.stack([np.pad(clip, (0, longest - len(clip)), "reflect") for clip in clips])

    def make():
        return [floats(size) for size in sizes(4000, 16000)]

    return case("reflected clips", make, ck.Collator(ck.Pad(mode="reflect")), by_hand)


def two_axes():
    def by_hand(images):
        height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))
        values, mask = (
            np.zeros((len(images), 3, height, width), np.float32),
            np.zeros((len(images), height, width), bool),
        )
        for at, image in enumerate(images):
            _, rows, columns = image.shape
            values[at, :, :rows, :columns] = image
            mask[at, :rows, :columns] = True
        return values, mask

    def make():
        return [floats(3, *size) for size in zip(sizes(24, 33), sizes(24, 65), strict=True)]

    return case("two axes", make, ck.Collator(ck.Pad(axis=(1, 2), mask=True)), by_hand)


def tuples():
    def by_hand(pairs):
        sources, targets = zip(*pairs, strict=True)
        return pad_sequence(sources), pad_sequence(targets, padding_value=1)

    def make():
        return [(torch.tensor(a[:60]), torch.tensor(b[:50])) for a, b in zip(tokens(ROWS), tokens(ROWS), strict=True)]

    return case(
        "tuples, time first", make, ck.Collator((ck.Pad(batch_first=False), ck.Pad(1, batch_first=False))), by_hand
    )


@dataclasses.dataclass
class Utterance:
    frames: Any
    speaker: Any
    text: Any


def dataclass():
    def by_hand(samples):
        frames = pad_sequence([sample.frames for sample in samples], batch_first=True)
        return Utterance(
            frames, torch.tensor([sample.speaker for sample in samples]), [sample.text for sample in samples]
        )

    def make():
        return [Utterance(torch.tensor(floats(size, 13)), size % 7, "hello") for size in sizes(20, 100)]

    return case("dataclasses", make, ck.Collator({"frames": ck.Pad()}), by_hand, lambda a, b: same(vars(a), vars(b)))


class Transition(NamedTuple):
    state: Any
    action: Any
    reward: Any
    done: Any


def named_tuples():
    def make():
        return [Transition(floats(4), size % 2, size / 10, size > 8) for size in sizes(0, 10)]

    def by_hand(samples):
        return Transition(*map(np.array, zip(*samples, strict=True)))

    return case("named tuples", make, ck.Collator(), by_hand)


def nested_dicts():
    def by_hand(samples):
        observed = {key: np.array([sample["observed"][key] for sample in samples]) for key in ("camera", "joints")}
        return {"observed": observed, "action": np.array([sample["action"] for sample in samples])}

    def make():
        return [{"observed": {"camera": floats(8, 8), "joints": floats(7)}, "action": floats(7)} for _ in range(ROWS)]

    return case("nested dicts", make, ck.Collator(), by_hand)


def fixed_width():
    def by_hand(samples):
        ids = np.zeros((len(samples), 128), np.int64)
        for at, sample in enumerate(samples):
            row = sample["ids"][:128]
            ids[at, : len(row)] = row
        return {"ids": torch.from_numpy(ids)}

    def make():
        return [{"ids": row.astype(np.uint16)} for row in tokens(ROWS)]

    collator = ck.Collator({"ids": ck.Pad(length=128, truncate="right", dtype="int64")}, backend="torch")
    return case("fixed width, uint16 to int64", make, collator, by_hand)


def tokenizer_output():
    def by_hand(samples):
        fills = {"input_ids": 0, "attention_mask": 0, "tags": -100}
        batch = {key: padded_lists([sample[key] for sample in samples], fill) for key, fill in fills.items()}
        return batch | {"words": [sample["words"] for sample in samples]}

    def make():
        rows = [row[:40].tolist() for row in tokens(ROWS)]
        return [
            {"input_ids": row, "attention_mask": [1] * len(row), "tags": row[::-1], "words": ["word"] * len(row)}
            for row in rows
        ]

    rules = {"input_ids": ck.Pad(mask="attention_mask"), "tags": ck.Pad(-100, like="input_ids")}
    return case("a tokenizer's lists and mask", make, ck.Collator(rules, backend="torch"), by_hand)


def optional():
    def by_hand(samples):
        present = [sample.get("age") is not None for sample in samples]
        ages = [sample["age"] if there else 0 for sample, there in zip(samples, present, strict=True)]
        return {
            "x": np.array([sample["x"] for sample in samples]),
            "age": np.array(ages),
            "age_mask": np.array(present),
        }

    def make():
        return [{"x": floats(16)} | ({"age": size} if size > 30 else {}) for size in sizes(0, 90)]

    return case("an optional field", make, ck.Collator({"age": ck.Stack(optional=True, mask=True)}), by_hand)


def multiple_choice():
    def by_hand(samples):
        choices = [row for sample in samples for row in sample["ids"]]
        ids = padded_lists(choices, 0)
        return {
            "ids": ids.view(len(samples), 4, -1),
            "ids_mask": mask_of(choices, ids.shape[1]).view(len(samples), 4, -1),
        }

    def make():
        return [{"ids": [row[: len(row) // 8].tolist() for row in tokens(4)]} for _ in range(ROWS)]

    return case("nested lists", make, ck.Collator({"ids": ck.Pad(nested=True, mask=True)}, backend="torch"), by_hand)


def concat():
    def by_hand(clouds):
        return np.concatenate(clouds), np.cumsum([0, *map(len, clouds)])

    return case(
        "Concat", lambda: [floats(size, 3) for size in sizes(50, 200)], ck.Collator(ck.Concat(offsets=True)), by_hand
    )


def graphs():
    def by_hand(samples):
        counts = torch.tensor([sample["x"].shape[0] for sample in samples])
        starts = (counts.cumsum(0) - counts).tolist()
        return {
            "x": torch.cat([sample["x"] for sample in samples]),
            "batch": torch.repeat_interleave(counts),
            "edges": torch.cat([sample["edges"] + start for sample, start in zip(samples, starts, strict=True)], 1),
        }

    def make():
        return [
            {"x": torch.tensor(floats(size, 16)), "edges": torch.tensor(RNG.integers(size, size=(2, 2 * size)))}
            for size in sizes(10, 41)
        ]

    rules = {"x": ck.Concat(sample_index="batch"), "edges": ck.Concat(axis=1, index_into="x")}
    return case("Concat of graphs", make, ck.Collator(rules), by_hand)


def one_call():
    def by_hand(samples):
        rows = [sample["ids"] for sample in samples]
        ids = pad_sequence(rows, batch_first=True)
        return {
            "ids": ids,
            "ids_mask": mask_of(rows, ids.shape[1]),
            "y": torch.tensor([sample["y"] for sample in samples]),
        }

    def make():
        return [{"ids": torch.tensor(row), "y": 1} for row in tokens(ROWS)]

    return case(
        "collate, with no collator kept", make, lambda samples: ck.collate(samples, {"ids": ck.Pad(mask=True)}), by_hand
    )


def pad_function():
    def by_hand(rows):
        lengths = np.array([len(row) for row in rows])
        values = np.zeros((len(rows), lengths.max()), np.int64)
        for at, row in enumerate(rows):
            values[at, : len(row)] = row
        return values, np.arange(values.shape[1]) < lengths[:, None], lengths

    return case("pad, 8 NumPy rows", partial(tokens, 8), ck.pad, by_hand)


def instructions():
    def by_hand(samples):
        rows = [[*sample["input_ids"], 0] for sample in samples]
        ids, labels = padded_lists(rows, 0), padded_lists([row[1:] for row in rows], -100)
        for at, sample in enumerate(samples):
            labels[at, : sample["prompt_length"] - 1] = -100
        return {"input_ids": ids[:, :-1], "attention_mask": mask_of(rows, ids.shape[1])[:, 1:].long(), "labels": labels}

    def make():
        return [{"input_ids": row.tolist(), "prompt_length": len(row) // 3} for row in tokens(ROWS)]

    return case("CausalLM, shifted", make, ck.CausalLM(0, eos_id=0, shift=True, backend="torch"), by_hand)


def flattened():
    def by_hand(rows):
        lengths = [row.shape[0] for row in rows]
        ids, ends = torch.cat(rows), torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)
        labels = ids.clone()
        labels[ends[:-1]] = -100
        positions = torch.cat([torch.arange(length) for length in lengths])
        marks = {
            "cu_seq_lens_q": ends,
            "cu_seq_lens_k": ends,
            "max_length_q": max(lengths),
            "max_length_k": max(lengths),
        }
        return {"input_ids": ids[None], "labels": labels[None], "position_ids": positions[None], **marks}

    return case(
        "CausalLM, flattened", lambda: list(map(torch.tensor, tokens(8))), ck.CausalLM(0, flatten=True), by_hand
    )


def seq2seq():
    def by_hand(samples):
        rows = [sample["input_ids"] for sample in samples]
        ids = pad_sequence(rows, batch_first=True)
        labels = pad_sequence([sample["labels"] for sample in samples], batch_first=True, padding_value=-100)
        moved = torch.nn.functional.pad(labels[:, :-1], (1, 0), value=2)
        mask = mask_of(rows, ids.shape[1]).long()
        return {
            "input_ids": ids,
            "attention_mask": mask,
            "labels": labels,
            "decoder_input_ids": moved.masked_fill(moved == -100, 0),
        }

    def make():
        return [{"input_ids": torch.tensor(row), "labels": torch.tensor(row[::4].copy())} for row in tokens(ROWS)]

    return case("Seq2Seq", make, ck.Seq2Seq(0, decoder_start_id=2), by_hand)


def preference():
    def by_hand(samples):
        rows = [
            torch.cat([sample["prompt_ids"], sample[key]])
            for key in ("chosen_ids", "rejected_ids")
            for sample in samples
        ]
        ids = pad_sequence(rows, batch_first=True)
        mask = mask_of(rows, ids.shape[1])
        prompts = mask_of([sample["prompt_ids"] for sample in samples] * 2, ids.shape[1])
        return {"input_ids": ids, "attention_mask": mask.long(), "completion_mask": (mask & ~prompts).long()}

    def make():
        return [
            dict(zip(("prompt_ids", "chosen_ids", "rejected_ids"), map(torch.tensor, tokens(3)), strict=True))
            for _ in range(8)
        ]

    return case("Preference, 8 pairs", make, ck.Preference(0), by_hand)


def masked_lm():
    def by_hand(rows):
        ids = pad_sequence(rows, batch_first=True)
        draws, mask = torch.rand(ids.shape), mask_of(rows, ids.shape[1])
        scored = (draws < 0.15) & mask & (ids > 3)
        inputs = ids.masked_fill(scored & (draws < 0.12), 3)
        random = scored & (draws >= 0.135)
        inputs[random] = torch.randint(4, 50_000, (int(random.sum()),))
        return {"input_ids": inputs, "attention_mask": mask.long(), "labels": ids.masked_fill(~scored, -100)}

    def same_tokens(ours, theirs):
        same(*[batch["labels"].where(batch["labels"] >= 0, batch["input_ids"]) for batch in (ours, theirs)])
        same(ours["attention_mask"], theirs["attention_mask"])

    recipe = ck.MaskedLM(0, 3, 50_000, special_ids=[0, 1, 2, 3])
    return case("MaskedLM", lambda: list(map(torch.tensor, tokens(ROWS))), recipe, by_hand, same_tokens)


def mixup(count=128):
    def by_hand(samples):
        images, labels = torch.utils.data.default_collate(samples)
        share, order = float(RNG.beta(0.4, 0.4)), torch.randperm(len(samples))
        soft = torch.nn.functional.one_hot(labels, 10).float()
        return share * images + (1 - share) * images[order], share * soft + (1 - share) * soft[order]

    def same_sums(ours, theirs):  # mixing keeps the sum over the batch, whatever is drawn
        torch.testing.assert_close([each.sum(0) for each in ours], [each.sum(0) for each in theirs])

    def make():
        return [(torch.tensor(floats(3, 32, 32)), at % 10) for at in range(count)]

    return case(f"MixUp, {count} small images", make, ck.MixUp(0.4, num_classes=10), by_hand, same_sums)


def few_mixups():
    return mixup(32)


def pack():
    def by_hand(documents):
        rows, rooms = [], []
        for at in sorted(range(len(documents)), key=lambda at: -len(documents[at])):
            size = len(documents[at])
            row = next((row for row, room in enumerate(rooms) if room >= size), len(rows))
            if row == len(rows):
                rows.append([])
                rooms.append(2048)
            rows[row].append(at)
            rooms[row] -= size
        ids, segments, positions = np.zeros((3, len(rows), 2048), np.int32)
        index = np.full(ids.shape, len(documents), np.int32)
        for row, members in enumerate(rows):
            start = 0
            for segment, at in enumerate(members, 1):
                window = (row, slice(start, start := start + len(documents[at])))
                ids[window], segments[window], index[window] = documents[at], segment, at
                positions[window] = np.arange(len(documents[at]))
        return {"input_ids": ids, "segment_ids": segments, "positions": positions, "sample_index": index}

    def same_documents(ours, theirs):
        same(recipe.unbatch(ours), recipe.unbatch(theirs))
        assert len(ours["input_ids"]) <= len(theirs["input_ids"])

    def make():
        return [RNG.integers(1, 50_000, length, np.int32) for length in document_lengths(ROWS)]

    recipe = ck.Pack(2048)
    return case("Pack", make, recipe, by_hand, same_documents)


def cases():
    containers = (left_padding, two_axes, tuples, dataclass, named_tuples, nested_dicts)
    options = (
        reflected,
        fixed_width,
        tokenizer_output,
        optional,
        multiple_choice,
        concat,
        graphs,
        one_call,
        pad_function,
    )
    recipes = (instructions, flattened, seq2seq, preference, masked_lm, mixup, few_mixups, pack)
    return [make() for make in (*containers, *options, *recipes)]
