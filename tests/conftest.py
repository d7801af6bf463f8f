"""`--with` names what a run covers. What is named and not installed fails; nothing is skipped."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from collatekit import _native
from collatekit._tables.arrays import Arrays
from collatekit._tables.whole import Records, Whole
from tests.examples import EXAMPLES
from tests.libraries import ROUTES, Library, library_of

GROUPS = ("models", "pipelines", "tables", "types")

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
    parser.addoption("--cases", type=int, default=400, help="how many drawn cases test_fuzz runs on each route")


def pytest_configure(config):
    if os.environ.get("COLLATEKIT_NATIVE") != "0" and _native.core is None:
        raise pytest.UsageError(
            f"the compiled core is missing: {_native.absence}\nCOLLATEKIT_NATIVE=0 tests without it."
        )


def covered(config):
    names = config.getoption("covered").split(",")
    if unknown := set(names) - {*ROUTES, *GROUPS}:
        raise pytest.UsageError(f"--with does not know {unknown}")
    return names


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


def pytest_collection_modifyitems(config, items):
    if config.getoption("library_tests"):
        items[:] = [it for it in items if "lib" in it.fixturenames or it.path.parent.name.startswith(("with_", "any_"))]


def pytest_generate_tests(metafunc):
    routes = routes_in(metafunc.definition.path.parent.name, metafunc.config)
    if "example" in metafunc.fixturenames:
        names = sorted({"numpy", *covered(metafunc.config)})
        metafunc.parametrize("example", [example for name in names for example in EXAMPLES.get(name, ())])
    if "lib" in metafunc.fixturenames:
        assert routes, "--with must name an array library"
        metafunc.parametrize("lib", routes, indirect=True)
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
