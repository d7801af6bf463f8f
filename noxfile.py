"""`nox -t tests` runs every test that needs no GPU. `nox -l` lists the rest."""

import shutil
from pathlib import Path

import nox

nox.options.default_venv_backend = "virtualenv"
nox.options.sessions = ["lint", "types", "numpy"]

TORCH = "torch==2.13.0"
TESTING = ["pytest", "pytest-xdist", "hypothesis"]
TABLES = ["pyarrow", "polars", "pandas"]
ARRAYS = [TORCH, "jax", "array-api-strict"]


def test(session, covered, *packages, paths=(), ways=("1",)):
    """`ways` are the values of COLLATEKIT_NATIVE to run with. With 1, the tests fail if the core was not built."""
    session.install(*TESTING, *packages, "-e", ".")
    for native in ways:
        arguments = ["-q", "-n", "auto", "--with", covered, *paths, *session.posargs]
        session.run("pytest", *arguments, env={"COLLATEKIT_NATIVE": native})


def work_in_a_copy(session):
    """For a build that must not replace the checkout's."""
    folder = Path(session.create_tmp()).resolve() / "copy"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(".", folder, ignore=shutil.ignore_patterns(".*", "*.so", "build", "site"))
    session.chdir(folder)


@nox.session(tags=["tests"])
def numpy(session):
    """NumPy alone, with no framework installed: with the compiled core and without."""
    test(session, "numpy", ways=("1", "0"))


@nox.session(tags=["tests"])
def lowest(session):
    """The oldest NumPy, array-api-compat and JAX that the package declares."""
    oldest = ["numpy==2.1.0", "array-api-compat==1.12.0", "jax==0.4.35", "jaxlib==0.4.35"]
    chosen = ["-k", "not jax_training and not jax_hosts"]  # these examples set JAX up with options that came later
    test(session, "numpy,strict,torch,jax", *oldest, "array-api-strict", TORCH, paths=chosen)


@nox.session(venv_backend="micromamba", python="3.11")
def lowest_torch(session):
    """The oldest torch that the package declares, from conda-forge, which has it without CUDA. It needs micromamba."""
    session.conda_install("pytorch-cpu=2.8", "numpy=2.1", channel="conda-forge")
    # The core reads no tensors there. The other three meet faults or messages of that release's own.
    left_out = ["stay_in_the_core", "by_the_core", "opened_once", "export", "two_ranks", "exactly_what_torch_gives"]
    test(session, "torch", paths=["-k", " and ".join(f"not {name}" for name in left_out)])


@nox.session(tags=["tests"])
def strict(session):
    """array-api-strict, on a device that is not its default."""
    test(session, "strict", "array-api-strict")


@nox.session(tags=["tests"])
def torch(session):
    """torch on the CPU, with real DataLoaders: with the compiled core and without."""
    test(session, "torch", TORCH, ways=("1", "0"))


@nox.session(tags=["tests"])
def kernel(session):
    """The CUDA kernel without a GPU: compiled by NVRTC, and run as C++. It needs g++."""
    test(session, "kernel", TORCH, "cuda-core[cu13]")


@nox.session(tags=["tests"])
def jax(session):
    """JAX on the CPU, with x64 off and on."""
    test(session, "jax", "jax")


@nox.session(tags=["tests"])
def tables(session):
    """Arrow, polars and pandas tables, on every backend: with the compiled core and without."""
    covered = "numpy,torch,jax,strict,tables"
    test(session, covered, *ARRAYS, *TABLES, paths=["tests/with_tables"], ways=("1", "0"))


@nox.session(tags=["tests"])
def containers(session):
    """Other libraries' containers and graphs: with the compiled core and without."""
    packages = ["attrs", "pydantic", "equinox", "flax", "tensordict", "monai", "torch_geometric"]
    test(session, "numpy,torch,jax,types", *ARRAYS, *packages, paths=["tests/with_types"], ways=("1", "0"))


@nox.session(tags=["tests"])
def pipelines(session):
    """Conversions between libraries, real models and other loaders, and the whole manual."""
    packages = ["transformers", "trl", "accelerate", "datasets", "grain", "torchdata", "ray[data]", "pillow", *TABLES]
    packages.append("lightning")
    paths = [
        "tests/with_models",
        "tests/with_pipelines",
        "tests/with_jax",
        "tests/test_dtypes.py",
        "tests/test_docs.py",
        "tests/test_docstrings.py",
    ]
    test(session, "numpy,torch,jax,strict,models,pipelines,tables", *ARRAYS, *packages, paths=paths)


