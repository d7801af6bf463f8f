"""The manual's jraph example. It runs here because only this folder's environment has jraph."""

from tests.examples import ROOT, python


def test_the_jraph_example_runs(tmp_path):
    assert "[3 2 4 7]" in python(ROOT / "docs" / "examples" / "jraph_padded.py", cwd=tmp_path)
