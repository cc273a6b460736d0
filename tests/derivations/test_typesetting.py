"""The derivations' way from Markdown to the PDF."""

import re
from pathlib import Path

import pytest

from hingemix.report._derivations import derivation_files, markdown_to_typst, math_to_typst

DOCS = Path(__file__).parents[2] / "docs" / "derivations"


@pytest.mark.parametrize(
    ("latex", "typst"),
    [
        (r"ab", "a b"),
        (r"x_{im}^2", "x_(i m)^(2)"),
        (r"\frac{a, b}{2C'}", r"frac(a \, b, 2 C')"),
        (r"2 / \|w\|^2", r"2 \/ norm(w)^(2)"),
        (r"\sqrt{2 \pi} \ge 0.25", "sqrt(2 pi) >= 0.25"),
        (r"\operatorname{Var}(H) \text{ if so}", 'op("Var") ( H ) "if so"'),
    ],
)
def test_latex_becomes_typst(latex, typst):
    assert math_to_typst(latex) == typst


@pytest.mark.parametrize("latex", [r"\unknown", r"\frac{1}", "{a", "a}", r"\|w", "#x", "x^"])
def test_other_latex_is_refused(latex):
    with pytest.raises(ValueError, match=r"no translation|Unbalanced"):
        math_to_typst(latex)


@pytest.mark.parametrize("markdown", ["---", "```python\nx\n```", "<b>a</b>"])
def test_other_markdown_is_refused(markdown):
    with pytest.raises(ValueError, match="no translation"):
        markdown_to_typst(markdown)


def test_images_are_left_out_and_links_keep_their_words():
    typst = markdown_to_typst("![A $`b`$ figure](absent.png)\n\nSee [the study](../study.md).")
    assert typst.strip() == "See the study."


def test_the_index_lists_the_pages_that_are_typeset():
    linked = re.findall(r"\]\((\d\S+\.md)\)", (DOCS / "README.md").read_text(encoding="utf-8"))
    assert linked == [page.name for page in derivation_files()]


@pytest.mark.parametrize("page", derivation_files(), ids=lambda page: page.stem)
def test_each_page_compiles_with_all_its_formulas(page, tmp_path):
    typst = pytest.importorskip("typst")
    markdown = page.read_text(encoding="utf-8")
    text = re.sub(r"(?s)!\[.*?\]\(", "", markdown)
    count = text.count("```math") + text.count("$`")
    check = f"#context assert.eq(query(math.equation).len(), {count})"
    source = tmp_path / "page.typ"
    source.write_text(markdown_to_typst(markdown) + check, encoding="utf-8")
    assert typst.compile(str(source), ignore_system_fonts=True).startswith(b"%PDF")


def test_a_caption_is_left_out_with_its_figure():
    page = "Before.\n\n**Figure.** Two\nlines. ([Code](../figures/a.py))\n\nAfter.\n"
    assert markdown_to_typst(page) == markdown_to_typst("Before.\n\nAfter.\n")
