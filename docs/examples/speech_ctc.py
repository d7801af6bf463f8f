"""CTC on speech. The model makes a frame of every 320 audio samples, and each clip gets back its own frames."""

import torch

import collatekit as ck

torch.manual_seed(0)
clips = [{"audio": torch.randn(size), "text": torch.randint(1, 30, (size // 2000,))} for size in (16000, 6500, 9000)]
collator = ck.Collator({"audio": ck.Pad(0.0, lengths=True), "text": ck.Concat(lengths=True)})
model = torch.nn.Conv1d(1, 30, kernel_size=320, stride=320)
optimizer = torch.optim.Adam(model.parameters(), 0.03)


def frames(lengths):
    return lengths // 320


batch = collator(clips)
for _ in range(80):
    logits = model(batch["audio"][:, None]).transpose(1, 2)  # (B, T, V)
    sizes = frames(batch["audio_lengths"]), batch["text_lengths"]
    loss = torch.nn.functional.ctc_loss(logits.log_softmax(-1).transpose(0, 1), batch["text"], *sizes)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

for clip in collator.unbatch(batch | {"logits": logits}, like={"logits": ck.Like("audio", lengths=frames)}):
    decoded = clip["logits"].argmax(1).unique_consecutive()
    assert len(clip["logits"]) == len(clip["audio"]) // 320
    print(f"{len(clip['logits'])} frames: {decoded[decoded > 0].tolist()} for {clip['text'].tolist()}")
