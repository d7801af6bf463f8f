"""`Media`, and positions on three axes."""

import dataclasses
import random
import tracemalloc

import numpy as np
import pytest

import collatekit as ck

IMAGE = 9
RULES = {"image": ck.Media(IMAGE)}
RECIPES = [
    ck.CausalLM(0, rules=RULES),
    ck.CausalLM(0, side="left", rows=6, rules=RULES),
    ck.CausalLM(0, flatten=True, align=2, rules=RULES),
    ck.CausalLM(0, pack=8, cu_seq_lens=True, rules=RULES),
    ck.Pack(8, RULES | {"input_ids": ck.Pad()}),
    ck.Seq2Seq(0, rules=RULES),
    ck.MaskedLM(0, 1, 10, special_ids=range(9, 99), probability=1, seed=0, rules=RULES),
    ck.Preference(0, rules=RULES),
]


def drawn(rng, lib, recipe):
    """Each image's value is the token behind its placeholder."""
    samples = []
    for at in range(rng.randint(1, 5)):
        tags = [10 * (at + 1) + each for each in range(rng.choice([0, 0, 1, 3]))]
        ids = [2, 2, *[token for tag in tags for token in (IMAGE, tag)]]
        sample = (
            {"prompt_ids": ids, "chosen_ids": [3], "rejected_ids": [4, 5]}
            if isinstance(recipe, ck.Preference)
            else {"input_ids": ids}
        )
        images = [np.full(2, tag, "float32") for tag in tags]
        forms = [lib(images), lib.each(*images)] if tags else [None, [], lib(np.zeros((0, 2), "float32"))]
        samples.append(sample | ({"image": rng.choice(forms)} if tags or rng.random() < 0.5 else {}))
    return samples


def assert_poured_rightly(lib, batch):
    tokens = lib.host(batch["input_ids"]).ravel()
    tags = tokens[np.flatnonzero(tokens == IMAGE) + 1].tolist()
    assert ("image" in batch) == ("image_lengths" in batch) == bool(tags)
    assert not tags or (lib.plain(batch["image"]), sum(lib.plain(batch["image_lengths"]))) == (
        [[it] * 2 for it in tags],
        len(tags),
    )


@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
def test_media_follow_their_tokens_through_every_operation(lib, recipe):
    recipe = dataclasses.replace(recipe, **lib.options)
    for rng in map(random.Random, range(15)):
        first, second = drawn(rng, lib, recipe), drawn(rng, lib, recipe)
        batch = recipe(first)
        parts = recipe.split(batch, size=1, trim=True)
        order = rng.sample(range(len(parts)), len(parts))
        again = recipe.join([parts[at] for at in order], groups=[[at] for at in order])
        taken, joined = recipe.take(batch, rng.choices(order, k=3)), recipe.join([batch, recipe(second)])
        for each in (batch, *parts, again, taken, joined):
            assert_poured_rightly(lib, each)
            for sample in lib.plain(recipe.unbatch(each)):
                ids, images = sample["input_ids"], sample.get("image", [])
                if isinstance(recipe, ck.Preference):
                    assert not images or images[0] == images[1]
                    ids, images = ids[0], images and images[0]
                assert [image[0] for image in images] == [token for token in ids if token > IMAGE]
        if isinstance(recipe, ck.Preference) or getattr(recipe, "flatten", False):
            assert lib.plain(joined) == lib.plain(recipe(first + second))


def seeing(ids, images=1):
    return {"input_ids": ids} | ({"image": np.ones((images, 2))} if images else {})


@pytest.mark.parametrize(
    ("recipe", "sample", "message"),
    [
        *[
            (
                ck.CausalLM(0, max_length=3, truncate="right", rules=RULES, **form),
                seeing([1, 2, 9, 9]),
                "1 of its 2 placeholders",
            )
            for form in ({}, {"flatten": True}, {"pack": 4})
        ],
        (ck.Pack(3, RULES | {"input_ids": ck.Pad()}, overflow="truncate"), seeing([1, 2, 3, 9]), "0 of its 1"),
        (ck.Pack(3, RULES | {"input_ids": ck.Pad()}, overflow="split"), seeing([9, 2, 3, 4]), "cut across rows"),
        (ck.CausalLM(0, pack=3, strategy="wrap", rules=RULES), seeing([9, 2]), "cut across rows"),
        (ck.CausalLM(0, rules=RULES), seeing([1, 2]), "this field, but no placeholder"),
        (ck.CausalLM(0, rules=RULES), seeing([9, 2], 0), "no such field, but the placeholder"),
        (
            ck.CausalLM(0, flatten=True, rules=RULES),
            seeing([9, 2, 3]) | {"seq_lengths": [1, 2]},
            "which of the sample's",
        ),
        (ck.CausalLM(0, rules=RULES), {"input_ids": [9, 2], "image": np.ones((1, 3))}, r"shape \(1, 3\)"),
    ],
)
def test_bad_media(lib, recipe, sample, message):
    with pytest.raises(ck.CollateError, match=rf"sample 1, field \['image'\]: .*{message}"):
        dataclasses.replace(recipe, **lib.options)([seeing([9, 1]), sample])


