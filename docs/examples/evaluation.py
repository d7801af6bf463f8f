"""An evaluation loop gathers the outputs of batches of different widths."""

import torch
from torch.utils.data import DataLoader

import collatekit as ck

torch.manual_seed(0)
sentences = [{"words": torch.randint(100, (size,)), "tags": torch.randint(5, (size,))} for size in range(1, 21)]
collator = ck.Collator({"words": ck.Pad(0, mask=True), "tags": ck.Pad(-100, like="words")})
tagger, device = torch.nn.Embedding(100, 5), torch.get_default_device()

outputs = []
with torch.no_grad():
    for batch in DataLoader(sentences, batch_size=6, collate_fn=collator):
        batch = ck.move(batch, device=device)
        outputs.append(ck.move(batch | {"predicted": tagger(batch["words"]).argmax(-1)}, backend="numpy"))

like = {"predicted": ck.Like("words", fill=-1)}
results = collator.join(outputs, like=like)
accuracy = (results["predicted"] == results["tags"])[results["words_mask"]].mean()

assert [len(each["predicted"]) for each in collator.unbatch(results, like=like)] == list(range(1, 21))
print(f"{results['predicted'].shape} predictions, accuracy {accuracy:.2f}")
