"""One contract for the sampler and all streams, and then what is particular to each."""

import functools
import itertools
import json
import math
import re
import sys
import warnings
from collections import Counter, deque

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import collatekit as ck
from tests.calls import snapshot
from tests.examples import ROOT, python

BUDGET = 24


def documents(lengths):
    """A document's tokens are its number, from 1."""
    return [{"input_ids": [number] * length} for number, length in enumerate(lengths, 1)]


def size(sample):
    return len(sample["input_ids"])


def parity(sample):
    return "odd" if sample["input_ids"][0] % 2 else "even"


def rows_of(batch):
    return batch["input_ids"].tolist()


class Kind:
    """A way to batch: `make` gives a rank's iterator, and `tokens` the real ones in its batch."""

    def __init__(self, name, **options):
        self.name, self.options = name, options

    def __repr__(self):
        return f"{self.name}{self.options}"

    def make(self, samples, **place):
        options = dict(self.options)
        is_grouped = options.pop("grouped", False)
        if self.name == "sampler":
            samples = list(samples)
            groups = list(map(parity, samples)) if is_grouped else None
            return iter(ck.TokenBatchSampler(list(map(size, samples)), BUDGET, groups=groups, **options, **place))
        if self.name == "budget":
            collate, group = ck.Collator({"input_ids": ck.Pad()}), parity if is_grouped else None
            return ck.batch_by_budget(samples, size, BUDGET, collate=collate, group=group, **options, **place)
        if self.name == "pack":
            return ck.Pack(BUDGET // 2, rows=2, **self.options).stream(samples, **place)
        return ck.CausalLM(0, pack=BUDGET // 2, rows=2, shift=True, eos_id=9999, **self.options).stream(
            samples, **place
        )

    def tokens(self, batch, samples, lost_a_sample=False):
        if self.name == "sampler":
            batch = {"input_ids": ck.pad([samples[at]["input_ids"] for at in batch]).values}
        ids = batch["input_ids"]
        assert (np.count_nonzero(ids) if self.options.get("padded") is False else ids.size) <= BUDGET
        assert len(ids) <= self.options.get("max_rows", BUDGET)
        assert lost_a_sample or (ids == 0).mean() <= self.options.get("max_padding", 1) + 1e-9
        assert not self.options.get("grouped") or len(set((ids[:, 0] % 2).tolist())) == 1
        return ids[ids != 0].tolist()


STREAMS = [
    *[Kind("budget", padded=padded, buffer=buffer) for padded in (True, False) for buffer in (0, 7)],
    Kind("budget", buffer=20, seed=1, max_rows=4),
    Kind("budget", buffer=20, seed=1, padded=False),
    Kind("budget", buffer=0, max_padding=0.3),
    Kind("budget", buffer=20, seed=1, max_padding=0.2, grouped=True),
    Kind("budget", buffer=7, padded=False, grouped=True),
    Kind("budget", buffer=7, grouped=True),
    *[Kind(name, overflow="split") for name in ("pack", "causal")],
    *[Kind(name, strategy="wrap", align=2) for name in ("pack", "causal")],
]
SAMPLERS = [
    Kind("sampler"),
    Kind("sampler", grouped=True),
    Kind("sampler", max_padding=0.2),
    Kind("sampler", max_padding=0.3, grouped=True, shuffle=False),
]
kinds = pytest.mark.parametrize("kind", [*SAMPLERS, *STREAMS], ids=repr)
streams = pytest.mark.parametrize("kind", STREAMS, ids=repr)
LENGTHS = np.random.default_rng(0).integers(1, 15, 260).tolist()


class Counting:
    """A source with a state of its own."""

    def __init__(self, samples):
        self.samples, self.at, self.reads = samples, 0, 0

    def __iter__(self):
        while self.at < len(self.samples):
            self.at, self.reads = self.at + 1, self.reads + 1
            yield self.samples[self.at - 1]

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.at = state["at"]


def resumed(kind, samples, old, **place):
    new = kind.make(samples, **place)
    new.load_state_dict(json.loads(json.dumps(old.state_dict())))
    return new


def events(kind, stream, samples):
    """Each batch's tokens, or the sample of an error. A batch that loses a sample may pass a cap on its padding."""
    while True:
        try:
            yield kind.tokens(next(stream), samples, lost_a_sample=True)
        except ck.CollateError as error:
            yield error.sample
        except StopIteration:
            return


@kinds
def test_every_sample_comes_once_and_a_resume_is_the_unbroken_run(kind):
    @given(
        st.lists(st.integers(1, 14), min_size=1, max_size=25), st.integers(1, 4), st.integers(0, 6), st.integers(0, 3)
    )
    def contract(lengths, world, stop, again):
        samples, places = documents(lengths), [{"rank": rank, "world_size": world} for rank in range(world)]
        try:
            runs = [[kind.tokens(batch, samples) for batch in kind.make(samples, **place)] for place in places]
        except ck.CollateError as error:
            assert "too few" in str(error) and world > 1 and kind.name in ("budget", "sampler")
            assume(False)
        assert len(set(map(len, runs))) == 1
        assert Counter(itertools.chain(*itertools.chain(*runs))) == dict(enumerate(lengths, 1))
        stream, seen = kind.make(iter(samples), **places[-1]), []
        for steps in (stop, again, None, None):
            seen += [kind.tokens(batch, samples) for batch in itertools.islice(stream, steps)]
            stream = resumed(kind, samples, stream, **places[-1])
        assert seen == runs[-1]

    contract()


@streams
@pytest.mark.parametrize("source", [list, iter, Counting])
def test_bad_samples_cost_one_error_each_and_a_resume_may_come_anywhere(kind, source):
    samples, place = documents(LENGTHS), {"world_size": 2, "source_state": source is Counting}
    samples[0] = samples[150] = {"input_ids": [1, None]}
    samples[70], samples[200] = (
        {"input_ids": [71], "odd": 1},
        {"input_ids": [201] * 99 if kind.name == "budget" else []},
    )
    if kind.name == "causal":
        samples[70] = {"input_ids": [71], "prompt_length": 5}
    runs = []
    for rank in range(2):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "all samples of a batch were bad")
            runs.append(list(events(kind, kind.make(source(samples), rank=rank, **place), samples)))
            stream, seen = kind.make(source(samples), rank=rank, **place), []
            while found := list(itertools.islice(events(kind, stream, samples), 1)):
                seen += found
                if isinstance(found[0], int) or not len(seen) % 10:
                    stream = resumed(kind, source(samples), stream, rank=rank, **place)
        assert seen == runs[-1]
    errors = [[event for event in run if isinstance(event, int)] for run in runs]
    tokens = Counter(token for run in runs for event in run if isinstance(event, list) for token in event)
    alone = {70} if tokens[71] else set()  # a batch may have held no other sample
    assert set(errors[0] + errors[1]) == {0, 70, 150, 200} - alone and all(len(set(it)) == len(it) for it in errors)
    assert {number: count for number, count in tokens.items() if number != 71} == {
        at + 1: length for at, length in enumerate(LENGTHS) if at not in (0, 70, 150, 200)
    }
    assert kind.name == "budget" or len(runs[0]) - len(errors[0]) == len(runs[1]) - len(errors[1])


