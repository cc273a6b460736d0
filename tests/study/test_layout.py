"""The HTML and PDF that every report is laid out as."""

import base64
import shutil
import subprocess
from html.parser import HTMLParser

import matplotlib
import pytest

from hingemix.cli._output import print_table, to_json
from hingemix.plot._axes import plain
from hingemix.report._document import Formula, Paragraph, Report, Section, Table
from hingemix.report._figures import draw
from hingemix.report._html import report_files
from hingemix.report._pdf import to_pdf

AWKWARD = r'<b>"a&b"</b> #emph[c] $\d$ *e* [/f]'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def report():
    figure = draw("line", AWKWARD, lambda ax: ax.set_title(plain(AWKWARD, 80)), 0.5, 1)
    table = Table([AWKWARD], [[AWKWARD]], AWKWARD, marked_row=0)
    section = Section(AWKWARD, [Paragraph(AWKWARD), Formula(AWKWARD), table, figure])
    return Report(AWKWARD, AWKWARD, [(AWKWARD, AWKWARD)], [AWKWARD], [section], AWKWARD)


def test_html_keeps_text_as_text(report):
    page = Page(report_files(report)["report.html"])
    assert "b" not in dict(page.tags)
    assert page.texts.count(AWKWARD) == 14
    assert dict(page.tags)["img"]["alt"] == AWKWARD


def test_html_holds_its_figures_and_links_to_nothing(report):
    files = report_files(report)
    tags = Page(files["report.html"]).tags
    links = [value for _, each in tags for key, value in each.items() if key in ("src", "href")]
    assert links == ["data:image/png;base64," + base64.b64encode(files["line.png"]).decode()]
    assert files["line.png"].startswith(b"\x89PNG")


def test_pdf_keeps_text_as_text(report):
    pytest.importorskip("typst")
    pdf = to_pdf(report)
    assert pdf.startswith(b"%PDF")
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not installed")
    text = subprocess.run(["pdftotext", "-raw", "-", "-"], input=pdf, capture_output=True).stdout
    assert "".join(text.decode().split()).count(AWKWARD.replace(" ", "")) == 13


def test_drawing_leaves_matplotlib_as_it_was():
    before = dict(matplotlib.rcParams)
    draw("empty", "", lambda ax: None)
    assert dict(matplotlib.rcParams) == before


def test_terminal_tables_keep_text_as_text(capsys):
    print_table(["[bold]x"], [["[/y] :smile:"]])
    out = capsys.readouterr().out
    assert "[bold]x" in out
    assert "[/y] :smile:" in out


def test_json_refuses_nan():
    with pytest.raises(ValueError, match="not JSON compliant"):
        to_json({"error": float("nan")})
