"""Small random models, built from a config."""

import torch
import transformers as hf

TEXT = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
    "use_cache": False,
}
IMAGE, VISION_START = 48, 49


def frozen(kind, config):
    torch.manual_seed(0)
    return kind(config).eval().requires_grad_(False)


def llama(attention="sdpa", vocab_size=50, **more):
    config = hf.LlamaConfig(vocab_size=vocab_size, attn_implementation=attention, **TEXT, **more)
    return frozen(hf.LlamaForCausalLM, config)


def llava():
    """An image is (3, 8, 8), and has 4 tokens."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(image_size=8, patch_size=4, initializer_factor=5.0, **sizes),
        text_config=hf.LlamaConfig(vocab_size=50, **TEXT),
        image_token_index=IMAGE,
    )
    return frozen(hf.LlavaForConditionalGeneration, config)


def qwen():
    """A patch has 24 values, and 4 patches make a token."""
    rope = {"rope_type": "default", "rope_theta": 10.0, "mrope_section": [2, 3, 3]}
    vision = {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2, "patch_size": 2, "initializer_range": 0.3}
    config = hf.Qwen2VLConfig(
        text_config={"vocab_size": 50, "rope_parameters": rope, "bos_token_id": 1, "eos_token_id": 2, **TEXT},
        vision_config=vision,
        image_token_id=IMAGE,
        vision_start_token_id=VISION_START,
    )
    return frozen(hf.Qwen2VLForConditionalGeneration, config)


def logits_of(model):
    return lambda batch: {"logits": model(**batch, use_cache=False).logits}
