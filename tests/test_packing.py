"""One contract for all strategies, in batches and in streams."""

import array
import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import collatekit as ck

strategies = pytest.mark.parametrize("strategy", ["best_fit", "first_fit", "sequential"])
packers = pytest.mark.parametrize("strategy", ["best_fit", "first_fit", "sequential", "wrap"])
segments = st.sampled_from([None, 1, 2, 3])
RULES = {"input_ids": ck.Pad(), "weights": ck.Pad(-1.0), "n": ck.Stack()}


def documents(lengths, make=list):
    tokens = itertools.count(1)
    ids = [list(itertools.islice(tokens, length)) for length in lengths]
    return [{"input_ids": make(each), "weights": [[it / 2] for it in each], "n": n} for n, each in enumerate(ids)]


def one_by_one(lengths, capacity, strategy, most):
    rows = []
    for at in sorted(range(len(lengths)), key=lambda at: -lengths[at] * (strategy == "best_fit")):
        used = {row: sum(lengths[each] for each in rows[row]) for row in range(len(rows)) if len(rows[row]) != most}
        fits = [
            row
            for row in used
            if used[row] + lengths[at] <= capacity and (strategy != "sequential" or row == len(rows) - 1)
        ]
        if fits:
            rows[max(fits, key=used.get) if strategy == "best_fit" else fits[0]].append(at)
        else:
            rows.append([at])
    return rows


@strategies
@given(st.lists(st.integers(1, 12), max_size=60), segments)
def test_plans_match_the_textbook(strategy, lengths, most):
    plan, expected = (
        ck.plan_packs(lengths, 12, strategy=strategy, max_segments=most),
        one_by_one(lengths, 12, strategy, most),
    )
    assert sorted(at for row in plan for at in row) == list(range(len(lengths)))
    assert all(0 < sum(lengths[at] for at in row) <= 12 and len(row) <= (most or 12) for row in plan)
    if strategy != "best_fit":
        assert plan == expected
    elif most is None:  # rows with equal room may be chosen in any order
        assert sorted(sum(lengths[at] for at in row) for row in plan) == sorted(
            sum(lengths[at] for at in row) for row in expected
        )


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([1, 9], "sample 1: length 9"),
        ([1, 0], "sample 1: it is empty"),
        ([1, -1], "sample 1.*negative"),
        ([1.5], "integers"),
        ([True], "integers"),
        ([[1]], "one axis"),
        ([[1], 2], "integers"),
    ],
)
def test_bad_lengths(lengths, message):
    for call in (ck.plan_packs, ck.TokenBatchSampler):
        with pytest.raises(ck.CollateError, match=message):
            call(lengths, 8)


def test_worked_examples(lib):
    batch = ck.Pack(6, strategy="sequential", segment_ids="inputs_segmentation", positions="inputs_position")(
        lib.each([5, 6], [7, 8, 9], dtype="uint16")
    )
    assert lib.plain(batch) == {
        "input_ids": [[5, 6, 7, 8, 9, 0]],
        "inputs_segmentation": [[1, 1, 2, 2, 2, 0]],
        "inputs_position": [[0, 1, 0, 1, 2, 0]],
        "sample_index": [[0, 0, 1, 1, 1, 2]],
    }
    assert list(map(lib.dtype_of, batch.values())) == ["uint16", "int32", "int32", "int32"]
    assert lib.plain(ck.Pack(3, overflow="split")([lib(range(1, 11))])["input_ids"]) == [
        [1, 2, 3],
        [4, 5, 6],
        [7, 8, 9],
        [10, 0, 0],
    ]
    assert lib.plain(ck.Pack(3, overflow="truncate")([lib(range(1, 11))])["input_ids"]) == [[1, 2, 3]]
    assert ck.Pack(4, max_segments=2)(lib.each([1], [2], [3]))["input_ids"].shape[0] == 2


@strategies
@given(st.lists(st.integers(1, 13), min_size=1, max_size=7), segments, st.sampled_from([None, 21]), st.integers(1, 4))
def test_nothing_is_lost(lib, strategy, lengths, most, rows, parts):
    pack = ck.Pack(5, RULES, strategy=strategy, overflow="split", max_segments=most, rows=rows)
    batch = pack(documents(lengths, lib))
    assert lib.plain(pack.unbatch(batch)) == documents(lengths)
    assert batch["input_ids"].shape[0] == (rows or batch["input_ids"].shape[0])
    ids, segment, position, sample = (
        lib.host(batch[key]) for key in ("input_ids", "segment_ids", "positions", "sample_index")
    )
    real, starts = ids > 0, np.cumsum([1, *lengths])
    assert ((segment > 0) == real).all() and (sample[~real] == len(lengths)).all() and not position[~real].any()
    assert (position[real] == (ids[real] - starts[sample[real]]) % 5).all() and segment.max() <= (most or 5)
    assert (segment == np.cumsum(position == 0, axis=1) * real).all()
    tokens = []
    for part in pack.split(batch, parts):
        held = lib.plain(pack.unbatch(part))
        assert [each["n"] for each in held] == sorted(each["n"] for each in held)
        assert all(
            starts[each["n"]] <= min(each["input_ids"]) and each["input_ids"] == sorted(each["input_ids"])
            for each in held
        )
        tokens += [token for each in held for token in each["input_ids"]]
    assert sorted(tokens) == list(range(1, sum(lengths) + 1))


