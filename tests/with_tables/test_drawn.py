"""`from_columns` against the same rows collated one by one, results and errors alike."""

import dataclasses

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import collatekit as ck
from tests.calls import outcome, snapshot
from tests.tables import Table


def on_host(lib, batch):
    if isinstance(batch, dict):
        return {key: on_host(lib, value) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        return [on_host(lib, value) for value in batch]
    return np.from_dlpack(batch) if hasattr(batch, "__dlpack__") and lib.name == "array_api_strict" else batch


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_drawn_tables(lib, request):
    succeeded = 0
    for seed in range(request.config.getoption("cases")):
        drawn = Table(seed)
        collator = ck.Collator(drawn.rules or None, **drawn.options, **lib.options)
        for _ in range(4):  # the later ones meet a compiled plan
            table, rows = drawn.draw()
            expected = outcome(lambda rows=rows, c=collator: on_host(lib, c(rows)))
            assert outcome(lambda it=table, c=collator: on_host(lib, c.from_columns(it))) == expected, (seed, rows)
            succeeded += expected[0] == "dict"
            assert expected[0] in ("dict", "CollateError"), (seed, expected)
    assert succeeded > request.config.getoption("cases")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("form", ["polars", "record batch", "mapping"])
def test_every_form_gives_what_the_table_does(form, request):
    for seed in range(request.config.getoption("cases")):
        drawn = Table(seed)
        collator = ck.Collator(drawn.rules or None, **drawn.options)
        for _ in range(3):
            table, _ = drawn.draw()
            if form == "polars":
                other = pl.from_arrow(table, rechunk=False)
                table = other.to_arrow()
            elif form == "mapping":
                other = dict(zip(table.column_names, table.columns, strict=True))
            else:
                other = table.slice(0, len(table.to_batches()[0]) or 1).to_batches()[-1]
                table = pa.Table.from_batches([other])
            assert outcome(collator.from_columns, other) == outcome(collator.from_columns, table), seed


RECIPES = [
    ck.CausalLM(0),
    ck.CausalLM(0, eos_id=9, shift=True, side="left", rows=8),
    ck.CausalLM(0, flatten=True),
    ck.CausalLM(0, pack=8),
    ck.Seq2Seq(0, decoder_start_id=1),
    ck.MaskedLM(0, 1, 9, special_ids=[], probability=1, seed=0),
    ck.Preference(0),
    ck.Pack(8, {"input_ids": ck.Pad(), "attention_mask": ck.Pad(), "labels": ck.Pad(-100)}),
]


@pytest.mark.parametrize("recipe", RECIPES, ids=repr)
@pytest.mark.parametrize("convert", [lambda table: table, pl.from_arrow], ids=["arrow", "polars"])
def test_recipes_take_tables_without_rows(lib, recipe, convert, no_rows):
    keys = {"input_ids": "int32", "attention_mask": "int8", "labels": "int64"}
    if isinstance(recipe, ck.Preference):
        keys = dict.fromkeys(["prompt_ids", "chosen_ids", "rejected_ids"], "uint16")
    if isinstance(recipe, ck.MaskedLM):
        del keys["labels"]
    schema = pa.schema([*[(key, pa.list_(pa.from_numpy_dtype(it))) for key, it in keys.items()], ("n", pa.int64())])
    by_rows, by_columns = (dataclasses.replace(recipe, **lib.options) for _ in range(2))
    for lengths in [(2, 4, 3), (5, 2), (3,), (2, 6)]:
        rows = [
            {key: [1] * size if key == "attention_mask" else list(range(2, size + 2)) for key in keys}
            | {"n": np.int64(size)}  # a column of single numbers keeps its dtype
            for size in lengths
        ]
        table = pa.concat_tables([pa.Table.from_pylist([row], schema) for row in rows])
        found, expected = by_columns.from_columns(convert(table)), by_rows(rows)
        assert snapshot(on_host(lib, found)) == snapshot(on_host(lib, expected))
