"""Every public name has an example that runs, and shows its arguments with their types."""

import doctest
import importlib
import inspect
import pydoc
import typing

import numpy as np

import collatekit as ck
from collatekit._collator.collator import CollatorOptions, SplitOptions


def members(name):
    yield name
    for member, _ in inspect.getmembers(getattr(ck, name), inspect.isfunction):
        if not member.startswith("_"):
            yield f"{name}.{member}"


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        covered = metafunc.config.getoption("covered").split(",")
        needs = {"TimeMajor.to": "torch", "torch.default_collate": "torch", "ray.CollateFn": "pipelines"}
        names = [member for name in ck.__all__ for member in members(name) if member not in needs]
        metafunc.parametrize("name", names + [name for name, need in needs.items() if need in covered])


def public(name):
    if name.startswith(("torch.", "ray.")):
        importlib.import_module(f"collatekit.{name.partition('.')[0]}")
    return pydoc.locate(f"collatekit.{name}")


def test_it_has_an_example_that_runs(name):
    test = doctest.DocTestParser().get_doctest(public(name).__doc__, {"ck": ck, "np": np}, name, None, 0)
    assert any(example.want for example in test.examples)
    assert not doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test).failed


def test_help_shows_each_argument_with_its_type(name):
    text = pydoc.render_doc(public(name), renderer=pydoc.plaintext)
    for parameter in inspect.signature(public(name)).parameters:
        assert parameter == "self" or f"{parameter}: " in text
    assert typing.get_type_hints(public(name)) is not None


def test_the_options_that_functions_pass_on_are_the_collators():
    keywords = set(inspect.signature(ck.Collator).parameters) - {"rules"}
    assert set(CollatorOptions.__annotations__) == keywords
    of_split = set(inspect.signature(ck.Collator.split).parameters) - {"self", "batch", "parts"}
    assert set(SplitOptions.__annotations__) == keywords | of_split
