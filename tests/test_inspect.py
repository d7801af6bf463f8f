"""describe and suggest."""

from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import collatekit as ck
from tests.cases import Case


def test_describe(lib):
    collator = ck.Collator({"x": ck.Pad(mask=True)})
    batch = collator([{"x": lib([1, 2, 3, 4], "int16"), "id": "a"}, {"x": lib([5], "int16"), "id": "b"}])
    lines = repr(ck.describe(batch, collator)).splitlines()
    cells = lines[1].split()
    assert cells[:4] == ["['x']", "(2,", "4)", "int16"] and cells[4] == lib.name and cells[-2:] == ["16", "37.5%"]
    assert "list of str" in lines[3] and lines[-2:] == ["  ####", "  #..."]
    assert "%" not in repr(ck.describe(batch)) and "25.0%" in repr(ck.describe(ck.pad(lib.each([1, 2], [3]))))


@pytest.mark.parametrize(
    ("maker", "share"),
    [
        (ck.CausalLM(0), "25.0%"),
        (ck.Pack(8), "25.0%"),
        (ck.CausalLM(0, flatten=True), "0.0%"),
        (ck.Seq2Seq(0, rows=3), "50.0%"),
    ],
)
def test_describe_knows_recipes(maker, share):
    assert repr(ck.describe(maker([[1, 2, 3, 4], [5, 6]]), maker)).splitlines()[1].endswith(share)


def test_keys_stay_text_in_html():
    tags, texts = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.add(tag), texts.append
    key = "<script>alert(1)</script>"
    parser.feed(ck.describe({key: ck.pad([[1], []]), "o": [type("<b>", (), {})()]})._repr_html_())
    assert tags == {"table", "thead", "tbody", "tr", "th", "td", "svg", "rect", "p"} and key in "".join(texts)


def test_suggest_says_what_it_found():
    samples = [
        {"ids": [1, 2, 3], "y": 1, "s": "a", "box": np.ones((3, 2, 2))},
        {"ids": [4], "s": "b", "box": np.ones((3, 1, 1))},
    ]
    assert ck.suggest(iter(samples)).splitlines()[3:6] == [
        "        'ids': ck.Pad(0, mask=True),  # ragged, 1 to 3; padding would be 33%; the fill 0 is a placeholder",
        "        'y': ck.Stack(optional=True, dtype='int64', shape=(), fill=0, mask=True),"
        "  # absent in 1 of 2 samples; the fill 0 is a placeholder",
        "        'box': ck.Pad(0.0, axis=(1, 2), mask=True),"
        "  # ragged, 1 to 2 by 1 to 2; padding would be 38%; the fill 0.0 is a placeholder",
    ]


values = st.recursive(
    st.sampled_from([None, 1, 0.5, True, "a\nb", np.ones(2), np.ones((2, 3), int), np.int8(1), 2**70]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["a", "a_mask", "b\n"]), inner)
    ),
    max_leaves=6,
)


@given(st.lists(values, min_size=1, max_size=4))
def test_a_suggestion_collates_any_samples(samples):
    assume(any(sample is not None for sample in samples))
    assert eval(ck.suggest(samples), {"ck": ck})(samples) is not None


@given(st.randoms(use_true_random=True))
def test_drawn_cases_are_suggested_and_described(lib, rng):
    case = Case(rng, lib)
    collator = eval(ck.suggest(case.samples), {"ck": ck})
    assert "bytes in all" in repr(ck.describe(collator(case.samples), collator))
    if not case.refused:
        assert "<table" in ck.describe(case.collator(case.samples), case.collator)._repr_html_()


def test_describe_needs_no_way_back():
    collator = ck.Collator(ck.Concat())
    assert "The padding is unknown" in repr(ck.describe(collator([[1]]), collator))


def test_suggest_knows_a_tokenizers_mask():
    samples = [{"input_ids": [1] * size, "attention_mask": [1] * size} for size in (1, 2)]
    assert list(eval(ck.suggest(samples), {"ck": ck})(samples)) == ["input_ids", "attention_mask"]
