"""`map`: its law, its batches, its sources and its errors. `tests/with_models` has it on real models."""

import gc
import itertools
import tracemalloc
import weakref
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import collatekit as ck
from tests.cases import Case, assert_matches
from tests.examples import python

IDS = "input_ids"
PADDED = ck.Collator({IDS: ck.Pad(mask=True)})
settings = st.fixed_dictionaries(
    {},
    optional={
        "max_rows": st.sampled_from([None, 1, 2, 5]),
        "budget": st.integers(1, 30),
        "max_padding": st.sampled_from([None, 0, 0.3, 1]),
        "buffer": st.integers(1, 9),
    },
)


def documents(lengths, make=list):
    """A document's tokens count on from 100 times its number, so that no two are the same."""
    return [{IDS: make(range(100 * at + 1, 100 * at + 1 + length)), "n": at} for at, length in enumerate(lengths)]


def numbers(batch):
    return batch["n"]


def batches_of(collator, samples, **options):
    """The samples' numbers in each batch that the function is given."""
    seen = []
    list(collator.map(lambda batch: seen.append(batch["n"].tolist()) or batch["n"], samples, **options))
    return seen


def until_error(results, error=ck.CollateError):
    found = []
    with pytest.raises(error) as caught:
        found.extend(int(each) for each in results)
    return found, caught.value


COLLATORS = [
    lambda **place: ck.Collator({IDS: ck.Pad(mask=True)}, **place),
    lambda **place: ck.Collator({IDS: ck.Pad(side="left", lengths=True, multiple_of=4)}, rows=[2, 4], **place),
    lambda **place: ck.Collator({IDS: ck.Pad(side="center", mask=True)}, rows=3, row_mask=None, **place),
    lambda **place: ck.Collator(default=ck.Pad(padding_mask=True), **place),
    lambda **place: ck.Collator({IDS: ck.Concat(offsets=True, length=12)}, **place),
    lambda **place: ck.CausalLM(0, side="left", rows=4, **place),
    lambda **place: ck.CausalLM(0, flatten=True, align=2, **place),
    lambda **place: ck.CausalLM(0, pack=8, rows=2, cu_seq_lens=True, **place),
    lambda **place: ck.MaskedLM(0, 1, 9, special_ids=[], probability=0, **place),
    lambda **place: ck.Seq2Seq(0, **place),
    lambda **place: ck.Pack(8, max_segments=3, **place),
    lambda **place: ck.Pack(4, overflow="split", rows=[2, 3], **place),
    lambda **place: ck.Pack(5, strategy="wrap", **place),
]


@pytest.mark.filterwarnings("ignore:this batch has no label")
@given(st.sampled_from(COLLATORS), st.lists(st.integers(1, 8), max_size=12), settings)
def test_each_sample_gets_what_it_gets_alone(lib, make, lengths, options):
    @lib.on_device()
    def model(batch):
        return {"doubled": batch[IDS] * 2, "more": (batch.pop(IDS)[..., None], batch["n"])}

    like = {"doubled": IDS, "more": (IDS, None)}
    found = make(**lib.options).map(model, iter(documents(lengths)), like=like, **options)
    assert lib.plain(list(found)) == [
        {"doubled": [2 * token for token in each[IDS]], "more": ([[token] for token in each[IDS]], each["n"])}
        for each in documents(lengths)
    ]


@given(st.randoms(use_true_random=True), settings)
def test_a_drawn_field_comes_back_as_the_oracle_has_it(lib, rng, options):
    case = Case(rng, lib)
    assume(not case.refused and isinstance(case.rules, dict) and "optional=True" not in repr(case.collator))
    assume(isinstance(case.batch, dict) and "index_column" not in repr(case.collator))  # an output keeps that column
    keys = [key for key, rule in case.rules.items() if isinstance(rule, ck.Pad | ck.Concat)]
    assume(keys and all(np.size(each[key].flat) for each in case.back for key in keys if hasattr(each[key], "flat")))
    found = case.collator.map(
        lambda batch: {key: batch[key] for key in keys}, case.samples * 2, like={key: key for key in keys}, **options
    )
    back = iter(case.back * 2)
    for sample, result in zip(case.samples * 2, found, strict=True):
        expected = None if sample is None else next(back)
        assert_matches(lib, result, expected and {key: expected[key] for key in keys})


