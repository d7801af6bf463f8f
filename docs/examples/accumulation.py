"""Gradient accumulation. Micro-batches give the whole batch's gradient if each divides by the whole batch's count."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import collatekit as ck

torch.manual_seed(0)
samples = [{"input_ids": torch.randint(1, 64, (length,))} for length in (3, 20, 5, 14, 2, 9)]
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=64, use_cache=False, **sizes))


def gradient(losses):
    model.zero_grad()
    for loss in losses:
        loss.backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


for form in ({}, {"flatten": True}, {"pack": 20}):
    recipe = ck.CausalLM(0, backend="torch", **form)
    batch = recipe(samples)
    whole = gradient([model(**batch).loss])

    parts = recipe.split(batch, 3, trim=True)
    count = sum((part["labels"][:, 1:] != -100).sum() for part in parts)  # the model shifts: column 0 is no target
    torch.testing.assert_close(gradient(model(**part, num_items_in_batch=count).loss for part in parts), whole)

    mean_of_means = gradient(model(**part).loss / len(parts) for part in parts)  # the usual mistake
    error = (mean_of_means - whole).norm() / whole.norm()
    assert error > 0.01
    print(f"{form}: {count} targets. Averaging the micro-batches' losses would be off by {error:.0%}.")
