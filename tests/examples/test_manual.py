"""Runs the examples of README.md and of each page of docs/, top to bottom in an empty folder.

- A page's ``python`` blocks share one namespace.
- In a ``sh`` block, each line that starts with ``hingemix`` must succeed, so it may need only the
  embedded data or files that the page has made. No shell runs it: whatever follows ``|`` or ``>``
  is ignored, and so are other lines, such as ``pip install``.
- A shell example that needs anything else goes in a ``text`` block, which is not run.

A page is skipped from the point where it needs an extra that is not installed.
"""

import re
import shlex
from itertools import takewhile
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from matplotlib import pyplot

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("docs/tutorials/*")),
]
# What the extra "test" does not install.
OPTIONAL_MODULES = {"torch", "dask", "distributed", "onnx", "onnxruntime"}


@pytest.fixture
def run_page(cli, tmp_path, monkeypatch):
    folder = tmp_path / "empty"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def run(page):
        namespace = {"__name__": "__main__"}
        for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
            if block.type == "fence" and block.info == "python":
                # Blank lines give a traceback the page's own line numbers.
                run_python("\n" * (block.map[0] + 1) + block.content, page, namespace)
            elif block.type == "fence" and block.info == "sh":
                run_commands(block.content, cli)

    yield run
    pyplot.close("all")


def run_python(source, page, namespace):
    try:
        exec(compile(source, page, "exec"), namespace)
    except ImportError as error:
        cause = error.__cause__ or error
        if isinstance(cause, ModuleNotFoundError) and cause.name in OPTIONAL_MODULES:
            pytest.skip(f"{cause.name} is not installed")
        raise


def run_commands(script, cli):
    for line in script.replace("\\\n", " ").splitlines():
        if line.startswith("hingemix "):
            words = takewhile(lambda word: word not in ("|", ">"), shlex.split(line, comments=True))
            outcome = cli(*list(words)[1:])
            extra = re.search(r"pip install .?hingemix\[(\w+)", outcome.err)
            if outcome.code and extra and extra[1] in OPTIONAL_MODULES:
                pytest.skip(f"{extra[1]} is not installed")
            assert outcome.code == 0, f"{line}\n{outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.stem}")
def test_the_examples_run(page, run_page):
    run_page(page)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("```python\nx = 0\n```\n\n```python\n1 / x\n```", ZeroDivisionError, "zero"),
        ("```python\nfrom hingemix import nothing\n```", ImportError, "nothing"),
        ("```sh\nhingemix study \\\n  absent.mat  # a comment\n```", AssertionError, "absent.mat"),
    ],
    ids=["python", "import", "sh"],
)
def test_a_broken_example_fails(text, error, message, run_page, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(error, match=message):
        run_page(page)
