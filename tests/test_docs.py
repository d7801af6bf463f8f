"""The examples and the manual's code run."""

import doctest
import re

import pytest

from tests.examples import EXAMPLES, ROOT, python


def test_example(example, tmp_path):
    assert python(ROOT / "docs" / "examples" / f"{example}.py", cwd=tmp_path)


def test_every_example_is_run():
    assert {path.stem for path in ROOT.glob("docs/examples/*.py")} == {it for each in EXAMPLES.values() for it in each}


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if "```py" in page.read_text()], ids=lambda page: page.name)
def test_page(page, request):
    """A page's blocks are one session. A block that imports torch, jax or pyarrow runs where the run covers it."""
    covered = request.config.getoption("covered").replace("tables", "pyarrow").split(",")
    assert "```python" not in page.read_text(), "write examples as pycon, so that they run"
    blocks = re.findall(r"```pycon\n(.*?)```", page.read_text(), re.DOTALL)
    blocks = [
        block for block in blocks if set(re.findall(r">>> (?:import|from) (torch|jax|pyarrow)", block)) <= set(covered)
    ]
    test = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, page.name, str(page), 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(test)
    assert not result.failed
