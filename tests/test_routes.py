"""Fast routes serve only the options that they list, and a field that they decline takes no other field with it."""

from dataclasses import dataclass

import numpy as np
import pytest

import collatekit as ck
from collatekit import _native
from collatekit._backends import Backend
from collatekit._layouts import routes
from collatekit._layouts.pad import write
from collatekit._layouts.pad.view import PaddedView
from tests.calls import until_compiled, warm

needs_core = pytest.mark.skipif(_native.core is None, reason="only the core has compiled plans and views")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NewPad(ck.Pad):
    novelty: bool = False


def record(monkeypatch, owner, name, what=lambda *arguments: 1):
    calls, original = [], getattr(owner, name)

    def recorded(*arguments, **options):
        calls.append(what(*arguments))
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, recorded)
    return calls


def test_no_route_lists_an_unknown_option_or_value():
    assert routes.routes_for({"mask": True}) == routes.ALL_ROUTES
    assert not routes.routes_for({"mask": True, "novelty": True})
    assert not routes.routes_for({"side": "both"})


@pytest.mark.parametrize("rules", [{}, {"y": ck.Pad(like="x")}], ids=["alone", "with a follower"])
def test_each_route_declines_an_unknown_option(lib, monkeypatch, rules):
    """The standard route is the backend's `gather`. The core, the kernel and the tuned routes all go around it."""
    samples = [dict.fromkeys(["x", *rules], row) for row in lib.each([1, 2], [3])]
    collator = ck.Collator({"x": NewPad(mask=True, novelty=True), **rules})
    layouts = record(monkeypatch, write, "Layout", lambda *arguments: arguments[-1])
    gathers = record(monkeypatch, Backend, "gather")
    cuts = record(monkeypatch, PaddedView, "samples")
    for _ in until_compiled():
        batch = collator(samples)
        assert lib.plain(batch["x"]) == [[1, 2], [3, 0]]
        assert [lib.plain(sample["x"]) for sample in collator.unbatch(batch)] == [[1, 2], [3]]
    fields = len(until_compiled()) * len(samples[0])
    assert layouts == [False] * fields
    assert len(gathers) == fields
    assert len(cuts) == fields


@needs_core
def test_a_field_that_the_core_declines_takes_no_other_with_it(monkeypatch):
    collator = ck.Collator({"x": ck.Pad(mask=True), "spans": ck.Pad(fill=[0, 1]), "name": list})
    samples = [{"x": np.arange(size), "spans": np.ones((size, 2), ">i4"), "name": "a"} for size in (1, 2)]
    warm(collator, samples)
    written = record(monkeypatch, write.Padding, "write", lambda padding, column, *rest: column.field.path)
    assert collator(samples)["spans"].tolist() == [[[1, 1], [0, 1]], [[1, 1], [1, 1]]]
    assert written == [("spans",)]


@needs_core
def test_nor_does_one_on_the_way_back(monkeypatch):
    collator = ck.Collator({"x": ck.Pad(mask=True), "nodes": ck.Concat(lengths=True)})
    batch = collator([{"x": [1, 2], "nodes": [3]}, {"x": [4], "nodes": [5, 6]}]) | {"step": 7}
    warm(collator.unbatch, batch)
    opened = record(monkeypatch, PaddedView, "__init__")
    parts = collator.split(batch, 2)
    assert [part["nodes"].tolist() for part in parts] == [[3], [5, 6]]
    assert collator.take(batch, [1])["x"].tolist() == [[4, 0]]
    assert collator.unbatch(batch)[1]["x"].tolist() == [4]
    assert collator.join(parts)["x"].tolist() == [[1, 2], [4, 0]]
    assert not opened


def test_a_compiled_view_leaves_an_outputs_array_fill_to_its_own_view():
    collator, like = ck.Collator({"x": ck.Pad(mask=True)}), {"out": ck.Like("x", fill=[8, 9])}
    batches = [collator([{"x": [1] * size}]) | {"out": np.zeros((1, size, 2), int)} for size in (1, 2)]
    for _ in until_compiled():
        assert collator.join(batches, like=like)["out"][0].tolist() == [[0, 0], [8, 9]]
