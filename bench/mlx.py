"""Batches for MLX, beside the loops that an MLX user would write. Every result is evaluated with `mx.eval`."""

import mlx.core as mx
import numpy as np

import collatekit as ck

from .harness import Case, same
from .workloads import RNG, audio, batches, tokens


def int32_tokens(rows):
    return [row.astype(np.int32) for row in tokens(rows)]


def images():
    return [RNG.random((3, 224, 224), np.float32) for _ in range(32)]


def as_bfloat16(sample):
    return mx.array(sample, mx.bfloat16)


def fill_numpy(samples, dtype):
    lengths = [len(sample) for sample in samples]
    batch = np.zeros((len(samples), max(lengths), *np.shape(samples[0])[1:]), dtype)
    for row, sample in enumerate(samples):
        batch[row, : lengths[row]] = sample
    return mx.array(batch), mx.array(lengths)


def pad_and_stack(samples):
    arrays = [sample if isinstance(sample, mx.array) else mx.array(sample) for sample in samples]
    lengths = [len(array) for array in arrays]
    width, others = max(lengths), [(0, 0)] * (arrays[0].ndim - 1)
    padded = [mx.pad(array, [(0, width - length), *others]) for array, length in zip(arrays, lengths, strict=True)]
    return mx.stack(padded), mx.array(lengths)


def by_field(pad):
    """Return a collate function that pads the field "x", and gives its lengths."""
    return lambda samples: dict(zip(("x", "x_lengths"), pad([sample["x"] for sample in samples]), strict=True))


def same_floats(ours, theirs):
    assert ours["x"].dtype == theirs["x"].dtype
    same(*(batch | {"x": batch["x"].astype(mx.float32)} for batch in (ours, theirs)))


def case(name, make, convert, ours, peers, check=same):
    inputs = batches(make, 4, lambda sample: {"x": convert(sample)})
    return Case(f"mlx {name}", 1, inputs, ours, peers, check, wait=mx.eval, seconds=1)


def padding_loops(dtype):
    return {"NumPy loop": by_field(lambda rows: fill_numpy(rows, dtype)), "mx.pad": by_field(pad_and_stack)}


def padded(name, make, convert, dtype):
    return case(name, make, convert, ck.Collator({"x": ck.Pad(lengths=True)}, backend="mlx"), padding_loops(dtype))


def stacked(name, convert):
    peers = {
        "np.stack": lambda samples: {"x": mx.array(np.stack([sample["x"] for sample in samples]))},
        "mx.stack": lambda samples: {"x": mx.stack([mx.asarray(sample["x"]) for sample in samples])},
    }
    return case(name, images, convert, ck.Collator(backend="mlx"), peers)


def lazy_slices():
    """Samples that are cut from one array and not yet evaluated. Cutting them is timed on both sides."""
    corpus = mx.array(RNG.integers(1, 50_000, 1 << 20, np.int32))

    def cutting(collate):
        return lambda spans: collate([{"x": corpus[start : start + length]} for start, length in spans])

    def spans():
        return [RNG.integers((0, 16), (1_000_000, 513), (32, 2)).tolist() for _ in range(4)]

    ours = cutting(ck.Collator({"x": ck.Pad(lengths=True)}))
    peers = {name: cutting(peer) for name, peer in padding_loops(np.int32).items()}
    return Case("mlx 32 lazy slices", 1, spans, ours, peers, wait=mx.eval, seconds=1)


def cases():
    for source, convert in {"lists": np.ndarray.tolist, "NumPy": np.asarray, "MLX": mx.array}.items():
        for rows in (32, 256):
            yield padded(f"{rows} sequences from {source}", lambda rows=rows: int32_tokens(rows), convert, np.int32)
    for source, convert in {"NumPy": np.asarray, "MLX": mx.array}.items():
        yield padded(f"audio from {source}", audio, convert, np.float32)
        yield stacked(f"images from {source}", convert)
    yield lazy_slices()
    collator = ck.Collator({"x": ck.Pad(lengths=True)})
    yield case("audio in bfloat16", audio, as_bfloat16, collator, {"mx.pad": by_field(pad_and_stack)}, same_floats)