@streams
@pytest.mark.parametrize("goes_on", [False, True])
def test_an_interrupt_at_any_line_loses_at_most_the_batch_on_its_way(kind, goes_on):
    samples = documents(LENGTHS[:24])
    expected = [rows_of(batch) for batch in kind.make(samples)]
    for stop in range(1, 900, 13):
        stream, lines = kind.make(samples), itertools.count(1)
        seen = [rows_of(next(stream))]

        def trace(frame, event, _, stop=stop, lines=lines):
            if not re.search(r"\b(_planning|_streams)\b", frame.f_code.co_filename):
                return None
            if event == "line" and next(lines) == stop:
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            for batch in stream:
                seen.append(rows_of(batch))
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        rest = [rows_of(batch) for batch in (stream if goes_on else resumed(kind, samples, stream))]
        assert seen == expected[: len(seen)] and rest in (expected[len(seen) :], expected[len(seen) + 1 :])


@kinds
def test_a_new_process_resumes(kind):
    samples = documents(LENGTHS)
    stream = kind.make(samples, rank=1, world_size=2)
    list(itertools.islice(stream, 20))
    script = f"""
import json, sys
from tests.test_streams import *
kind, samples = Kind({kind.name!r}, **{kind.options}), documents(LENGTHS)
stream = kind.make(samples, rank=1, world_size=2)
stream.load_state_dict(json.loads(sys.argv[1]))
print([kind.tokens(batch, samples) for batch in stream])
"""
    found = python("-c", script, json.dumps(stream.state_dict()), cwd=ROOT)
    assert json.loads(found) == [kind.tokens(batch, samples) for batch in stream]


class Watched(list):
    reads = 0

    def __getitem__(self, at):
        self.reads += 1
        return super().__getitem__(at)

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))


