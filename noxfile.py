"""`nox -t tests` runs every test, on simulated GPUs where there is no real one.

`nox -t platforms` checks Windows, aarch64, other compilers and the wheel. `nox -l` lists the rest.
"""

import platform
import shutil
import subprocess
import tomllib
from pathlib import Path

import nox

nox.options.default_venv_backend = "virtualenv"
nox.options.sessions = ["lint", "types", "numpy"]

ROOT = Path(__file__).parent.resolve()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DEPENDENCIES = PROJECT["project"]["dependencies"]
TORCH = "torch==2.13.0"
TESTING = ["pytest", "pytest-xdist", "hypothesis"]
PYTEST = ["-q", "-n", "auto", "--dist", "worksteal"]
TABLES = ["pyarrow", "polars", "pandas"]
ARRAYS = [TORCH, "jax", "array-api-strict"]
LIBRARY_TESTS = "--library-tests"  # leaves out what the session `numpy` has run, and no other library changes

CORE = {"COLLATEKIT_NATIVE": "1"}  # then the tests fail if it was not built
NO_CORE = {"COLLATEKIT_NATIVE": "0"}
CORE_AND_NONE = (CORE, NO_CORE)
KERNEL_OFF_AND_ON = (CORE | {"COLLATEKIT_KERNEL": "0"}, CORE | {"COLLATEKIT_KERNEL": "1"})

# Slow tests that the sessions `numpy`, `torch` and `jax` run. The others leave out those that they cannot change.
SCRIPTS = ["one_wrong", "test_example"]  # each is a process of its own, which no option of pytest reaches
TRANSFORMS = ["test_transforms"]  # under a transform the core declines
LEAKS = ["no_reference_leaks"]
CORE_TESTS = ["tests/core", "tests/test_fuzz.py", "tests/test_dtypes.py"]  # for another compiler or processor

# How to get each program that a session needs. The packages' names are Debian's.
APT = "apt-get install --no-install-recommends"
TOOLS = {
    "micromamba": "see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html",
    "git": f"{APT} git",
    "gcc": f"{APT} gcc libc6-dev",
    "g++": f"{APT} g++",
    "clang": f"{APT} clang",
    "wine": f"{APT} wine wine64",
    "x86_64-w64-mingw32-gcc": f"{APT} gcc-mingw-w64-x86-64-win32",
    "qemu-aarch64": f"{APT} qemu-user",
    "aarch64-linux-gnu-gcc": f"{APT} gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
}

installed = set()  # the names of the sessions that have their packages
built_cores = set()  # by their file's suffix, which names the Python


def require(session, *tools):
    """Stop the session if one of these programs is missing, and say how to get it."""
    if missing := [f"\n  {tool} ({TOOLS[tool]})" for tool in tools if not shutil.which(tool)]:
        session.error(f"install what is missing:{''.join(missing)}")


def conda(python):
    """A session's options for conda-forge's Python. Without micromamba it gets none, so that `require` is reached."""
    return {"venv_backend": "micromamba", "python": python} if shutil.which("micromamba") else {"python": False}


def install(session, *packages):
    """These packages and the checkout. The core is built in place by the first session of each Python."""
    ask = "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))"
    suffix = session.run("python", "-c", ask, silent=True, log=False)
    checkout = DEPENDENCIES if suffix in built_cores else ["-e", "."]
    session.install("--no-compile", *packages, *checkout)
    # Modules are compiled when they are first imported, and must stay so for the many processes that tests start.
    session.env.update(PYTHONPATH=str(ROOT), PYTHONDONTWRITEBYTECODE="")
    built_cores.add(suffix)


def test(session, covered, *packages, paths=(), ways=(CORE,)):
    """Run pytest once for each of `ways`, which are environment variables."""
    if session.name not in installed:
        install(session, *TESTING, *packages)
        installed.add(session.name)
    for variables in ways:
        arguments = [*PYTEST, "--with", covered, *paths, *session.posargs]
        session.run("pytest", *arguments, env=variables)


def without(*names):
    """pytest's arguments to leave out the tests with these words in their names or their files' names."""
    return ["-k", " and ".join(f"not {name}" for name in names)]


def has_gpu(session):
    """Whether a real GPU answers. It says which kind the session uses."""
    found = shutil.which("nvidia-smi") and subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    is_real = bool(found) and found.startswith("GPU")
    session.log(f"on a real GPU: {found.strip()}" if is_real else "no GPU answers, so the devices are simulated")
    return is_real


