"""Figures of a model's held-out answers: ROC, precision and recall, calibration and residuals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter
from numpy.typing import NDArray
from sklearn import metrics

from hingemix.plot._axes import BLUE, GREY, axes_or_new, plain

_MOST_POINTS = 5000
_MOST_BINS, _FEWEST_ROWS_PER_BIN = 10, 20
_BASELINE: dict[str, Any] = {"color": GREY, "linewidth": 1, "linestyle": "--"}


def roc_curves(curves: Mapping[str, tuple[NDArray, NDArray]], ax: Axes | None = None) -> Axes:
    """By label: which rows belong to the class, and their scores."""
    ax = axes_or_new(ax)
    lines = [ax.plot(*metrics.roc_curve(*curve)[:2])[0] for curve in curves.values()]
    ax.axline((0, 0), (1, 1), **_BASELINE)
    if len(lines) > 1:
        ax.legend(lines, [plain(label, 18) for label in curves], loc="lower right")
    return _in_percent(ax, "Other rows that are flagged", "Rows that are found (recall)")


def precision_recall(is_wanted: NDArray, scores: NDArray, ax: Axes | None = None) -> Axes:
    ax = axes_or_new(ax)
    precision, recall, _ = metrics.precision_recall_curve(is_wanted, scores)
    ax.plot(recall[:-1], precision[:-1], color=BLUE, drawstyle="steps-post")
    ax.axhline(is_wanted.mean(), **_BASELINE)
    return _in_percent(ax, "Rows that are found (recall)", "Flags that are right (precision)")


def calibration(happened: NDArray, probabilities: NDArray, ax: Axes | None = None) -> Axes:
    """Each point is a group of rows of equal size, with a bar of two standard errors."""
    ax = axes_or_new(ax)
    n_bins = int(np.clip(len(happened) // _FEWEST_ROWS_PER_BIN, 1, _MOST_BINS))
    bins = np.array_split(np.argsort(probabilities, kind="stable"), n_bins)
    said, seen = (
        np.array([own[rows].mean() for rows in bins]) for own in (probabilities, happened)
    )
    errors = 2 * np.sqrt(seen * (1 - seen) / [len(rows) for rows in bins])
    ax.axline((0, 0), (1, 1), **_BASELINE)
    ax.errorbar(said, seen, errors, fmt="o-", color=BLUE, markersize=4, elinewidth=0.8)
    top = min(1.0, 1.1 * max(said.max(), (seen + errors).max())) or 1.0
    return _in_percent(ax, "Probability given", "Share that came true", top)


def predictions(y: NDArray, predicted: NDArray, ax: Axes | None = None) -> Axes:
    ax = axes_or_new(ax)
    step = -(-len(y) // _MOST_POINTS)
    alpha = float(np.clip(600 / len(y[::step]), 0.15, 0.8))
    ax.scatter(predicted[::step], y[::step], s=7, color=BLUE, alpha=alpha, linewidths=0)
    ax.axline((y.mean(), y.mean()), slope=1, **_BASELINE)
    ax.set(xlabel="Predicted", ylabel="True")
    return _with_few_ticks(ax)


def residuals(errors: NDArray, ax: Axes | None = None) -> Axes:
    ax = axes_or_new(ax)
    ax.hist(errors, bins=int(np.clip(np.sqrt(len(errors)), 5, 60)), color=BLUE)
    ax.axvline(0, **_BASELINE)
    ax.set(xlabel="True less predicted", ylabel="Rows")
    return _with_few_ticks(ax)


def importances(sizes: NDArray, names: Sequence[str], title: str, ax: Axes | None = None) -> Axes:
    ax = axes_or_new(ax)
    ax.barh(range(len(names)), sizes, color=BLUE)
    ax.set_yticks(range(len(names)), [plain(name) for name in names])
    ax.invert_yaxis()
    ax.grid(False, axis="y")
    ax.set_xlabel(title)
    return ax


def _in_percent(ax: Axes, xlabel: str, ylabel: str, top: float = 1.0) -> Axes:
    limits = (-0.02 * top, 1.02 * top)
    ax.set(xlim=limits, ylim=limits, xlabel=xlabel, ylabel=ylabel)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1, decimals=None if top < 0.05 else 0))
    return ax


def _with_few_ticks(ax: Axes) -> Axes:
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(4))
        axis.set_major_formatter(StrMethodFormatter("{x:,.7g}"))
    return ax