@nox.session(tags=["tests"], venv_backend="micromamba", python="3")
def newest(session):
    """conda-forge's newest Python, with the compiled core. It needs micromamba."""
    session.run("python", "--version")
    test(session, "numpy")


@nox.session(tags=["tests"], venv_backend="micromamba", python="3.14")
def free_threaded(session):
    """conda-forge's Python without the GIL. It needs micromamba."""
    session.conda_install("python-freethreading", channel="conda-forge")
    test(session, "numpy")


@nox.session(tags=["tests"], venv_backend="micromamba", python="3.11")
def conda(session):
    """Real DataLoaders on conda-forge's Python, which has no `os.memfd_create`. It needs micromamba."""
    test(session, "torch", TORCH, paths=["tests/with_torch/test_loader.py", "tests/with_torch/test_transport.py"])


@nox.session(tags=["tests"])
def package(session):
    """The quickstart outside the checkout: from a clone, an sdist, a wheel and a git URL, and with no compiler."""
    root, folder = Path.cwd(), Path(session.create_tmp()).resolve()
    session.install("build")
    work_in_a_copy(session)
    session.run("python", "-m", "build", "--outdir", folder)
    shutil.copy("docs/examples/quickstart.py", folder)
    session.chdir(folder)
    sdist = next(folder.glob("*.tar.gz"))
    sources = [folder / "copy", sdist, next(folder.glob("*.whl")), f"git+{root.as_uri()}"]
    for source, compiler in [*[(source, {}) for source in sources], (sdist, {"CC": "/no/compiler"})]:
        session.run("pip", "uninstall", "-qy", "collatekit")
        session.install("--no-cache-dir", str(source), env=compiler)
        session.run("python", "quickstart.py")
        report = session.run("python", "-m", "collatekit", silent=True)
        if ("compiled core: in use" in report) == bool(compiler):
            session.error(f"from {source}:\n{report}")


@nox.session
def fuzz(session):
    """100,000 drawn cases on each route against the oracle, and as many calls with the core and without."""
    paths = ["tests/test_fuzz.py", "tests/with_jax", "tests/core", "tests/test_plans.py", "tests/with_tables"]
    chosen = ["--cases", "100000", "-k", "oracle or drawn_calls or drawn_tables or fresh"]
    test(session, "numpy,torch,jax,strict,tables", *ARRAYS, *TABLES, paths=[*chosen, *paths])


@nox.session
def sanitizers(session):
    """The NumPy and torch tests and a long fuzz run, with the core built under ASan and UBSan. It needs gcc."""
    work_in_a_copy(session)
    flags = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -fno-wrapv -g"
    session.install(*TESTING, TORCH, *TABLES, "-e", ".", env={"CFLAGS": flags})
    runtimes = [
        session.run("gcc", f"-print-file-name={name}.so", external=True, silent=True)
        for name in ("libasan", "libstdc++")
    ]
    env = {
        "LD_PRELOAD": " ".join(path.strip() for path in runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",  # a test counts leaks instead
        "PYTHONMALLOC": "malloc",
    }
    # ASan reserves more address space than those caps, and its allocator can deadlock in a loader's forked worker.
    chosen = [
        "-k",
        "not cap_on_memory and not one_wrong and not loader and not worker and not transport",
        "--cases",
        "10000",
    ]
    session.run("pytest", "-q", "-n", "auto", "--with", "numpy,torch,tables", *chosen, *session.posargs, env=env)


@nox.session(venv_backend="none")
def gpu(session):
    """All tests and benchmarks that need a GPU, with the libraries that are installed. tests/gpu.py lists them."""
    session.run("python", "-m", "tests.gpu", *session.posargs)


@nox.session
def lint(session):
    """ruff, on all code."""
    session.install("ruff")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session):
    """mypy, on the source."""
    session.install("mypy", ".")
    session.run("mypy")


@nox.session
def docs(session):
    """The manual, into site/."""
    session.install("mkdocs<2", "mkdocs-material", "mkdocstrings[python]", "ruff")
    session.run("mkdocs", "build", "--strict")


@nox.session
def bench(session):
    """The benchmarks, on a quiet machine. Arguments go to `python -m bench`."""
    session.install(TORCH, "jax", "transformers", "trl", "grain", "torch_geometric", *TABLES, "matplotlib", "pytest")
    session.install("-e", ".")
    session.install("--no-deps", "lhotse")  # its sampler runs without torchaudio
    session.install("audioread", "click", "cytoolz", "intervaltree", "soundfile", "tabulate")
    session.run("python", "-m", "bench", *session.posargs)
