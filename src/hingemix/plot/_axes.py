"""What all figures share: their colours, their axes, and labels that stay text."""

from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, AMBER = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#e69f00",
)
PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, AMBER)
GREY = "#5c6670"


def axes_or_new(ax: Axes | None) -> Axes:
    """``ax``, or the axes of a new pyplot figure."""
    if ax is not None:
        return ax
    # Reports bring their own axes, and so never load pyplot or a window system.
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def plain(label: object, width: int = 28) -> str:
    """A user's label, cut to ``width`` characters, that matplotlib will not read as mathematics."""
    text = " ".join(str(label).split())
    if len(text) > width:
        text = text[: width - 1] + "…"
    return text.replace("$", r"\$")
