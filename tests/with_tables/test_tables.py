"""Arrow, polars and pandas: files, what stays as it was, bad input, and memory."""

import datetime
import decimal
import gc
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import collatekit as ck
from collatekit import _native
from tests.calls import outcome, snapshot
from tests.examples import python

INTS = pa.list_(pa.int32())
TENSORS = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8, dtype="float32").reshape(2, 2, 2))
BIG = 2**53 + 1


def arrow_backed(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


every_library = pytest.mark.parametrize(
    "convert", [lambda table: table, pl.from_arrow, arrow_backed], ids=["arrow", "polars", "pandas"]
)
WRITERS = {
    "arrow": lambda table, path: pq.write_table(table, path, row_group_size=2),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path, row_group_size=2),
    "pandas": lambda table, path: table.to_pandas(integer_object_nulls=True).to_parquet(path, row_group_size=2),
}
READERS = {
    "arrow": lambda path: pq.read_table(path, memory_map=True),
    "polars": pl.read_parquet,
    "pandas": lambda path: pd.read_parquet(path, dtype_backend="pyarrow"),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("reader", READERS)
def test_parquet_files(lib, writer, reader, tmp_path):
    columns = {
        "ids": pa.array([[1, 2], None, [], [3]], INTS),
        "n": pa.array([2**31 - 1, None, 0, 1]),
        "point": [{"x": 0.5, "tags": [True]}] * 4,
        "name": ["a", "b", "c", "d"],
        "day": [datetime.date(2020, 1, 2)] * 4,
        "price": [decimal.Decimal("1.25")] * 4,
    }
    WRITERS[writer](pa.table(columns), tmp_path / "table.parquet")
    rules = {"ids": ck.Pad(-1, optional=True), "n": ck.Stack(fill=-1, optional=True)}
    batch = ck.Collator(rules, **lib.options).from_columns(READERS[reader](tmp_path / "table.parquet"))
    assert lib.plain(batch) == columns | {
        "ids": [[1, 2], [-1, -1], [-1, -1], [3, -1]],
        "n": [2**31 - 1, -1, 0, 1],
        "point": {"x": [0.5] * 4, "tags": [[True]] * 4},
    }


@every_library
def test_no_row_is_made_and_no_memory_shared(convert, no_rows):
    columns = {
        "number": pa.array([1.5, 2.5], pa.float32()),
        "gap": pa.array([BIG, None]),
        "flag": [True, False],
        "code": pa.array([7, 7]).dictionary_encode(),
        "list": pa.array([[1, 2], [3]], INTS),
        "large": pa.array([[1.0], [2.0]], pa.large_list(pa.float64())),
        "fixed": pa.array([[1, 2], [3, 4]], pa.list_(pa.int64(), 2)),
        "nested": [[[1], [2, 3]], [[4]]],
        "tensor": TENSORS,
        "struct": [{"a": 1, "b": [2]}] * 2,
        "text": ["a", "b"],
    }
    rules = {
        "gap": ck.Stack(fill=-1, optional=True),
        "list": ck.Pad(),
        "nested": ck.Pad(nested=True),
        "text": ck.Drop(),
    }
    table, collator = pa.table(columns), ck.Collator(rules)
    before = table.to_pylist()
    for _ in range(4):
        batch = collator.from_columns(convert(table))
        assert batch["gap"].tolist() == [BIG, -1] and batch["nested"].tolist() == [[[1, 0], [2, 3]], [[4, 0], [0, 0]]]
        assert snapshot(batch["tensor"]) == snapshot(TENSORS.to_numpy_ndarray())
        assert batch["code"].tolist() == [7, 7] and batch["number"].dtype == np.float32
        for array in [*batch.pop("struct").values(), *batch.values()]:
            array[...] = 0
        assert table.to_pylist() == before


def test_lists_take_the_dtype_of_pythons_but_in_pandas(lib):
    table = pa.table({"ids": pa.array([[1]], INTS), "x": pa.array([[0.5]], pa.list_(pa.float32()))})
    for convert, dtypes in [(pa.table, [lib.int, lib.float]), (arrow_backed, ["int32", "float32"])]:
        assert list(map(lib.dtype_of, ck.Collator(**lib.options).from_columns(convert(table)).values())) == dtypes


def test_keep_and_callables_get_lists():
    table = pa.table({"a": pa.array([[1, None], None], INTS), "b": pa.array([[2], []], INTS), "c": TENSORS})
    for each in (table, pl.from_arrow(table)):
        batch = ck.Collator({"a": ck.Keep(), "b": tuple, "c": ck.Keep()}).from_columns(each)
        assert (batch["a"], batch["b"], batch["c"][1].tolist()) == ([[1, None], None], ([2], []), [[4, 5], [6, 7]])
        assert batch["c"][1].flags.writeable


def test_pandas_columns_of_its_own_types():
    frame = pd.DataFrame(
        {
            "category": pd.Categorical([BIG, None]),
            "word": pd.Categorical(["a", "b"]),
            "flag": pd.array([True, None], "bool[pyarrow]"),
            "time": np.array(["2020-01-01", "NaT"], "datetime64[s]"),
            "struct": pd.array([{"n": BIG}, {"n": None}], pd.ArrowDtype(pa.struct([("n", pa.int64())]))),
            "nested": pd.array([[[1], [2, 3]], []], pd.ArrowDtype(pa.list_(INTS))),
        },
        index=[5, 5],
    )
    gaps = ck.Stack(fill=0, optional=True)
    batch = ck.Collator({"category": gaps, "flag": gaps, "struct": {"n": gaps}}).from_columns(frame)
    assert batch["category"].tolist() == batch["struct"]["n"].tolist() == [BIG, 0]
    assert (batch["word"], batch["flag"].tolist(), batch["time"].dtype) == (["a", "b"], [True, False], "datetime64[s]")
    assert [[item.tolist() for item in row] for row in batch["nested"]] == [[[1], [2, 3]], []]


@every_library
@pytest.mark.parametrize("rule", [None, ck.Pad(), ck.Concat(), ck.Pad(nested=True)])
@pytest.mark.parametrize("row", [0, 1])
def test_a_null_inside_a_list_names_its_row(convert, rule, row):
    values = [[BIG, 1], [BIG, 1]]
    values[row][1] = None
    values = [[each] for each in values] if getattr(rule, "nested", False) else values
    with pytest.raises(ck.CollateError, match="holds None") as caught:
        ck.Collator({"x": rule}).from_columns(convert(pa.table({"x": values})))
    assert (caught.value.sample, caught.value.path) == (row, ("x",))


TABLE = pa.table({"x": [[1], [2]]})
HOLED = pa.ExtensionArray.from_storage(TENSORS.type, pa.array([[1] * 4, [1, 2, 3, None]], TENSORS.storage.type))


def test_a_pandas_row_as_a_sample_is_refused_with_advice():
    rows = [row for _, row in pd.DataFrame({"ids": [[1, 2], [3]]}).iterrows()]
    collator = ck.Collator({"ids": ck.Pad()})
    with pytest.raises(ck.CollateError, match=r"to_dict\(\)"):
        collator(rows)
    assert collator([row.to_dict() for row in rows])["ids"].tolist() == [[1, 2], [3, 0]]


NANOSECONDS = pl.Series([1000, 1001]).cast(pl.Datetime("ns"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"a": pa.array([1, 2]), "b": pl.Series([1])}, r"field \['b'\]: 1 rows, but column 'a' has 2"),
        (pa.table([[1], [2]], names=["a", "a"]), r"field \['a'\]: several columns"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), r"field \['a'\]: several columns"),
        (pl.from_arrow(TABLE).lazy(), r"collect\(\)"),
        (TABLE[:0], "empty"),
        (pl.DataFrame(), "empty"),
        (TABLE["x"], "found ChunkedArray"),
        (pl.Series([1]), "found Series"),
        (pa.table({"x": [1, None]}), r"sample 1, field \['x'\]: found None"),
        (pa.table({"x": HOLED}), r"sample 1, field \['x'\]: its tensor holds a null"),
        (pl.from_arrow(pa.table({"x": HOLED})), r"sample 1, field \['x'\]: its tensor holds a null"),
        (pl.DataFrame({"t": NANOSECONDS}), r"sample 1, field \['t'\]: it has nanoseconds"),
        (pa.table({"t": pa.array([1000, 1001], pa.time64("ns"))}), r"sample 1, field \['t'\]: it has nanoseconds"),
        (pa.table({"t": pa.array([[], [1]], pa.list_(pa.time64("ns")))}), r"sample 1.*it has nanoseconds"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(ck.CollateError, match=message):
        ck.Collator().from_columns(table)


def beside_nan(times):
    records = pa.StructArray.from_arrays([times, pa.array([np.nan] * 3)], ["time", "value"])
    return pa.ListArray.from_arrays([0, 1, 2, 3], records)


HOLDERS_OF_TIMES = {
    "plain": lambda times: times,
    "dictionary": lambda times: times.dictionary_encode(),
    "fixed list": lambda times: pa.FixedSizeListArray.from_arrays(times, 1),
    "map": lambda times: pa.MapArray.from_arrays([0, 1, 2, 3], ["a", "b", "c"], times),
    "beside NaN": beside_nan,
}


@pytest.mark.parametrize("holder", HOLDERS_OF_TIMES)
@pytest.mark.parametrize("in_pandas", [False, True])
def test_arrows_times_are_refused_only_if_they_have_nanoseconds(holder, in_pandas):
    def collate(last):
        table = pa.table({"t": HOLDERS_OF_TIMES[holder](pa.array([1000, None, last], pa.time64("ns")))})
        columns = table.to_pandas(types_mapper=pd.ArrowDtype) if in_pandas else table
        return ck.Collator({"t": ck.Keep(optional=True)}).from_columns(columns)["t"]

    assert "datetime.time(0, 0, 0, 2)" in repr(collate(2000)[2])
    with pytest.raises(ck.CollateError, match=r"sample 2, field \['t'\]: it has nanoseconds"):
        collate(2001)


@pytest.mark.parametrize(
    "table", [TABLE, TABLE.to_batches()[0], pl.from_arrow(TABLE), pl.from_arrow(TABLE).lazy(), TABLE.to_pandas()]
)
def test_a_table_given_as_samples(table):
    stream = ck.Pack(4, rows=1).stream
    for call in (ck.collate, ck.pad, ck.CausalLM(0), ck.Pack(4), stream, lambda it: ck.collate([it], {"x": ck.Pad()})):
        with pytest.raises(ck.CollateError, match="from_columns"):
            call(table)


def test_arrays_and_frames_as_one_samples_value():
    frame = pl.DataFrame({"a": [1], "b": [2]})
    assert ck.stack([frame, frame]).tolist() == [[[1, 2]]] * 2
    assert ck.pad([pl.Series([BIG, 1]), pa.array([2])]).values.tolist() == [[BIG, 1], [2, 0]]
    for samples, message in [
        ([pa.array([BIG, None])], "holds a null"),
        ([pl.Series([BIG, None])], "holds a null"),
        ([pa.table({"a": [1, None]})], "holds a null"),
        ([pa.array([{"a": 1}])], "expected"),
        ([pa.array([[BIG, None]])], "cannot be collated"),
        ([pl.Series([[BIG, None]], dtype=pl.Array(pl.Int64, 2))], "holds a null"),
        ([frame, frame.select("b", "a")], r"sample 1: its columns are \['b', 'a'\]"),
        ([pl.DataFrame({"a": [BIG], "b": [0.5]})], "'a' has integers"),
    ]:
        with pytest.raises(ck.CollateError, match=message):
            ck.pad(samples)


def test_the_array_functions_take_a_column(no_rows):
    for column in (pa.chunked_array([[[1, 2]], [[3]]], INTS), pl.Series([[1, 2], [3]])):
        assert ck.pad(column).values.tolist() == [[1, 2], [3, 0]] and ck.concat(column).offsets.tolist() == [0, 2, 3]
    assert ck.stack(TENSORS).shape == (2, 2, 2)


def test_arrows_tensors_of_any_shape():
    kind = pa.struct([("data", pa.list_(pa.int8())), ("shape", pa.list_(pa.int32(), 2))])
    about = {"ARROW:extension:name": "arrow.variable_shape_tensor", "ARROW:extension:metadata": '{"permutation":[1,0]}'}
    rows = [{"data": [1, 2], "shape": [1, 2]}, None, {"data": [3, 4], "shape": [2, 1]}]
    schema = pa.ipc.read_schema(pa.schema([pa.field("x", kind, metadata=about)]).serialize())
    table = pa.table([pa.ExtensionArray.from_storage(schema.field(0).type, pa.array(rows, kind))], schema=schema)
    for each in (table, pl.from_arrow(table)):
        found = ck.Collator({"x": ck.Pad(axis=(0, 1), optional=True)}).from_columns(each)["x"]
        assert found.tolist() == [[[1, 0], [2, 0]], [[0, 0], [0, 0]], [[3, 4], [0, 0]]] and found.dtype == np.int8


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow], ids=["arrow", "polars"])
def test_suggest_takes_a_table_and_keeps_narrow_dtypes(convert):
    columns = {
        "ids": pa.array([[1, 2], [3], [4]], INTS),
        "wave": pa.array([[0.5], [1.0, 2.0], []], pa.list_(pa.float32())),
        "image": pa.array([{"pixels": [1, 2]}] * 3, pa.struct([("pixels", pa.list_(pa.uint8(), 2))])),
    }
    table = convert(pa.table(columns))
    code = ck.suggest(table, limit=2)
    batch = eval(code).from_columns(table)
    assert "From 2 rows" in code and batch["wave_mask"].sum() == 3
    assert (batch["ids"].dtype, batch["wave"].dtype, batch["image"]["pixels"].dtype) == ("int64", "float32", "uint8")


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow, arrow_backed], ids=["arrow", "polars", "pandas"])
def test_a_slice_costs_its_own_size(convert, tmp_path):
    """The table's values are 4 GB of a sparse file, and no more than the slice's may be copied or converted."""
    values = np.memmap(tmp_path / "values", np.int32, "w+", shape=10**9)
    column = pa.LargeListArray.from_arrays(np.arange(0, 10**9 + 1, 10**4), values)
    table, collator = convert(pa.table({"x": column}))[500:532], ck.Collator({"x": ck.Pad(mask=True)})
    pool = pa.default_memory_pool()
    allocated = pool.total_bytes_allocated()
    ck.release_memory()
    tracemalloc.start()
    batch = collator.from_columns(table)
    peak = tracemalloc.get_traced_memory()[1] + pool.total_bytes_allocated() - allocated
    tracemalloc.stop()
    assert batch["x"].shape == (32, 10**4)
    assert peak < (1.15 if _native.core else 3.5) * (batch["x"].nbytes + batch["x_mask"].nbytes)