@streams
@pytest.mark.parametrize("source", [Watched, Counting])
def test_resuming_reads_a_bounded_part_again(kind, source):
    samples, place = documents(LENGTHS * 5), {"source_state": source is Counting}
    stream, again = kind.make(source(samples), **place), source(samples)
    list(itertools.islice(stream, 300))
    assert stream.state_dict()["taken"] > 400
    new = resumed(kind, again, stream, **place)
    assert again.reads < 250 and rows_of(next(new)) == rows_of(next(stream))


@streams
def test_states_that_do_not_fit_are_refused(kind):
    samples = documents(LENGTHS)
    stream = kind.make(samples)
    list(itertools.islice(stream, 60))
    state = stream.state_dict()
    for source, place, change, message in [
        (samples, {"world_size": 2}, {}, "world_size=1"),
        (samples[:50], {}, {}, "the source ends before"),
        (iter(samples[:50]), {}, {}, "the source ends before"),
        (samples[::-1], {}, {}, "not those that the stream had taken"),
        *[(samples, {}, {key: "x"}, "damaged") for key in state.keys() - {"kind"}],
    ]:
        with pytest.raises(ck.CollateError, match=message):
            kind.make(source, **place).load_state_dict(state | change)
    with pytest.raises(ck.CollateError, match="has neither"):
        kind.make(samples, source_state=True)


@pytest.mark.parametrize("recipe", [ck.Pack(4, rows=2), ck.CausalLM(0, pack=4, rows=2, cu_seq_lens=True)])
def test_a_rank_with_no_rows_gets_an_empty_batch(lib, recipe):
    samples = [{"input_ids": lib([1, 2]), "n": lib(5)}]
    (full,), (empty,) = (recipe.stream(samples, rank=rank, world_size=2) for rank in range(2))
    assert full.keys() == empty.keys() and lib.dtype_of(empty["input_ids"]) == lib.dtype_of(full["input_ids"])
    assert lib.plain([empty["segment_ids"], empty["n"]]) == [[[0] * 4] * 2, []]


def test_a_causal_stream_edits_as_its_recipe_does():
    samples = [
        {"input_ids": [1, 2, 3, 4, 5], "seq_lengths": [3, 2], "assistant_masks": [0, 1, 1, 0, 1]},
        {"input_ids": [0, 6, 7], "attention_mask": [0, 1, 1], "assistant_masks": [0, 0, 1]},
        {"input_ids": list(range(10, 30)), "assistant_masks": [1] * 20},
    ]
    options = {"pack": 8, "strategy": "wrap", "align": 2, "eos_id": 99, "max_length": 13, "truncate": "left"}
    batches, whole = list(ck.CausalLM(0, rows=1, **options).stream(samples)), ck.CausalLM(0, **options)(samples)
    for key in ("input_ids", "labels", "position_ids", "segment_ids"):
        assert [batch[key][0].tolist() for batch in batches] == whole[key].tolist()
    with pytest.raises(ck.CollateError, match="Add pack="):
        ck.CausalLM(0).stream(samples)


def test_the_sample_that_differs_from_the_first_is_the_bad_one():
    samples = [
        {"input_ids": [1, 1], "n": 1},
        {"input_ids": [2, 2], "n": 2},
        {"input_ids": [3]},
        {"input_ids": [4], "n": 4},
    ]
    kind = Kind("pack")
    assert list(events(kind, ck.Pack(2, rows=1).stream(samples), samples)) == [[1, 1], [2, 2], 2, [4]]


@pytest.mark.parametrize("padded", [True, False])
def test_budgets_of_several_parts_are_kept_and_used(padded):
    graphs = np.random.default_rng(0).integers(1, (30, 90), (3000, 2))
    batches = list(ck.batch_by_budget(graphs, tuple, (500, 1500), collate=np.array, padded=padded, buffer=500))
    costs = np.array([len(batch) * batch.max(0) if padded else batch.sum(0) for batch in batches]) / (500, 1500)
    assert costs.max() <= 1 and costs.max(1).mean() > 0.9 and sum(map(len, batches)) == 3000


@pytest.mark.parametrize("padded", [True, False])
def test_order_seeds_and_endless_sources(padded):
    def run(source, count=None, **options):
        return list(itertools.islice(ck.batch_by_budget(source, float, 40, padded=padded, **options), count))

    assert list(itertools.chain(*run(LENGTHS, buffer=0))) == LENGTHS
    in_turn = zip(*[run(LENGTHS, buffer=0, rank=rank, world_size=3) for rank in range(3)], strict=True)
    assert list(itertools.chain(*itertools.chain(*in_turn))) == LENGTHS
    assert run(LENGTHS, seed=1) == run(LENGTHS, seed=1) != run(LENGTHS, seed=2)
    assert [39] in run(itertools.chain([39], itertools.repeat(2)), 50, buffer=100, seed=0)
    assert len(run(itertools.repeat(0), 1)[0]) == 2**16


