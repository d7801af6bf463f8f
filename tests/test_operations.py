"""`take`, `join`, `move` and `Like`. `tests/cases.py` holds the first two to the oracle, for a collator's rules."""

import dataclasses
import itertools
import random
import types

import numpy as np
import pytest

import collatekit as ck

ROWS = [[1, 2, 3], [4], [5, 6]]
PADDED = ck.Collator({"ids": ck.Pad(mask=True)})


def padded(lib, rows=ROWS, collator=PADDED):
    return collator([{"ids": lib(row), "name": str(row)} for row in rows])


def test_the_forms_of_rows(lib):
    batch, masks = padded(lib), ([True, False, True], np.array([True, False, True]), lib([True, False, True]))
    for rows in ([0, 2], (0, -1), np.array([0, 2], "uint8"), lib([0, 2]), slice(0, None, 2), range(0, 3, 2), *masks):
        assert lib.plain(PADDED.take(batch, rows)) == lib.plain(padded(lib, ROWS[::2]))
    assert lib.plain(PADDED.take(batch, slice(1, 9), trim=True)) == lib.plain(padded(lib, ROWS[1:]))
    for rows in ([], [False] * 3, slice(2, 1)):
        taken = PADDED.take(batch, rows)
        assert taken["ids"].shape == (0, 3) and lib.plain(PADDED.join([taken, batch])) == lib.plain(batch)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([3], "row 3 is out of range for a batch of 3"),
        ([-4], "row -4 is out of range"),
        (range(2**62), "out of range"),
        ([True], "the mask has 1 entries"),
        ([True, 2], "mixes bools"),
        ([0.0], "found float64"),
        (1, r"write \[row\]"),
        ([[0]], "has shape"),
    ],
)
def test_bad_rows(lib, rows, message):
    collator = dataclasses.replace(PADDED)
    for _ in range(2):
        with pytest.raises(ck.CollateError, match=message):
            collator.take(padded(lib), rows)
        collator.take(padded(lib), [0])


def documents(rng):
    def tokens(size):
        return rng.choices(range(3, 9), k=size)

    sizes = rng.choices(range(2, 6), k=rng.randint(2, 5))
    return [
        {"input_ids": tokens(size), "labels": tokens(size), "w": [0.5] * size, "n": size, "s": str(size)}
        for size in sizes
    ]


def pairs(rng):
    return [
        {"prompt_ids": it["input_ids"][:2], "chosen_ids": it["labels"], "rejected_ids": it["labels"][1:], "n": it["n"]}
        for it in documents(rng)
    ]


def translations(rng):
    return [each | {"labels": each["labels"][: rng.randint(1, 4)]} for each in documents(rng)]


def unlabelled(rng):
    return [{key: value for key, value in each.items() if key != "labels"} for each in documents(rng)]


WEIGHTS = {"w": ck.Pad(-1, like="input_ids")}
PLAIN_RECIPES = [
    (ck.CausalLM(9, rules=WEIGHTS), documents),
    (ck.CausalLM(9, side="left", position_ids=True, multiple_of=2, rules=WEIGHTS), documents),
    (ck.CausalLM(9, side="left", shift=True, eos_id=2, ignore_index=-1, rules=WEIGHTS), unlabelled),
    (ck.CausalLM(9, flatten=True, seq_idx=True, rules=WEIGHTS), documents),
    (ck.Seq2Seq(9, decoder_start_id=1, rules=WEIGHTS), translations),
    (ck.Seq2Seq(9, decoder_start_id=1, side="left", multiple_of=2, rules=WEIGHTS), translations),
    (ck.Preference(9), pairs),
    (ck.Preference(9, side="left"), pairs),
]
OTHER_RECIPES = [
    (ck.MaskedLM(9, 1, 9, special_ids=[], probability=0.9, seed=0, rules=WEIGHTS), unlabelled),
    (ck.CausalLM(9, rows=6, rules=WEIGHTS), documents),
    (ck.Preference(9, rows=6), pairs),
]
BY_SAMPLE = {"n": ck.Stack(), "s": ck.Keep()}
PACKERS = [
    (ck.CausalLM(9, pack=7, rules=WEIGHTS | BY_SAMPLE), documents),
    (ck.Pack(7, {"input_ids": ck.Pad(), "labels": ck.Pad(), "w": ck.Pad()} | BY_SAMPLE, rows=6), documents),
]


def name_of(value):
    return getattr(value, "__name__", type(value).__name__)


def drawn_groups(rng, count):
    rows, ends = rng.sample(range(count), count), sorted({0, count, *rng.choices(range(count), k=2)})
    return [rows[start:stop] for start, stop in itertools.pairwise(ends)]