def work_in_a_copy(session):
    """For a build that must not replace the checkout's."""
    folder = Path(session.create_tmp()).resolve() / "copy"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(
        ".", folder, ignore=shutil.ignore_patterns(".*", "*.so", "*.pyd", "build", "site", "dist", "wheelhouse")
    )
    session.chdir(folder)


@nox.session(tags=["tests"])
def numpy(session):
    """NumPy alone, with no framework installed: with the compiled core and without."""
    test(session, "numpy", ways=CORE_AND_NONE)


@nox.session(tags=["tests"])
def lowest(session):
    """The oldest NumPy, array-api-compat and JAX that the package declares."""
    oldest = ["numpy==2.1.0", "array-api-compat==1.12.0", "jax==0.4.35", "jaxlib==0.4.35"]
    test(session, "numpy,strict,jax", *oldest, "array-api-strict", TORCH, paths=without(*SCRIPTS, *LEAKS))
    conversions = ["tests/test_fuzz.py", "tests/test_dtypes.py", "tests/any_torch/test_torch_routes.py"]
    test(session, "torch", paths=conversions)


@nox.session(tags=["tests"], **conda("3.11"))
def lowest_torch(session):
    """The oldest torch that the package declares, and torchvision: conda-forge's CPU builds. It needs micromamba.

    conda-forge's Python has no `os.memfd_create`, so the loaders' tests take their other way to shared memory here.
    """
    require(session, "micromamba")
    session.conda_install("pytorch-cpu=2.8", "torchvision=*=cpu*", "numpy=2.1", channel="conda-forge")
    # The core reads no tensors there. The other three meet faults or messages of that release's own.
    left_out = ["stay_in_the_core", "by_the_core", "opened_once", "export", "two_ranks", "exactly_what_torch_gives"]
    chosen = ["--ignore", "tests/core", *without(*left_out, "one_wrong")]
    test(session, "torch,vision", paths=[LIBRARY_TESTS, *chosen])


@nox.session(tags=["tests"])
def strict(session):
    """array-api-strict, on a device that is not its default."""
    test(session, "strict", "array-api-strict", paths=[LIBRARY_TESTS])


@nox.session(tags=["tests"])
def torch(session):
    """torch on the CPU, with real DataLoaders: with the compiled core, without it, and with a default device."""
    test(session, "torch", TORCH, paths=[LIBRARY_TESTS])
    test(session, "torch", paths=[LIBRARY_TESTS, *without(*SCRIPTS, *TRANSFORMS, "in_workers")], ways=[NO_CORE])
    test(session, "torch", paths=[LIBRARY_TESTS, "--default-device", *without(*SCRIPTS, *LEAKS)])


@nox.session(tags=["tests"])
def kernel(session):
    """The CUDA kernel without a GPU: compiled by NVRTC, and run as C++. It needs g++."""
    require(session, "g++")
    test(session, "kernel", TORCH, "cuda-core[cu13]", paths=[LIBRARY_TESTS])


@nox.session(tags=["tests"])
def cuda(session):
    """CUDA tensors, with the kernel off and on. Simulated devices need g++, and a CPU build of torch."""
    packages, options = (["cuda-core[cu13]"], []) if has_gpu(session) else ([], ["--simulated"])
    if options:
        require(session, "g++")
    test(session, "cuda", TORCH, "ml_dtypes", *packages, paths=[LIBRARY_TESTS, *options], ways=KERNEL_OFF_AND_ON)


@nox.session(tags=["tests"])
def cupy(session):
    """CuPy, with the kernel off and on. Simulated devices need g++ and binutils."""
    packages, options = (["cupy-cuda13x[ctk]"], []) if has_gpu(session) else ([], ["--simulated"])
    if options:
        require(session, "g++")  # which brings binutils
        session.run_install("tests/simulators/cupy_device/setup", session.virtualenv.location, external=True)
    test(session, "cupy", "ml_dtypes", *packages, paths=[LIBRARY_TESTS, *options], ways=KERNEL_OFF_AND_ON)


@nox.session(tags=["tests"], **conda("3.14"))
def jax(session):
    """The newest JAX on the CPU, with x64 off and on. It needs micromamba, for a Python that can install it."""
    require(session, "micromamba")
    test(session, "jax", "jax", paths=[LIBRARY_TESTS])


@nox.session(tags=["tests"])
def mlx(session):
    """MLX's CPU build."""
    test(session, "mlx", "mlx[cpu]", "ml_dtypes", paths=[LIBRARY_TESTS])


@nox.session(tags=["tests"])
def others(session):
    """ndonnx and sparse, which have only parts of the array API standard."""
    test(session, "numpy,others", "ndonnx", "onnxruntime", "sparse", paths=["tests/with_others"])


