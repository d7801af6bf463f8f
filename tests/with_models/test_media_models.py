"""LLaVA, Qwen2-VL and Whisper."""

import pytest
import torch
import transformers as hf

import collatekit as ck
from tests.with_models.tiny import IMAGE, VISION_START, frozen, llava, logits_of, qwen

LIKE = {"logits": "input_ids"}
GRIDS = [[(1, 2, 4)], [], [(1, 4, 4), (1, 2, 2)], [(1, 4, 2)], []]  # packing changes their order


def words(count):
    return torch.randint(5, 40, (count,)).tolist()


def llava_sample(_, grids):
    ids = [*words(2), *[token for _ in grids for token in [IMAGE] * 4 + words(1)], *words(2)]
    return {"input_ids": ids} | ({"pixel_values": torch.randn(len(grids), 3, 8, 8)} if grids else {})


def qwen_sample(model, grids):
    sizes = [height * width for _, height, width in grids]
    images = [token for size in sizes for token in [VISION_START, *[IMAGE] * (size // 4), *words(1)]]
    ids = torch.tensor([*words(2), *images, *words(2)])
    sample = {"input_ids": ids, "mm_token_type_ids": (ids == IMAGE).long()}
    if grids:
        sample |= {"pixel_values": torch.randn(sum(sizes), 24), "image_grid_thw": torch.tensor(grids)}
    positions, _ = model.model.get_rope_index(ids[None], (ids == IMAGE).long()[None], sample.get("image_grid_thw"))
    return sample | {"position_ids": positions[:, 0]}


@pytest.fixture(scope="module", params=["llava", "qwen"])
def case(request):
    model, make = (llava(), llava_sample) if request.param == "llava" else (qwen(), qwen_sample)
    rules = {"pixel_values": ck.Media(IMAGE)} | ({"image_grid_thw": ck.Media()} if request.param == "qwen" else {})
    return model, [make(model, grids) for grids in GRIDS], rules


def alone(model, sample):
    """With no collator, and with the positions that the model finds by itself."""
    tokens = {key: torch.as_tensor(sample[key])[None] for key in ("input_ids", "mm_token_type_ids") if key in sample}
    model.model.rope_deltas = None
    return model(**tokens, **{key: sample[key] for key in ("pixel_values", "image_grid_thw") if key in sample}).logits[
        0
    ]


def assert_as_alone(model, recipe, batch, samples):
    for found in recipe.unbatch(batch | logits_of(model)(batch), like=LIKE):
        (sample,) = [it for it in samples if torch.as_tensor(it["input_ids"]).tolist() == found["input_ids"].tolist()]
        torch.testing.assert_close(found["logits"], alone(model, sample), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("form", [{}, {"side": "left"}, {"flatten": True}, {"pack": 20}, {"pack": 20, "align": 4}])
def test_each_sample_gets_its_own_images(case, form):
    model, samples, rules = case
    recipe = ck.CausalLM(0, rules=rules, backend="torch", **form)
    assert ck.check(recipe, logits_of(model), samples, like=LIKE) < 1e-4
    batch = recipe(samples)
    for part in [batch, recipe.take(batch, [-1, 0]), recipe.take(batch, [1]), *recipe.split(batch, 2)]:
        assert_as_alone(model, recipe, part, samples)


def test_concat_gives_a_sample_anothers_image_and_the_warning_mends_it(case):
    model, samples, rules = case
    samples = [sample for sample in samples if "pixel_values" in sample]
    wrong = ck.CausalLM(0, rules=dict.fromkeys(rules, ck.Concat(offsets=True)), pack=20, backend="torch")
    with pytest.warns(UserWarning, match="Media"), pytest.raises(ck.CollateError, match=r"Media\(\)"):
        ck.check(wrong, logits_of(model), samples, like=LIKE)
    mended = ck.CausalLM(0, rules=dict.fromkeys(rules, ck.Media()), pack=20, backend="torch")
    assert ck.check(mended, logits_of(model), samples, like=LIKE) < 1e-4


def test_both_rows_of_a_pair_get_its_images(case):
    model, samples, rules = case
    pairs = [
        {"prompt_ids": torch.as_tensor(sample["input_ids"]).tolist(), "chosen_ids": words(3), "rejected_ids": words(1)}
        | {key: sample[key] for key in rules if key in sample}
        for sample in samples
    ]

    def typed(inputs):  # Qwen2-VL finds its positions from these
        types = {"mm_token_type_ids": (torch.as_tensor(inputs["input_ids"]) == IMAGE).long()}
        return inputs | (types if "image_grid_thw" in inputs else {})

    def run(batch):
        model.model.rope_deltas = None
        return logits_of(model)(typed(batch))

    recipe = ck.Preference(0, rules=rules, backend="torch")
    assert ck.check(recipe, run, pairs, like=LIKE) < 1e-4
    batch = recipe(pairs)
    parts = [batch, recipe.take(batch, [3, 2]), *recipe.split(batch, groups=[[0, 2], [1, 4], [3]])]
    for part, rows in zip(parts, [range(5), [3, 2], [0, 2], [1, 4], [3]], strict=True):
        for found, row in zip(recipe.unbatch(part | run(part), like=LIKE), rows, strict=True):
            for logits, key in zip(found["logits"], ("chosen_ids", "rejected_ids"), strict=True):
                sample = typed(pairs[row] | {"input_ids": pairs[row]["prompt_ids"] + pairs[row][key]})
                torch.testing.assert_close(logits, alone(model, sample), atol=1e-3, rtol=1e-4)


def test_whisper_has_the_loss_of_its_documented_collator():
    processor = hf.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    sizes = {f"{half}_{name}": 2 for half in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    config = hf.WhisperConfig.from_pretrained("openai/whisper-tiny", d_model=16, init_std=0.3, **sizes)
    model = frozen(hf.WhisperForConditionalGeneration, config)
    samples = [
        {
            "input_features": processor(torch.randn(800 * len(text)).numpy(), sampling_rate=16000).input_features[0],
            "labels": processor.tokenizer(text).input_ids,
        }
        for text in ("Good morning", "It rains over the old harbour", "No")
    ]
    theirs = processor.feature_extractor.pad(
        [{"input_features": sample["input_features"]} for sample in samples], return_tensors="pt"
    )
    text = processor.tokenizer.pad([{"input_ids": sample["labels"]} for sample in samples], return_tensors="pt")
    assert (text.input_ids[:, 0] == config.decoder_start_token_id).all()
    theirs["labels"] = text.input_ids.masked_fill(text.attention_mask == 0, -100)[:, 1:]

    recipe = ck.Seq2Seq(
        config.pad_token_id, source="input_features", decoder_start_id=config.decoder_start_token_id, backend="torch"
    )
    batch = recipe(samples)
    assert torch.equal(batch["labels"], theirs["labels"])
    torch.testing.assert_close(model(**batch).loss, model(**theirs).loss)
    assert ck.check(recipe, logits_of(model), samples, like={"logits": "labels"}) < 1e-4
