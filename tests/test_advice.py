"""Each fix that an error or a warning offers is followed, and leads to the right batch."""

import re

import numpy as np
import pytest

import collatekit as ck
from tests.calls import until_compiled

IDS = [[1, 9, 9], [3]]


def message_of(call, *arguments):
    with pytest.raises(ck.CollateError) as caught:
        call(*arguments)
    return str(caught.value)


def code_in(message, start):
    """The expression that begins with `start`, up to its closing bracket."""
    text, depth = message[message.index(start) :], 0
    for at, character in enumerate(text):
        depth += (character in "({") - (character in ")}")
        if character in ")}" and not depth:
            return text[: at + 1]
    raise AssertionError(message)


def rules_in(message):
    return eval(code_in(message, "rules={").removeprefix("rules="), vars(ck))


@pytest.mark.parametrize(
    ("key", "values", "expected"),
    [
        ("x", [[1, 2], [3]], [[1, 2], [3, 0]]),
        ("x", [[[1], [2]], [[3, 4]]], [[[1, 0], [2, 0]], [[3, 4], [0, 0]]]),
        ("x", [[[1, 2], [3]], [[4]]], [[[1, 2], [3, 0]], [[4, 0], [0, 0]]]),
        ("x", [[1, 2], ...], [[1, 2], [0, 0]]),
        ("x", [5, ...], [5, 0]),
        ("x", ["a", ...], ["a", None]),
        ("x", ["a", 1], ["a", 1]),
        ("labels", [[1, 2], [3]], [[1, 2], [3, -100]]),
        ("labels", [[1, 2], ...], [[1, 2], [-100, -100]]),
        ("action_is_pad", [[False, False], [False]], [[False, False], [False, True]]),
        ("action_is_pad", [[False], ...], [[False], [True]]),
    ],
)
def test_a_collators_advice(key, values, expected):
    samples = [{} if value is ... else {key: value} for value in values]
    found = eval(code_in(message_of(ck.collate, samples), "Collator("), vars(ck))(samples)[key]
    assert np.asarray(found, object).tolist() == expected


@pytest.mark.parametrize("rule", [None, ck.Pad()])
def test_a_tokenizers_batch_axis(lib, rule):
    samples = [{"input_ids": lib([row])} for row in IDS]
    message = message_of(ck.Collator({"input_ids": rule}), samples)
    assert "take [0]" in message and "axis=(0, 1)" not in message
    taken = [{"input_ids": sample["input_ids"][0, :]} for sample in samples]
    assert lib.plain(ck.collate(taken, {"input_ids": ck.Pad()})["input_ids"]) == [[1, 9, 9], [3, 0, 0]]
    assert "axis=1" in message
    assert lib.plain(ck.collate(samples, {"input_ids": ck.Pad(axis=1)})["input_ids"]) == [[[1, 9, 9]], [[3, 0, 0]]]


@pytest.mark.parametrize(
    ("rule", "samples", "option", "expected"),
    [
        ("Pad({})", [[[1], [2]], [[3, 4]]], r"axis=\(0, 1\)", [[[1, 0], [2, 0]], [[3, 4], [0, 0]]]),
        ("Pad(max_length=1, {})", [[1, 2], [3]], "truncate='left'", [[2], [3]]),
        ("Pad(max_length=1, {})", [[1, 2], [3]], "truncate='right'", [[1], [3]]),
        ("Pad({})", [[[1, 2], [3]]], "nested=True", [[[1, 2], [3, 0]]]),
        ("Pad({})", [[1], None], "optional=True", [[1], [0]]),
    ],
)
def test_an_option_that_an_error_names(rule, samples, option, expected):
    samples = [{"x": sample} for sample in samples]
    message = message_of(ck.Collator({"x": eval(rule.format(""), vars(ck))}), samples)
    mended = eval(rule.format(re.search(option, message)[0]), vars(ck))
    assert ck.collate(samples, {"x": mended})["x"].tolist() == expected


