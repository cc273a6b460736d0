"""A report as one HTML file that needs no other file and runs no script."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from hingemix.report._document import Report


def to_html(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("hingemix.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    return environment.get_template("report.html").render(report=report)


def report_files(report: Report) -> dict[str, str | bytes]:
    """``report.html``, and each of its figures as a PNG."""
    figures = {f"{figure.name}.png": figure.png for figure in report.figures()}
    return {"report.html": to_html(report), **figures}
