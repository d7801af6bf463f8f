"""TRL's SFTTrainer with CausalLM as its collator. Padded, flattened or packed, the loss is on the answers alone."""

import tempfile

import torch
from datasets import Dataset
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM
from trl import SFTConfig, SFTTrainer

import collatekit as ck

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
prompts, answers = ["Name a tree.", "Hello!", "What is two and two?"], [" An oak.", " Good morning to you.", " Four."]
dataset = Dataset.from_dict({"prompt": prompts, "completion": answers})
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
config = LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.3, **sizes)


def train(collator):
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        arguments = SFTConfig(
            folder,
            packing=False,  # TRL refuses another collator with its own packing or padding_free: the recipe does both
            max_steps=2,
            learning_rate=1e-2,
            logging_steps=1,
            use_cpu=True,
            bf16=False,
            report_to="none",
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = SFTTrainer(
            LlamaForCausalLM(config),
            arguments,
            data_collator=collator,
            train_dataset=dataset,
            processing_class=tokenizer,
        )
        trainer.train()
    return trainer, [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


_, expected = train(None)  # with TRL's own collator
for form in ({}, {"flatten": True}, {"pack": 24}):
    recipe = ck.CausalLM(tokenizer.eos_token_id, backend="torch", **form)  # no eos_id: TRL adds the end token
    trainer, losses = train(recipe)
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)

    batch = next(iter(trainer.get_train_dataloader()))
    scored = [tokenizer.decode(each["labels"][each["labels"] != -100]) for each in recipe.unbatch(batch)]
    assert sorted(scored) == sorted(answer + tokenizer.eos_token for answer in answers)
    print(form, "has its loss on", scored)
