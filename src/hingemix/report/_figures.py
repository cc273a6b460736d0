"""Draws a report's figures in one style, with no window and no lasting change to matplotlib."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

import matplotlib.figure
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.rcsetup import cycler

from hingemix.plot import GREY, PALETTE
from hingemix.report._document import Figure

#: Inches. Figures are drawn at the size that they are shown, so their text has one size.
PAGE_WIDTH = 7.2

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9,
    "grid.color": "#e6e9ec",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "xtick.color": GREY,
    "ytick.color": GREY,
}


def draw(
    name: str, caption: str, plot: Callable[[Axes], object], width: float = 1.0, height: float = 3.0
) -> Figure:
    """What ``plot`` draws, on axes that take ``width`` of the page and ``height`` inches."""
    return draw_panels(name, caption, lambda figure: plot(figure.add_subplot()), width, height)


def draw_panels(
    name: str,
    caption: str,
    plot: Callable[[matplotlib.figure.Figure], object],
    width: float = 1.0,
    height: float = 3.0,
) -> Figure:
    """As ``draw``, for a ``plot`` that adds its own axes to a figure."""
    png = BytesIO()
    with matplotlib.style.context(_STYLE, after_reset=True):
        figure = matplotlib.figure.Figure((width * PAGE_WIDTH, height), layout="constrained")
        plot(figure)
        figure.savefig(png, format="png", dpi=200, pil_kwargs={"compress_level": 3})
    return Figure(name, png.getvalue(), caption, width)
