"""CTC on speech. Each clip gets back its own frames. As in wav2vec2, a frame is 400 audio samples, one every 320."""

import torch

import collatekit as ck

torch.manual_seed(0)
clips = [{"audio": torch.randn(size), "text": torch.randint(1, 30, (size // 2000,))} for size in (16000, 6500, 9000)]
collator = ck.Collator({"audio": ck.Pad(0.0, lengths=True), "text": ck.Concat(lengths=True)})
model = torch.nn.Conv1d(1, 30, kernel_size=400, stride=320)
optimizer = torch.optim.Adam(model.parameters(), 0.03)


def frames(lengths):
    return (lengths - 80) // 320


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
    assert len(clip["logits"]) == model(clip["audio"][None]).shape[1]  # as many frames as the clip has alone
    print(f"{len(clip['logits'])} frames: {decoded[decoded > 0].tolist()} for {clip['text'].tolist()}")
