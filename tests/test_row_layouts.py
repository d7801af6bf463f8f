"""Several numbers of rows, rows without a mask, each packed token's document, and the padding id of a mask."""

import copy
import dataclasses
import itertools
import json
import pickle
import random
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytest

import collatekit as ck
from collatekit import _native
from collatekit._samples.walk import Walk
from tests.calls import until_compiled

seeds = pytest.mark.parametrize("seed", range(12))
RULES = {"ids": ck.Pad(-1, lengths=True), "nodes": ck.Concat(lengths=True)}
MAKERS = {
    "Collator": partial(ck.Collator, {"input_ids": ck.Pad(mask=True)}),
    "CausalLM": partial(ck.CausalLM, 0),
    "MaskedLM": partial(ck.MaskedLM, 0, mask_id=1, vocab_size=50, special_ids=[0], probability=1.0, seed=0),
    "Seq2Seq": partial(ck.Seq2Seq, 0),
    "Preference": partial(ck.Preference, 0),
    "packed CausalLM": partial(ck.CausalLM, 0, pack=4),
    "Pack": partial(ck.Pack, 4),
}
every_maker = pytest.mark.parametrize("name", MAKERS)


def samples_for(name, count):
    """Samples that each need a row of their own, packed or not."""
    keys = {"Seq2Seq": ["input_ids", "labels"], "Preference": ["prompt_ids", "chosen_ids", "rejected_ids"]}
    return [{key: [at + 2, 3, 4 + it] for it, key in enumerate(keys.get(name, ["input_ids"]))} for at in range(count)]


def sequences(draw, count, least=1, most=5):
    tokens = itertools.count(1)
    return [list(itertools.islice(tokens, draw.randint(least, most))) for _ in range(count)]


def least_that_holds(counts, needed):
    return min(count for count in counts if count >= needed)


def padded(rows, fill, count):
    width = max(map(len, rows))
    return [row + [fill] * (width - len(row)) for row in rows + [[]] * (count - len(rows))]


def drawn_groups(draw, count):
    order, cut = draw.sample(range(count), count), draw.randint(1, count)
    return [group for group in (order[:cut], order[cut:]) if group]


def drawn_records(draw, count):
    both = zip(sequences(draw, count), sequences(draw, count), strict=True)
    return [{"ids": ids, "nodes": nodes, "y": at + 1, "name": f"n{at}"} for at, (ids, nodes) in enumerate(both)]


# Several numbers of rows


@seeds
def test_a_batch_takes_the_least_number_of_rows_that_holds_it(lib, seed):
    draw = random.Random(seed)
    counts = draw.sample(range(1, 10), 3)
    collator = ck.Collator(RULES, rows=counts, **lib.options)
    for _ in range(5):  # the later ones meet a compiled plan
        samples = drawn_records(draw, draw.randint(1, max(counts)))
        rows = least_that_holds(counts, len(samples))
        ids, nodes, ys, names = ([sample[key] for sample in samples] for key in samples[0])
        filler = rows - len(samples)
        assert lib.plain(collator(samples)) == {
            "ids": padded(ids, -1, rows),
            "ids_lengths": [*map(len, ids)] + [0] * filler,
            "nodes": [*itertools.chain(*nodes)],
            "nodes_lengths": [*map(len, nodes)] + [0] * filler,
            "y": ys + [0] * filler,
            "name": names + [None] * filler,
            "row_mask": [True] * len(samples) + [False] * filler,
        }


@seeds
def test_the_operations_agree_for_several_numbers_of_rows(lib, seed):
    draw = random.Random(seed)
    collator = ck.Collator(RULES, rows=[2, 5, 8], **lib.options)
    for _ in until_compiled():
        samples, more = (drawn_records(draw, draw.randint(1, 8)) for _ in range(2))
        batch, rows = collator(samples), least_that_holds([2, 5, 8], len(samples))
        picked, groups = draw.choices(range(rows), k=3), drawn_groups(draw, rows)
        parts = collator.split(batch, groups=groups)
        real = [samples[row] for row in picked if row < len(samples)]
        assert lib.plain(collator.unbatch(batch)) == samples
        assert lib.plain(collator.unbatch(collator.take(batch, picked))) == real
        assert lib.plain(collator.join(parts, groups=groups)) == lib.plain(batch)
        assert lib.plain(collator.unbatch(collator.join([batch, collator(more)]))) == samples + more


