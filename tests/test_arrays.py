"""The array functions."""

import array
import collections

import numpy as np
import pytest

import collatekit as ck

ROWS = [[1, 2, 3], [4], []]


@pytest.mark.parametrize(
    ("options", "values", "lengths"),
    [
        ({}, [[1, 2, 3], [4, 9, 9], [9, 9, 9]], [3, 1, 0]),
        ({"side": "left"}, [[1, 2, 3], [9, 9, 4], [9, 9, 9]], [3, 1, 0]),
        ({"multiple_of": 2}, [[1, 2, 3, 9], [4, 9, 9, 9], [9, 9, 9, 9]], [3, 1, 0]),
        ({"buckets": [8, 2, 4]}, [[1, 2, 3, 9], [4, 9, 9, 9], [9, 9, 9, 9]], [3, 1, 0]),
        ({"max_length": 8}, [[1, 2, 3], [4, 9, 9], [9, 9, 9]], [3, 1, 0]),
        ({"length": 2, "truncate": "left"}, [[2, 3], [4, 9], [9, 9]], [2, 1, 0]),
        ({"buckets": [1, 2], "truncate": "right"}, [[1, 2], [4, 9], [9, 9]], [2, 1, 0]),
        ({"batch_first": False, "length": 4}, [[1, 4, 9], [2, 9, 9], [3, 9, 9], [9, 9, 9]], [3, 1, 0]),
    ],
)
def test_pad(lib, options, values, lengths):
    padded = ck.pad(lib.each(*ROWS, dtype="int16"), 9, **options)
    assert (lib.plain(padded.values), lib.plain(padded.lengths)) == (values, lengths)
    assert list(map(lib.dtype_of, padded)) == ["int16", "bool", lib.int]
    assert lib.host(padded.values).flags.c_contiguous
    assert ck.pad(ROWS, 9, **options).values.tolist() == values
    if "truncate" not in options:
        layout = {key: options[key] for key in ("side", "batch_first") if key in options}
        assert lib.plain(ck.unpad(padded.values, padded.lengths, **layout)) == ROWS


def test_pad_takes_options_for_each_axis(lib):
    images = lib.each(np.ones((3, 2, 5)), np.ones((3, 4, 1)))
    padded = ck.pad(images, axis=(-2, -1), multiple_of=(8, None), max_length=(None, 3), truncate="right")
    assert (tuple(padded.values.shape), tuple(padded.mask.shape)) == ((2, 3, 8, 3), (2, 8, 3))
    assert lib.plain(padded.lengths) == [[2, 3], [4, 1]]
    assert [tuple(x.shape) for x in ck.unpad(padded.values, padded.lengths, axis=(1, 2))] == [(3, 2, 3), (3, 4, 1)]


def test_a_colour_fills_each_channel(lib):
    padded = ck.pad([lib(np.zeros((2, 1, 1)), "uint8")], lib([[[7]], [[8]]]), axis=(1, 2), length=(1, 2))
    assert lib.plain(padded.values) == [[[[0, 7]], [[0, 8]]]]


def test_an_empty_list_takes_the_others_dtype_and_shape(lib):
    padded = ck.pad([[], lib([[1, 2]], "uint16")])
    assert (lib.plain(padded.values), lib.dtype_of(padded.values)) == ([[[0, 0]], [[1, 2]]], "uint16")
    assert lib.plain(ck.concat([[], lib([[1, 2]])])) == ([[1, 2]], [0, 0, 1])
    assert ck.pad([[], []], length=1).values.dtype == np.int64


def test_length_mask(lib):
    assert lib.plain(ck.length_mask(lib([2, 0], "uint16"), 3)) == [[True, True, False], [False] * 3]
    assert ck.length_mask([1], 2, side="left").tolist() == [[False, True]]
    for lengths in ([4], [-1], [1.0]):
        with pytest.raises(ck.CollateError):
            ck.length_mask(lib(lengths), 3)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("fill", [0, -1.5])
