"""What is promised: the public names, the stored formats, the layers, and no import of a framework."""

import ast
import dataclasses
import inspect
import io
import json
import os
import pickle
import re
import typing
from pathlib import Path

import pytest

import collatekit as ck
from tests.examples import ROOT, python

FIXTURES = ROOT / "tests" / "fixtures"


def signature(name, function):
    found = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return f"{name}{found.replace(parameters=bare, return_annotation=found.empty)}"


def signatures():
    for name in ck.__all__:
        public = getattr(ck, name)
        yield signature(name, public)
        for member, function in inspect.getmembers(public, inspect.isfunction):
            if member == "__call__" or not member.startswith("_"):
                yield signature(f"{name}.{member}", function)


def test_names_and_signatures():
    """Add to the fixture when the surface grows. A line in it may gain optional arguments, and nothing else."""
    assert list(signatures()) == (FIXTURES / "signatures.txt").read_text().splitlines()
    assert {name for name in vars(ck) if not name.startswith("_")} - {"torch", "ray"} == set(ck.__all__)


def stored():
    rules = {
        "x": ck.Pad(-1, multiple_of=4, mask="m", dtype="int32"),
        "y": ck.Stack(fill=7, optional=True),
        "z": (ck.Concat(offsets=True), ck.Keep(), ck.Drop()),
    }
    return {
        "collator": ck.Collator(rules, default=ck.Pad(lengths=True), types={set: ck.Keep()}, backend="numpy", rows=2),
        "causal": ck.CausalLM(0, eos_id=2, shift=True, rules={"w": ck.Pad(like="input_ids")}),
        "seq2seq": ck.Seq2Seq(0, decoder_start_id=1),
        "preference": ck.Preference(0, side="left"),
        "masked": ck.MaskedLM(0, 1, 9, special_ids=[2], seed=3),
        "mixup": ck.MixUp(0.4, keys=("x", "y"), collator=ck.Collator(rows=4)),
        "cutmix": ck.CutMix(1, axes=(0, 1), num_classes=3),
        "pack": ck.Pack(8, overflow="split", rows=2),
    }


LENGTHS = [n * 7 % 11 + 1 for n in range(60)]


def sampler():
    return ck.TokenBatchSampler(LENGTHS, 24, seed=1, rank=1, world_size=2)


def stream():
    return stored()["pack"].stream([n + 1] * length for n, length in enumerate(LENGTHS))


def test_pickles_of_format_1_open():
    *found, resumed = pickle.loads((FIXTURES / "format1.pickle").read_bytes())
    assert found == list(stored().values()) and list(resumed) == list(sampler())
    batch = found[0]([{"x": [1], "y": None, "z": ([2], 3, 4)}, {"x": [], "y": 5, "z": ([], 6, 7)}])
    assert batch["x"].tolist() == [[1, -1, -1, -1], [-1] * 4] and batch["y"].tolist() == [7, 5]
    assert found[1]([{"input_ids": [5, 6], "w": [1, 1]}])["labels"].tolist() == [[6, 2]]


def test_a_pickle_names_no_private_module():
    modules = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    values = [stored(), sampler(), ck.plan_packs([1], 2), ck.CollateError("x", path=("a",)), ck.Padded(1, 2, 3)]
    Watching(io.BytesIO(pickle.dumps(values))).load()
    assert modules == {"collatekit", "builtins"}
    with pytest.raises(ck.CollateError, match="Upgrade"):
        ck.Pad.__new__(ck.Pad).__setstate__({"format": 99})


def test_states_of_format_1_resume():
    saved = json.loads((FIXTURES / "format1.json").read_text())
    resumed = sampler()
    resumed.load_state_dict(saved["sampler"]["state"])
    assert list(resumed) == saved["sampler"]["rest"]
    resumed = stream()
    resumed.load_state_dict(saved["stream"]["state"])
    assert [batch["input_ids"].tolist() for batch in resumed] == saved["stream"]["rest"]


def test_states_of_format_2_resume():
    saved = json.loads((FIXTURES / "format2.json").read_text())
    resumed = ck.TokenBatchSampler(saved["lengths"], 24, seed=1, rank=None, world_size=3)
    resumed.load_state_dict(saved["state"])
    assert list(resumed) == saved["rest"]


def test_numpy_use_imports_no_framework():
    script = """
import sys, collatekit as ck
ck.Collator(backend="torch"), ck.CausalLM(0, backend="jax", device="cuda")
collator = ck.Collator(default=ck.Pad(mask=True))
collator.unbatch(collator([{"x": [1]}])), ck.Pack(4)([[1]]), list(ck.TokenBatchSampler([1], 4))
ck.MaskedLM(0, 1, 9, special_ids=[], probability=1, seed=0)([[3]])
print(sorted({"torch", "jax", "cupy", "mlx", "ray", "pandas", "array_api_compat"} & set(sys.modules)))
"""
    assert python("-c", script) == "[]\n"


def test_the_variable_forces_the_standard_route():
    script = "import collatekit as ck, numpy as np; np.take = None; print(ck.pad([np.ones(1), np.ones(0)]).mask.sum())"
    assert python("-c", script, env=os.environ | {"COLLATEKIT_PORTABLE": "0"}) == "1\n"
    with pytest.raises(AssertionError, match="'NoneType' object is not callable"):  # it gathers with take
        python("-c", script, env=os.environ | {"COLLATEKIT_PORTABLE": "1"})


LAYERS = [
    "_base",
    "_native",
    "_backends",
    "_workers",
    "_tree",
    "_tables",
    "_columns",
    "_layouts",
    "_samples",
    "_batches",
    "_fast",
    "_planning",
    "_inference",
    "_collator",
    "_streams",
    "_recipes",
    "_inspect",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    package = Path(ck.__file__).parent
    for path in [*package.glob(f"{layer}/**/*.py"), *package.glob(f"{layer}.py")]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(path.relative_to(package).parts):
                assert LAYERS.index((node.module or node.names[0].name).partition(".")[0]) < LAYERS.index(layer), path
        frameworks = re.findall(
            r"^\s*(?:import|from) (torch|jax|cupy|mlx|array_api_compat)", path.read_text("utf-8"), re.MULTILINE
        )
        assert layer in ("_backends", "_workers") or not frameworks, path


def test_the_import_leaves_numpys_generators_unloaded():
    assert python("-c", "import sys, collatekit; print('numpy.random' in sys.modules)") == "False\n"


@pytest.mark.parametrize("name", [name for name in ck.__all__ if dataclasses.is_dataclass(getattr(ck, name))])
def test_config_tools_can_read_the_types_of_a_class(name):
    cls = getattr(ck, name)
    of_fields, of_arguments = typing.get_type_hints(cls), typing.get_type_hints(cls.__init__)
    of_arguments.pop("return", None)
    assert of_arguments.items() <= of_fields.items()
