"""The user's code in a collator: edit, rename, then, and subclasses."""

import collections
import copy
import dataclasses
import json
import pickle
import types
from functools import partial

import numpy as np
import pytest

import collatekit as ck
from tests import user_code
from tests.calls import outcome, until_compiled
from tests.examples import ROOT
from tests.user_code import add_draw, append_draws

ROWS = [[5, 6, 7], [8], [9, 10]]
TOKENS = [{"input_ids": row} for row in ROWS]
PAIRS = [{"chosen_ids": row, "rejected_ids": [4, *row]} for row in ROWS]
MAKERS = {
    "Collator": (partial(ck.Collator, {"input_ids": ck.Pad(mask=True)}), TOKENS),
    "Concat": (partial(ck.Collator, {"input_ids": ck.Concat(lengths=True)}), TOKENS),
    "CausalLM": (partial(ck.CausalLM, 0, side="left"), TOKENS),
    "flattened": (partial(ck.CausalLM, 0, flatten=True), TOKENS),
    "packed": (partial(ck.CausalLM, 0, pack=4), TOKENS),
    "MaskedLM": (partial(ck.MaskedLM, 0, 1, 99, special_ids=[], probability=1), TOKENS),
    "Seq2Seq": (partial(ck.Seq2Seq, 0), [each | {"labels": [3]} for each in TOKENS]),
    "Preference": (partial(ck.Preference, 0), PAIRS),
    "Pack": (partial(ck.Pack, 4), TOKENS),
}
each_collator = pytest.mark.parametrize(("make", "samples"), MAKERS.values(), ids=MAKERS)


def same(one, other):
    return outcome(lambda: one) == outcome(lambda: other)


def as_inputs(batch):
    return {"inputs" if key == "input_ids" else key: value for key, value in batch.items()}


def draws(collator, **options):
    return collator([{}] * 4, **options)["draw"].tolist()


@each_collator
def test_an_edit_gives_the_batch_of_the_edited_samples(lib, make, samples):
    def edit(sample, rng):
        return {key: lib([token + 20 for token in row]) for key, row in sample.items()}

    collator, expected = make(edit=edit), make()([edit(each, None) for each in samples], seed=1)
    for _ in until_compiled():
        assert same(collator(samples, seed=1), expected)
    assert same(collator.unbatch(expected), make().unbatch(expected))


@each_collator
def test_an_edit_gets_a_tables_rows(make, samples):
    columns = {key: [each[key] for each in samples] for key in samples[0]}
    batch = make(edit=lambda sample, rng: sample | {"size": len(sample)}).from_columns(columns)
    assert set(batch["size"].tolist()) == {len(columns)}


@each_collator
def test_the_operations_take_a_renamed_batch(lib, make, samples):
    plain, collator = make(**lib.options), make(rename={"input_ids": "inputs"}, **lib.options)
    for _ in until_compiled():
        expected, batch = plain(samples, seed=0), collator(samples, seed=0)
        assert same(batch, as_inputs(expected))
        expected, batch = expected | {"out": expected["input_ids"]}, batch | {"out": batch["inputs"]}
        like, new_like = {"like": {"out": "input_ids"}}, {"like": {"out": ck.Like("inputs")}}
        assert same(collator.unbatch(batch, **new_like), plain.unbatch(expected, **like))
        assert same(collator.take(batch, [1], **new_like), as_inputs(plain.take(expected, [1], **like)))
        parts = collator.split(batch, 2, trim=True, **new_like)
        expected_parts = plain.split(expected, 2, trim=True, **like)
        assert same(parts, list(map(as_inputs, expected_parts)))
        assert same(collator.join(parts, **new_like), as_inputs(plain.join(expected_parts, **like)))