@pytest.mark.parametrize(("recipe", "draw"), PLAIN_RECIPES, ids=name_of)
def test_a_recipes_batches_join_to_that_of_all_samples(lib, recipe, draw):
    recipe = dataclasses.replace(recipe, **lib.options)
    for rng in map(random.Random, range(12)):
        first, second = draw(rng), draw(rng)
        joined, expected = recipe.join([recipe(first), recipe(second)]), recipe(first + second)
        assert lib.plain(joined) == lib.plain(expected) and list(joined) == list(expected)
        assert all(getattr(joined[key], "dtype", None) == getattr(it, "dtype", None) for key, it in expected.items())


@pytest.mark.parametrize(("recipe", "draw"), PLAIN_RECIPES + OTHER_RECIPES, ids=name_of)
def test_a_recipes_take_agrees_with_unbatch_and_join_undoes_split(lib, recipe, draw):
    recipe = dataclasses.replace(recipe, **lib.options)
    for rng in map(random.Random, range(12)):
        samples = draw(rng)
        batch, trim, rows = recipe(samples), rng.random() < 0.5, rng.choices(range(len(samples)), k=rng.randint(0, 4))
        back = lib.plain(recipe.unbatch(batch))
        assert lib.plain(recipe.unbatch(recipe.take(batch, rows, trim=trim))) == [back[row] for row in rows]
        groups = drawn_groups(rng, recipe.rows or len(samples))
        assert lib.plain(recipe.join(recipe.split(batch, groups=groups, trim=trim), groups=groups)) == lib.plain(batch)


@pytest.mark.parametrize(("recipe", "draw"), PACKERS, ids=name_of)
def test_packed_rows_are_taken_and_joined_with_their_samples(lib, recipe, draw):
    recipe = dataclasses.replace(recipe, **lib.options)
    for rng in map(random.Random, range(12)):
        batch, other = recipe(draw(rng)), recipe(draw(rng))
        back, count = lib.plain(recipe.unbatch(batch)), batch["input_ids"].shape[0]
        assert lib.plain(recipe.unbatch(recipe.join([batch, other]))) == back + lib.plain(recipe.unbatch(other))
        assert lib.plain(recipe.unbatch(recipe.take(batch, [*range(count)] * 2))) == back * 2
        groups = drawn_groups(rng, count)
        joined = recipe.join(recipe.split(batch, groups=groups), groups=groups)
        assert sorted(map(repr, lib.plain(recipe.unbatch(joined)))) == sorted(map(repr, back))
        for key in ("input_ids", "labels", "w", "segment_ids"):
            assert lib.plain(joined[key]) == lib.plain(batch[key])


def test_nested_and_array_fills_are_padded_again(lib):
    rules = {
        "choices": ck.Pad(-1, nested=True, mask=True, lengths=True, side="left"),
        "centred": ck.Pad(-1, nested=True, mask=True, side="center", mode="edge"),
        "frames": ck.Pad([8, 9], batch_first=False),
        "plain": ck.Concat(),
        "masked": ck.Concat(mask=True, multiple_of=4),
    }
    collator = ck.Collator(rules, **lib.options)
    samples = [
        {"choices": ROWS[:size], "centred": ROWS[-size:], "frames": [[1, 2]] * size, "plain": row, "masked": row}
        for size, row in zip((1, 3, 2), ROWS, strict=True)
    ]
    assert lib.plain(collator.join([collator([each]) for each in samples])) == lib.plain(collator(samples))


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        (list, r"Custom\(collate, unbatch\)"),
        (ck.Concat(multiple_of=4), "offsets=True"),
        (ck.Pad(mode="edge"), "mask=True or lengths=True"),
        (ck.Pad(side="center"), "mask=True or lengths=True"),
    ],
)
def test_join_names_what_to_emit(rule, advice):
    collator = ck.Collator({"x": rule})
    with pytest.raises(ck.CollateError, match=advice) as caught:
        collator.join([collator([{"x": [1], "y": 1}])] * 2)
    assert caught.value.path == ("x",)


def test_batches_that_differ_are_refused(lib):
    batch, collator = padded(lib) | {"step": 1, "out": lib([[0]] * 3)}, dataclasses.replace(PADDED)
    assert collator.join([batch, batch])["step"] == 1
    for other, message in [
        (batch | {"step": 2}, r"field \['step'\]: batch 1 has 2, but batch 0 has 1"),
        (batch | {"out": lib([[0, 0]] * 3)}, r"field \['out'\].*\n.*like="),
        (batch | {"out": lib([[0]] * 3, "int8")}, r"field \['out'\]: batch 1 has int8"),
        (batch | {"out": [0] * 3}, r"field \['out'\]: batch 1 holds another kind"),
        (batch | {"more": 1}, "batch 1 has the field 'more', but batch 0 lacks it"),
    ]:
        with pytest.raises(ck.CollateError, match=message):
            collator.join([batch, other])
    for groups in ([[0, 1, 2], [2, 3, 4]], [[0, 1, 2], [3, 4]], [[0, 1], [2, 3, 4, 5]], []):
        with pytest.raises(ck.CollateError, match="groups"):
            collator.join([batch, batch], groups=groups)
    for batches in ([], batch, None):
        with pytest.raises(ck.CollateError, match="batch"):
            collator.join(batches)