def test_pairs_get_a_tuple_for_outputs_with_two_rows(lib):
    pairs = [{"prompt_ids": [1], "chosen_ids": [2] * n, "rejected_ids": [3], "n": n} for n in (3, 1, 2)]

    def model(batch):
        return batch[IDS], batch[IDS][:, 1], batch["n"]

    found = ck.Preference(0, rows=2, **lib.options).map(model, pairs, like=(IDS, None, None), max_padding=None)
    assert lib.plain(list(found)) == [(([1, *[2] * n], [1, 3]), (2, 3), n) for n in (3, 1, 2)]


def test_sequences_lengths_of_their_own_and_bare_samples(lib):
    windows = ck.Collator({"x": ck.Pad(nested=True, flatten=True, mask=True)}, **lib.options)
    samples = [{"x": [[1, 2], [3]]}, {"x": []}, {"x": [[4, 5, 6]]}]
    found = windows.map(lambda it: (it["x"], it["x"][:, :1]), samples, like=("x", ck.Like("x", axis=())))
    assert lib.plain(list(found)) == [([[1, 2], [3]], [[1], [3]]), ([], []), ([[4, 5, 6]], [[4]])]
    bare, rows = ck.Collator(ck.Pad(mask=True), **lib.options), [[1, 2, 3, 4], [5, 6]]
    assert lib.plain(list(bare.map(lambda it: it.values, rows, like=(), max_padding=1))) == rows
    halves = ck.Like((), lengths=lambda n: n // 2)
    assert lib.plain(list(bare.map(lambda it: it.values[:, ::2], rows, like=halves, max_padding=1))) == [[1, 3], [5]]
    inner = ck.Collator({"a": {"x": ck.Pad(mask=True)}}, **lib.options)
    found = inner.map(lambda it: it["a"]["x"], [{"a": {"x": row}} for row in rows], like=("a", "x"), max_padding=1)
    assert lib.plain(list(found)) == rows


def test_outputs_keep_their_containers():
    Pair = namedtuple("Pair", ["tokens", "text"])

    @dataclass
    class Output:
        layers: tuple
        pair: Pair
        absent: None

    def model(batch):
        return Output((batch[IDS], batch[IDS]), Pair(batch[IDS], [f"n={n}" for n in batch["n"]]), None)

    like = {"layers": IDS, "pair": (IDS, None)}
    _, second = PADDED.map(model, documents([3, 1]), like=like, max_padding=None)
    assert second == Output((np.array([101]),) * 2, Pair(np.array([101]), "n=1"), None)


def test_a_function_may_overwrite_its_batch():
    def model(batch):
        batch[f"{IDS}_mask"][...] = False
        return batch[IDS]

    assert list(map(len, PADDED.map(model, documents([2, 3] * 6), like=IDS, max_rows=3, max_padding=1))) == [2, 3] * 6


def test_own_code_runs_once_and_sizes_see_edited_samples():
    edited = []

    def edit(text, rng):
        edited.append(text)
        return {IDS: [len(text)] * len(text), "n": len(text)} if text else None

    class Counting(ck.Collator):
        def __call__(self, samples):
            batch = super().__call__(samples)
            return batch | {"twice": batch["x"] * 2}

    collator = Counting({IDS: ck.Pad(mask=True)}, edit=edit, skip_none=True, rename={IDS: "x"})
    texts = ["aa", "", "bbbbb", None, "cc"]
    found = collator.map(lambda batch: batch["twice"], texts, like="x")
    assert [None if each is None else each.tolist() for each in found] == [[4, 4], None, [10] * 5, None, [4, 4]]
    assert edited == ["aa", "", "bbbbb", "cc"]
    assert batches_of(collator, texts) == batches_of(collator, texts, size=lambda it: it["n"]) == [[2, 2], [5]]


def test_draws_differ_between_samples_and_a_seed_repeats_them():
    def run():
        collator = ck.Collator(edit=lambda sample, rng: rng.random(), seed=0)
        return [float(each) for each in collator.map(lambda batch: batch, range(9), buffer=4)]

    assert run() == run() and len(set(run())) == 9


def test_a_subclass_keeps_its_own_map():
    class Mapped(ck.Collator):
        def __init__(self):
            super().__init__()
            self.map = {"a": 1}

    assert Mapped().map == {"a": 1} and Mapped()([1]).tolist() == [1]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=40), settings, st.booleans())
