"""LLaVA on packed samples with none, one and two images."""

import torch
import transformers as hf

import collatekit as ck

IMAGE = 49  # an image takes four of these placeholders
torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
config = hf.LlavaConfig(
    vision_config=hf.CLIPVisionConfig(image_size=8, patch_size=4, **sizes),
    text_config=hf.LlamaConfig(vocab_size=50, **sizes),
    image_token_index=IMAGE,
)
model = hf.LlavaForConditionalGeneration(config)

samples = [
    {"input_ids": [1, *[IMAGE] * 4, 5, 6], "prompt_length": 5, "pixel_values": torch.randn(1, 3, 8, 8)},
    {"input_ids": [1, 7, 8], "prompt_length": 2},
    {"input_ids": [1, *[IMAGE] * 8, 9, 10], "prompt_length": 9, "pixel_values": torch.randn(2, 3, 8, 8)},
]
recipe = ck.CausalLM(pad_id=0, pack=16, rules={"pixel_values": ck.Media(IMAGE)}, backend="torch")


def logits(batch):
    return {"logits": model(**batch, use_cache=False).logits}


print("largest difference:", ck.check(recipe, logits, samples, like={"logits": "input_ids"}))
model(**recipe(samples), use_cache=False).loss.backward()