@nox.session(tags=["tests"])
def tables(session):
    """Arrow, polars and pandas tables, on every backend: with the compiled core and without."""
    covered = "numpy,torch,jax,strict,tables"
    test(session, covered, *ARRAYS, *TABLES, paths=["tests/with_tables"], ways=CORE_AND_NONE)


@nox.session(tags=["tests"])
def containers(session):
    """Other libraries' containers and graphs: with the compiled core and without."""
    packages = ["attrs", "pydantic", "equinox", "flax", "tensordict", "monai", "torch_geometric", "jraph"]
    test(session, "numpy,torch,jax,types", *ARRAYS, *packages, paths=["tests/with_types"], ways=CORE_AND_NONE)


@nox.session(tags=["tests"])
def pipelines(session):
    """Conversions between libraries, real models and other loaders, and the whole manual."""
    packages = ["transformers", "trl", "accelerate", "datasets", "grain", "torchdata", "ray[data]", "pillow", *TABLES]
    packages += ["lightning", "onnxruntime"]
    paths = [
        "tests/with_models",
        "tests/with_pipelines",
        "tests/with_jax",
        "tests/test_dtypes.py",
        "tests/test_docs.py",
        "tests/test_docstrings.py",
    ]
    test(session, "numpy,torch,jax,strict,models,pipelines,tables", *ARRAYS, *packages, paths=paths)


@nox.session(tags=["tests"], **conda("3"))
def newest(session):
    """conda-forge's newest Python, with the compiled core. It needs micromamba."""
    require(session, "micromamba")
    session.run("python", "--version")
    test(session, "numpy", paths=without("one_wrong"))


@nox.session(tags=["tests"], **conda("3.14"))
def free_threaded(session):
    """conda-forge's Python without the GIL. It needs micromamba."""
    require(session, "micromamba")
    session.conda_install("python-freethreading", channel="conda-forge")
    test(session, "numpy", paths=without("one_wrong"))


@nox.session(tags=["tests"])
def package(session):
    """The quickstart outside the checkout: from a clone, an sdist, a wheel and a git URL. Then builds that fail."""
    require(session, "git")
    root, folder = Path.cwd(), Path(session.create_tmp()).resolve()
    session.install("build")
    work_in_a_copy(session)
    session.run("python", "-m", "build", "--outdir", folder)
    shutil.copy("docs/examples/quickstart.py", folder)
    session.chdir(folder)
    sdist = next(folder.glob("*.tar.gz"))
    for archive in sdist, next(folder.glob("*.whl")):
        module = "tarfile" if archive is sdist else "zipfile"
        if "simulators" in session.run("python", "-m", module, "-l", archive, silent=True):
            session.error(f"{archive.name} holds the simulators")
    sources = [folder / "copy", sdist, next(folder.glob("*.whl")), f"git+{root.as_uri()}"]
    for source, compiler in [*[(source, {}) for source in sources], (sdist, {"CC": "/no/compiler"})]:
        session.run("pip", "uninstall", "-qy", "collatekit")
        session.install("--no-cache-dir", str(source), env=compiler)
        session.run("python", "quickstart.py")
        report = session.run("python", "-m", "collatekit", silent=True)
        if ("compiled core: in use" in report) == bool(compiler):
            session.error(f"from {source}:\n{report}")
    session.chdir(folder / "copy")
    session.install(*TESTING, "setuptools")
    session.run("pytest", *PYTEST, "--with", "build", "tests/with_build", env=NO_CORE)


def on_platform(session, name, *arguments):
    """Run a module of tests/platforms in a copy of the checkout. It fetches that platform's Python and packages."""
    folder = Path(session.create_tmp()).resolve()
    session.install("--no-compile", "setuptools", "numpy")  # for setup.py, which has the sources and flags
    work_in_a_copy(session)
    session.env.update(PYTHONDONTWRITEBYTECODE="")
    session.run("python", "-m", f"tests.platforms.{name}", folder, *arguments, env=CORE)


@nox.session(tags=["platforms"])
def windows(session):
    """The NumPy tests on Windows' Python under wine, with the core built by mingw."""
    require(session, "micromamba", "wine", "x86_64-w64-mingw32-gcc")
    chosen = without(*LEAKS, "a_new_process_resumes")  # some twenty processes, which are slow to start under wine
    on_platform(session, "windows", *PYTEST, "--with", "numpy", "--cases", "100", *chosen, *session.posargs)


