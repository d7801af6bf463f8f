"""`--with` names what a run covers. What is named and not installed fails; nothing is skipped."""

import importlib.util
import os
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from collatekit import _native
from collatekit._tables.arrays import Arrays
from collatekit._tables.whole import Records, Whole
from tests import host_kernel
from tests.examples import EXAMPLES, QUICKSTART
from tests.libraries import ROUTES, Library, library_of

GROUPS = ("build", "models", "others", "pipelines", "tables", "types", "vision")

# The markers of tests that this system cannot run, and the files that it cannot import.
NOT_HERE = {"linux": [], "win32": ["linux", "posix"]}.get(sys.platform, ["linux"])
collect_ignore = ["with_torch/test_loader.py", "with_torch/test_transport.py"] if "posix" in NOT_HERE else []

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=4")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--with",
        dest="covered",
        default="numpy,torch,jax,strict",
        help=f"any of {', '.join([*ROUTES, *GROUPS])}; a folder with_NAME runs only if NAME is among them",
    )
    parser.addoption("--library-tests", action="store_true", help="leave out the tests that --with does not change")
    parser.addoption("--simulated", action="store_true", help="cuda and cupy run on the devices of tests/simulators")
    parser.addoption("--default-device", action="store_true", help="run under torch.set_default_device('cpu')")
    parser.addoption("--cases", type=int, default=400, help="how many drawn cases test_fuzz runs on each route")


def pytest_configure(config):
    if os.environ.get("COLLATEKIT_NATIVE") != "0" and _native.core is None:
        raise pytest.UsageError(
            f"the compiled core is missing: {_native.absence}\nCOLLATEKIT_NATIVE=0 tests without it."
        )
    if config.getoption("simulated") and "cuda" in covered(config):
        host_kernel.simulate_cuda()
    if config.getoption("default_device"):
        importlib.import_module("torch").set_default_device("cpu")
    if "cupy" in covered(config) and config.getoption("simulated") != bool(importlib.util.find_spec("cudasim")):
        raise pytest.UsageError("--simulated must be given exactly where tests/simulators/cupy_device/setup has run")


def covered(config):
    names = config.getoption("covered").split(",")
    if unknown := set(names) - {*ROUTES, *GROUPS}:
        raise pytest.UsageError(f"--with does not know {unknown}")
    return [*names, "gpu"] if {"cuda", "cupy"} & set(names) else names  # tests/with_gpu serves both


def routes_in(folder, config):
    """The routes that a run covers. In a folder any_NAME, only those of the library NAME."""
    routes = [route for name in covered(config) for route in ROUTES.get(name, ())]
    return [route for route in routes if not folder.startswith("any_") or folder == f"any_{library_of(route)}"]


def pytest_ignore_collect(collection_path, config):
    name = collection_path.name
    if name == "core" and _native.core is None:
        return True
    if name.startswith("any_") and not routes_in(name, config):
        return True
    return (name.startswith("with_") and name.removeprefix("with_") not in covered(config)) or None


def depends_on_library(item):
    fixtures = {"lib", "other", "example"}
    if {"torch", "jax"} & set(covered(item.config)):
        fixtures.add("backends")
    return not fixtures.isdisjoint(item.fixturenames) or item.path.parent.name.startswith(("with_", "any_"))


def pytest_collection_modifyitems(config, items):
    for cannot_run in ["no_simulator" if config.getoption("simulated") else "simulated", *NOT_HERE]:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(cannot_run)])
        items[:] = [item for item in items if not item.get_closest_marker(cannot_run)]
    if config.getoption("library_tests"):
        items[:] = filter(depends_on_library, items)


def pytest_generate_tests(metafunc):
    routes = routes_in(metafunc.definition.path.parent.name, metafunc.config)
    if "example" in metafunc.fixturenames:
        names = sorted(covered(metafunc.config))
        metafunc.parametrize("example", [example for name in names for example in EXAMPLES.get(name, ())] or QUICKSTART)
    if "lib" in metafunc.fixturenames:
        assert routes, "--with must name an array library"
        metafunc.parametrize("lib", routes, indirect=True)
    if "gpu" in metafunc.fixturenames:
        metafunc.parametrize("gpu", [route for route in routes if route in ("cuda", "cupy")], indirect=True)
    if "other" in metafunc.fixturenames:
        metafunc.parametrize(
            "other", sorted({"numpy", *(route for route in routes if ":" not in route)}), indirect=True
        )


@pytest.fixture
def lib(request):
    """Each library and route in turn."""
    with Library(request.param).active() as library:
        yield library


@pytest.fixture
def gpu(request):
    """CUDA tensors and CuPy in turn, as far as the run covers them."""
    return Library(request.param)


@pytest.fixture
def other(request):
    """A second library, to convert to."""
    return Library(request.param)


@pytest.fixture
def backends(request):
    """The libraries that drawn calls may use, by the names that `backend=` takes."""
    return ["numpy", *(name for name in ("torch", "jax") if name in covered(request.config))]


@pytest.fixture
def no_rows(monkeypatch):
    """Fails a test in which a table's column turns into Python objects."""

    def rows(column):
        make = getattr(column, "_make_rows", None)
        assert isinstance(getattr(make, "__self__", None), np.ndarray), "a column was read by row"  # these are indices
        return make()

    for cls in (Whole, Records, Arrays):
        monkeypatch.setattr(cls, "rows", property(rows))
