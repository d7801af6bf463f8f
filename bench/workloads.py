"""The batches that are measured, as NumPy arrays and Python values."""

import numpy as np

RNG = np.random.default_rng(0)


def _floats(*shape):
    return RNG.random(shape, np.float32)


def tokens(rows=256):
    return [RNG.integers(1, 50_000, length) for length in RNG.integers(16, 513, rows)]


def audio():
    return [_floats(frames, 80) for frames in RNG.integers(200, 1601, 32)]


def images():
    return [_floats(3, 224, 224) for _ in range(128)]


def scenes():
    return [_floats(3, *size) for size in RNG.integers(480, 801, (16, 2))]


def embeddings():
    return [_floats(length, 1024) for length in RNG.integers(256, 2049, 64)]


def records(rows=256):
    return [
        {f"int{at}": int(RNG.integers(1000)) for at in range(4)}
        | {f"float{at}": float(RNG.random()) for at in range(4)}
        | {f"vector{at}": _floats(16) for at in range(3)}
        | {"name": f"record {row}"}
        for row in range(rows)
    ]


def document_lengths(count):
    return np.clip(RNG.lognormal(5.7, 1, count), 1, 2048).astype(np.int64)


def batches(make, count, convert=None):
    return lambda: [make() if convert is None else list(map(convert, make())) for _ in range(count)]


def examples(rows, convert=np.asarray):
    return [
        {"input_ids": convert(row), "labels": convert(row.copy()), "task": int(row[0]) % 10} for row in tokens(rows)
    ]


def digits(rows, convert):
    return [(convert(_floats(1, 28, 28)), int(RNG.integers(10))) for _ in range(rows)]


def vectors(rows, convert):
    return [{f"sensor{at}": convert(_floats(8)) for at in range(12)} for _ in range(rows)]