@pytest.mark.parametrize(
    ("library", "table"),
    [
        ("polars", "polars.DataFrame({'x': [[1], None], 's': [{'a': 1}] * 2, 't': ['a', 'b']})"),
        ("pyarrow", "pyarrow.table({'x': [[1], None], 's': [{'a': 1}] * 2, 't': ['a', 'b']})"),
        ("pandas", "pandas.DataFrame({'x': [[1], None], 'n': pandas.array([1, 2], 'Int8')})"),
    ],
)
def test_no_other_library_is_needed(library, table):
    script = f"""
import sys
class Hiding:
    def find_spec(name, *rest):
        if name in {{"pyarrow", "polars", "pandas"}} - {{"{library}"}}:
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Hiding)
import {library}, collatekit as ck
collator = ck.Collator({{"x": ck.Pad(optional=True)}})
for _ in range(3):
    batch = collator.from_columns({table})
print(batch["x"].tolist())
"""
    assert python("-c", script) == "[[1], [0]]\n"


def test_the_core_gives_arrows_memory_back():
    collator, pool = ck.Collator({"x": ck.Pad()}), pa.default_memory_pool()
    for rounds in (10, 300):
        before = pool.bytes_allocated()
        for at in range(rounds):
            column = pa.chunked_array([[[1]], [[2, None if at % 3 == 2 else 3]], [], [[]]] * 20, INTS)
            assert outcome(collator.from_columns, pa.table({"x": column}))[0] == (
                "CollateError" if at % 3 == 2 else "dict"
            )
        gc.collect()
    assert pool.bytes_allocated() - before < 2 * column.get_total_buffer_size() + 20_000


@every_library
def test_map_reads_a_table_a_buffer_at_a_time(convert):
    rows = [[n] * (n % 3 + 1) for n in range(10)]
    table = convert(pa.table({"ids": pa.array(rows, INTS), "name": list("abcdefghij")}))
    collator = ck.Collator({"ids": ck.Pad(mask=True)})
    found = list(collator.map(lambda it: (it["ids"], it["name"]), table, like=("ids", None), buffer=4, max_padding=1))
    assert [(ids.tolist(), name) for ids, name in found] == list(zip(rows, "abcdefghij", strict=True))
    assert found[0][0].dtype == collator.from_columns(table)["ids"].dtype
    assert list(ck.Collator().map(lambda names: names, table["name"], buffer=4)) == list("abcdefghij")
    results = collator.map(lambda it: it["ids"], convert(pa.table({"ids": pa.array([*rows, None], INTS)})), buffer=4)
    with pytest.raises(ck.CollateError, match="sample 10, field"):
        list(results)
