"""Worked examples from other systems."""

import numpy as np
import pytest

import collatekit as ck

T, F = True, False


def test_omniloader_masks(lib):
    collator = ck.Collator({"x": ck.Pad(-1, mask=True, optional=True)})
    batch = collator([{"x": lib([1, 2, 3]), "x_mask": lib([T, F, T])}, {"x": lib([4]), "x_mask": lib([T])}])
    assert lib.plain(batch) == {"x": [[1, 2, 3], [4, -1, -1]], "x_mask": [[T, F, T], [T, F, F]]}
    assert lib.plain(collator.unbatch(batch)) == [{"x": [1, 2, 3], "x_mask": [T, F, T]}, {"x": [4]}]
    assert lib.plain(collator(collator.unbatch(batch))) == lib.plain(batch)
    assert lib.plain(collator([{"x": lib([1, 2])}, {}])) == {"x": [[1, 2], [-1, -1]], "x_mask": [[T, T], [F, F]]}
    with pytest.raises(ck.CollateError, match="the mask has shape"):
        collator([{"x": lib([1, 2]), "x_mask": lib([T])}])
    batch = ck.collate([{}, {"y": lib(3)}], {"y": ck.Stack(fill=-1, mask=True, optional=True)})
    assert lib.plain(batch) == {"y": [-1, 3], "y_mask": [F, T]}


def test_djl_padding(lib):
    arrays = [lib(np.ones((10, width))) for width in range(1, 6)]
    padded = ck.pad(arrays, axis=1)
    assert (tuple(padded.values.shape), lib.plain(padded.lengths)) == ((5, 10, 5), [1, 2, 3, 4, 5])
    assert tuple(ck.pad(arrays, axis=1, length=13).values.shape) == (5, 10, 13)
    assert lib.plain(ck.unbatch(padded, ck.Pad(axis=1, lengths=True))) == lib.plain(arrays)
    assert lib.plain(ck.pad([lib([[1, 2]])], [8, 9], length=3).values) == [[[1, 2], [8, 9], [8, 9]]]


def test_djl_split(lib):
    collator = ck.Collator(ck.Pad(lengths=True))
    parts = collator.split(collator([lib(np.ones(length)) for length in (3, 1, 11)]), 2)
    assert [(tuple(part.values.shape), lib.plain(part.lengths)) for part in parts] == [
        ((2, 11), [3, 1]),
        ((1, 11), [11]),
    ]
    with pytest.raises(ck.CollateError, match="evenly"):
        ck.split(lib(np.ones(10)), 3, even=True)
    assert [[part.shape[0] for part in ck.split(lib(np.ones(rows)), 4)] for rows in (5, 6)] == [
        [2, 1, 1, 1],
        [2, 2, 1, 1],
    ]


def test_rust_loaders(lib):
    def collate(*arguments, **options):
        return lib.plain(ck.collate(*arguments, **options, **lib.options))

    assert collate([(1, 2.0, T), (3, 4.0, T)]) == ([1, 3], [2.0, 4.0], [T, T])
    assert collate([{"A": 0, "B": 1}, {"A": 100, "B": 100}]) == {"A": [0, 100], "B": [1, 100]}
    assert collate([[1, 2], [3, 4], [5, 6]], lists="transpose") == [[1, 3, 5], [2, 4, 6]]
    assert collate(["a", "b"]) == ["a", "b"] and collate([b"a", b"b"]) == [b"a", b"b"]
    assert collate([1, 2], ck.Keep()) == [1, 2] and collate([1, 2], sum) == 3
    assert lib.plain(ck.stack(lib.each([1, 2, 3], [4, 5, 6]), axis=1)) == [[1, 4], [2, 5], [3, 6]]
    joined = ck.concat(lib.each([[1, 2], [3, 4]], [[5, 6], [7, 8]]), axis=1)
    assert lib.plain(joined.values) == [[1, 2, 5, 6], [3, 4, 7, 8]]
    with pytest.raises(ck.CollateError):
        ck.stack(lib.each([1, 2], [3], [4, 5, 6]))


def test_translation_pair(lib):
    pairs = [tuple(lib.each([1, 5, 6, 2], [7, 2])), tuple(lib.each([1, 8, 2], [9, 10, 11, 12, 2]))]
    batch = ck.collate(pairs, (ck.Pad(), ck.Pad()))
    assert lib.plain(batch) == ([[1, 5, 6, 2], [1, 8, 2, 0]], [[7, 2, 0, 0, 0], [9, 10, 11, 12, 2]])


def test_detection_batch(lib):
    targets = [{"boxes": np.ones((count, 4))} for count in (2, 0)]
    samples = [
        {"pixel_values": lib(np.ones((3, *size))), "labels": it}
        for size, it in zip([(1, 2), (2, 1)], targets, strict=True)
    ]
    rules = {"pixel_values": ck.Pad(axis=(1, 2), mask="pixel_mask", mask_dtype="int64"), "labels": ck.Keep()}
    batch = ck.collate(samples, rules)
    assert lib.plain(batch["pixel_mask"]) == [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]
    assert lib.dtype_of(batch["pixel_mask"]) == lib.dtype("int64")
    assert lib.plain(batch["pixel_values"])[1] == [[[1, 0], [1, 0]]] * 3
    assert batch["labels"][0] is targets[0]
    converted = ck.collate(samples, rules | {"labels": ck.Keep(convert=True)}, **lib.options)
    assert lib.plain(converted["labels"]) == [{"boxes": [[1] * 4] * 2}, {"boxes": []}]
