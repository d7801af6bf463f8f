"""Text recipes, from Python lists to torch."""

from tokenizers import Tokenizer, models
from transformers import DataCollatorForSeq2Seq, DataCollatorWithFlattening, PreTrainedTokenizerFast
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

import collatekit as ck

from . import workloads
from .harness import Case
from .workloads import batches


def cases():
    vocabulary = Tokenizer(models.WordLevel({"<pad>": 0, "<unk>": 1}, unk_token="<unk>"))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=vocabulary, pad_token="<pad>")
    padded = {"DataCollatorForSeq2Seq": DataCollatorForSeq2Seq(tokenizer)}

    def labelled(row):  # the first third is a prompt
        return {"input_ids": row.tolist(), "labels": [-100] * (len(row) // 3) + row[len(row) // 3 :].tolist()}

    yield Case("text, padded", 25, batches(workloads.tokens, 8, labelled), ck.CausalLM(0, backend="torch"), padded)
    yield Case(
        "text, flattened",
        20,
        batches(workloads.tokens, 8, lambda row: {"input_ids": row.tolist()}),
        ck.CausalLM(0, flatten=True, backend="torch"),
        {"DataCollatorWithFlattening": DataCollatorWithFlattening(return_flash_attn_kwargs=True)},
    )

    def chat(row, **more):  # two questions and their answers, for us and for the peer
        ids, answers = row.tolist(), [4 * at // len(row) % 2 for at in range(len(row))]
        labels = [token if is_answer else -100 for token, is_answer in zip(ids, answers, strict=True)]
        ours = {"input_ids": ids, "assistant_masks": answers} | {key: [value] * len(ids) for key, value in more.items()}
        return ours, {"input_ids": ids, "labels": labels}

    recipe, peer = ck.CausalLM(0, backend="torch"), DataCollatorForLanguageModeling(0)
    for name, more in {"chat": {}, "chat, with a tokenizer's mask": {"attention_mask": 1}}.items():
        yield Case(
            name,
            10,
            lambda more=more: [
                tuple(map(list, zip(*[chat(row, **more) for row in workloads.tokens(32)], strict=True)))
                for _ in range(8)
            ],
            lambda both: recipe(both[0]),
            {"TRL's DataCollatorForLanguageModeling": lambda both: peer(both[1])},
        )
