"""A report as one HTML file that needs no other file and runs no script."""

from base64 import b64encode
from io import BytesIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import font_manager, mathtext, style

from hingemix.report._document import Report

# matplotlib sets fractions small, gives ⊤ the space of an operator, and gives sums none.
_FOR_MATPLOTLIB = {
    r"\frac": r"\dfrac",
    r"\top": r"\mathsf{T}",
    r"\sum": r"\,\sum",
    r"\max": r"\,\max",
}


def to_html(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("hingemix.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    environment.filters["typeset"] = _typeset
    return environment.get_template("report.html").render(report=report)


def _typeset(latex: str) -> bytes:
    """A formula as SVG. Unlike MathML, it looks right without a mathematics font."""
    svg, font = BytesIO(), font_manager.FontProperties(size=13.5, math_fontfamily="cm")
    for command, better in _FOR_MATPLOTLIB.items():
        latex = latex.replace(command, better)
    with style.context("default"):
        mathtext.math_to_image(f"${latex}$", svg, font, format="svg")
    return svg.getvalue()


def report_files(report: Report) -> dict[str, str | bytes]:
    """``report.html``, and each of its figures as a PNG."""
    figures = {f"{figure.name}.png": figure.png for figure in report.figures()}
    return {"report.html": to_html(report), **figures}
