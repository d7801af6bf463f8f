"""Fine-tuning on conversations. Only what the assistant says is scored."""

import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

import collatekit as ck

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
tokenizer.chat_template = (  # its generation block is what marks the answers
    "{% for turn in messages %}{{ turn.role + ': ' }}{% if turn.role == 'assistant' %}"
    "{% generation %}{{ turn.content + eos_token }}{% endgeneration %}"
    "{% else %}{{ turn.content + '\n' }}{% endif %}{% endfor %}"
)
talks = [["Name a tree.", "An oak.", "And a bird?", "A wren."], ["Hello!", "Good morning."], ["Two and two?", "Four."]]
samples = [
    tokenizer.apply_chat_template(
        [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(talk)],
        return_assistant_tokens_mask=True,
    )
    for talk in talks
]

torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), use_cache=False, **sizes))

recipe = ck.CausalLM(tokenizer.eos_token_id, flatten=True, backend="torch")
ck.check(recipe, lambda batch: {"logits": model(**batch).logits}, samples, like={"logits": "input_ids"})

batch = recipe(samples)
print("scored:", tokenizer.decode(batch["labels"][batch["labels"] != -100]))
optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-2), []
for _ in range(10):
    loss = model(**batch).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
assert losses[-1] < losses[0] - 2