def test_rename_swaps_keys_and_serves_added_ones():
    collator = ck.Collator({"a": ck.Pad(mask=True)}, rename={"a": "b", "b": "a", "a_mask": "m"})
    batch = collator([collections.OrderedDict(a=[1, 2], b=5), collections.OrderedDict(a=[3], b=6)])
    assert type(batch) is collections.OrderedDict
    assert list(batch) == ["b", "m", "a"]
    assert collator.unbatch(batch)[1]["a"].tolist() == [3]
    assert same(collator.join(collator.split(batch, groups=[[1], [0]]), groups=[[1], [0]]), batch)
    assert "25.0%" in repr(ck.describe(batch, collator))


def test_a_renaming_collator_is_a_fields_rule():
    collator = ck.Collator({"graph": ck.Collator({"x": ck.Concat(lengths=True)}, rename={"x": "nodes"})})
    batch = collator([{"graph": {"x": [1, 2]}}, {"graph": {"x": [3]}}])
    assert collator.take(batch, [1])["graph"]["nodes"].tolist() == [3]
    assert collator.unbatch(batch)[0]["graph"]["x"].tolist() == [1, 2]


def test_and_so_is_one_that_pads():
    collator = ck.Collator({"text": ck.Collator({"x": ck.Pad(mask=True)}, rename={"x": "ids"})})
    batch = collator([{"text": {"x": [1, 2]}}, {"text": {"x": [3]}}])
    assert collator.take(batch, [1])["text"]["ids"].tolist() == [[3, 0]]
    assert collator.unbatch(batch)[1]["text"]["x"].tolist() == [3]


def test_an_absent_media_field_needs_no_renaming():
    names = {"pixel_values": "images", "pixel_values_lengths": "counts"}
    recipe = ck.CausalLM(0, rules={"pixel_values": ck.Media()}, rename=names)
    assert list(recipe(TOKENS)) == ["input_ids", "attention_mask", "labels"]
    assert recipe([{"input_ids": [1, 2], "pixel_values": np.ones((1, 2))}])["counts"].tolist() == [1]


XY = [{"x": 1, "y": 2}]
RENAMING = ck.Collator(rename={"x": "z"})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ck.Collator(rename={"x": "z", "y": "z"}), "both 'x' and 'y' the name 'z'"),
        (lambda: ck.Collator(rename=["x"]), "rename must map"),
        (lambda: ck.Collator(rename={"x": "y"})(XY), r"field \['y'\]: rename would give 'x' this key"),
        (lambda: ck.Collator(rename={"w": "z"})(XY), r"names 'w', but the batch's keys are \['x', 'y'\]"),
        (lambda: ck.Collator(rename={0: 1})([(1, 2)]), "needs a batch that is a mapping"),
        (lambda: RENAMING.unbatch(RENAMING(XY) | {"x": np.ones(1)}), "have that field as 'z'"),
        (lambda: RENAMING.unbatch(RENAMING(XY), like={"y": "x"}), "has that field as 'z'"),
        (lambda: ck.Collator(edit="add"), "edit must be a function"),
        (lambda: ck.Collator(edit=lambda sample, rng: None)(XY), "sample 0: edit returned None"),
        (lambda: ck.Collator(edit=lambda sample, rng: sample or [1])([*XY, {}]), "sample 1"),
        (lambda: ck.Collator()(XY, seed=-1), "seed must be"),
        (lambda: ck.Collator().then(None), "then takes a function"),
        (lambda: ck.Pack(4, rows=1).stream(ROWS, epoch=-1), "epoch must be"),
        (ck.BaseCollator, "only the type"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ck.CollateError, match=message):
        call()


class Lookup(collections.abc.Mapping):
    def __init__(self, **values):
        self.stored = values

    def __getitem__(self, key):
        return self.stored[key]

    def __iter__(self):
        return iter(self.stored)

    def __len__(self):
        return len(self.stored)