def test_batches_stay_within_their_limits(lengths, options, is_joined):
    collator = ck.Collator({IDS: ck.Concat(), "n": ck.Stack()}) if is_joined else PADDED
    batches = batches_of(collator, documents(lengths), **options)
    assert sorted(itertools.chain(*batches)) == list(range(len(lengths)))
    for sizes in ([lengths[at] for at in batch] for batch in batches):
        cost = sum(sizes) if is_joined else len(sizes) * max(sizes)
        assert len(sizes) <= min(options.get("max_rows", 32) or 99, options.get("buffer", 99))
        assert cost <= options.get("budget", cost) or len(sizes) == 1
        cap = options.get("max_padding", 0.1)
        assert cap is None or 1 - sum(sizes) / cost <= cap + 1e-9


def test_samples_of_like_sizes_go_together():
    assert batches_of(PADDED, documents([5, 500] + [5] * 30)) == [[0, *range(2, 32)], [1]]
    assert batches_of(PADDED, documents([10] * 9 + [5])) == [list(range(10))]
    assert batches_of(PADDED, documents([1, 9, 1, 9]), size=lambda it: (it["n"] // 2, 1), max_padding=0) == [
        [0, 1],
        [2, 3],
    ]
    assert batches_of(ck.CausalLM(0, flatten=True), documents([2, 50, 2, 9]), budget=54) == [[0, 1, 2], [3]]
    full = batches_of(ck.Pack(8, rows=2), documents([2] * 400), max_rows=None)
    assert max(map(len, full)) == 8 and len(full) < 60


@pytest.mark.parametrize(
    ("collator", "sample", "size"),
    [
        (
            ck.Collator({"x": ck.Pad(), "y": ck.Pad(like="x"), "z": ck.Concat()}),
            {"x": [1] * 3, "y": [1] * 3, "z": [1]},
            4,
        ),
        (ck.Collator({"x": ck.Pad(axis=(1, 2))}), {"x": np.ones((3, 2, 4))}, 8),
        (ck.Collator({"x": ck.Pad(axis=-1)}), {"x": [[1, 2, 3]] * 2}, 3),
        (ck.Collator({"x": ck.Pad(max_length=5, truncate="left")}), {"x": range(99)}, 5),
        (ck.Collator({"x": ck.Pad(nested=True)}), {"x": [[1, 2], [3, 4]]}, 4),
        (ck.Collator({"x": ck.Pad(nested=True, flatten=True)}), {"x": np.ones((2, 3))}, 6),
        (ck.Collator({"x": {"box": ck.Concat()}}), {"x": [{"box": [1, 2]}] * 3}, 3),
        (ck.Collator(default=ck.Pad(mask=True)), {"x": [1, 2], "x_mask": [1, 1], "text": "abc"}, 2),
        (ck.Collator(), {"x": [1, 2]}, 1),
        (ck.CausalLM(0, eos_id=9), {IDS: [1, 2], "labels": [1, 2], "attention_mask": [1, 1]}, 3),
        (ck.Seq2Seq(0), {IDS: [1, 2], "labels": [1, 2, 3]}, 5),
        (ck.Seq2Seq(0, source="x", rules={"x": ck.Pad()}), {"x": [1.0] * 4, "labels": [1]}, 5),
        (ck.Preference(0), {"prompt_ids": [1], "chosen_ids": [2, 3], "rejected_ids": [4, 5]}, 6),
        (ck.Pack(4, overflow="truncate"), {IDS: [1] * 9}, 4),
    ],
    ids=repr,
)
def test_the_default_size(collator, sample, size):
    samples = [sample | {"n": at} for at in range(9)]
    assert len(batches_of(collator, samples, budget=4 * size)[0]) == 4
    assert len(batches_of(collator, samples, budget=4 * size - 0.5)[0]) == 3


def test_a_batch_over_max_bytes_is_cut():
    collator = ck.Collator({IDS: ck.Pad()}, max_bytes=400)
    assert [int(each) for each in collator.map(numbers, documents([10] * 20))] == list(range(20))


class Dataset:
    """It is read by index, and never raises IndexError."""

    def __len__(self):
        return 7

    def __getitem__(self, at):
        return documents([3, 1, 2] * 9)[at]


def test_sources(lib):
    expected = list(range(7))
    columns = {IDS: [each[IDS] for each in documents([3, 1, 2, 3, 1, 2, 3])], "n": lib(expected)}
    assert [int(each) for each in PADDED.map(numbers, Dataset(), buffer=3)] == expected
    assert lib.plain(list(PADDED.map(numbers, columns, buffer=3))) == expected
    assert list(PADDED.map(numbers, [])) == list(PADDED.map(numbers, {IDS: []})) == []
    with pytest.raises(ck.CollateError, match="8 rows, but column 'input_ids' has 7"):
        PADDED.map(numbers, columns | {"n": range(8)}, buffer=7)


def test_nothing_runs_until_it_is_read_and_an_endless_source_is_read_a_buffer_ahead():
    source, calls = itertools.count(), []
    results = ck.Collator().map(lambda batch: calls.append(1) or batch, source, buffer=100, max_rows=10)
    assert next(source) == 0 and not calls
    assert [int(each) for each in itertools.islice(results, 105)] == list(range(1, 106))
    assert next(source) == 201 and len(calls) == 11


def test_memory_is_flat_and_a_result_holds_no_batch():
    outputs = []

    def model(batch):
        outputs.append(weakref.ref(output := np.ones((*batch[IDS].shape, 64))))
        return output, output

    gc.disable()
    try:
        kept = list(PADDED.map(model, documents([3, 2] * 20), like=(IDS, None), max_rows=4))
    finally:
        gc.enable()
    assert all(each.base is None for pair in kept for each in pair) and not any(each() is not None for each in outputs)
    results, held = PADDED.map(lambda it: it[IDS], itertools.cycle(documents([3, 2])), like=IDS, buffer=64), []
    tracemalloc.start()
    for count in (2000, 20_000):
        next(itertools.islice(results, count, None))
        gc.collect()  # which also empties Python's free lists
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] < held[0] + 100_000  # a pointer for each sample would be 160,000


