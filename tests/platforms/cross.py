"""What the checks of other platforms share: another platform's Python and packages, and a build of the core for it."""

import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SETUP = runpy.run_path(str(ROOT / "setup.py"))
SOURCES, GCC_FLAGS = SETUP["CORE"].sources, SETUP["GCC_FLAGS"]
VERSION = "3.12"
TESTING = ["numpy", "array-api-compat", "pytest", "pytest-xdist", "hypothesis"]


def run(*command, **options):
    """Run a command in the project's root, and stop with its status if it fails."""
    print("$", *command, flush=True)
    if status := subprocess.run(list(map(str, command)), cwd=ROOT, **options).returncode:
        sys.exit(status)


def get_python(folder, platform):
    """Unpack conda-forge's Python for `platform`, such as "win-64", into `folder`."""
    run("micromamba", "create", "-qy", "-p", folder, "--platform", platform, "-c", "conda-forge", f"python={VERSION}")


def get_packages(folder, tags, packages):
    """Unpack PyPI's wheels for these platform tags into `folder`, and return the folder of NumPy's headers."""
    wanted = [*(f"--platform={tag}" for tag in tags), "--python-version", VERSION, "--only-binary=:all:"]
    run(sys.executable, "-m", "pip", "install", "-qU", "--no-compile", "--target", folder, *wanted, *packages)
    return folder / "numpy" / "_core" / "include"


def build_core(compiler, suffix, includes, *options):
    """Build the core among the sources, with setup.py's flags."""
    core = ROOT / "collatekit" / "_native" / f"_core{suffix}"
    includes = [f"-I{folder}" for folder in includes]
    run(compiler, "-shared", "-DNDEBUG", *GCC_FLAGS, *includes, *SOURCES, *options, "-o", core)
