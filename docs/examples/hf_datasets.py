"""A `datasets.Dataset` by rows into a DataLoader, and by columns through `map` and `with_transform`."""

from datasets import Dataset
from torch.utils.data import DataLoader

import collatekit as ck

dataset = Dataset.from_dict({"ids": [[1, 2, 3], [4], [5, 6], [7]], "label": [0, 1, 0, 1], "text": list("abcd")})
rules = {"ids": ck.Pad(0, length=3, mask=True)}
collator = ck.Collator(rules, backend="torch")

by_rows = next(iter(DataLoader(dataset, batch_size=4, collate_fn=collator)))
on_the_fly = dataset.with_transform(collator.from_columns)[:4]
stored = dataset.map(ck.Collator(rules).from_columns, batched=True, batch_size=2)[:]

assert by_rows["ids"].tolist() == on_the_fly["ids"].tolist() == stored["ids"]
assert by_rows["ids_mask"].tolist() == on_the_fly["ids_mask"].tolist() == stored["ids_mask"]
print(stored)
