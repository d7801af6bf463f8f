"""Running the manual's examples as a user would."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    "numpy": ["quickstart", "speech_stream"],
    "torch": [
        "translation_rnn",
        "mixup",
        "detection",
        "torch_loader",
        "reinforcement",
        "speech_ctc",
        "molecules",
        "evaluation",
    ],
    "jax": ["jax_training", "jax_hosts"],
    "models": ["bert", "finetune", "hf_trainer", "chat", "preference", "vision_language", "whisper"],
    "pipelines": ["hf_datasets", "grain_loader", "ray_data", "table_loader", "pack_corpus", "pack_corpus_ray"],
}


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
