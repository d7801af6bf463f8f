"""Running the manual's examples as a user would."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
QUICKSTART = ["quickstart"]
EXAMPLES = {
    "numpy": [*QUICKSTART, "speech_stream"],
    "cuda": ["quickstart_cuda"],
    "cupy": ["quickstart_cupy"],
    "torch": [
        "translation_rnn",
        "mixup",
        "detection",
        "torch_loader",
        "reinforcement",
        "speech_ctc",
        "molecules",
        "evaluation",
        "flex_packed",
    ],
    "jax": ["jax_training", "jax_hosts"],
    "mlx": ["mlx_training"],
    "models": [
        "bert",
        "finetune",
        "hf_trainer",
        "chat",
        "preference",
        "vision_language",
        "whisper",
        "span_corruption",
        "whole_words",
        "hard_negatives",
        "embeddings",
        "generate",
        "trl_sft",
        "accumulation",
    ],
    "pipelines": ["hf_datasets", "grain_loader", "ray_data", "table_loader", "pack_corpus", "pack_corpus_ray"],
    "types": ["jraph_padded"],
}
_BRINGS = {"tables": "pyarrow", "cuda": "torch"}


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def failures_in_page(page, covered):
    """Run a page's blocks as one session, but for those that need a library or a GPU that is not covered."""
    available = {*covered, *(library for name, library in _BRINGS.items() if name in covered)}
    blocks = []
    for block in re.findall(r"```pycon\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        needs = set(re.findall(r">>> (?:import|from) (torch|jax|cupy|mlx|pyarrow)", block))
        if "torch" in needs and '"cuda"' in block:
            needs.add("cuda")
        if needs <= available:
            blocks.append(block)
    test = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, page.name, str(page), 0)
    return doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(test).failed
