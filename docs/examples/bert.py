"""Text classification, token classification and multiple choice with BERT's tokenizer, as transformers batches them."""

import transformers

import collatekit as ck

tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
texts = ["Short.", "This one is a good deal longer."]


def token_rules(**options):
    return {
        "input_ids": ck.Pad(tokenizer.pad_token_id, mask="attention_mask", mask_dtype="int64", **options),
        "token_type_ids": ck.Pad(0, like="input_ids", **options),
    }


def compare(rules, samples, theirs):
    batch = ck.Collator(rules, backend="torch")(samples)
    expected = theirs(tokenizer)(samples)
    assert batch.keys() == expected.keys() and all(batch[key].equal(expected[key]) for key in batch)
    print(theirs.__name__, tuple(batch["input_ids"].shape))


sentences = [{**tokenizer(text), "labels": 1} for text in texts]
compare(token_rules(), sentences, transformers.DataCollatorWithPadding)

tagged = [sample | {"labels": [2] * len(sample["input_ids"])} for sample in sentences]
tag_rule = {"labels": ck.Pad(-100, like="input_ids")}
compare(token_rules() | tag_rule, tagged, transformers.DataCollatorForTokenClassification)

questions = [{**tokenizer([text, text], ["Yes.", "Not at all."]), "labels": 0} for text in texts]
compare(token_rules(nested=True), questions, transformers.DataCollatorForMultipleChoice)