def test_what_media_allows_and_where():
    assert ck.CausalLM(0, max_length=2, truncate="right", rules=RULES)([seeing([9, 1, 2])])["image"].shape == (1, 2)
    pair = {"prompt_ids": [9, 1], "chosen_ids": [2], "rejected_ids": [3, 4], "image": [1.0]}
    with pytest.raises(ck.CollateError, match="0 of its 1 placeholders"):
        ck.Preference(0, max_length=3, truncate="left", rules=RULES)([pair])
    with pytest.raises(ck.CollateError, match=r"write Concat\(lengths=True"):
        ck.collate([seeing([9])], RULES)
    stream = ck.Pack(3, RULES | {"input_ids": ck.Pad()}, overflow="split", rows=1).stream(
        [seeing([9] * 4), seeing([9])]
    )
    with pytest.raises(ck.CollateError, match="longer than a row"):
        next(stream)
    assert [batch["image_lengths"].tolist() for batch in stream] == [[1]]
    columns = {"input_ids": [[9, 1], [9, 2, 2]], "image": np.array([[[1.0]], [[2.0]]])}
    assert ck.CausalLM(0, pack=5, rules=RULES).from_columns(columns)["image"].tolist() == [[2], [1]]


@pytest.mark.parametrize("rule", [ck.Concat(), ck.Stack(), None])
def test_packing_warns_of_images_in_the_samples_order(rule):
    samples = [{"input_ids": ids, "pixel_values": [[len(ids)]]} for ids in ([9, 1], [9, 2, 2])]
    with pytest.warns(UserWarning, match=r"rules=\{'pixel_values': Media\(\)\}"):
        assert ck.CausalLM(0, pack=5, rules={"pixel_values": rule})(samples)["pixel_values"].ravel().tolist() == [2, 3]
    assert ck.CausalLM(0, pack=5, rules={"pixel_values": ck.Media()})(samples)["pixel_values"].tolist() == [[3], [2]]
    samples[0]["pixel_values"] *= 2
    with pytest.raises(ck.CollateError, match=r"rules=\{'pixel_values': Media\(\)\}"):
        ck.CausalLM(0)(samples)


