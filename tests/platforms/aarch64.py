"""Tests on Linux's aarch64 Python under qemu, with the core from a cross build. `nox -s aarch64` runs this.

Its arguments are a folder to work in, and then pytest's.
"""

import shlex
import sys
from pathlib import Path

from tests.platforms.cross import TESTING, VERSION, build_core, get_packages, get_python, run

C_LIBRARY = "/usr/aarch64-linux-gnu"  # where Debian's and Ubuntu's cross compiler has it


def write_launcher(home):
    """Return a script that starts the Python under qemu. It becomes `sys.executable`, so tests can start more."""
    launcher, python = home / "bin" / "emulated-python", home / "bin" / f"python{VERSION}"
    # The default processor has SVE and pointer authentication, which are slow to emulate.
    command = f'qemu-aarch64 -cpu neoverse-n1 -L {C_LIBRARY} -0 "$0" {shlex.quote(str(python))}'
    launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o755)
    return launcher


def main(folder, *arguments):
    home = folder / "python"
    packages = home / "lib" / f"python{VERSION}" / "site-packages"
    get_python(home, "linux-aarch64")
    numpy_headers = get_packages(packages, ["manylinux_2_28_aarch64", "manylinux2014_aarch64"], TESTING)
    suffix = f".cpython-{VERSION.replace('.', '')}-aarch64-linux-gnu.so"
    build_core("aarch64-linux-gnu-gcc", suffix, [home / "include" / f"python{VERSION}", numpy_headers], "-fPIC")
    run(write_launcher(home), "-m", "pytest", *arguments)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
