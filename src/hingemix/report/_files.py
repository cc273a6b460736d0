"""The files that make up a report, by name, ready for ``write_files``."""

from hingemix.report._document import Report
from hingemix.report._html import to_html


def report_files(report: Report) -> dict[str, str | bytes]:
    """``report.html``, and each of its figures as a PNG."""
    figures = {f"{figure.name}.png": figure.png for figure in report.figures()}
    return {"report.html": to_html(report), **figures}