def test_tqdm_is_imported_only_for_a_bar():
    script = "import sys, collatekit as ck; list(ck.Collator().map(lambda it: it, [1])); print('tqdm' in sys.modules)"
    assert python("-c", script) == "False\n"


@pytest.mark.parametrize("make", COLLATORS[:2] + COLLATORS[4:8])
@pytest.mark.parametrize("bad", [None, "text", {IDS: "text", "n": 0}, {"n": 0}, {IDS: [1, None], "n": 0}])
@pytest.mark.parametrize("size", [None, lambda sample: 1])
def test_all_results_before_a_bad_sample_come_out(make, bad, size):
    samples = documents([3, 2, 5] * 20)
    samples[41] = samples[50] = bad
    found, error = until_error(make().map(numbers, samples, buffer=25, size=size))
    assert found == list(range(41)) and error.sample == 41 and str(error).startswith("sample 41")


def test_an_error_numbers_every_sample_as_the_source_does():
    samples = documents([1, 5] * 20)
    samples[31]["odd"] = 1
    found, error = until_error(PADDED.map(numbers, samples, buffer=20, max_padding=0))
    assert found == list(range(21))
    assert "sample 21, field ['odd']: the field is missing, but sample 31 has" in str(error)


def test_a_sample_that_fits_no_batch_is_named():
    assert until_error(ck.Pack(4, rows=1, overflow="split").map(numbers, documents([2, 1, 9, 1])))[1].sample == 2
    stored = [{IDS: [1, 2], "seq_lengths": [2], "n": 0}, {IDS: [1, 2, 3, 4], "seq_lengths": [2, 2], "n": 1}]
    found, error = until_error(ck.CausalLM(0, flatten=True).map(numbers, stored))
    assert found == [0] and error.sample == 1 and "2 documents" in str(error)


