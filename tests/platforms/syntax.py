"""clang checks the core's sources for MSVC and for macOS, with each platform's Python headers. Nothing is linked.

`nox -s compilers` runs this. Its argument is a folder to work in.
"""

import sys
from importlib.resources import files
from pathlib import Path

from tests.platforms.cross import GCC_FLAGS, SOURCES, VERSION, get_packages, get_python, run

CHECK = ["clang", "-fsyntax-only", "-DNDEBUG", "-Wall", "-Werror"]
STANDARD_C = ["-std=c11", "-pedantic-errors", "-Wvla"]  # MSVC has no GNU extension, and no array of variable length
ZIG_HEADERS = Path(str(files("ziglang"))) / "lib" / "libc" / "include"  # Apple's C library, and mingw's


def system_headers(*folders):
    """Return clang's arguments to use these headers and none of this machine's. They get no warnings."""
    return ["-nostdlibinc", *(f"-isystem{folder}" for folder in folders)]


def check_for_msvc(folder):
    get_python(folder, "win-64")
    numpy_headers = get_packages(folder / "packages", ["win_amd64"], ["numpy"])
    headers = system_headers(folder / "include", numpy_headers, ZIG_HEADERS / "any-windows-any")
    as_msvc = ["-fms-extensions", "-include", Path(__file__).with_name("msvc.h"), *STANDARD_C]
    for processor in "x86_64", "aarch64":
        run(*CHECK, f"--target={processor}-w64-mingw32", *as_msvc, *headers, *SOURCES)


def check_for_macos(folder):
    get_python(folder, "osx-arm64")
    numpy_headers = get_packages(folder / "packages", ["macosx_14_0_arm64"], ["numpy"])
    headers = system_headers(folder / "include" / f"python{VERSION}", numpy_headers, ZIG_HEADERS / "any-darwin-any")
    run(*CHECK, "--target=arm64-apple-macos14", *GCC_FLAGS, *headers, *SOURCES)
    # Apple's <math.h> declares functions of _Float16, which clang has on x86 only from version 15. The core uses none.
    run(*CHECK, "--target=x86_64-apple-macos14", "-D_Float16=float", *GCC_FLAGS, *headers, *SOURCES)


if __name__ == "__main__":
    check_for_msvc(Path(sys.argv[1]) / "windows")
    check_for_macos(Path(sys.argv[1]) / "macos")
