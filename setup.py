"""Builds the compiled core. Where that fails, the package installs without it, and keeps a note of the cause."""

import contextlib
import logging
import os
import re
import shutil
import sys
import tempfile
from glob import glob
from pathlib import Path

import numpy as np
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Neither set lets the compiler fuse a product and a sum, which would round differently from NumPy.
GCC_FLAGS = ["-O3", "-fvisibility=hidden", "-fno-strict-aliasing", "-ffp-contract=off"]  # also clang's and mingw's
MSVC_FLAGS = ["/O2", "/std:c11", "/fp:precise"]  # `restrict` needs C11

HOW_TO_GET_A_COMPILER = {
    "win32": 'Install the Microsoft C++ Build Tools, with "Desktop development with C++".',
    "darwin": "Run `xcode-select --install`.",
    "linux": "Install gcc or clang. On Debian and Ubuntu: `apt-get install gcc libc6-dev`.",
}

CORE = Extension(
    "collatekit._native._core",
    sources=sorted(glob("collatekit/_native/*.c")),
    depends=sorted(glob("collatekit/_native/*.h")),
    include_dirs=[np.get_include()],
    optional=True,
)


@contextlib.contextmanager
def output_to(file):
    """Send what the compiler prints to a file, and show it afterwards. MSVC prints errors to stdout, gcc to stderr."""
    sys.stdout.flush()
    sys.stderr.flush()
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    logging.disable(logging.INFO)  # setuptools' own lines would land among the compiler's
    for descriptor in originals:
        os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)
        file.seek(0)
        sys.stderr.write(file.read())


def first_errors(output):
    """Return the compiler's lines from its first error on, and the two before it, where a linker puts the cause."""
    lines = output.splitlines()
    first = next((at for at, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
    return "\n".join(f"    {line}" for line in lines[max(first - 2, 0) : first + 10])


class BuildCore(build_ext):
    """Chooses the flags by the compiler, and writes the cause of a failure where `_native/__init__.py` reads it."""

    failure = None

    def build_extension(self, extension):
        extension.extra_compile_args = MSVC_FLAGS if self.compiler.compiler_type == "msvc" else GCC_FLAGS
        with tempfile.TemporaryFile("w+", encoding="locale", errors="replace") as output:
            try:
                with output_to(output):
                    super().build_extension(extension)
            except Exception as error:
                output.seek(0)
                self.failure = self.explain(error, output.read())
                raise  # setuptools goes on without an optional extension

    def explain(self, error, output):
        advice = HOW_TO_GET_A_COMPILER.get(sys.platform, "Install gcc or clang.")
        is_msvc = self.compiler.compiler_type == "msvc"
        if is_msvc and not self.compiler.initialized:  # setuptools found no Visual Studio
            return f"no C compiler was found:\n    {error}\n{advice}"
        if not is_msvc and not shutil.which(name := self.compiler.compiler_so[0]):
            return f"no C compiler was found: there is no command {name!r}.\n{advice}"
        cause = f"the compiler failed:\n{first_errors(output or str(error))}"
        if re.search(r"error.*\bPython\.h", output):
            return f"{cause}\nInstall Python's headers. On Debian and Ubuntu: `apt-get install python3-dev`."
        return cause

    def run(self):
        super().run()
        core = Path(self.get_ext_fullpath(CORE.name))  # among the sources for an editable install, else for the wheel
        note = core.with_name(f"{core.name}.failed")
        note.unlink(missing_ok=True)
        if self.failure:
            core.unlink(missing_ok=True)  # one from an earlier build would not match these sources
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(self.failure, encoding="utf-8")


if __name__ == "__main__":
    setup(ext_modules=[CORE], cmdclass={"build_ext": BuildCore})
