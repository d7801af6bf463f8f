"""A step of reinforcement learning: filter rows by reward, score micro-batches, and join the results in order."""

import torch

import collatekit as ck

torch.manual_seed(0)
policy = torch.nn.Sequential(torch.nn.Embedding(50, 16), torch.nn.Linear(16, 50), torch.nn.LogSoftmax(-1))
rollouts = [
    {
        "prompt": torch.randint(50, (2 + at % 5,)),
        "completion": torch.randint(50, (1 + at * 3 % 11,)),
        "reward": at % 3 - 1.0,
    }
    for at in range(24)
]
collator = ck.Collator({"prompt": ck.Pad(0, side="left", mask=True), "completion": ck.Pad(0, mask=True)})


def log_probabilities(part):
    """Of each completion's tokens. With the prompts padded on the left, all completions start in one column."""
    tokens = torch.cat([part["prompt"], part["completion"]], 1)
    predictions = policy(tokens)[:, part["prompt"].shape[1] - 1 : -1]
    return predictions.gather(2, part["completion"][..., None])[..., 0] * part["completion_mask"]


batch = collator(rollouts)
batch = collator.take(batch, batch["reward"] != 0, trim=True)  # the other rows teach nothing

groups = ck.plan_splits(batch["prompt_mask"].sum(1) + batch["completion_mask"].sum(1), max_tokens=48)
parts = [part | {"scores": log_probabilities(part)} for part in collator.split(batch, groups=groups, trim=True)]
scores = collator.join(parts, groups=groups, like={"scores": "completion"})["scores"]

torch.testing.assert_close(scores, log_probabilities(batch))
loss = -(scores.sum(1) * batch["reward"]).mean()
loss.backward()
print(f"{len(scores)} rows in {len(groups)} micro-batches, loss {loss.item():.3f}")