@pytest.mark.parametrize("axis", [(0,), (0, 1), (1,)])
def test_large_batches(lib, side, fill, axis):
    """They are written row by row, into memory that earlier batches have dirtied."""
    rng = np.random.default_rng(0)
    shapes = [[n if at in axis else 600 for at in range(2)] for n in (600, 0, 130)]
    arrays = [rng.random(shape, np.float32) for shape in shapes]
    margins = [[(600 - n, 0) if side == "left" else (0, 600 - n) for n in shape] for shape in shapes]
    expected = np.stack([np.pad(*pair, constant_values=fill) for pair in zip(arrays, margins, strict=True)])
    np.testing.assert_array_equal(lib.host(ck.stack(lib.each(*expected + 1))), expected + 1)
    found = ck.pad(lib.each(*arrays), fill, axis=axis if axis != (0,) else 0, side=side)
    np.testing.assert_array_equal(lib.host(found.values), expected)
    rules = {"x": ck.Pad(fill, axis=axis, side=side, optional=True), "y": ck.Concat(axis[0], optional=True)}
    batch = ck.collate([{"x": lib(each), "y": lib(expected[0])} if each.size else {} for each in arrays], rules)
    np.testing.assert_array_equal(lib.host(batch["x"]), expected)
    np.testing.assert_array_equal(lib.host(batch["y"]), np.concatenate([expected[0]] * 2, axis[0]))


def odd_forms(tmp_path):
    clean = np.arange(1, 7)
    clean.tofile(tmp_path / "tokens")
    frozen = clean.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + clean.tobytes(), np.int64, offset=1)
    yield from (frozen, unaligned, clean.astype(">i8"), clean[::-1].copy()[::-1], np.repeat(clean, 2)[::2])
    yield from (np.memmap(tmp_path / "tokens", np.int64, "r"), list(clean), tuple(clean.tolist()), range(1, 7))
    yield from (collections.deque(clean.tolist()), array.array("q", clean), [np.array(x) for x in clean])


def test_odd_memory_gives_the_clean_batch(lib, tmp_path):
    for form in odd_forms(tmp_path):
        for rule, expected in [
            (ck.Stack(), [[1, 2, 3, 4, 5, 6]] * 2),
            (ck.Concat(), [1, 2, 3, 4, 5, 6] * 2),
            (ck.Pad(length=7), [[1, 2, 3, 4, 5, 6, 0]] * 2),
        ]:
            for beside in (form, np.arange(1, 7)):
                batch = ck.collate([form, beside], rule, **lib.options)
                dtype = lib.int if isinstance(beside, tuple | range | collections.deque) else lib.dtype("int64")
                assert (lib.plain(batch), lib.dtype_of(batch)) == (expected, dtype), type(form)
        assert ck.pad([form, form]).values.tolist() == [[1, 2, 3, 4, 5, 6]] * 2
        packed = ck.CausalLM(0, pack=7, **lib.options)([form])
        assert lib.plain(packed["input_ids"]) == [[1, 2, 3, 4, 5, 6, 0]]


def test_one_sample_is_copied_too():
    sample = np.arange(3)
    for batch in (ck.stack([sample]), ck.concat([sample]).values, ck.pad([sample]).values):
        assert not np.shares_memory(batch, sample) and batch.flags.writeable


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 4, "buckets": [4]}, "contradict"),
        ({"max_length": 6, "multiple_of": 4}, "no multiple"),
        ({"length": 8, "max_length": 4}, "exceeds"),
        ({"length": True}, "lengths=True"),
        ({"length": 2}, "sample 0: length 3, but length is 2"),
        ({"multiple_of": 0}, "at least 1"),
        ({"buckets": []}, "list of widths"),
        ({"side": "top"}, "side must be"),
        ({"truncate": True}, "truncate must be"),
        ({"axis": 1}, "no axis 1"),
        ({"axis": 1, "batch_first": False}, "needs axis=0"),
        ({"axis": (0,), "length": (1, 2)}, "one for each"),
        ({"fill": "x"}, "must be a number"),
        ({"fill": [1, 2]}, "does not broadcast"),
        ({"max_bytes": 10}, "sample 0: this is the longest sample"),
    ],
)
def test_bad_options(lib, options, message):
    with pytest.raises(ck.CollateError, match=message):
        ck.pad(lib.each(*ROWS, dtype="int32"), **options)


