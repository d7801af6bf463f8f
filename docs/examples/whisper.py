"""A few steps of fine-tuning Whisper."""

import numpy as np
import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration, WhisperProcessor

import collatekit as ck

torch.manual_seed(0)
processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
small = {"d_model": 24, "encoder_layers": 1, "decoder_layers": 1}  # so that this runs in seconds
config = WhisperConfig.from_pretrained("openai/whisper-tiny", **small)
model = WhisperForConditionalGeneration(config)

samples = []
for seconds, text in [(1, "Good morning."), (2, "It rains over the old harbour.")]:
    sound = np.random.default_rng(seconds).normal(size=16000 * seconds)
    features = processor(sound, sampling_rate=16000).input_features[0]
    samples.append({"input_features": features, "labels": processor.tokenizer(text).input_ids})

recipe = ck.Seq2Seq(
    config.pad_token_id, source="input_features", decoder_start_id=config.decoder_start_token_id, backend="torch"
)
optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-2), []
for _ in range(4):
    loss = model(**recipe(samples)).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(round(loss.item(), 2))
print("loss:", *losses)
assert losses[-1] < losses[0]