@pytest.mark.parametrize("key", ["token_type_ids", "mm_token_type_ids", "weights"])
@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"side": "left", "multiple_of": 4}, [[0, 0, 1, 1], [0, 0, 0, 0]]),
        ({"flatten": True}, [[0, 1, 1, 0, 0]]),
        ({"pack": 6}, [[0, 1, 1, 0, 0, 0]]),
    ],
)
def test_a_per_token_field_that_a_sample_lacks_goes_on_following_the_ids(lib, key, form, expected):
    samples = [{"input_ids": lib([1, 9, 9]), key: lib([0, 1, 1])}, {"input_ids": lib([3, 4])}]
    rules = rules_in(message_of(ck.CausalLM(0, **form), samples))
    assert lib.plain(ck.CausalLM(0, rules=rules, **form)(samples)[key]) == expected


@pytest.mark.parametrize(
    ("key", "values", "expected"),
    [
        ("tags", [[5, 6, 7], [8, 9]], [[5, 6, 7], [0, 8, 9]]),
        ("tags", [[5], [8, 9]], [[5, 0], [8, 9]]),
        ("pixel_values", [[[1]], [[2], [3]]], [[1], [2], [3]]),
    ],
)
def test_a_recipes_advice_for_a_ragged_field(key, values, expected):
    samples = [{"input_ids": ids, key: value} for ids, value in zip([[1, 2, 3], [4, 5]], values, strict=True)]
    rules = rules_in(message_of(ck.CausalLM(0, side="left"), samples))
    assert ck.CausalLM(0, side="left", rules=rules)(samples)[key].tolist() == expected


@pytest.mark.parametrize("form", [{"side": "left"}, {"multiple_of": 8}, {"flatten": True}, {"eos_id": 2}])
def test_a_per_token_field_that_stops_following_the_ids_warns(form):
    samples = [{"input_ids": [1, 9, 9], "token_type_ids": [0, 1, 1]}, {"input_ids": [3, 4], "token_type_ids": [1, 1]}]
    with pytest.warns(ck.CollateWarning, match="Add like='input_ids'"):
        ck.CausalLM(0, rules={"token_type_ids": ck.Pad()}, **form)(samples)
    followed = ck.CausalLM(0, rules={"token_type_ids": ck.Pad(like="input_ids")}, **form)(samples)
    assert followed["input_ids"][followed["token_type_ids"] == 1].tolist() == [9, 9, 3, 4]
    assert ck.CausalLM(0, rules={"token_type_ids": ck.Pad()})(samples)["token_type_ids"].tolist()[1] == [1, 1, 0]


@pytest.mark.parametrize("form", [{}, {"flatten": True}, {"pack": 4}])
def test_a_loss_mask_with_no_rule_warns_in_samples_of_equal_length(form):
    samples = [{"input_ids": [1, 2, 3], "loss_mask": [0, 0, 1]}] * 2
    recipe = ck.CausalLM(0, **form)
    for _ in until_compiled():
        with pytest.warns(ck.CollateWarning, match="name it completion_mask") as caught:
            recipe(samples)
    carried = ck.CausalLM(0, rules=rules_in(str(caught[0].message)), **form)(samples)
    assert carried["input_ids"][carried["loss_mask"] == 1].tolist() == [3, 3]
    labels = recipe([{"input_ids": [1, 2, 3], "completion_mask": [0, 0, 1]}] * 2)["labels"]
    assert labels[labels != -100].tolist() == [3, 3]


def test_a_prompt_length_beside_left_padding_warns(lib):
    sample = {"input_ids": lib([0, 0, 1, 2, 3]), "attention_mask": lib([0, 0, 1, 1, 1])}
    if not lib.is_gpu and lib.mode not in ("accelerated", "kernel"):  # on a device the look would wait
        with pytest.warns(ck.CollateWarning, match="counts the padding.*completion_mask"):
            ck.CausalLM(0)([sample | {"prompt_length": 2}])
    labels = ck.CausalLM(0)([sample | {"completion_mask": lib([0, 0, 0, 0, 1])}])["labels"]
    assert lib.plain(labels) == [[-100] * 4 + [3]]
    padded_behind = {"input_ids": lib([1, 2, 0]), "attention_mask": lib([1, 1, 0]), "prompt_length": 1}
    assert lib.plain(ck.CausalLM(0)([padded_behind])["labels"]) == [[-100, 2, -100]]


