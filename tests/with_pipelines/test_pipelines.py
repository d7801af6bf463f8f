"""Grain, torchdata, pandas and Arrow. The examples cover the other loaders."""

import itertools
import json

import datasets
import grain
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from ray.data.extensions import ArrowTensorArray

import collatekit as ck
from tests.calls import snapshot
from tests.examples import python

LENGTHS = np.random.default_rng(0).integers(1, 17, 80)


@pytest.mark.parametrize(("strategy", "bins"), [("sequential", 1), ("first_fit", 80)])
def test_rows_match_grains_packer(strategy, bins):
    samples = [{"input_ids": np.arange(length, dtype=np.int32) + 100 * n + 1} for n, length in enumerate(LENGTHS)]
    source = grain.MapDataset.source(samples).to_iter_dataset()
    packer = grain.experimental.FirstFitPackIterDataset(
        source, length_struct={"input_ids": 16}, num_packing_bins=bins, shuffle_bins=False
    )
    rows = [row for row in packer if row["input_ids"].any()]
    ours = ck.Pack(16, strategy=strategy, segment_ids="input_ids_segment_ids", positions="input_ids_positions")(samples)
    assert set(ours) == {*rows[0], "sample_index"}
    for key in rows[0]:
        np.testing.assert_array_equal(ours[key], np.stack([row[key] for row in rows]), strict=True)


def test_grains_workers_draw_differently():
    script = """
import grain, collatekit as ck
from absl import flags
flags.FLAGS(["test"])
recipe = ck.MaskedLM(0, 1, 99, special_ids=[], seed=0)
batches = grain.MapDataset.source([[9] * 200] * 8).to_iter_dataset().batch(1, batch_fn=recipe)
print(len({batch["input_ids"].tobytes() for batch in batches.mp_prefetch(grain.MultiprocessingOptions(2))}))
"""
    assert python("-c", script) == "8\n"