@packers
@given(
    st.lists(st.integers(1, 15), min_size=1, max_size=7),
    st.sampled_from([None, 2, 3]),
    st.randoms(use_true_random=True),
)
def test_wrapped_and_aligned_rows_come_back(lib, strategy, lengths, align, rng):
    pack, step = ck.Pack(6, RULES, strategy=strategy, overflow="split", align=align), align or 1
    batch = pack(documents(lengths, lib))
    assert lib.plain(pack.unbatch(batch)) == documents(lengths)
    ids, segment, position = (lib.host(batch[key]) for key in ("input_ids", "segment_ids", "positions"))
    real = ids > 0
    assert ((segment > 0) == real).all() and not (np.nonzero(real & (position == 0))[1] % step).any()
    assert (segment == np.cumsum(real & (position == 0), axis=1) * real).all() and not position[~real].any()
    if strategy == "wrap":
        spans = [each["input_ids"] + [0] * (-len(each["input_ids"]) % step) for each in documents(lengths)]
        flat = list(itertools.chain(*spans))
        assert ids.ravel().tolist() == flat + [0] * (-len(flat) % 6)
    order = rng.sample(range(len(ids)), len(ids))
    shuffled = pack.take(batch, order)
    assert lib.plain(shuffled["input_ids"]) == ids[order].tolist()
    found = [[] for _ in lengths]
    for piece in sorted(lib.plain(pack.unbatch(shuffled)), key=lambda piece: piece["input_ids"]):
        found[piece["n"]] += piece["input_ids"]
    assert found == [each["input_ids"] for each in documents(lengths)]


def test_the_examples_of_wrap_and_align(lib):
    wrapped = ck.Pack(4, strategy="wrap")(lib.each([1, 1, 1], [2, 2, 2]))
    assert lib.plain([wrapped["input_ids"], wrapped["positions"]]) == [
        [[1, 1, 1, 2], [2, 2, 0, 0]],
        [[0, 1, 2, 0], [0, 1, 0, 0]],
    ]
    assert lib.plain(ck.Pack(8, align=4)(lib.each([1, 2, 3], [4]))["input_ids"]) == [[1, 2, 3, 0, 4, 0, 0, 0]]
    for options, message in ({"strategy": "wrap", "max_segments": 2}, "no max_segments"), ({"align": 3}, "no multiple"):
        with pytest.raises(ck.CollateError, match=message):
            ck.Pack(4, **options)


def test_an_optional_field_is_filled(lib):
    pack = ck.Pack(4, {"a": ck.Pad(), "b": ck.Pad(-1, optional=True)}, strategy="sequential", **lib.options)
    assert lib.plain(pack([{"a": [1, 2]}, {"a": [3], "b": [4]}])["b"]) == [[-1, -1, 4, -1]]


def test_outputs_come_back_to_their_samples(lib):
    pack = ck.Pack(5, rows=2)
    batch = pack(lib.each([1, 2], [3, 4, 5]))
    batch["logits"] = batch["input_ids"]
    assert [lib.plain(each["logits"]) for each in pack.unbatch(batch, like={"logits": "input_ids"})] == [
        [1, 2],
        [3, 4, 5],
    ]
    with pytest.raises(ck.CollateError, match="like="):
        pack.unbatch(batch)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (documents([6])[0], "sample 1.*length 6"),
        (documents([0])[0], "sample 1.*empty"),
        (documents([2])[0] | {"weights": [[1.0]]}, "sample 1.*length 1"),
        ({"input_ids": [1], "n": 1}, "sample 1|no sample"),
        (None, "sample 1"),
    ],
)
def test_bad_samples(bad, message):
    pack, samples = ck.Pack(5, RULES, rows=2), [*documents([2]), bad]
    with pytest.raises(ck.CollateError, match=message):
        pack(samples)
    stream = pack.stream(samples)
    with pytest.raises(ck.CollateError, match=message):
        next(stream)
    assert [batch["n"].tolist() for batch in stream] == [[0]]


