"""The examples and the manual's code run."""

import pytest

from tests.examples import EXAMPLES, ROOT, failures_in_page, python


def test_example(example, tmp_path, request):
    script = ROOT / "docs" / "examples" / f"{example}.py"
    if example.endswith("_cuda") and request.config.getoption("simulated"):
        assert python("-m", "tests.simulators.torch_device", script, cwd=ROOT)
    else:
        assert python(script, cwd=tmp_path)


def test_every_example_is_run():
    assert {path.stem for path in ROOT.glob("docs/examples/*.py")} == {it for each in EXAMPLES.values() for it in each}


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```py" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_page(page, request):
    assert "```python" not in page.read_text("utf-8"), "write examples as pycon, so that they run"
    assert not failures_in_page(page, request.config.getoption("covered").split(","))
