"""Text recipes, from Python lists to torch."""

from tokenizers import Tokenizer, models
from transformers import DataCollatorForSeq2Seq, DataCollatorWithFlattening, PreTrainedTokenizerFast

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