@pytest.mark.parametrize(
    "sample",
    [{"x": 1}, collections.OrderedDict(x=1), collections.UserDict(x=1), types.MappingProxyType({"x": 1}), Lookup(x=1)],
    ids=lambda sample: type(sample).__name__,
)
def test_an_edit_may_set_keys_and_leaves_the_sample_as_it_was(sample):
    assert list(ck.Collator(edit=add_draw)([sample])) == ["x", "draw"]
    assert list(sample) == ["x"]


def test_an_edit_may_skip_a_sample_and_errors_keep_the_numbers():
    collator = ck.Collator(edit=lambda sample, rng: sample or None, skip_none=True)
    assert collator([None, 0, 1, 2]).tolist() == [1, 2]
    with pytest.raises(ck.CollateError, match="sample 3"):
        collator([None, 0, [1], [1, 2]])


def test_an_edits_exception_passes_with_a_note():
    with pytest.raises(ZeroDivisionError) as caught:
        ck.Collator(edit=lambda sample, rng: 1 / sample)([1, 2, 0])
    assert caught.value.__notes__ == ["Raised by edit(sample, rng) for sample 2."]


def test_draws_differ_and_a_seed_repeats_them():
    def run(**options):
        collator = ck.Collator(edit=add_draw, **options)
        return draws(collator) + draws(collator)

    assert run(seed=1) == run(seed=1)
    assert len({*run(seed=1), *run(seed=2), *run(seed=1, rank=1), *run(), *run()}) == 40


def test_a_call_with_a_seed_is_pure():
    used, fresh = ck.Collator(edit=add_draw, seed=1), ck.Collator(edit=add_draw, seed=1)
    assert draws(used, seed=5) == draws(ck.Collator(edit=add_draw, seed=9), seed=5)
    assert draws(used) == draws(fresh)


def test_masked_lm_keeps_its_masks_and_shares_its_seed():
    make = partial(ck.MaskedLM, 0, 1, 99, special_ids=[], probability=0.5, seed=3)
    plain, edited, again = make(), make(edit=add_draw), make(edit=add_draw)
    samples = [{"input_ids": list(range(2, 60))}]
    for _ in until_compiled():
        batch = edited(samples)
        assert batch["labels"].tolist() == plain(samples)["labels"].tolist()
        assert batch["draw"] == again(samples)["draw"]
    assert make(edit=add_draw)(samples)["draw"] != make(edit=add_draw, rank=1)(samples)["draw"]


@pytest.mark.parametrize("mix", [ck.MixUp, ck.CutMix])
def test_mixing_passes_a_calls_seed_on(mix):
    collator = ck.Collator({"x": ck.Pad(mask=True)}, edit=add_draw, rename={"x": "image"})
    mixer = mix(1, keys=("image", "y"), collator=collator).then(lambda batch: batch["draw"].tolist())
    samples = [{"x": np.ones((2, 2)), "y": 0}] * 2
    assert mixer(samples, seed=1) == mixer(samples, seed=1)
    assert mixer(samples) != mixer(samples)


def test_check_edits_each_sample_once_and_renames():
    seen = []

    def edit(sample, rng):
        seen.append(sample["input_ids"][0])
        return append_draws(sample, rng)

    recipe = ck.CausalLM(0, edit=edit, rename={"input_ids": "ids"})
    samples = [{"input_ids": [1] * 9}, {"input_ids": [2]}]
    assert ck.check(recipe, lambda batch: {"out": batch["ids"] * 2}, samples, like={"out": "ids"}) == 0
    assert seen == [1, 2]


def test_then_chains_and_takes_tables_and_seeds():
    counted = ck.Collator(edit=add_draw).then(user_code.as_pair).then(lambda pair: pair[0].tolist())
    assert counted([{}] * 4, seed=2) == draws(ck.Collator(edit=add_draw), seed=2)
    assert len(counted.from_columns({"x": [1, 2, 3]})) == 3
    assert not hasattr(counted, "stream")
    assert not hasattr(counted, "unbatch")


