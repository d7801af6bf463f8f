"""What CUDA tensors and CuPy must both do."""

import numpy as np
import pytest

import collatekit as ck
from tests.examples import ROOT, failures_in_page
from tests.libraries import GPU_DTYPES

FLOATS = ["float16", "bfloat16", "float32", "float64"]


def test_the_manuals_page(gpu):
    assert not failures_in_page(ROOT / "docs" / "gpu.md", [gpu.route])


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_additive_segment_mask_has_its_dtype(gpu, dtype):
    mask = gpu.host(ck.segment_mask(gpu([[1, 2]]), dtype=dtype))
    assert mask.dtype.name == dtype
    assert (mask[0, 0] < -60_000).tolist() == [[False, True], [True, False]]


@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_a_fill_that_is_an_array_keeps_the_dtype(gpu, dtype):
    values = ck.pad(gpu.each([[1, 1], [1, 1]], [[0, 0]], dtype=dtype), (0, 1)).values
    assert (gpu.dtype_of(values), gpu.plain(values)) == (dtype, [[[1, 1], [1, 1]], [[0, 0], [0, 1]]])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mix", [ck.MixUp, lambda *alpha, **options: ck.CutMix(*alpha, axes=(0,), **options)])
def test_mixing_padded_rows_keeps_the_dtype(gpu, mix, dtype):
    recipe, rows = mix(1.0, num_classes=2, collator=ck.Collator((ck.Pad(mask=True), None))), [[8] * 6, [0] * 4]
    on_host = [recipe([(np.array(row, float), at) for at, row in enumerate(rows)], seed=seed)[0] for seed in range(8)]
    assert any(batch.values[1].any() for batch in on_host)  # some seed pairs the two
    for seed, expected in enumerate(on_host):
        found, _ = recipe([(gpu(row, dtype), at) for at, row in enumerate(rows)], seed=seed)
        assert gpu.dtype_of(found.values) == dtype
        assert np.allclose(gpu.host(found.values).astype(float), expected.values, rtol=0.02)


@pytest.mark.parametrize("dtype", GPU_DTYPES)
def test_a_field_that_follows_the_tokens_keeps_its_dtype(gpu, dtype):
    samples = [{"input_ids": gpu(row), "w": gpu([1] * len(row), dtype)} for row in ([5, 6], [7])]
    rules = {"w": ck.Pad(like="input_ids")}
    for recipe, expected in [
        (ck.CausalLM(0, eos_id=2, rules=rules), [[1, 1, 0], [1, 0, 0]]),
        (ck.CausalLM(0, flatten=True, multiple_of=4, rules=rules), [[1, 1, 1, 0]]),
        (ck.Pack(4, {"input_ids": ck.Pad(), "w": ck.Pad()}), [[1, 1, 1, 0]]),
    ]:
        weights = recipe.join(recipe.split(recipe(samples), 2))["w"]
        assert (gpu.dtype_of(weights), gpu.plain(weights)) == (dtype, expected)


def test_integers_that_lie_on_the_device_serve_as_options(gpu):
    lengths = gpu([2, 1])
    two, one = lengths
    assert gpu.plain(ck.length_mask(lengths, two)) == [[True, True], [True, False]]
    assert ck.pad([[5]], length=two).values.tolist() == [[5, 0]]
    assert ck.CausalLM(one) == ck.CausalLM(1)
    assert gpu.plain(ck.unpad(gpu([[5, 6], [7, 0]]), [two, one])) == [[5, 6], [7]]
    assert gpu.plain(ck.unpad(gpu([[[5, 6]]]), [(one, one)], axis=(0, 1))) == [[[5]]]
    assert gpu.plain(ck.Collator().take(gpu([5, 6, 7]), [two, one])) == [7, 6]
    assert ck.plan_packs([two, one], two) == [[0], [1]]


@pytest.mark.parametrize("value", [1.5, [1, 2]])
def test_what_is_no_integer_is_refused_on_the_device_too(gpu, value):
    with pytest.raises(ck.CollateError, match="length must be an integer"):
        ck.pad([[5]], length=gpu(value))


def test_host_samples_get_the_warnings_of_the_host(gpu):
    with pytest.warns(UserWarning, match="no label to score"):
        ck.CausalLM(0, eos_id=2, **gpu.options)([{"input_ids": [1, 2], "prompt_length": 2}])


@pytest.mark.parametrize("length", [3, 100_000])
def test_host_samples_may_be_rewritten_once_they_are_collated(gpu, length):
    collator, row, batches = ck.Collator(ck.Pad(), **gpu.options), np.zeros(length), []
    for value in range(5):
        row[:] = value
        batches.append(collator([row, row[:1]]))
    assert [np.unique(gpu.host(batch)[0]).tolist() for batch in batches[::-1]] == [[4], [3], [2], [1], [0]]
