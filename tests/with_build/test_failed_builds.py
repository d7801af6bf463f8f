"""A build that fails still installs, and `python -m collatekit` then gives the cause. These need pip and setuptools."""

import os
import shutil
import sysconfig

import pytest

from tests.examples import ROOT, python

pytestmark = pytest.mark.posix  # MSVC ignores $CC. `nox -s windows` checks the report where MSVC is missing.


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "clone"
    shutil.copytree(ROOT / "collatekit", folder / "collatekit", ignore=shutil.ignore_patterns("*.so", "*.failed"))
    for name in "setup.py", "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, folder)
    return folder


def report_from(folder):
    return python("-m", "collatekit", cwd=folder, env=os.environ | {"COLLATEKIT_NATIVE": "1"})


def report_from_wheel(clone, **variables):
    """Build a wheel under these environment variables, install it, and return its report."""
    options = ["-q", "--no-deps", "--no-index", "--no-build-isolation"]
    python("-m", "pip", "wheel", *options, "-w", clone / "dist", clone, env=os.environ | variables)
    site = clone.parent / "site"
    shutil.rmtree(site, ignore_errors=True)
    python("-m", "pip", "install", *options, "--no-compile", "--target", site, *clone.glob("dist/*.whl"))
    assert python("-c", "import collatekit as ck; print(ck.pad([[1], [2, 3]]).values.sum())", cwd=site) == "6\n"
    return report_from(site)


def report_in_place(clone, **variables):
    python("setup.py", "build_ext", "--inplace", cwd=clone, env=os.environ | variables)
    return report_from(clone)


def break_a_source(clone):
    with (clone / "collatekit" / "_native" / "arrow.c").open("a") as source:
        source.write("int broken(void) { return no_such_name; }\n")


def test_a_wheel_says_that_there_was_no_compiler(clone):
    report = report_from_wheel(clone, CC="/no/compiler")
    assert "not in use, because no C compiler was found: there is no command '/no/compiler'" in report


def test_a_wheel_quotes_the_compilers_error(clone):
    break_a_source(clone)
    report = report_from_wheel(clone)
    assert "not in use, because the compiler failed" in report
    assert any("arrow.c" in line and "error" in line and "no_such_name" in line for line in report.splitlines())
    assert "no C compiler" not in report


def test_a_compiler_that_fails_without_a_word_is_named(clone):
    report = report_in_place(clone, CC="false")
    assert "the compiler failed" in report
    assert "false" in report


def test_missing_python_headers_are_named(clone):
    compiler = clone / "cc"
    compiler.write_text(f'#!/bin/sh\nexec cc $(echo "$@" | sed "s|-I{sysconfig.get_path("include")}||g")\n')
    compiler.chmod(0o755)
    report = report_in_place(clone, CC=str(compiler))
    assert "Python.h" in report
    assert "Install Python's headers" in report


def test_a_clone_that_was_never_built_is_told_to_build(clone):
    assert "`pip install -e .` builds it" in report_from(clone)


def test_the_linkers_error_is_quoted(clone):
    for source in sorted(clone.glob("collatekit/_native/*.c"))[1:]:  # one is enough to reach the linker
        source.unlink()
    assert "no_such_library" in report_in_place(clone, LDFLAGS="-lno_such_library")


def test_the_report_follows_the_latest_build(clone):
    assert "no C compiler" in report_in_place(clone, CC="/no/compiler")
    assert "compiled core: in use" in report_in_place(clone)
    assert not list(clone.glob("collatekit/**/*.failed"))
    break_a_source(clone)
    assert "no_such_name" in report_in_place(clone)