def stored():
    collator = ck.Collator({"x": ck.Pad()}, edit=add_draw, seed=1, rank=2, rename={"x": "z"})
    recipe = ck.MaskedLM(0, 1, 99, special_ids=[], seed=3, edit=add_draw)
    return [collator, recipe, collator.then(user_code.as_pair), ck.MixUp(1).then(len), user_code.Scaled(scale=3)]


def test_own_code_prints_compares_and_survives_replace():
    collator = stored()[0]
    assert repr(collator) == f"Collator({{'x': Pad()}}, seed=1, rank=2, edit={add_draw!r}, rename={{'x': 'z'}})"
    assert collator != ck.Collator({"x": ck.Pad()})
    assert ck.Collator(edit=None, rank=0) == ck.Collator()
    assert list(dataclasses.replace(collator, rows=2)([{"x": [1]}])) == ["z", "draw", "row_mask"]
    assert list(dataclasses.replace(collator, rename=None)([{"x": [1]}])) == ["x", "draw"]


def test_a_pickle_goes_on_from_the_draws_that_were_made():
    collator = ck.Collator(edit=add_draw, seed=1)
    draws(collator)
    copies = [pickle.loads(pickle.dumps(collator)), copy.deepcopy(collator)]
    assert [draws(each) for each in copies] == [draws(collator)] * 2


@pytest.mark.parametrize("options", [{}, {"edit": append_draws}, {"rename": {"labels": "y"}}])
@pytest.mark.parametrize(
    "use", [lambda recipe, *given: list(recipe.map(*given, max_rows=1)), ck.check], ids=["map", "check"]
)
def test_a_pickle_counts_the_masks_that_map_and_check_drew(use, options):
    recipe = ck.MaskedLM(0, 1, 2000, special_ids=[], probability=0.9, seed=3, **options)
    samples = [{"input_ids": list(range(5, stop))} for stop in (20, 40)]
    use(recipe, lambda batch: batch["input_ids"][:, 0], samples)
    restored = pickle.loads(pickle.dumps(recipe))
    assert restored(samples)["input_ids"].tolist() == recipe(samples)["input_ids"].tolist()


def test_pickles_of_format_2_open():
    data = (ROOT / "tests" / "fixtures" / "format2.pickle").read_bytes()
    found = pickle.loads(data)
    assert found == stored()
    assert same(found[0]([{"x": [1]}]), stored()[0]([{"x": [1]}]))
    assert found[-1].scale == 3
    assert b"collatekit._" not in data + pickle.dumps(stored())


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_subclass_keeps_its_own_names_and_attributes(clone):
    scaled = clone(user_code.Scaled(scale=3))
    assert scaled([{"x": 2}])["x"].tolist() == [6]
    assert (scaled.seed, scaled.rank, scaled.then()) == ("mine", "high", "mine")
    assert scaled == user_code.Scaled(scale=4)
    assert repr(scaled) == "Scaled()"
    with_fields = clone(user_code.WithFields(None, "other"))
    assert repr(with_fields) == "WithFields(seed='other')"
    assert with_fields([1]).tolist() == [1]
    assert clone(user_code.SelfEditing(5))([1]).tolist() == [6]
    assert "shifted" in repr(user_code.SelfEditing())


def test_an_attribute_that_does_not_pickle_is_warned_of():
    scaled = user_code.Scaled(scale=3)
    scaled.hook = lambda: None
    with pytest.warns(ck.CollateWarning, match=r"\['hook'\] do not pickle"):
        assert pickle.loads(pickle.dumps(scaled)).scale == 3


def test_a_stream_warns_that_it_skips_a_subclasss_call():
    class Logged(ck.Pack):
        def __call__(self, samples):
            return super().__call__(samples)

    with pytest.warns(ck.CollateWarning, match=r"does not call Logged.__call__.*edit="):
        Logged(4, rows=1).stream(ROWS)