def test_joined_indices_must_fit_their_dtype():
    collator = ck.Collator({"x": ck.Concat(offsets=True), "at": ck.Concat(index_into="x", offsets=True)})
    batch = collator([{"x": np.zeros(100), "at": np.int8([99])}])
    for call in (lambda: collator.join([batch] * 2), lambda: collator.take(batch, [0, 0])):
        with pytest.raises(ck.CollateError, match="int8 cannot index 200"):
            call()


@pytest.mark.parametrize(
    ("rule", "sample", "output", "like", "expected"),
    [
        (ck.Pad(mask=True), lambda n: (n * 320,), lambda n: (n, 7), {"lengths": lambda n: n // 320}, None),
        (ck.Pad(mask=True, side="left"), lambda n: (n + 1,), lambda n: (n,), {"lengths": lambda n: n - 1}, "left"),
        (ck.Pad(mask=True, axis=-1), lambda n: (8, n), lambda n: (n, 6), {"axis": 0}, None),
        (ck.Pad(mask=True, axis=(1, 2)), lambda n: (3, n, 7 - n), lambda n: (n, 7 - n), {"axis": (0, 1)}, None),
        (ck.Pad(lengths=True, side="center"), lambda n: (n,), lambda n: (n, n), {"axis": (0, 1)}, "center"),
        (ck.Concat(1, offsets=True), lambda n: (2, n), lambda n: (n,), {"axis": 0}, None),
        (ck.Concat(offsets=True), lambda n: (2 * n,), lambda n: (n, 3), {"lengths": lambda n: n // 2}, None),
    ],
)
def test_like(lib, rule, sample, output, like, expected):
    sizes, collator = (2, 5, 1, 4), ck.Collator({"x": rule})
    outputs = [np.arange(np.prod(output(size))).reshape(output(size)) for size in sizes]

    def with_output(rows):
        batch, own = collator([{"x": lib(np.ones(sample(sizes[row])))} for row in rows]), [outputs[row] for row in rows]
        joined = isinstance(rule, ck.Concat)
        out = ck.concat(own) if joined else ck.pad(own, -1, axis=like.get("axis", 0), side=expected or "right")
        return batch | {"out": (lib(out.values), None)}

    batch, options = with_output(range(4)), {"like": {"out": ck.Like("x", fill=-1, **like)}}
    assert [lib.plain(it["out"]) for it in collator.unbatch(batch, **options)] == [
        (it.tolist(), None) for it in outputs
    ]
    assert lib.plain(collator.take(batch, [2, 0], trim=True, **options)) == lib.plain(with_output([2, 0]))
    assert lib.plain(collator.join([with_output([0]), with_output([1, 2, 3])], **options)) == lib.plain(batch)


def test_like_with_lengths_of_its_own_and_generated_text(lib):
    batch = padded(lib) | {"out": lib([[7, 8]] * 3)}
    found = PADDED.unbatch(batch, like={"out": ck.Like("ids", lengths=lib([0, 2, 1]))})
    assert [lib.plain(each["out"]) for each in found] == [[], [7, 8], [7]]
    left = ck.Collator({"ids": ck.Pad(side="left", mask=True)})
    parts = [
        padded(lib, [[1]], left) | {"out": lib([[1, 7, 8]])},
        padded(lib, [[2, 3]], left) | {"out": lib([[2, 3, 9]])},
    ]
    joined = left.join(parts, like={"out": ck.Like("ids", fill=-1)})
    assert lib.plain(joined["out"]) == [[-1, 1, 7, 8], [2, 3, 9, -1]]


@pytest.mark.parametrize(
    ("rule", "shape", "like"),
    [
        (ck.Pad(mask=True, axis=-1), (2, 5, 32), "f"),
        (ck.Pad(mask=True, axis=-1), (2, 5), "f"),
        (ck.Pad(mask=True, axis=-1), (2, 4, 32), ck.Like("f", axis=0)),
        (ck.Pad(mask=True, axis=-1), (2, 4), ck.Like("f", axis=0, lengths=[1])),
        (ck.Pad(mask=True, axis=-1), (2, 4), ck.Like("f", axis=0, lengths=lambda n: n / 2)),
        (ck.Pad(mask=True, axis=-1), (2, 4), ck.Like("f", axis=0, lengths=lambda n: n - 4)),
        (ck.Pad(axis=-1), (2, 4), ck.Like("f", axis=0, lengths=lambda n: n - 1)),
        (ck.Concat(1, offsets=True), (8,), "f"),
        (ck.Concat(1, offsets=True), (7,), ck.Like("f", axis=0)),
    ],
)
def test_an_output_that_does_not_fit_names_like(rule, shape, like):
    collator = ck.Collator({"f": rule})
    batch = collator([{"f": np.ones((80, size))} for size in (5, 3)]) | {"o": np.ones(shape)}
    with pytest.raises(ck.CollateError, match="Like") as caught:
        collator.unbatch(batch, like={"o": like})
    assert caught.value.path == ("o",)


@pytest.mark.parametrize(
    "recipe", [ck.CausalLM(0), ck.CausalLM(0, flatten=True), ck.Pack(4), ck.Preference(0)], ids=repr
)
def test_hidden_states_follow_any_recipe(recipe):
    is_pair = isinstance(recipe, ck.Preference)
    batch = recipe([{"prompt_ids": row, "chosen_ids": [9], "rejected_ids": []} for row in ROWS] if is_pair else ROWS)
    batch["states"], like = (batch["input_ids"][..., None],) * 2, {"states": "input_ids"}
    for sample in recipe.unbatch(recipe.join(recipe.split(batch, 2, trim=True, like=like), like=like), like=like):
        states, ids = (sample[key][0] if is_pair else sample[key] for key in ("states", "input_ids"))
        assert [each[:, 0].tolist() for each in states] == [ids.tolist()] * 2


def test_move(lib, other):
    packed = ck.pack_time_major(lib.each([1.5], [2.0, 3.0], dtype="float32"))
    held = types.SimpleNamespace(x=lib([1], "int16"))
    batch = {"a": [lib([[True]]), "text", 3], "packed": packed, "held": held, "words": np.array(["a"])}
    for _ in range(2):
        moved = ck.move(batch, float_dtype="float64", **other.options)
        assert other.plain(moved["a"]) == [[[True]], "text", 3] and moved["words"] is batch["words"]
        assert (other.dtype_of(moved["held"].x), other.dtype_of(moved["packed"].data)) == (
            "int16",
            other.dtype("float64"),
        )
        assert type(moved["packed"]) is ck.TimeMajor and other.plain(moved["packed"].data) == [2, 1.5, 3]
    assert lib.plain(ck.move(batch)["a"]) == lib.plain(batch["a"]) and batch["held"] is held


def test_move_changes_no_value_in_silence(lib):
    with pytest.raises(ck.CollateError, match=r"field \['a'\]\[1\]: float32 cannot hold the value 1e\+39"):
        ck.move({"a": (1, np.array([1e39]))}, float_dtype="float32", **lib.options)
    with pytest.raises(ck.CollateError, match="float_dtype must be a float"):
        ck.move({}, float_dtype="int32")
    big = {"n": np.array([2**40, 1])}
    if lib.dtype("int64") == "int32":
        with pytest.raises(ck.CollateError, match="int32 cannot hold the value"):
            ck.move(big, **lib.options)
    else:
        assert lib.plain(ck.move(big, **lib.options)) == {"n": [2**40, 1]}
    grid = np.arange(6, dtype="int32").reshape(2, 3)
    for array in (grid[::-1], grid[:1][::-1], grid.astype(">i4"), np.broadcast_to(grid, grid.shape), grid[0, 0, ...]):
        assert lib.plain(ck.move(array, **lib.options)) == array.tolist()


@pytest.mark.parametrize("side", ["left", "right"])
def test_an_output_with_an_entry_for_each_nested_sequence(lib, side):
    collator = ck.Collator({"negatives": ck.Pad(nested=True, mask=True, side=side)}, **lib.options)
    batch = collator([{"negatives": [[1, 2, 3], [4]]}, {"negatives": [[5, 6]]}])
    vectors = np.arange(12).reshape(2, 2, 3)  # as wide as the tokens, which must not trim them
    batch |= {"scores": lib([[7, 8], [9, -1]]), "vectors": lib(vectors)}
    like = {"scores": ck.Like("negatives", fill=-1), "vectors": ck.Like("negatives", axis=())}
    samples = lib.plain(collator.unbatch(batch, like=like | {"scores": "negatives"}))
    assert [sample["scores"] for sample in samples] == [[7, 8], [9]]
    assert [sample["vectors"] for sample in samples] == [vectors[0].tolist(), vectors[1, :1].tolist()]
    parts = collator.split(batch, 2, trim=True, like=like)
    assert lib.plain(parts[1]["scores"]) == [[9]]
    assert lib.plain(collator.join(parts, like=like)["scores"]) == [[7, 8], [9, -1]]
    with pytest.raises(ck.CollateError, match=r"begins with \(2, 2\)"):
        collator.unbatch(batch | {"scores": lib([[7], [9]])}, like=like)
