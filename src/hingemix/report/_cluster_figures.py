"""The figures of a clustering's report, with their captions.

``shown`` lists the features to draw, the one that separates the components most first.
"""

import matplotlib.figure
import numpy as np
from matplotlib.collections import PathCollection
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from hingemix.io._models import PreparedModel
from hingemix.mixture._clustering import Clustering
from hingemix.mixture._search import GaussianMixtureSearch
from hingemix.plot import _mixture as plot
from hingemix.plot._axes import BLUE
from hingemix.report._document import Figure
from hingemix.report._figures import PAGE_WIDTH, draw, draw_panels


def criterion(search: GaussianMixtureSearch) -> Figure:
    def panels(figure: matplotlib.figure.Figure) -> None:
        whole, close = figure.subplots(1, 2)
        plot.criterion_curves(search, ax=whole).legend().remove()
        plot.criterion_curves(search, zoom=True, ax=close).set_ylabel("")

    caption = (
        f"{search.criterion.upper()} of each size and family: all (left) and the best (right). "
        "The chosen model is ringed."
    )
    return draw_panels("criterion", caption, panels, height=3.4)


def clusters(model: PreparedModel, X: NDArray, shown: list[int]) -> list[Figure]:
    sample = f" {plot.MOST_POINTS:,} rows are drawn." if len(X) > plot.MOST_POINTS else ""
    if len(shown) == 1:
        caption = f"The rows, the fitted density (dashed) and each component's part of it.{sample}"
        return [draw("clusters", caption, lambda ax: plot.mixture_density(model, X, ax=ax), 0.8)]
    best = ", in the two columns that separate them most" if len(shown) > 2 else ""
    caption = f"The rows by component{best}. Each ellipse holds 95% of its component.{sample}"
    pair = sorted(shown[:2])
    main = draw("clusters", caption, lambda ax: plot.mixture_ellipses(model, X, pair, ax), 0.8, 4)
    return [main] if len(shown) == 2 else [main, _pairs(model, X, sorted(shown))]


def _pairs(model: PreparedModel, X: NDArray, features: list[int]) -> Figure:
    def panels(figure: matplotlib.figure.Figure) -> None:
        count = len(features)
        for row, column in zip(*np.tril_indices(count), strict=True):
            ax = figure.add_subplot(count, count, int(row * count + column + 1))
            if row == column:
                plot.mixture_density(model, X, features[row], ax).set(yticks=[], ylabel="")
            else:
                plot.mixture_ellipses(model, X, [features[column], features[row]], ax)
                ax.yaxis.set_major_locator(MaxNLocator(4))
            ax.xaxis.set_major_locator(MaxNLocator(3))
            ax.tick_params(labelsize=7)
            ax.set_xlabel(ax.get_xlabel() if row == count - 1 else "", size=8)
            ax.set_ylabel(ax.get_ylabel() if column == 0 else "", size=8)
            for dots in ax.findobj(PathCollection):
                dots.set_sizes(dots.get_sizes() / 3)
            for number in list(ax.texts):
                number.remove()

    caption = (
        "Each pair of columns, and on the diagonal each column's histogram and fitted density."
    )
    return draw_panels("pairs", caption, panels, height=0.9 * PAGE_WIDTH)


def uncertainty(found: Clustering, model: PreparedModel, X: NDArray, shown: list[int]) -> Figure:
    def panels(figure: matplotlib.figure.Figure) -> None:
        if len(shown) > 1:
            where, ranked = figure.subplots(1, 2, width_ratios=(5, 3))
            plot.mixture_uncertainty(model, X, sorted(shown[:2]), where)
        else:
            ranked = figure.add_subplot()
        shares = np.linspace(0, 1, 500)
        ranked.plot(shares, np.quantile(found.uncertainty, shares), color=BLUE)
        ranked.xaxis.set_major_formatter(PercentFormatter(1))
        ranked.set(xlabel="Rows, surest first", ylabel="Uncertainty")

    caption = "How the uncertainty is spread over the rows."
    if len(shown) > 1:
        caption = "Where the uncertain rows lie (left), and how many there are (right)."
    return draw_panels("uncertainty", caption, panels, 1.0 if len(shown) > 1 else 0.7, 3.2)


def convergence(model: PreparedModel) -> Figure:
    caption = "The log-likelihood for each row, at each iteration of the last run."
    return draw("convergence", caption, lambda ax: plot.likelihood_curve(model, ax), 0.7, 2.6)
