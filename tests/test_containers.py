"""`register`, `Custom`, and other rules for a user's own types. `tests/with_types` has other libraries' types."""

import dataclasses
import pickle
import types

import numpy as np
import pytest

import collatekit as ck
from tests.calls import until_compiled
from tests.examples import python


def new_class():
    class Clip:
        def __init__(self, wave, rate):
            self.wave, self.rate = wave, rate

    return Clip


def test_a_class_with_functions_and_a_static_field(lib):
    clip, collator = new_class(), ck.Collator(default=ck.Pad(mask=True))
    samples = [{"clip": clip(lib([1] * size), 16000), "n": lib(size)} for size in (2, 1)]
    for _ in until_compiled():
        assert collator(samples)["clip"] == [each["clip"] for each in samples]
    assert ck.register(clip, vars, lambda fields: clip(**fields), static=["rate"]) is clip
    for _ in until_compiled():
        batch = collator(samples)
        assert (lib.plain(batch["clip"].wave.values), batch["clip"].rate) == ([[1, 1], [1, 0]], 16000)
    joined = collator.join(collator.split(batch, 2, trim=True))
    assert [lib.plain(vars(each["clip"])) for each in collator.unbatch(joined)] == [
        {"wave": [1] * size, "rate": 16000} for size in (2, 1)
    ]
    assert ".wave.values" in repr(ck.describe(batch, collator)) and "rate" not in ck.suggest(samples)
    samples[1]["clip"].rate = 8000
    with pytest.raises(ck.CollateError, match=r"sample 1, field \['clip'\].rate: found 8000, but sample 0 has 16000"):
        collator(samples)
    with pytest.raises(ck.CollateError, match=r"\.rate: batch 1 has 8000"):
        collator.join([batch, collator(samples[1:])])
    assert ck.collate([clip([1], 1)], {"wave": ck.Drop()}).wave is None


def test_static_arrays_and_dataclasses():
    @dataclasses.dataclass
    class Frame:
        x: object
        grid: object

    collator = ck.Collator()
    samples = [Frame(at, {"cells": np.array([1.0, np.nan])}) for at in range(3)]
    assert [collator(samples).grid["cells"].shape for _ in range(3)] == [(3, 2)] * 3
    ck.register(Frame, static=["grid"])
    for _ in until_compiled():
        assert collator(samples).grid["cells"].shape == (2,)
    assert ck.move(collator(samples), float_dtype="float32").grid["cells"].dtype == np.float64


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cls": dict}, "not built into Python"),
        ({"cls": np.ndarray}, "class of containers"),
        ({"cls": new_class()}, "Pass open= and build="),
        ({"cls": new_class(), "open": vars}, "both be functions"),
        ({"cls": dataclasses.make_dataclass("A", ["a"]), "static": "a"}, "must be a list"),
        ({"cls": dataclasses.make_dataclass("A", ["a"]), "static": ["b"]}, r"static names \['b'\]"),
    ],
)
def test_bad_registrations(arguments, message):
    with pytest.raises(ck.CollateError, match=message):
        ck.register(**arguments)


class Record:
    def __init__(self, fields):
        self.fields = fields

    def to_dict(self):
        return self.fields

    @classmethod
    def from_dict(cls, fields):
        return cls(fields)


def test_objects_open_when_their_rule_is_a_dict(lib):
    spaces = [types.SimpleNamespace(x=lib([1] * size), y=size) for size in (2, 1)]
    assert ck.collate(spaces) == spaces
    assert lib.plain(ck.collate(spaces[:1], {}).y) == [2]
    by_type = ck.Collator(types={types.SimpleNamespace: {"x": ck.Pad(mask=True)}})
    batch = by_type([{"deep": (each,)} for each in spaces])
    assert lib.plain(vars(by_type.unbatch(batch)[1]["deep"][0])) == {"x": [1], "y": 1}
    assert pickle.loads(pickle.dumps(by_type)) == by_type

    collator = ck.Collator({"x": ck.Pad(mask=True)}, rows=3)
    for _ in until_compiled():
        batch = collator([Record(vars(each)) for each in spaces])
        assert list(batch.fields) == ["x", "x_mask", "y", "row_mask"]
    assert [lib.plain(it.fields) for it in collator.unbatch(batch)] == [lib.plain(vars(it)) for it in spaces]
    assert lib.plain(eval(ck.suggest(spaces))(spaces).x.lengths) == [2, 1]
    assert lib.plain(eval(ck.suggest(spaces[:1]))(spaces[:1]).y) == [2]


SPAWNED = """
import multiprocessing, collatekit as ck
from concurrent.futures import ProcessPoolExecutor
class Box:
    def __init__(self, x): self.x = x
class Other(Box): pass
def build(fields): return Box(**fields)
def work(cls): return ck.collate([cls(1), cls(2)]).x.tolist()
if __name__ == "__main__":
    ck.register(Box, vars, build)
    ck.register(Other, vars, lambda fields: Other(**fields))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(work, Box).result())
        print(pool.submit(work, Other).exception())
"""


def test_a_registration_reaches_a_spawned_worker_or_says_how(tmp_path):
    (tmp_path / "script.py").write_text(SPAWNED)
    found, problem, advice = python(tmp_path / "script.py").splitlines()
    assert found == "[1, 2]" and problem.startswith("Other is registered in the main") and "top level" in advice