@every_maker
def test_each_collator_and_recipe_gives_what_the_one_number_would(lib, name):
    make = partial(MAKERS[name], **lib.options)
    several, options = make(rows=[6, 2, 4]), {"seed": 1} if name == "MaskedLM" else {}
    for count, rows in [(1, 2), (2, 2), (3, 4), (6, 6), (4, 4), (5, 6), (1, 2)]:
        samples = samples_for(name, count)
        batch = several(samples, **options)
        assert batch["input_ids"].shape[0] == rows * (1 + (name == "Preference"))
        assert lib.plain(batch) == lib.plain(make(rows=rows)(samples, **options))
        assert len(several.unbatch(batch)) == count


@seeds
@pytest.mark.parametrize("make", [partial(ck.Pack, 6), partial(ck.CausalLM, 0, pack=6)], ids=["Pack", "CausalLM"])
def test_packed_forms_count_packed_rows(make, seed):
    draw = random.Random(seed)
    documents, rows = sequences(draw, draw.randint(1, 9), 2), [[]]
    for document in documents:
        if len(rows[-1]) + len(document) > 6:
            rows.append([])
        rows[-1] += document
    rows += [[]] * (least_that_holds([1, 3, 9], len(rows)) - len(rows))
    batch = make(strategy="sequential", rows=[1, 3, 9])(documents)
    assert batch["input_ids"].tolist() == [row + [0] * (6 - len(row)) for row in rows]


@every_maker
def test_more_samples_than_the_largest_is_an_error(name):
    collator = MAKERS[name](rows=[2, 4])
    for _ in until_compiled():
        collator(samples_for(name, 3))
        with pytest.raises(ck.CollateError, match=r"5 (samples|packed rows), but the largest of rows is 4"):
            collator(samples_for(name, 5))


@every_maker
def test_rows_are_stored_as_a_sorted_tuple(name):
    make = MAKERS[name]
    collator = make(rows=[16, 8, 16])
    assert collator.rows == (8, 16)
    assert "rows=(8, 16)" in repr(collator)
    assert collator == make(rows=np.array([8, 16])) == make(rows=range(8, 17, 8)) == make(rows=iter([8, 16]))
    assert collator != make(rows=[8, 32])
    assert hash(collator) == hash(make(rows=(8, 16)))
    assert pickle.loads(pickle.dumps(collator)) == copy.deepcopy(collator) == collator
    assert make(rows=np.int64(8)).rows == 8


@pytest.mark.parametrize("rows", [[], [0, 4], [4, None], [2.0], [True], [[2]], "8", b"8", {8: 16}, 2.5])
def test_bad_rows_are_refused(rows):
    with pytest.raises(ck.CollateError, match="rows must be"):
        ck.Collator(rows=rows)


def test_the_largest_number_must_be_affordable():
    with pytest.raises(ck.CollateError):
        ck.Collator(rows=[2, 10**15])


@pytest.mark.parametrize("name", ["Pack", "packed CausalLM"])
def test_a_stream_takes_one_number(name):
    with pytest.raises(ck.CollateError, match=r"one number of rows(.|\n)*rows=4"):
        MAKERS[name](rows=[2, 4]).stream([[1, 2]])
    assert [batch["input_ids"].shape for batch in MAKERS[name](rows=[2]).stream([[1, 2]])] == [(2, 4)]