class Failure(Exception):
    pass


def fail_at(bad, value):
    if bad:
        raise Failure
    return value


@pytest.mark.parametrize("where", ["source", "edit", "size"])
def test_the_users_exception_waits_for_its_turn(where):
    source = (fail_at(where == "source" and it["n"] == 12, it) for it in documents([3, 2] * 10))
    collator = ck.Collator({IDS: ck.Pad()}, edit=lambda it, rng: fail_at(where == "edit" and it["n"] == 12, it))
    results = collator.map(numbers, source, buffer=8, size=lambda it: fail_at(where == "size" and it["n"] == 12, 1))
    found, error = until_error(results, Failure)
    assert found == list(range(12)) and "sample 12." in error.__notes__[0]


@pytest.mark.parametrize("failure", [Failure("out of memory"), KeyboardInterrupt()], ids=repr)
def test_the_functions_exception_passes_unchanged_after_the_finished_results(failure):
    def model(batch):
        if 9 in batch["n"]:
            raise failure
        return batch["n"]

    found, error = until_error(PADDED.map(model, documents([2, 2, 2, 9] * 4), max_rows=3), type(failure))
    assert error is failure and found == list(range(8))
    assert isinstance(failure, KeyboardInterrupt) or "samples [8, 9, 10]" in error.__notes__[-1]


@pytest.mark.parametrize(
    ("model", "like", "message"),
    [
        (lambda it: it["n"][:1], None, "has 1 rows, but the batch has 2 samples"),
        (lambda it: it[IDS][:1], IDS, "1 rows|leading axes"),
        (lambda it: ["a"], None, "has 1 rows"),
        (lambda it: None, None, "returned None"),
        (lambda it: {"loss": it["n"].sum()}, None, r"field \['loss'\]: found a single number"),
        (lambda it: {"cache": object()}, None, "found object, which has no entry"),
        (lambda it: [it["n"], it["n"]], None, "Return several outputs as a tuple"),
        (lambda it: it[IDS][:, :2], IDS, "is less than"),
        (lambda it: np.ones((2, 9)), IDS, "write Generated"),
        (lambda it: it["n"], IDS, "no axis"),
        (lambda it: it[IDS], "typo", "no array field"),
        (lambda it: it[IDS], "n", "a Pad or Concat rule"),
        (lambda it: it[IDS], {"logits": IDS}, "it is one array"),
        (lambda it: {"out": it[IDS]}, {"typo": IDS}, r"names \['typo'\], but the outputs are \['out'\]"),
        (lambda it: {"out": it[IDS]}, IDS, "like={'out': 'input_ids'}"),
        (lambda it: (it[IDS], it["n"]), IDS, r"like=\('input_ids', None\)"),
        (lambda it: (it[IDS], it["n"]), (IDS,), "1 entries for 2 outputs"),
        (lambda it: {"out": "text"}, {"out": IDS}, "it is str and no array"),
    ],
)
def test_outputs_that_do_not_fit(model, like, message):
    collator = ck.Collator({IDS: ck.Pad(mask=True)})
    for _ in range(3):  # the later batches meet a compiled view
        with pytest.raises(ck.CollateError, match=message) as caught:
            list(collator.map(model, documents([3, 3]), like=like))
        assert "samples [0, 1]" in caught.value.__notes__[0]


def test_an_output_is_never_left_with_its_padding_or_given_to_other_samples():
    with pytest.raises(ck.CollateError, match="mask=True or lengths=True"):
        list(ck.Collator({IDS: ck.Pad()}).map(lambda it: it[IDS], documents([2, 2]), like=IDS))
    for pack in ck.Pack(8), ck.Pack(8, rows=3):  # the second has as many rows as samples
        with pytest.raises(ck.CollateError, match="name that field in like="):
            list(pack.map(lambda it: it[IDS].sum(1), documents([2, 2, 2])))