DOCUMENTS = [{"input_ids": [number + 1] * (1 + number % 5)} for number in range(200)]
each_stream = pytest.mark.parametrize(
    "make",
    [partial(ck.Pack, 16, rows=2), partial(ck.CausalLM, 0, pack=16, rows=2, strategy="wrap")],
    ids=["Pack", "CausalLM"],
)


def tokens_of(stream):
    return [batch["input_ids"].tolist() for batch in stream]


@each_stream
def test_a_streams_draws_depend_on_the_seed_the_epoch_and_the_number_alone(make):
    def edits(recipe_options, **options):
        found = {}

        def edit(sample, rng):
            number = sample["input_ids"][0]
            found[number] = append_draws(sample, rng)
            return found[number]

        return tokens_of(make(edit=edit, **recipe_options).stream(DOCUMENTS, **options)), list(found.values())

    batches, samples = edits({})
    assert batches == tokens_of(make().stream(samples))
    assert len({tuple(sample["input_ids"][-1:]) for sample in samples}) > 150
    assert edits({"seed": 0, "rank": 1}, rank=1, world_size=2)[1] == samples
    assert edits({"seed": 1})[1] != samples
    assert edits({}, epoch=1)[1] != samples


@each_stream
@pytest.mark.parametrize("source", [list, iter])
def test_an_edited_stream_resumes_exactly(make, source):
    def edit(sample, rng):
        if sample["input_ids"][0] % 50 == 0:
            raise LookupError
        return append_draws(sample, rng)

    def rest(stream, states=None):
        found = []
        while True:
            try:
                found.append(next(stream)["input_ids"].tolist())
            except LookupError as error:
                found.append(error.__notes__[-1])
            except StopIteration:
                return found
            if states is not None:
                states.append(json.dumps(stream.state_dict()))

    recipe, states = make(edit=edit, seed=4), []
    whole = rest(recipe.stream(source(DOCUMENTS), epoch=3), states)
    assert "The stream goes on without sample 49." in whole
    for at, state in enumerate(states):
        stream = recipe.stream(source(DOCUMENTS), epoch=3)
        stream.load_state_dict(json.loads(state))
        assert rest(stream) == whole[at + 1 :]
    with pytest.raises(ck.CollateError, match="with epoch=3, but now it is 0"):
        recipe.stream(DOCUMENTS).load_state_dict(json.loads(states[0]))


@each_stream
def test_an_interrupt_in_a_streams_edit_loses_nothing_and_edits_nothing_twice(make):
    interrupts = {7, 90}

    def edit(sample, rng):
        if sample["input_ids"][0] in interrupts:
            interrupts.remove(sample["input_ids"][0])
            raise KeyboardInterrupt
        return append_draws(sample, rng)

    stream, found = make(edit=edit).stream(iter(DOCUMENTS)), []
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            found.extend(batch["input_ids"].tolist() for batch in stream)
    assert found + tokens_of(stream) == tokens_of(make(edit=append_draws).stream(DOCUMENTS))


@each_stream
def test_a_stream_renames_and_runs_then_on_empty_batches_too(make):
    failures = [ArithmeticError()]

    def count(batch):
        if failures:
            raise failures.pop()
        return int((batch["ids"] > 0).sum())

    counted = make(rename={"input_ids": "ids"}).then(count)
    first, last = (counted.stream(ROWS, rank=rank, world_size=2) for rank in (0, 1))
    with pytest.raises(ArithmeticError):
        next(first)
    assert (list(first), list(last)) == ([6], [0])
    assert first.state_dict()["taken"] == 3


def test_a_budget_stream_resumes_its_collators_draws():
    def start():
        collate = ck.Collator(edit=add_draw, seed=1).then(lambda batch: batch["draw"].tolist())
        return ck.batch_by_budget([{}] * 20, lambda sample: 1, 4, collate=collate)

    stream, resumed = start(), start()
    next(stream)
    resumed.load_state_dict(stream.state_dict())
    assert list(resumed) == list(stream)
