"""`padding_mask` against torch's own transformer."""

import pytest
import torch

import collatekit as ck


@pytest.fixture
def samples():
    generator = torch.Generator().manual_seed(0)
    return [{"x": torch.randn(length, 8, generator=generator)} for length in (5, 2, 3)]


@pytest.fixture
def encoder():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        return torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()


@pytest.mark.parametrize("side", ["right", "left"])
def test_an_encoder_gives_each_sample_what_it_gives_it_alone(encoder, samples, side):
    def model(batch):
        return {"hidden": encoder(batch["x"], src_key_padding_mask=batch["x_padding_mask"])}

    collator = ck.Collator({"x": ck.Pad(padding_mask=True, side=side)})
    assert ck.check(collator, model, samples, like={"hidden": "x"}) < 1e-5


def test_check_finds_an_encoder_that_is_not_given_the_mask(encoder, samples):
    collator = ck.Collator({"x": ck.Pad(padding_mask=True)})
    with pytest.raises(ck.CollateError, match="The mask is ignored"):
        ck.check(collator, lambda batch: {"hidden": encoder(batch["x"])}, samples, like={"hidden": "x"})
