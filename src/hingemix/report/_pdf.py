"""A report as a PDF, through Typst, which needs neither TeX nor a network."""

import json
import tempfile
from dataclasses import asdict
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from hingemix.report._derivations import derivation_files, markdown_to_typst, math_to_typst
from hingemix.report._document import Formula, Report

# The template places these itself. The other derivations are the appendix.
_MAIN_PARTS = ("squared-slack", "bagging", "tied-covariance")


def require_typst() -> None:
    if find_spec("typst") is None:
        raise ImportError("Writing a PDF needs Typst: pip install 'hingemix[pdf]'")


def to_pdf(report: Report, *, derivations: bool = False) -> bytes:
    """With ``derivations``, the report is part 2 of the course's write-up."""
    require_typst()
    import typst

    pages = (
        {page.stem.partition("-")[2]: page for page in derivation_files()} if derivations else {}
    )
    formulas = [block.latex for block in report.blocks() if isinstance(block, Formula)]
    data = asdict(report) | {
        "derivations": derivations,
        "appendix": [name for name in pages if name not in _MAIN_PARTS],
        "formulas": {latex: f"$ {math_to_typst(latex)} $" for latex in formulas},
    }
    sources = {
        "report.typ": files("hingemix.report").joinpath("templates/report.typ").read_bytes(),
        # Typst loads the report as data, so none of its text can be taken for markup.
        "report.json": json.dumps(data, default=lambda png: None).encode(),
        **{
            f"{name}.typ": markdown_to_typst(page.read_text(encoding="utf-8")).encode()
            for name, page in pages.items()
        },
        **{f"{figure.name}.png": figure.png for figure in report.figures()},
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, content in sources.items():
            Path(folder, name).write_bytes(content)
        return typst.compile(str(Path(folder, "report.typ")))
