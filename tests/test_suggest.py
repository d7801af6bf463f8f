"""The code that `suggest` prints runs, collates the samples, and gives them back."""

import dataclasses
import enum
import itertools
import pathlib

import numpy as np
import pytest

import collatekit as ck
from tests.calls import Call, outcome


def suggested(samples):
    return eval(ck.suggest(samples), {"ck": ck})


def assert_came_back(found, sample, path=()):
    """But for what the laws except: absence, a mask without holes, and empty sequences."""
    if sample is None or found is sample:
        return
    if dataclasses.is_dataclass(sample):
        assert_came_back(vars(found), vars(sample), path)
    elif hasattr(sample, "keys"):
        for key in sample:
            if not str(key).endswith("_mask"):
                assert_came_back(found[key], sample[key], (*path, key))
    elif isinstance(sample, list | tuple) and isinstance(found, list | tuple):
        assert all(np.size(rest) == 0 for rest in sample[len(found) :]), path
        for at, (one, other) in enumerate(zip(found, sample, strict=False)):
            assert_came_back(one, other, (*path, at))
    elif np.size(found) or np.size(sample):
        np.testing.assert_allclose(np.asarray(found, complex), np.asarray(sample, complex), 1e-6, err_msg=str(path))


def test_for_drawn_samples(request):
    accepted = 0
    for seed in range(request.config.getoption("cases")):
        for samples in Call(seed, ["numpy"]).batches()[2:]:
            try:
                collator = suggested(samples)
            except ck.CollateError:
                continue
            accepted += 1
            kept = [sample for sample in samples if sample is not None]
            batch = collator(samples)
            if not ck.describe(batch)._entries:  # samples without a field leave nothing to count them by
                continue
            for found, sample in zip(collator.unbatch(batch), kept, strict=True):
                assert_came_back(found, sample, (seed,))
    assert accepted > 5.5 * request.config.getoption("cases")  # of six batches for each seed


class Key(enum.Enum):
    AUDIO = 1


class Name(str, enum.Enum):  # noqa: UP042  Unlike a StrEnum, it formats as `Name.AUDIO`.
    AUDIO = "audio"


@pytest.mark.parametrize(
    "key",
    [Key.AUDIO, Name.AUDIO, pathlib.Path("a"), np.str_("a"), np.int64(1), (np.int8(1), "a"), object(), "it's\n"],
    ids=lambda key: type(key).__name__,
)
def test_for_any_key(key):
    samples = [{key: [1, 2], "y": 0}, {key: [3], "y": 1}]
    collator = suggested(samples)
    assert [sample[key].tolist() for sample in collator.unbatch(collator(samples))] == [[1, 2], [3]]


def test_a_key_that_no_code_spells_and_no_default_serves():
    with pytest.raises(ck.CollateError, match="cannot be written as code"):
        ck.suggest([{object(): 1}, {}])


def test_graphs_are_joined():
    graphs = [
        {"edge_attr": np.ones((3, 4)), "x": np.ones((2, 5)), "edge_index": np.array([[0, 1, 1], [1, 0, 1]]), "y": 1},
        {"edge_attr": np.ones((1, 4)), "x": np.ones((3, 5)), "edge_index": np.array([[2], [0]]), "y": 0},
    ]
    collator = suggested(graphs)
    batch = collator(graphs)
    assert batch["edge_index"].tolist() == [[0, 1, 1, 4], [1, 0, 1, 2]] and batch["edge_attr"].shape == (4, 4)
    assert batch["x_sample_index"].tolist() == [0, 0, 1, 1, 1]
    np.testing.assert_equal(collator.unbatch(batch), graphs)


def test_a_draft_takes_any_subset_of_its_samples(request):
    for seed in range(request.config.getoption("cases")):
        for samples in Call(seed, ["numpy"]).batches()[2:]:
            kept = [sample for sample in samples if sample is not None]
            collator = suggested(samples) if kept else None
            for start, stop in itertools.combinations(range(len(kept) + 1), 2):
                assert outcome(collator, kept[start:stop])[0] != "CollateError", (seed, ck.suggest(samples))


def test_a_column_that_a_batch_may_lack_has_its_dtype_and_shape():
    samples = [{"age": age} for age in (np.int32(30), None, None)]
    batch = suggested(samples)(samples[1:])
    assert (batch["age"].dtype, batch["age_mask"].tolist()) == ("int32", [False, False])


@pytest.mark.parametrize(
    ("key", "rows", "padded", "code"),
    [
        ("labels", [[-100, 2, 3], [4]], [4, -100, -100], "ck.Pad(-100, like='input_ids')"),
        ("labels", [[1, 2, 3], [4]], [4, -100, -100], "ck.CausalLM"),
        ("labels", [np.array([1, 2], "uint16"), np.array([4], "uint16")], [4, -100], "ck.Seq2Seq"),
        ("tags", [[-100, 2, 3], [4]], [4, -100, -100], "ck.Pad(-100, like='input_ids')"),
        ("action_is_pad", [[False, True], [False]], [False, True], "ck.Pad(True"),
    ],
)
def test_a_draft_does_not_train_on_padding(key, rows, padded, code):
    samples = [{"input_ids": ids, key: row} for ids, row in zip([[1, 2, 3], [4]], rows, strict=True)]
    assert code in ck.suggest(samples)
    assert suggested(samples)(samples)[key][1].tolist() == padded


class Foreign:
    def __init__(self, *values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values, dtype)


@pytest.mark.parametrize(("second", "expected"), [(Foreign(3), [3, 0]), (Foreign(3, 4), [3, 4])])
def test_an_object_that_numpy_reads_gets_a_rule(second, expected):
    samples = [{"x": Foreign(1, 2)}, {"x": second}]
    assert suggested(samples)(samples)["x"].tolist() == [[1, 2], expected]


def test_a_tokenizers_windows_keep_their_own_mask():
    samples = [{"input_ids": ids, "attention_mask": [[1] * len(it) for it in ids]} for ids in ([[1, 2], [3]], [[4]])]
    batch = eval(ck.suggest(samples), {"ck": ck})(samples)
    assert batch.keys() == samples[0].keys()
    assert batch["attention_mask"].tolist() == [[[1, 1], [1, 0]], [[1, 0], [0, 0]]]