@pytest.mark.parametrize("form", [{}, {"eos_id": 7}, {"flatten": True}, {"pack": 4}])
@pytest.mark.parametrize("other_mask", [[0, 0], [0, 1]])
def test_a_chat_with_no_answer_marked_names_the_template(form, other_mask):
    with pytest.warns(ck.CollateWarning, match="{% generation %}") as caught:
        ck.CausalLM(0, **form)([{"input_ids": [1, 2], "assistant_masks": mask} for mask in ([0, 0], other_mask)])
    assert all("truncation" not in str(each.message) for each in caught)


class Atoms:
    def __init__(self, x):
        self.x = x

    def to_dict(self):
        return {"x": self.x}

    @classmethod
    def from_dict(cls, fields):
        return cls(**fields)


@pytest.mark.parametrize("options", [{"rules": {"x": ck.Pad(mask=True)}}, {"rules": {"x": ck.Pad()}, "rows": 2}])
def test_a_class_that_refuses_added_keys(options):
    class Own(Atoms):
        pass

    def build(fields):
        atoms = Own(fields["x"])
        vars(atoms).update(fields)
        return atoms

    samples = [Own([1, 2]), Own([3])]
    message = message_of(ck.Collator(**options), samples)
    eval(code_in(message, "register("), {**vars(ck), "Own": Own, "build": build})
    fields = {key: array.tolist() for key, array in vars(ck.Collator(**options)(samples)).items()}
    added = {"row_mask": [True, True]} if "rows" in options else {"x_mask": [[True, True], [True, False]]}
    assert fields == {"x": [[1, 2], [3, 0]], **added}


def test_a_batch_of_nothing_but_none():
    assert "all 2 samples are None" in message_of(ck.Collator(skip_none=True), [None, None])


def test_a_nan_in_place_of_a_list():
    assert "replace it by None, and add optional=True" in message_of(ck.Collator(ck.Pad()), [[1, 2], float("nan")])
    assert ck.collate([[1, 2], None], ck.Pad(optional=True)).tolist() == [[1, 2], [0, 0]]


def test_none_among_text():
    message = message_of(ck.collate, [{"name": "a"}, {"name": None}])
    assert "Keep()" in message
    assert "optional" not in message
    assert ck.collate([{"name": "a"}, {"name": None}], {"name": ck.Keep()}) == {"name": ["a", None]}


def test_a_leader_with_another_rule():
    collator = ck.Collator({"a": ck.Pad(), "b": ck.Concat(like="a")})
    assert "that field has another rule" in message_of(collator, [{"a": [1], "b": [2]}])


def test_an_array_fill_for_samples_that_are_all_empty():
    assert "shape=" in message_of(ck.Collator(ck.Pad([1, 0, 0])), [[], []])
    assert ck.collate([[], []], ck.Pad([1, 0, 0], shape=(None, 3), length=1)).tolist() == [[[1, 0, 0]]] * 2


@pytest.mark.parametrize("samples", [[[1, 2, 3]] * 2, [[1, 2]] * 3])
def test_a_batch_first_output_of_a_time_major_field(samples):
    collator, samples = ck.Collator({"x": ck.Pad(batch_first=False, mask=True)}), [{"x": row} for row in samples]
    assert "swap its axes" in message_of(lambda: list(collator.map(lambda batch: batch["x"].T, samples, like="x")))
    found = collator.map(lambda batch: batch["x"].T.swapaxes(0, 1), samples, like="x")
    assert [{"x": row.tolist()} for row in found] == samples
