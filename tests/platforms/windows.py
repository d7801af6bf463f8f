"""The NumPy tests on Windows' Python under wine, with the core built by mingw. `nox -s windows` runs this.

Its arguments are a folder to work in, and then pytest's.
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.platforms.cross import ROOT, TESTING, VERSION, build_core, get_packages, get_python, run

TAG = VERSION.replace(".", "")


def start_wine(folder, home):
    """Make wine's own folder, and return the variables under which it runs the Python in `home`."""
    variables = os.environ | {
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        # Offer no .NET, browser or debugger, and prefer Microsoft's C runtime, which comes with this Python.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b",
        "WINEPATH": f"Z:{home / 'Library' / 'bin'}",
        "PYTHONPATH": f"Z:{ROOT}",
    }
    run("wine", "winecfg", "-v", "win10", env=variables)
    return variables


def python(home, variables, *arguments):
    """Run Windows' Python, show what it prints, and return that. Under wine its standard streams must be pipes."""
    command = ["wine", str(home / "python.exe"), *map(str, arguments)]
    print("$", *command, flush=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    lines = []
    with subprocess.Popen(command, cwd=ROOT, env=variables, text=True, errors="replace", **pipes) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    if process.returncode:
        sys.exit(process.returncode)
    return "".join(lines)


def main(folder, *arguments):
    home = folder / "python"
    packages = home / "Lib" / "site-packages"
    get_python(home, "win-64")
    # pip reads a requirement's markers for this machine, so it misses that pytest needs colorama on Windows.
    numpy_headers = get_packages(packages, ["win_amd64"], [*TESTING, "colorama", "setuptools"])
    # `platform` asks Windows' management service through this module, and wine's has no answers.
    (packages / "sitecustomize.py").write_text('import sys\nsys.modules["_wmi"] = None\n')
    variables = start_wine(folder, home)

    python(home, variables, "setup.py", "-q", "build_ext", "--inplace")  # wine has no Visual Studio
    report = python(home, variables, "-m", "collatekit")
    if "no C compiler was found" not in report or "Microsoft Visual C++" not in report:
        sys.exit("`python -m collatekit` does not say that MSVC is missing")

    includes = [home / "include", numpy_headers]
    build_core("x86_64-w64-mingw32-gcc", f".cp{TAG}-win_amd64.pyd", includes, home / f"python{TAG}.dll")
    python(home, variables, "-m", "pytest", *arguments)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
