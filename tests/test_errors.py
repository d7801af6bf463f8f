"""Errors and limits."""

import pickle
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest

import collatekit as ck


def test_the_message_holds_field_sample_and_fix(lib):
    with pytest.raises(ck.CollateError) as caught:
        ck.collate([{"audio": lib(np.zeros((frames, 80)))} for frames in (300, 300, 300, 412)])
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, ValueError) and (error.path, error.sample) == (("audio",), 3)
    assert str(error) == (
        "sample 3, field ['audio']: shape (412, 80), but sample 0 has (300, 80).\n"
        "To pad this field: Collator({'audio': Pad()}). To leave it a list: Keep()."
    )


def test_the_suggested_code_works():
    Pair = namedtuple("Pair", "x y")
    samples = [{"a": (0, Pair(np.ones((2, width)), 0))} for width in (1, 2)]
    with pytest.raises(ck.CollateError, match=r"field \['a'\]\[1\]\.x") as caught:
        ck.collate(samples)
    code = str(caught.value).split("this field: ")[1].split(". To leave")[0]
    assert eval(code, vars(ck))(samples)["a"][1].x.shape == (2, 2, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ck.Collator({"x": ck.Pad}), r"Write Pad\(\)"),
        (lambda: ck.Collator(default=ck.Pad), r"Write Pad\(\)"),
        (lambda: ck.Collator({"x": "pad"}), "expected a rule"),
        (lambda: ck.Collator({"x": ck.Pad(like="y"), "y": ck.Pad(like="x")}), "circle"),
        (lambda: ck.Collator(backend="troch"), "backend must be"),
        (lambda: ck.Collator(lists="zip"), "lists must be"),
        (lambda: ck.Pad(like=["y"]), "one sibling's key"),
        (lambda: ck.unbatch({"x": np.ones(1)}, like="x"), "like must map"),
        (lambda: ck.split(np.ones(2), groups=2), "must be a list"),
        (lambda: ck.split(np.ones(3), devices="cpu"), "must be a list"),
        (lambda: ck.suggest(5), "list of samples"),
        (lambda: ck.Pack(4, rows=1).stream(5), "list of samples"),
        (lambda: ck.pad([[]], [8, 9], length=2), "axes of the fill"),
        (lambda: ck.CausalLM(0)(["hello"]), "Tokenize"),
        (lambda: ck.CausalLM(0, eos_id=1)([{"input_ids": [2], "position_ids": [0]}]), "positions of their own"),
        (lambda: ck.Seq2Seq(0, max_label_length=1)([{"input_ids": [1], "labels": [1, 2]}]), "max_label_length is 1"),
        (lambda: ck.Pad(lengths=8), "length=8"),
        (lambda: ck.Pad(length=True), "lengths=True"),
        (lambda: ck.Pad(like="x", length=4), "takes that field's width"),
        (lambda: ck.Pad(dtype="long"), "cannot be collated"),
        (lambda: ck.Stack(optional=True), "invent a zero"),
        (lambda: ck.collate([{"audio": [1]}], {"audoi": ck.Pad()}), "Did you mean 'audio'"),
        (lambda: ck.collate([{"x": [1], "x_lengths": 1}], {"x": ck.Pad(lengths=True)}), "another field has"),
        (lambda: ck.collate([{"x": [1], "y": [1]}], default=ck.Pad(mask="m")), "another field has"),
        (lambda: ck.collate([{"x": [1], "y": [1, 2]}], {"x": ck.Pad(), "y": ck.Pad(like="x")}), "'x' has length 1"),
        (lambda: ck.collate([{"x": [1], "y": [1]}], {"y": ck.Pad(like="x")}), "with a Pad rule"),
        (lambda: ck.collate([([1],)], (ck.Concat(sample_index=True),)), "only a mapping"),
        (lambda: ck.collate([{"x": 1}], (ck.Pad(),)), "mirror"),
        (lambda: ck.collate([{"x": "a"}], {"x": ck.Pad()}), "found str"),
        (lambda: ck.collate([{"x": [1]}], ck.Pad()), "found dict"),
        (lambda: ck.collate([{"x": 1}], {"x": ck.Pad()}), "no axis"),
        (lambda: ck.collate([{"x": [[1], [1, 2]]}]), "nested=True"),
        (lambda: ck.collate({"x": [1]}), "from_columns"),
        (lambda: ck.collate([{"x": 1}], device="cuda"), "backend="),
        (lambda: ck.collate([np.ones(1), np.ma.ones(1)]), "sample 1: found a masked array"),
        (lambda: ck.pad([np.ma.ones(1)]), "masked array"),
        (lambda: ck.collate([np.zeros(1, [("a", int)])]), "cannot be collated"),
        (lambda: ck.collate([{"x": 1, "y": 1}] * 2, max_bytes=31), r"field \['y'\].*max_bytes"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(ck.CollateError, match=message):
        make()


LIMITS = """
import resource, numpy as np, pytest, collatekit as ck
resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
loop, ring, deep = {}, [], 1
loop["x"] = loop
ring += [ring] * 1000
for _ in range(70):
    deep = (deep,)
huge = np.broadcast_to(np.ones(1, "uint8"), 1 << 40)
for call in (
    lambda: ck.collate([loop]), lambda: ck.collate([ring]), lambda: ck.collate([deep]), lambda: ck.pad([ring]),
    lambda: ck.unbatch(loop), lambda: ck.describe(loop), lambda: ck.Collator(loop), lambda: ck.suggest([loop]),
    lambda: ck.collate([loop], ck.Keep(convert=True)), lambda: ck.Collator().from_columns(loop), lambda: ck.Pad(ring),
    lambda: ck.stack([huge]), lambda: ck.concat([huge]), lambda: ck.pad([huge]), lambda: ck.pad([[1]], length=1 << 40),
    lambda: ck.collate([huge], ck.Stack(dtype="float32")), lambda: ck.stack([[[0] * 10**5] * 10**5]),
    lambda: ck.pad([[1]] * 10**5 + [[1] * 10**6]), lambda: ck.pad([range(1 << 40)]), lambda: ck.pad([huge, [1]]),
    lambda: ck.CausalLM(0)([huge]), lambda: ck.CausalLM(0, length=1 << 40)([[1]]), lambda: ck.Pack(1 << 40)([[1]]),
    lambda: ck.collate([{"x": [1]}], {"x": ck.Concat(length=1 << 40)}), lambda: ck.collate([{"x": 1}], rows=1 << 40),
    lambda: ck.collate([{"x": [1]}], {"x": ck.Pad()}, rows=1 << 40), lambda: ck.length_mask([1], 1 << 40),
    lambda: ck.segment_mask(np.ones((1, 1 << 20), int)), lambda: ck.Pack(8, rows=1 << 40)([[1]]),
):
    with pytest.raises(ck.CollateError, match="64 levels|max_bytes"):
        call()
"""


@pytest.mark.linux
def test_the_limits_refuse_under_a_cap_on_memory():
    subprocess.run([sys.executable, "-c", LIMITS], check=True, timeout=120)


@pytest.mark.parametrize("value", [1, "a", [1], ["a"], np.ones(2), np.float32(1), {"a": 1}])
def test_the_fix_for_a_missing_field_works(value):
    samples = [{"x": value}, {}]
    with pytest.raises(ck.CollateError) as caught:
        ck.collate(samples)
    assert len(eval(str(caught.value).split("write ")[1][:-1], vars(ck))(samples)["x"]) == 2