@pytest.mark.parametrize("bad", [-1, math.nan, math.inf, 11, None, "3", (1, 2), np.ones(2)])
def test_a_bad_size_names_its_sample(bad):
    stream = ck.batch_by_budget([np.float32(2), bad, 3], lambda sample: sample, 10)
    with pytest.raises(ck.CollateError, match="sample 1: its size is"):
        next(stream)
    assert list(stream) == [[2, 3]]


def test_too_few_samples_for_the_ranks():
    with pytest.raises(ck.CollateError, match="2 samples, from this one on, are too few"):
        next(ck.batch_by_budget([1, 1], int, 10, world_size=3))


def test_stream_states_of_format_2_resume():
    saved = json.loads((ROOT / "tests" / "fixtures" / "format2_streams.json").read_text())
    for name, options, state, rest in saved["streams"]:
        stream = Kind(name, **options).make(documents(saved["lengths"]), rank=1, world_size=2)
        stream.load_state_dict(state)
        assert list(map(rows_of, stream)) == rest


def test_every_bad_samples_error_names_it():
    samples = [{"input_ids": [1, 2]}] * 5 + [{"text": "a"}] + [{"input_ids": [3]}] * 5
    with pytest.raises(ck.CollateError, match=r"^sample 5, field \['input_ids'\]"):
        list(ck.Pack(4, rows=1).stream(samples))
    for size, collate in (lambda it: len(it["input_ids"]), list), (len, lambda all: [it["input_ids"] for it in all]):
        with pytest.raises(KeyError, match="goes on without sample 5"):
            list(ck.batch_by_budget(samples, size, 4, collate=collate))
    samples[5] = {"input_ids": [1, 2], "z": 1}
    with pytest.raises(ck.CollateError, match=r"^sample 5.*\(sample 0\).*but sample 5 has it"):
        list(ck.batch_by_budget(samples, lambda sample: 1, 4, collate=ck.Collator(default=ck.Pad())))


def test_a_batch_that_fails_as_a_whole_says_so_and_is_kept():
    samples, collator = [{"id": number} for number in range(20)], ck.Collator(rows=8)
    stream = ck.batch_by_budget(samples, len, 16, collate=collator)
    for _ in range(2):
        with pytest.raises(ck.CollateError, match=r"try this batch again.*max_rows=") as caught:
            next(stream)
        assert caught.value.sample is None
    assert len(list(ck.batch_by_budget(samples, len, 16, collate=collator, max_rows=8))) == 3


class Wrapping:
    """A map-style dataset that never raises IndexError. Reading a sample in `failing` raises once."""

    def __init__(self, samples, failing=()):
        self.samples, self.failing = samples, set(failing)

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, at):
        if at in self.failing:
            self.failing.remove(at)
            raise OSError("try again")
        return self.samples[at % len(self.samples)]


def despite_read_errors(stream):
    while True:
        try:
            yield rows_of(next(stream))
        except OSError:
            continue
        except StopIteration:
            return


@streams
@pytest.mark.parametrize("stop", [0, 50])
def test_a_map_style_dataset_is_read_to_its_length_and_again_after_an_error(kind, stop):
    samples = documents(LENGTHS * 2)
    expected = list(map(rows_of, kind.make(samples)))
    stream = kind.make(Wrapping(samples, [3, 64]))
    seen = list(itertools.islice(despite_read_errors(stream), stop))
    stream = resumed(kind, Wrapping(samples, [400, 448, 519]), stream) if stop else stream
    assert seen + list(itertools.islice(despite_read_errors(stream), len(expected))) == expected


def test_a_collator_reads_a_map_style_dataset_to_its_length():
    assert ck.collate(Wrapping([1, 2])).tolist() == [1, 2]


def test_a_source_that_ends_early_says_so():
    class Short(Wrapping):
        def __getitem__(self, at):
            return self.samples[:1][at]

    def failing():
        yield 1
        raise OSError

    with pytest.warns(ck.CollateWarning, match="length is 2, but it raised IndexError"):
        assert list(ck.batch_by_budget(Short([1, 2]), int, 9)) == [[1]]
    stream = ck.batch_by_budget(failing(), int, 9)
    with pytest.raises(OSError):
        next(stream)
    with pytest.warns(ck.CollateWarning, match="ended when it raised"):
        assert list(stream) == [[1]]


def test_a_stream_whose_state_failed_to_load_refuses_to_go_on():
    kind, samples = STREAMS[0], documents(LENGTHS)
    stream, new = kind.make(samples), kind.make(Wrapping(samples, [5]))
    list(itertools.islice(stream, 9))
    with pytest.raises(OSError):
        new.load_state_dict(stream.state_dict())
    with pytest.raises(ck.CollateError, match="into a new stream"):
        next(new)


