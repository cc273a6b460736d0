"""The manual's links lead somewhere on a git host, where no site is built."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted(page for page in DOCS.rglob("*.md") if page.parent.name != "reference")


def parts(page, *kinds):
    tree = SyntaxTreeNode(MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8")))
    return [node for node in tree.walk() if node.type in kinds]


def anchors(page):
    titles = (heading.children[0].content for heading in parts(page, "heading"))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The address, file and anchor of each link inside the project."""
    for node in parts(page, "link", "image"):
        if "://" not in (address := node.attrs.get("href") or node.attrs["src"]):
            name, _, anchor = address.partition("#")
            yield address, (page.parent / name if name else page).resolve(), anchor


def broken_links(page):
    return [
        address
        for address, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.stem)
def test_each_link_has_its_file_and_heading(page):
    assert not broken_links(page)


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n\n[1](#a-b-c) [2](page.md#d) ![3](none.png) [4](page.md)")
    assert broken_links(page) == ["page.md#d", "none.png"]


def test_each_tutorial_and_derivation_has_a_figure():
    pages = [*DOCS.glob("tutorials/*.md"), *DOCS.glob("derivations/[0-9]*.md")]
    assert len(pages) >= 10
    assert not [page for page in pages if "\n**Figure.** " not in page.read_text(encoding="utf-8")]