STATEFUL = """
import itertools, json, sys, torch, collatekit as ck
from torchdata.stateful_dataloader import StatefulDataLoader
workers, stop, path = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
sampler = ck.TokenBatchSampler(json.loads(sys.argv[4]), 64)
loader = StatefulDataLoader(range(80), batch_sampler=sampler, collate_fn=ck.Collator(), num_workers=workers)
if stop < 0:
    loader.load_state_dict(torch.load(path))
else:
    sampler.set_epoch(1)
seen = [batch.tolist() for batch in itertools.islice(loader, stop if stop >= 0 else None)]
if stop >= 0:
    torch.save(loader.state_dict(), path)
else:
    sampler.set_epoch(2)
    seen += [batch.tolist() for batch in loader]
print(json.dumps(seen))
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_loader_resumes_in_a_new_process(workers, tmp_path):
    sampler, expected = ck.TokenBatchSampler(LENGTHS, 64), []
    for epoch in (1, 2):
        sampler.set_epoch(epoch)
        expected += sampler
    runs = (python("-c", STATEFUL, workers, stop, tmp_path / "state", LENGTHS.tolist()) for stop in (3, -1))
    assert list(itertools.chain.from_iterable(map(json.loads, runs))) == expected


def test_tables():
    frame = pd.DataFrame({"x": [[1], [2, 3]], "y": np.array([1, 2], "int16"), "s": ["a", "b"]}, index=[7, 3])
    frame["big"] = pd.array([2**60 + 1, None], "Int64")
    collator = ck.Collator({"x": ck.Pad(), "big": ck.Stack(fill=-1, optional=True)})
    for table in (frame, pa.Table.from_pandas(frame, preserve_index=False)):
        batch = collator.from_columns(table)
        assert (batch["x"].tolist(), batch["s"], batch["big"].tolist()) == (
            [[1, 0], [2, 3]],
            ["a", "b"],
            [2**60 + 1, -1],
        )
        assert batch["y"].dtype == np.int16
    for samples in ([frame.iloc[0]], [{"x": frame["y"]}]):
        with pytest.raises(ck.CollateError, match="pandas Series"):
            ck.collate(samples)


@pytest.mark.posix
def test_jax_in_a_forked_loader_worker():
    jax.device_put(1).block_until_ready()
    loader = torch.utils.data.DataLoader([1], collate_fn=ck.Collator(backend="jax"), num_workers=1, timeout=60)
    with pytest.raises(ck.CollateError, match="multiprocessing_context='spawn'"):
        list(loader)


def test_nullable_columns_keep_their_dtype_and_frames_are_refused():
    frame = pd.DataFrame({"f": pd.array([1700000000.5, None], "Float64"), "i": pd.array([1, 2], "Int8")})
    collator = ck.Collator({"f": ck.Stack(fill=0, optional=True)}, backend="torch")
    for table in (frame, pa.Table.from_pandas(frame)):
        batch = collator.from_columns(table)
        assert batch["f"].tolist() == [1700000000.5, 0] and batch["i"].dtype == torch.int8
    for call in (lambda: ck.pad([frame]), lambda: ck.pad([frame["f"].array])):
        with pytest.raises(ck.CollateError):
            call()


def test_tree_functions_see_into_a_workers_batch():
    def collate(samples):
        batch = ck.collate(samples, backend="torch")
        return jax.tree.map(lambda x: x + 1, batch), torch.utils._pytree.tree_map(lambda x: x + 2, batch)

    (found,) = torch.utils.data.DataLoader([{"x": 1}], collate_fn=collate, num_workers=1)
    assert [batch["x"].tolist() for batch in found] == [[2], [3]]


@pytest.mark.parametrize("sample", [{"y": 1, "x": {"a": 2}}, (1, {"a": 2})])
def test_a_workers_batch_has_the_paths_of_a_plain_one(sample):
    def paths(samples):
        batch = ck.collate(samples, backend="torch")
        of_jax = jax.tree_util.tree_map_with_path(lambda path, _: jax.tree_util.keystr(path), batch)
        of_torch = torch.utils._pytree.tree_map_with_path(lambda path, _: torch.utils._pytree.keystr(path), batch)
        plain = dict(batch) if isinstance(batch, dict) else tuple(batch)
        return repr([of_jax, of_torch, jax.tree.map(lambda one, two: one + two, plain, ck.move(plain))])

    (found,) = torch.utils.data.DataLoader([sample], collate_fn=paths, num_workers=1)
    assert found == paths([sample])


def test_suggest_pads_ragged_pil_images():
    samples = [{"image": Image.new("RGB", size)} for size in ((4, 3), (2, 5))]
    assert eval(ck.suggest(samples))(samples)["image"].shape == (2, 5, 4, 3)


@pytest.mark.filterwarnings("ignore:.*is deprecated:DeprecationWarning")
@pytest.mark.parametrize("shapes", [[(2, 3)] * 3, [(2, 3), (1, 3), (4, 3)], [(2, 3), (0, 3), (1, 1)]])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "bool"])
def test_the_tensor_columns_of_ray_and_datasets(shapes, dtype, no_rows):
    arrays = [(np.arange(np.prod(shape)) % 3).reshape(shape).astype(dtype) for shape in shapes]
    tables = [pa.table({"x": ArrowTensorArray.from_numpy(arrays)})]
    if all(shape[1] == 3 for shape in shapes):
        features = datasets.Features({"x": datasets.Array2D((2 if len(set(shapes)) == 1 else None, 3), dtype)})
        tables.append(datasets.Dataset.from_dict({"x": arrays}, features).with_format("arrow")[[0, 1, 2]])
    for rule in (ck.Pad(axis=(0, 1), mask=True), ck.Pad(nested=True, lengths=True)):
        collator = ck.Collator({"x": rule})
        for table in [*tables, *map(pl.from_arrow, tables)]:
            assert snapshot(collator.from_columns(table[1:])) == snapshot(collator([{"x": it} for it in arrays[1:]]))


@pytest.mark.filterwarnings("ignore:.*is deprecated:DeprecationWarning")
def test_rays_tensors_are_refused_where_ray_is_not_imported(tmp_path):
    pq.write_table(pa.table({"x": ArrowTensorArray.from_numpy(np.ones((2, 2, 2))), "y": [1, 2]}), tmp_path / "t")
    script = """
import sys, pyarrow.parquet as pq, collatekit as ck
print(ck.Collator({"x": ck.Drop()}).from_columns(pq.read_table(sys.argv[1])))
collator, table = ck.Collator(), pq.read_table(sys.argv[1])
for _ in range(3):
    collator.from_columns(table.from_pydict(dict(zip("xy", table.columns))))
try:
    collator.from_columns(pq.read_table(sys.argv[1]))
except ck.CollateError as error:
    print(error)
import ray.data
print(ck.Collator().from_columns(pq.read_table(sys.argv[1]))["x"].shape)
"""
    dropped, _, advice, shape = python("-c", script, tmp_path / "t").splitlines()
    assert (dropped, shape) == ("{'y': array([1, 2])}", "(2, 2, 2)") and advice.startswith("Import ray.data before")


def test_keep_gets_the_lists_of_a_datasets_tensor_column():
    features = datasets.Features({"x": datasets.Array2D((1, 2), "int8")})
    dataset = datasets.Dataset.from_dict({"x": [[[1, 2]]]}, features)
    for table in (dataset, dataset.with_format("arrow")[:]):
        assert ck.Collator({"x": ck.Keep()}).from_columns(table) == {"x": [[[1, 2]]]}


def test_a_whole_dataset_gives_what_its_rows_would():
    dataset, collator = datasets.Dataset.from_dict({"x": [[1], [2, 3]], "y": [0, 1]}), ck.Collator({"x": ck.Pad()})
    changed = dataset.with_transform(lambda columns: {"x": columns["x"], "z": columns["y"]})
    for each in (dataset, changed, dataset.with_format("torch", columns=["x"]), dataset.to_iterable_dataset()):
        assert snapshot(collator.from_columns(each)) == snapshot(collator(list(each)))