def test_a_dict_of_rules_reads_a_list_of_mappings(lib):
    collator = ck.Collator({"objects": {"box": ck.Pad(mask=True), "id": ck.Pad(-1, like="box")}}, **lib.options)
    objects = [{"box": [1, 2], "id": 7, "name": "a"}, {"id": 8, "box": [3, 4], "name": "b"}]
    for _ in until_compiled():
        batch = collator([{"objects": objects}, {"objects": []}])
        assert lib.plain(batch["objects"]["id"]) == [[7, 8], [-1, -1]] and batch["objects"]["name"] == [["a", "b"], []]
    back = collator.unbatch(batch)
    assert lib.plain(back[0]) == {"objects": {"box": [[1, 2], [3, 4]], "id": [7, 8], "name": ["a", "b"]}}
    assert lib.plain(collator(back)) == lib.plain(batch)
    assert "a dict of rules" in ck.suggest([{"objects": objects}])
    for wrong, message in ([objects[0], 3], "holds int"), ([objects[0], {"box": [0, 0], "name": ""}], "holds None"):
        with pytest.raises(ck.CollateError, match=f"sample 1, .*{message}"):
            collator([{"objects": objects}, {"objects": wrong}])
    assert lib.plain(ck.collate([objects], {1: {"id": ck.Stack()}}, **lib.options)[1]["id"]) == [8]  # by position


@dataclasses.dataclass
class Sentence:
    words: str


class Text:
    def __init__(self, sentences):
        self.joined = "|".join(sentence.words for sentence in sentences)

    def parts(self):
        return list(map(Sentence, self.joined.split("|")))


CUSTOM = ck.Custom(Text, Text.parts)
SENTENCES = [{"text": Sentence(words), "input_ids": [1] * len(words)} for words in ("ab", "cde", "fg")]


@pytest.mark.parametrize(
    "collator",
    [
        ck.Collator({"text": CUSTOM, "input_ids": ck.Pad(mask=True)}),
        ck.Collator(types={Sentence: CUSTOM}, default=ck.Pad(mask=True)),
        ck.CausalLM(0, rules={"text": CUSTOM}),
        ck.Pack(3, {"text": CUSTOM, "input_ids": ck.Pad()}),
    ],
    ids=["key", "type", "recipe", "pack"],
)
def test_every_operation_serves_custom(collator):
    collator = pickle.loads(pickle.dumps(collator))
    batch = [collator(SENTENCES) for _ in range(3)][-1]
    assert [each["text"] for each in collator.unbatch(batch)] == [each["text"] for each in SENTENCES]
    assert [part["text"].joined for part in collator.split(batch, 2)] == ["ab|cde", "fg"]
    assert collator.take(batch, [1, 1])["text"].joined == "cde|cde"
    assert collator.join([batch, collator(SENTENCES[:1])])["text"].joined == "ab|cde|fg|ab"
    assert "Text" in repr(ck.describe(batch, collator))


@pytest.mark.parametrize(
    "collator",
    [
        ck.Collator({"text": Text, "input_ids": ck.Pad()}),
        ck.Collator({"text": lambda values: {"inner": Text(values)}, "input_ids": ck.Pad()}),
        ck.Collator(types={Sentence: Text}, default=ck.Pad()),
    ],
)
def test_an_object_from_a_plain_callable_is_not_cut(collator):
    batch = collator(SENTENCES)
    for call in (collator.unbatch, lambda it: collator.split(it, 2), lambda it: collator.join([it, it])):
        with pytest.raises(ck.CollateError, match=r"field \['text'\].*\n.*Custom"):
            call(batch)


def test_other_results_of_a_callable_go_to_every_sample():
    collator = ck.Collator({"a": max, "b": set, "c": lambda values: None})
    batch = collator([{"a": at, "b": at, "c": at, "d": at} for at in (1, 2)]) | {"config": range(3)}
    assert collator.unbatch(batch)[0] == {"a": 2, "b": {1, 2}, "c": None, "d": 1, "config": range(3)}
    with pytest.raises(ck.CollateError, match="rows= adds filler rows"):
        ck.Collator({"text": CUSTOM}, rows=2)


@pytest.mark.parametrize(
    "inner", [ck.CausalLM(0, flatten=True), ck.Pack(4), ck.Collator(ck.Concat(offsets=True))], ids=repr
)
def test_a_recipe_as_a_rule_is_cut_as_it_would_cut_itself(lib, inner):
    def tokens(sample):
        return lib.plain(sample["text"]["input_ids"] if isinstance(sample["text"], dict) else sample["text"])

    collator = ck.Collator({"text": inner})
    batch = collator([{"text": lib([size] * size), "size": lib(size)} for size in (2, 3, 2)])
    parts = collator.split(batch, 2)
    found = [sample for each in (batch, *parts, collator.join(parts)) for sample in collator.unbatch(each)]
    assert len(parts) == 2 and len(found) == 9
    assert all(tokens(each) == [lib.plain(each["size"])] * lib.plain(each["size"]) for each in found)


def test_a_padded_recipe_as_a_rule_is_cut_by_row():
    collator = ck.Collator({"text": ck.CausalLM(0)})
    batch = collator.join([collator([{"text": row}]) for row in ([1, 2, 3], [4, 5])])
    assert collator.unbatch(batch)[1]["text"]["attention_mask"].tolist() == [1, 1, 0]