@pytest.mark.skipif(_native.core is None, reason="only the core has compiled plans")
@every_maker
def test_one_compiled_plan_serves_every_number_of_rows(name, monkeypatch):
    collator = MAKERS[name](rows=[2, 4, 8])
    for _ in until_compiled():
        collator(samples_for(name, 1))
    monkeypatch.setattr(Walk, "__init__", None)
    copies = 1 + (name == "Preference")
    assert [len(collator(samples_for(name, count))["input_ids"]) // copies for count in (7, 2, 3)] == [8, 2, 4]


def test_tables_and_skipped_samples_count_their_real_rows():
    collator = ck.Collator(rows=[2, 4], skip_none=True)
    for _ in until_compiled():
        assert collator.from_columns({"y": np.arange(1, 4)})["y"].tolist() == [1, 2, 3, 0]
        assert collator.from_columns({"y": np.arange(1, 2)})["y"].tolist() == [1, 0]
        assert collator([{"y": 1}, None, {"y": 2}])["y"].tolist() == [1, 2]
    assert ck.collate([{"y": 1}], rows=[2, 4])["row_mask"].tolist() == [True, False]


# No row mask


class Named(NamedTuple):
    ids: Any
    y: Any


@dataclasses.dataclass
class Data:
    ids: Any
    y: Any


def fields_of(record):
    if dataclasses.is_dataclass(record):
        record = vars(record)
    return list(record.values() if isinstance(record, dict) else record)


@seeds
@pytest.mark.parametrize("make", [lambda *both: both, Named, Data], ids=["tuple", "named tuple", "dataclass"])
def test_without_a_mask_filler_rows_count_as_samples(lib, make, seed):
    draw = random.Random(seed)
    pad, counts = ck.Pad(-1, lengths=True), draw.choice([[6], [2, 4, 6]])
    collator = ck.Collator({"ids": pad} if make is Data else (pad,), rows=counts, row_mask=None, **lib.options)

    def back(batch):
        return [lib.plain(fields_of(sample)) for sample in collator.unbatch(batch)]

    for _ in until_compiled():
        ids = sequences(draw, draw.randint(1, 6))
        rows = least_that_holds(counts, len(ids))
        expected = [[each, at + 1] for at, each in enumerate(ids)] + [[[], 0]] * (rows - len(ids))
        batch = collator([make(*sample) for sample in expected[: len(ids)]])
        picked, groups = draw.choices(range(rows), k=3), drawn_groups(draw, rows)
        parts = collator.split(batch, groups=groups, trim=draw.random() < 0.5)
        assert type(batch) is type(make(0, 0))
        assert lib.plain(fields_of(batch)[0].values) == padded(ids, -1, rows)
        assert back(batch) == expected
        assert back(collator.take(batch, picked)) == [expected[row] for row in picked]
        assert list(map(back, parts)) == [[expected[row] for row in group] for group in groups]
        assert back(collator.join(parts, groups=groups)) == expected


def test_without_a_mask_a_mapping_gets_no_key_and_may_use_its_name(lib):
    collator = ck.Collator(rows=3, row_mask=None, **lib.options)
    for _ in until_compiled():
        batch = collator([{"row_mask": 7, "name": "a"}])
        assert lib.plain(batch) == {"row_mask": [7, 0, 0], "name": ["a", None, None]}
        assert lib.plain(collator.unbatch(batch))[1] == {"row_mask": 0, "name": None}


def test_without_a_mask_a_sample_may_be_one_array(lib):
    collator, samples = ck.Collator(ck.Concat(offsets=True), rows=[2, 4], row_mask=None), lib.each([1, 2], [3], [4])
    for _ in until_compiled():
        assert lib.plain(collator(samples).offsets) == [0, 2, 3, 4, 4]
        assert lib.plain(collator.unbatch(collator(samples))) == [[1, 2], [3], [4], []]
        assert lib.plain(ck.collate(samples[1:], rows=3, row_mask=None)) == [[3], [4], [0]]


def test_without_a_mask_outputs_follow_their_field():
    collator = ck.Collator({"x": ck.Pad(mask=True)}, rows=[2, 4], row_mask=None)
    batch = collator([{"x": [1, 2]}, {"x": [3]}, {"x": [4]}])
    back = collator.unbatch(batch | {"twice": 2 * batch["x"]}, like={"twice": "x"})
    assert [sample["twice"].tolist() for sample in back] == [[2, 4], [6], [8], []]
    assert ck.check(collator, lambda it: {"y": it["x"] * 1.0}, [{"x": [1, 2]}, {"x": [3]}], like={"y": "x"}) == 0


def test_no_row_mask_pickles_and_prints():
    collator = ck.Collator(rows=2, row_mask=None)
    assert repr(collator) == "Collator(rows=2, row_mask=None)"
    assert pickle.loads(pickle.dumps(collator)) == collator != ck.Collator(rows=2)


def test_the_error_for_rows_without_a_mapping_names_the_fix():
    with pytest.raises(ck.CollateError, match="row_mask=None"):
        ck.collate([(1, 2)], rows=2)


@pytest.mark.parametrize("mix", [ck.MixUp, ck.CutMix])
def test_filler_rows_are_never_mixed_into_real_ones(mix):
    with pytest.raises(ck.CollateError, match="filler rows would be mixed"):
        mix(1.0, collator=ck.Collator(rows=4, row_mask=None))


# Each packed token's document


def expected_seq_idx(segment_ids, align):
    """Count the documents as they begin. Padding is one more from the first aligned place that it reaches."""
    rows = []
    for segments in segment_ids:
        row, number, before = [], -1, None
        for place, segment in enumerate(segments):
            if segment != before and (segment or place % align == 0):
                number, before = number + 1, segment
            row.append(number)
        rows.append(row)
    return rows


def drawn_packing(draw):
    options = {"align": draw.choice([1, 2, 4]), "strategy": draw.choice(["best_fit", "sequential", "wrap"])}
    return options | {"pack": 8, "overflow": "split", "cu_seq_lens": draw.random() < 0.5, "shift": draw.random() < 0.3}


def test_seq_idx_of_packed_rows(lib):
    recipe = ck.CausalLM(0, pack=8, seq_idx=True, align=2, rows=3, strategy="sequential", **lib.options)
    for _ in until_compiled():
        seq_idx = recipe([[1, 2, 3], [4, 5], [6, 7, 8, 9, 10], [11, 12]])["seq_idx"]
        assert lib.plain(seq_idx) == [[0, 0, 0, 0, 1, 1, 2, 2], [0, 0, 0, 0, 0, 0, 1, 1], [0] * 8]
        assert lib.dtype_of(seq_idx) == "int32"


@seeds
def test_seq_idx_survives_the_operations(lib, seed):
    draw = random.Random(seed)
    options = drawn_packing(draw) | {"rows": draw.choice([None, [3, 6, 16]])} | lib.options
    recipe, plain = ck.CausalLM(0, seq_idx=True, **options), ck.CausalLM(0, **options)
    for _ in until_compiled():
        documents = sequences(draw, draw.randint(1, 6), 2, 11)
        batch, without = recipe(documents), plain(documents)
        expected = expected_seq_idx(lib.plain(without["segment_ids"]), options["align"])
        picked, groups = draw.choices(range(len(expected)), k=3), drawn_groups(draw, len(expected))
        parts = recipe.split(batch, groups=groups, trim=draw.random() < 0.5)
        assert lib.plain(batch) == lib.plain(without) | {"seq_idx": expected}
        assert lib.plain(recipe.unbatch(batch)) == lib.plain(plain.unbatch(without))
        assert lib.plain(recipe.take(batch, picked)["seq_idx"]) == [expected[row] for row in picked]
        assert [lib.plain(part["seq_idx"]) for part in parts] == [[expected[row] for row in each] for each in groups]
        assert lib.plain(recipe.join(parts, groups=groups)["seq_idx"]) == expected
        assert lib.dtype_of(recipe.join(parts)["seq_idx"]) == "int32"


@seeds
def test_seq_idx_changes_where_cu_seq_lens_does(seed):
    draw = random.Random(seed)
    options = drawn_packing(draw) | {"cu_seq_lens": True, "rows": 16}
    batch = ck.CausalLM(0, seq_idx=True, **options)(sequences(draw, 6, 2, 11))
    lengths = [len(list(run)) for row in batch["seq_idx"].tolist() for _, run in itertools.groupby(row)]
    assert batch["cu_seq_lens_q"].tolist() == [0, *itertools.accumulate(lengths)]


@seeds
def test_seq_idx_in_streams(seed):
    draw = random.Random(seed)
    options = drawn_packing(draw)
    recipe, documents = ck.CausalLM(0, seq_idx=True, rows=2, **options), sequences(draw, draw.randint(1, 12), 2, 11)
    for rank in range(3):  # the last steps have empty rows
        stream, resumed = (recipe.stream(documents, rank=rank, world_size=3) for _ in range(2))
        first = next(stream)
        resumed.load_state_dict(json.loads(json.dumps(stream.state_dict())))
        for batch in first, *resumed:
            assert batch["seq_idx"].tolist() == expected_seq_idx(batch["segment_ids"].tolist(), options["align"])


def test_seq_idx_counts_each_document_of_a_sample_and_of_a_table():
    recipe = ck.CausalLM(0, pack=6, seq_idx=True)
    columns = {"input_ids": [[1, 2, 3, 4, 5]], "seq_lengths": [[2, 3]]}
    assert recipe.from_columns(columns)["seq_idx"].tolist() == [[0, 0, 1, 1, 1, 2]]


def test_seq_idx_never_replaces_a_field_of_that_name():
    with pytest.raises(ck.CollateError, match="seq_idx"):
        ck.CausalLM(0, pack=4, seq_idx=True)([{"input_ids": [1, 2], "seq_idx": 7}])


def test_seq_idx_needs_documents_that_share_a_row():
    with pytest.raises(ck.CollateError, match="flatten=True or pack="):
        ck.CausalLM(0, seq_idx=True)


# The padding id of a mask


@seeds
@pytest.mark.parametrize("padding", [0, None, 2, -1, 9])
def test_segment_mask_with_any_padding_id(lib, padding, seed):
    draw = random.Random(seed)
    causal, choices = draw.random() < 0.5, draw.choice([[0, 1, 2], [-1, 0, 2], [0, 255, 256]])
    ids = [draw.choices(choices, k=6) for _ in range(2)]

    def attends(row, query, key):
        return query == key or (row[query] == row[key] != padding and (key < query or not causal))

    expected = [[[[attends(row, query, key) for key in range(6)] for query in range(6)]] for row in ids]
    mask = partial(ck.segment_mask, lib(ids, "int32"), causal=causal, padding=padding)
    assert lib.plain(mask()) == expected
    assert (lib.host(mask(dtype="float32")) == 0).tolist() == expected


def test_every_mark_of_a_packed_batch_gives_the_same_mask_on_real_tokens():
    batch = ck.CausalLM(0, pack=6, seq_idx=True)([[1, 2], [3, 4, 5], [6, 7, 8, 9]])
    mask, real = ck.segment_mask(batch["segment_ids"])[:, 0], batch["segment_ids"] > 0
    assert ck.segment_mask(batch["sample_index"], padding=3)[:, 0].tolist() == mask.tolist()
    assert ck.segment_mask(batch["seq_idx"], padding=None)[:, 0][real].tolist() == mask[real].tolist()


@pytest.mark.parametrize("padding", [-1, 256, 1.0, False, "0"])
def test_a_padding_id_must_be_one_that_the_ids_can_hold(lib, padding):
    with pytest.raises(ck.CollateError, match="padding"):
        ck.segment_mask(lib([[255, 0]], "uint8"), padding=padding)


def test_filler_rows_of_a_recipe_inside_a_collator_are_not_scored(lib):
    collator = ck.Collator({"text": ck.CausalLM(0)}, rows=3)
    for _ in until_compiled():
        batch = collator([{"text": row} for row in lib.each([5, 6], [7, 8])])
        assert lib.plain(batch["text"]["labels"]) == [[5, 6], [7, 8], [-100, -100]]
