"""The manual's table "Which form is safe", held to `check` on a tiny model of each kind of layer."""

import numpy as np
import pytest
import transformers as hf

import collatekit as ck
from tests.examples import ROOT
from tests.with_models.tiny import TEXT, frozen

DOCUMENTS = [np.random.default_rng(length).integers(5, 50, length).tolist() for length in (9, 3, 14, 6, 2)]
SMALL = {"vocab_size": 50, "initializer_range": 0.3}
STATE_SPACE = {"hidden_size": 32, "state_size": 4, "num_hidden_layers": 2, **SMALL}
LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 4, "mamba_chunk_size": 8}
CONFIGS = {
    "Llama": lambda: hf.LlamaConfig(**TEXT | SMALL),
    "GPT-2": lambda: hf.GPT2Config(n_embd=32, n_layer=2, n_head=2, **SMALL),
    "Mistral": lambda: hf.MistralConfig(sliding_window=4, **TEXT | SMALL),
    "Bloom": lambda: hf.BloomConfig(hidden_size=32, n_layer=2, n_head=2, **SMALL),
    "MPT": lambda: hf.MptConfig(d_model=32, n_layers=2, n_heads=2, **SMALL),
    "Mamba": lambda: hf.MambaConfig(**STATE_SPACE),
    "Mamba2": lambda: hf.Mamba2Config(num_heads=4, head_dim=16, n_groups=1, chunk_size=8, **STATE_SPACE),
    "Bamba": lambda: hf.BambaConfig(attn_layer_indices=[1], **MAMBA, **TEXT | SMALL),
    "LFM2": lambda: hf.Lfm2Config(layer_types=["conv", "full_attention"], **TEXT | SMALL),
    "Qwen3.5": lambda: hf.Qwen3_5TextConfig(
        layer_types=["linear_attention", "full_attention"], head_dim=16, **LINEAR, **TEXT | SMALL
    ),
}


def table():
    """Each model's four cells."""
    section = (ROOT / "docs" / "chat.md").read_text().partition("## Which form is safe")[2].partition("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")][1:]
    return {name: cells for _, names, *cells in rows for name in names.split(", ")}


def is_safe(model, masked=False, **form):
    def logits(batch):
        del batch["labels"]
        if masked and batch["segment_ids"].max() > 1:  # a document alone keeps the model's own mask
            batch["attention_mask"] = ck.segment_mask(batch["segment_ids"], dtype="float32")
        return {"logits": model(**batch, use_cache=False).logits}

    try:
        ck.check(ck.CausalLM(0, backend="torch", **form), logits, DOCUMENTS, like={"logits": "input_ids"})
    except (ValueError, RuntimeError):  # ours, or a model's that refuses the form
        return False
    return True


def test_the_table_names_the_models_that_are_tested():
    assert table().keys() == CONFIGS.keys()


@pytest.mark.parametrize("name", CONFIGS)
def test_the_table_is_true(name):
    model = frozen(hf.AutoModelForCausalLM.from_config, CONFIGS[name]())
    right, left, joined, masked = table()[name]
    assert is_safe(model) == (right == "safe")
    assert is_safe(model, side="left") == (left == "safe")
    assert is_safe(model, side="left", position_ids=True)
    assert is_safe(model, flatten=True) == (joined == "safe")
    assert is_safe(model, pack=48) == (joined == "safe")
    assert is_safe(model, masked=True, pack=48) == (masked in ("safe", f"{name} only"))
