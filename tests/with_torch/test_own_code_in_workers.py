"""edit, then and subclasses in real DataLoaders."""

import numpy.random  # noqa: F401  or torch's workers import it, which fails on Python 3.11 if a collection imports too
import pytest
import torch
from torch.utils.data import DataLoader

import collatekit as ck
from tests import user_code


def run(context, persistent):
    """The draws of two ranks, each with two workers, over two epochs."""
    found = []
    for rank in range(2):
        torch.manual_seed(0)  # the same on both ranks, as training scripts have it
        collate = ck.Collator(edit=user_code.add_draw, seed=7, rank=rank, backend="torch").then(user_code.as_pair)
        options = {"multiprocessing_context": context, "persistent_workers": persistent}
        loader = DataLoader([{}] * 12, 3, collate_fn=collate, num_workers=2, **options)
        for _ in range(2):
            for draws, got_a_plain_dict in loader:
                assert got_a_plain_dict
                found += draws.tolist()
    return found


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.posix
def test_no_draw_repeats_and_the_run_does(persistent):
    draws = run("fork", persistent)
    assert len(set(draws)) == 2 * 2 * 12
    assert run("fork", persistent) == draws


@pytest.mark.posix
def test_spawned_workers_draw_as_forked_ones_do():
    assert run("spawn", True) == run("fork", True)


def test_a_subclass_keeps_its_settings_in_a_spawned_worker():
    collator = user_code.Scaled(scale=3, backend="torch")
    (batch,) = DataLoader([{"x": 2}], collate_fn=collator, num_workers=1, multiprocessing_context="spawn")
    assert batch["x"].tolist() == [6]


@pytest.mark.parametrize(
    ("collate", "name"),
    [(ck.Collator(edit=lambda sample, rng: sample), "edit"), (ck.Collator().then(lambda x: x), "then")],
)
@pytest.mark.filterwarnings("ignore:Got pickle error")  # torch's own hint
def test_a_function_that_does_not_pickle_is_named(collate, name):
    with pytest.raises(ck.CollateError, match=f"{name} does not pickle(.|\n)*top of a module"):
        list(DataLoader([1], collate_fn=collate, num_workers=1, multiprocessing_context="spawn"))


def test_the_result_of_then_leaves_a_worker_without_file_descriptors():
    collate = ck.Collator(backend="torch").then(lambda batch: {"inputs": batch["x"], "count": len(batch["x"])})
    (batch,) = DataLoader([{"x": 1}, {"x": 2}], 2, collate_fn=collate, num_workers=1)
    assert type(batch) is dict
    assert batch["inputs"].tolist() == [1, 2]
    assert not batch["inputs"].is_shared()
