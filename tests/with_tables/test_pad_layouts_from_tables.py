"""Pad's padding mask and rows for each sequence, from a table's buffers."""

import polars as pl
import pyarrow as pa
import pytest

import collatekit as ck
from tests.calls import until_compiled

T, F = True, False
FLAT = {"nested": True, "flatten": True}
forms = pytest.mark.parametrize("convert", [lambda table: table, pl.from_arrow], ids=["arrow", "polars"])


@forms
def test_each_sequence_gets_a_row(lib, convert, no_rows):
    rules = {"x": ck.Pad(**FLAT, padding_mask=True, optional=True), "y": ck.Pad(-1, **FLAT, like="x", optional=True)}
    rows = [[[9]], [[1, 2], [3]], None, [], [[], [4]]]
    table = pa.concat_tables([pa.table({"x": part, "y": part}) for part in (rows[:3], rows[3:])]).slice(1)
    collator = ck.Collator(rules, **lib.options)
    for _ in until_compiled():
        assert lib.plain(collator.from_columns(convert(table))) == {
            "x": [[1, 2], [3, 0], [0, 0], [4, 0]],
            "x_padding_mask": [[F, F], [F, T], [T, T], [F, T]],
            "x_counts": [2, 0, 0, 2],
            "y": [[1, 2], [3, -1], [-1, -1], [4, -1]],
        }


@forms
def test_an_error_names_the_tables_row(convert):
    collator = ck.Collator({"x": ck.Pad(**FLAT, max_length=1)})
    with pytest.raises(ck.CollateError, match=r"sample 1, field \['x'\]: length 2"):
        collator.from_columns(convert(pa.table({"x": [[[1], [2], [3]], [[4, 5]]]})))


@forms
def test_a_column_may_be_the_padding_mask(lib, convert):
    collator = ck.Collator({"x": ck.Pad(mask=True, padding_mask="is_pad")}, **lib.options)
    table = convert(pa.table({"x": [[5, 6], [7]], "is_pad": [[T, F], None]}))
    for _ in until_compiled():
        batch = lib.plain(collator.from_columns(table))
        assert batch == {"x": [[5, 6], [7, 0]], "x_mask": [[F, T], [T, F]], "is_pad": [[T, F], [F, T]]}