@pytest.mark.parametrize(
    "options",
    [
        {"function": []},
        {"samples": "text"},
        {"max_rows": 0},
        {"budget": -1},
        {"budget": (4, 4)},
        {"size": 3},
        {"max_padding": 10},
        {"like": [IDS]},
        {"buffer": 0},
    ],
    ids=repr,
)
def test_arguments_are_checked_at_the_call(options):
    with pytest.raises(ck.CollateError):
        PADDED.map(**{"function": numbers, "samples": []} | options)


def test_a_bad_size_names_its_sample():
    found, error = until_error(PADDED.map(numbers, documents([1] * 5), size=lambda it: 2 - it["n"]))
    assert found == [0, 1, 2] and str(error).startswith("sample 3: its size is -1")


@pytest.mark.parametrize(
    ("collator", "first", "second"),
    [
        (ck.Collator({"x": ck.Pad(), "y": ck.Pad()}), {"x": [1] * 9, "y": [1]}, {"x": [1], "y": [1] * 9}),
        (ck.Collator({"x": ck.Pad(axis=(0, 1))}), {"x": np.ones((3, 4))}, {"x": np.ones((4, 3))}),
        (ck.Collator({"x": ck.Pad(nested=True)}), {"x": [[1] * 4]}, {"x": [[1]] * 4}),
        (ck.Collator({"x": ck.Pad()}), {"x": [1]}, {"x": []}),
        (ck.Seq2Seq(0), {IDS: [1] * 9, "labels": [1]}, {IDS: [1], "labels": [1] * 9}),
    ],
    ids=repr,
)
def test_the_cap_counts_the_padding_of_every_field_and_axis(collator, first, second):
    samples = [each | {"n": at} for at, each in enumerate([first, second] * 2)]
    assert batches_of(collator, samples, max_padding=0) == [[0, 2], [1, 3]]
    seen = []
    until_error(collator.map(lambda it: seen.append(it["n"].tolist()) or it["n"], [*samples, None], max_padding=0))
    assert seen == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    ("collator", "key", "samples"),
    [
        (ck.Collator({"x": ck.Pad(nested=True, flatten=True)}), "x", [{"x": [[1], [2]]}, {"x": []}]),
        (ck.Collator({"x": ck.Concat(offsets=True)}), "x", [{"x": [1, 2]}, {"x": []}]),
        (ck.CausalLM(0, rules={"x": ck.Media(9)}), "x", [{IDS: [9, 9], "x": [1, 2]}, {IDS: [1, 2]}]),
    ],
    ids=repr,
)
def test_an_output_for_each_element_is_not_taken_for_one_for_each_sample(collator, key, samples):
    with pytest.raises(ck.CollateError, match="has 2 rows, but the batch has 1 samples"):
        list(collator.map(lambda batch: batch[key], samples))


def test_images_of_packed_rows_stay_with_their_samples():
    recipe = ck.CausalLM(0, pack=4, rules={"x": ck.Media(9)})
    samples = [{IDS: [9] + [1] * (at % 3 + 1), "x": [at]} for at in range(40)]
    assert [int(each) for each in recipe.map(lambda batch: batch["x"], samples)] == list(range(40))
    calls = []
    list(recipe.map(lambda batch: calls.append(1) or batch[IDS], samples, like=IDS))
    assert len(calls) < 12  # with no output to cut by row, batches need not shrink


def test_memory_that_the_source_or_the_function_reuses():
    frame, out = np.zeros(1), np.zeros((2, 1))

    def frames():
        for at in range(4):
            frame[:] = at
            yield frame

    def model(batch):
        out[:] = batch
        return [{"x": row} for row in out]

    found = list(ck.Collator(edit=lambda sample, rng: sample.copy()).map(model, frames(), max_rows=2))
    assert [each["x"].item() for each in found] == [0, 1, 2, 3]
