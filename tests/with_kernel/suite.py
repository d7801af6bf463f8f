"""A benchmark suite of one fixed figure, for the test of `python -m tests.gpu`."""

from functools import partial

from bench.harness import Result


def cases():
    yield partial(Result, "pad, 8", 40.0, 30, True)
