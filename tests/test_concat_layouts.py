"""Concat's index_dtype, index_column and count_filler. The drawn cases hold the first two to the oracle too."""

import random

import numpy as np
import pytest

import collatekit as ck
from tests.calls import outcome, until_compiled

BOXES = ck.Collator({"boxes": ck.Concat(index_column=True)})


def boxes(lib):
    return [{"boxes": lib(rows, "float32"), "y": 0} for rows in ([[1, 2]], np.zeros((0, 2)), [[3, 4], [5, 6]])]


def test_an_index_column_tells_the_samples_apart(lib):
    for _ in until_compiled():
        batch = BOXES(boxes(lib))
        assert lib.plain(batch["boxes"]) == [[0, 1, 2], [2, 3, 4], [2, 5, 6]]
        assert [lib.plain(each["boxes"]) for each in BOXES.unbatch(batch)] == [[[1, 2]], [], [[3, 4], [5, 6]]]
        assert lib.plain(BOXES.take(batch, [2, 0])["boxes"]) == [[0, 3, 4], [0, 5, 6], [1, 1, 2]]
        assert lib.plain(BOXES.join([batch, batch])["boxes"][:, 0]) == [0, 2, 2, 3, 5, 5]


def test_an_output_follows_it_whole():
    batch = BOXES(boxes(np.array)) | {"pooled": np.arange(3)}
    assert [each["pooled"].tolist() for each in BOXES.unbatch(batch, like={"pooled": "boxes"})] == [[0], [], [1, 2]]


def test_filler_has_the_number_of_rows():
    collator = ck.Collator({"x": ck.Concat(index_column=True, length=3, fill=9)}, rows=4)
    assert collator([{"x": [[1]]}, {"x": [[2]]}])["x"].tolist() == [[0, 1], [1, 2], [4, 9]]


def graph_rules(count_filler=True, **widths):
    marks = {"lengths": True, "offsets": True, "sample_index": True, "mask": True, "count_filler": count_filler}
    return {"nodes": ck.Concat(**marks, **widths), "senders": ck.Concat(index_into="nodes", **marks, **widths)}


def graphs(sizes, rng=None):
    rng = rng or random.Random(0)
    return [{"nodes": list(range(1, size + 1)), "senders": rng.choices(range(size), k=2)} for size in sizes]


def test_the_first_filler_row_counts_the_filler(lib):
    collator = ck.Collator(graph_rules(length=16), rows=5, **lib.options)
    for _ in until_compiled():
        batch = collator(graphs([3, 2, 4]))
        assert lib.plain(batch["nodes_lengths"]) == [3, 2, 4, 7, 0]
        assert lib.plain(batch["nodes_offsets"]) == [0, 3, 5, 9, 16, 16]
        assert lib.plain(batch["nodes_sample_index"]) == [0] * 3 + [1] * 2 + [2] * 4 + [3] * 7
        assert lib.plain(batch["nodes_mask"]) == [True] * 9 + [False] * 7


@pytest.mark.parametrize("seed", range(30))
def test_counted_filler_changes_nothing_else_in_any_operation(lib, seed):
    """The oracle is the same call without the option, whose marks are then counted by hand."""
    rng = random.Random(seed)
    count, widths = rng.randint(1, 4), rng.choice([{"multiple_of": 4}, {"buckets": [12, 64]}, {}])
    samples = graphs([rng.randint(1, 4) for _ in range(count)], rng)
    counting, plain = (ck.Collator(graph_rules(it, **widths), rows=count + 2, **lib.options) for it in (True, False))

    def assert_counted(found, expected):
        expected = {key: lib.plain(value) for key, value in expected.items()}
        for key in "nodes", "senders":
            lengths = expected[f"{key}_lengths"]
            lengths[expected["row_mask"].index(False)] += len(expected[key]) - sum(lengths)
            expected[f"{key}_offsets"] = [sum(lengths[:at]) for at in range(len(lengths) + 1)]
            expected[f"{key}_sample_index"] = [row for row, length in enumerate(lengths) for _ in range(length)]
        assert {key: lib.plain(value) for key, value in found.items()} == expected

    batch, expected = counting(samples), plain(samples)
    assert_counted(batch, expected)
    assert outcome(counting.unbatch, batch) == outcome(plain.unbatch, expected)
    order = rng.sample(range(count), count)
    groups, trim = [[*order[:1], count + 1], [*order[1:], count]], rng.random() < 0.5
    parts = counting.split(batch, groups=groups, trim=trim)
    for part, group in zip(parts, groups, strict=True):
        assert_counted(part, plain.take(expected, group, trim=trim))
    assert_counted(counting.join(parts, groups=groups), expected)


def test_the_filler_is_counted_where_it_lies():
    collator = ck.Collator(graph_rules(length=16), rows=3)
    batch = collator(graphs([3, 2]))
    assert collator.take(batch, [1, 2])["nodes_lengths"].tolist() == [2, 14]
    assert collator.join([batch, batch])["nodes_lengths"].tolist() == [3, 2, 0, 3, 2, 6]


def test_without_a_row_mask_the_filler_is_a_samples_data():
    collator = ck.Collator(graph_rules(length=16), rows=3, row_mask=None)
    batch = collator(graphs([3, 2]))
    assert [len(each["nodes"]) for each in collator.unbatch(batch)] == [3, 2, 11]
    assert collator.take(batch, [1, 0, 2])["nodes_lengths"].tolist() == [2, 3, 11]


COUNTING = ck.Collator(graph_rules(length=16), rows=3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: COUNTING(graphs([1, 1, 1])), "but there is none.\nGive the collator a rows= above"),
        (lambda: COUNTING.split(COUNTING(graphs([1, 1])), 2), "but there is none.\nEnd the rows"),
        (lambda: COUNTING.take(COUNTING(graphs([1, 1])), [2, 1]), "but there is none.\nEnd the rows"),
        (lambda: ck.Concat(count_filler=True), "Ask for one of them"),
        (lambda: ck.Concat(lengths=True, index_dtype="bool"), "index_dtype must be an integer dtype"),
        (lambda: ck.Concat(axis=1, index_column=True), "joined on axis 0"),
        (lambda: BOXES([{"boxes": [1, 2]}]), r"shape \(n, k\)"),
        (lambda: BOXES([{"boxes": np.ones((1, 1), "int8")}] * 129), "int8 cannot hold the sample index 128"),
        (lambda: BOXES([{"boxes": np.ones((1, 1), "float16")}] * 2051), "float16 cannot hold the sample index"),
        (lambda: BOXES.unbatch({"boxes": np.full((1, 2), 0.5), "y": [0]}), "must be whole numbers"),
        (
            lambda: ck.collate([[0] * 100] * 2, ck.Concat(offsets=True, index_dtype="int8")),
            "cannot hold the offset 200",
        ),
    ],
)
def test_errors(call, message):
    for _ in until_compiled():
        with pytest.raises(ck.CollateError, match=message):
            call()


def test_a_batch_without_boxes_needs_their_shape():
    with pytest.raises(ck.CollateError, match=r"dtype= and shape=\(None, k\)"):
        ck.collate([[], []], ck.Concat(index_column=True))
    assert ck.collate([[], []], ck.Concat(index_column=True, dtype="float32", shape=(None, 4))).shape == (0, 5)


def test_wide_rows_get_the_column_too(lib):
    batch = ck.collate([lib(np.full((1, 9), 7)), lib(np.full((1, 9), 8))], ck.Concat(index_column=True))
    assert lib.plain(batch) == [[0, *[7] * 9], [1, *[8] * 9]]
