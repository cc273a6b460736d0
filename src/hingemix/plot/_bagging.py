"""Bias and variance against the size of a bagged ensemble."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hingemix.plot._axes import BLUE, GREEN, GREY, ORANGE, PINK, axes_or_new

if TYPE_CHECKING:
    from hingemix.ensemble import BaggingCurve

LOSS_TITLES = {"squared": "Squared loss", "zero_one": "0-1 loss", "log": "Log loss"}
_COLOURS = {"loss": "black", "noise": GREY, "bias": ORANGE, "variance": BLUE, "net_variance": PINK}
_MOST_TICKS = 12


def term_titles(curve: BaggingCurve) -> dict[str, str]:
    """The terms that are of interest under the curve's loss, and what to call each."""
    name, has_noise = curve.unbagged.loss_name, curve.unbagged.noise_separated
    bias = ("bias²" if name == "squared" else "bias") + ("" if has_noise else " + noise")
    titles = {"loss": "loss", "noise": "noise", "bias": bias, "variance": "variance"}
    if not has_noise:
        del titles["noise"]
    return titles | ({"net_variance": "net variance"} if name == "zero_one" else {})


def bias_variance_curve(curve: BaggingCurve, ax: Axes | None = None) -> Axes:
    """Draw each term of the loss against the ensemble size, in a band of two standard errors.

    Dotted lines give the same terms for one model fitted to the whole training set.

    Parameters
    ----------
    curve : BaggingCurve
        What ``hingemix.bagging_curve`` returned.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import SVC, bagging_curve, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> data = X[::2], y[::2], X[1::2], y[1::2]
    >>> curve = bagging_curve(SVC(), *data, sizes=[1, 2, 5], n_rounds=5, random_state=0)
    >>> ax = plot.bias_variance_curve(curve)
    """
    ax = axes_or_new(ax)
    for term, title in term_titles(curve).items():
        values, margin = getattr(curve, term), 2 * getattr(curve.standard_errors, term)
        colour = _COLOURS[term]
        ax.plot(curve.sizes, values, marker="o", ms=3.5, color=colour, label=title)
        ax.fill_between(
            curve.sizes, values - margin, values + margin, color=colour, alpha=0.13, lw=0
        )
        ax.axhline(getattr(curve.unbagged, term), color=colour, linestyle=":", linewidth=1.1)
    ax.plot([], [], ":", color=GREY, label="without bagging")
    if curve.unbagged.loss_name == "zero_one":
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    _size_axes(ax, curve, LOSS_TITLES[curve.unbagged.loss_name])
    return ax


def variance_law(curve: BaggingCurve, ax: Axes | None = None) -> Axes:
    """Draw the variance of the ensemble's output against its size B, beside ρσ² + (1 − ρ)σ²/B.

    Parameters
    ----------
    curve : BaggingCurve
        What ``hingemix.bagging_curve`` returned.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import SVC, bagging_curve, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> data = X[::2], y[::2], X[1::2], y[1::2]
    >>> curve = bagging_curve(SVC(), *data, sizes=[1, 2, 5], n_rounds=5, random_state=0)
    >>> ax = plot.variance_law(curve)
    """
    ax = axes_or_new(ax)
    between = np.geomspace(curve.sizes[0], curve.sizes[-1], 200)
    ax.plot(between, curve.law(between), color=GREEN, label="ρσ² + (1 − ρ)σ²/B")
    floor = curve.rho * curve.sigma2
    ax.axhline(floor, color=GREY, linestyle="--", linewidth=1.1, label=f"ρσ², ρ = {curve.rho:.2f}")
    margin = 2 * curve.output_variance_error
    ax.errorbar(
        curve.sizes, curve.output_variance, margin, fmt="o", ms=4, color=BLUE, label="measured"
    )
    output = "prediction" if curve.unbagged.loss_name == "squared" else "class shares"
    _size_axes(ax, curve, f"Variance of the {output}")
    return ax


def _size_axes(ax: Axes, curve: BaggingCurve, ylabel: str) -> None:
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    if len(curve.sizes) <= _MOST_TICKS:
        ax.set_xticks(curve.sizes)
    ax.minorticks_off()
    ax.set_ylim(bottom=min(0, ax.get_ylim()[0]))
    ax.set(xlabel="Members, B", ylabel=ylabel)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
