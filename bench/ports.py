"""Collate functions of public repositories, each ported to one collator.

A peer takes the steps of the function that its comment names, with the same library calls.
"""

import warnings
from itertools import chain

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import collatekit as ck

from .harness import Case
from .workloads import RNG, batches

RESIDUES = "ACDEFGHIKLMNPQRSTVWY"


def floats(*shape):
    return RNG.random(shape, np.float32)


def tensor(*shape):
    return torch.from_numpy(floats(*shape))


def ids(count, dtype=np.int64):
    return RNG.integers(2, 30_000, count, dtype)


def sizes(low, high, count):
    return RNG.integers(low, high, count).tolist()


def protein(length):
    return "".join(RNG.choice(list(RESIDUES), length))


def case(name, make, ours, peer, count=8):
    return Case(name, 1, batches(make, count), ours, {"original": peer}, seconds=1)


def speech_synthesis():
    # NVIDIA/tacotron2, TextMelCollate: the longest text comes first, and a silent frame ends the longest clip.
    def peer(pairs):
        text_lengths, order = torch.sort(torch.LongTensor([len(text) for text, _ in pairs]), 0, descending=True)
        texts = torch.LongTensor(len(pairs), text_lengths[0]).zero_()
        for row in range(len(pairs)):
            text = pairs[order[row]][0]
            texts[row, : text.size(0)] = text
        width = max([mel.size(1) for _, mel in pairs]) + 1
        mels = torch.FloatTensor(len(pairs), pairs[0][1].size(0), width).zero_()
        stops, frames = torch.FloatTensor(len(pairs), width).zero_(), torch.LongTensor(len(pairs))
        for row in range(len(pairs)):
            mel = pairs[order[row]][1]
            mels[row, :, : mel.size(1)] = mel
            stops[row, mel.size(1) :] = 1
            frames[row] = mel.size(1)
        return texts, text_lengths, mels, stops, frames

    def longest_first(batch):
        texts, mels = batch
        text_lengths, order = texts.lengths.sort(descending=True)
        stops = pad(~mels.mask[order], (0, 1), value=True).float()
        return texts.values[order], text_lengths, pad(mels.values[order], (0, 1)), stops, mels.lengths[order]

    def make():
        return [(torch.from_numpy(ids(size // 5, np.int32)), tensor(80, size)) for size in sizes(100, 870, 48)]

    ours = ck.Collator((ck.Pad(dtype="int64", lengths=True), ck.Pad(axis=1, lengths=True))).then(longest_first)
    return case("text to speech, Tacotron 2", make, ours, peer)


def formulas():
    # Green-Wood/BTTR, collate_fn in bttr/datamodule/datamodule.py.
    vocabulary = {f"symbol{at}": at for at in range(110)}

    def peer(samples):
        names, images, texts = zip(*samples, strict=True)
        labels = [[vocabulary[word] for word in text] for text in texts]
        heights, widths = [image.size(1) for image in images], [image.size(2) for image in images]
        size = max(heights), max(widths)
        canvas, outside = torch.zeros(len(images), 1, *size), torch.ones(len(images), *size, dtype=torch.bool)
        for row, image in enumerate(images):
            canvas[row, :, : heights[row], : widths[row]] = image
            outside[row, : heights[row], : widths[row]] = 0
        return {"names": list(names), "images": canvas, "mask": outside, "labels": labels}

    def encode(sample, rng):
        name, image, text = sample
        return {"names": name, "images": image, "labels": [vocabulary[word] for word in text]}

    def make():
        return [
            ("formula", tensor(1, height, width), RNG.choice(list(vocabulary), width // 15).tolist())
            for height, width in zip(sizes(60, 130, 8), sizes(150, 400, 8), strict=True)
        ]

    ours = ck.Collator({"images": ck.Pad(axis=(1, 2), padding_mask="mask"), "labels": ck.Keep()}, edit=encode)
    return case("OCR, BTTR", make, ours, peer)


def protein_sequences():
    # facebookresearch/esm, BatchConverter.
    numbers = {letter: at for at, letter in enumerate(RESIDUES, 4)}

    def number(letter):
        return numbers.get(letter, 3)

    def peer(records):
        tokens = torch.empty((len(records), max(len(text) for _, text in records) + 2), dtype=torch.int64).fill_(1)
        names, texts = [], []
        for row, (name, text) in enumerate(records):
            names.append(name)
            texts.append(text)
            tokens[row, 0] = 0
            tokens[row, 1 : len(text) + 1] = torch.tensor([number(letter) for letter in text], dtype=torch.int64)
            tokens[row, len(text) + 1] = 2
        return names, texts, tokens

    def encode(record, rng):
        return *record, [0, *[number(letter) for letter in record[1]], 2]

    def make():
        return [("protein", protein(size)) for size in sizes(50, 500, 16)]

    return case("proteins, ESM", make, ck.Collator((None, None, ck.Pad(1)), edit=encode, backend="torch"), peer)


def protein_backbones():
    # jingraham/neurips19-graph-protein-design, featurize. An atom that was not resolved is NaN.
    atoms = "N", "CA", "C", "O"

    def backbone(record):
        return np.stack([record["coords"][atom] for atom in atoms], 1)

    def peer(records):
        lengths = np.array([len(record["seq"]) for record in records], np.int32)
        width = max([len(record["seq"]) for record in records])
        points, letters = np.zeros((len(records), width, 4, 3)), np.zeros((len(records), width), np.int32)
        for row, record in enumerate(records):
            length = len(record["seq"])
            points[row] = np.pad(backbone(record), [(0, width - length), (0, 0), (0, 0)], constant_values=np.nan)
            letters[row, :length] = np.asarray([RESIDUES.index(letter) for letter in record["seq"]], np.int32)
        missing, known = np.isnan(points), np.isfinite(points.sum((2, 3))).astype(np.float32)
        points[missing] = 0
        return torch.from_numpy(points).float(), torch.from_numpy(letters).long(), torch.from_numpy(known), lengths

    def encode(record, rng):
        return {"points": backbone(record), "letters": [RESIDUES.index(letter) for letter in record["seq"]]}

    def hide_missing(batch):
        known = batch["points"].sum((2, 3)).isfinite().float()
        return batch["points"].nan_to_num_(), batch["letters"], known, batch["letters_lengths"].numpy()

    def record(length):
        gaps = np.where(RNG.random((length, 1)) < 0.03, np.nan, 0)
        return {"seq": protein(length), "coords": {atom: RNG.random((length, 3)) + gaps for atom in atoms}}

    rules = {"points": ck.Pad(np.nan, dtype="float32"), "letters": ck.Pad(lengths=True, index_dtype="int32")}
    ours = ck.Collator(rules, edit=encode, backend="torch").then(hide_missing)
    return case("proteins, Struct2Seq", lambda: list(map(record, sizes(150, 260, 12))), ours, peer)


def point_clouds():
    # Pointcept/Pointcept, collate_fn in pointcept/datasets/utils.py.
    def peer(scenes):
        batch = {key: torch.cat([scene[key] for scene in scenes]) for key in scenes[0] if key != "offset"}
        counts = torch.cat([scene["offset"].diff(prepend=torch.tensor([0])) for scene in scenes])
        return batch | {"offset": torch.cumsum(counts, 0)}

    def scene(count):
        labels = {"grid_coord": torch.from_numpy(ids((count, 3))), "segment": torch.from_numpy(ids(count))}
        return {"coord": tensor(count, 3), "feat": tensor(count, 6), **labels, "offset": torch.tensor([count])}

    collator = ck.Collator({"coord": ck.Concat(offsets=True), "offset": ck.Drop()}, default=ck.Concat())
    ours = collator.then(lambda batch: batch | {"offset": batch["coord_offsets"][1:]})
    return case("point clouds, Pointcept", lambda: list(map(scene, sizes(60_000, 102_400, 4))), ours, peer, 4)


def voxels():
    # NVIDIA/MinkowskiEngine, batch_sparse_collate.
    def peer(scenes):
        places, features, labels = zip(*scenes, strict=True)
        (axes,) = np.unique(np.array([each.shape[1] for each in places]))
        total = np.array([len(each) for each in places]).sum()
        assert total == np.array([len(each) for each in features]).sum()
        numbered, start = torch.IntTensor(total, axes + 1), 0
        for at, each in enumerate(places):
            end = start + each.shape[0]
            numbered[start:end, 1:] = torch.from_numpy(each).int()
            numbered[start:end, 0] = at
            start = end
        return numbered, *[torch.cat(list(map(torch.from_numpy, field))) for field in (features, labels)]

    def make():
        return [(ids((size, 3), np.int32), floats(size, 3), ids(size)) for size in sizes(20_000, 80_000, 8)]

    ours = ck.Collator((ck.Concat(index_column=True, dtype="int32"), ck.Concat(), ck.Concat()), backend="torch")
    return case("voxels, MinkowskiEngine", make, ours, peer, 4)


def clicks():
    # facebookresearch/dlrm, collate_wrapper_criteo_offset.
    def peer(records):
        counts, categories, clicked = zip(*records, strict=True)
        dense = torch.log(torch.tensor(counts, dtype=torch.float) + 1)
        sparse = torch.tensor(categories, dtype=torch.long)
        targets = torch.tensor(clicked, dtype=torch.float32).view(-1, 1)
        rows, tables = sparse.shape
        offsets = torch.stack([torch.tensor(range(rows)) for _ in range(tables)])
        return dense, offsets, torch.stack([sparse[:, table] for table in range(tables)]), targets

    def for_bags(batch):
        counts, sparse, clicked = batch
        return torch.log(counts + 1), torch.arange(len(counts)).repeat(len(sparse), 1), sparse, clicked[:, None]

    def make():
        return list(zip(ids((128, 13), np.int32), ids((128, 26), np.int32), ids(128, np.int32) % 2, strict=True))

    warnings.filterwarnings("ignore", "Creating a tensor from a list of numpy.ndarrays")
    rules = ck.Stack(dtype="float32"), ck.Stack(axis=1, dtype="int64"), ck.Stack(dtype="float32")
    return case("recommendation, DLRM", make, ck.Collator(rules, backend="torch").then(for_bags), peer)


def time_series(width=144):
    # gzerveas/mvts_transformer, collate_unsuperv.
    def peer(samples):
        series, shown, names = zip(*samples, strict=True)
        lengths = [each.shape[0] for each in series]
        values = torch.zeros(len(samples), width, series[0].shape[-1])
        visible = torch.zeros_like(values, dtype=torch.bool)
        for row, length in enumerate(lengths):
            end = min(length, width)
            values[row, :end, :] = series[row][:end, :]
            visible[row, :end, :] = shown[row][:end, :]
        limits = torch.tensor(lengths, dtype=torch.int16)
        real = torch.arange(width).type_as(limits).repeat(len(samples), 1).lt(limits.unsqueeze(1))
        return values * visible, values.clone(), ~visible, real, names

    def hide(batch):
        series, visible, names = batch
        return series.values * visible, series.values, ~visible, series.mask, names

    def make():
        return [(tensor(size, 24).double(), tensor(size, 24) > 0.15, at) for at, size in enumerate(sizes(60, 160, 128))]

    fixed = {"length": width, "truncate": "right"}
    ours = ck.Collator((ck.Pad(dtype="float32", mask=True, **fixed), ck.Pad(False, **fixed), ck.Keep())).then(hide)
    return case("time series, mvts_transformer", make, ours, peer)


def video_actions():
    # facebookresearch/SlowFast, detection_collate. A clip is a list of its slow and its fast frames.
    def numbered(boxes):
        parts = [np.concatenate([np.full((len(each), 1), float(at)), each], 1) for at, each in enumerate(boxes)]
        return torch.tensor(np.concatenate(parts)).float()

    def peer(samples):
        clips, labels, videos, times, extras = zip(*samples, strict=True)
        extra = {key: numbered([each[key] for each in extras]) for key in ("boxes", "ori_boxes")}
        extra["metadata"] = torch.tensor(list(chain(*[each["metadata"] for each in extras]))).view(-1, 2)
        labels = torch.tensor(np.concatenate(labels)).float()
        return default_collate(clips), labels, default_collate(videos), default_collate(times), extra

    def sample(people):
        extra = {
            "boxes": RNG.random((people, 4)),
            "ori_boxes": RNG.random((people, 4)),
            "metadata": [[7, 902]] * people,
        }
        clip = [tensor(3, frames, 224, 224) for frames in (8, 32)]
        return clip, ids((people, 80), np.int32) % 2, people, np.zeros(1), extra

    boxes = ck.Concat(index_column=True, dtype="float32")
    extra = {"boxes": boxes, "ori_boxes": boxes, "metadata": ck.Concat()}
    ours = ck.Collator(((ck.Stack(), ck.Stack()), ck.Concat(dtype="float32"), None, None, extra), backend="torch")
    return case("video, SlowFast", lambda: list(map(sample, sizes(1, 6, 4))), ours, peer, 2)


def retrieval():
    # texttron/tevatron, QPCollator.
    words = Tokenizer(models.WordLevel({"[PAD]": 0, "[UNK]": 1}, "[UNK]"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")

    def peer(samples):
        queries, passages = [sample[0] for sample in samples], sum([sample[1] for sample in samples], [])  # noqa: RUF017
        return tuple(
            tokenizer.pad(texts, padding="max_length", max_length=width, return_tensors="pt")
            for texts, width in ((queries, 32), (passages, 128))
        )

    def without_counts(batch):
        del batch[1]["input_ids_counts"]
        return batch

    def make():
        return [
            ({"input_ids": ids(size).tolist()}, [{"input_ids": ids(each).tolist()} for each in sizes(40, 129, 8)])
            for size in sizes(5, 20, 16)
        ]

    masked = {"mask": "attention_mask", "mask_dtype": "int64"}
    queries, passages = ck.Pad(length=32, **masked), ck.Pad(length=128, nested=True, flatten=True, **masked)
    ours = ck.Collator(({"input_ids": queries}, {"input_ids": passages}), backend="torch")
    return case("retrieval, Tevatron", make, ours.then(without_counts), peer)


def motions():
    # GuyTevet/motion-diffusion-model, t2m_collate. The data set pads each motion to 196 frames.
    def peer(samples):
        moves = [torch.tensor(sample[4].T).float().unsqueeze(1) for sample in samples]
        canvas = moves[0].new_zeros(len(moves), *[max([move.size(axis) for move in moves]) for axis in range(3)])
        for row, move in enumerate(moves):
            window = canvas[row]
            for axis in range(3):
                window = window.narrow(axis, 0, move.size(axis))
            window.add_(move)
        lengths = torch.as_tensor([sample[5] for sample in samples])
        mask = torch.arange(canvas.shape[-1]).expand(len(moves), -1) < lengths.unsqueeze(1)
        texts = [sample[2] for sample in samples]
        return canvas, {"y": {"mask": mask.unsqueeze(1).unsqueeze(1), "lengths": lengths, "text": texts}}

    def choose(sample, rng):
        return {"motion": sample[4].T[:, None], "lengths": sample[5], "text": sample[2]}

    def with_mask(batch):
        motion = batch.pop("motion")
        return motion, {"y": batch | {"mask": ck.length_mask(batch["lengths"], motion.shape[-1])[:, None, None]}}

    def make():
        return [
            (floats(22, 300), floats(22, 15), "a person walks", 5, RNG.random((196, 263)), size, "a_person_walks")
            for size in sizes(40, 197, 64)
        ]

    ours = ck.Collator({"motion": ck.Pad(axis=2, dtype="float32")}, edit=choose, backend="torch").then(with_mask)
    return case("pose, MDM", make, ours, peer, 4)


def robot_actions(limit=2048):
    # openvla/openvla, PaddedCollatorForActionPrediction.
    def peer(steps):
        tokens = pad_sequence([step["input_ids"] for step in steps], batch_first=True, padding_value=32_000)[:, :limit]
        labels = pad_sequence([step["labels"] for step in steps], batch_first=True, padding_value=-100)[:, :limit]
        return {
            "pixel_values": torch.stack([step["pixel_values"] for step in steps]),
            "input_ids": tokens,
            "attention_mask": tokens.ne(32_000),
            "labels": labels,
            "actions": torch.stack([torch.from_numpy(np.copy(step["actions"])) for step in steps]),
            "dataset_names": [step["dataset_name"] for step in steps],
        }

    def step(size):
        text = {key: torch.from_numpy(ids(size)) for key in ("input_ids", "labels")}
        return text | {"pixel_values": tensor(6, 224, 224), "actions": floats(8, 7), "dataset_name": "bridge"}

    rules = {
        "input_ids": ck.Pad(32_000, max_length=limit, truncate="right", mask="attention_mask"),
        "labels": ck.Pad(-100, like="input_ids"),
    }
    ours = ck.Collator(rules, backend="torch", rename={"dataset_name": "dataset_names"})
    return case("robotics, OpenVLA", lambda: list(map(step, sizes(28, 45, 16))), ours, peer, 4)


def slides():
    # mahmoodlab/CLAM, collate_MIL. A batch is one slide, as the features of its patches.
    def peer(bags):
        return torch.cat([bag[0] for bag in bags]), torch.LongTensor([bag[1] for bag in bags])

    def make():
        return [(tensor(size, 1024), 1) for size in sizes(2000, 7000, 1)]

    return case("pathology, CLAM", make, ck.Collator((ck.Concat(), None)), peer, 5)


def code_summaries():
    # wasiahmad/NeuralCodeSum, batchify, with words and token types but no characters.
    lists = "id", "code_tokens", "summ_tokens", "src_vocab"

    def places(sample, key):
        vocabulary = sample["src_vocab"]
        return torch.LongTensor([vocabulary[word] for word in sample[key]])

    def peer(samples):
        batch = {key: [sample[key] for sample in samples] for key in lists}
        for keys, length, words, copies in (
            (("code_word_rep", "code_type_rep"), "code_len", "code_tokens", "src_map"),
            (("summ_word_rep", "target"), "summ_len", "summ_tokens", "alignment"),
        ):
            width = max([sample[keys[0]].size(0) for sample in samples])
            batch |= {key: torch.zeros(len(samples), width, dtype=torch.long) for key in keys}
            batch |= {length: torch.zeros(len(samples), dtype=torch.long), copies: []}
            for row, sample in enumerate(samples):
                batch[length][row] = sample[keys[0]].size(0)
                for key in keys:
                    batch[key][row, : sample[key].size(0)].copy_(sample[key])
                batch[copies].append(places(sample, words))
        return batch

    def add_places(sample, rng):
        return sample | {"src_map": places(sample, "code_tokens"), "alignment": places(sample, "summ_tokens")}

    def sample(size):
        code, summary = ids(size), ids(size // 8 + 3)
        words = {"code_tokens": list(map(str, code)), "summ_tokens": list(map(str, summary))}
        numbers = {"code_word_rep": code, "code_type_rep": code % 5, "summ_word_rep": summary, "target": summary}
        vocabulary = {word: at for at, word in enumerate(chain(*words.values()))}
        return {"id": size, "src_vocab": vocabulary, **words} | {key: torch.tensor(it) for key, it in numbers.items()}

    rules = dict.fromkeys([*lists, "src_map", "alignment"], ck.Keep()) | {
        "code_word_rep": ck.Pad(lengths="code_len"),
        "code_type_rep": ck.Pad(like="code_word_rep"),
        "summ_word_rep": ck.Pad(lengths="summ_len"),
        "target": ck.Pad(like="summ_word_rep"),
    }
    ours = ck.Collator(rules, edit=add_places)
    return case("code, NeuralCodeSum", lambda: list(map(sample, sizes(20, 151, 32))), ours, peer)


def cases():
    torch.set_num_threads(1)  # as in a loader's worker
    sequences = (
        speech_synthesis,
        protein_sequences,
        protein_backbones,
        time_series,
        motions,
        retrieval,
        code_summaries,
    )
    others = (formulas, point_clouds, voxels, clicks, video_actions, robot_actions, slides)
    return [make() for make in (*sequences, *others)]
