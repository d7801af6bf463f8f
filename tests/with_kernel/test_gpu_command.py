"""The command for a GPU, with the kernel's stand-in in its place."""

import re

import pytest

from tests.examples import ROOT, python


def test_it_prints_one_table(tmp_path):
    chosen = ["--with", "kernel", "-k", "test_the_table", "--bench", "tests.with_kernel.suite", "--logs", tmp_path]
    output = python("-m", "tests.gpu", *chosen, cwd=ROOT)
    assert re.search(r"tests: kernel +\| 1 passed.*\| 1 passed", output)
    assert len(re.findall(r"pad, 8 +\| .*target 30.*\| .*target 30", output)) == 1


def test_a_failed_run_fails_it(tmp_path):
    with pytest.raises(AssertionError, match=r"benchmarks +\| ModuleNotFoundError"):
        python("-m", "tests.gpu", "--with", "nothing", "--bench", "nothing", "--logs", tmp_path, cwd=ROOT)