def test_nothing_is_broadcast(lib):
    for call in (ck.pad, ck.concat, ck.stack):
        with pytest.raises(ck.CollateError, match=r"sample 1: shape \(2, 1\), but sample 0 has \(2, 3\)"):
            call(lib.each(np.ones((2, 3)), np.ones((2, 1))))
        with pytest.raises(ck.CollateError, match="sample 1: shape"):
            call(lib.each(np.ones(0), np.ones((2, 1))))
        with pytest.raises(ck.CollateError, match="sample 1: shape"):
            call(lib.each(np.ones(2), np.ones((2, 1))))
        with pytest.raises(ck.CollateError, match="empty"):
            call([])


def test_unpad_checks_its_lengths(lib):
    for lengths in ([3, 1], [1], [1, -1], [1.5, 1]):
        with pytest.raises(ck.CollateError):
            ck.unpad(lib([[1, 2], [3, 4]]), lengths)


@pytest.mark.parametrize(
    ("shape", "axis", "options"),
    [
        ((), 0, {}),
        ((2,), 0, {"side": "left", "multiple_of": 4}),
        ((2,), 0, {"fill": [8, 9], "batch_first": False}),
        ((2,), 1, {"max_length": 2, "truncate": "left"}),
        ((2,), 1, {"fill": [[8], [9]]}),
        ((2, 3), -2, {"fill": -1}),
    ],
)
def test_a_ragged_pads_as_its_samples_do(lib, shape, axis, options):
    rows = [np.arange(size * np.prod(shape, dtype=int)).reshape(size, *shape) + size for size in (3, 0, 1)]
    samples = lib.each(*[np.moveaxis(row, 0, axis) for row in rows], dtype="int16")
    expected = ck.pad(samples, axis=axis, **options)
    for joined in (ck.concat(samples, axis=axis), ck.collate(samples, ck.Concat(axis, offsets=True, multiple_of=8))):
        found = ck.pad(joined, axis=axis, **options)
        assert lib.plain(found) == lib.plain(expected)
        assert list(map(lib.dtype_of, found)) == list(map(lib.dtype_of, expected))


def test_a_ragged_is_checked_and_copied(lib, no_rows):
    values = lib([1, 2, 3, 4])
    assert lib.plain(ck.pad(ck.Ragged(values, [1, 2, 4])).values) == [[2, 0], [3, 4]]
    assert lib.plain(ck.pad(ck.Ragged(values, [2, 2]), length=1).mask) == [[False]]
    assert not np.shares_memory(lib.host(ck.pad(ck.Ragged(values, [0, 4])).values), lib.host(values))
    for offsets in ([0, 5], [0, 3, 2], [0], [[0, 1]], [0.0, 1.0], [-1, 2]):
        with pytest.raises(ck.CollateError, match=r"offsets|empty"):
            ck.pad(ck.Ragged(values, offsets))
    with pytest.raises(ck.CollateError, match="sample 1: length 3"):
        ck.pad(ck.Ragged(values, [0, 1, 4]), max_length=2)
    with pytest.raises(ck.CollateError, match="fits another axis"):
        ck.pad(ck.concat(lib.each(np.ones((4, 1)), np.ones((4, 2))), axis=1))
    for call in (ck.stack, ck.concat, ck.collate, lambda joined: ck.CausalLM(0).from_columns({"input_ids": joined})):
        with pytest.raises(ck.CollateError, match="found a Ragged"):
            call(ck.Ragged(values, lib([0, 1, 2, 4])))
