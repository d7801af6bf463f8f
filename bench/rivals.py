"""Calls whose rival is a line or two by hand: casts, subclasses, strided samples, gradients and small functions."""

from functools import partial

import jax
import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import collatekit as ck

from . import peers, workloads
from .by_hand import floats
from .harness import Case, same
from .workloads import RNG, batches

case = partial(Case, seconds=1.5)


class Image(torch.Tensor):
    """Behaves as torchvision's `tv_tensors.Image`: operations give plain tensors, but for a few that copy or move."""

    KEEP_THE_TYPE = frozenset(
        getattr(torch.Tensor, name) for name in ("clone", "to", "detach", "requires_grad_", "pin_memory")
    )

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if not all(issubclass(cls, each) for each in types):
            return NotImplemented
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs or {})
        if func in cls.KEEP_THE_TYPE and isinstance(args[0], cls):
            return result.as_subclass(cls)
        if isinstance(result, cls):  # an operation in place returns its operand
            return result.as_subclass(torch.Tensor)
        return result


def subclass():
    def make():
        return [(torch.tensor(floats(3, 32, 32)).as_subclass(Image), at % 10) for at in range(32)]

    return case("32 images of a subclass", 0.8, batches(make, 16), ck.Collator(), {"default_collate": default_collate})


def same_bits(ours, theirs):
    """NumPy has no bfloat16."""
    assert ours.dtype == theirs.dtype
    same(ours.view(torch.int16), theirs.view(torch.int16))


def feature_rows():
    return [floats(length, 16) for length in RNG.integers(16, 513, 32)]


def half_floats(name):
    dtype = getattr(torch, name)
    images = batches(lambda: [floats(3, 224, 224) for _ in range(32)], 4, torch.tensor)
    stacked = {"stack, then to": lambda samples: torch.stack(samples).to(dtype)}
    yield case(f"Stack to {name}", 1.5, images, ck.Collator(ck.Stack(dtype=name)), stacked, same_bits, peak=True)
    padded = {"pad_sequence, then to": lambda samples: pad_sequence(samples, batch_first=True).to(dtype)}
    rows = batches(feature_rows, 16, torch.tensor)
    yield case(f"Pad to {name}", 1, rows, ck.Collator(ck.Pad(dtype=name)), padded, same_bits)


def lists_of_frames():
    def stacked(clips):
        return torch.stack([frame for clip in clips for frame in clip])

    clips = batches(lambda: [[torch.tensor(floats(3, 96, 96)) for _ in range(8)] for _ in range(16)], 4)
    by_clip = {"flatten, then stack": lambda samples: stacked(samples).unflatten(0, (16, 8))}
    yield case("lists of frames, Stack", 1, clips, ck.Collator(ck.Stack()), by_clip, peak=True)
    yield case(
        "lists of frames, Concat", 1, clips, ck.Collator(ck.Concat()), {"flatten, then stack": stacked}, peak=True
    )


def transposed():
    def make():
        return [torch.tensor(RNG.integers(256, size=(224, 224, 3), dtype=np.uint8)).permute(2, 0, 1) for _ in range(64)]

    return case("images from HWC", 1, batches(make, 4), ck.Collator(), {"default_collate": default_collate}, peak=True)


def whole_floats():
    rows = batches(lambda: [RNG.integers(1000, size=26).astype(np.float64) for _ in range(128)], 16)
    peer = {"np.array, then astype": lambda samples: np.array(samples).astype(np.int64)}
    return case("Stack, float64 to int64", 0.7, rows, ck.Collator(ck.Stack(dtype="int64")), peer)


def gradients():
    def same_gradients(ours, theirs):
        same(ours, theirs)
        assert ours[0].requires_grad

    rows = batches(feature_rows, 16, partial(torch.tensor, requires_grad=True))
    return case("32 rows with gradients", 0.9, rows, ck.pad, {"pad_sequence": peers.pad_sequence}, same_gradients)


def to_jax(width=512):
    def by_hand(samples):
        shape = (len(samples), width)
        ids, mask, labels = np.zeros(shape, np.int32), np.zeros(shape, bool), np.full(shape, -100, np.int32)
        for at, sample in enumerate(samples):
            length = len(sample["input_ids"])
            ids[at, :length] = sample["input_ids"]
            mask[at, :length] = True
            labels[at, :length] = sample["labels"]
        task = np.array([sample["task"] for sample in samples], np.int32)
        return jax.device_put({"input_ids": ids, "attention_mask": mask, "labels": labels, "task": task})

    rules = {"input_ids": ck.Pad(0, mask="attention_mask", length=width), "labels": ck.Pad(-100, length=width)}
    examples, collator = batches(partial(workloads.examples, 32), 16), ck.Collator(rules, backend="jax")
    return case("32 examples to JAX", 1, examples, collator, {"zeros and a loop": by_hand}, wait=jax.block_until_ready)


def unpadding():
    def slices(padded):
        values = padded.values
        return [values[at, :length] for at, length in enumerate(padded.lengths.tolist())]

    made = batches(lambda: ck.pad(list(map(torch.tensor, workloads.tokens(32)))), 16)
    return case(
        "unpad of 32, torch", 1, made, lambda padded: ck.unpad(padded.values, padded.lengths), {"slices": slices}
    )


def segments(xp):
    def row():
        starts = np.zeros(1024, np.int64)
        starts[[0, *RNG.integers(1024, size=5)]] = 1
        return starts.cumsum()  # no padding, on which the peer would leave out a rule of ours

    def by_hand(ids):
        return xp.tril(ids[:, None, :, None] == ids[:, None, None, :])

    ids = batches(lambda: xp.asarray(np.stack([row() for _ in range(4)])), 16)
    return case(f"segment_mask, {xp.__name__}", 1.5, ids, ck.segment_mask, {"a comparison and tril": by_hand})


def cases():
    yield subclass()
    yield from half_floats("float16")
    yield from half_floats("bfloat16")
    yield from lists_of_frames()
    yield from (transposed(), whole_floats(), gradients(), to_jax(), unpadding(), segments(torch), segments(np))
