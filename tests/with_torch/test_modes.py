"""A torch mode that does not trace changes no result and turns no check off."""

import contextlib

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

import collatekit as ck
from collatekit._backends import torch_modes
from tests.examples import python


class Passing(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        return function(*arguments, **options or {})


MODES = {
    "cpu": lambda: torch.device("cpu"),
    "meta": lambda: torch.device("meta"),
    "function": Passing,
    "dispatch": lambda: FlopCounterMode(display=False),
}
modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


@modes
def test_checks_stay_on(mode):
    large, ids, positions = torch.tensor([1e30]), torch.tensor([1, 2, 3, 4]), torch.tensor([0, 1, 0, 1])
    with mode():
        with pytest.raises(ck.CollateError, match="float16 cannot hold"):
            ck.move(large, float_dtype="float16")
        with pytest.raises(ck.CollateError, match="several documents"):
            ck.CausalLM(0)([{"input_ids": ids, "position_ids": positions}])
        with pytest.raises(ck.CollateError, match="only 3 wide"):
            ck.length_mask(ids, 3)
        with pytest.warns(ck.CollateWarning, match="no label to score"):
            ck.CausalLM(0)([{"input_ids": ids, "prompt_length": 4}])


@modes
def test_results_stay_the_same(mode):
    recipe = ck.CausalLM(0, eos_id=9, side="left", position_ids=True)
    samples = [{"input_ids": torch.tensor(row), "x": torch.ones(2), "n": 1} for row in ([1, 2], [3])]
    with mode():
        found = [recipe.join(recipe.split(recipe(samples), 2)) for _ in range(3)]
    torch.testing.assert_close(found, [recipe(samples)] * 3)


def test_a_default_device_keeps_the_fast_routes():
    with torch.device("cpu"):
        assert torch_modes.runs_eagerly()
        with Passing():  # it may record what it sees
            assert not torch_modes.runs_eagerly()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("grad", [False, True])
def test_autocast_changes_nothing(dtype, grad):
    rules = {"x": ck.Pad(mask=True), "joined": ck.Concat(offsets=True)}
    rows = [torch.ones(size, dtype=dtype, requires_grad=grad) for size in (2, 1)]
    samples = [{"x": row, "joined": row, "stacked": row[0]} for row in rows]
    results = []
    for context in contextlib.nullcontext(), torch.autocast("cpu"):
        collator = ck.Collator(rules)
        with context:
            results.append([collator.join([collator(samples)] * 2) for _ in range(3)])
    torch.testing.assert_close(*results)


def test_a_torch_that_lacks_a_private_name_takes_the_standard_route():
    script = """if True:
        import sys, pytest, torch, collatekit as ck
        from collatekit._backends.torch_modes import _NAMES
        del sys.modules["collatekit._backends.torch_modes"]
        for name in _NAMES:
            delattr(torch._C, name)
        print(ck.pad([torch.ones(2), torch.ones(1)]).values.tolist())
        with pytest.raises(ck.CollateError):
            ck.move(torch.tensor([1e30]), float_dtype="float16")
    """
    assert python("-c", script) == "[[1.0, 1.0], [1.0, 0.0]]\n"
