"""A report as a PDF, through Typst, which needs neither TeX nor a network."""

import json
import tempfile
from dataclasses import asdict
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from hingemix.report._derivations import derivation_files, markdown_to_typst
from hingemix.report._document import Report


def require_typst() -> None:
    if find_spec("typst") is None:
        raise ImportError("Writing a PDF needs Typst: pip install 'hingemix[pdf]'")


def to_pdf(report: Report, *, derivations: bool = False) -> bytes:
    require_typst()
    import typst

    pages = derivation_files() if derivations else []
    appendix = "".join(markdown_to_typst(page.read_text(encoding="utf-8")) for page in pages)
    sources = {
        "report.typ": files("hingemix.report").joinpath("templates/report.typ").read_bytes(),
        # Typst loads the report as data, so none of its text can be taken for markup.
        "report.json": json.dumps(
            asdict(report) | {"derivations": derivations}, default=lambda png: None
        ).encode(),
        "derivations.typ": appendix.encode(),
        **{f"{figure.name}.png": figure.png for figure in report.figures()},
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, content in sources.items():
            Path(folder, name).write_bytes(content)
        return typst.compile(str(Path(folder, "report.typ")))