def masked():
    return ck.MaskedLM(0, 1, 300, special_ids=[], probability=0.9, seed=1)


RANDOM = {
    "recipe": masked,
    "partial": lambda: functools.partial(masked()),
    "rule": lambda: ck.Collator({"input_ids": masked()}),
}


@pytest.mark.parametrize("name", RANDOM)
def test_a_seeded_recipe_resumes_with_the_draws_of_the_unbroken_run(name):
    def make():
        return ck.batch_by_budget(documents(LENGTHS), lambda each: size(each) + 1, 99, collate=RANDOM[name]())

    expected, stream = list(map(snapshot, make())), make()
    list(itertools.islice(stream, 4))
    new = make()
    new.load_state_dict(json.loads(json.dumps(stream.state_dict())))
    assert list(map(snapshot, new)) == expected[4:]
    with pytest.warns(ck.CollateWarning, match="draws of 1 seeded recipes"):
        ck.batch_by_budget(documents(LENGTHS), lambda each: size(each) + 1, 99).load_state_dict(stream.state_dict())


class WithEpoch(list):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch


def format_3_stream():
    source = WithEpoch(documents(LENGTHS[:40]))
    source.set_epoch(2)
    return ck.batch_by_budget(source, size, 60, collate=masked())


def test_a_stream_state_of_format_3_resumes():
    saved, stream = json.loads((ROOT / "tests" / "fixtures" / "format3.json").read_text()), format_3_stream()
    stream.load_state_dict(saved["state"])
    assert saved["state"]["format"] == 3
    assert list(map(rows_of, stream)) == saved["rest"]


@streams
def test_a_source_in_another_epoch_warns(kind):
    source = WithEpoch(documents(LENGTHS))
    source.set_epoch(1)
    stream = kind.make(source)
    next(stream)
    assert rows_of(next(resumed(kind, source, stream))) == rows_of(next(stream))
    with pytest.warns(ck.CollateWarning, match=r"set_epoch\(1\)"):
        resumed(kind, WithEpoch(source), stream)


def test_only_the_newest_iterator_follows_set_epoch_and_only_before_its_first_batch():
    def epoch(number):
        other = ck.TokenBatchSampler(LENGTHS, BUDGET)
        other.set_epoch(number)
        return list(other)

    sampler = ck.TokenBatchSampler(LENGTHS, BUDGET)
    older, newest = iter(sampler), iter(sampler)
    sampler.set_epoch(1)
    first = next(newest)
    assert sampler.state_dict()["epoch"] == 1
    sampler.set_epoch(2)
    assert [first, *newest] == epoch(1)
    assert list(older) == epoch(0)
    assert list(sampler) == epoch(2)


@pytest.mark.filterwarnings("ignore:this batch has no label")
@pytest.mark.parametrize(
    "edits",
    [{}, {"eos_id": 999}, {"eos_id": 999, "shift": True}, {"shift": True, "align": 2}]
    + [{"max_length": 41, "truncate": end} for end in ("left", "right")],
    ids=str,
)
@pytest.mark.parametrize("scoring", ["prompt_length", "completion_mask", "labels", "attention_mask"])
def test_a_long_document_is_streamed_as_it_is_collated(edits, scoring):
    def sample(length):
        flags = [int(at > 9) for at in range(length)]
        values = {"prompt_length": length // 2, "labels": list(range(length, 0, -1))}
        return {"input_ids": deque(range(1, length + 1)), "w": np.arange(length), scoring: values.get(scoring, flags)}

    samples = [sample(length) for length in (60, 13, 47, 40)]
    options = {"pack": 4, "strategy": "wrap", "rules": {"w": ck.Pad(-1, like="input_ids")}, **edits}
    batches, whole = list(ck.CausalLM(0, rows=1, **options).stream(samples)), ck.CausalLM(0, **options)(samples)
    for key in ("input_ids", "labels", "position_ids", "w"):
        assert [batch[key][0].tolist() for batch in batches] == whole[key].tolist()


def test_a_long_document_is_not_read_whole_for_each_batch():
    class Tokens(list):
        whole_reads = 0

        def __iter__(self):
            self.whole_reads += 1
            return super().__iter__()

    tokens = Tokens(range(1, 1000))
    assert len(list(ck.CausalLM(0, pack=8, rows=1, strategy="wrap", eos_id=0).stream([{"input_ids": tokens}]))) == 125
    assert 0 < tokens.whole_reads < 10
