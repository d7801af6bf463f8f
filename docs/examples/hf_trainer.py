"""A few Trainer steps on padded, flattened and packed batches. All three see the same losses."""

import tempfile

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import collatekit as ck

rng = np.random.default_rng(0)
dataset = [{"input_ids": rng.integers(1, 20, length).tolist()} for length in rng.integers(4, 24, 32)]

# With use_cache=True the model would let flattened and packed documents attend to each other.
config = LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2, use_cache=False
)


def train(recipe):
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=4,
            learning_rate=1e-2,
            logging_steps=1,
            remove_unused_columns=False,  # or columns such as prompt_length never reach the recipe
            use_cpu=True,
            report_to="none",
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = Trainer(LlamaForCausalLM(config), arguments, data_collator=recipe, train_dataset=dataset)
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


padded = train(ck.CausalLM(0, backend="torch"))
for form in ({"flatten": True}, {"pack": 48}):
    np.testing.assert_allclose(train(ck.CausalLM(0, backend="torch", **form)), padded, rtol=1e-5)
assert padded[-1] < padded[0]
print("The documents stayed apart:", padded)
