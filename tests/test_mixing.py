"""MixUp and CutMix."""

import numpy as np
import pytest

import collatekit as ck
from tests.examples import python


def test_mixup_is_the_books_formula(lib):
    class Fixed:
        beta, permutation = staticmethod(lambda a, b: 0.25), staticmethod(lambda rows: rows[::-1])

    samples = [(lib([0.0, 4.0]), 0), (lib([8.0, 12.0]), 2)]
    assert lib.plain(ck.MixUp(1)._draw(samples, Fixed)) == ([[6, 10], [2, 6]], ([0, 2], [2, 0], 0.25))
    assert lib.plain(ck.MixUp(1, num_classes=3)._draw(samples, Fixed)[1]) == [[0.25, 0, 0.75], [0.75, 0, 0.25]]


@pytest.mark.parametrize("mix", [ck.MixUp, ck.CutMix])
@pytest.mark.parametrize("padded", [False, True])
def test_labels_say_what_the_input_holds(lib, mix, padded):
    """Each image is one-hot over its channels, so its mean over real pixels is its true soft label."""
    sizes = [(9, 7), (4, 7), (9, 3)] if padded else [(9, 7)] * 3
    samples = [
        {"x": lib(np.ones((3, *size)) * np.eye(3)[at, :, None, None], "float32"), "y": at, "id": "a"}
        for at, size in enumerate(sizes)
    ]
    collator = ck.Collator({"x": ck.Pad(-9, axis=(1, 2), mask=True)} if padded else None, rows=4)
    mixed = 0
    for seed in range(8):
        batch = mix(2, num_classes=3, keys=("x", "y"), collator=collator)(samples, seed=seed)
        means = [lib.host(sample["x"]).mean(axis=(1, 2)) for sample in collator.unbatch(batch)]
        np.testing.assert_allclose(lib.host(batch["y"]), [*means, [0, 0, 0]], atol=1e-6)
        assert (lib.host(batch["x"])[3] == (-9 if padded else 0)).all() and lib.dtype_of(batch["x"]) == "float32"
        own, other, lam = mix(2, keys=("x", "y"), collator=collator)(samples, seed=seed)["y"]
        lam = lib.host(lam)[:, None] if padded else lam
        np.testing.assert_allclose(
            (lam * np.eye(3)[lib.host(own)] + (1 - lam) * np.eye(3)[lib.host(other)])[:3], means, atol=1e-6
        )
        mixed += not np.allclose(means, np.eye(3))
    assert mixed > 2


def test_cutmix_takes_integers_and_soft_labels(lib):
    x, y = ck.CutMix(1, num_classes=2)(
        [(lib(np.full((8, 8), at), "uint8"), lib([0.5, 0.5])) for at in range(4)], seed=1
    )
    assert lib.dtype_of(x) == "uint8" and np.allclose(lib.host(y), 0.5)


def test_bad_input(lib):
    for recipe, samples, message in [
        (ck.MixUp(1), [(lib([1], "uint8"), 0)], "blend of uint8"),
        (ck.MixUp(1, num_classes=2), [(lib([1.0]), 0), (lib([1.0]), 2)], r"sample 1, field \[1\]: class 2"),
        (ck.MixUp(1, num_classes=2), [(lib([1.0]), 0.5)], "expected a class"),
        (ck.MixUp(1), [{"x": lib([1.0]), "y": 0}], "keys="),
        (ck.MixUp(1, collator=ck.Collator((ck.Pad(), None))), [(lib([1.0]), 0)], "nothing tells where"),
        (ck.CutMix(1), [(lib([1.0]), 0)], "no axis"),
    ]:
        with pytest.raises(ck.CollateError, match=message):
            recipe(samples)
    with pytest.raises(ck.CollateError, match="positive"):
        ck.MixUp(0)


def test_an_absent_label_is_not_mixed_in(lib):
    collator = ck.Collator({"y": ck.Stack(mask=True, optional=True)})
    mix = ck.MixUp(1, num_classes=3, keys=("x", "y"), collator=collator)
    for seed in range(6):
        batch = mix([{"x": lib([1.0]), "y": 2}, {"x": lib([2.0])}], seed=seed)
        np.testing.assert_allclose(lib.host(batch["y"]), [[0, 0, 1], [0, 0, 0]], atol=1e-6)


@pytest.mark.posix
def test_unseeded_draws_differ_after_a_fork():
    script = """
import os, collatekit as ck
draw = lambda: ck.MixUp(1)([([0.0], 0), ([1.0], 1)])[1][2]
draw()
child = os.fork()
os.write(1, f"{draw()} ".encode())
os.wait() if child else os._exit(0)
"""
    assert len(set(python("-c", script).split())) == 2
