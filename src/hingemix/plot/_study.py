"""The figures of the Pegasos study."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator
from numpy.typing import NDArray

from hingemix.plot._axes import BLUE, GREEN, GREY, ORANGE, axes_or_new, plain

_MOST_TICKS = 30
_MOST_COUNTS_SHOWN = 16
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def _tick(value: float, position: int | None) -> str:
    """Such as 0.01 or 2×10⁻⁵."""
    digits, _, power = f"{value:g}".partition("e")
    if not power:
        return digits
    return ("" if digits == "1" else f"{digits}×") + "10" + str(int(power)).translate(_SUPERSCRIPTS)


_GENERAL = FuncFormatter(_tick)


def validation_error(
    lambdas: Sequence[float],
    errors: Sequence[float],
    best: float,
    ax: Axes | None = None,
    *,
    standard_errors: Sequence[float] | None = None,
    far_from_optimum: Sequence[float] = (),
) -> Axes:
    """Draw the validation error against λ, with a ring around the chosen value.

    Parameters
    ----------
    lambdas : sequence of float
        The values of λ, all positive.
    errors : sequence of float
        The error of each, in percent.
    best : float
        The chosen λ, which is one of ``lambdas``.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.
    standard_errors : sequence of float, default=None
        The standard error of each error, drawn as a bar above and below it.
    far_from_optimum : sequence of float, default=()
        The values of λ whose runs had not converged. Their points are hollow.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from hingemix import plot
    >>> ax = plot.validation_error([10, 1, 0.1], [8.0, 3.5, 4.2], best=1)
    """
    ax = axes_or_new(ax)
    ax.semilogx(lambdas, errors, marker="o", color=BLUE)
    error_of = dict(zip(lambdas, errors, strict=True))
    ax.plot(best, error_of[best], "o", ms=13, mfc="none", mec=ORANGE, mew=1.6, label="best")
    if len(far_from_optimum):
        heights = [error_of[lamda] for lamda in far_from_optimum]
        style: dict = {"mfc": "white", "mec": BLUE, "label": "far from its optimum"}
        ax.plot(far_from_optimum, heights, "o", ms=7, mew=1.4, zorder=3, **style)
    if standard_errors is not None:
        ax.errorbar(
            lambdas,
            errors,
            standard_errors,
            fmt="none",
            color=BLUE,
            elinewidth=0.9,
            capsize=3,
            label="± 1 standard error",
        )
    # Above the axes, no curve can run through the labels.
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    if len(lambdas) <= 8:
        ax.set_xticks(lambdas)
    ax.xaxis.set_major_formatter(_GENERAL)
    ax.minorticks_off()
    ax.margins(y=0.15)
    ax.set_ylim(bottom=max(ax.get_ylim()[0], -0.06 * (max(errors) or 0.01)))
    ax.set(xlabel="λ", ylabel="Validation error (%)")
    return ax


def accuracy_curves(
    seconds: NDArray,
    train: NDArray,
    test: NDArray,
    *,
    log: bool = False,
    xlabel: str = "Training time (s)",
    ax: Axes | None = None,
) -> Axes:
    """Draw training and test accuracy against training time.

    Parameters
    ----------
    seconds : array-like of shape (n_points,)
        The training time at each point.
    train : array-like of shape (n_points,)
        The training accuracy, in percent.
    test : array-like of shape (n_points,)
        The test accuracy, in percent.
    log : bool, default=False
        Use a logarithmic time axis.
    xlabel : str, default="Training time (s)"
        That axis's label. To plot against epochs, pass them as ``seconds``, and "Epoch" here.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from hingemix import plot
    >>> ax = plot.accuracy_curves([0.1, 1, 10], [80, 95, 97], [78, 93, 94], log=True)
    """
    ax = axes_or_new(ax)
    ax.plot(seconds, train, color=BLUE, label="training")
    ax.plot(seconds, test, "--", color=ORANGE, label="test")
    _time_axis(ax, log, xlabel)
    ax.set_ylabel("Accuracy (%)")
    return ax


def objective_curve(
    seconds: NDArray,
    objective: NDArray,
    optimum: tuple[float, float] | None = None,
    *,
    log: bool = False,
    xlabel: str = "Training time (s)",
    ax: Axes | None = None,
) -> Axes:
    """Draw the objective against training time, and the bounds on its minimum.

    Parameters
    ----------
    seconds : array-like of shape (n_points,)
        The training time at each point.
    objective : array-like of shape (n_points,)
        The objective at each point; positive.
    optimum : tuple of (lower, upper), default=None
        Bounds on the minimum. They are drawn as one line if they are within 1% of each other.
    log : bool, default=False
        Use a logarithmic time axis.
    xlabel : str, default="Training time (s)"
        That axis's label. To plot against epochs, pass them as ``seconds``, and "Epoch" here.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from hingemix import plot
    >>> ax = plot.objective_curve([0.1, 1, 10], [2.0, 0.6, 0.41], optimum=(0.39, 0.4))
    """
    ax = axes_or_new(ax)
    ax.semilogy(seconds, objective, color=BLUE, label="Pegasos")
    if optimum is not None:
        low, high = optimum
        if high <= 1.01 * low:
            ax.axhline(low, color=GREEN, linestyle="--", linewidth=1.2, label="exact optimum")
        else:
            # A lower bound may be zero, which a logarithmic axis cannot show.
            floor = low or high / 100
            ax.axhspan(floor, high, color=GREEN, alpha=0.2, lw=0, label="the optimum lies here")
            ax.set_ylim(bottom=None if low else floor)
    bottom, top = ax.get_ylim()
    if top < 4 * bottom:
        ax.set_yscale("linear")
    elif top < 100 * bottom:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter(_GENERAL)
    _time_axis(ax, log, xlabel)
    ax.set_ylabel("Objective")
    return ax


def _time_axis(ax: Axes, log: bool, label: str) -> None:
    if log:
        ax.set_xscale("log")
        first, last = ax.get_xlim()
        narrow = last < 100 * first
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if narrow else LogLocator(numticks=6))
    else:
        ax.set_xlim(left=0)
        ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.xaxis.set_major_formatter(_GENERAL)
    ax.minorticks_off()
    ax.set_xlabel(label)


def confusion_matrix(counts: NDArray, classes: Sequence[object], ax: Axes | None = None) -> Axes:
    """Draw a confusion matrix, with each count shaded by its share of the row.

    Parameters
    ----------
    counts : ndarray of shape (n_classes, n_classes)
        A row for each true class, and a column for each predicted class.
    classes : sequence
        The labels, in the same order.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from hingemix import plot
    >>> ax = plot.confusion_matrix(np.array([[48, 2], [5, 45]]), ["cat", "dog"])
    """
    ax = axes_or_new(ax)
    # The root makes rare confusions visible beside the diagonal.
    shades = np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    ax.imshow(shades, cmap="Blues", vmin=0, vmax=1)
    ticks = range(0, len(classes), math.ceil(len(classes) / _MOST_TICKS))
    labels = [plain(classes[tick], 16) for tick in ticks]
    crowded = sum(map(len, labels)) > 36
    ax.set_xticks(ticks, labels, rotation=90 if crowded else 0)
    ax.set_yticks(ticks, labels)
    if len(classes) <= _MOST_COUNTS_SHOWN:
        size = 10 if len(classes) <= 5 else 7.5
        for row, column in zip(*np.nonzero(counts), strict=True):
            colour = "white" if shades[row, column] > 0.6 else "black"
            text = str(counts[row, column])
            ax.text(column, row, text, ha="center", va="center", c=colour, size=size)
    ax.set(xlabel="Predicted class", ylabel="True class")
    ax.grid(False)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax


def largest_weights(weights: NDArray, names: Sequence[str], ax: Axes | None = None) -> Axes:
    """Draw one bar for each weight, from the top down.

    Parameters
    ----------
    weights : array-like of shape (n_weights,)
        The weights, in the order in which to draw them.
    names : sequence of str
        A name for each.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from hingemix import plot
    >>> ax = plot.largest_weights([1.2, -0.7], ["height", "age"])
    """
    ax = axes_or_new(ax)
    ax.barh(range(len(names)), weights, color=[ORANGE if w > 0 else BLUE for w in weights])
    ax.set_yticks(range(len(names)), [plain(name) for name in names])
    ax.invert_yaxis()
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.grid(False, axis="y")
    ax.xaxis.set_major_locator(MaxNLocator(6))
    ax.set_xlabel("Weight")
    return ax


def pictures(
    images: NDArray,
    titles: Sequence[str],
    columns: int,
    gap: float = 0.3,
    *,
    signed: bool = False,
    colorbar: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw a grid of images, each under its title.

    Parameters
    ----------
    images : ndarray of shape (n_images, height, width) or (n_images, height, width, channels)
        Three channels are drawn as colours. Any other number is averaged.
    titles : sequence of str
        A title for each image.
    columns : int
        The number of images in a row of the grid.
    gap : float, default=0.3
        The space for a title, in image widths.
    signed : bool, default=False
        Draw positive values red and negative ones blue, each image on its own scale.
    colorbar : bool, default=False
        Draw all images on one scale, and show it beside them. Images in colour get none.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from hingemix import plot
    >>> ax = plot.pictures(load_digits().images[:4], ["0", "1", "2", "3"], columns=2)
    """
    ax = axes_or_new(ax)
    if images.ndim == 4 and (signed or images.shape[3] != 3):
        images = images.mean(axis=3)
    images = images.astype(float)
    low, high = images.min(), images.max()
    if images.ndim == 4:
        images = (images - low) / (high - low or 1)
    height = images.shape[1] / images.shape[2]
    # All on one pair of axes, because laying out a pair for each picture is slow.
    pitch_x, pitch_y = 1.1, height + gap
    for position, (image, title) in enumerate(zip(images, titles, strict=True)):
        left, top = position % columns * pitch_x, position // columns * pitch_y
        if signed:
            high = abs(images if colorbar else image).max() or 1
            low = -high
        drawn = ax.imshow(
            image,
            cmap="RdBu_r" if signed else "gray",
            vmin=low,
            vmax=high,
            extent=(left, left + 1, top + height, top),
            interpolation="nearest",
        )
        ax.text(left + 0.5, top - gap / 8, plain(title, 16), ha="center", va="bottom", size=8)
    rows = math.ceil(len(images) / columns)
    ax.set(xlim=(0, columns * pitch_x - 0.1), ylim=((rows - 1) * pitch_y + height, -0.75 * gap))
    ax.set_axis_off()
    if colorbar and images.ndim == 3:
        # The bar is placed in the pictures' own units, so it is as tall as they are.
        place = columns * pitch_x, 0, 0.05 + 0.01 * columns, (rows - 1) * pitch_y + height
        ax.set_anchor("W")  # Any spare width goes to the bar's labels.
        bar = ax.inset_axes(place, transform=ax.transData)
        ax.figure.colorbar(drawn, cax=bar, ticks=MaxNLocator(5, symmetric=signed), format=_GENERAL)
    return ax