@nox.session(tags=["platforms"])
def aarch64(session):
    """The core's tests and drawn cases on Linux's aarch64 Python, under qemu."""
    require(session, "micromamba", "qemu-aarch64", "aarch64-linux-gnu-gcc")
    too_slow = [*LEAKS, "at_its_edges", "drawn_lists", "the_31st", "gil_off"]
    chosen = [*CORE_TESTS, *without(*too_slow)]
    on_platform(session, "aarch64", *PYTEST, "--with", "numpy", "--cases", "40", *chosen, *session.posargs)


@nox.session(tags=["platforms"])
def compilers(session):
    """The core's sources, checked by clang for MSVC and macOS. Then the core's tests, on a build by clang."""
    require(session, "micromamba", "clang")
    session.install("--no-compile", "ziglang==0.17.*", *TESTING, *DEPENDENCIES)  # ziglang for its headers alone
    on_platform(session, "syntax")
    session.run("python", "setup.py", "-q", "build_ext", "--inplace", env={"CC": "clang", "CFLAGS": "-Wall -Werror"})
    chosen = ["--cases", "100", *CORE_TESTS, *without(*LEAKS)]
    session.run("pytest", *PYTEST, "--with", "numpy", *chosen, *session.posargs, env=CORE)


@nox.session(tags=["platforms"])
def wheel(session):
    """The GitHub workflow and cibuildwheel's settings, checked. Then the Linux wheel: built, audited and tested."""
    require(session, "micromamba")
    folder = Path(session.create_tmp()).resolve()
    session.run("micromamba", "create", "-qy", "-p", folder / "lint", "-c", "conda-forge", "actionlint", external=True)
    session.run(folder / "lint" / "bin" / "actionlint", *ROOT.glob(".github/workflows/*.yml"), external=True)
    session.install("--no-compile", "build", "auditwheel", "patchelf", "cibuildwheel==4.4.*")
    for system in "linux", "macos", "windows":
        session.run("cibuildwheel", "--platform", system, "--print-build-identifiers")
    work_in_a_copy(session)
    session.run("python", "-m", "build", "-q", "--wheel")
    # The policy of cibuildwheel's image. auditwheel refuses a wheel that needs a newer C library, or has no core.
    policy = f"manylinux_2_28_{platform.machine()}"
    session.run("auditwheel", "repair", "--plat", policy, *Path("dist").glob("*.whl"))
    settings = PROJECT["tool"]["cibuildwheel"]
    session.install("--no-compile", "--force-reinstall", *settings["test-requires"], *Path("wheelhouse").glob("*.whl"))
    tested = Path("tested")  # with what cibuildwheel would copy, and no sources to import
    tested.mkdir()
    for name in settings["test-sources"]:
        Path(name).rename(tested / name)
    session.chdir(tested)
    chosen = session.posargs or ["tests/test_docs.py", "tests/test_surface.py", "tests/test_fuzz.py"]
    session.run("pytest", *PYTEST, "--with", "numpy", *chosen, env=CORE)


@nox.session
def fuzz(session):
    """100,000 drawn cases on each route against the oracle, and as many calls with the core and without."""
    paths = ["tests/test_fuzz.py", "tests/with_jax", "tests/core", "tests/test_plans.py", "tests/with_tables"]
    chosen = ["--cases", "100000", "-k", "oracle or drawn_calls or drawn_tables or fresh"]
    test(session, "numpy,torch,jax,strict,tables", *ARRAYS, *TABLES, paths=[*chosen, *paths])


@nox.session
def sanitizers(session):
    """The NumPy and torch tests and a long fuzz run, with the core built under ASan and UBSan. It needs gcc."""
    require(session, "gcc")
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
    """mypy, on the source. Then on a user's program, against the installed package and the frameworks' own types."""
    session.install("--no-compile", "mypy", TORCH, "jax", ".")
    session.run("mypy")
    session.chdir("tests/typing")
    session.run("mypy", "user_program.py")
    session.run("python", "user_program.py")


@nox.session
def docs(session):
    """The manual, into site/."""
    session.install("mkdocs<2", "mkdocs-material", "mkdocstrings[python]", "ruff")
    session.run("mkdocs", "build", "--strict")


@nox.session
def bench(session):
    """The benchmarks, on a quiet machine. Arguments go to `python -m bench`."""
    session.install(TORCH, "jax", "transformers", "trl", "grain", "torch_geometric", *TABLES, "matplotlib", "pytest")
    session.install("sentence-transformers", "mlx[cpu]")
    session.install("-e", ".")
    session.install("--no-deps", "lhotse")  # its sampler runs without torchaudio
    session.install("audioread", "click", "cytoolz", "intervaltree", "soundfile", "tabulate")
    session.run("python", "-m", "bench", *session.posargs)
