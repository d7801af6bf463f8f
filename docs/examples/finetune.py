"""Instruction fine-tuning of DistilGPT-2 for a few steps. Only the answers and their end token are scored."""

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import collatekit as ck

torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

samples = []
for word in ("cat", "green river", "a tall old tree", "snow", "the last train home", "bread", "two birds", "moon"):
    prompt = tokenizer.encode(f"Instruction: write '{word}' in capitals.\nAnswer:")
    samples.append({"input_ids": prompt + tokenizer.encode(f" {word.upper()}"), "prompt_length": len(prompt)})

# GPT-2 has no pad token, so its end token serves as both.
recipe = ck.CausalLM(tokenizer.eos_token_id, eos_id=tokenizer.eos_token_id, backend="torch")
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
losses = []
for _ in range(4):
    for batch in DataLoader(samples, batch_size=4, shuffle=True, collate_fn=recipe):
        loss = model(**batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(round(loss.item(), 2))
print("loss:", *losses)
assert losses[-1] < losses[0] / 2