@packers
@given(st.lists(st.integers(1, 14), max_size=50), segments, st.integers(1, 3), st.integers(0, 12), st.booleans())
def test_a_stream_loses_nothing_and_resumes(lib, strategy, lengths, most, rows, stop, aligned):
    options = {"max_segments": None if strategy == "wrap" else most, "align": 5 if aligned else None} | lib.options
    pack = ck.Pack(5, RULES, strategy=strategy, overflow="split", rows=rows, **options)
    batches = list(pack.stream(iter(documents(lengths))))
    found = [[] for _ in lengths]
    for batch in batches:
        assert tuple(batch["input_ids"].shape) == (rows, 5)
        for piece in lib.plain(pack.unbatch(batch)):
            found[piece["n"]] += piece["input_ids"]
    assert found == [each["input_ids"] for each in documents(lengths)]
    first, second = pack.stream(documents(lengths)), pack.stream(documents(lengths))
    taken = list(itertools.islice(first, stop))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert lib.plain([*taken, *second]) == lib.plain(batches)


@packers
def test_an_endless_stream_holds_little_and_starves_nobody(strategy):
    awkward = itertools.chain([[1] * 7], itertools.repeat([2] * 8), [])
    assert next(ck.Pack(8, rows=1, strategy=strategy).stream(awkward))["input_ids"][0, 0] == 1
    rng, taken = np.random.default_rng(0), itertools.count()
    source = ({"input_ids": [1] * rng.integers(1, 33), "n": n} for n in taken)
    stream, seen = ck.Pack(32, rows=4, strategy=strategy).stream(source), set()
    for batch in itertools.islice(stream, 300):
        seen.update(batch["n"].tolist())
    assert len(stream._source.held) < 100 and seen >= set(range(next(taken) - 200))


def test_a_stream_refuses_another_state():
    stream = ck.Pack(4, rows=1).stream([[1, 2]] * 40)
    next(stream)
    for pack, source, message in (
        (ck.Pack(6, rows=1), [[1, 2]] * 40, "length=4"),
        (ck.Pack(4, rows=1), [[1]] * 40, "other lengths"),
    ):
        with pytest.raises(ck.CollateError, match=message):
            pack.stream(source).load_state_dict(stream.state_dict())
    with pytest.raises(ck.CollateError, match="has begun"):
        stream.load_state_dict(stream.state_dict())


def test_segment_mask(lib):
    ids = lib([[1, 1, 2, 0, 0]], "int32")
    causal = [[1, 0, 0, 0, 0], [1, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]]
    assert lib.plain(ck.segment_mask(ids)) == [[causal]] and lib.dtype_of(ck.segment_mask(ids)) == "bool"
    assert lib.plain(ck.segment_mask(ids, causal=False)) == [[[[1, 1, 0, 0, 0], *causal[1:]]]]
    additive = lib.host(ck.segment_mask(ids, dtype="float32"))
    np.testing.assert_array_equal(additive[0, 0], np.where(causal, 0, np.finfo("float32").min), strict=True)


@pytest.mark.parametrize("lengths", [[2, 3], [2, 2, 3]])
def test_what_belongs_to_rows_stays_with_them(lib, lengths):
    pack = ck.Pack(4, {"input_ids": ck.Pad(), "weights": ck.Drop()}, **lib.options)
    batch = pack(documents(lengths))
    batch |= {"mask": ck.segment_mask(batch["segment_ids"]), "first": batch["input_ids"][:, 0]}
    for like in (None, {"mask": "input_ids", "first": "input_ids"}):
        for part in pack.split(batch, 2, like=like):
            assert lib.plain(part["mask"]) == lib.plain(ck.segment_mask(part["segment_ids"]))
            assert lib.plain(part["first"]) == lib.plain(part["input_ids"][:, 0])
        assert [lib.plain(each["n"]) for each in pack.unbatch(batch, like=like)] == list(range(len(lengths)))


def test_groups_keep_their_order_and_a_split_sample_falls_into_pieces(lib):
    pack = ck.Pack(2, overflow="split")
    (part,) = pack.split(pack(lib.each([1, 2, 3, 4, 5], [6, 7])), groups=[[3, 2, 1, 0]])
    assert lib.plain(part["input_ids"]) == [[6, 7], [5, 0], [3, 4], [1, 2]]
    assert [each["input_ids"] for each in lib.plain(pack.unbatch(part))] == [[3, 4, 5], [1, 2], [6, 7]]


def test_a_stream_checks_the_samples_that_it_slices():
    pack = ck.Pack(2, rows=1, overflow="split")
    for sample in (np.ma.masked_array([1, 2, 3], [0, 1, 0]), {1, 2, 3}, b"abc"):
        with pytest.raises(ck.CollateError, match="sample 0"):
            list(pack.stream([sample]))
    assert {batch["input_ids"].dtype.name for batch in pack.stream([array.array("H", [1, 2, 3])])} == {"uint16"}
