"""A few steps of direct preference optimization."""

import copy

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import collatekit as ck

torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=50, **sizes))
reference = copy.deepcopy(model).requires_grad_(False)

pairs = [
    {"prompt_ids": [5, 6, 7], "chosen_ids": [10, 2], "rejected_ids": [20, 21, 22, 2]},
    {"prompt_ids": [8], "chosen_ids": [11, 12, 13, 2], "rejected_ids": [23, 2]},
]
batch = ck.Preference(pad_id=0, backend="torch")(pairs)


def completion_log_probabilities(model):
    logits = model(batch["input_ids"], attention_mask=batch["attention_mask"]).logits
    by_token = logits[:, :-1].log_softmax(-1).gather(-1, batch["input_ids"][:, 1:, None])[..., 0]
    return (by_token * batch["completion_mask"][:, 1:]).sum(1)


optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for _ in range(5):
    chosen, rejected = (completion_log_probabilities(model) - completion_log_probabilities(reference)).chunk(2)
    loss = -torch.nn.functional.logsigmoid(0.1 * (chosen - rejected)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("margins:", (chosen - rejected).tolist())
assert (chosen > rejected).all()