@pytest.mark.parametrize("as_list", [False, True])
def test_each_image_is_copied_once(as_list):
    images = np.ones((2, 3, 256, 256), "float32")
    samples = [{"input_ids": [9] * size, "image": list(images) if as_list else images} for size in (2, 4, 3)]
    ck.release_memory()
    tracemalloc.start()
    batch = ck.CausalLM(0, pack=8, rules=RULES)(samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.15 * batch["image"].nbytes


def with_positions(lib, length):
    return {
        "input_ids": list(range(1, length + 1)),
        "position_ids": lib(np.arange(3 * length).reshape(3, length) + 1, "int32"),
    }


@pytest.mark.parametrize("form", [{}, {"side": "left"}, {"flatten": True}, {"flatten": True, "align": 4}, {"pack": 6}])
def test_rotary_positions(lib, form):
    recipe, samples = ck.CausalLM(0, **form), [with_positions(lib, length) for length in (2, 3, 4)]
    batch = recipe(samples)
    ids, positions = lib.host(batch["input_ids"]), lib.host(batch["position_ids"])
    assert positions.shape == (4 if {"flatten", "pack"} & set(form) else 3, *ids.shape) and positions.dtype == ids.dtype
    assert (positions[-3][ids > 0] == ids[ids > 0]).all() and (
        len(positions) == 3 or (positions[0] == ids - 1)[ids > 0].all()
    )
    assert [lib.plain(each["position_ids"]) for each in recipe.unbatch(batch)] == [
        lib.plain(it["position_ids"]) for it in samples
    ]
    joined = recipe.join(recipe.split(batch, 2, trim=True))
    assert lib.plain(joined["position_ids"]) == positions.tolist()
    if not form:
        narrow = recipe.take(batch, [0, 1, 1], trim=True)  # three rows of three tokens
        assert lib.plain(recipe.unbatch(narrow)[0]["position_ids"]) == lib.plain(samples[0]["position_ids"])
        shifted = ck.CausalLM(0, shift=True, max_length=2, truncate="left")(samples[2:])
        assert lib.plain(shifted["position_ids"]) == [[[2, 3]], [[6, 7]], [[10, 11]]]


def test_positions_with_their_axes_last_stay(lib):
    samples = [{"input_ids": [1] * length, "position_ids": lib(np.ones((length, 3), "int32"))} for length in (3, 2)]
    assert tuple(ck.CausalLM(0)(samples)["position_ids"].shape) == (2, 3, 3)
    with pytest.warns(UserWarning, match="could be"):
        assert tuple(ck.CausalLM(0)(samples[:1])["position_ids"].shape) == (1, 3, 3)
    with pytest.raises(ck.CollateError, match=r"sample 1, field \['position_ids'\]: length 2, but"):
        ck.CausalLM(0)([with_positions(lib, 4), with_positions(lib, 2) | {"input_ids": [1] * 5}])


@pytest.mark.parametrize("form", [{"overflow": "split"}, {"strategy": "wrap"}])
def test_no_sample_with_media_is_cut_across_rows(form):
    with pytest.raises(ck.CollateError, match=r"sample 0.*cut across rows"):
        ck.CausalLM(0, pack=2, rules={"image": ck.Media()}, **form)([seeing([9, 1, 9]), seeing([9])])


@pytest.mark.parametrize("rule", [None, ck.Concat(offsets=True)])
def test_no_image_is_repeated_for_each_document(rule):
    sample = {"input_ids": [9, 1, 2, 3], "seq_lengths": [2, 2], "pixel_values": [[1.0]]}
    with pytest.raises(ck.CollateError, match="which of the sample's documents"):
        ck.CausalLM(0, flatten=True, rules={"pixel_values": rule})([sample])


def test_text_beside_rotary_samples_needs_positions_too(lib):
    with pytest.raises(ck.CollateError, match=r"(?s)sample 1.*Give every sample its positions"):
        ck.CausalLM(0)([with_positions(lib, 4), {"input_ids": lib([1, 2])}])


@pytest.mark.parametrize("key", ["token_type_ids", "mm_token_type_ids", "weights"])
@pytest.mark.parametrize("options", [{}, {"side": "left", "rows": 3}, {"max_length": 4, "truncate": "left"}])
def test_a_prompts_per_token_field_is_laid_out_with_both_rows(lib, key, options):
    recipe = ck.Preference(0, rules={"weights": ck.Pad(like="prompt_ids")} if key == "weights" else None, **options)
    pairs = [([1, 9, 9], [2, 3], [4]), ([9], [5], [6, 7])]
    samples = [
        {"prompt_ids": lib(prompt), "chosen_ids": lib(chosen), "rejected_ids": lib(rejected)}
        | {key: lib([int(token == 9) for token in prompt])}
        for prompt, chosen, rejected in pairs
    ]
    batch = recipe(samples)
    for each in (batch, recipe.take(batch, [1], trim=True), recipe.join(recipe.split(batch, 2, trim=True))):
        assert lib.plain(each[key]) == (lib.host(each["input_ids"]) == 9).astype(int).tolist()
    assert lib.plain(recipe.unbatch(batch)[1][key]) == ([1, 0], [1, 0, 0])


def test_without_a_prompt_a_pairs_token_types_come_along_as_they_are():
    recipe = ck.Preference(0)
    batch = recipe([{"chosen_ids": [2, 3], "rejected_ids": [4], "token_type_ids": [1, 1]}])
    assert recipe.unbatch(batch)[0]["token_type_ids"].tolist() == [1, 1]


def test_a_masked_lm_leaves_placeholders_alone_and_keeps_its_other_draws():
    options = {"special_ids": [0], "probability": 0.9}
    plain, with_media = ck.MaskedLM(0, 1, 10, **options), ck.MaskedLM(0, 1, 10, rules={"p": ck.Media(9)}, **options)
    ids, redrawn = np.array([9, 9, *[5] * 30]), 0
    for seed in range(100):
        expected, found = plain([ids], seed=seed), with_media([{"input_ids": ids, "p": [[1.0]]}], seed=seed)
        assert (found["input_ids"][0] == 9).tolist() == (ids == 9).tolist()
        assert found["labels"][0].tolist() == [-100, -100, *expected["labels"][0, 2:]]
        is_kept = expected["input_ids"][0, 2:] != 9
        assert (found["input_ids"] == expected["input_ids"])[0, 2:][is_kept].all()
        redrawn += not is_kept.all()
    assert redrawn


@pytest.mark.parametrize("key", ["assistant_masks", "mm_token_type_ids"])
@pytest.mark.parametrize("form", [{}, {"flatten": True}, {"pack": 4}])
def test_a_column_that_is_none_in_every_sample_stays_a_list(key, form):
    recipe = ck.CausalLM(0, **form)
    batch = recipe([{"input_ids": [1, 2], key: None}] * 2)
    assert batch[key] == [None, None]
    assert [(each["labels"].tolist()[1:], each[key]) for each in recipe.unbatch(batch)] == [([2], None)] * 2
